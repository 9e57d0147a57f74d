//! Where two records of one job disagree, so that merging them drops something.

use crate::{Facts, Record};

impl Record {
    /// Each is the rest of a sentence that starts with the job.
    pub fn conflicts_with(&self, other: &Self) -> Vec<String> {
        let mut conflicts = Vec::new();
        let is_whole =
            |record: &Self| record.log.as_ref().is_some_and(|log| log.complete || record.first_lines.is_empty());
        let is_same_start = self.first_lines.iter().any(|line| other.first_lines.contains(line));
        // A stream cuts the same text into other chunks.
        let size = |record: &Self| record.log.as_ref().map(|log| (log.lines, log.bytes));
        let is_same_stream = (self.stream.is_some() || other.stream.is_some()) && size(self) == size(other);
        let starts = self.stated.created.zip(other.stated.created);
        let is_same_second = starts.is_some_and(|(ours, theirs)| ours.duration_since(theirs).as_secs() == 0);
        if is_whole(self)
            && is_whole(other)
            && !is_same_start
            && !is_same_second
            && self.chunks() != other.chunks()
            && !is_same_stream
        {
            conflicts.push("has another log under the same run and name, and shows only one; give each its own attempt, job name or matrix".to_owned());
        }
        let given = |record: &Self| {
            let Facts { repo, workflow, branch, base, sha, event, url, name, pr, conclusion, .. } =
                record.given.clone();
            let conclusion =
                conclusion.filter(|conclusion| conclusion.is_final()).map(|conclusion| conclusion.to_string());
            let pr = pr.map(|number| number.to_string());
            [
                ("repo", repo),
                ("workflow", workflow),
                ("branch", branch),
                ("base", base),
                ("sha", sha),
                ("event", event),
                ("link", url),
                ("job", name),
                ("pr", pr),
                ("conclusion", conclusion),
            ]
        };
        for ((field, ours), (_, theirs)) in given(self).into_iter().zip(given(other)) {
            if let Some((ours, theirs)) = ours.zip(theirs).filter(|(ours, theirs)| ours != theirs) {
                conflicts.push(format!(
                    "was given the {field} `{theirs}` before and `{ours}` now, and shows only one of them"
                ));
            }
        }
        conflicts
    }
}
