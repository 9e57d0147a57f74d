//! `whyred ingest`

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use whyred_formats::Folder;
use whyred_ingester::{FileProblem, IngestReport, given_facts};

use crate::args::IngestArgs;
use crate::config::Settings;
use crate::render::{self, Output};
use crate::{Ending, target};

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

pub(crate) fn ingest(args: &IngestArgs, settings: &Settings, output: &Output) -> Result<Ending> {
    let fields = args.fields.pairs();
    given_facts(&fields).map_err(|why| anyhow::anyhow!("--{why}"))?;
    let report = with_progress(&args.paths, output, |inputs, progress| {
        target::connect(settings)?.ingest(inputs, &fields, progress)
    })?;
    let printed = if output.is_json { output.json(&report) } else { Ok(()) };
    if report.failed.is_empty() { printed.map(|()| Ending::Done) } else { Ok(Ending::Faulty) }
}

/// Runs an ingestion under a progress bar, and tells how it went.
pub(super) fn with_progress(
    paths: &[PathBuf],
    output: &Output,
    work: impl FnOnce(Vec<Input>, &ProgressBar) -> Result<IngestReport>,
) -> Result<IngestReport> {
    let inputs = paths.iter().map(|path| Input::new(path)).collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    let names: Vec<String> = inputs.iter().map(|input| input.name.clone()).collect();
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {bytes} of {total_bytes}")?;
    let progress =
        ProgressBar::new(inputs.iter().map(Input::size).sum()).with_style(style).with_finish(ProgressFinish::AndClear);
    progress.set_message("reading");
    progress.enable_steady_tick(Duration::from_millis(100));
    let mut report = work(inputs, &progress)?;
    progress.finish_and_clear();
    if report.files.is_empty() && report.failed.is_empty() {
        report.failed.extend(names.into_iter().map(|name| FileProblem { name, reason: "it holds no logs".to_owned() }));
    }
    render::ingest_report(&report, started.elapsed(), output);
    Ok(report)
}

impl Input {
    fn new(path: &Path) -> Result<Self> {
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

    fn size(&self) -> u64 {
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
