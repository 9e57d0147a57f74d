//! Calls a daemon over HTTP.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use reqwest::blocking::{Body, Client, RequestBuilder, Response};
use reqwest::{Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use whyred_formats::FolderFile;
use whyred_ingester::{Appended, FileProblem, IngestReport, WorkflowFiles, given_facts};
use whyred_server::{
    AppendRequest, DeleteReply, DeleteRequest, ExplainReply, FailuresReply, FailuresRequest, LogPage, LogRange,
    NewToken, Problem, Reindexed, SavedList, SavedReply, SearchReply, SearchRequest, Status, Tail, TailRequest, Token,
    TokenList, TokenRequest,
};
use whyred_store::{Checked, SavedQuery};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Hits, Target};
use crate::commands::{Content, Input};

/// A folder goes to the daemon in zips of about this size.
const BATCH_BYTES: u64 = 200 << 20;
const INGEST: &[&str] = &["api", "v1", "ingest"];
const APPEND_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Remote {
    client: Client,
    base: Url,
    token: Option<String>,
}

impl Remote {
    pub(super) fn new(url: &str, token: Option<String>) -> Result<Self> {
        let with_scheme = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let base = Url::parse(&with_scheme).ok().filter(|base| ["http", "https"].contains(&base.scheme()));
        let base = base.with_context(|| format!("`{url}` is not a daemon's URL; write it as http://127.0.0.1:7733"))?;
        let mut builder = Client::builder().timeout(None).connect_timeout(CONNECT_TIMEOUT);
        if base.scheme() == "http" {
            // Loading the system's certificates takes longer than a search.
            builder = builder.tls_certs_only([]);
        }
        if matches!(base.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            builder = builder.no_proxy();
        }
        Ok(Self { client: builder.build()?, base, token })
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request_from_root(method, &[&["api", "v1"], path].concat())
    }

    fn request_from_root(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let request = self.client.request(method, url);
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    fn send(&self, request: RequestBuilder) -> Result<Response> {
        let daemon = self.base.origin().ascii_serialization();
        let response = request
            .send()
            .map_err(|error| anyhow!("cannot reach the daemon at {daemon}: {}", anyhow!(error).root_cause()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(response
            .json::<Problem>()
            .map_or_else(|_| anyhow!("{daemon} answered {status}; is it a whyred daemon?"), Into::into))
    }

    fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request)?.json().context("the reply is not what a whyred daemon sends")
    }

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

/// Files that go to the daemon in one request, since their logs are the steps of one job.
struct Bundle {
    /// The name and the size of each.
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

/// The daemon reads a zip as this process would read the folder.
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

impl Target for Remote {
    fn ingest(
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
            fields.extend(stored.get("id").map(|id| ("workflows".to_owned(), id.clone())));
        }
        let (fields, mut report) = (&fields, IngestReport::default());
        let is_one_job = given_facts(fields).is_ok_and(|given| given.run.is_some() && given.name.is_some());
        let is_one_file = matches!(inputs[..], [Input { content: Content::File(_), .. }]);
        let contents = (is_one_job && !is_one_file).then(tempfile::tempfile).transpose()?;
        let (first_name, mut bundle) = (
            inputs.first().map(|input| input.name.clone()),
            contents.map(|contents| Bundle { list: Vec::new(), contents }),
        );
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

    fn append(
        &self,
        AppendRequest { stream, offset, end, fields, .. }: &AppendRequest,
        bytes: Vec<u8>,
    ) -> Result<Appended> {
        let request = self.request(Method::POST, &["streams", stream]).timeout(APPEND_TIMEOUT);
        self.call(request.query(&[("offset", offset)]).query(&[("end", end)]).query(fields).body(bytes))
    }

    fn marks(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        self.call(self.request_from_root(Method::GET, &["internal", "marks"]).query(&[("prefix", prefix)]))
    }

    fn deliver(&self, delivery: Box<dyn Read + Send>) -> Result<IngestReport> {
        self.call(self.request_from_root(Method::POST, &["internal", "deliveries"]).body(Body::new(delivery)))
    }

    fn tail(&self, request: &TailRequest, tail: &mut Option<Tail>) -> Result<Hits> {
        *tail = None;
        let lines = BufReader::new(self.send(self.request(Method::GET, &["tail"]).query(request))?).lines();
        let hit = |line: String| Some(serde_json::from_str(line.strip_prefix("data:")?).map_err(Into::into));
        Ok(Box::new(lines.map_while(Result::ok).filter_map(hit)))
    }

    fn search(&self, request: &SearchRequest) -> Result<SearchReply> {
        self.call(self.request(Method::POST, &["search"]).json(request))
    }

    fn explain(&self, id: &str) -> Result<ExplainReply> {
        self.call(self.request(Method::GET, &["runs", id, "explain"]))
    }

    fn failures(&self, request: &FailuresRequest) -> Result<FailuresReply> {
        self.call(self.request(Method::GET, &["failures"]).query(request))
    }

    fn reindex(&self) -> Result<Reindexed> {
        self.call(self.request(Method::POST, &["reindex"]))
    }

    fn log_page(&self, id: &str, mut range: LogRange) -> Result<LogPage> {
        range.raw = false;
        self.call(self.request(Method::GET, &["jobs", id, "log"]).query(&range))
    }

    fn copy_raw_log(&self, id: &str, mut range: LogRange, to: &mut dyn Write) -> Result<()> {
        range.raw = true;
        self.send(self.request(Method::GET, &["jobs", id, "log"]).query(&range))?.copy_to(to)?;
        Ok(())
    }

    fn status(&self) -> Result<Status> {
        self.call(self.request(Method::GET, &["status"]))
    }

    fn saved_queries(&self) -> Result<SavedList> {
        self.call(self.request(Method::GET, &["saved"]))
    }

    fn saved_results(&self, name: &str, page: &SearchRequest) -> Result<SearchReply> {
        let request = self.request(Method::GET, &["saved", name, "results"]);
        let sizes = [("limit", page.limit), ("max_matches", page.max_matches)];
        self.call(request.query(&sizes).query(&[("context", page.context)]).query(&[("cursor", &page.cursor)]))
    }

    fn put_saved(&self, saved: SavedQuery) -> Result<SavedReply> {
        self.call(self.request(Method::PUT, &["saved", &saved.name]).json(&saved))
    }

    fn import_saved(&self, list: SavedList) -> Result<SavedList<SavedReply>> {
        self.call(self.request(Method::POST, &["saved"]).json(&list))
    }

    fn remove_saved(&self, name: &str) -> Result<()> {
        self.send(self.request(Method::DELETE, &["saved", name])).map(drop)
    }

    fn delete(&self, request: &DeleteRequest) -> Result<DeleteReply> {
        self.call(self.request(Method::POST, &["delete"]).json(request))
    }

    fn check(&self) -> Result<Checked> {
        self.call(self.request(Method::POST, &["check"]))
    }

    fn back_up(&self, to: &mut dyn Write) -> Result<()> {
        self.send(self.request(Method::GET, &["backup"]))?.copy_to(to)?;
        Ok(())
    }

    fn tokens(&self) -> Result<TokenList> {
        self.call(self.request(Method::GET, &["tokens"]))
    }

    fn create_token(&self, request: TokenRequest) -> Result<NewToken> {
        self.call(self.request(Method::POST, &["tokens"]).json(&request))
    }

    fn revoke_token(&self, id: &str) -> Result<Token> {
        self.call(self.request(Method::DELETE, &["tokens", id]))
    }
}
