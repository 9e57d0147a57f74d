//! Drives the real `whyred` binary in a scratch folder, by its command line and over HTTP.

pub mod engines;
pub mod measure;
pub mod relay;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::engines::Cluster;

/// A working folder, with the store in `data` below it. With `WHYRED_TEST_BACKEND=cluster`, the store is on a cluster.
pub struct Scratch {
    folder: TempDir,
    /// The cluster, with the changes to its usual settings.
    cluster: Option<(Arc<Cluster>, String)>,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub bytes: Vec<u8>,
}

pub struct Daemon {
    pub process: Child,
    pub url: String,
    client: Client,
}

/// Cargo puts it one folder above the tests and benchmarks of the same profile.
pub fn binary() -> PathBuf {
    let this = std::env::current_exe().unwrap();
    let binary = this.parent().unwrap().with_file_name(format!("whyred{}", std::env::consts::EXE_SUFFIX));
    assert!(binary.exists(), "{} is not built; pass --workspace to cargo", binary.display());
    binary
}

pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let paths = WalkDir::new(folder).sort_by_file_name().into_iter().map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.is_file()).collect()
}

/// The rows of a table of text and a count, below its heading.
pub fn counts_in_tsv(path: &Path) -> Vec<(String, u64)> {
    let row =
        |line: &str| line.split_once('\t').map(|(text, count)| (text.to_owned(), count.parse().unwrap())).unwrap();
    fs::read_to_string(path).unwrap().lines().skip(1).map(row).collect()
}

/// Waits for something that another process does in its own time. The limit only keeps a failing test from hanging.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened: {what}");
        std::thread::sleep(Duration::from_millis(30));
    }
}

impl Default for Scratch {
    fn default() -> Self {
        match std::env::var("WHYRED_TEST_BACKEND").as_deref() {
            Ok("cluster") => Self::on(&Arc::default(), ""),
            _ => Self::embedded(),
        }
    }
}

impl Scratch {
    /// Makes a scratch folder that never uses a cluster, for a test of what only a data folder has.
    pub fn embedded() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), cluster: None }
    }

    /// Each command gets the cluster's table added to its config. See [`Cluster::config`] for `changes`.
    pub fn on(cluster: &Arc<Cluster>, changes: &str) -> Self {
        Self { cluster: Some((cluster.clone(), changes.to_owned())), ..Self::embedded() }
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        self.cluster.as_ref().map(|(cluster, _)| &**cluster)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.started_by(Command::new(binary()), arguments)
    }

    /// `wrapper` is a program with its arguments, which is to end by becoming whyred.
    pub fn wrapped(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).arg(binary());
        let mut command = self.started_by(command, arguments);
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command
    }

    fn started_by(&self, mut command: Command, arguments: &[&str]) -> Command {
        let mut arguments: Vec<String> = arguments.iter().map(|&argument| argument.to_owned()).collect();
        command.current_dir(self.folder.path()).env_clear().env("WHYRED_DATA", self.path("data"));
        if let Some((cluster, changes)) = &self.cluster {
            let place = arguments.iter().position(|argument| argument == "--config");
            let own = place.map_or_else(String::new, |place| std::mem::take(&mut arguments[place + 1]));
            let (name, text) = (format!(".cluster-{own}"), fs::read_to_string(self.path(&own)).unwrap_or_default());
            // Another command may be reading it.
            let mut file = tempfile::NamedTempFile::new_in(self.folder.path()).unwrap();
            file.write_all((text + &cluster.config(changes)).as_bytes()).unwrap();
            file.persist(self.path(&name)).unwrap();
            command.env("WHYRED_CONFIG", &name);
            place.into_iter().for_each(|place| arguments[place + 1].clone_from(&name));
        }
        command.args(arguments);
        command.env("HOME", self.path("home")).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command(arguments).spawn().unwrap())
    }

    pub fn pipe(&self, input: impl AsRef<[u8]>, arguments: &[&str]) -> Ran {
        let mut process = self.command(arguments).stdin(Stdio::piped()).spawn().unwrap();
        process.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
        Ran::of(process)
    }

    /// Ingests `content` as one file, which must go in, and gives the report.
    #[track_caller]
    pub fn ingest(&self, content: impl AsRef<[u8]>, flags: &[&str]) -> Value {
        self.pipe(content, &[&["ingest", "-", "--json"], flags].concat()).expect(0).json()
    }

    #[track_caller]
    pub fn search(&self, query: &str) -> Value {
        let ran = self.run(&["search", "--json", "-n", "10000", "--", query]);
        assert!(ran.status < 2, "{query}: {}", ran.stderr);
        ran.json()
    }

    #[track_caller]
    pub fn expect_totals(&self, cases: &[(&str, u64)]) {
        for (query, total) in cases {
            assert_eq!(self.search(query)["total"], *total, "{query}");
        }
    }

    #[track_caller]
    pub fn await_total(&self, query: &str, total: u64) {
        eventually(query, || self.search(query)["total"] == total);
    }

    /// The one job that matches.
    #[track_caller]
    pub fn hit(&self, query: &str) -> Value {
        let reply = self.search(query);
        assert_eq!(reply["total"], 1, "{query}");
        reply["hits"][0].clone()
    }

    pub fn raw_log(&self, hit: &Value) -> Vec<u8> {
        self.run(&["log", hit["id"].as_str().unwrap(), "--raw"]).expect(0).bytes
    }

    pub fn serve_with(&self, config: &str) -> Daemon {
        self.write("whyred.toml", config).serve(&["--config", "whyred.toml"])
    }

    pub fn serve(&self, flags: &[&str]) -> Daemon {
        Daemon::start(self.command(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat()).stderr(Stdio::null()))
    }
}

