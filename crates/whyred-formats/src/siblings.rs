//! Fills in a job's missing facts from the other jobs of its run.

use whyred_model::{Facts, Record};

/// Infers each run-level fact for the records that lack it, if all records that state the fact agree.
///
/// For example, a job that checks nothing out names no repository or commit.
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
