//! Runs searches that are far too slow for their timeout, and reports by how much each outlives it, or its client.
//!
//! See docs/operations.md.

use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::measure::timed;
use whyred_tests::{Daemon, Scratch};

const TIMEOUT_MS: f64 = 2000.0;

/// The reply is not parsed yet, since that is no part of the daemon's time.
fn search(daemon: &Daemon, request: &Value, patience: Duration) -> reqwest::Result<String> {
    daemon.request(Method::POST, "search").body(request.to_string()).timeout(patience).send()?.text()
}

/// Waits until no search is being worked on. A request for the metrics does not count as such work.
fn await_idleness(daemon: &Daemon) {
    let working = || {
        let metrics = daemon.request(Method::GET, "/metrics").send().unwrap().text().unwrap();
        metrics
            .lines()
            .find_map(|line| line.strip_prefix("whyred_http_requests_working ")?.parse::<u32>().ok())
            .unwrap()
    };
    while working() > 0 {
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn report(daemon: &Daemon, name: &str, request: &Value) {
    let (milliseconds, reply) = timed(|| search(daemon, request, Duration::from_secs(600)).unwrap());
    let reply: Value = serde_json::from_str(&reply).unwrap();
    assert!(reply["total"].is_u64(), "{name}: {reply}");
    let has_left = search(daemon, request, Duration::from_millis(300)).is_err();
    let (after_client, ()) = timed(|| await_idleness(daemon));
    let after_client =
        if has_left { format!("{after_client:.0} ms after its client") } else { "before its client left".to_owned() };
    println!(
        "{name}: {:+.0} ms against the timeout, partial {}; ended {after_client}",
        milliseconds - TIMEOUT_MS,
        reply["partial"]
    );
}

fn main() {
    let (scratch, mut rng) = (Scratch::default(), fastrand::Rng::with_seed(1));
    let daemon = scratch.serve_with("[search]\ntimeout = '2s'");
    let message = |report, test| format!("gear {report} jams at tooth {test} of the drive train");
    for report in 0..20 {
        let case = |test| {
            format!("<testcase name='t{report}_{test}'><failure message='{}'/></testcase>", message(report, test))
        };
        daemon.post(
            &format!("ingest?job={report}"),
            format!("<testsuite>{}</testsuite>", String::from_iter((0..5000).map(case))),
        );
    }
    let mut noise =
        |lines| String::from_iter((0..lines).map(|_| String::from_iter((0..100).map(|_| rng.alphabetic())) + "\n"));
    (0..20).for_each(|job| _ = daemon.post(&format!("ingest?job=noise-{job}"), noise(50_000)));
    while daemon.get("search?q=class:*")["partial"] == true {}

    let lines = |line: &dyn Fn(usize) -> String, separator| Vec::from_iter((0..2000).map(line)).join(separator);
    let slow_regex = json!({"q": r"/[a-m]\pL{40}[n-z]\pL{40}\d/"});
    for (name, request) in [
        ("a paste that nothing printed", json!({"q": lines(&|line| format!("spring {line} has no tension"), "\n")})),
        ("a paste of one report", json!({"q": lines(&|test| message(7, test + 3000), "\n")})),
        ("2,000 alternatives", json!({"q": lines(&|line| format!("\"spring {line}\""), " OR ")})),
        ("2,000 filters", json!({"q": lines(&|line| format!("test:*x{line}*"), " OR ")})),
        ("a slow regex", slow_regex.clone()),
        ("many lines in each hit", json!({"q": "/[a-z]/", "limit": 10_000, "max_matches": 10_000, "context": 1000})),
    ] {
        report(&daemon, name, &request);
    }
    // Each of these jobs is one line of 100 MB.
    let mut rng = fastrand::Rng::with_seed(2);
    let latin = String::from_iter(
        (0..100_000_000).map(|_| rng.choice(b"abcdefghijklmnopqrstuvwxyz ").map_or(' ', |&byte| byte.into())),
    );
    let greek = String::from_iter((0..50_000_000).map(|_| rng.char('Α'..='Ρ')));
    let last_words = latin[latin.len() - 500_000..].to_owned();
    for (job, line) in [("latin", latin), ("greek", greek + " ΩΜΈΓΑ")] {
        daemon.post(&format!("ingest?job={job}&conclusion=success"), line);
    }
    for (name, query) in [
        ("a slow regex on one long line", r"job:latin /[a-m][a-z ]{2000}[n-z]\d/".to_owned()),
        ("the same with a word boundary", r"job:greek /\b\pL{100}\d/".to_owned()),
        ("a very large regex", r"job:greek /\pL{600}\d/".to_owned()),
        ("the last words of one long line", format!("job:latin {last_words}")),
        ("the same words in any order", format!("job:latin words:\"{last_words}\"")),
        ("a phrase of common words in one long line", format!("job:latin {}", "a ".repeat(1000))),
        ("a word in a long line that is not ASCII", "job:greek ωμέγα".to_owned()),
    ] {
        report(&daemon, name, &json!({"q": query}));
    }
    // This short line is found at once, and the time runs out among the long lines before it.
    let long_lines = |letters: [&str; 6]| letters.map(|letter| letter.repeat(50_000_000) + "\n").concat();
    let log = long_lines(["α", "β", "γ", "δ", "ε", "ζ"]) + "the spring snaps\n";
    daemon.post("ingest?job=context&conclusion=success", log);
    report(&daemon, "long lines as context", &json!({"q": "job:context \"spring snaps\"", "context": 6}));
    let at_once = |request: &Value| {
        let time = || timed(|| search(&daemon, request, Duration::from_secs(600)).unwrap()).0;
        std::thread::scope(|scope| [(); 64].map(|()| scope.spawn(time)).map(|search| search.join().unwrap()))
            .into_iter()
            .fold(0.0, f64::max)
    };
    println!("the last of 64 slow regexes at once: {:+.0} ms against the timeout", at_once(&slow_regex) - TIMEOUT_MS);

    // A reindex leaves every job waiting for its diagnosis.
    (0..60).for_each(|job| _ = daemon.post(&format!("ingest?job=failed-{job}&conclusion=failure"), noise(100_000)));
    std::thread::scope(|scope| {
        let reindex = scope.spawn(|| daemon.post("reindex", ""));
        let (started, mut slowest_waiting, mut slowest_plain) = (Instant::now(), 0.0, 0.0);
        while !reindex.is_finished() {
            let waiting = scope.spawn(|| at_once(&json!({"q": "class:*"})));
            std::thread::sleep(Duration::from_millis(200));
            slowest_plain = timed(|| daemon.get("search?q=job:7")).0.max(slowest_plain);
            slowest_waiting = waiting.join().unwrap().max(slowest_waiting);
        }
        println!(
            "during a reindex of {:.0} s: searches that need diagnoses {:+.0} ms against the timeout; others at most {slowest_plain:.0} ms",
            started.elapsed().as_secs_f64(),
            slowest_waiting - TIMEOUT_MS
        );
    });
}
