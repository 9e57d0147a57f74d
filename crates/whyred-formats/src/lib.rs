//! Readers: bytes in, chunks of raw log and records of jobs out. Content decides the format.
//!
//! Nothing here knows how chunks and records are stored.

mod collection;
mod content;
mod error;
mod format;
mod gh_log;
mod gh_view;
mod log;
mod mishaps;
mod reader;
mod run_page;
mod siblings;

pub use collection::{Folder, FolderFile};
pub use content::IS_EMPTY;
pub use error::Abort;
pub use format::Format;
pub use reader::{Outcome, Reader, Reading, Sink};
