//! Gives folders and zips one interface, the collection, and finds the logs and run archives among their files.

mod folder;
mod layout;
mod members;
mod relevance;
mod run_archive;
mod zip;

pub use self::folder::{Folder, FolderFile};
pub(crate) use self::layout::{Group, groups};
pub(crate) use self::members::Collection;
pub use self::relevance::skip_reason_for_name;
pub(crate) use self::relevance::{Decision, Neighbours, has_log_extension};
pub(crate) use self::run_archive::RunArchive;
pub(crate) use self::zip::Zip;
