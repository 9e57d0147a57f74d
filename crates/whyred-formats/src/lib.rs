//! This crate reads CI logs, archives and reports: bytes go in, and masked chunks of log and records of jobs come out.
//!
//! A [`Reader`] unpacks a file, detects its [`Format`] from the content, and passes the results to a [`Sink`]. Nothing
//! here knows how chunks and records are stored.

// The path from a file to the parser of its format.
mod collection;
mod content;
mod detect;
mod reader;
mod text;
mod text_reader;

// The formats.
mod gh_log;
mod gh_view;
pub mod github;
mod log;
mod report;
mod run_page;
pub mod shipped;
mod workflow;

// What the formats share.
mod error;
mod format;
mod joined_lines;
pub mod run_failure;
mod safeguards;
mod secrets;
mod siblings;
mod sink;
mod warnings;

pub use collection::{COMPRESSION_EXTENSIONS, Folder, FolderFile, skip_reason_for_name};
pub use content::is_tailable_log;
pub use error::SinkError;
pub use format::Format;
pub use joined_lines::JoinedLines;
pub use log::GrowingLog;
pub use reader::Reader;
pub use safeguards::{ReadLimits, Safeguards};
pub use secrets::{Masker, Secrets};
pub use sink::{Outcome, ParsedFile, Sink};
pub use text::decode_piece;
pub use workflow::Workflows;
