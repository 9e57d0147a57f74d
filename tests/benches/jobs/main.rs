//! Checks that small requests cost no more in a large store than in a small one.
//!
//! The arguments are the two numbers of jobs, and a folder that keeps the stores for the next run. See
//! docs/performance.md.

mod history;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use whyred_tests::engines::Cluster;
use whyred_tests::measure::{self, median, timed};
use whyred_tests::{Daemon, Scratch};

use self::history::{Job, fill};

const ROUNDS: u64 = 21;
const FEW_ROUNDS: u64 = 5;
const UPLOADS_PER_ROUND: u64 = 300;
/// How long a daemon is left idle before its heap is measured.
const REST: Duration = Duration::from_secs(40);
const ALERTS: u64 = 20;
const ALERT_SECONDS_PER_ROUND: u64 = 8;

/// A store under test.
struct Subject {
    scratch: Scratch,
    daemon: Option<Daemon>,
    jobs: u64,
    /// The number of the next job to upload.
    next_job: u64,
}

/// The small store and the large one.
struct Comparison([Subject; 2]);

fn main() {
    let arguments = measure::arguments();
    let size = |position: usize, default| arguments.get(position).map_or(default, |jobs| jobs.parse().unwrap());
    let sizes = [size(0, 10_000), size(1, 1_000_000)];
    let mut stores = Comparison(sizes.map(|jobs| Subject::new(jobs, arguments.get(2).map(Path::new))));
    println!("{:44} {:>9} {:>9} {:>6}", "jobs", sizes[0], sizes[1], "ratio");
    stores.compare("whyred search id:… as a process, ms", ROUNDS, Subject::time_process);
    for subject in &mut stores.0 {
        subject.daemon = Some(subject.scratch.serve(&[]));
    }
    if stores.0[0].scratch.cluster().is_some() {
        return compare_on_cluster(&mut stores);
    }
    compare_requests(&mut stores);
    stores.compare("CPU to ingest one more job, ms", FEW_ROUNDS, |subject, _| subject.cpu_per_upload());
    stores.compare("CPU with 20 alerts and a job a second, ms/s", FEW_ROUNDS, |subject, _| subject.cpu_of_alerts());
    stores.compare("deleting one job, ms", FEW_ROUNDS, |subject, round| {
        subject.upload();
        let job = subject.stored_job(4 * round);
        timed(|| delete(subject.daemon(), &job)).0
    });
    stores.compare("longest upload during delete, ms", 1, |subject, _| {
        let jobs = Vec::from_iter((0..FEW_ROUNDS).map(|round| subject.stored_job(4 * round + 1)));
        subject.longest_upload_during(|daemon| jobs.iter().for_each(|job| delete(daemon, job)))
    });
    stores.compare("longest upload during reindex, ms", 1, |subject, _| {
        subject.longest_upload_during(|daemon| _ = daemon.post("reindex", ""))
    });
}

fn compare_requests(stores: &mut Comparison) {
    let search = |daemon: &Daemon, query: String, expected: u64| {
        let (milliseconds, total) = daemon.timed_search(&query);
        assert_eq!(total, expected, "{query}");
        milliseconds
    };
    stores.after_uploads("an id: search, ms", |daemon, job| search(daemon, format!("id:{}", job.provider_id()), 1));
    stores.after_uploads("text within one run:, ms", |daemon, job| {
        search(daemon, format!("run:{} \"orphan processes\"", job.provider_run_id()), 20)
    });
    stores.after_uploads("a red run's page, ms", |daemon, job| {
        daemon.timed_get(&format!("/runs/{}", job.provider_run_id())).0
    });
    stores.after_uploads("a red run's explanation, ms", |daemon, job| {
        daemon.timed_get(&format!("runs/{}/explain", job.provider_run_id())).0
    });
    stores.after_uploads("/metrics, ms", |daemon, _| daemon.timed_get("/metrics").0);
    stores.compare("heap after those, MB", 1, |subject, _| subject.daemon().memory("RssAnon"));
    stores.after_uploads("a filtered count by matrix.os, ms", |daemon, job| {
        daemon.timed_search(&format!("repo:{} is:failure | count by matrix.os", job.repo())).0
    });
    stores.after_uploads("failures since:7d, ms", |daemon, _| daemon.timed_get("failures?q=since:7d").0);
}

fn compare_on_cluster(stores: &mut Comparison) {
    stores.compare("the front page, ms", FEW_ROUNDS, |subject, _| subject.daemon().timed_get("/").0);
    stores.after_uploads("the page of is:failure, with its grid, ms", |daemon, _| daemon.timed_get("/?q=is:failure").0);
    compare_requests(stores);
    // The compactions that the uploads began must end, and the cache of decoded blocks must expire.
    sleep(REST);
    stores.compare("heap at rest, MB", 1, |subject, _| subject.daemon().memory("RssAnon"));
}

fn upload(daemon: &Daemon, job: &Job) {
    let fields = serde_urlencoded::to_string(job.fields()).unwrap();
    assert_eq!(daemon.post(&format!("ingest?{fields}"), job.log())["added"], 1);
}

fn delete(daemon: &Daemon, job: &Job) {
    let body = json!({"q": format!("id:{}", job.provider_id())}).to_string();
    assert_eq!(daemon.post("delete", body)["deleted"], 1);
}

