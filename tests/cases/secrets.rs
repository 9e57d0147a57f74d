//! Secrets are masked on every way in. Their shapes are tested beside the code.

use std::process::Stdio;

use reqwest::Method;
use serde_json::json;
use whyred_tests::{Daemon, Scratch};

use crate::samples::*;
use crate::traces::{bulky, files_with};

const CORE: &str = "q7Zr2Xw9Lm4Tb8Vn1Ks6Hd3Pj5Yc0Fg2Ra7U";

fn token() -> String {
    format!("ghp_{CORE}")
}

fn stars(length: usize) -> String {
    "*".repeat(length)
}

#[test]
fn no_way_in_stores_a_secret() {
    let (scratch, token) = (Scratch::default(), token());
    let line = format!("error: login with {token} failed");
    scratch
        .write("watched/build.log", format!("{line}\n"))
        .write("whyred.toml", "[secrets]\npatterns = ['PIN=(?<secret>\\d+)']");
    let daemon = scratch.serve(&["--watch", "watched", "--config", "whyred.toml"]);
    let junit = format!("<testsuite><testcase name='{token}'><failure message='{line}'/></testcase></testsuite>");
    let log = job_log("2026-03-03T14:05", "build", &format!("##[error]{line}\nPIN=90210417\nlast\n{EXIT_1}"));
    for body in [
        log.clone().into_bytes(),
        saved_on_windows(&line),
        gzipped(gh_rows("2026-03-04T14:05", "rows", &line)),
        junit.into(),
        zipped(&[(format!("{token}.log"), "fine\n")]),
    ] {
        daemon.post("ingest", body);
    }
    daemon.post(&format!("ingest?job=given&label.key={token}&link=https://me:{CORE}@example.com/"), "given\n");
    daemon.post("workflows", json!({"ci.yml": format!("env: {{KEY: {token}}}")}).to_string());
    daemon.post(&format!("streams/one?branch={token}"), line.clone());
    daemon.post("/es/_bulk", format!("{{\"index\":{{}}}}\n{}\n", json!({"message": line, "job": "shipped"})));
    scratch.await_total("login with", 7);
    assert_ne!(files_with(&scratch, "login with"), [""; 0]);
    assert_eq!([CORE, "90210417"].map(|secret| files_with(&scratch, secret)).concat(), [""; 0]);
    let masked = log.replace(CORE, &stars(36)).replace("90210417", &stars(8));
    assert_eq!(scratch.raw_log(&scratch.hit("PIN=")), masked.as_bytes());
    scratch.run(&["search", &token]).expect(1).complains(&["those are masked"]);
    let explained = scratch.pipe(&log, &["explain", "-"]).expect(0).prints(&["login with ghp_***"]);
    assert!(!explained.stdout.contains(CORE));
}

#[test]
fn a_secret_is_masked_wherever_a_stream_breaks_off_in_it() {
    let scratch = Scratch::default();
    let key = format!("-----BEGIN PRIVATE KEY-----\n{CORE}{}\n-----END PRIVATE KEY-----\n", &CORE[..28]);
    let log = format!("push {} done\n{key}", token());
    let masked = log.replace(CORE, &stars(36)).replace(&CORE[..28], &stars(28));
    let mut daemon = scratch.serve(&[]);
    let cuts = Vec::from_iter((1..log.len()).step_by(3));
    for is_restarted in [false, true] {
        let path = |cut: usize, rest: &str| format!("streams/{is_restarted}-{cut}?job={is_restarted}-{cut}&{rest}");
        cuts.iter().for_each(|&cut| _ = daemon.post(&path(cut, "offset=0"), &log[..cut]));
        if is_restarted {
            drop(daemon);
            daemon = scratch.serve(&[]);
        }
        for &cut in &cuts {
            daemon.post(&path(cut, &format!("offset={cut}")), &log[cut..]);
            let id = daemon.post(&path(cut, "offset=0&end=true"), log.clone())["id"].clone();
            let stored =
                daemon.request(Method::GET, &format!("jobs/{}/log?raw=true", id.as_str().unwrap())).send().unwrap();
            assert_eq!(stored.text().unwrap(), masked, "{is_restarted}, at {cut}");
        }
    }
    assert_eq!([&CORE[..12], &CORE[14..26], &CORE[24..]].map(|part| files_with(&scratch, part)).concat(), [""; 0]);
}

