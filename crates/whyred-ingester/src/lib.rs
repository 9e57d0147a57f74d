//! Implements the sources of logs, and the write path that takes their jobs into a store.

mod background_segment;
mod entries;
mod file_ingester;
mod ingester;
mod ingestion;
mod memory_ingester;
mod options;
mod path_pattern;
pub mod pull;
mod report;
mod shipped_batch;
mod shipping;
mod source_registry;
mod status;
mod step_joiner;
mod stream;
mod uploaded_workflows;
mod watch;

pub use entries::json_entry;
pub use file_ingester::FileIngester;
pub use ingester::Ingester;
pub use ingestion::{Ingestion, OnFailure};
pub use memory_ingester::{BufferedLog, MemoryIngester};
pub use options::{IngestOptions, WorkflowFiles, facts_from_fields, names_one_job};
pub use path_pattern::PathPattern;
pub use report::{FileProblem, FileReport, IngestReport};
pub use shipped_batch::{Batch, BatchOutcome, RecordOutcome, push_run_length};
pub use shipping::Shipping;
pub use status::{SourceStatus, StatusReporter};
pub use step_joiner::StepJoiner;
pub use stream::{Append, AppendError, Appended, StreamState};
pub use watch::Watch;
