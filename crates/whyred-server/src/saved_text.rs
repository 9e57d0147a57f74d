//! Settles whether a query that is being saved is syntax or literal text.
//!
//! A search may fall back to literal text, depending on what the store holds. A saved query must mean one thing
//! wherever it is used, so it never does. The choice is made once, here, and shows in the text that is stored.

use jiff::Timestamp;
use whyred_query::{Expr, Pattern, Query};
use whyred_store::SavedQuery;

use crate::error::Result;
use crate::search::may_run_a_script;
use crate::wording::count;
use crate::{Service, saved};

impl Service {
    /// Puts a command such as `npm run test:unit` in quotes if logs hold it, as a search for it would.
    /// Returns a warning if it did, or if a search may read the text in another way than the saved query will.
    pub(crate) fn settle_reading(&self, saved: &mut SavedQuery) -> Result<Option<String>> {
        // The caller reports a query that does not parse.
        let Ok(parsed) = self.parse(&saved.query) else { return Ok(None) };
        let (query, literal) = (parsed.query, Query::literal(&saved.query));
        // Such terms find every job that the literal text would.
        let is_plain_text =
            |part: &Expr| matches!(part, Expr::Text(term) if !matches!(term.pattern, Pattern::Regex { .. }));
        if query.filter.conjuncts().iter().all(is_plain_text) {
            return Ok(None);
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
        let Ok(filter) = saved::expand(&query.filter, self) else { return Ok(None) };
        let finds_nothing = self.count_matches(&Query { filter, ..query })? == 0;
        Ok(finds_nothing.then(|| {
            let jobs = count(printed_by, "job");
            format!("it finds nothing, and a saved query is never tried as literal text; `{literal}` finds {jobs}")
        }))
    }

    fn count_matches(&self, query: &Query) -> Result<u64> {
        Ok(whyred_store::count(&*self.snapshot_for(query)?, &query.filter, Timestamp::now(), self.deadline())?)
    }
}
