//! Turns a job's `failure_reason` into an annotation, where no log can tell why the job failed.

use whyred_model::{Annotation, Facts, Level, messages};

/// The label that holds the reason.
pub(super) const LABEL: &str = "failure_reason";

/// These reasons only say that the job failed.
const EMPTY_REASONS: [&str; 2] = ["script_failure", "unknown_failure"];
/// The runner reports these, and its log has the details. An annotation beside the log would read as a second failure.
const REASONS_OF_RUNNER: [&str; 5] = [
    "job_execution_timeout",
    "runner_system_failure",
    "runner_configuration_error",
    "runner_external_dependency_failure",
    "runner_interrupted",
];

/// How a reason starts, and what it means. The first that fits counts. Any other reason is spelt out as it is.
const MEANINGS: [(&str, &str); 22] = [
    ("stuck_pending_no_matching_runners", "no runner has its tags"),
    ("stuck_pending_", "no runner took it in time"),
    ("no_matching_runner", "no runner matches it"),
    ("no_updates_", "its runner stopped reporting"),
    ("stuck_or_timeout_failure", "it was stuck, or ran out of time"),
    ("job_execution_", "it ran out of time"),
    ("server_timeout_", "it ran out of time"),
    ("runner_system_failure", "its runner failed"),
    ("runner_unsupported", "its runner is too old for it"),
    ("runner_interrupted", "its runner was interrupted"),
    ("ci_quota_exceeded", "the compute minutes are used up"),
    ("trace_size_exceeded", "its log grew past the size limit"),
    ("missing_dependency_failure", "the artifacts that it needs are gone"),
    ("unmet_prerequisites", "what it needs could not be prepared"),
    ("stale_schedule", "it was delayed, and could not be started afterwards"),
    ("failed_outdated_deployment_job", "a newer deployment has run"),
    ("forward_deployment_failure", "a newer deployment has run"),
    ("protected_environment_failure", "its user may not deploy to the environment"),
    ("downstream_pipeline_creation_failed", "its downstream pipeline could not be created"),
    ("downstream_bridge_project_not_found", "the downstream project was not found"),
    ("insufficient_bridge_permissions", "its user may not start the downstream pipeline"),
    ("reached_", "a limit on downstream pipelines was reached"),
];

/// Returns the message for a reason that only GitLab's server knows of, and that the log therefore lacks.
pub(super) fn message_beside_log(reason: &str) -> Option<String> {
    message(reason).filter(|_| !REASONS_OF_RUNNER.contains(&reason))
}

/// Annotates a job that has no log with its failure reason, unless the job has an annotation already.
pub(super) fn stand_in_for_log(facts: &mut Facts) {
    if facts.annotations.is_empty()
        && let Some(reason) = facts.labels.get(LABEL)
        && let Some(message) = message(reason)
    {
        facts.annotations.push(Annotation::new(Level::Error, message, None, None));
    }
}

fn message(reason: &str) -> Option<String> {
    if EMPTY_REASONS.contains(&reason) {
        return None;
    }
    let known = MEANINGS.iter().find(|(start, _)| reason.starts_with(start));
    let meaning = known.map_or_else(|| reason.replace('_', " "), |&(_, meaning)| meaning.to_owned());
    Some(format!("{}{meaning} ({reason})", messages::GITLAB_REASON))
}
