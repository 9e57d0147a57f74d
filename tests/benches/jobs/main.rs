//! Checks that small requests cost no more in a large store than in a small one.
//!
//! The arguments are the two numbers of jobs, and a folder that keeps the stores for the next run. See
//! docs/performance.md.

mod history;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use whyred_tests::measure::{self, median, timed};
use whyred_tests::{Daemon, Scratch};

use self::history::{Job, fill};

const ROUNDS: u64 = 21;
const DELETIONS: u64 = 5;
const UPLOADS: u64 = 500;
const ALERTS: u64 = 20;
const ALERT_SECONDS: u64 = 40;

/// Named figures for one store, in the order in which they were measured.
type Figures = Vec<(&'static str, f64)>;

/// A store under test.
struct Subject {
    scratch: Scratch,
    jobs: u64,
    /// The number of the next job to upload.
    next_job: u64,
}

fn main() {
    let arguments = measure::arguments();
    let size = |position: usize, default| arguments.get(position).map_or(default, |jobs| jobs.parse().unwrap());
    let sizes = [size(0, 10_000), size(1, 1_000_000)];
    let subjects = sizes.map(|jobs| Subject::new(jobs, arguments.get(2).map(Path::new)));
    let [small, large] = subjects.map(Subject::measure);
    println!("{:44} {:>9} {:>9} {:>6}", "jobs", sizes[0], sizes[1], "ratio");
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        println!("{name:44} {small:9.1} {large:9.1} {:6.2}", large / small);
    }
}

