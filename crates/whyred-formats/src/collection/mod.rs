//! Gives folders, tars and zips one interface, the collection, and finds the logs and run archives among their files.

mod folder;
mod layout;
mod members;
mod relevance;
mod run_archive;
mod tar;
mod zip;

pub use self::folder::{Folder, FolderFile};
pub(crate) use self::layout::{Group, groups};
pub(crate) use self::members::{Collection, Members};
pub use self::relevance::{COMPRESSION_EXTENSIONS, skip_reason_for_name};
pub(crate) use self::relevance::{Decision, Neighbours, has_log_extension};
pub(crate) use self::run_archive::RunArchive;
pub(crate) use self::tar::Tar;
pub(crate) use self::zip::Zip;
