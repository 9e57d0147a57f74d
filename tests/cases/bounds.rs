//! Large, stalled and slow requests stay within their bounds. The benchmarks `senders` and `deadlines` give the figures.

use std::io::{BufWriter, Write};
use std::net::TcpStream;
use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use whyred_tests::{Ran, Scratch};

use crate::samples::gzipped;

#[test]
fn small_gzipped_bodies_that_unpack_to_much_take_turns() {
    let scratch = Scratch::embedded();
    let daemon = scratch.serve(&[]);
    let numbers = "0,".repeat(8 << 20);
    let documents =
        format!("{{\"create\":{{}}}}\n{{\"message\":\"jam\",\"job\":\"build\",\"numbers\":[{numbers}0]}}\n");
    let records = format!(r#"{{"resourceLogs":[{{"scopeLogs":[{{"logRecords":[{}{{}}]}}]}}]}}"#, "{},".repeat(1 << 20));
    std::thread::scope(|scope| {
        for (path, body) in [("/es/_bulk", gzipped(documents)), ("/v1/logs", gzipped(records))] {
            for _ in 0..8 {
                let request = daemon.request(Method::POST, path).header("content-encoding", "gzip").body(body.clone());
                scope.spawn(|| assert_eq!(request.send().unwrap().status(), 200));
            }
        }
    });
    assert_eq!(scratch.raw_log(&scratch.hit("job:build")), "jam\n".repeat(8).as_bytes());
    // Each of these bodies once took more than this by itself.
    assert!(daemon.memory("VmHWM") < 250.0, "{} MB", daemon.memory("VmHWM"));
}

#[test]
fn stalled_senders_hold_up_no_other() {
    let scratch = Scratch::default();
    let daemon = scratch.serve_with("[http]\nidle_timeout = '1h'");
    let stall = |path: &&str| {
        let mut sender = TcpStream::connect(daemon.url.trim_start_matches("http://")).unwrap();
        let head = "Host: localhost\r\nContent-Encoding: gzip\r\nContent-Length: 4194304\r\nExpect: 100-continue";
        write!(sender, "POST {path} HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
        // The daemon asks for the body once it has begun to work on the request.
        sender.set_read_timeout(Some(Duration::from_secs(60))).and_then(|()| sender.peek(&mut [0])).unwrap();
        sender.write_all(b"\x1f\x8b\x08").map(|()| sender).unwrap()
    };
    let _stalled =
        Vec::from_iter(["/es/_bulk", "/v1/logs", "/api/v1/streams/stalled"].iter().cycle().take(150).map(stall));
    assert_eq!(daemon.post("streams/live", "a line\n")["offset"], 7);
    assert_eq!(daemon.post("/es/_bulk", "{\"create\":{}}\n{\"message\":\"another\"}\n")["errors"], false);
}

#[test]
fn a_long_paste_is_answered_on_reports_with_many_failures() {
    let scratch = Scratch::embedded();
    let daemon = scratch.serve(&[]);
    for report in 0..20 {
        let case = |test| {
            format!("<testcase name='t{test}'><failure message='gear {report} jams at tooth {test}'/></testcase>")
        };
        daemon.post(
            &format!("ingest?job={report}"),
            format!("<testsuite>{}</testsuite>", String::from_iter((0..5000).map(case))),
        );
    }
    let paste = String::from_iter((0..2000).map(|line| format!("spring {line} has no tension\n")));
    let reply = daemon.post("search", json!({"q": paste}).to_string());
    assert_eq!((&reply["total"], &reply["partial"]), (&json!(0), &json!(false)));
}

#[test]
fn a_slow_regex_is_stopped_within_one_long_line() {
    let (scratch, mut rng) = (Scratch::embedded(), fastrand::Rng::with_seed(1));
    let daemon = scratch.serve_with("[search]\ntimeout = '1s'");
    let line = String::from_iter((0..4 << 20).map(|_| rng.alphabetic()));
    daemon.post("ingest?job=minified", format!("{line} gear 12\n"));
    // To its end, this search would take many minutes.
    let slow = json!({"q": r"/[a-m][a-z]{5000}[n-z]\d/"}).to_string();
    let reply = daemon.request(Method::POST, "search").body(slow).timeout(Duration::from_secs(60)).send().unwrap();
    assert_eq!(reply.json::<serde_json::Value>().unwrap()["partial"], true);
    drop(daemon);
    let found = scratch.hit(r"/\bgear \d+/")["matches"][0].take();
    let [start, end] = [0, 1].map(|side| found["ranges"][0][side].as_u64().unwrap() as usize);
    assert_eq!(&found["text"].as_str().unwrap()[start..end], "gear 12");
}

#[test]
fn explain_needs_less_memory_than_its_log_has_bytes() {
    let scratch = Scratch::embedded();
    let mut log = BufWriter::new(std::fs::File::create(scratch.path("huge.log")).unwrap());
    let padding = "o".repeat(1500);
    (0..300_000).for_each(|line| writeln!(log, "compiling gear {line} {padding}").unwrap());
    writeln!(log, "src/gear.c:22:9: error: 'teeth' undeclared").and_then(|()| log.flush()).unwrap();
    let mut explain = scratch.wrapped(&["sh", "-c", "ulimit -d 300000; exec \"$@\"", "sh"], &["explain", "huge.log"]);
    // Each thread reserves memory too.
    Ran::of(explain.env("RAYON_NUM_THREADS", "2").spawn().unwrap()).expect(0).prints(&["'teeth' undeclared", "300001"]);
}
