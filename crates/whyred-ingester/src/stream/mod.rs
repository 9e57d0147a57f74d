//! Ingests logs that arrive piece by piece. Appends that wait together share one segment and one commit (group commit).

mod append;
mod open;
mod operations;
pub(crate) mod receipts;
mod removal;
mod repeats;
mod writer;

pub use self::append::{Append, AppendError, Appended, StreamState};
pub(crate) use self::writer::Streams;
