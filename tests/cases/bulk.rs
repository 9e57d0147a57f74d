//! Loading old builds in bulk: manifests, patterns, durations, tar, xz and bzip2. Also the end of a log.

use reqwest::Method;
use serde_json::{Value, json};
use tar::{EntryType, Header};
use whyred_tests::{Ran, Scratch};

use crate::access::create_token;
use crate::samples::*;

/// Reads a file that the real `xz`, `bzip2` or `tar` wrote. `first` holds the line `the gears turn`, `long` holds
/// 20,000 lines of `the gears jam`, and `logs.tar` holds `logs/build.log`.
fn packed(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/fixtures/packed/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Builds a tar of files, followed by links that each have a kind, a path and a target.
fn tarred(files: &[(impl AsRef<str>, impl AsRef<[u8]>)], links: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    let header = |kind, size: usize| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size as u64);
        header
    };
    for (path, content) in files {
        let content = content.as_ref();
        tar.append_data(&mut header(EntryType::Regular, content.len()), path.as_ref(), content).unwrap();
    }
    for &(kind, path, target) in links {
        tar.append_link(&mut header(kind, 0), path, target).unwrap();
    }
    tar.into_inner().unwrap()
}

/// Runs a test on a data folder, and again through a daemon.
fn locally_and_through_a_daemon(test: impl Fn(&Scratch)) {
    test(&Scratch::default());
    let scratch = Scratch::default();
    let _daemon = scratch.serve(&[]);
    test(&scratch);
}

