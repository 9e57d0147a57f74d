//! Combines the values that a user gave for a job over several ingestions. A later value replaces an earlier one.

use crate::{Conclusion, Facts, Record};

/// `NamedValue` pairs the name of a field with its value, if it has one.
type NamedValue = (&'static str, Option<String>);

impl Facts {
    /// Merges the `given` facts of `records`, keeping the most recently given value of each field.
    pub(crate) fn last_given(records: &[&Record]) -> Self {
        let mut oldest_first = records.to_vec();
        oldest_first.sort_by_key(|record| record.given_time());
        let mut merged = Self::default();
        for record in oldest_first {
            let mut given = record.given.clone();
            merged.axes.extend(std::mem::take(&mut given.axes));
            merged.labels.append(&mut given.labels);
            // A report that the job is running can arrive after the job has ended.
            if merged.conclusion.is_some_and(Conclusion::is_final) {
                given.conclusion.take_if(|conclusion| *conclusion == Conclusion::Running);
            }
            merged.overlay(given);
        }
        merged
    }

    /// Returns the single-valued fields, under the names that `whyred ingest` uses for them.
    fn single_values(self) -> [NamedValue; 11] {
        [
            ("repo", self.repo),
            ("workflow", self.workflow),
            ("branch", self.branch),
            ("base", self.base),
            ("sha", self.sha),
            ("event", self.event),
            ("link", self.url),
            ("job", self.name),
            ("pr", self.pr.map(|number| number.to_string())),
            ("duration", self.duration.map(|seconds| format!("{seconds}s"))),
            ("conclusion", self.conclusion.filter(|ending| ending.is_final()).map(|ending| ending.to_string())),
        ]
    }
}

impl Record {
    /// Describes each user-given value of the job's `earlier` records that this record replaces.
    ///
    /// Each description completes a sentence whose subject is the job: "now has the branch `b` in place of `a`".
    pub fn corrections_of(&self, earlier: &[&Self]) -> Vec<String> {
        let before = Facts::last_given(earlier).single_values();
        let after = Facts::last_given(&[earlier, &[self]].concat()).single_values();
        let mut corrections = Vec::new();
        for ((field, old), (_, new)) in before.into_iter().zip(after) {
            if let (Some(old), Some(new)) = (old, new)
                && old != new
            {
                corrections.push(format!("now has the {field} `{new}` in place of `{old}`"));
            }
        }
        corrections
    }
}
