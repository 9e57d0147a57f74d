//! The catalogue: one SQLite database, whose transactions are the store's only commit point.

pub(crate) mod audit;
pub(crate) mod entries;
pub(crate) mod jobs;
pub(crate) mod packets;
mod packing;
pub(crate) mod pins;
pub(crate) mod pool;
pub(crate) mod saved;
pub(crate) mod sqlite;
pub(crate) mod tables;
pub(crate) mod writer;
