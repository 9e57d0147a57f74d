//! Follows the files below a folder. It polls, which also works on network and container mounts.

mod position;
mod rotation;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use walkdir::WalkDir;
use whyred_formats::{COMPRESSION_EXTENSIONS, Folder, FolderFile, decode_piece, is_tailable_log, skip_reason_for_name};
use whyred_model::{Digest, Facts};
use whyred_store::Entries;

use self::position::{FileState, Files, Position, Positions, end_of_hole, read_at};
use crate::entries::json_entry;
use crate::{
    Append, AppendError, FileIngester, IngestOptions, Ingester, OnFailure, PathPattern, StatusReporter, StreamState,
    facts_from_fields,
};

/// A file that is read whole must not have changed for this long.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// A file that is gone may come back under its name for this long.
const GRACE: Duration = Duration::from_secs(30);
/// A file with such a name is read whole, even while it is too short to show its format.
const ARCHIVE_EXTENSIONS: [&str; 6] = [".zip", ".tar", ".tgz", ".txz", ".tbz2", ".tzst"];
const HEAD_BYTES: u64 = 64 << 10;
const FILE_BYTES_PER_ROUND: u64 = 4 << 20;
const BYTES_PER_ROUND: usize = 32 << 20;

/// Any error of a watcher. It is only shown in the source's status.
type WatchError = Box<dyn std::error::Error>;

/// A source that follows the files below a folder.
pub struct Watch {
    folder: PathBuf,
    pattern: Option<PathPattern>,
}

/// The state of a running [`Watch`].
struct Watcher<'a> {
    watch: &'a Watch,
    ingester: &'a Ingester,
    reporter: &'a StatusReporter,
    /// The key prefix of the watcher's checkpoints.
    prefix: String,
    /// The position in each file, as it is stored in the checkpoints.
    positions: Positions,
    /// The files that have no position yet, each with its metadata and the time since which that is unchanged.
    unsettled: BTreeMap<String, (FileState, Instant)>,
    missing_since: BTreeMap<String, Instant>,
}

impl Watch {
    /// The time between two polls of a folder that is not very large.
    pub const INTERVAL: Duration = Duration::from_millis(200);

    /// Checks the folder and the pattern. `pattern` picks files by their path below the folder, and its groups are
    /// named after fields.
    pub fn new(folder: &Path, pattern: Option<&str>) -> Result<Self, String> {
        let pattern = pattern.map(PathPattern::new).transpose()?;
        let folder =
            std::fs::read_dir(folder).and_then(|_| folder.canonicalize()).map_err(|error| error.to_string())?;
        Ok(Self { folder, pattern })
    }

    pub fn name(&self) -> String {
        format!("watch:{}", self.folder.display())
    }

    /// Follows the folder until another daemon takes the lease. After an error, it starts again from its checkpoints.
    pub fn run(&self, ingester: &Ingester, reporter: &StatusReporter) {
        while ingester.holds_lease(reporter)
            && let Err(error) = self.follow(ingester, reporter)
        {
            reporter.fail(&error);
            std::thread::sleep(10 * Self::INTERVAL);
        }
    }

    fn follow(&self, ingester: &Ingester, reporter: &StatusReporter) -> Result<(), WatchError> {
        let prefix = format!("watch/{}/", Digest::of_value(&self.name()));
        let positions = ingester.read_entries(&prefix)?;
        let mut watcher = Watcher {
            watch: self,
            ingester,
            reporter,
            prefix,
            positions,
            unsettled: BTreeMap::new(),
            missing_since: BTreeMap::new(),
        };
        while ingester.holds_lease(reporter) {
            let started = Instant::now();
            let files = watcher.list()?;
            let listing_time = started.elapsed();
            watcher.track_moves(&files)?;
            if watcher.read(&files)? {
                reporter.catch_up();
                std::thread::sleep(Self::INTERVAL.max(5 * listing_time));
            }
        }
        Ok(())
    }

    /// Returns the fields that the pattern captures from a file's path, or None if the pattern does not match.
    fn fields(&self, name: &str) -> Option<Vec<(String, String)>> {
        self.pattern.as_ref().map_or(Some(Vec::new()), |pattern| pattern.fields(name))
    }
}

