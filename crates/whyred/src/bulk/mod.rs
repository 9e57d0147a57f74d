//! Works out which files to load with which fields: from a manifest, or from a pattern over a folder's paths.

mod manifest;
mod manifest_row;
mod pattern;

use whyred_ingester::FileProblem;

pub(crate) use self::manifest::from_manifest;
pub(crate) use self::pattern::from_pattern;
use crate::input::InputGroup;

/// What an ingestion is to load, and what has been left out before it starts.
#[derive(Default)]
pub(crate) struct Selection {
    pub(crate) groups: Vec<InputGroup>,
    /// The files whose paths do not match the pattern.
    pub(crate) unmatched: Vec<FileProblem>,
    /// The rows or the paths that are not valid.
    pub(crate) failed: Vec<FileProblem>,
}
