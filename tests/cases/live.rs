//! Logs that are searched while they are written: appends, `--tee`, `/tail` and `--follow`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Ran, Scratch};

use crate::samples::{EXIT_1, job_log, long_log, strings};

#[test]
fn pieces_cut_anywhere_and_sent_again_give_the_log_byte_for_byte() {
    let (scratch, mut rng) = (Scratch::default(), fastrand::Rng::with_seed(8));
    let log = [long_log("é", 900_000).as_bytes(), b"\xff no newline at the end"].concat();
    let mut daemon = scratch.serve(&[]);
    let (mut stored, mut ids) = (0, Vec::new());
    while stored < log.len() {
        let (from, to) =
            (stored.saturating_sub(rng.usize(..2) * rng.usize(..9000)), log.len().min(stored + rng.usize(..5000)));
        let reply = daemon.post(&format!("streams/a?offset={from}&job=build"), &log[from..to]);
        assert_eq!(reply["offset"], to);
        ids.push(reply["id"].clone());
        stored = to;
        if rng.u8(..100) == 0 {
            drop(daemon);
            daemon = scratch.serve(&[]);
        }
    }
    ids.dedup();
    let hit = scratch.hit("is:running \"line 0000007\" \"no newline\"");
    assert_eq!(ids, [hit["id"].clone()]);
    assert!(scratch.raw_log(&hit) == log);
    assert_eq!(scratch.search("\"line 0011000\"")["hits"][0]["matches"][0]["line"], 11_001);
}

#[test]
fn an_append_that_does_not_fit_is_refused_with_the_offset() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    daemon.post("streams/a?offset=0&matrix.os=linux", "one\n");
    let refusal = |path, body: &str| {
        let (status, problem) = daemon.call(Method::POST, path, body);
        (status, problem["offset"].clone())
    };
    assert_eq!(refusal("streams/a?offset=9", "gap\n"), (409, json!(4)));
    assert_eq!(refusal("streams/a?offset=0", "two\n"), (409, json!(4)));
    assert_eq!(refusal("streams/b?offset=1", "gap\n"), (409, json!(0)));
    assert_eq!(refusal("streams/a?offset=soon", "two\n").0, 400);
    for _ in 0..2 {
        assert_eq!(daemon.post("streams/a?offset=4&end=true&conclusion=failure", "error: two\n")["ended"], true);
    }
    assert_eq!(refusal("streams/a", "three\n"), (409, json!(15)));
    scratch.expect_totals(&[("", 1), ("is:failure matrix.os:linux error:two", 1)]);
}

#[test]
fn an_idle_stream_is_unknown_and_a_whole_log_replaces_its_part() {
    let scratch = Scratch::default();
    let log = job_log("2026-03-03T14:05", "build", &format!("halfway\n{EXIT_1}"));
    scratch.serve(&[]).post("streams/a", &log[..log.find("halfway").unwrap()]);
    scratch.hit("is:running job:build");
    let _daemon = scratch.write("idle.toml", "ingest.stream_idle_time = '1s'").serve(&["--config", "idle.toml"]);
    scratch.await_total("is:unknown", 1);
    scratch.ingest(&log, &[]);
    scratch.expect_totals(&[("", 1), ("is:failure halfway", 1)]);
}

#[test]
fn tee_passes_its_input_on_and_makes_it_searchable_before_it_ends() {
    for has_daemon in [false, true] {
        let scratch = Scratch::default();
        let _daemon = has_daemon.then(|| scratch.serve(&[]));
        let mut tee =
            scratch.command(&["ingest", "-", "--tee", "--job", "make"]).stdin(Stdio::piped()).spawn().unwrap();
        let mut input = tee.stdin.take().unwrap();
        input.write_all(b"\x1b[1mcompiling\x1b[0m \xff\n").unwrap();
        scratch.await_total("compiling is:running job:make", 1);
        input.write_all(b"Finished: FAILURE").unwrap();
        drop(input);
        let ran = Ran::of(tee).expect(0).complains(&["Ingested job"]);
        assert_eq!(ran.bytes, b"\x1b[1mcompiling\x1b[0m \xff\nFinished: FAILURE");
        assert_eq!(scratch.raw_log(&scratch.hit("is:failure")), ran.bytes);
    }
}