impl Watcher<'_> {
    fn list(&self) -> Result<Files, WatchError> {
        let root = &self.watch.folder;
        let data = self.ingester.safeguards.scratch.canonicalize()?;
        let mut files = Files::new();
        // Tools write to a hidden file and rename it, and a link such as `latest.log` repeats its target.
        let is_wanted = |entry: &walkdir::DirEntry| {
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            let is_repeat =
                entry.path_is_symlink() && entry.path().canonicalize().is_ok_and(|target| target.starts_with(root));
            entry.depth() == 0 || !(is_hidden || is_repeat || entry.path() == data)
        };
        for entry in WalkDir::new(root).into_iter().filter_entry(is_wanted) {
            match entry {
                Ok(entry) => {
                    let Some(metadata) = entry.path().metadata().ok().filter(|metadata| metadata.is_file()) else {
                        continue;
                    };
                    let parts: Vec<_> =
                        entry.path().strip_prefix(root)?.iter().map(|part| part.to_string_lossy()).collect();
                    files.insert(parts.join("/"), (entry.path().to_owned(), FileState::of(&metadata)));
                }
                Err(error) => {
                    let cause = error.io_error().map(ToString::to_string).unwrap_or_default();
                    let message = format!("cannot list {}: {cause}", error.path().unwrap_or(root).display());
                    // To take an unmounted folder for an empty one would forget every position.
                    if error.depth() == 0 {
                        return Err(message.into());
                    }
                    self.reporter.warn(&message);
                }
            }
        }
        Ok(files)
    }

    /// Moves the positions of rotated files to their new names, and ends the streams of files that are gone.
    fn track_moves(&mut self, files: &Files) -> Result<(), WatchError> {
        let mut moves = rotation::moves(&self.positions, files);
        self.missing_since.retain(|name, _| !files.contains_key(name) && self.positions.contains_key(name));
        moves.retain(|(old, new)| {
            let is_missing = new.is_none() && !files.contains_key(old);
            !is_missing || self.missing_since.entry(old.clone()).or_insert_with(Instant::now).elapsed() > GRACE
        });
        let mut entries: Entries = moves.iter().map(|(old, _)| (format!("{}{old}", self.prefix), None)).collect();
        let left: Vec<Position> = moves.iter().filter_map(|(old, _)| self.positions.remove(old)).collect();
        let mut closings = Vec::new();
        for (position, (_, new)) in left.into_iter().zip(moves) {
            if let Some(new) = new {
                let (path, state) = &files[&new];
                let position =
                    Position::new(position.stream, &mut File::open(path)?, *state, position.offset.min(state.size))?;
                entries.extend([json_entry(format!("{}{new}", self.prefix), &position)]);
                self.positions.insert(new, position);
            } else if let Some(stream) = position.stream {
                closings.push((Digest::of_value(&stream), StreamState::Ended));
            }
        }
        closings.retain(|(name, _)| {
            self.positions.values().flat_map(|known| &known.stream).all(|stream| Digest::of_value(stream) != *name)
        });
        if !entries.is_empty() {
            self.ingester.close_streams(|| Ok(closings))?;
            self.ingester.put_entries(entries)?;
        }
        Ok(())
    }

    /// Stores one round of new text. Returns true if it got to the end of every file.
    fn read(&mut self, files: &Files) -> Result<bool, WatchError> {
        self.unsettled.retain(|name, _| files.contains_key(name));
        let is_behind =
            |name: &str, state: &FileState| self.positions.get(name).is_none_or(|known| known.offset < state.size);
        let mut due: Vec<_> =
            files.iter().filter(|(name, (_, state))| state.size > 0 && is_behind(name, state)).collect();
        // What was rotated away is older than what took its place.
        due.sort_by_key(|(name, (_, state))| (!self.positions.contains_key(*name), state.modified));
        let (mut appends, mut reached): (Vec<Append>, Vec<(&String, Position)>) = (Vec::new(), Vec::new());
        let mut size = 0;
        let mut is_caught_up = true;
        for (name, (path, state)) in due {
            if size >= BYTES_PER_ROUND {
                is_caught_up = false;
                break;
            }
            match self.next_append(name, path, *state, files) {
                Ok(None) => {}
                Ok(Some((append, _))) if appends.iter().any(|other| other.stream == append.stream) => {
                    is_caught_up = false
                }
                Ok(Some((append, position))) => {
                    size += append.bytes.len();
                    is_caught_up &= position.offset >= state.size;
                    appends.push(Append {
                        entries: Entries::from([json_entry(format!("{}{name}", self.prefix), &position)]),
                        ..append
                    });
                    reached.push((name, position));
                }
                Err(error) => self.reporter.warn(&format!("{name}: {error}")),
            }
        }
        for (outcome, (name, position)) in self.ingester.append(appends).into_iter().zip(reached) {
            match outcome {
                Ok(_) => _ = self.positions.insert(name.clone(), position),
                Err(error @ AppendError::LongLine(_)) => {
                    self.reporter.warn(&format!("{name}: {error}, and was broken up"));
                    let stream = position.stream.unwrap_or_default();
                    self.ingester
                        .append(vec![Append { stream, bytes: b"\n".into(), ..Append::default() }])
                        .remove(0)?;
                }
                Err(error) => return Err(format!("{name}: {error}").into()),
            }
        }
        Ok(is_caught_up)
    }

    /// Returns a file's next piece of text and the position after it, or None if there is nothing to append. A file
    /// that cannot be tailed is ingested whole instead.
    fn next_append(
        &mut self,
        name: &str,
        path: &Path,
        state: FileState,
        files: &Files,
    ) -> Result<Option<(Append, Position)>, WatchError> {
        let (mut append, offset, mut file);
        if let Some(known) = self.positions.get(name) {
            file = File::open(path)?;
            let matches = known.matches(&mut file)?;
            let Some(stream) = known.stream.clone().filter(|_| matches) else { return Ok(None) };
            append = Append { stream, ..Append::default() };
            offset = known.offset;
        } else {
            let Some(fields) = self.watch.fields(name) else { return Ok(None) };
            if rotation::is_copy(name, &self.positions, files) {
                return Ok(None);
            }
            file = File::open(path)?;
            // Half of a byte order mark does not tell the encoding yet.
            if matches!(read_at(&mut file, 0, 2)?[..], [0xfe | 0xff]) {
                return Ok(None);
            }
            let is_packed =
                COMPRESSION_EXTENSIONS.iter().chain(&ARCHIVE_EXTENSIONS).any(|extension| name.ends_with(extension));
            offset = end_of_hole(&mut file)?;
            if is_packed
                || skip_reason_for_name(name).is_some()
                || !is_tailable_log(name, &read_text_at(&mut file, offset, HEAD_BYTES)?.0, &self.ingester.safeguards)
            {
                self.read_whole(name, path, state, &fields)?;
                return Ok(None);
            }
            append = self.first_append(name, state, facts_from_fields(&fields)?)?;
        }
        // Decoding UTF-16 can make a piece half as long again, and a piece must fit into a line.
        let most = FILE_BYTES_PER_ROUND.min(self.ingester.safeguards.limits.max_live_line_size / 2).max(4);
        let length;
        (append.bytes, length) = read_text_at(&mut file, offset, most)?;
        if length == 0 {
            return Ok(None);
        }
        let position = Position::new(Some(append.stream.clone()), &mut file, state, offset + length as u64)?;
        Ok(Some((append, position)))
    }

    /// Returns an empty append that starts a file's stream. A file that starts anew is another job, unless its path
    /// names a run whose job has not ended.
    fn first_append(&self, name: &str, state: FileState, mut given: Facts) -> Result<Append, WatchError> {
        let key = match (&given.run, &given.name) {
            (Some(_), Some(_)) => Digest::of_value(&given),
            (Some(_), None) => Digest::of_value(&name),
            (None, _) => Digest::of_value(&(name, Timestamp::now())),
        };
        let stream = |attempt: u32| format!("{}{key}/{attempt}", self.prefix);
        let mut attempt = 1;
        while self.ingester.stream_is_over(&stream(attempt))? {
            attempt += 1;
        }
        given.attempt = given.attempt.or(Some(attempt).filter(|&attempt| attempt > 1));
        given.created = given.created.or(state.modified.try_into().ok());
        let file = Some(self.watch.folder.join(name).display().to_string());
        Ok(Append { file, stream: stream(attempt), given, ..Append::default() })
    }

    /// Ingests a file that cannot be tailed, such as an archive, once it has stopped changing.
    fn read_whole(
        &mut self,
        name: &str,
        path: &Path,
        state: FileState,
        fields: &[(String, String)],
    ) -> Result<(), WatchError> {
        let since = match self.unsettled.get(name) {
            Some((known, since)) if *known == state => *since,
            _ => Instant::now(),
        };
        if since.elapsed() < SETTLING_TIME {
            self.unsettled.insert(name.to_owned(), (state, since));
            return Ok(());
        }
        let position = Position::new(None, &mut File::open(path)?, state, state.size)?;
        let file = FolderFile { path: path.to_owned(), relative: name.to_owned(), size: state.size };
        let mut ingestion = self.ingester.begin(
            IngestOptions::new(fields, &BTreeMap::new(), &self.ingester.safeguards.limits)?,
            OnFailure::KeepGoing,
        );
        ingestion.entries.extend([json_entry(format!("{}{name}", self.prefix), &position)]);
        ingestion.growing_file = Some(Digest::of_value(&(&self.prefix, name)));
        let folder = Folder { files: vec![file], unreadable: Vec::new() };
        ingestion.add_folder(&self.watch.folder.display().to_string(), &folder, &|_| {})?;
        for file in ingestion.finish()?.failed {
            self.reporter.warn(&format!("{}: {}", file.name, file.reason));
        }
        self.unsettled.remove(name);
        self.positions.insert(name.to_owned(), position);
        Ok(())
    }
}

/// Reads up to `limit` bytes of a file as UTF-8. Also gives how many bytes of the file that text stands for.
fn read_text_at(file: &mut File, offset: u64, limit: u64) -> std::io::Result<(Vec<u8>, usize)> {
    Ok(decode_piece(&read_at(file, 0, 3)?, read_at(file, offset, limit)?))
}
