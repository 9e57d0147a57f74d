//! One module per command.

mod ingest;
mod log;
mod saved;
mod search;
mod serve;
mod status;

pub(crate) use self::ingest::{Content, Input, ingest};
pub(crate) use self::log::log;
pub(crate) use self::saved::saved;
pub(crate) use self::search::search;
pub(crate) use self::serve::serve;
pub(crate) use self::status::status;
