//! One module per command.

mod explain;
mod follow;
mod ingest;
mod input;
mod log;
mod mcp;
mod saved;
mod search;
mod serve;
mod status;
mod sync;
mod tee;

pub(crate) use self::explain::{explain, failures, reindex};
pub(crate) use self::ingest::ingest;
pub(crate) use self::input::{Content, Input, feed};
pub(crate) use self::log::log;
pub(crate) use self::mcp::mcp;
pub(crate) use self::saved::saved;
pub(crate) use self::search::search;
pub(crate) use self::serve::serve;
pub(crate) use self::status::status;
pub(crate) use self::sync::sync;
