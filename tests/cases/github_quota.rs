//! Hours and days of polling in simulated time, against a stand-in that enforces GitHub's quota.
//!
//! Only here does a test run a part of whyred in its own process: the source, so that it can be given a clock.
//! The jobs go to a real daemon, as those of `whyred sync` do.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use reqwest::Method;
use whyred_ingester::pull::{App, Clock, Credentials, DeliverySink, Provider, PullError, RunUpdate, Source};
use whyred_ingester::{IngestReport, StatusReporter};
use whyred_tests::{Daemon, Scratch};

use crate::github::app_key;
use crate::stand_in::StandIn;
use crate::stand_in::github::{APP, Github, Job, Run, TOKEN};

/// What each request takes, a redirect included.
const LATENCY: SignedDuration = SignedDuration::from_millis(400);
const RUN_LISTS: &str = "/repos/{owner}/{repo}/actions/runs";

static LOG_OF_JOB: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"output of job (\d+)\.").unwrap());

enum Event {
    Start(Run),
    End(Job),
    RunAgain(u64),
}

struct Simulation {
    github: StandIn<Github>,
    scratch: Scratch,
    daemon: Daemon,
    start: Timestamp,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slept: SignedDuration,
    /// By their times and then in the order in which they were planned.
    events: BTreeMap<(Timestamp, usize), Event>,
    end: Timestamp,
    /// When each job's log was stored.
    stored_at: HashMap<u64, Timestamp>,
    /// The most logs that the source has said were waiting.
    most_deferred: u64,
}

struct Load {
    runs: u64,
    jobs_per_run: usize,
    active: u64,
    minutes_per_run: i64,
    /// One job in this many fails. In one run of five, a failure cancels the jobs that are still under way.
    fails_one_in: u32,
}

/// How long after their ends the logs of jobs were stored, the longest wait last.
struct Delays {
    failed: Vec<SignedDuration>,
    others: Vec<SignedDuration>,
}

impl Clock for Simulation {
    /// Also lets everything happen on GitHub that is due.
    fn now(&self) -> Timestamp {
        let (mut github, mut state) = (self.github.state(), self.state.lock().unwrap());
        let now = self.start + state.slept + LATENCY * github.requests as i32;
        while let Some(due) = state.events.first_entry().filter(|event| event.key().0 <= now) {
            match due.remove_entry() {
                (_, Event::Start(run)) => github.add(run),
                ((time, _), Event::End(job)) => {
                    github.runs.get_mut(&Job::run_id(job.id)).unwrap().updated = time;
                    *github.job_mut(job.id).unwrap() = job.clone();
                }
                ((time, _), Event::RunAgain(id)) => github.runs.get_mut(&id).unwrap().run_again_at(time),
            }
        }
        *github.time.insert(now)
    }

    fn sleep(&self, duration: Duration) {
        self.state.lock().unwrap().slept += SignedDuration::try_from(duration).unwrap();
        self.now();
    }

    fn wait_for_run_update(&self, _: &Receiver<RunUpdate>, timeout: Duration) -> Result<RunUpdate, RecvTimeoutError> {
        self.sleep(timeout);
        Err(RecvTimeoutError::Timeout)
    }
}

impl DeliverySink for Simulation {
    fn checkpoints(&self, prefix: &str) -> Result<BTreeMap<String, String>, PullError> {
        Ok(self
            .daemon
            .request(Method::GET, "/internal/marks")
            .query(&[("prefix", prefix)])
            .send()
            .unwrap()
            .json()
            .unwrap())
    }

    fn deliver(&self, mut delivery: Box<dyn Read + Send>) -> Result<IngestReport, PullError> {
        let (now, mut text) = (self.now(), String::new());
        delivery.read_to_string(&mut text).unwrap();
        let jobs = Vec::from_iter(LOG_OF_JOB.captures_iter(&text).map(|found| (found[1].parse().unwrap(), now)));
        let report = self.daemon.post("/internal/deliveries", text);
        self.state.lock().unwrap().stored_at.extend(jobs);
        Ok(serde_json::from_value(report).unwrap())
    }

    fn holds_lease(&self, reporter: &StatusReporter) -> bool {
        let (now, mut state) = (self.now(), self.state.lock().unwrap());
        state.most_deferred = state.most_deferred.max(reporter.read().deferred_logs);
        now < state.end
    }
}

impl Simulation {
    /// The repository has one old run.
    fn new(quota: u64) -> Arc<Self> {
        let (github, scratch) = (Github::start([Run::new(0, 100_000)]), Scratch::embedded());
        github.state().quota.limit = quota;
        let (daemon, start) = (scratch.serve(&[]), Run::new(0, 0).created);
        Arc::new(Self { github, scratch, daemon, start, state: Mutex::default() })
    }

