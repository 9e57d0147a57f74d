//! Migrates a cluster of format 1. This module alone knows that format.
//!
//! The segments stay where they are in the bucket. Jobs, entries and the block index are written anew, and the old
//! indices are deleted once the new ones are verified. Progress is stored, so whoever opens the store next goes on.

mod migration;
mod old_store;

pub(crate) use migration::migrate;
pub(crate) use old_store::folder;
