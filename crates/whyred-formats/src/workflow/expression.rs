//! Evaluates `${{ … }}` expressions as far as the workflow files alone determine them. Everything else is unknown.

use nom::branch::alt;
use nom::bytes::complete::{is_not, tag, take_while1};
use nom::character::complete::{char, multispace0};
use nom::combinator::{all_consuming, opt};
use nom::multi::{many0, separated_list0, separated_list1};
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};

use super::value::{Value, WILDCARD};

/// A longer expression is unknown, which also bounds how deeply the parser recurses.
const MAX_EXPRESSION_BYTES: usize = 2000;
const MAX_BRACKETS: usize = 40;

/// `Context` holds the `matrix` and `inputs` contexts that expressions can refer to.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) matrix: &'a Value,
    pub(super) inputs: &'a Value,
}

/// `ParseResult` holds the remaining input and the value of what was parsed, since expressions are evaluated while they
/// are parsed.
type ParseResult<'a> = IResult<&'a str, Value>;

impl Context<'_> {
    /// Replaces each expression in `value` with its result.
    pub(super) fn resolve(self, value: &Value) -> Value {
        match value {
            Value::Text(text) => self.interpolate(text),
            Value::List(items) => Value::List(items.iter().map(|item| self.resolve(item)).collect()),
            Value::Map(map) => Value::Map(map.iter().map(|(key, value)| (key.clone(), self.resolve(value))).collect()),
            Value::Null | Value::Bool(_) | Value::Number(_) => value.clone(),
        }
    }

    /// Replaces each expression in `text`. If the text is exactly one expression, the result keeps its type.
    fn interpolate(self, text: &str) -> Value {
        let mut result = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${{") {
            let Some(end) = find_expression_end(after) else { return Value::unknown() };
            let value = self.evaluate(&after[..end]);
            if text.trim().len() == "${{}}".len() + end {
                return value;
            }
            result += &format!("{before}{value}");
            rest = &after[end + 2..];
        }
        Value::Text(result + rest)
    }

    fn evaluate(self, source: &str) -> Value {
        if source.len() > MAX_EXPRESSION_BYTES || source.matches(['(', '[']).count() > MAX_BRACKETS {
            return Value::unknown();
        }
        match all_consuming(|input| self.logical_or(input)).parse(source) {
            Ok((_, value)) => value,
            Err(_) => Value::unknown(),
        }
    }

    fn logical_or(self, input: &str) -> ParseResult<'_> {
        let logical_and =
            separated_list1(tag("&&"), |input| self.comparison(input)).map(|values| short_circuit(false, values));
        separated_list1(tag("||"), logical_and).map(|values| short_circuit(true, values)).parse(input)
    }

    fn comparison(self, input: &str) -> ParseResult<'_> {
        let operand = |input| self.operand(input);
        let (input, (left, right)) = (operand, opt((alt((tag("=="), tag("!="))), operand))).parse(input)?;
        let value = match right {
            None => left,
            Some((_, right)) if !left.is_known() || !right.is_known() => Value::unknown(),
            Some((operator, right)) => Value::Bool(left.equals(&right) == (operator == "==")),
        };
        Ok((input, value))
    }

    fn operand(self, input: &str) -> ParseResult<'_> {
        let inner = |input| self.logical_or(input);
        let text = delimited(char('\''), many0(alt((is_not("'"), tag("''").map(|_| "'")))), char('\''));
        let arguments = delimited(char('('), separated_list0(char(','), inner), char(')'));
        let primary = alt((
            delimited(char('('), inner, char(')')),
            text.map(|pieces| Value::Text(pieces.concat())),
            (word, opt(arguments)).map(|(name, arguments)| match arguments {
                Some(arguments) => call(name, &arguments),
                None => self.look_up(name),
            }),
        ));
        let index = delimited(char('['), inner, char(']')).map(|key| key.to_string());
        let keys = many0(alt((index, preceded(char('.'), word).map(str::to_owned))));
        let negations = many0((char('!'), multispace0));
        let (input, (negations, mut value, keys)) =
            delimited(multispace0, (negations, primary, keys), multispace0).parse(input)?;
        for key in keys.iter().flat_map(|key| key.split('.')) {
            value = if key.contains(WILDCARD) { Value::unknown() } else { value.get(key).clone() };
        }
        for _ in negations {
            value = if value.is_known() { Value::Bool(!value.is_truthy()) } else { Value::unknown() };
        }
        Ok((input, value))
    }

    /// Evaluates a literal, or a path such as `matrix.compiler.cxx`.
    fn look_up(self, word: &str) -> Value {
        let mut keys = word.split('.');
        let root = match keys.next().unwrap_or_default().to_lowercase().as_str() {
            "matrix" => self.matrix,
            "inputs" => self.inputs,
            "null" => return Value::Null,
            flag @ ("true" | "false") => return Value::Bool(flag == "true"),
            _ => return word.parse().map_or_else(|_| Value::unknown(), Value::Number),
        };
        keys.fold(root, |value, key| value.get(key)).clone()
    }
}

