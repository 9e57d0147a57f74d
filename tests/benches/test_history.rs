//! Measures the history of tests: the bytes that a result takes, and the time of `tests since:7d` as the store grows.
//!
//! See docs/performance.md.

use std::ops::Range;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use whyred_tests::Scratch;
use whyred_tests::measure::{median, megabytes, timed};

const TESTS: usize = 2000;
const JOBS: usize = 10_000;
const DAYS: usize = 100;
const JOBS_PER_RUN: usize = 4;
const SENDERS: usize = 4;
const ROUNDS: usize = 21;
const WORDS: [&str; 12] = [
    "parse",
    "empty",
    "unicode",
    "nested",
    "timeout",
    "rejects",
    "roundtrip",
    "header",
    "large",
    "default",
    "cache",
    "retry",
];

fn main() {
    let now = Timestamp::now();
    let whole = store(0..JOBS, TESTS, now);
    let bare = store(0..JOBS, 1, now);
    let week = store(JOBS - JOBS * 7 / DAYS..JOBS, TESTS, now);
    let [with, without] = [&whole, &bare].map(|scratch| megabytes(&scratch.path("data")));
    let per_result = |megabytes: f64| megabytes * 1e6 / (TESTS * JOBS) as f64;
    println!("the store takes {with:.1} MB, or {:.2} bytes for each result", per_result(with));
    println!(
        "with one test in each job it takes {without:.1} MB, so a result adds {:.2} bytes",
        per_result(with - without)
    );

    let rank = |scratch: &Scratch, query| timed(|| scratch.run(&["tests", "--json", query]).expect(0).json());
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| [&whole, &week].map(|scratch| rank(scratch, "since:7d"))));
    assert_eq!(rounds[0][0].1["tests"][0]["name"], rounds[0][1].1["tests"][0]["name"]);
    let [large, small] = [0, 1].map(|index| median(rounds.iter().map(|round| round[index].0)));
    println!("tests since:7d: {large:.0} ms on {DAYS} days and {small:.0} ms on 7 days, {:.2} times", large / small);
    println!("tests of all {DAYS} days: {:.0} ms", median((0..3).map(|_| rank(&whole, "").0)));
}

/// Uploads these jobs to a new store, and waits for their results to be read.
fn store(jobs: Range<usize>, tests: usize, now: Timestamp) -> Scratch {
    let scratch = Scratch::embedded();
    let daemon = scratch.serve(&[]);
    let send = |job: usize| {
        let (run, age) = (job / JOBS_PER_RUN, (JOBS - job) * DAYS * 86_400 / JOBS);
        let time = now - SignedDuration::from_secs(age as i64);
        let facts = format!(
            "repo=acme/shop&branch=main&job=unit&matrix=shard={}&run={run}&sha={:07x}",
            job % JOBS_PER_RUN,
            run + 1
        );
        daemon.post(&format!("ingest?{facts}&time={time}"), report(job, tests));
    };
    std::thread::scope(|scope| {
        for sender in 0..SENDERS {
            let (own, send) = (jobs.clone().skip(sender).step_by(SENDERS), &send);
            scope.spawn(move || own.for_each(send));
        }
    });
    while daemon.get("tests?limit=1")["partial"] == true {}
    daemon.stop();
    scratch
}

/// Writes the JUnit report of a job. Every tenth run replaces a test, and one test in a hundred is flaky.
///
/// The usual durations are log-normal around 30 ms, so that one in twenty is above 0.8 s. Each varies by 20% from job to job.
fn report(job: usize, tests: usize) -> String {
    let normal = |rng: &mut Rng| (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
    let (mut noise, first) = (Rng::with_seed(job as u64), job / JOBS_PER_RUN / 10);
    let case = |number: usize| {
        let mut own = Rng::with_seed(!(number as u64));
        let name = [(); 3].map(|()| WORDS[own.usize(..WORDS.len())]).join("_");
        let seconds = 0.03 * (2.0 * normal(&mut own) + 0.2 * normal(&mut noise)).exp();
        let content = match own.usize(..100) {
            0 if noise.f64() < 0.005 => "<failure message='connection reset'/>",
            1..3 => "<skipped/>",
            _ => "",
        };
        format!(
            "<testcase classname='shop.module{}' name='test_{name}_{number}' time='{seconds:.3}'>{content}</testcase>",
            own.usize(..80)
        )
    };
    format!("<testsuite>{}</testsuite>", String::from_iter((first..first + tests).map(case)))
}
