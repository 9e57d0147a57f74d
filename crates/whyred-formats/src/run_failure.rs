//! Builds the synthetic job for a run that failed although none of its own jobs did. Without it, the run would look
//! green.

use whyred_model::{Annotation, Conclusion, Facts, Level, RUN_FAILURE_LABEL, Record, is_web_link};

/// Builds the record of the synthetic job. `facts` are those of the run, and `message` says what is known of the cause.
///
/// The job's name includes the run's number, so that the job has no history. A healthy run has no such job, so an old
/// failure on the base branch would otherwise count as that branch's latest state, and make a new failure look
/// inherited.
pub fn record(mut facts: Facts, message: String) -> Record {
    let subject = facts.workflow_file.as_deref().unwrap_or("run");
    let number = facts.run.as_ref().or(facts.provider_run_id.as_ref());
    facts.name = Some(format!("{subject} #{}", number.map_or("", String::as_str)));
    facts.conclusion = Some(Conclusion::Failure);
    facts.url = facts.url.filter(|url| is_web_link(url));
    facts.labels.insert(RUN_FAILURE_LABEL.to_owned(), true.to_string());
    facts.annotations = vec![Annotation { level: Level::Error, message, path: None, line: None }];
    Record::of_api(facts)
}
