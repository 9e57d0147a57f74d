//! What people see. `script` from util-linux stands in for a terminal.

use std::process::{Command, Stdio};

use whyred_tests::{Ran, Scratch, binary};

use crate::samples::*;

fn with_failure() -> Scratch {
    let scratch = Scratch::embedded();
    let output = format!(
        "one\nfatal: early EOF\n{}-DFOO=ON{}\n\x07bell\rreturn \u{9b}31m\n{EXIT_1}",
        "x".repeat(900),
        "y".repeat(900)
    );
    scratch.ingest(
        job_log("2026-03-03T14:05", "build (linux)", &output),
        &["--repo", "example/widgets", "--run", "7", "--branch", "main"],
    );
    scratch
}

#[test]
fn hits_are_grouped_under_their_job() {
    let scratch = with_failure();
    let id = scratch.hit("")["id"].as_str().unwrap().to_owned();
    let shown = scratch.run(&["search", "/^one$/", "OR", "exit", "code", "-C", "1"]).expect(0).stdout;
    let expected = format!(
        "✗ build (linux)  {id}
  failure, exit 1 · example/widgets · run #7 · main · 2026-03-03 14:05 · 11s
        6- ##[endgroup]
        7: one
        8- fatal: early EOF
       --
       10- ␇bell␍return �31m
       11: {EXIT_1}
       12- Cleaning up orphan processes

1 job · /^one$/ OR exit code · "
    );
    assert!(shown.starts_with(&expected), "{shown}");
    assert!(scratch.run(&["log", &id]).expect(0).stdout.contains("\nmake test\nshell: bash -e {0}\n"));
}

#[test]
fn a_query_may_start_with_a_dash_and_a_long_line_is_windowed() {
    let scratch = with_failure();
    let shown = scratch.run(&["search", "-DFOO=ON", "-n1"]).expect(0).stdout;
    let line = shown.lines().nth(2).unwrap();
    assert!(
        line.contains("9: …xxx") && line.contains("x-DFOO=ONy") && line.ends_with("y…") && line.len() < 420,
        "{line}"
    );
    scratch.run(&["--json", "search", "-branch:main"]).expect(1).json();
    scratch.run(&["search", "--cuda"]).expect(1);
    scratch.run(&["search", "-m64"]).expect(1);
}

#[test]
fn counts_have_bars() {
    let scratch = Scratch::default();
    scratch.ingest(PAGE_PLAIN, &[]);
    let shown = scratch.run(&["search", "| count by conclusion | limit 3"]).expect(0).stdout;
    let expected = "\
conclusion  jobs                        runs  first seen  last seen
cancelled      2  ████████████████████     1  2026-03-03  2026-03-03
failure        2  ████████████████████     1  2026-03-03  2026-03-03
timed_out      1  ██████████               1  2026-03-03  2026-03-03
";
    assert!(shown.starts_with(expected), "{shown}");
}

#[cfg(target_os = "linux")]
#[test]
fn colour_is_for_terminals_only() {
    let scratch = with_failure();
    let on_terminal = |no_color: &str| {
        let mut script = Command::new("script");
        script
            .args(["-qec", "\"$WHYRED\" search early", "/dev/null"])
            .env("WHYRED", binary())
            .env("WHYRED_DATA", scratch.path("data"));
        let process = script
            .env_remove("WHYRED_URL")
            .env("TERM", "xterm")
            .env("NO_COLOR", no_color)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn();
        Ran::of(process.unwrap()).expect(0).stdout
    };
    assert!(on_terminal("").contains("\x1b[1m\x1b[31mearly\x1b[0m"));
    for shown in [on_terminal("1"), scratch.run(&["search", "early"]).stdout] {
        assert!(shown.contains("fatal: early EOF") && !shown.contains('\x1b'), "{shown}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let scratch = with_failure();
    let id = scratch.hit("")["id"].as_str().unwrap().to_owned();
    for arguments in
        [&["search", "early"][..], &["search", "--json"], &["log", &id], &["log", &id, "--raw"], &["status"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(Ran::of(scratch.command(arguments).stdout(writer).spawn().unwrap()).expect(0).stderr, "");
    }
}
