//! Parses what GitHub's REST API and webhooks say about runs, jobs and annotations.
//!
//! GitHub leaves out more than its schemas admit, so nearly every field is optional.

mod annotation;
mod job;
mod run;
mod saved;

pub use self::annotation::Annotation;
pub use self::job::Job;
pub use self::run::{CalledWorkflow, Repository, Run, pull_request_among};
pub(crate) use self::saved::{is_reply, read};
