//! Lets the jobs of one run learn from each other.

use whyred_model::{Facts, Record};

/// A job that checks nothing out names no repository or commit. Where its siblings agree, they speak for it.
pub(crate) fn share_run_facts(records: &mut [Record]) {
    share(records, |facts| &mut facts.repo);
    share(records, |facts| &mut facts.workflow_file);
    share(records, |facts| &mut facts.branch);
    share(records, |facts| &mut facts.pr);
    share(records, |facts| &mut facts.sha);
}

fn share<T: Clone + PartialEq>(records: &mut [Record], field: fn(&mut Facts) -> &mut Option<T>) {
    let mut stated: Vec<T> = records.iter_mut().filter_map(|record| field(&mut record.stated).clone()).collect();
    stated.dedup();
    let [agreed] = &stated[..] else { return };
    for record in records {
        if field(&mut record.stated).is_none() {
            *field(&mut record.inferred) = Some(agreed.clone());
        }
    }
}
