//! Rewrites a query from a store of format 1, where bare words matched in any order, so that it keeps its meaning.

use std::convert::Infallible;

use super::grouping;
use super::parser::{Parsed, parse_by, parse_stored};
use super::tokens::{Grammar, Kind, tokenize};
use crate::limits::RegexBudget;
use crate::print::quoted;
use crate::{Expr, Pattern, Query, QueryLimits, Term, paste};

/// Rewrites each run of bare words in `text` as `words:"…"`. A lone word means the same either way, and stays.
///
/// The rest of the text stays as it was typed. Only where that would change how it is read, the whole query is
/// written anew. A text that is no query is given back as it is.
pub fn upgrade_query(text: &str) -> String {
    let Ok(parsed) = parse_by(Grammar::Format1, text, QueryLimits::HIGHEST) else { return text.to_owned() };
    let meant = with_words_for_phrases(&parsed.query, 1);
    let keeps_meaning = |rewritten: &String| {
        parse_stored(rewritten).is_ok_and(|Parsed { query, .. }| {
            with_words_for_phrases(&query, 2) == query && with_words_for_phrases(&query, 1) == meant
        })
    };
    rewrite_in_place(text).filter(keeps_meaning).unwrap_or_else(|| meant.to_string())
}

/// Turns each phrase of at least `min_words` words into words in any order, whether or not it is negated.
fn with_words_for_phrases(query: &Query, min_words: usize) -> Query {
    let Ok(filter) = query.filter.replace_leaves(&mut |leaf| {
        if let Expr::Text(Term { pattern: Pattern::Phrase(words), .. }) = leaf
            && words.len() >= min_words
        {
            return Ok::<_, Infallible>(Expr::text(Pattern::Words(words.clone())));
        }
        Ok(leaf.clone())
    });
    Query { filter, stages: query.stages.clone() }
}

/// Rewrites the bare words and keeps the rest of the text. Returns `None` if cleaning changed the inside of a line, as
/// it does for a line with colours.
fn rewrite_in_place(text: &str) -> Option<String> {
    let mut regexes = RegexBudget::new(QueryLimits::HIGHEST.regex_size);
    let mut rewritten = String::new();
    let mut rest = text;
    for line in paste::clean_lines(text) {
        let (before, after) = rest.split_once(&line)?;
        rewritten += before;
        rewritten += &rewrite_line(&line, &mut regexes)?;
        rest = after;
    }
    Some(rewritten + rest)
}

fn rewrite_line(line: &str, regexes: &mut RegexBudget) -> Option<String> {
    let (tokens, _stages) = tokenize(line, Grammar::Format1, regexes, &mut Vec::new());
    let tokens = grouping::group(line, tokens, QueryLimits::HIGHEST.depth, &mut Vec::new()).ok()?;
    let mut rewritten = String::new();
    let mut copied = 0;
    for run in tokens.chunk_by(|one, next| matches!((&one.kind, &next.kind), (Kind::Word, Kind::Word))) {
        let span = run[0].span.start..run[run.len() - 1].span.end;
        let words = &line[span.clone()];
        // A lone word with a quote or a bracket could become syntax beside the new quotes.
        let needs_quotes = words.contains(char::is_whitespace) || words.contains(['"', '(', ')']);
        if matches!(run[0].kind, Kind::Word) && needs_quotes {
            rewritten += &line[copied..span.start];
            rewritten += "words:";
            rewritten += &quoted(words);
            copied = span.end;
        }
    }
    Some(rewritten + &line[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bare_words_change() {
        for (old, new) in [
            ("no space left", r#"words:"no space left""#),
            ("timeout  is:FAILED|count by job", "timeout  is:FAILED|count by job"),
            (r#""early EOF"   OR no space|limit 5"#, r#""early EOF"   OR words:"no space"|limit 5"#),
            ("(a b OR NOT c d) log:e f g", r#"(words:"a b" OR NOT words:"c d") log:e words:"f g""#),
            ("  a b\r\n\n/x y/ c d\n", "  words:\"a b\"\r\n\n/x y/ words:\"c d\"\n"),
            (r#"Could NOT open C:\x (say"y")"#, r#"words:"Could NOT open C:\\x (say\"y\")""#),
            ("2025-04-07T12:57:33.2904078Z a b", r#"2025-04-07T12:57:33.2904078Z words:"a b""#),
            (r#"words:"a b" error:"c d""#, r#"words:"a b" error:"c d""#),
            (r#"phrase:"a""#, r#"words:"phrase:\"a\"""#),
            ("a \x1b[31mred\x1b[0m b | count", r#"words:"a red b" | count"#),
            ("make | lines", r#"words:"make | lines""#),
            ("is:failure | tee", r#"is:failure words:"| tee""#),
            ("until:7d", r#"words:"until:7d""#),
            ("job:=a | limit 3", r#"job:"=a" | limit 3"#),
            ("a b is:purple", "a b is:purple"),
        ] {
            assert_eq!(upgrade_query(old), new, "{old}");
            assert_eq!(upgrade_query(new), new, "{new}");
        }
    }

    #[test]
    fn any_query_keeps_its_meaning() {
        let mut rng = fastrand::Rng::with_seed(4);
        let (mut checked, mut in_place) = (0, 0);
        for _ in 0..20_000 {
            let text = super::super::tests::random_text(&mut rng);
            let Ok(old) = parse_by(Grammar::Format1, &text, QueryLimits::HIGHEST) else { continue };
            let upgraded = upgrade_query(&text);
            let new = parse_stored(&upgraded).unwrap().query;
            assert_eq!(with_words_for_phrases(&new, 2), new, "{text:?} became {upgraded:?}");
            assert_eq!(with_words_for_phrases(&new, 1), with_words_for_phrases(&old.query, 1), "{text:?}");
            checked += 1;
            in_place += usize::from(rewrite_in_place(&text) == Some(upgraded));
        }
        assert!(checked > 10_000 && in_place * 100 > checked * 95, "{in_place} of {checked}");
    }
}