    fn after(&self, minutes: i64) -> Timestamp {
        self.start + SignedDuration::from_mins(minutes)
    }

    fn plan(&self, time: Timestamp, event: Event) {
        let events = &mut self.state.lock().unwrap().events;
        events.insert((time, events.len()), event);
    }

    /// Starts a run whenever another ends. Each has a commit of its own.
    fn plan_load(&self, load: &Load) {
        let (mut rng, seconds_per_run) = (fastrand::Rng::with_seed(15), load.minutes_per_run * 60);
        let names = Vec::from_iter((0..load.jobs_per_run).map(|shard| &*format!("test ({shard})").leak()));
        for number in 1..=load.runs {
            let created = self.start + SignedDuration::from_secs(number as i64 * seconds_per_run / load.active as i64);
            let sha = format!("{number:040x}").leak();
            let mut run = Run { created, updated: created, sha, jobs: Vec::new(), ..Run::new(number, 0) };
            for name in &names {
                let conclusion = if rng.u32(..load.fails_one_in) == 0 { "failure" } else { "success" };
                run.add_job(name, Some(conclusion)).seconds = rng.i64(10..seconds_per_run);
            }
            let failures = run.jobs.iter().filter(|job| job.conclusion == Some("failure"));
            let cancelled_at = failures.map(|job| job.seconds + 5).min().filter(|_| number % 5 == 0);
            for job in run.jobs.iter_mut().filter(|job| cancelled_at.is_some_and(|second| job.seconds > second)) {
                (job.conclusion, job.seconds) = (Some("cancelled"), cancelled_at.unwrap());
            }
            run.jobs[0].seconds = seconds_per_run;
            run.jobs.iter().for_each(|job| self.plan(job.ended(), Event::End(job.clone())));
            run.jobs.iter_mut().for_each(|job| job.conclusion = None);
            self.plan(created, Event::Start(run));
        }
    }

    fn source(self: &Arc<Self>, scope: &str, credentials: Credentials) -> Source {
        let mut source = Source::new(Provider::Github, Some(&self.github.api_url()), scope, credentials).unwrap();
        source.clock = self.clone();
        source
    }

    fn poll_until(&self, minutes: i64, source: &Source, interval: Duration) {
        self.state.lock().unwrap().end = self.after(minutes);
        let reporter = StatusReporter::new(source.name());
        source.keep_pulling(self, &reporter, interval, &mpsc::channel().1);
        assert!(!reporter.read().is_failing, "{:?}", reporter.read());
    }

    /// Polls with the default settings. Every job must arrive, and the quota must never run out.
    fn follow(self: &Arc<Self>, load: &Load, minutes: i64) -> Delays {
        self.plan_load(load);
        self.poll_until(
            minutes,
            &self.source("acme/widgets", Credentials::Token(TOKEN.to_owned())),
            Duration::from_secs(15),
        );
        let (github, state) = (self.github.state(), self.state.lock().unwrap());
        assert_eq!(github.offences, [""; 0]);
        assert!(github.quota.most_used < github.quota.limit);
        let mut delays = Delays { failed: Vec::new(), others: Vec::new() };
        for job in github.runs.values().filter(|run| run.created >= self.start).flat_map(|run| &run.jobs) {
            let stored_at = state.stored_at.get(&job.id).unwrap_or_else(|| panic!("job {} never arrived", job.id));
            let list = if job.conclusion == Some("failure") { &mut delays.failed } else { &mut delays.others };
            list.push(stored_at.duration_since(job.ended()));
        }
        delays.failed.sort();
        delays.others.sort();
        let spread = |delays: &[SignedDuration]| {
            format!(
                "{} s in the median and {} s at most",
                delays[delays.len() / 2].as_secs(),
                delays.last().unwrap().as_secs()
            )
        };
        println!(
            "{} runs of {} jobs, {} at a time, {} minutes each: the busiest hour took {} requests; \
            {} failed jobs were stored after {}, and the other logs after {}",
            load.runs,
            load.jobs_per_run,
            load.active,
            load.minutes_per_run,
            github.quota.most_used,
            delays.failed.len(),
            spread(&delays.failed),
            spread(&delays.others),
        );
        delays
    }

    fn expect_all_stored(&self, load: &Load, delays: &Delays) {
        let (jobs, failed) = (load.runs * load.jobs_per_run as u64, delays.failed.len() as u64);
        self.scratch.expect_totals(&[
            ("run:* -run:0", jobs),
            ("-run:0 log:output", jobs),
            ("-run:0 is:failure", failed),
        ]);
    }
}

