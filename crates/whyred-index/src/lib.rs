//! The embedded backend: a SQLite catalogue, and segment files that each have a tantivy trigram index.
//!
//! A transaction in the catalogue is the one commit point. Files are written before it, and those
//! that it never published are swept away when the folder is next opened.

mod backup;
mod catalogue;
mod checking;
mod claims;
mod compaction;
mod gram_index;
mod grams;
mod index_slot;
mod marks;
mod merging;
mod packing;
mod purging;
mod records;
mod room;
mod rosters;
mod saved;
mod segments;
mod snapshot;
mod store;
mod upgrade;
mod writer;

pub use backup::{Backup, backup_checksum, finish_restore, is_being_restored, receive_backup, restore};
pub use store::EmbeddedStore;