impl Subject {
    /// Fills a store, or copies the one that an earlier run left in `keep_in`.
    fn new(jobs: u64, keep_in: Option<&Path>) -> Self {
        let scratch = Scratch::default();
        let kept = keep_in.map(|folder| folder.join(jobs.to_string()));
        let copy = |from: &Path, to: &Path| {
            assert!(std::process::Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
        };
        match kept {
            Some(kept) if kept.exists() => copy(&kept, &scratch.path("data")),
            kept => {
                let seconds = fill(&scratch, jobs);
                println!("{jobs} jobs took {seconds:.0} s and {:.0} MB", measure::megabytes(&scratch.path("data")));
                kept.inspect(|kept| copy(&scratch.path("data"), kept));
            }
        }
        assert_eq!(scratch.search("| count")["total"], jobs);
        assert!(std::process::Command::new("sync").status().unwrap().success());
        Self { scratch, jobs, next_job: jobs }
    }

    fn measure(mut self) -> Figures {
        let mut figures = self.time_process();
        let daemon = self.scratch.serve(&[]);
        figures.extend(self.time_lookups(&daemon));
        figures.push(("heap after those, MB", daemon.memory("RssAnon")));
        figures.extend(self.time_aggregations(&daemon));
        figures.push(("CPU to ingest one more job, ms", self.cpu_per_upload(&daemon)));
        figures.push(("CPU with 20 alerts and a job a second, ms/s", self.cpu_of_alerts(&daemon)));
        figures.extend(self.time_deleting(&daemon));
        let (milliseconds, longest_wait) = self.while_uploading(&daemon, || _ = daemon.post("reindex", ""));
        figures.extend([("reindex, s", milliseconds / 1000.0), ("longest upload during reindex, ms", longest_wait)]);
        figures
    }

    /// Returns a stored job, at the same share of the history in either store.
    fn stored_job(&self, round: u64) -> Job {
        Job::new(self.jobs * (2 * round + 1) / (2 * ROUNDS), self.jobs)
    }

    /// Returns the first failed job from [`Self::stored_job`] on.
    fn failed_job(&self, round: u64) -> Job {
        (self.stored_job(round).number..).map(|number| Job::new(number, self.jobs)).find(Job::has_failed).unwrap()
    }

    fn new_job(&mut self) -> Job {
        self.next_job += 1;
        Job::starting_now(self.next_job)
    }

    fn upload(&mut self, daemon: &Daemon) {
        let job = self.new_job();
        let fields = serde_urlencoded::to_string(job.fields()).unwrap();
        assert_eq!(daemon.post(&format!("ingest?{fields}"), job.log())["added"], 1);
    }

    fn time_process(&mut self) -> Figures {
        let mut times = Vec::new();
        for round in 0..ROUNDS {
            let log = self.new_job().log();
            self.scratch.ingest(log, &[]);
            let query = format!("id:{}", self.stored_job(round).provider_id());
            let (milliseconds, reply) = timed(|| self.scratch.search(&query));
            assert_eq!(reply["total"], 1);
            times.push(milliseconds);
        }
        vec![("whyred search id:… as a process, ms", median(times))]
    }

    /// Returns the median time of a request that comes right after an upload. `request` checks its own reply.
    fn after_uploads(&mut self, daemon: &Daemon, request: impl Fn(&Job) -> f64) -> f64 {
        median((0..ROUNDS).map(|round| {
            self.upload(daemon);
            request(&self.failed_job(round))
        }))
    }

    fn time_lookups(&mut self, daemon: &Daemon) -> Figures {
        let search = |query: String, expected: u64| {
            let (milliseconds, total) = daemon.timed_search(&query);
            assert_eq!(total, expected, "{query}");
            milliseconds
        };
        let by_id = |job: &Job| search(format!("id:{}", job.provider_id()), 1);
        let in_run = |job: &Job| search(format!("run:{} \"orphan processes\"", job.provider_run_id()), 20);
        let page = |job: &Job| daemon.timed_get(&format!("/runs/{}", job.provider_run_id())).0;
        let explanation = |job: &Job| daemon.timed_get(&format!("runs/{}/explain", job.provider_run_id())).0;
        vec![
            ("an id: search, ms", self.after_uploads(daemon, by_id)),
            ("text within one run:, ms", self.after_uploads(daemon, in_run)),
            ("a red run's page, ms", self.after_uploads(daemon, page)),
            ("a red run's explanation, ms", self.after_uploads(daemon, explanation)),
            ("/metrics, ms", self.after_uploads(daemon, |_| daemon.timed_get("/metrics").0)),
        ]
    }

    fn time_aggregations(&mut self, daemon: &Daemon) -> Figures {
        let count = |job: &Job| daemon.timed_search(&format!("repo:{} is:failure | count by matrix.os", job.repo())).0;
        vec![
            ("a filtered count by matrix.os, ms", self.after_uploads(daemon, count)),
            ("failures since:7d, ms", self.after_uploads(daemon, |_| daemon.timed_get("failures?q=since:7d").0)),
        ]
    }

    /// Includes the compactions and index commits that the uploads cause.
    fn cpu_per_upload(&mut self, daemon: &Daemon) -> f64 {
        let before = daemon.cpu_milliseconds();
        (0..UPLOADS).for_each(|_| self.upload(daemon));
        sleep(Duration::from_secs(3));
        (daemon.cpu_milliseconds() - before) / UPLOADS as f64
    }

    fn cpu_of_alerts(&mut self, daemon: &Daemon) -> f64 {
        for alert in 0..ALERTS {
            let query = match alert % 4 {
                0 => format!("\"{}\"", history::fault_message(alert)),
                1 => format!("repo:acme/app-{} is:failure", alert / 2),
                2 => format!("error:\"jams\" matrix.shard:{}", alert / 4),
                _ => format!("repo:acme/app-{} is:new", alert / 2),
            };
            let body = json!({"query": query, "alert": {}}).to_string();
            assert!(daemon.call(Method::PUT, &format!("saved/alert-{alert}"), body).0 < 300);
        }
        let before = daemon.cpu_milliseconds();
        for _ in 0..ALERT_SECONDS {
            self.upload(daemon);
            sleep(Duration::from_secs(1));
        }
        let used = daemon.cpu_milliseconds() - before;
        (0..ALERTS).for_each(|alert| _ = daemon.call(Method::DELETE, &format!("saved/alert-{alert}"), ""));
        used / ALERT_SECONDS as f64
    }

    fn time_deleting(&mut self, daemon: &Daemon) -> Figures {
        let delete = |job: Job| {
            let body = json!({"q": format!("id:{}", job.provider_id())}).to_string();
            assert_eq!(daemon.post("delete", body)["deleted"], 1);
        };
        let mut times = Vec::new();
        for round in 0..DELETIONS {
            self.upload(daemon);
            times.push(timed(|| delete(self.stored_job(4 * round))).0);
        }
        let others = Vec::from_iter((0..DELETIONS).map(|round| self.stored_job(4 * round + 1)));
        let (_, longest_wait) = self.while_uploading(daemon, || others.into_iter().for_each(delete));
        vec![("deleting one job, ms", median(times)), ("longest upload during delete, ms", longest_wait)]
    }

    /// Returns how long `work` takes, and the longest time that an upload takes meanwhile.
    fn while_uploading(&mut self, daemon: &Daemon, work: impl FnOnce()) -> (f64, f64) {
        let is_done = AtomicBool::new(false);
        scope(|scope| {
            let uploads = scope.spawn(|| {
                let mut longest: f64 = 0.0;
                while !is_done.load(Ordering::Relaxed) {
                    longest = longest.max(timed(|| self.upload(daemon)).0);
                    sleep(Duration::from_millis(50));
                }
                longest
            });
            let milliseconds = timed(work).0;
            is_done.store(true, Ordering::Relaxed);
            (milliseconds, uploads.join().unwrap())
        })
    }
}
