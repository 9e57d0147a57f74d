//! Bad input is named with its cause, and leaves nothing behind.

use reqwest::Method;
use whyred_tests::Scratch;

use crate::samples::*;

const START: &str = "2026-03-03T14:05";

/// Each file's name, its content, and what must be said of it.
fn bad_files() -> Vec<(&'static str, Vec<u8>, &'static str)> {
    let archive = zipped(
        &[archived(0, START, "lost", "half"), archived(1, "2026-03-03T14:07", "lost too", "corrupted")].concat(),
    );
    let mut flipped = archive.clone();
    flipped[archive.windows(9).position(|bytes| bytes == b"corrupted").unwrap()] ^= 1;
    let long = gzipped(long_log("half", 9 << 20));
    let zstd = zstd::encode_all(long_log("half", 1 << 20).as_bytes(), 1).unwrap();
    let nested = (0..12).fold(b"half".to_vec(), |inner, _| zipped(&[("inner", inner)]));
    vec![
        ("cut.zip", archive[..archive.len() / 2].to_vec(), "zip is truncated"),
        ("flipped.zip", flipped, "lost too"),
        ("cut.log.gz", long[..long.len() - 100].to_vec(), "gzip data is truncated"),
        ("cut.log.zst", zstd[..zstd.len() - 10].to_vec(), "zstd data is truncated"),
        ("nested.zip", nested, "packed more than"),
        ("program", noise(5000), "binary"),
        ("empty.log", Vec::new(), "empty"),
    ]
}

#[test]
fn a_bad_file_is_named_and_the_others_go_in() {
    for has_daemon in [false, true] {
        let scratch = Scratch::default();
        let _daemon = has_daemon.then(|| scratch.serve(&[]));
        let mut arguments = vec!["ingest", "missing.log"];
        for (name, content, _) in bad_files() {
            scratch.write(name, content);
            arguments.push(name);
        }
        scratch.write("good.log", "whole").write("folder/good.log", "whole too").write("folder/bad.log", noise(5000));
        let ran = scratch.run(&[&arguments[..], &["good.log", "folder"]].concat()).expect(2);
        let causes = bad_files().into_iter().map(|(name, _, cause)| (name, cause));
        for (name, cause) in causes.chain([("missing.log", "No such file"), ("folder/bad.log", "binary")]) {
            assert!(
                ran.stderr.lines().any(|line| line.starts_with(&format!("error: {name}")) && line.contains(cause)),
                "{name}: {}",
                ran.stderr
            );
        }
        scratch.expect_totals(&[("", 2), ("whole", 2), ("half", 0)]);
    }
}

