//! Folders and zips: finds the run archives among their files, and reads the other files one by one.

mod folder;
mod layout;
mod relevance;
mod run_archive;
mod zip;

use std::io::Read;

pub use self::folder::{Folder, FolderFile};
use self::layout::Group;
pub use self::relevance::excuse_by_name;
pub(crate) use self::zip::Zip;
use crate::content::Content;
use crate::error::{Abort, ReadError};
use crate::safeguards::Allowance;
use crate::{Format, Outcome, Reader};

pub(crate) trait Members {
    /// Relative paths with `/` between their parts.
    fn paths(&self) -> Vec<String>;
    fn open(&mut self, index: usize) -> Result<Box<dyn Read + '_>, ReadError>;
}

pub(crate) struct Collection<'a> {
    members: &'a mut dyn Members,
    allowance: Allowance<'a>,
}

impl<'a> Collection<'a> {
    pub(crate) fn new(members: &'a mut dyn Members, allowance: Allowance<'a>) -> Self {
        Self { members, allowance }
    }

    fn open(&mut self, index: usize) -> Result<Content<'_>, ReadError> {
        Content::open(self.members.open(index)?, &self.allowance.for_member())
    }
}

pub(crate) fn read(reader: &mut Reader<'_>, name: &str, members: &mut Collection<'_>) -> Result<(), Abort> {
    let paths = members.members.paths();
    for group in layout::groups(&paths) {
        read_group(reader, name, members, &paths, group)?;
    }
    Ok(())
}

fn read_group(
    reader: &mut Reader<'_>,
    name: &str,
    members: &mut Collection<'_>,
    paths: &[String],
    group: Group,
) -> Result<(), Abort> {
    let (archive, mut files) = run_archive::find(members, paths, group.files, group.step_folders);
    let is_run_archive = !archive.is_empty();
    if is_run_archive {
        let reading = archive.read(members, paths, reader.sink);
        reader.report(&join(name, &group.folder), reading.map(Some), Outcome::Failed)?;
    }
    // Plain text is judged by the company it keeps, so it waits for the other files.
    let mut has_ci_logs = is_run_archive;
    for is_last_round in [false, true] {
        let mut postponed = Vec::new();
        for index in files {
            let path = &paths[index];
            let full_name = join(name, path);
            let result = members.open(index).and_then(|content| {
                let plain_head = match &content {
                    Content::Text(text) => (text.format == Format::PlainLog).then_some(&text.head),
                    Content::Zip(..) => None,
                };
                let is_ci_log = plain_head.is_none() && matches!(content, Content::Text(_));
                has_ci_logs |= is_ci_log && !matches!(&content, Content::Text(text) if text.format.is_report());
                if !is_ci_log && let Some(why) = relevance::excuse_by_name(path) {
                    return Err(ReadError::NoLog(why));
                }
                match plain_head.filter(|_| !relevance::is_named_log(path)) {
                    Some(_) if !is_last_round => {
                        postponed.push(index);
                        Ok(None)
                    }
                    Some(head) if is_run_archive || (has_ci_logs && !relevance::reads_like_log(head)) => Err(
                        ReadError::NoLog("it is plain text among CI logs; name it on its own to ingest it".to_owned()),
                    ),
                    _ => reader.read_content(&full_name, content),
                }
            });
            let is_broken_log = matches!(result, Err(ReadError::Binary(_))) && relevance::is_named_log(path);
            reader.report(&full_name, result, if is_broken_log { Outcome::Failed } else { Outcome::Skipped })?;
        }
        files = postponed;
    }
    Ok(())
}

fn join(name: &str, path: &str) -> String {
    match (name, path) {
        ("", only) | (only, "") => only.to_owned(),
        _ => format!("{}/{path}", name.trim_end_matches('/')),
    }
}
