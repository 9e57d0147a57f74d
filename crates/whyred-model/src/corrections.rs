//! What the user has given for a job over several ingestions. A later value replaces an earlier one.

use crate::{Conclusion, Facts, Record};

type NamedValue = (&'static str, Option<String>);

impl Facts {
    /// The latest value that these records were given for each field.
    pub(crate) fn last_given(records: &[&Record]) -> Self {
        let mut oldest_first = records.to_vec();
        oldest_first.sort_by_key(|record| record.given_time());
        let mut merged = Self::default();
        for record in oldest_first {
            let mut given = record.given.clone();
            merged.axes.extend(std::mem::take(&mut given.axes));
            merged.labels.append(&mut given.labels);
            // A snapshot of a running job can arrive after the job's end.
            if merged.conclusion.is_some_and(Conclusion::is_final) {
                given.conclusion.take_if(|conclusion| *conclusion == Conclusion::Running);
            }
            merged.overlay(given);
        }
        merged
    }

    /// The fields that have one value, under the names that `ingest` has for them.
    fn single_values(self) -> [NamedValue; 10] {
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
            ("conclusion", self.conclusion.filter(|ending| ending.is_final()).map(|ending| ending.to_string())),
        ]
    }
}

impl Record {
    /// Describes each value that the `earlier` records of its job were given and that this record replaces.
    /// A description is the rest of a sentence that starts with the job.
    pub fn corrections_of(&self, earlier: &[&Self]) -> Vec<String> {
        let before = Facts::last_given(earlier).single_values();
        let after = Facts::last_given(&[earlier, &[self]].concat()).single_values();
        let describe = |((field, old), (_, new)): (NamedValue, NamedValue)| {
            let (old, new) = old.zip(new).filter(|(old, new)| old != new)?;
            Some(format!("now has the {field} `{new}` in place of `{old}`"))
        };
        before.into_iter().zip(after).filter_map(describe).collect()
    }
}