/// Returns the offset of the first `}}` that is not inside a quoted string.
fn find_expression_end(text: &str) -> Option<usize> {
    let mut is_quoted = false;
    for (offset, letter) in text.char_indices() {
        if letter == '\'' {
            is_quoted = !is_quoted;
        } else if !is_quoted && text[offset..].starts_with("}}") {
            return Some(offset);
        }
    }
    None
}

fn word(input: &str) -> IResult<&str, &str> {
    take_while1(|letter: char| letter.is_alphanumeric() || "_-.".contains(letter))(input)
}

/// Returns the first operand whose truth is `stop_at`, or else the last. `||` stops at true, and `&&` at false.
fn short_circuit(stop_at: bool, mut operands: Vec<Value>) -> Value {
    let last = operands.pop().unwrap_or_default();
    for operand in operands {
        if !operand.is_known() {
            return Value::unknown();
        }
        if operand.is_truthy() == stop_at {
            return operand;
        }
    }
    last
}

/// Evaluates a built-in function. The result is unknown if the function is not supported, or an argument is unknown.
fn call(function: &str, arguments: &[Value]) -> Value {
    let lower = |value: &Value| value.to_string().to_lowercase();
    match (function.to_lowercase().as_str(), arguments) {
        _ if !arguments.iter().all(Value::is_known) => Value::unknown(),
        ("contains", [Value::List(items), item]) => Value::Bool(items.iter().any(|listed| listed.equals(item))),
        ("contains", [text, part]) => Value::Bool(lower(text).contains(&lower(part))),
        ("startswith", [text, part]) => Value::Bool(lower(text).starts_with(&lower(part))),
        ("endswith", [text, part]) => Value::Bool(lower(text).ends_with(&lower(part))),
        ("fromjson", [text]) => serde_json::from_str(&text.to_string()).unwrap_or_else(|_| Value::unknown()),
        ("join", [list, separator @ ..]) => {
            let texts: Vec<String> = list.items().iter().map(Value::to_string).collect();
            Value::Text(texts.join(&separator.first().map_or(",".to_owned(), Value::to_string)))
        }
        ("format", [template, values @ ..]) => {
            let mut text = template.to_string();
            for (index, value) in values.iter().enumerate() {
                text = text.replace(&format!("{{{index}}}"), &value.to_string());
                if text.len() >= MAX_EXPRESSION_BYTES {
                    return Value::unknown();
                }
            }
            Value::Text(text)
        }
        _ => Value::unknown(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates() {
        let matrix =
            Value::from_yaml("{os: Linux, py: 3.10, cc: {cxx: g++}, tags: [a, b], lto: false, shared: OFF}", 0)
                .unwrap();
        let context = Context { matrix: &matrix, inputs: &Value::unknown() };
        for (template, expected) in [
            ("${{matrix.OS}} ${{ matrix.py }} ${{ matrix['cc'].cxx }} ${{ matrix.shared }}", "Linux 3.1 g++ OFF"),
            ("${{ matrix.name || matrix.os }}${{ matrix.none }}", "Linux"),
            ("a${{ matrix.lto && ' lto' || '' }}${{ !matrix.lto && ' it''s }}' }}", "a it's }}"),
            ("${{ (matrix.os == 'linux' && matrix.py != '3.1') || join(matrix.tags, '+') }}", "a+b"),
            ("${{ format('{0}-{1}', fromJSON('[7]')[0], startsWith(matrix.os, 'li')) }}", "7-true"),
            ("${{ matrix.os }} ${{ github.ref }} ${{ inputs.x || 'y' }} ${{ matrix.py > 3 }}", "Linux \0 \0 \0"),
        ] {
            assert_eq!(context.interpolate(template).to_string(), expected, "{template}");
        }
    }
}
