//! Decides which brackets and which of `AND`, `OR` and `NOT` are syntax. The others become text.

use super::tokens::{Kind, Token};
use crate::QueryError;

/// Turns tokens into words until only balanced groups and operators with their operands are left.
///
/// Fails if groups are nested deeper than `max_depth`, or if a filter that stays syntax has an unusable value.
pub(super) fn group(
    line: &str,
    mut tokens: Vec<Token>,
    max_depth: usize,
    warnings: &mut Vec<String>,
) -> Result<Vec<Token>, QueryError> {
    // A stack with the index of each open bracket's token. It has `None` for a bracket in a word, as in `max(1, 2)`.
    let mut open: Vec<Option<usize>> = Vec::new();
    let mut is_unbalanced = false;
    for index in 0..tokens.len() {
        match tokens[index].kind {
            Kind::Open if open.len() <= max_depth => open.push(Some(index)),
            Kind::Open => {
                open.push(None);
                demote(&mut tokens, index);
            }
            Kind::Close => match open.pop() {
                Some(Some(start)) if holds_syntax(&tokens[start + 1..index]) => {}
                Some(Some(start)) => {
                    demote(&mut tokens, start);
                    demote(&mut tokens, index);
                }
                Some(None) => demote(&mut tokens, index),
                None => {
                    is_unbalanced = true;
                    demote(&mut tokens, index);
                }
            },
            Kind::Word => {
                for bracket in line[tokens[index].span.clone()].matches(['(', ')']) {
                    if bracket == "(" {
                        open.push(None);
                    } else if let Some(Some(start)) = open.pop() {
                        demote(&mut tokens, start);
                    }
                }
            }
            Kind::And | Kind::Or | Kind::Not | Kind::Term(_) | Kind::Filter(_) => {}
        }
    }
    for start in open.into_iter().flatten() {
        is_unbalanced = true;
        demote(&mut tokens, start);
    }
    if is_unbalanced {
        warnings.push("a bracket has no partner, so it was read as text".to_owned());
    }
    for (index, operates) in operators(&tokens).collect::<Vec<_>>() {
        if !operates {
            tokens[index].kind = Kind::Word;
        }
    }
    let mut depth = 0;
    for token in &tokens {
        match &token.kind {
            Kind::Filter(Err(error)) => return Err(error.clone()),
            Kind::Open if depth == max_depth => {
                let why = format!("groups are nested more than {max_depth} deep (search.max_query_depth)");
                return Err(QueryError::at(line, &line[token.span.clone()], why));
            }
            Kind::Open => depth += 1,
            Kind::Close => depth -= 1,
            Kind::Word | Kind::And | Kind::Or | Kind::Not | Kind::Term(_) | Kind::Filter(Ok(_)) => {}
        }
    }
    Ok(tokens)
}

/// Returns true if the tokens have a filter or a working operator, which makes the brackets around them a group.
fn holds_syntax(tokens: &[Token]) -> bool {
    tokens.iter().any(|token| matches!(token.kind, Kind::Filter(_))) || operators(tokens).any(|(_, operates)| operates)
}

/// Makes a bracket text, and with it the token that it touches on its inner side.
fn demote(tokens: &mut [Token], bracket: usize) {
    let span = &tokens[bracket].span;
    let touched = if matches!(tokens[bracket].kind, Kind::Open) {
        let touches_next = tokens.get(bracket + 1).is_some_and(|next| next.span.start == span.end);
        touches_next.then_some(bracket + 1)
    } else {
        bracket.checked_sub(1).filter(|&previous| tokens[previous].span.end == span.start)
    };
    tokens[bracket].kind = Kind::Word;
    if let Some(index) = touched.filter(|&index| !matches!(tokens[index].kind, Kind::Open | Kind::Close)) {
        tokens[index].kind = Kind::Word;
    }
}

/// Returns the index of each `AND`, `OR` and `NOT`, and whether it has its operands.
fn operators(tokens: &[Token]) -> impl Iterator<Item = (usize, bool)> {
    let mut follows_operand = false;
    let mut follows_word = false;
    tokens.iter().enumerate().filter_map(move |(index, token)| {
        let next = tokens.get(index + 1).map(|next| &next.kind);
        let operand_follows = !matches!(next, None | Some(Kind::And | Kind::Or | Kind::Close));
        let operates = match token.kind {
            Kind::And | Kind::Or => Some(follows_operand && operand_follows),
            Kind::Not => Some(operand_follows && !(follows_word && matches!(next, Some(Kind::Word)))),
            Kind::Word | Kind::Open | Kind::Close | Kind::Term(_) | Kind::Filter(_) => None,
        };
        follows_operand = operates != Some(true) && !matches!(token.kind, Kind::Open);
        follows_word = operates == Some(false) || matches!(token.kind, Kind::Word);
        Some((index, operates?))
    })
}
