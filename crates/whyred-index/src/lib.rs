//! The embedded backend: a SQLite catalogue, segment files, and tantivy indexes of jobs and of blocks of log.
//!
//! A transaction in the catalogue is the one commit point. Segment files are written before it, and those that it
//! never published are swept away when the folder is next opened. The job index is brought up to date after it.

// The three parts.
mod blocks;
mod catalogue;
mod jobs;
mod segments;

// The open data folder, and the traits of `whyred-store` on it.
mod backend;
mod epoch;
mod opening;
mod reader;
mod store;

// Administration.
mod backup;
mod checking;
mod disk_space;
mod files;
mod upgrade;

pub use backup::{Backup, backup_checksum, finish_restore, is_being_restored, receive_backup, restore};
pub use store::EmbeddedBackend;
