//! The write path: runs the readers, builds segments from their chunks, and commits their records.

mod gathering;
mod given;
mod ingestion;
mod intake;
mod report;

pub use gathering::{Gathering, HeldLog};
pub use given::given_facts;
pub use ingestion::{Ingestion, OnFailure};
pub use intake::Intake;
pub use report::{FileProblem, FileReport, IngestReport};