#[test]
fn a_key_is_masked_across_chunks() {
    let scratch = Scratch::default();
    let key =
        format!("-----BEGIN PRIVATE KEY-----\n{}-----END PRIVATE KEY-----", format!("{CORE}{CORE}\n").repeat(4000));
    let log = bulky(&key, (4 << 20) - 100_000);
    scratch.ingest(&log, &[]);
    assert!(scratch.raw_log(&scratch.hit("")) == log.replace(CORE, &stars(36)).as_bytes());
}

#[test]
fn whyreds_own_secrets_are_in_no_log_error_or_file() {
    let scratch = Scratch::default();
    let token = scratch.run(&["token", "create", "--scope", "admin"]).expect(0).stdout.trim().to_owned();
    let mut command = scratch.command(&["serve", "--listen", "127.0.0.1:0", "--log-level", "debug"]);
    let daemon = Daemon::start(command.stderr(Stdio::from(std::fs::File::create(scratch.path("log")).unwrap())));
    let mut said = String::new();
    for path in [
        "status",
        "tokens",
        "/metrics",
        "/status",
        "jobs/TOKEN",
        "/TOKEN",
        "status?token=TOKEN",
        "search?q=since:TOKEN&strict=true",
    ] {
        for sent in [token.clone(), token.clone() + "0"] {
            let request = daemon
                .request(Method::GET, &path.replace("TOKEN", &sent))
                .bearer_auth(&sent)
                .header("x-request-id", &sent);
            let response = request.send().unwrap();
            said += &format!("{:?}", response.headers().clone());
            said += &response.text().unwrap();
        }
    }
    said += &scratch.run(&["token", "revoke", &token]).expect(0).stdout;
    said += &std::fs::read_to_string(scratch.path("log")).unwrap();
    for line in ["token = 'hunter2", "webhook_secret: hunter2", "tokn_url = 'hunter2'"] {
        said += &scratch
            .write("bad.toml", format!("[[github]]\n{line}"))
            .run(&["status", "--config", "bad.toml"])
            .expect(2)
            .complains(&["line 2"])
            .stderr;
    }
    assert!(said.contains("answered") && !said.contains(&token[16..]) && !said.contains("hunter2"), "{said}");
    assert_eq!(files_with(&scratch, &token[16..]), [""; 0]);
}

#[test]
fn keys_headers_and_addresses_are_masked_even_where_colours_break_them_up() {
    let scratch = Scratch::default();
    let (head, tail) = CORE.split_at(12);
    let lines = [
        format!("> Authorization: Bearer {CORE}"),
        format!("git -c http.extraheader=\"AUTHORIZATION: basic {CORE}==\" fetch"),
        format!("using sk-proj-{CORE}, sk_live_{CORE}, hf_{CORE} and AIza{CORE}"),
        format!("GET https://logs.example/a?sv=2024&sig={CORE}%3D"),
        format!("cloning https://{CORE}@example.com/a.git and https://deploy:a/{CORE}@example.com/b.git"),
        format!("gh\x1b[31mp_{head}\x1b[0m{tail}"),
    ];
    scratch.ingest(lines.join("\n"), &[]);
    scratch.expect_totals(&[(tail, 0), (head, 0), ("Authorization: Bearer ****", 1), ("@example.com/b.git", 1)]);
    assert_eq!(scratch.raw_log(&scratch.hit("")).len(), lines.join("\n").len());
}
