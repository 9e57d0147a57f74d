//! Uploads files and folders to a daemon.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use reqwest::blocking::{Body, RequestBuilder};
use reqwest::{Method, StatusCode};
use whyred_formats::FolderFile;
use whyred_ingester::{FileProblem, IngestReport, WorkflowFiles, facts_from_fields, names_one_job};
use whyred_server::Problem;
use whyred_service::{FileGroup, FileName};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::bundle::Bundle;
use super::remote::Remote;
use crate::input::{Content, Input, InputGroup};

/// Files go to the daemon in requests of about this size, and of at most this many groups.
const BATCH_BYTES: u64 = 200 << 20;
const BATCH_GROUPS: usize = 8192;

/// An upload in progress, which may take several requests.
struct Upload<'a> {
    daemon: &'a Remote,
    /// The parameters of every request.
    parameters: Vec<(String, String)>,
    progress: &'a ProgressBar,
    /// The groups that have not been sent yet.
    bundle: Option<Bundle>,
    report: IngestReport,
}

/// How the files of a group travel.
#[derive(Clone, Copy, PartialEq)]
enum Packing {
    /// The files have only the fields of the command line, so each is streamed without a temporary copy.
    RequestPerFile,
    /// The files have their own fields. They share requests with other groups, and may be spread over several.
    GroupPerFile,
    /// The files are the steps of one job. They stay in one request, where the daemon joins them.
    OneGroup,
}

/// How a daemon answered one request, if the upload can go on.
enum Delivery {
    Accepted,
    /// The daemon refused the body for its size, with this message.
    TooLarge(String),
}

impl Remote {
    /// Uploads the groups, and returns the combined report.
    pub(super) fn ingest(
        &self,
        groups: Vec<InputGroup>,
        fields: &[(String, String)],
        workflows: &WorkflowFiles,
        progress: &ProgressBar,
    ) -> Result<IngestReport> {
        let mut parameters = fields.to_vec();
        if !workflows.is_empty() {
            let stored: BTreeMap<String, String> =
                self.call(self.request(Method::POST, &["workflows"]).json(workflows))?;
            if let Some(id) = stored.get("id") {
                parameters.push(("workflows".to_owned(), id.clone()));
            }
        }
        let mut upload = Upload { daemon: self, parameters, progress, bundle: None, report: IngestReport::default() };
        for group in groups {
            let given = facts_from_fields(&[fields, &group.fields].concat());
            upload.add_group(group, given.is_ok_and(|given| names_one_job(&given)))?;
        }
        upload.send_bundle()?;
        upload.report.count_jobs();
        Ok(upload.report)
    }
}

