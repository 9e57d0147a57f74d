//! Builds the expression from tokens that are known to fit: NOT binds tightest, then AND, then OR.

use std::iter::Peekable;
use std::vec::IntoIter;

use super::tokens::{Kind, Token};
use crate::{Expr, Pattern};

/// A recursive-descent parser over the tokens of one line.
struct Builder<'a> {
    line: &'a str,
    tokens: Peekable<IntoIter<Token>>,
}

/// Builds the expression of a line from the tokens that `grouping` has left.
pub(super) fn build(line: &str, tokens: Vec<Token>) -> Expr {
    Builder { line, tokens: tokens.into_iter().peekable() }.alternatives()
}

impl Builder<'_> {
    /// Reads to the end of the current group, and past its closing bracket.
    fn alternatives(&mut self) -> Expr {
        let mut alternatives = Vec::new();
        let mut conjuncts = Vec::new();
        let mut is_negated = false;
        while let Some(token) = self.tokens.next() {
            let operand = match token.kind {
                Kind::Close => break,
                Kind::And => continue,
                Kind::Or => {
                    alternatives.push(Expr::and(std::mem::take(&mut conjuncts)));
                    continue;
                }
                Kind::Not => {
                    is_negated = !is_negated;
                    continue;
                }
                Kind::Open => self.alternatives(),
                Kind::Term(expr) | Kind::Filter(Ok(expr)) => expr,
                Kind::Word | Kind::Filter(Err(_)) => self.phrase(token.span),
            };
            conjuncts.push(if is_negated { Expr::Not(Box::new(operand)) } else { operand });
            is_negated = false;
        }
        alternatives.push(Expr::and(conjuncts));
        Expr::or(alternatives)
    }

    /// Reads the word at `span` and the bare words that follow it as one phrase.
    fn phrase(&mut self, mut span: std::ops::Range<usize>) -> Expr {
        while let Some(next) = self.tokens.next_if(|token| matches!(token.kind, Kind::Word)) {
            span.end = next.span.end;
        }
        Expr::text(Pattern::phrase(&self.line[span]))
    }
}
