//! Reads files, folders and archives, and reports the outcome for each file to a sink.

use std::io::{self, Read, Seek, Write};

use whyred_model::Record;

use crate::collection::{self, Collection, Decision, Folder, Group, Members, Neighbours, RunArchive, Tar, Zip};
use crate::content::{ArchiveKind, Content};
use crate::error::{IS_EMPTY, ReadError, SinkError};
use crate::log;
use crate::safeguards::{Safeguards, UnpackBudget};
use crate::sink::{Outcome, ParsedFile, Sink};
use crate::text::Text;
use crate::text_reader::TextReader;

/// A larger archive is spooled to a temporary file.
const MAX_ARCHIVE_IN_MEMORY: usize = 16 << 20;

/// A reader unpacks and parses files, and passes their chunks and records to a [`Sink`].
///
/// A file that cannot be read is reported to the sink. The methods return an error only if the ingestion must end.
pub struct Reader<'a> {
    sink: &'a mut dyn Sink,
    safeguards: &'a Safeguards,
}

/// `IfNotLog` says how to report a file that turns out not to be a log.
#[derive(Clone, Copy)]
enum IfNotLog {
    Fail,
    Skip,
}

impl<'a> Reader<'a> {
    /// Builds a reader that applies the limits and the secret masking of `safeguards`.
    pub fn new(sink: &'a mut dyn Sink, safeguards: &'a Safeguards) -> Self {
        Self { sink, safeguards }
    }

    /// Reads a file that the user named. If it is not a log, it is reported as failed rather than skipped.
    pub fn read_file(&mut self, name: &str, input: impl Read) -> Result<(), SinkError> {
        let content = Content::open(Box::new(input), &UnpackBudget::new(self.safeguards));
        let result = content.and_then(|content| self.read_content(name, content));
        self.report(name, result, IfNotLog::Fail)
    }

    /// Reads `input` as one job's log, without unpacking it or detecting its format.
    ///
    /// The chunks go to the sink, and the record is returned. Returns `None` if the log is empty or could not be read.
    pub fn read_job_log(&mut self, input: impl Read) -> Result<Option<Record>, SinkError> {
        match log::read(Text::of_log(Box::new(input), self.safeguards), self.sink, &mut Vec::new()) {
            Ok(record) if record.log.as_ref().is_some_and(|log| log.lines > 0) => Ok(Some(record)),
            Ok(_) => Ok(None),
            Err(error) => {
                self.report("a job's log", Err(error), IfNotLog::Fail)?;
                Ok(None)
            }
        }
    }

    /// Reads GitHub's JSON for a run or a job that did not come from a file. It is reported under an empty name.
    pub fn read_github_reply(&mut self, json: &str) -> Result<(), SinkError> {
        let result = self.text_reader().read_github_json("", json.as_bytes(), false);
        self.report("", result.map(Some), IfNotLog::Fail)
    }

    /// Reads the files of a folder, and skips those that are not logs.
    ///
    /// `on_read` is called with the number of bytes of each read from those files, so that it can show progress.
    pub fn read_folder(&mut self, name: &str, folder: &Folder, on_read: &dyn Fn(u64)) -> Result<(), SinkError> {
        for (path, why) in &folder.unreadable {
            self.sink.file(path, Outcome::Failed(why.clone()))?;
        }
        let budget = UnpackBudget::new(self.safeguards);
        self.read_collection(name, &mut Collection::new(&mut folder.members(on_read), budget))
    }

