//! Metrics, request ids and the daemon's log.

use std::io::Write;
use std::net::TcpStream;

use reqwest::Method;
use serde_json::Value;
use whyred_tests::{Daemon, Scratch, eventually};

use crate::samples::*;

fn metric(daemon: &Daemon, name: &str) -> Option<u64> {
    let text = daemon.request(Method::GET, "/metrics").send().unwrap().text().unwrap();
    text.lines().find_map(|line| line.strip_prefix("whyred_")?.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

#[test]
fn requests_are_counted_and_traced_under_their_ids() {
    let scratch = Scratch::default();
    let mut command = scratch.command(&["serve", "--listen", "127.0.0.1:0", "--log-format", "json"]);
    let daemon = Daemon::start(command.stderr(std::fs::File::create(scratch.path("log")).unwrap()));
    let made = daemon.request(Method::POST, "ingest?conclusion=failure").body("one\n").send().unwrap().headers()["x-request-id"].clone();
    let given =
        daemon.request(Method::POST, "ingest").header("x-request-id", "from-a-proxy").body("two\n").send().unwrap();
    assert_eq!(given.headers()["x-request-id"], "from-a-proxy");
    let log = std::fs::read_to_string(scratch.path("log")).unwrap();
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let ids: Vec<&Value> = events
        .iter()
        .filter(|event| event["fields"]["message"] == "ingested")
        .map(|event| &event["span"]["id"])
        .collect();
    assert_eq!(ids, [made.to_str().unwrap(), "from-a-proxy"]);
    daemon.call(Method::GET, "jobs/none", "");
    for (name, value) in [
        (r#"http_requests_total{route="/api/v1/ingest",status="200"}"#, 2),
        (r#"http_requests_total{route="/api/v1/jobs/{id}",status="404"}"#, 1),
        (r#"http_request_duration_seconds_count{route="/api/v1/ingest"}"#, 2),
        (r#"jobs{conclusion="failure"}"#, 1),
        ("disk_full", 0),
    ] {
        assert_eq!(metric(&daemon, name), Some(value), "{name}");
    }
}

#[test]
fn a_search_stops_when_its_client_leaves() {
    let scratch = Scratch::default();
    let daemon = scratch.serve_with("[search]\ntimeout = '1h'\nmax_regex_size = '1 GiB'");
    let mut rng = fastrand::Rng::with_seed(2);
    daemon.post(
        "ingest",
        (0..24 << 20).map(|place| if place % 200 == 0 { b'\n' } else { b'a' + rng.u8(..2) }).collect::<Vec<u8>>(),
    );
    // Each of these takes seconds, since no automaton can keep its states.
    let query =
        (0..900).map(|number| format!("/a[ab]{{{}}}[c-d{number}]/", 60 + number % 50)).collect::<Vec<_>>().join(" OR ");
    let body = serde_json::json!({"q": query}).to_string();
    let mut connection = TcpStream::connect(daemon.url.trim_start_matches("http://")).unwrap();
    write!(
        connection,
        "POST /api/v1/search HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    eventually("the search's start", || metric(&daemon, "http_requests_working") == Some(1));
    drop(connection);
    eventually("its end", || metric(&daemon, "http_requests_working") == Some(0));
    assert_eq!(metric(&daemon, "http_requests_abandoned_total"), Some(1));
}

#[test]
fn no_command_lets_an_escape_through() {
    let scratch = Scratch::default();
    let hostile = "error: jam \x1bc \x1b]0;title\x07 \u{9b}2J \x7f \u{202e} end";
    scratch.ingest(job_log("2026-03-03T14:05", hostile, &format!("{hostile}\n{EXIT_1}")), &[]);
    scratch.run(&["saved", "add", "jams", "jam", "--description", hostile]).expect(0);
    let id = scratch.hit("jam")["id"].as_str().unwrap().to_owned();
    let commands: [&[&str]; 8] = [
        &["search", "jam"],
        &["search", "| count by job"],
        &["log", &id],
        &["explain", "--id", &id],
        &["failures"],
        &["saved", "list"],
        &["delete", "jam", "--dry-run"],
        &["search", "job:jamm"],
    ];
    let forms = commands.iter().flat_map(|command| [command.to_vec(), [command, &["--json"][..]].concat()]);
    for arguments in forms.chain(["csv", "jsonl"].map(|format| vec!["search", "--format", format])) {
        let ran = scratch.run(&arguments);
        let text = ran.stdout + &ran.stderr;
        assert!(
            text.contains("jam") && !text.contains(['\x1b', '\x07', '\u{9b}', '\x7f', '\u{202e}']),
            "{arguments:?}: {text:?}"
        );
    }
}
