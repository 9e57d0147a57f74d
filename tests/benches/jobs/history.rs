//! A made-up history of GitHub Actions jobs, with as many jobs a day whatever its length.
//!
//! Each run has its own commit and 20 jobs, and there are 2,000 job names in ten repositories. A third of the jobs have
//! an annotation. One job in 20 fails, in one of 200 ways.

use std::io::{Cursor, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use whyred_tests::Scratch;
use whyred_tests::measure::timed;
use zip::write::SimpleFileOptions;

const SYSTEMS: [&str; 4] = ["linux", "macos", "windows", "freebsd"];
const JOBS_PER_RUN: u64 = 20;
const SUITES: u64 = 100;
const REPOS: u64 = 10;
const FAULTS: u64 = 200;
/// This gives 1,200 jobs a day, so that 10,000 jobs span more than a week.
const SECONDS_PER_RUN: i64 = 24 * 60;
const SENDERS: u64 = 4;

/// The stored history ends two hours ago, so that none of it is new enough for an alert.
static END: LazyLock<Timestamp> = LazyLock::new(|| Timestamp::now() - SignedDuration::from_hours(2));

/// One job. Everything about it but its start follows from its number.
pub(crate) struct Job {
    pub(crate) number: u64,
    start: Timestamp,
}

impl Job {
    /// Returns the job at this position in a history of `jobs` jobs.
    pub(crate) fn new(number: u64, jobs: u64) -> Self {
        let runs_until_end = (jobs / JOBS_PER_RUN - number / JOBS_PER_RUN) as i64;
        let delay = SignedDuration::from_micros(Rng::with_seed(number).i64(0..60_000_000));
        Self { number, start: *END - SignedDuration::from_secs(runs_until_end * SECONDS_PER_RUN) + delay }
    }

    pub(crate) fn starting_now(number: u64) -> Self {
        Self { number, start: Timestamp::now() }
    }

    pub(crate) fn provider_id(&self) -> u64 {
        40_000_000_000 + 7 * self.number
    }

    pub(crate) fn provider_run_id(&self) -> u64 {
        15_000_000_000 + 13 * self.run()
    }

    pub(crate) fn repo(&self) -> String {
        format!("acme/app-{}", self.run() % REPOS)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.fault().is_some()
    }

    /// Returns the parameters with which a CI job would upload this log.
    pub(crate) fn fields(&self) -> [(&'static str, String); 5] {
        let (system, shard) = self.matrix();
        [
            ("workflow", "CI".to_owned()),
            ("run", self.run().to_string()),
            ("branch", "main".to_owned()),
            ("matrix.os", system.to_owned()),
            ("matrix.shard", shard.to_string()),
        ]
    }

    pub(crate) fn log(&self) -> String {
        let ending = match self.fault() {
            Some(fault) => format!("error: {}\n##[error]Process completed with exit code 1.", fault_message(fault)),
            None => "ok".to_owned(),
        };
        let text = format!(
            "Current runner version: '2.330.0'\nComplete job name: {}\nSyncing repository: {}\n\
             [command]/usr/bin/git log -1 --format=%H\n{}\n##[group]Run make test\nshell: bash\n##[endgroup]\n\
             {ending}\nCleaning up orphan processes",
            self.name(),
            self.repo(),
            self.sha(),
        );
        let time = format!("{:.7}", self.start);
        text.lines().map(|line| format!("{time} {line}\n")).collect()
    }

    fn run(&self) -> u64 {
        self.number / JOBS_PER_RUN
    }

    fn matrix(&self) -> (&'static str, u64) {
        (SYSTEMS[self.number as usize % SYSTEMS.len()], self.number % JOBS_PER_RUN / SYSTEMS.len() as u64)
    }

    fn name(&self) -> String {
        let (system, shard) = self.matrix();
        format!("suite-{} ({system}, {shard})", self.run() % SUITES)
    }

    fn sha(&self) -> String {
        let mut rng = Rng::with_seed(self.run());
        format!("{:032x}{:08x}", rng.u128(..), rng.u32(..))
    }

    fn fault(&self) -> Option<u64> {
        let mut rng = Rng::with_seed(!self.number);
        (rng.u8(..20) == 0).then(|| rng.u64(..FAULTS))
    }

    /// Returns the job as GitHub's API describes it.
    fn api_object(&self) -> Value {
        let (repo, run) = (self.repo(), self.provider_run_id());
        let time = |seconds| (self.start + SignedDuration::from_secs(seconds)).strftime("%FT%TZ").to_string();
        json!({
            "id": self.provider_id(), "run_id": run, "run_attempt": 1, "name": self.name(), "workflow_name": "CI",
            "run_url": format!("https://api.github.com/repos/{repo}/actions/runs/{run}"),
            "html_url": format!("https://github.com/{repo}/actions/runs/{run}/job/{}", self.provider_id()),
            "head_branch": "main", "head_sha": self.sha(), "status": "completed",
            "conclusion": if self.has_failed() { "failure" } else { "success" },
            "started_at": time(0), "completed_at": time(60 + (self.number % 600) as i64),
            "labels": [format!("{}-latest", self.matrix().0)], "runner_name": format!("GitHub Actions {}", self.number),
        })
    }

    fn annotations(&self) -> Option<Value> {
        let message = format!("unused variable `value_{}` in the build of {}", self.number % 977, &self.sha()[..7]);
        let annotation =
            json!({"annotation_level": "warning", "message": message, "path": "src/lib.rs", "start_line": 7});
        self.number.is_multiple_of(3).then(|| json!([annotation]))
    }
}

pub(crate) fn fault_message(fault: u64) -> String {
    let word = String::from_iter([fault / 26, fault % 26].map(|letter| char::from(b'a' + letter as u8)));
    format!("the gear_{word} jams")
}

/// Uploads a history of this many jobs to a daemon, a run at a time, and returns the seconds that this took.
pub(crate) fn fill(scratch: &Scratch, jobs: u64) -> f64 {
    let daemon = scratch.serve(&[]);
    let strategy = format!("{{matrix: {{os: [{}], shard: [0, 1, 2, 3, 4]}}}}", SYSTEMS.join(", "));
    let workflow_ids = Vec::from_iter((0..SUITES).map(|suite| {
        let files = json!({"ci.yml": format!("name: CI\njobs:\n  suite-{suite}:\n    strategy: {strategy}\n")});
        daemon.post("workflows", files.to_string())["id"].as_str().unwrap().to_owned()
    }));
    let next_run = AtomicU64::new(0);
    let send = || loop {
        let run = next_run.fetch_add(1, Ordering::Relaxed);
        if run >= jobs / JOBS_PER_RUN {
            return;
        }
        let members = Vec::from_iter((0..JOBS_PER_RUN).map(|place| Job::new(run * JOBS_PER_RUN + place, jobs)));
        let workflows = &workflow_ids[(run % SUITES) as usize];
        daemon.post(&format!("ingest?workflow=CI&run={run}&workflows={workflows}"), archive(&members));
    };
    let (milliseconds, _) = timed(|| {
        std::thread::scope(|scope| (0..SENDERS).for_each(|_| _ = scope.spawn(send)));
        // This waits for the last diagnoses.
        daemon.get("failures?limit=1")
    });
    daemon.stop();
    milliseconds / 1000.0
}

/// Returns a zip with the logs of a run's jobs, and with what GitHub's API says of them.
fn archive(jobs: &[Job]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: String, content: String| {
        let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        zip.start_file(name, options).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    };
    let objects = Vec::from_iter(jobs.iter().map(Job::api_object));
    add("jobs.json".to_owned(), json!({"total_count": jobs.len(), "jobs": objects}).to_string());
    for job in jobs {
        add(format!("job-{}.log", job.provider_id()), job.log());
        if let Some(annotations) = job.annotations() {
            add(format!("job-{}.json", job.provider_id()), annotations.to_string());
        }
    }
    zip.finish().unwrap().into_inner()
}
