//! Settles whether a query that is being saved is syntax or literal text.
//!
//! A search may fall back to literal text, depending on what the store holds. A saved query must mean one thing
//! wherever it is used, so it never does. The choice is made once, here, and shows in the text that is stored.

use whyred_query::{Expr, Pattern, Query, Scope, Term};
use whyred_store::SavedQuery;

use crate::error::Result;
use crate::search::may_run_a_script;
use crate::wording::count;
use crate::{SearchRequest, Service};

/// A regex for any quotation mark.
const QUOTE: &str = r"[\x27\x22`‘’]";

impl Service {
    /// Puts a command such as `npm run test:unit` in quotes if logs hold it, as a search for it would.
    /// Returns a warning if it did, or if a search may read the text in another way than the saved query will.
    pub(crate) fn settle_reading(&self, saved: &mut SavedQuery) -> Result<Option<String>> {
        // The caller reports a query that does not parse.
        let Ok(parsed) = self.parse(&saved.query) else { return Ok(None) };
        let query = parsed.query;
        let literal = Query::literal(&saved.query);
        // Such terms find every job that the literal text would.
        let is_plain_text =
            |part: &Expr| matches!(part, Expr::Text(term) if !matches!(term.pattern, Pattern::Regex { .. }));
        if query.filter.conjuncts().iter().all(is_plain_text) {
            return self.restore_quotes(saved, &query);
        }
        let printed_by = self.count_matches(&literal)?;
        if may_run_a_script(&query) && printed_by > 0 {
            saved.query = literal.to_string();
            return Ok(Some(format!(
                "logs hold this as typed, so it was saved as the text `{literal}`; to filter by test, put `test:` first"
            )));
        }
        if printed_by == 0 {
            return Ok(may_run_a_script(&query).then(|| {
                format!("`test:` was read as a filter on failed tests; if it is part of a command, save `{literal}`")
            }));
        }
        // A query that it draws on may be part of the same import, and not stored yet.
        let Ok(filter) = self.expand_saved(&query.filter) else { return Ok(None) };
        let finds_nothing = self.count_matches(&Query { filter, ..query })? == 0;
        Ok(finds_nothing.then(|| {
            let jobs = count(printed_by, "job");
            format!("it finds nothing, and a saved query is never tried as literal text; `{literal}` finds {jobs}")
        }))
    }

    /// A shell takes the quotes out of `'pears' undeclared`, and a known issue that lacks them would never apply.
    /// So if logs hold a known issue's phrase only with quotes between its words, this puts those back.
    fn restore_quotes(&self, saved: &mut SavedQuery, query: &Query) -> Result<Option<String>> {
        let Expr::Text(Term { pattern: Pattern::Phrase(words), scope: Scope::Anywhere }) = &query.filter else {
            return Ok(None);
        };
        if saved.issue.is_none() || words.len() < 2 || self.count_matches(query)? > 0 {
            return Ok(None);
        }
        let escaped = words.iter().map(|word| regex_syntax::escape(word).replace('/', r"\/"));
        let q = format!("/{}/", Vec::from_iter(escaped).join(&format!(r"{QUOTE}?\s+{QUOTE}?")));
        let request =
            SearchRequest { q, limit: Some(1), max_matches: Some(1), strict: true, ..SearchRequest::default() };
        // The regex is longer than the phrase, and may be past a limit.
        let hit = self.search(&request).ok().and_then(|reply| reply.hits.into_iter().next());
        let line = hit.as_ref().and_then(|hit| hit.matches.first());
        let Some(printed) = line.and_then(|line| line.ranges.first().map(|&[start, end]| &line.text[start..end]))
        else {
            return Ok(None);
        };
        saved.query = Query { filter: Expr::text(Pattern::phrase(printed)), stages: query.stages.clone() }.to_string();
        Ok(Some(format!("logs hold these words only with quotes between them, so it was saved as: {}", saved.query)))
    }
}
