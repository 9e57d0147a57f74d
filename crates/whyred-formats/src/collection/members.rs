//! Defines the interface to the files of a folder or an archive.

use std::io::Read;

use crate::content::Content;
use crate::error::ReadError;
use crate::safeguards::UnpackBudget;

/// `Members` lists and opens the files of a folder or an archive.
pub(crate) trait Members {
    /// Returns the relative path of each file, with `/` between its parts.
    fn paths(&self) -> Vec<String>;

    /// Opens the file at `index` in [`Self::paths`]. A file can be opened more than once.
    fn open(&mut self, index: usize) -> Result<Box<dyn Read + '_>, ReadError>;
}

/// A collection is a folder or an archive, together with the budget for unpacking its files.
pub(crate) struct Collection<'a> {
    members: &'a mut dyn Members,
    budget: UnpackBudget<'a>,
}

impl<'a> Collection<'a> {
    pub(crate) fn new(members: &'a mut dyn Members, budget: UnpackBudget<'a>) -> Self {
        Self { members, budget }
    }

    /// Returns the relative path of each file, with `/` between its parts.
    pub(crate) fn paths(&self) -> Vec<String> {
        self.members.paths()
    }

    /// Opens the file at `index` in [`Self::paths`], decompresses it and detects its format.
    pub(crate) fn open(&mut self, index: usize) -> Result<Content<'_>, ReadError> {
        Content::open(self.members.open(index)?, &self.budget.for_member())
    }
}
