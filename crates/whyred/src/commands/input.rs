//! The files, folders and pipes that a user names.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use whyred_formats::Folder;
use whyred_ingester::{FileProblem, IngestReport, Intake, Joining, WorkflowFiles};

use crate::config::read_text;

pub(crate) struct Input {
    pub(crate) name: String,
    pub(crate) content: Content,
}

pub(crate) enum Content {
    File(Source),
    Folder(Folder),
}

/// Named files are opened one at a time, since there can be more than a process may hold.
pub(crate) enum Source {
    Path(PathBuf),
    Copy(File),
}

/// Gives a report of the files that could not be opened.
pub(crate) fn feed(intake: &mut impl Intake, inputs: Vec<Input>, progress: &ProgressBar) -> Result<IngestReport> {
    let (mut intake, mut unopened) = (Joining::new(intake), IngestReport::default());
    for Input { name, content } in inputs {
        match content {
            Content::Folder(folder) => intake.add_folder(&name, &folder, &|bytes| progress.inc(bytes))?,
            Content::File(source) => {
                if let Some(file) = source.open(&name, &mut unopened) {
                    intake.add_file(&name, progress.wrap_read(file))?;
                }
            }
        }
    }
    intake.finish()?;
    Ok(unopened)
}

/// The workflow files of a checkout, or else all YAML below a folder, or one file.
pub(super) fn workflow_files(path: Option<&Path>) -> Result<WorkflowFiles> {
    let Some(path) = path else { return Ok(WorkflowFiles::new()) };
    let complaint = |path: &Path| format!("--workflows: cannot read {}", path.display());
    path.metadata().with_context(|| complaint(path))?;
    let mut homes = [".github/workflows", ".gitlab-ci.yml"].map(|home| path.join(home)).to_vec();
    homes.retain(|home| home.exists());
    if homes.is_empty() {
        homes.push(path.to_owned());
    }
    let is_yaml = |file: &PathBuf| {
        file == path
            || file.extension().is_some_and(|end| end.eq_ignore_ascii_case("yml") || end.eq_ignore_ascii_case("yaml"))
    };
    let files = homes.iter().flat_map(|home| Folder::list(home).files).map(|file| file.path).filter(is_yaml);
    let read = |file: PathBuf| {
        Ok((file.display().to_string().replace('\\', "/"), read_text(&file).with_context(|| complaint(&file))?))
    };
    let files = files.map(read).collect::<Result<WorkflowFiles>>()?;
    ensure!(!files.is_empty(), "--workflows: {} holds no .yml or .yaml file", path.display());
    Ok(files)
}

pub(super) fn names(inputs: &[Input]) -> Vec<String> {
    inputs.iter().map(|input| input.name.clone()).collect()
}

pub(super) fn complain_if_nothing_was_read(report: &mut IngestReport, names: Vec<String>) {
    if report.files.is_empty() && report.failed.is_empty() {
        report.failed.extend(names.into_iter().map(|name| FileProblem { name, reason: "it holds no logs".to_owned() }));
    }
}

impl Input {
    pub(super) fn new(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
        let content = match path.metadata() {
            _ if is_stdin => Content::File(copy_of(io::stdin(), &name)?),
            Ok(metadata) if metadata.is_dir() => Content::Folder(Folder::list(path)),
            Ok(metadata)
                if !metadata.is_file()
                    && let Ok(pipe) = File::open(path) =>
            {
                Content::File(copy_of(pipe, &name)?)
            }
            _ => Content::File(Source::Path(path.to_owned())),
        };
        Ok(Self { name, content })
    }

    pub(super) fn size(&self) -> u64 {
        let metadata = match &self.content {
            Content::Folder(folder) => return folder.files.iter().map(|file| file.size).sum(),
            Content::File(Source::Path(path)) => path.metadata(),
            Content::File(Source::Copy(file)) => file.metadata(),
        };
        metadata.map_or(0, |metadata| metadata.len())
    }
}

/// A pipe is read to its end before the store is locked: its writer may be slow, or another whyred command.
fn copy_of(mut pipe: impl Read, name: &str) -> Result<Source> {
    let mut copy = || {
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut pipe, &mut copy)?;
        copy.rewind().map(|()| Source::Copy(copy))
    };
    copy().with_context(|| format!("cannot keep a copy of {name}"))
}

impl Source {
    /// A file that cannot be opened goes into the report.
    pub(crate) fn open(self, name: &str, report: &mut IngestReport) -> Option<File> {
        let file = match self {
            Self::Path(path) => File::open(path),
            Self::Copy(file) => Ok(file),
        };
        file.map_err(|error| report.failed.push(FileProblem { name: name.to_owned(), reason: error.to_string() })).ok()
    }
}