impl Ran {
    pub fn of(process: Child) -> Self {
        let output = process.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            bytes: output.stdout,
        }
    }

    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn complains(self, about: &[&str]) -> Self {
        about.iter().for_each(|words| assert!(self.stderr.contains(words), "no `{words}` in: {}", self.stderr));
        self
    }

    #[track_caller]
    pub fn prints(self, texts: &[&str]) -> Self {
        texts.iter().for_each(|text| assert!(self.stdout.contains(text), "no `{text}` in: {}", self.stdout));
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr))
    }
}

impl Daemon {
    /// Returns once it is listening.
    pub fn start(command: &mut Command) -> Self {
        Self::try_start(command).expect("the daemon did not start")
    }

    pub fn try_start(command: &mut Command) -> Option<Self> {
        let mut process = command.spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
        let url = lines.find_map(|line| Some(line.strip_prefix("whyred is listening on ")?.to_owned()));
        let client = Client::builder().no_proxy().tls_certs_only([]).timeout(None).build().unwrap();
        Some(Self { process, url: url.unwrap_or_default(), client }).filter(|daemon| !daemon.url.is_empty())
    }

    /// Tells it to stop, and waits until it has.
    pub fn stop(mut self) {
        let order = format!("kill {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &order]).status().unwrap().success());
        assert!(self.process.wait().unwrap().success());
    }

    /// `path` is below `/api/v1`, unless it starts with `/`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let prefix = if path.starts_with('/') { "" } else { "/api/v1/" };
        self.client.request(method, format!("{}{prefix}{path}", self.url))
    }

    /// The status and the JSON of the reply. An error must come as a problem document.
    #[track_caller]
    pub fn call(&self, method: Method, path: &str, body: impl Into<Vec<u8>>) -> (u16, Value) {
        let response = self.request(method, path).body(body.into()).send().unwrap();
        if !response.status().is_success() {
            assert_eq!(response.headers()["content-type"], "application/problem+json", "{path}");
        }
        (response.status().as_u16(), response.json().unwrap_or_default())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, reply) = self.call(Method::GET, path, "");
        assert_eq!(status, 200, "{path}: {reply}");
        reply
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: impl Into<Vec<u8>>) -> Value {
        let (status, reply) = self.call(Method::POST, path, body);
        assert_eq!(status, 200, "{path}: {reply}");
        reply
    }
}

/// Kills it as `kill -9` does.
impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
