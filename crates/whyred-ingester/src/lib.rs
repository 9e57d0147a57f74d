//! Sources, and the write path that takes what they bring into a backend.

mod filling;
mod gathering;
mod given;
mod ingestion;
mod inlet;
mod intake;
mod joining;
pub mod pull;
mod report;
mod shipped_batch;
mod shipping;
mod status;
mod stream;
mod watch;

pub use gathering::{Gathering, HeldLog};
pub use given::{Given, WorkflowFiles, given_facts};
pub use ingestion::{Ingestion, OnFailure};
pub use inlet::{Inlet, mark};
pub use intake::Intake;
pub use joining::Joining;
pub use report::{FileProblem, FileReport, IngestReport};
pub use shipped_batch::{Batch, Fate, Fates, push_run};
pub use shipping::Shipping;
pub use status::{Gauge, SourceStatus};
pub use stream::{Append, AppendError, Appended, Sequel};
pub use watch::Watch;
