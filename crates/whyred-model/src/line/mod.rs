//! Parses log lines, and derives the searchable form that queries are matched against.

mod clean;
mod continuation;
mod escapes;
mod gh_row;
mod parsed;
mod prefix;
mod split;

pub use clean::{Edit, clean, clean_body};
pub use continuation::{LineJoiner, TraceStream, joints, restore_pieces, stream_of};
pub use escapes::escapes;
pub use gh_row::{GH_UNKNOWN_STEP, gh_columns};
pub use parsed::{LineBuffer, Lines};
pub use prefix::{RawLine, Stamp};
pub use split::{LineSeeker, split};
