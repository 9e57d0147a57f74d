//! This crate defines what whyred knows about CI: log lines, jobs, and the records that jobs are merged from.
//!
//! A [`Record`] is what one file or API reply says about one job. [`cluster`] decides which records describe the same
//! job, and [`Job::merge`] combines them. Nothing here does I/O.

// Jobs and their parts.
mod annotation;
mod conclusion;
mod diagnosis;
mod job;
mod log;
mod matrix;
mod packed_tests;
mod packet;
mod step;
mod test_result;
mod versions;

// Records, and how they become jobs.
mod containment;
mod corrections;
mod identity;
mod listing;
mod merge;
mod record;

// Log text.
mod case_fold;
pub mod line;
pub mod messages;

// Small value types and parsers.
pub mod advice;
mod digest;
mod repos;
pub mod time;

pub use annotation::{Annotation, Level};
pub use case_fold::{fold, fold_char, fold_for_needles, fold_into};
pub use conclusion::Conclusion;
pub use containment::log_contains;
pub use diagnosis::{
    BaseComparison, Blame, CauseKind, ChangeKind, Class, Diagnosis, ExcerptLine, Fault, Source, Symptom, TestState,
    VerdictKind,
};
pub use digest::{Digest, JobId, RunId, Signature};
pub use identity::{Key, cluster};
pub use job::{Job, JobSummary, RUN_FAILURE_LABEL, is_web_link};
pub use log::{Log, NumberedLine};
pub use matrix::Matrix;
pub use packed_tests::{Exception, PackedTests};
pub use packet::{DamagedPacket, Packet};
pub use record::{Facts, Listing, Record, Stream};
pub use repos::Repos;
pub use step::{Step, json_number, serialize_number};
pub use test_result::{Passes, TestOutcome, TestResult, TestResults, clean_test_name};
pub use versions::{Version, VersionList, Versions, is_same_name};