fn within_two_minutes(delays: &[SignedDuration]) -> bool {
    delays.last().is_some_and(|&longest| longest <= SignedDuration::from_mins(2))
}

#[test]
fn a_busy_hour_stays_within_the_quota_and_a_failure_is_stored_within_two_minutes() {
    let (simulation, load) =
        (Simulation::new(5000), Load { runs: 60, jobs_per_run: 30, active: 20, minutes_per_run: 20, fails_one_in: 20 });
    let delays = simulation.follow(&load, 100);
    assert!(within_two_minutes(&delays.failed));
    simulation.expect_all_stored(&load, &delays);
}

#[test]
fn with_a_short_quota_failed_jobs_come_before_the_logs_of_passing_ones() {
    let (simulation, load) =
        (Simulation::new(600), Load { runs: 12, jobs_per_run: 30, active: 3, minutes_per_run: 10, fails_one_in: 20 });
    let delays = simulation.follow(&load, 240);
    assert!(within_two_minutes(&delays.failed));
    assert!(delays.others[delays.others.len() / 2] > SignedDuration::from_mins(10));
    assert!(simulation.state.lock().unwrap().most_deferred > 100);
    simulation.expect_all_stored(&load, &delays);
}

#[test]
fn a_single_pull_with_a_short_quota_stores_all_failures_before_it_waits() {
    let simulation = Simulation::new(300);
    for number in 1..=20 {
        let mut run = Run::new(number, 500);
        (0..18).for_each(|shard| _ = run.add_job(format!("shard ({shard})").leak(), Some("success")));
        simulation.github.state().add(run);
    }
    let source = simulation.source("acme/widgets", Credentials::Token(TOKEN.to_owned()));
    let report = source.pull_once(&*simulation, &StatusReporter::new(source.name())).unwrap();
    assert_eq!((report.added, report.failed.len()), (400, 0));
    simulation.scratch.expect_totals(&[("log:output", 400)]);
    let (github, state) = (simulation.github.state(), simulation.state.lock().unwrap());
    assert_eq!(github.offences, [""; 0]);
    assert!(github.runs.values().skip(1).all(|run| state.stored_at[&run.jobs[1].id] < simulation.after(10)));
    assert!(github.now() > simulation.after(120));
}

#[test]
fn sweeps_fetch_little_although_etags_end_with_each_app_token_and_still_find_a_short_re_run() {
    let simulation = Simulation::new(5000);
    // 200 runs a day, for 20 days.
    (1..=4000)
        .for_each(|number| simulation.github.state().add(Run::new(number, (4001 - number as i64) * 36 / 5 + 120)));
    let [of_today, old] = [3990, 1000].map(|number| Run::new(number, 0));
    [&of_today, &old].iter().for_each(|run| simulation.plan(simulation.after(90), Event::RunAgain(run.id)));
    let (public_key, pem) = app_key();
    simulation.github.state().app_key = public_key;
    let mut source = simulation.source("acme", Credentials::App(App::new(APP.to_string(), &pem).unwrap()));
    source.since = Duration::from_hours(1);
    simulation.poll_until(25 * 60, &source, Duration::from_mins(10));

    let (github, state) = (simulation.github.state(), simulation.state.lock().unwrap());
    let found_at = |run: &Run| state.stored_at[&(run.jobs[1].id + 2)];
    assert!(found_at(&of_today) < simulation.after(160) && found_at(&old) < simulation.after(25 * 60));
    // An hourly sweep of all runs would fetch each of them 25 times.
    let times_fetched = github.bytes_sent[RUN_LISTS] as f64 / (4000 * old.json().to_string().len()) as f64;
    println!("the lists of runs took {} bytes, or each run {times_fetched:.1} times", github.bytes_sent[RUN_LISTS]);
    assert!(times_fetched < 4.0);
}

/// The figures in docs/sources.md.
#[test]
#[ignore = "a soak of half an hour"]
fn soak_of_whole_days() {
    for (runs, active, minutes_per_run, hours, is_prompt) in [
        (300, 20, 96, 26, true),
        (300, 20, 20, 8, true),
        (1200, 20, 24, 26, true),
        (300, 60, 120, 14, true),
        (320, 80, 120, 14, false),
    ] {
        let (simulation, load) =
            (Simulation::new(5000), Load { runs, jobs_per_run: 30, active, minutes_per_run, fails_one_in: 20 });
        let delays = simulation.follow(&load, hours * 60);
        assert!(within_two_minutes(&delays.failed) || !is_prompt);
        simulation.expect_all_stored(&load, &delays);
    }
}
