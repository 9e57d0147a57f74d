//! Implements the commands, each in its own module. A command prints its output and returns its exit status.

mod backup;
mod check;
mod delete;
mod diff;
mod explain;
mod failures;
mod follow;
mod help;
mod ingest;
mod ingest_address;
mod log;
mod mcp;
mod migrate;
mod restore;
mod saved;
mod search;
mod serve;
mod status;
mod sync;
mod tee;
mod test_ranking;
mod token;

pub(crate) use self::backup::backup;
pub(crate) use self::check::{check, reindex};
pub(crate) use self::delete::delete;
pub(crate) use self::diff::diff;
pub(crate) use self::explain::explain;
pub(crate) use self::failures::failures;
pub(crate) use self::help::{completions, man};
pub(crate) use self::ingest::ingest;
pub(crate) use self::restore::restore;

pub(crate) use self::log::log;
pub(crate) use self::mcp::mcp;
pub(crate) use self::migrate::{migrate, upgrade};
pub(crate) use self::saved::saved;
pub(crate) use self::search::search;
pub(crate) use self::serve::serve;
pub(crate) use self::status::status;
pub(crate) use self::sync::sync;
pub(crate) use self::test_ranking::tests;
pub(crate) use self::token::token;