fn jsonl(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn load(scratch: &Scratch, manifest: impl AsRef<[u8]>, flags: &[&str]) -> Ran {
    scratch.write("old/builds.jsonl", manifest);
    scratch.run(&[&["ingest", "--manifest", "old/builds.jsonl", "--json"], flags].concat())
}

#[test]
fn a_manifest_gives_each_file_its_fields() {
    locally_and_through_a_daemon(|scratch| {
        scratch.write("old/a.log", "alpha\n").write("old/b.gz", gzipped("beta\n")).write("old/c/c.log", "gamma\n");
        let manifest = r#"{"path": "a.log", "run": 7.0, "job": "unit", "matrix.python": 3.10, "duration": 89.6, "branch": null}
            {"path": "b.gz", "run": "8", "branch": "next", "matrix": {"os": "mac"}, "label": {"slow": true}, "name": "b"}
            {"path": "c", "repo": "acme/other", "branch": "", "duration": "1h"}"#;
        let flags = ["--repo", "acme/app", "--branch", "main", "--matrix", "os=linux"];
        let report = load(scratch, manifest, &flags).expect(0).json();
        assert_eq!(strings(&report["files"], "name"), ["old/a.log", "b", "old/c/c.log"]);
        scratch.expect_totals(&[
            ("alpha repo:acme/app run:7 job:unit branch:main matrix.os:linux matrix.python:3.10 duration:90", 1),
            ("beta repo:acme/app run:8 branch:next matrix.os:mac label.slow:true", 1),
            ("gamma repo:acme/other branch:main duration:1h", 1),
        ]);
        let again = load(scratch, manifest, &flags).expect(0).json();
        assert_eq!((&again["jobs"], &again["unchanged"]), (&json!(3), &json!(3)));
    });
}

#[test]
fn only_rows_of_one_job_become_its_steps() {
    locally_and_through_a_daemon(|scratch| {
        for name in ["configure", "build", "mac", "branch", "retry", "loose", "stray"] {
            scratch.write(&format!("old/{name}.log"), format!("{name} output"));
        }
        let manifest = jsonl(&[
            json!({"path": "configure.log", "run": 7, "job": "build", "branch": "main"}),
            json!({"path": "mac.log", "run": 7, "job": "build", "matrix.os": "mac"}),
            json!({"path": "retry.log", "run": 7, "job": "build", "attempt": 2}),
            json!({"path": "build.log", "run": "7", "job": "build", "conclusion": "failure"}),
            json!({"path": "build.log", "run": "7", "job": "build"}),
            json!({"path": "branch.log", "run": 7, "job": "build", "branch": "next"}),
            json!({"path": "loose.log", "run": 7}),
            json!({"path": "stray.log", "run": 7}),
        ]);
        assert_eq!(load(scratch, &manifest, &["--repo", "acme/app"]).expect(0).json()["added"], 6);
        let joined = scratch.hit("branch:main is:failure");
        assert_eq!(scratch.raw_log(&joined), b"configure output\nbuild output");
        assert_eq!(load(scratch, &manifest, &["--repo", "acme/app"]).expect(0).json()["unchanged"], 6);

        let first = json!({"path": "configure.log", "run": 8, "job": "build"});
        let other_branch = json!({"path": "branch.log", "run": 8, "job": "build", "branch": "next"});
        assert_eq!(load(scratch, jsonl(&[first, other_branch]), &["--branch", "main"]).expect(0).json()["added"], 2);
    });
}

#[test]
fn a_bad_row_is_named_by_its_line_and_the_others_go_in() {
    let bad_rows = [
        (r#"{"path": "a.log", "run": "#, "not valid JSON"),
        ("a.log,7", "must be a JSON object"),
        (r#"{"run": 1}"#, "no `path`"),
        (r#"{"path": "gone.log"}"#, "gone.log"),
        (r#"{"path": "old\build.log"}"#, "write a backslash as"),
        (r#"{"path": "a.log", "colour": "red"}"#, "colour: there is no such field"),
        (r#"{"path": "a.log", "duration": "soon"}"#, "`soon` is not a duration"),
        (r#"{"path": "a.log", "job": ["x"]}"#, "job: a value must be"),
        (r#"{"path": "a.log", "run": 1, "Run": 2}"#, "given twice"),
        (r#"{"path": "a.log", "workflows": "0123"}"#, "no files have this id"),
        (r#"{"path": "noise.log", "run": 1, "job": "unit"}"#, "noise.log: it is binary"),
    ];
    locally_and_through_a_daemon(|scratch| {
        scratch.write("old/a.log", "alpha\n").write("old/b.log", "beta\n").write("old/noise.log", noise(999));
        let bad = bad_rows.map(|(row, _)| row).join("\n");
        let manifest =
            format!("{{\"path\": \"a.log\", \"run\": 1, \"job\": \"unit\"}}\n\n{bad}\n{{\"path\": \"b.log\"}}");
        let ran = load(scratch, manifest, &[]).expect(2);
        assert_eq!(ran.stderr.lines().count(), bad_rows.len(), "{}", ran.stderr);
        for (line, (_, cause)) in (3..).zip(bad_rows) {
            let start = format!("error: old/builds.jsonl, line {line}: ");
            let is_named = ran.stderr.lines().any(|error| error.starts_with(&start) && error.contains(cause));
            assert!(is_named, "line {line}: {}", ran.stderr);
        }
        scratch.expect_totals(&[("", 2), ("alpha job:unit", 1), ("beta", 1)]);
    });
}

#[test]
fn a_manifest_is_read_as_people_save_it() {
    let scratch = Scratch::default();
    scratch.write("old/logs/a.log", "alpha\n");
    let clean = "{\"path\": \"logs/a.log\", \"job\": \"tëst\", \"matrix.os\": \"mac\"}\n";
    load(&scratch, clean, &[]).expect(0);
    let typed = "\u{feff}\r\n{\" PATH\": \"logs\\\\a.log\", \"Job\": \"tëst \", \"Matrix\": \"os=mac\"}\r\n \r\n";
    for saved in [saved_on_windows(clean), typed.into()] {
        assert_eq!(load(&scratch, saved, &[]).expect(0).json()["unchanged"], 1);
    }
    let latin_1: Vec<u8> = clean.chars().map(|letter| letter as u8).collect();
    load(&scratch, latin_1, &[]).expect(2).complains(&["line 1: it is not valid UTF-8"]);
    load(&scratch, &saved_on_windows(clean)[2..], &[]).expect(2).complains(&["without a byte order mark"]);
    load(&scratch, format!("[\n{clean}]"), &[]).expect(2).complains(&["is a JSON array"]);
    load(&scratch, "\n", &[]).expect(2).complains(&["has no rows"]);
}

#[test]
fn a_daemon_takes_many_rows_in_one_request_within_the_limits_of_the_sender() {
    let scratch = Scratch::default();
    let daemon = scratch.serve_with("[ingest]\nmax_body_size = '20 KB'\n");
    scratch.write("old/a.log", "alpha\n").write("old/large.log", "gear\n".repeat(5000));
    let workflow = "jobs:\n  unit:\n    strategy:\n      matrix:\n        os: [mac]\n";
    let workflows = daemon.post("workflows", json!({"ci.yml": workflow}).to_string());
    let mut rows = Vec::from_iter((1..=30).map(|run| json!({"path": "a.log", "repo": "acme/app", "run": run})));
    rows[0]["job"] = json!("unit (mac)");
    rows[0]["workflows"] = workflows["id"].clone();
    rows[1]["job"] = json!("unit (mac)");
    load(&scratch, jsonl(&rows), &["--url", &daemon.url]).expect(0);
    scratch.expect_totals(&[("", 30), ("matrix.os:mac", 1)]);
    let metrics = daemon.request(Method::GET, "/metrics").send().unwrap().text().unwrap();
    let is_upload_count = |line: &&str| line.contains("/internal/files") && line.contains("_count");
    assert!(metrics.lines().find(is_upload_count).is_some_and(|line| line.ends_with(" 1")), "{metrics}");

    let token = create_token(&scratch, &["--scope", "ingest", "--repo", "acme/*"]);
    let manifest = jsonl(&[
        json!({"path": "a.log", "repo": "secret/lab"}),
        json!({"path": "a.log", "repo": "acme/app", "run": 31}),
        json!({"path": "large.log", "repo": "acme/app"}),
        json!({"path": "a.log"}),
        json!({"path": "a.log", "repo": "acme/app", "run": 32}),
    ]);
    scratch.write("old/builds.jsonl", manifest);
    let mut command = scratch.command(&["ingest", "--manifest", "old/builds.jsonl", "--url", &daemon.url]);
    let ran = Ran::of(command.env("WHYRED_TOKEN", token).spawn().unwrap()).expect(2);
    ran.complains(&["line 1: old/a.log", "line 3: old/large.log: the body is over", "line 4: old/a.log"]);
    scratch.expect_totals(&[("", 32), ("repo:acme/app", 32)]);
}

#[test]
fn a_pattern_takes_fields_from_paths() {
    locally_and_through_a_daemon(|scratch| {
        scratch.write("old/7/unit-linux-90/1.log", "alpha\n").write("old/7/unit-linux-90/2.log", "beta\n");
        scratch.write("old/7/unit-mac-5m/1.log.xz", packed("first.xz")).write("old/7/unit-mac-soon/1.log", "delta\n");
        scratch.write("old/notes.log", "stray\n").write("old/8/more.log", "stray\n");
        let pattern = r"^(?<run>\d+)/(?<job>\w+)-(?<matrix.os>\w+)-(?<duration>\w+)/";
        let ran = scratch.run(&["ingest", "old", "--pattern", pattern, "--repo", "acme/app", "--run", "1"]).expect(2);
        ran.complains(&["passed over 2 files", "old/7/unit-mac-soon/1.log: duration: `soon`"]);
        assert_eq!(scratch.raw_log(&scratch.hit("run:7 job:unit matrix.os:linux duration:90")), b"alpha\nbeta\n");
        scratch.expect_totals(&[("", 2), ("gears repo:acme/app matrix.os:mac duration:5m", 1)]);

        for (path, content) in archived(0, "2026-03-03T14:05", "lint", "fine") {
            scratch.write(&format!("runs/9/{path}"), content);
        }
        let report = scratch.run(&["ingest", "runs", "--pattern", r"^(?<run>\d+)/", "--json"]).expect(0).json();
        assert_eq!(strings(&report["files"], "format"), ["run_archive"]);
        scratch.hit("run:9 job:lint");
    });
}

#[test]
fn a_pattern_that_cannot_apply_is_refused() {
    let scratch = Scratch::default();
    scratch.write("old/7/a.log", "alpha\n").write("old.tar.xz", packed("logs.tar.xz"));
    for (path, pattern, cause) in [
        ("old", "(", "no regex"),
        ("old", "(?<colour>.)", "group colour: there is no such field"),
        ("old", "^old/", "such as `7/a.log`"),
        ("old.tar.xz", ".", "unpack an archive first"),
    ] {
        scratch.run(&["ingest", path, "--pattern", pattern]).expect(2).complains(&[cause]);
    }
}

#[test]
fn a_given_duration_beats_the_log_and_can_be_corrected() {
    let scratch = Scratch::default();
    let log = job_log("2026-03-03T14:05", "unit", EXIT_1);
    scratch.ingest(&log, &["--duration", "5m"]);
    assert_eq!(scratch.hit("")["duration"], 300);
    scratch.pipe(&log, &["explain", "-", "--duration", "5m"]).expect(0);
    for bad in ["-5", "NaN", "inf", "9999w"] {
        scratch.pipe(&log, &["ingest", "-", &format!("--duration={bad}")]).expect(2).complains(&["--duration: "]);
    }
    let report = scratch.serve(&[]).post("ingest?duration=1h", log);
    assert!(report["files"][0]["warnings"].to_string().contains("duration `3600s` in place of `300s`"), "{report}");
    assert_eq!(scratch.hit("")["duration"], 3600);
}

#[test]
fn a_tar_reads_like_the_folder_that_it_packs() {
    let mut files = archived(0, "2026-03-03T14:05", "unit", "fine");
    files.push((format!("{}/deep.log.bz2", "long".repeat(40)), packed("first.bz2")));
    files.push(("README.md".to_owned(), b"no log\n".into()));
    locally_and_through_a_daemon(|scratch| {
        files.iter().for_each(|(path, content)| _ = scratch.write(&format!("folder/{path}"), content));
        assert_eq!(scratch.run(&["ingest", "folder", "--json"]).expect(0).json()["added"], 2);
        let from_macos = [("._deep.log", noise(200)), (".git/gc.log", b"gc\n".into())];
        let tar = [tarred(&from_macos, &[]), tarred(&files, &[])].concat();
        for bytes in [gzipped(&tar), zstd::encode_all(&tar[..], 1).unwrap(), tar] {
            let report = scratch.ingest(bytes, &[]);
            assert_eq!((&report["jobs"], &report["unchanged"]), (&json!(2), &json!(2)), "{report}");
            assert_eq!(strings(&report["skipped"], "name"), ["standard input/README.md"]);
        }
    });
}

#[test]
fn links_in_a_tar_lead_only_to_its_own_files() {
    let scratch = Scratch::default();
    scratch.write("outside.log", "private\n");
    let outside = scratch.path("outside.log");
    let links = [
        (EntryType::Link, "b/hard.log", "./a/1.log"),
        (EntryType::Symlink, "b/soft.log", "../a/1.log"),
        (EntryType::Symlink, "loop.log", "loop.log"),
        (EntryType::Symlink, "out.log", outside.to_str().unwrap()),
    ];
    let report = scratch.ingest(tarred(&[("a/1.log", "replaced\n"), ("a/1.log", "alpha\n")], &links), &[]);
    assert_eq!((list(&report["files"]).len(), list(&report["skipped"]).len()), (3, 2), "{report}");
    assert_eq!(scratch.raw_log(&scratch.hit("")), b"alpha\n");
}

#[test]
fn a_tar_without_magic_bytes_is_not_taken_for_text() {
    let (scratch, log) = (Scratch::default(), long_log("gear", 100_000));
    let (mut tar, mut header) = (tar::Builder::new(Vec::new()), Header::new_old());
    header.set_size(log.len() as u64);
    tar.append_data(&mut header, "a.log", log.as_bytes()).unwrap();
    scratch.ingest(tar.into_inner().unwrap(), &[]);
    assert!(scratch.raw_log(&scratch.hit("")) == log.as_bytes());
}

#[test]
fn xz_and_bzip2_are_read_whole_wherever_files_are() {
    for extension in ["xz", "bz2"] {
        let scratch = Scratch::default();
        let [first, long, tar] = ["first", "long", "logs.tar"].map(|name| packed(&format!("{name}.{extension}")));
        scratch.ingest([first, long].concat(), &[]);
        let whole = "the gears turn\n".to_owned() + &"the gears jam\n".repeat(20_000);
        assert!(scratch.raw_log(&scratch.hit("")) == whole.as_bytes());
        scratch.pipe(&tar, &["explain", "-", "--conclusion", "failure"]).expect(0).prints(&["packed twice"]);
        scratch.write("watched/logs", tar);
        let _daemon = scratch.serve(&["--watch", "watched"]);
        scratch.await_total("packed twice", 1);
    }
}

#[test]
fn damaged_and_oversized_archives_are_refused() {
    let scratch = Scratch::default();
    let daemon = scratch.serve_with("[ingest]\nmax_unpacked_size = '100 KB'\nmax_archive_depth = 2\n");
    let tar = tarred(&[("a.log", "gear\n".repeat(200)), ("b.log", "cog\n".to_owned())], &[]);
    let changed = |mut bytes: Vec<u8>, offset: usize| {
        bytes[offset] ^= 1;
        bytes
    };
    let second_header = 1536;
    let links = ["b", "c", "d"].map(|path| (EntryType::Link, path, "a.log"));
    for (bytes, cause) in [
        (tar[..900].to_vec(), "the tar is truncated or damaged (it breaks off at `a.log`)"),
        (tar[..second_header].to_vec(), "the tar is truncated or damaged"),
        (changed(tar.clone(), second_header), "the tar is truncated or damaged"),
        (packed("first.xz")[..60].to_vec(), "the xz data is truncated or damaged"),
        (changed(packed("first.xz"), 35), "the xz data is truncated or damaged"),
        (packed("first.bz2")[..45].to_vec(), "the bzip2 data is truncated or damaged"),
        (changed(packed("first.bz2"), 11), "the bzip2 data is truncated or damaged"),
        (packed("large-dictionary.xz"), "of memory to unpack"),
        (packed("long.xz"), "ingest.max_unpacked_size"),
        (packed("long.bz2"), "ingest.max_unpacked_size"),
        (tarred(&[("a.log", "gear\n".repeat(10_000))], &links), "ingest.max_unpacked_size"),
        (tarred(&[("inner", packed("logs.tar.xz"))], &[]), "ingest.max_archive_depth"),
        (tarred(&[("n".repeat(17 << 20), "gear\n")], &[]), "a header is larger than"),
    ] {
        let (status, problem) = daemon.call(Method::POST, "ingest", bytes);
        assert!(status == 422 && problem["detail"].as_str().unwrap().contains(cause), "{cause}: {problem}");
    }
    scratch.expect_totals(&[("", 0)]);
}

#[test]
fn tail_prints_the_end_of_a_log() {
    locally_and_through_a_daemon(|scratch| {
        scratch.ingest("one\ntwo\n\x1b[31mthree\x1b[0m", &[]);
        let hit = scratch.hit("");
        let tail = |flags: &[&str]| scratch.run(&[&["log", hit["id"].as_str().unwrap(), "--tail"], flags].concat());
        assert_eq!(tail(&["2"]).expect(0).stdout, "two\nthree\n");
        assert_eq!(tail(&["99"]).expect(0).stdout, "one\ntwo\nthree\n");
        assert_eq!(tail(&["1", "--raw"]).expect(0).stdout, "\x1b[31mthree\x1b[0m");
        assert_eq!(tail(&["1", "--json"]).expect(0).json()["lines"], json!([{"line": 3, "text": "three"}]));
        tail(&["0"]).expect(2).complains(&["at least 1"]);
        tail(&["1", "--from", "1"]).expect(2).complains(&["cannot be used with"]);
    });
    let daemon_folder = Scratch::default();
    assert_eq!(daemon_folder.serve(&[]).call(Method::GET, "jobs/0/log?tail=1&to=2", "").0, 400);
}