impl Upload<'_> {
    /// Sends the files of a group, or puts them into the bundle. A folder goes as one or more zips.
    fn add_group(&mut self, group: InputGroup, is_one_job: bool) -> Result<()> {
        let description = group.description();
        let is_one_file = matches!(group.inputs[..], [Input { content: Content::File(_), .. }]);
        let has_details = !group.fields.is_empty() || group.inputs.iter().any(|input| input.origin.is_some());
        let packing = match (is_one_job && !is_one_file, has_details) {
            (true, _) => Packing::OneGroup,
            (false, true) => Packing::GroupPerFile,
            (false, false) => Packing::RequestPerFile,
        };
        if packing == Packing::OneGroup {
            self.begin_group(&description)?;
        }
        let mut failed = Vec::new();
        for (input, listed) in group.inputs.into_iter().zip(&description.files) {
            match input.content {
                Content::File(source) => {
                    if let Some(file) = source.open(&listed.name, &mut failed) {
                        self.add_file(&description, listed, self.progress.wrap_read(file), packing)?;
                    }
                }
                Content::Folder(folder) => {
                    failed.extend(folder.unreadable.iter().cloned().map(|(name, reason)| FileProblem { name, reason }));
                    for batch in folder.batches(BATCH_BYTES) {
                        self.add_file(&description, listed, pack(&batch, self.progress, &mut failed)?, packing)?;
                    }
                }
            }
        }
        self.report.failed.extend(failed.into_iter().map(|failure| description.trace_to_origin(failure)));
        Ok(())
    }

    fn add_file(
        &mut self,
        group: &FileGroup,
        file: &FileName,
        content: impl Read + Send + 'static,
        packing: Packing,
    ) -> Result<()> {
        match packing {
            Packing::RequestPerFile => self.send_file(&file.name, Body::new(content)),
            Packing::GroupPerFile => self.begin_group(group)?.add_file(file, content),
            Packing::OneGroup => self.bundle.as_mut().expect("the group was begun").add_file(file, content),
        }
    }

    /// Starts a group in the bundle. A bundle that is full is sent first.
    fn begin_group(&mut self, group: &FileGroup) -> Result<&mut Bundle> {
        let is_full = |bundle: &Bundle| bundle.size() >= BATCH_BYTES || bundle.group_count() >= BATCH_GROUPS;
        if self.bundle.as_ref().is_some_and(is_full) {
            self.send_bundle()?;
        }
        let mut bundle = self.bundle.take().map_or_else(Bundle::new, Ok)?;
        bundle.begin_group(group);
        Ok(self.bundle.insert(bundle))
    }

    fn send_file(&mut self, name: &str, body: Body) -> Result<()> {
        let request = self.daemon.request(Method::POST, &["ingest"]).query(&[("name", name), ("keep_going", "true")]);
        if let Delivery::TooLarge(reason) = self.send(request.body(body))? {
            self.report.failed.push(FileProblem { name: name.to_owned(), reason });
        }
        Ok(())
    }

    fn send_bundle(&mut self) -> Result<()> {
        self.bundle.take().map_or(Ok(()), |bundle| self.send_groups(&bundle, 0..bundle.group_count()))
    }

    /// Sends some groups of a bundle. If they are too large together, each half is sent on its own, so that only a
    /// group that is too large by itself fails.
    fn send_groups(&mut self, bundle: &Bundle, groups: Range<usize>) -> Result<()> {
        let request = self.daemon.request_from_root(Method::POST, &["internal", "files"]);
        let Delivery::TooLarge(reason) = self.send(request.body(bundle.body(groups.clone())?))? else { return Ok(()) };
        if groups.len() > 1 {
            let middle = groups.start.midpoint(groups.end);
            self.send_groups(bundle, groups.start..middle)?;
            return self.send_groups(bundle, middle..groups.end);
        }
        let group = bundle.group(groups.start);
        let failure = |file: &FileName| FileProblem { name: file.name.clone(), reason: reason.clone() };
        self.report.failed.extend(group.files.iter().map(|file| group.trace_to_origin(failure(file))));
        Ok(())
    }

    /// Sends one request, and adds the daemon's report to that of the upload.
    fn send(&mut self, request: RequestBuilder) -> Result<Delivery> {
        match self.daemon.call(request.query(&self.parameters)) {
            Ok(report) => {
                self.report.append(report);
                Ok(Delivery::Accepted)
            }
            Err(error) => match error.downcast_ref::<Problem>() {
                Some(problem) if problem.status == StatusCode::PAYLOAD_TOO_LARGE => {
                    Ok(Delivery::TooLarge(problem.detail.clone()))
                }
                _ => Err(error),
            },
        }
    }
}

/// Packs files into a temporary zip, which the daemon reads as this process would read the folder.
fn pack(files: &[&FolderFile], progress: &ProgressBar, failed: &mut Vec<FileProblem>) -> Result<File> {
    let mut zip = ZipWriter::new(tempfile::tempfile()?);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for file in files {
        match File::open(&file.path) {
            Ok(content) => {
                zip.start_file(&file.relative, options)?;
                io::copy(&mut progress.wrap_read(content), &mut zip)
                    .with_context(|| format!("cannot pack {}", file.path.display()))?;
            }
            Err(error) => failed.push(FileProblem { name: file.path.display().to_string(), reason: error.to_string() }),
        }
    }
    let mut packed = zip.finish()?;
    packed.rewind()?;
    Ok(packed)
}