    fn text_reader(&mut self) -> TextReader<'_> {
        TextReader { sink: self.sink, safeguards: self.safeguards }
    }

    /// Parses a text or an archive. Returns `None` for an archive, whose members have each been reported already.
    fn read_content(&mut self, name: &str, content: Content<'_>) -> Result<Option<ParsedFile>, ReadError> {
        match content {
            Content::Text(format, text) => self.text_reader().read(name, format, text).map(Some),
            Content::Archive(kind, bytes, budget) => {
                self.read_archive(name, kind, bytes, budget)?;
                Ok(None)
            }
        }
    }

    /// Reads a tar or a zip. It is first copied to a seekable temporary file, since all its paths must be known before
    /// any file is read.
    fn read_archive(
        &mut self,
        name: &str,
        kind: ArchiveKind,
        mut bytes: Box<dyn Read + '_>,
        budget: UnpackBudget<'_>,
    ) -> Result<(), ReadError> {
        let abort = |error: io::Error| ReadError::SinkError(error.into());
        let mut copy = tempfile::spooled_tempfile_in(MAX_ARCHIVE_IN_MEMORY, &self.safeguards.scratch);
        // `io::copy` would not tell a failure to read the archive from a failure to write the copy.
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = bytes.read(&mut buffer)? {
            copy.write_all(&buffer[..length]).map_err(abort)?;
        }
        copy.rewind().map_err(abort)?;
        let mut members: Box<dyn Members> = match kind {
            ArchiveKind::Tar => {
                let tar = Tar::open(copy)?;
                budget.spend(tar.linked_size())?;
                Box::new(tar)
            }
            ArchiveKind::Zip => {
                let mut zip = Zip::open(copy)?;
                budget.spend(zip.unpacked_size())?;
                Box::new(zip)
            }
        };
        self.read_collection(name, &mut Collection::new(&mut *members, budget)).map_err(ReadError::SinkError)
    }

    fn read_collection(&mut self, name: &str, members: &mut Collection<'_>) -> Result<(), SinkError> {
        let paths = members.paths();
        for group in collection::groups(&paths) {
            self.read_group(name, members, &paths, group)?;
        }
        Ok(())
    }

    /// Reads one folder of a collection: its run archive if it has one, and then its other files one by one.
    fn read_group(
        &mut self,
        name: &str,
        members: &mut Collection<'_>,
        paths: &[String],
        group: Group,
    ) -> Result<(), SinkError> {
        let (archive, files) = RunArchive::find(members, paths, group.files, group.step_folders);
        let is_run_archive = !archive.is_empty();
        if is_run_archive {
            let reading = archive.read(members, paths, self.sink);
            self.report(&join_path(name, &group.folder), reading.map(Some), IfNotLog::Fail)?;
        }
        let mut neighbours = Neighbours::new(is_run_archive);
        let mut postponed = Vec::new();
        for index in files {
            if !self.read_member(name, &paths[index], members.open(index), &mut neighbours)? {
                postponed.push(index);
            }
        }
        neighbours.are_all_known = true;
        for index in postponed {
            self.read_member(name, &paths[index], members.open(index), &mut neighbours)?;
        }
        Ok(())
    }

    /// Reads and reports one file of a collection. Returns false if the file must wait until all its neighbours are
    /// known.
    fn read_member(
        &mut self,
        collection_name: &str,
        path: &str,
        content: Result<Content<'_>, ReadError>,
        neighbours: &mut Neighbours,
    ) -> Result<bool, SinkError> {
        let name = join_path(collection_name, path);
        let result = match content {
            Ok(content) => match neighbours.decide(path, &content) {
                Decision::Read => self.read_content(&name, content),
                Decision::Skip(why) => Err(ReadError::NoLog(why)),
                Decision::Postpone => return Ok(false),
            },
            Err(error) => Err(error),
        };
        let is_broken_log = matches!(result, Err(ReadError::Binary(_))) && collection::has_log_extension(path);
        self.report(&name, result, if is_broken_log { IfNotLog::Fail } else { IfNotLog::Skip })?;
        Ok(true)
    }

    /// Passes the result of reading one file to the sink. `Ok(None)` has nothing to report.
    fn report(
        &mut self,
        name: &str,
        result: Result<Option<ParsedFile>, ReadError>,
        if_not_log: IfNotLog,
    ) -> Result<(), SinkError> {
        match result {
            Ok(None) => Ok(()),
            Ok(Some(reading)) => self.sink.file(name, Outcome::Read(reading)),
            Err(ReadError::Empty) => match if_not_log {
                IfNotLog::Fail => self.sink.empty_file(name),
                IfNotLog::Skip => self.sink.file(name, Outcome::Skipped(IS_EMPTY.to_owned())),
            },
            Err(ReadError::NoLog(why) | ReadError::Binary(why)) => match if_not_log {
                IfNotLog::Fail => self.sink.file(name, Outcome::Failed(why)),
                IfNotLog::Skip => self.sink.file(name, Outcome::Skipped(why)),
            },
            Err(ReadError::Unreadable(why)) => self.sink.file(name, Outcome::Failed(why)),
            Err(ReadError::System(error)) => self.sink.read_error(name, error),
            Err(ReadError::SinkError(error)) => Err(error),
        }
    }
}

fn join_path(name: &str, path: &str) -> String {
    match (name, path) {
        ("", only) | (only, "") => only.to_owned(),
        _ => format!("{}/{path}", name.trim_end_matches('/')),
    }
}
