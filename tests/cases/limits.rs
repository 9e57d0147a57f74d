//! Each limit at its value and just past it, in a daemon that has 1 GB of memory and two minutes of CPU time.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Daemon, Scratch, eventually};

use crate::samples::*;

const MIB: usize = 1 << 20;

fn capped(scratch: &Scratch, config: &str) -> Daemon {
    let wrapper = ["sh", "-c", r#"ulimit -d 976562 && ulimit -t 120 && exec "$0" "$@""#];
    let arguments = ["serve", "--listen", "127.0.0.1:0", "--config", "whyred.toml"];
    Daemon::start(scratch.write("whyred.toml", config).wrapped(&wrapper, &arguments).stderr(Stdio::null()))
}

#[track_caller]
fn expect_refusal((status, reply): (u16, Value), expected: u16, setting: &str) {
    assert!(
        status == expected && reply["detail"].as_str().unwrap().contains(setting),
        "{setting}: {status} {:.300}",
        reply.to_string()
    );
}

/// `body` makes one that asks for this much.
#[track_caller]
fn try_both_sides(
    daemon: &Daemon,
    path: &str,
    (setting, limit): (&str, usize),
    status: u16,
    body: impl Fn(usize) -> Vec<u8>,
) {
    expect_refusal(daemon.call(Method::POST, path, body(limit + 1)), status, setting);
    daemon.post(path, body(limit));
}

fn lines(size: usize) -> Vec<u8> {
    b"one of many lines\n".iter().copied().cycle().take(size).collect()
}

fn search(query: String) -> Vec<u8> {
    json!({"q": query, "strict": true}).to_string().into()
}

#[test]
fn the_default_limits_of_files() {
    let scratch = Scratch::default();
    let daemon = &capped(&scratch, "");
    try_both_sides(daemon, "ingest", ("ingest.max_archive_depth", 8), 422, |depth| {
        (0..depth).fold(
            lines(99),
            |inner, layer| if layer % 2 == 0 { gzipped(inner) } else { zipped(&[("inner.log", inner)]) },
        )
    });
    try_both_sides(daemon, "ingest", ("ingest.max_xml_depth", 256), 422, |depth| {
        format!("{}<testcase name='a'/>{}", "<testsuite>".repeat(depth - 1), "</testsuite>".repeat(depth - 1)).into()
    });
    try_both_sides(daemon, "ingest", ("ingest.max_report_size", 64 * MIB), 422, |size| {
        let report = "<testsuite><testcase name='b'/></testsuite>";
        gzipped(report.to_owned() + &" ".repeat(size - report.len()))
    });
    try_both_sides(daemon, "ingest", ("ingest.max_line_size", 128 * MIB), 422, |size| gzipped(vec![b'x'; size]));
    try_both_sides(daemon, "streams/long?end=true", ("ingest.max_live_line_size", 16 * MIB), 413, |size| {
        vec![b'x'; size]
    });
    expect_refusal(daemon.call(Method::POST, "streams/large", lines(64 * MIB + 1)), 413, "ingest.max_batch_size");
    for (aliases, problems) in [(10_000, 0), (10_001, 1)] {
        let id = daemon
            .post("workflows", json!({"ci.yml": format!("a: &a x\nb: [{}]", "*a, ".repeat(aliases))}).to_string())["id"]
            .clone();
        let report = daemon.post(&format!("ingest?workflows={}", id.as_str().unwrap()), "line\n");
        assert_eq!(
            report["unused_workflows"].to_string().matches("ingest.max_yaml_aliases").count(),
            problems,
            "{report}"
        );
    }
    // Only the head is sent, since the refusal comes before the body.
    let head = format!(
        "POST /api/v1/ingest HTTP/1.1\r\nhost: localhost\r\nexpect: 100-continue\r\ncontent-length: {}\r\n\r\n",
        (4u64 << 30) + 1
    );
    assert!(answer_to(connect(daemon), &head).contains("ingest.max_body_size"));
}

#[test]
fn the_limits_of_sizes_and_live_logs_can_be_set() {
    let scratch = Scratch::default();
    let daemon = &capped(
        &scratch,
        "[ingest]\nmax_body_size = '2 MiB'\nmax_batch_size = '1 MiB'\nmax_unpacked_size = '1 MiB'\nmax_live_logs = 2",
    );
    try_both_sides(daemon, "ingest", ("ingest.max_body_size", 2 * MIB), 413, lines);
    try_both_sides(daemon, "streams/one", ("ingest.max_batch_size", MIB), 413, lines);
    try_both_sides(daemon, "ingest", ("ingest.max_unpacked_size", MIB), 422, |size| gzipped(lines(size)));
    try_both_sides(daemon, "ingest", ("ingest.max_unpacked_size", MIB), 422, |size| {
        zipped(&[("a.log", lines(size / 2)), ("b.log", lines(size - size / 2))])
    });
    let bomb =
        daemon.request(Method::POST, "streams/one").header("content-encoding", "gzip").body(gzipped(lines(MIB + 1)));
    assert_eq!(bomb.send().unwrap().status(), 413);
    daemon.post("streams/two", "line\n");
    expect_refusal(daemon.call(Method::POST, "streams/three", "line\n"), 429, "ingest.max_live_logs");
    assert_eq!(
        daemon.request(Method::POST, "/es/logs/_doc").body(r#"{"message": "line"}"#).send().unwrap().status(),
        429
    );
    daemon.post("streams/two?end=true", "");
    daemon.post("streams/three", "line\n");
}

#[test]
fn the_default_limits_of_queries() {
    let scratch = Scratch::default();
    let daemon = &capped(&scratch, "");
    let long: String =
        (0..).flat_map(|number: u32| format!("word{number} ").into_bytes()).map(char::from).take(MIB).collect();
    daemon.post("ingest", long.clone());
    assert_eq!(scratch.pipe(&long, &["search", "-", "--json"]).expect(0).json()["total"], 1);
    scratch.pipe(long + "x", &["search", "-"]).expect(2).complains(&["search.max_query_size"]);
    try_both_sides(daemon, "search", ("search.max_query_depth", 32), 400, |depth| {
        search(format!("{}a OR b{}", "(".repeat(depth), ")".repeat(depth)))
    });
    try_both_sides(daemon, "search", ("search.max_terms", 2000), 400, |terms| {
        search((0..terms).map(|term| format!("line{term}\n")).collect())
    });
    try_both_sides(daemon, "search", ("search.max_regex_size", 128), 400, |count| {
        search((0..count).map(|regex| format!("/a{regex}+/ ")).collect())
    });
    expect_refusal(
        daemon.call(Method::POST, "search", search(r"/(\w{1000}){1000}/".to_owned())),
        400,
        "search.max_regex_size",
    );
    try_both_sides(daemon, "search", ("http.max_request_size", 8 * MIB), 413, |size| {
        format!("{{{}}}", " ".repeat(size - 2)).into()
    });
}

#[test]
fn the_limits_of_groups_and_time_can_be_set() {
    let scratch = Scratch::default();
    let daemon = capped(&scratch, "[search]\nmax_groups = 2\ntimeout = '0s'");
    (0..3).for_each(|number| _ = daemon.post(&format!("ingest?job={number}"), format!("line {number}\n")));
    expect_refusal(daemon.call(Method::GET, "search?q=|+count+by+job", ""), 400, "search.max_groups");
    for query in ["-job:0+|+count+by+job", "|+count+by+job+|+limit+2"] {
        assert_eq!(list(&daemon.get(&format!("search?q={query}"))["groups"]).len(), 2);
    }
    assert!(daemon.get("search?q=line")["warnings"][0].as_str().unwrap().contains("search.timeout"));
    expect_refusal(daemon.call(Method::POST, "delete", json!({"q": "line"}).to_string()), 400, "search.timeout");
}

fn connect(daemon: &Daemon) -> TcpStream {
    TcpStream::connect(daemon.url.trim_start_matches("http://")).unwrap()
}

/// All that comes until the daemon hangs up.
fn answer_to(mut connection: TcpStream, request: &str) -> String {
    let mut answer = String::new();
    _ = connection.write_all(request.as_bytes()).and_then(|()| connection.read_to_string(&mut answer));
    answer
}

#[test]
fn the_limits_of_connections_followers_and_rate_can_be_set() {
    let scratch = Scratch::default();
    let health = "GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n";
    let daemon = capped(&scratch, "[http]\nmax_connections = 2");
    let [first, _second] = [connect(&daemon), connect(&daemon)];
    assert!(answer_to(connect(&daemon), health).contains("http.max_connections"));
    assert!(answer_to(first, health).starts_with("HTTP/1.1 200"));
    eventually("a free connection", || answer_to(connect(&daemon), health).starts_with("HTTP/1.1 200"));
    drop(daemon);

    let daemon = capped(&scratch, "[http]\nmax_followers = 1\nidle_timeout = '2s'");
    let follow = || daemon.request(Method::GET, "tail").send().unwrap();
    let following = follow();
    expect_refusal(daemon.call(Method::GET, "tail", ""), 429, "http.max_followers");
    drop(following);
    eventually("a free place", || follow().status() == 200);
    assert!(!answer_to(connect(&daemon), "GET /healthz HTTP/1.1\r\nhost").contains("200"));
    let stalled = "POST /api/v1/ingest HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\nhalf";
    assert!(answer_to(connect(&daemon), stalled).contains("http.idle_timeout"));
    drop(daemon);

    let daemon = capped(&scratch, "[http]\nmax_requests_per_second = 3");
    (0..3).for_each(|_| _ = daemon.get("/healthz"));
    let refusal = (0..1000).map(|_| daemon.call(Method::GET, "/healthz", "")).find(|(status, _)| *status != 200);
    expect_refusal(refusal.unwrap(), 429, "http.max_requests_per_second");
    scratch.run(&["status"]).expect(0);
}