#[test]
#[cfg(unix)]
fn tee_ends_its_job_when_it_is_told_to_stop() {
    let scratch = Scratch::default();
    let mut tee =
        scratch.command(&["ingest", "-", "--tee", "--conclusion", "running"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut input = tee.stdin.take().unwrap();
    input.write_all(b"first\n").unwrap();
    scratch.await_total("first is:running", 1);
    input.write_all(b"last words\n").unwrap();
    assert!(std::process::Command::new("sh").args(["-c", &format!("kill {}", tee.id())]).status().unwrap().success());
    Ran::of(tee).expect(0);
    scratch.hit("last words is:unknown");
}

#[test]
fn tee_keeps_the_log_that_it_cannot_store() {
    let scratch = Scratch::default();
    let url = format!("{}/elsewhere", scratch.serve(&[]).url);
    let mut command = scratch.command(&["ingest", "-", "--tee", "--url", &url]);
    let mut tee = command.env("TMPDIR", scratch.path("")).stdin(Stdio::piped()).spawn().unwrap();
    tee.stdin.take().unwrap().write_all(b"precious\n").unwrap();
    let ran = Ran::of(tee).expect(2).prints(&["precious"]);
    let kept = ran.stderr.split_once("is kept as ").unwrap().1.split(": ").next().unwrap();
    assert_eq!(std::fs::read_to_string(kept).unwrap(), "precious\n");
}

#[test]
fn tail_sends_each_new_match_once() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    daemon.post("streams/a", "jam 1\n");
    let events = BufReader::new(daemon.request(Method::GET, "tail?q=jam").send().unwrap()).lines().map(Result::unwrap);
    let mut hits = events.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data:")?).ok());
    for (stream, text, expected) in [
        ("a", "fine\njam 2\nja", &["jam 2"][..]),
        ("a", "m 3\n", &["jam 3"]),
        ("b", "jam 4\njam 5\n", &["jam 4", "jam 5"]),
    ] {
        daemon.post("streams/c", "nothing\n");
        daemon.post(&format!("streams/{stream}"), text);
        assert_eq!(strings(&hits.next().unwrap()["matches"], "text"), expected);
    }
    daemon.post("streams/a", "jam\n".repeat(250));
    let sizes: Vec<usize> = hits.take(3).map(|hit| strings(&hit["matches"], "text").len()).collect();
    assert_eq!(sizes, [100, 100, 50]);
    assert_eq!(daemon.call(Method::GET, "tail?q=jam+%7C+count", "").0, 400);
}

#[test]
fn follow_shows_jobs_as_they_come_to_match() {
    for has_daemon in [false, true] {
        let scratch = Scratch::default();
        let _daemon = has_daemon.then(|| scratch.serve(&[]));
        scratch.ingest("old", &["--job", "old", "--conclusion", "failure"]);
        let mut follow = scratch.command(&["search", "is:failure", "--follow", "-n", "1", "--json"]).spawn().unwrap();
        let lines = BufReader::new(follow.stdout.take().unwrap()).lines();
        let mut jobs = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["job"].take());
        let first = jobs.next();
        scratch.ingest("passes", &["--conclusion", "success"]);
        scratch.ingest("new", &["--job", "new", "--conclusion", "failure"]);
        let second = jobs.next();
        follow.kill().unwrap();
        follow.wait().unwrap();
        assert_eq!([first, second], [Some(json!("old")), Some(json!("new"))]);
    }
}

#[test]
fn following_as_json_lets_no_control_reach_the_terminal() {
    let scratch = Scratch::default();
    scratch.ingest("gears \u{9b}2J\u{202e} jam", &[]);
    let mut follow = scratch.command(&["search", "gears", "--follow", "-n", "1", "--json"]).spawn().unwrap();
    let line = BufReader::new(follow.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    follow.kill().unwrap();
    follow.wait().unwrap();
    assert!(line.contains(r"gears \u009b2J\u202e jam"), "{line}");
}