#[test]
fn a_bad_upload_stores_nothing() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    let partly_good = zipped(&[("good.log", b"half".to_vec()), ("bad.gz", gzipped("x")[..12].to_vec())]);
    let others = [("", partly_good, "bad.gz"), ("", zipped(&[("a.md", "x")]), "no logs")];
    for (_, content, cause) in bad_files().into_iter().chain(others) {
        let (status, problem) = daemon.call(Method::POST, "ingest", content);
        assert!(status == 422 && problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    let status = daemon.get("status");
    assert_eq!([&status["jobs"], &status["segments"], &status["pending_writes"]], [0, 0, 0]);
}

#[test]
fn a_bad_request_is_told_what_to_change() {
    let scratch = Scratch::default();
    let page_job = scratch.ingest(PAGE_PLAIN, &[])["files"][0]["jobs"][0]["id"].as_str().unwrap().to_owned();
    scratch.write("small.toml", "[ingest]\nmax_body_size = '2 kB'");
    let daemon = scratch.serve(&["--config", "small.toml"]);
    let large = "x".repeat(3000);
    for (request, body, status, advice) in [
        ("GET search?q=is:purple", "", 400, "failure"),
        ("GET search?limit=many", "", 400, "limit"),
        ("GET search?qq=x", "", 400, "`qq`"),
        ("GET search?cursor=x", "", 400, "`next`"),
        ("GET search?context=99999", "", 400, "at most"),
        ("POST search", "{\"q\": 5}", 400, "q: invalid type"),
        ("POST ingest?rpeo=x", "log", 400, "rpeo"),
        ("POST ingest?attempt=0", "log", 400, "attempt"),
        ("POST ingest?time=01/02/2026", "log", 400, "2024-11-14"),
        ("POST ingest?job=a%0Ab", "log", 400, "one line"),
        ("POST ingest?job=one", PAGE_PLAIN, 422, "6 jobs"),
        ("POST ingest", &large, 413, "max_body_size"),
        ("PUT saved/x", "{\"qeury\": \"a\"}", 400, "qeury"),
        ("GET jobs/nope", "", 404, "nope"),
        ("GET jobs/%FF", "", 400, "UTF-8"),
        (&format!("GET jobs/{page_job}/log"), "", 404, "no log"),
        (&format!("GET jobs/{page_job}/log?from=0"), "", 400, "from 1"),
        ("GET runs/nope", "", 404, "the id that a search shows"),
        ("GET fields/colour/values", "", 404, "/fields"),
        ("GET nowhere", "", 404, "openapi.json"),
        ("DELETE status", "", 405, "DELETE"),
    ] {
        let (method, path) = request.split_once(' ').unwrap();
        let (actual, problem) = daemon.call(method.parse().unwrap(), path, body);
        assert!(actual == status && problem["detail"].as_str().unwrap().contains(advice), "{request}: {problem}");
    }
}

#[test]
fn bad_flags_and_folders_are_named() {
    let scratch = Scratch::default();
    scratch.write("a.log", "x").write("docs/README.md", "x");
    for (arguments, advice) in [
        (&["ingest", "a.log", "--matrix", "linux"][..], "KEY=VALUE"),
        (&["ingest", "a.log", "--conclusion", "purple"], "--conclusion"),
        (&["ingest", "docs"], "docs: it holds no logs"),
        (&["status", "--data", "a.log"], "data folder a.log"),
        (&["status", "--data", "x", "--url", "y"], "one of them"),
        (&["log", "nope"], "no job `nope`"),
    ] {
        scratch.run(arguments).expect(2).complains(&[advice]);
    }
}

#[test]
fn mangled_files_never_crash_a_reader() {
    let archive = zipped(&archived(0, START, "a (b)", EXIT_1));
    let (log, rows) = (job_log(START, "a (b, c)", EXIT_1), gh_rows(START, "a", EXIT_1));
    let samples =
        [PAGE_PLAIN.as_bytes(), PAGE_TABLE.as_bytes(), GH_VIEW.as_bytes(), log.as_bytes(), rows.as_bytes(), &archive];
    let mut rng = fastrand::Rng::with_seed(13);
    let scratch = Scratch::default();
    for index in 0..3000 {
        let mut pieces: Vec<&[u8]> = rng.choice(samples).unwrap().split_inclusive(|&byte| byte == b'\n').collect();
        for _ in 0..rng.usize(1..8) {
            let (one, other) = (rng.usize(..pieces.len()), rng.usize(..pieces.len()));
            match rng.u8(..5) {
                0 => pieces.swap(one, other),
                1 => pieces[one] = pieces[other],
                2 => pieces[one] = &pieces[one][..rng.usize(..=pieces[one].len())],
                3 => pieces[one] = &pieces[one][rng.usize(..=pieces[one].len())..],
                _ => pieces.truncate(one.max(other) + 1),
            }
        }
        scratch.write(&format!("mangled/{index}.log"), pieces.concat());
    }
    let ran = scratch.run(&["ingest", "--json", "mangled"]).expect(2);
    assert!(!ran.stderr.contains("panicked") && ran.json()["jobs"].as_u64().unwrap() > 1000);
    scratch.run(&["search", "-n", "10000", "-C", "1", "e"]).expect(0);
}

#[cfg(unix)]
#[test]
fn a_special_file_that_cannot_be_opened_does_not_stop_the_others() {
    let scratch = Scratch::default();
    let _socket = std::os::unix::net::UnixListener::bind(scratch.path("socket")).unwrap();
    scratch.write("good.log", "whole").run(&["ingest", "socket", "good.log"]).expect(2).complains(&["error: socket: "]);
    scratch.expect_totals(&[("whole", 1)]);
}