impl Comparison {
    /// Prints each store's median. The stores take turns, so that a machine whose speed drifts slows both alike.
    fn compare(&mut self, name: &str, rounds: u64, measure: impl Fn(&mut Subject, u64) -> f64) {
        let pairs = Vec::from_iter((0..rounds).map(|round| self.0.each_mut().map(|subject| measure(subject, round))));
        let [small, large] = [0, 1].map(|store| median(pairs.iter().map(|pair| pair[store])));
        println!("{name:44} {small:9.1} {large:9.1} {:6.2}", large / small);
    }

    /// Compares a request that comes right after an upload. Each round asks about another failed job.
    fn after_uploads(&mut self, name: &str, request: impl Fn(&Daemon, &Job) -> f64) {
        self.compare(name, ROUNDS, |subject, round| {
            subject.upload();
            request(subject.daemon(), &subject.failed_job(round))
        });
    }
}

impl Subject {
    /// Fills a store, or copies the one that an earlier run left in `keep_in`.
    fn new(jobs: u64, keep_in: Option<&Path>) -> Self {
        let scratch = Scratch::default();
        if scratch.cluster().is_some() {
            return Self::on_cluster(jobs, keep_in.is_some());
        }
        let kept = keep_in.map(|folder| folder.join(jobs.to_string()));
        let copy = |from: &Path, to: &Path| {
            std::fs::create_dir_all(to.parent().unwrap()).unwrap();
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
        Self { scratch, daemon: None, jobs, next_job: jobs }
    }

    /// Fills a cluster, unless an earlier run has kept one of this size.
    fn on_cluster(jobs: u64, is_kept: bool) -> Self {
        let mut cluster = Cluster::default();
        if is_kept {
            cluster.name = format!("kept-jobs-{jobs}");
        }
        let cache_size = std::env::var("WHYRED_CACHE_SIZE").unwrap_or_else(|_| "128 MiB".to_owned());
        let cluster = Arc::new(cluster);
        // A cluster is deleted when its last reference is dropped.
        std::mem::forget(is_kept.then(|| cluster.clone()));
        let scratch = Scratch::on(&cluster, &format!("shards = 3\nlease_time = '15s'\ncache_size = '{cache_size}'"));
        let stored = || scratch.search("| count")["total"].as_u64().unwrap();
        if stored() < jobs {
            println!("{jobs} jobs took {:.0} s", fill(&scratch, jobs));
        }
        Self { next_job: stored(), scratch, daemon: None, jobs }
    }

    fn daemon(&self) -> &Daemon {
        self.daemon.as_ref().unwrap()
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

    fn upload(&mut self) {
        let job = self.new_job();
        upload(self.daemon(), &job);
    }

    fn time_process(&mut self, round: u64) -> f64 {
        let log = self.new_job().log();
        self.scratch.ingest(log, &[]);
        let query = format!("id:{}", self.stored_job(round).provider_id());
        let (milliseconds, reply) = timed(|| self.scratch.search(&query));
        assert_eq!(reply["total"], 1);
        milliseconds
    }

    /// Returns the CPU time of an upload, with its share of the compactions and index commits that follow.
    fn cpu_per_upload(&mut self) -> f64 {
        let before = self.daemon().cpu_milliseconds();
        (0..UPLOADS_PER_ROUND).for_each(|_| self.upload());
        sleep(Duration::from_secs(2));
        (self.daemon().cpu_milliseconds() - before) / UPLOADS_PER_ROUND as f64
    }

    /// Returns the daemon's CPU time in each second while it has alerts, and gets one job a second.
    fn cpu_of_alerts(&mut self) -> f64 {
        for alert in 0..ALERTS {
            let query = match alert % 4 {
                0 => format!("\"{}\"", history::fault_message(alert)),
                1 => format!("repo:acme/app-{} is:failure", alert / 2),
                2 => format!("error:\"jams\" matrix.shard:{}", alert / 4),
                _ => format!("repo:acme/app-{} is:new", alert / 2),
            };
            let body = json!({"query": query, "alert": {}}).to_string();
            assert!(self.daemon().call(Method::PUT, &format!("saved/alert-{alert}"), body).0 < 300);
        }
        let before = self.daemon().cpu_milliseconds();
        for _ in 0..ALERT_SECONDS_PER_ROUND {
            self.upload();
            sleep(Duration::from_secs(1));
        }
        let used = self.daemon().cpu_milliseconds() - before;
        (0..ALERTS).for_each(|alert| _ = self.daemon().call(Method::DELETE, &format!("saved/alert-{alert}"), ""));
        used / ALERT_SECONDS_PER_ROUND as f64
    }

    /// Returns the longest time that an upload takes while `work` runs.
    fn longest_upload_during(&mut self, work: impl FnOnce(&Daemon)) -> f64 {
        let (daemon, next_job) = (self.daemon.as_ref().unwrap(), &mut self.next_job);
        let is_done = AtomicBool::new(false);
        scope(|scope| {
            let uploads = scope.spawn(|| {
                let mut longest: f64 = 0.0;
                while !is_done.load(Ordering::Relaxed) {
                    *next_job += 1;
                    longest = longest.max(timed(|| upload(daemon, &Job::starting_now(*next_job))).0);
                    sleep(Duration::from_millis(50));
                }
                longest
            });
            work(daemon);
            is_done.store(true, Ordering::Relaxed);
            uploads.join().unwrap()
        })
    }
}
