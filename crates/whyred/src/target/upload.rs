//! Uploads files and folders to a daemon.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use reqwest::blocking::Body;
use reqwest::{Method, StatusCode};
use whyred_formats::FolderFile;
use whyred_ingester::{FileProblem, IngestReport, WorkflowFiles, facts_from_fields};
use whyred_server::Problem;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::remote::Remote;
use crate::input::{Content, Input};

/// A folder goes to the daemon in zips of about this size.
const BATCH_BYTES: u64 = 200 << 20;
const INGEST: &[&str] = &["api", "v1", "ingest"];

/// Files that go to the daemon in one request, since their logs are the steps of one job.
struct Bundle {
    /// The name and the size of each file.
    list: Vec<(String, u64)>,
    contents: File,
}

impl Bundle {
    fn add(&mut self, name: &str, mut content: impl Read) -> Result<()> {
        let size = io::copy(&mut content, &mut self.contents).with_context(|| format!("cannot pack {name}"))?;
        self.list.push((name.to_owned(), size));
        Ok(())
    }

    fn into_body(mut self) -> Result<Body> {
        self.contents.rewind()?;
        Ok(Body::new(io::Cursor::new(serde_json::to_string(&self.list)? + "\n").chain(self.contents)))
    }
}

/// Packs files into a temporary zip, which the daemon reads as this process would read the folder.
fn pack(files: &[&FolderFile], progress: &ProgressBar, report: &mut IngestReport) -> Result<File> {
    let mut zip = ZipWriter::new(tempfile::tempfile()?);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for file in files {
        match File::open(&file.path) {
            Ok(content) => {
                zip.start_file(&file.relative, options)?;
                io::copy(&mut progress.wrap_read(content), &mut zip)
                    .with_context(|| format!("cannot pack {}", file.path.display()))?;
            }
            Err(error) => {
                report.failed.push(FileProblem { name: file.path.display().to_string(), reason: error.to_string() })
            }
        }
    }
    let mut packed = zip.finish()?;
    packed.rewind()?;
    Ok(packed)
}

impl Remote {
    /// Uploads the inputs, and returns the combined report.
    pub(super) fn ingest(
        &self,
        inputs: Vec<Input>,
        fields: &[(String, String)],
        workflows: &WorkflowFiles,
        progress: &ProgressBar,
    ) -> Result<IngestReport> {
        let mut fields = fields.to_vec();
        if !workflows.is_empty() {
            let stored: BTreeMap<String, String> =
                self.call(self.request(Method::POST, &["workflows"]).json(workflows))?;
            if let Some(id) = stored.get("id") {
                fields.push(("workflows".to_owned(), id.clone()));
            }
        }
        let fields = &fields;
        let mut report = IngestReport::default();
        let is_one_job = facts_from_fields(fields).is_ok_and(|given| given.run.is_some() && given.name.is_some());
        let is_one_file = matches!(inputs[..], [Input { content: Content::File(_), .. }]);
        let contents = (is_one_job && !is_one_file).then(tempfile::tempfile).transpose()?;
        let first_name = inputs.first().map(|input| input.name.clone());
        let mut bundle = contents.map(|contents| Bundle { list: Vec::new(), contents });
        for Input { name, content } in inputs {
            match content {
                Content::File(source) => match (source.open(&name, &mut report), &mut bundle) {
                    (None, _) => {}
                    (Some(file), Some(bundle)) => bundle.add(&name, progress.wrap_read(file))?,
                    (Some(file), None) => {
                        self.upload(INGEST, &name, Body::new(progress.wrap_read(file)), fields, &mut report)?
                    }
                },
                Content::Folder(folder) => {
                    report
                        .failed
                        .extend(folder.unreadable.iter().cloned().map(|(name, reason)| FileProblem { name, reason }));
                    for batch in folder.batches(BATCH_BYTES) {
                        let packed = pack(&batch, progress, &mut report)?;
                        match &mut bundle {
                            Some(bundle) => bundle.add(&name, packed)?,
                            None => self.upload(INGEST, &name, packed.into(), fields, &mut report)?,
                        }
                    }
                }
            }
        }
        if let Some((name, bundle)) = first_name.zip(bundle) {
            self.upload(&["internal", "files"], &name, bundle.into_body()?, fields, &mut report)?;
        }
        report.count_jobs();
        Ok(report)
    }

    /// Uploads one body and adds the outcome to `report`. A body that is too large only counts as a failed file.
    fn upload(
        &self,
        route: &[&str],
        name: &str,
        body: Body,
        fields: &[(String, String)],
        report: &mut IngestReport,
    ) -> Result<()> {
        let request =
            self.request_from_root(Method::POST, route).query(fields).query(&[("name", name), ("keep_going", "true")]);
        match self.call(request.body(body)) {
            Ok(uploaded) => report.append(uploaded),
            Err(error) => match error.downcast_ref::<Problem>() {
                Some(problem) if problem.status == StatusCode::PAYLOAD_TOO_LARGE => {
                    report.failed.push(FileProblem { name: name.to_owned(), reason: problem.detail.clone() });
                }
                _ => return Err(error),
            },
        }
        Ok(())
    }
}
