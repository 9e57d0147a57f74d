//! The write path: runs the readers, builds segments from their chunks, and commits their records.

mod given;
mod ingestion;
mod report;

pub use given::given_facts;
pub use ingestion::{Ingestion, OnFailure};
pub use report::{FileProblem, FileReport, IngestReport};
