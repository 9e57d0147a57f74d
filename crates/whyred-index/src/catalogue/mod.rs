//! The catalogue: one SQLite database, whose transactions are the store's only commit point.

pub(crate) mod audit;
pub(crate) mod entries;
pub(crate) mod jobs;
mod packing;
pub(crate) mod pins;
pub(crate) mod pool;
pub(crate) mod saved;
pub(crate) mod sqlite;
pub(crate) mod tables;
pub(crate) mod packets;
pub(crate) mod writer;
