//! Packs groups of files into the body of one request to a daemon.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use anyhow::{Context, Result};
use reqwest::blocking::Body;
use whyred_service::{FileGroup, FileName};

/// Groups of files that wait in a temporary file until they are sent together.
pub(super) struct Bundle {
    /// Each group with the sizes of its files.
    groups: Vec<(FileGroup, Vec<u64>)>,
    contents: File,
    size: u64,
}

impl Bundle {
    pub(super) fn new() -> Result<Self> {
        let contents = tempfile::tempfile().context("cannot create a temporary file")?;
        Ok(Self { groups: Vec::new(), contents, size: 0 })
    }

    pub(super) fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub(super) fn group(&self, index: usize) -> &FileGroup {
        &self.groups[index].0
    }

    /// Returns the total size of the files.
    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// Starts a group that has the fields of `like`, and as yet no files.
    pub(super) fn begin_group(&mut self, like: &FileGroup) {
        let group = FileGroup { fields: like.fields.clone(), workflows: like.workflows.clone(), files: Vec::new() };
        self.groups.push((group, Vec::new()));
    }

    /// Adds a file to the group that was begun last.
    pub(super) fn add_file(&mut self, file: &FileName, mut content: impl Read) -> Result<()> {
        let size = io::copy(&mut content, &mut self.contents).with_context(|| format!("cannot pack {}", file.name))?;
        let (group, sizes) = self.groups.last_mut().expect("a group was begun");
        group.files.push(file.clone());
        sizes.push(size);
        self.size += size;
        Ok(())
    }

    /// Returns a body with some of the groups: a line of JSON that lists them, and then their files. All bodies share
    /// one position in the temporary file, so only the newest may be read, and no file may be added afterwards.
    pub(super) fn body(&self, groups: Range<usize>) -> Result<Body> {
        let size_of = |groups: Range<usize>| self.groups[groups].iter().flat_map(|(_, sizes)| sizes).sum::<u64>();
        let list = serde_json::to_string(&self.groups[groups.clone()])? + "\n";
        let mut contents = self.contents.try_clone()?;
        contents.seek(SeekFrom::Start(size_of(0..groups.start)))?;
        let size = size_of(groups);
        let body_size = list.len() as u64 + size;
        Ok(Body::sized(io::Cursor::new(list).chain(contents.take(size)), body_size))
    }
}
