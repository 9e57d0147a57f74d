//! Opens the files, folders and pipes that a user names, and feeds them to an ingester.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use whyred_formats::Folder;
use whyred_ingester::{FileIngester, FileProblem, IngestReport, StepJoiner, WorkflowFiles};
use whyred_service::{FileGroup, FileName};

use crate::config::read_text;

/// One path from the command line or a manifest, with the name that reports use for it.
pub(crate) struct Input {
    pub(crate) name: String,
    /// The row of a manifest that lists the path, such as `builds.jsonl, line 3`.
    pub(crate) origin: Option<String>,
    pub(crate) content: Content,
}

/// Inputs that share their fields. The fields of the command line apply where the group has none of its own.
#[derive(Default)]
pub(crate) struct InputGroup {
    pub(crate) fields: Vec<(String, String)>,
    /// The id of uploaded workflow files.
    pub(crate) workflows: Option<String>,
    pub(crate) inputs: Vec<Input>,
}

/// The file or the listed folder behind an [`Input`].
pub(crate) enum Content {
    File(FileSource),
    Folder(Folder),
}

/// A file to open later, or the spooled copy of a pipe. Files are opened one at a time, since there can be more than a
/// process may hold.
pub(crate) enum FileSource {
    Path(PathBuf),
    Copy(File),
}

/// Reads all inputs into an ingester. Returns a report of the files that could not be opened.
pub(crate) fn feed(
    ingester: &mut impl FileIngester,
    inputs: Vec<Input>,
    progress: &ProgressBar,
) -> Result<IngestReport> {
    let mut joiner = StepJoiner::new(ingester);
    let failed = add_inputs(&mut joiner, inputs, progress)?;
    joiner.finish()?;
    Ok(IngestReport { failed, ..IngestReport::default() })
}

/// Adds each input to an ingester. Returns the files that could not be opened.
pub(crate) fn add_inputs(
    ingester: &mut impl FileIngester,
    inputs: Vec<Input>,
    progress: &ProgressBar,
) -> whyred_store::Result<Vec<FileProblem>> {
    let mut unopened = Vec::new();
    for Input { name, content, .. } in inputs {
        match content {
            Content::Folder(folder) => ingester.add_folder(&name, &folder, &|bytes| progress.inc(bytes))?,
            Content::File(source) => {
                if let Some(file) = source.open(&name, &mut unopened) {
                    ingester.add_file(&name, progress.wrap_read(file))?;
                }
            }
        }
    }
    Ok(unopened)
}

/// Reads the workflow files of a checkout, or else all YAML below a folder, or one file.
pub(crate) fn workflow_files(path: Option<&Path>) -> Result<WorkflowFiles> {
    let Some(path) = path else { return Ok(WorkflowFiles::new()) };
    let error_context = |path: &Path| format!("--workflows: cannot read {}", path.display());
    path.metadata().with_context(|| error_context(path))?;
    let mut locations = [".github/workflows", ".gitlab-ci.yml"].map(|location| path.join(location)).to_vec();
    locations.retain(|location| location.exists());
    if locations.is_empty() {
        locations.push(path.to_owned());
    }
    let is_yaml = |file: &PathBuf| {
        file == path
            || file.extension().is_some_and(|end| end.eq_ignore_ascii_case("yml") || end.eq_ignore_ascii_case("yaml"))
    };
    let files =
        locations.iter().flat_map(|location| Folder::list(location).files).map(|file| file.path).filter(is_yaml);
    let read = |file: PathBuf| {
        Ok((file.display().to_string().replace('\\', "/"), read_text(&file).with_context(|| error_context(&file))?))
    };
    let files = files.map(read).collect::<Result<WorkflowFiles>>()?;
    ensure!(!files.is_empty(), "--workflows: {} holds no .yml or .yaml file", path.display());
    Ok(files)
}

pub(crate) fn names(inputs: &[Input]) -> Vec<String> {
    inputs.iter().map(|input| input.name.clone()).collect()
}

/// Lists each input as failed if the report has neither a file nor a failure.
pub(crate) fn fail_if_nothing_was_read(report: &mut IngestReport, names: Vec<String>) {
    if report.files.is_empty() && report.failed.is_empty() {
        report.failed.extend(names.into_iter().map(|name| FileProblem { name, reason: "it holds no logs".to_owned() }));
    }
}

impl InputGroup {
    /// Builds a group that has no fields of its own.
    pub(crate) fn of(inputs: Vec<Input>) -> Self {
        Self { inputs, ..Self::default() }
    }

    /// Returns the group as the service takes it, with the names of the inputs but not their content.
    pub(crate) fn description(&self) -> FileGroup {
        let file = |input: &Input| FileName { name: input.name.clone(), origin: input.origin.clone() };
        FileGroup {
            fields: self.fields.clone(),
            workflows: self.workflows.clone(),
            files: self.inputs.iter().map(file).collect(),
        }
    }
}

impl Input {
    /// Lists a folder, or spools a pipe. A regular file is not opened yet.
    pub(crate) fn new(path: &Path) -> Result<Self> {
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
            _ => Content::File(FileSource::Path(path.to_owned())),
        };
        Ok(Self { name, origin: None, content })
    }

    pub(crate) fn size(&self) -> u64 {
        let metadata = match &self.content {
            Content::Folder(folder) => return folder.files.iter().map(|file| file.size).sum(),
            Content::File(FileSource::Path(path)) => path.metadata(),
            Content::File(FileSource::Copy(file)) => file.metadata(),
        };
        metadata.map_or(0, |metadata| metadata.len())
    }
}

/// Spools a pipe to a temporary file. That is done before the store is locked, since the pipe's writer may be slow, or
/// another whyred command.
fn copy_of(mut pipe: impl Read, name: &str) -> Result<FileSource> {
    let mut copy = || {
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut pipe, &mut copy)?;
        copy.rewind().map(|()| FileSource::Copy(copy))
    };
    copy().with_context(|| format!("cannot keep a copy of {name}"))
}

impl FileSource {
    /// Opens the file. If that fails, it lists the file in `failed` and returns None.
    pub(crate) fn open(self, name: &str, failed: &mut Vec<FileProblem>) -> Option<File> {
        let file = match self {
            Self::Path(path) => File::open(path),
            Self::Copy(file) => Ok(file),
        };
        match file {
            Ok(file) => Some(file),
            Err(error) => {
                failed.push(FileProblem { name: name.to_owned(), reason: error.to_string() });
                None
            }
        }
    }
}
