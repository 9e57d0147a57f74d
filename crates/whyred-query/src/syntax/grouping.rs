//! Decides which brackets group and which operators operate. The others become text.

use super::tokens::{Kind, Token};
use crate::QueryError;

/// Leaves balanced groups, and operators that have their operands.
pub(super) fn group(
    line: &str,
    mut tokens: Vec<Token>,
    max_depth: usize,
    warnings: &mut Vec<String>,
) -> Result<Vec<Token>, QueryError> {
    // The token of each open bracket; none for a bracket inside a word, as in `max(1, 2)`.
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
                start => {
                    is_unbalanced |= start.is_none();
                    start.flatten().into_iter().chain([index]).for_each(|bracket| demote(&mut tokens, bracket));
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
            _ => {}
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
            _ => {}
        }
    }
    Ok(tokens)
}

fn holds_syntax(tokens: &[Token]) -> bool {
    tokens.iter().any(|token| matches!(token.kind, Kind::Filter(_))) || operators(tokens).any(|(_, operates)| operates)
}

/// Makes a bracket text, and with it the token that it touches on its inner side.
fn demote(tokens: &mut [Token], bracket: usize) {
    let touched = match tokens[bracket].kind {
        Kind::Open => Some(bracket + 1)
            .filter(|&next| tokens.get(next).is_some_and(|next| next.span.start == tokens[bracket].span.end)),
        _ => bracket.checked_sub(1).filter(|&previous| tokens[previous].span.end == tokens[bracket].span.start),
    };
    tokens[bracket].kind = Kind::Word;
    if let Some(index) = touched.filter(|&index| !matches!(tokens[index].kind, Kind::Open | Kind::Close)) {
        tokens[index].kind = Kind::Word;
    }
}

/// The index of each operator, and whether it has its operands.
fn operators(tokens: &[Token]) -> impl Iterator<Item = (usize, bool)> {
    let mut follows_operand = false;
    let mut follows_word = false;
    tokens.iter().enumerate().filter_map(move |(index, token)| {
        let next = tokens.get(index + 1).map(|next| &next.kind);
        let operand_follows = !matches!(next, None | Some(Kind::And | Kind::Or | Kind::Close));
        let operates = match token.kind {
            Kind::And | Kind::Or => Some(follows_operand && operand_follows),
            Kind::Not => Some(operand_follows && !(follows_word && matches!(next, Some(Kind::Word)))),
            _ => None,
        };
        follows_operand = operates != Some(true) && !matches!(token.kind, Kind::Open);
        follows_word = operates == Some(false) || matches!(token.kind, Kind::Word);
        Some((index, operates?))
    })
}
