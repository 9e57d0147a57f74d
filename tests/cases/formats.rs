//! What each format reveals, however it was saved.

use serde_json::{Value, json};
use whyred_tests::Scratch;

use crate::samples::*;

const START: &str = "2026-03-03T14:05";

#[track_caller]
fn assert_fields(hit: &Value, expected: Value) {
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&hit[name], value, "{name} of {hit}"));
}

fn checkout(repo: &str, folder: &str, target: &str, subject: &str, sha: &str) -> String {
    format!(
        "##[group]Run actions/checkout@v4\n##[endgroup]\nSyncing repository: {repo}\nWorking directory is '{folder}'\n\
         [command]/usr/bin/git checkout --progress --force {target}\n{subject}\n[command]/usr/bin/git log -1 --format=%H\n{sha}\n"
    )
}

#[test]
fn a_job_log_reveals_its_fields() {
    let (head, base, merge) = ("a1".repeat(20), "b2".repeat(20), "c3".repeat(20));
    let header = "Current runner version: '2.330.0'\n##[group]Runner Image\nImage: ubuntu-24.04\n##[endgroup]\nComplete job name: test (linux, clang++)\n";
    let tools = checkout(
        "other/tools",
        "/home/runner/work/widgets/widgets/tools",
        "-B stable refs/remotes/origin/stable",
        "",
        &base,
    );
    let own = checkout(
        "example/widgets",
        "/home/runner/work/widgets/widgets",
        "refs/remotes/pull/77/merge",
        &format!("HEAD is now at c3c3c3c Merge {head} into {base}"),
        &merge,
    );
    let rest = "##[group]Run make test\nshell: bash\n##[endgroup]\n##[error]Process completed with exit code 139.\nPost job cleanup.\nCleaning up orphan processes";
    let log = stamped(START, &format!("{header}{tools}{own}{rest}"));
    let pushed = stamped(
        "2026-03-04T09:00",
        &checkout(
            "example/widgets",
            r"D:\a\widgets\widgets",
            "-B fix/x refs/remotes/origin/fix/x",
            "",
            &format!("'{base}'"),
        ),
    );
    for windows in [false, true] {
        let scratch = Scratch::default();
        for text in [&log, &pushed] {
            scratch.ingest(if windows { saved_on_windows(text) } else { text.clone().into_bytes() }, &[]);
        }
        let expected = json!({
            "job": "test (linux, clang++)", "matrix": {"values": ["linux", "clang++"], "axes": {}, "truncated": false},
            "repo": "example/widgets", "pr": 77, "branch": null, "sha": head, "runner": "ubuntu-24.04", "run": null,
            "conclusion": "failure", "conclusion_inferred": true, "exit_code": 139, "created": "2026-03-03T14:05:00Z", "duration": 26,
        });
        assert_fields(&scratch.hit("step:\"make test\" sha:c3c3"), expected);
        assert_fields(
            &scratch.hit("branch:fix/x"),
            json!({"job": null, "sha": base, "pr": null, "conclusion": "unknown", "duration": null}),
        );
    }
}

#[test]
fn a_conclusion_is_inferred_only_from_evidence() {
    let action = |output: &str| format!("##[group]Run docker/login-action@v3\n##[endgroup]\n{output}");
    let cases = [
        ("all good".to_owned(), "success"),
        (EXIT_1.to_owned(), "failure"),
        ("##[error]src/a.go:9:1: undefined: x".to_owned(), "success"),
        ("echo '##[error]Process completed with exit code 1.'".to_owned(), "success"),
        (action("##[error]Error response from daemon: unauthorized"), "failure"),
        (action("##[error]src/a.go:9:1: undefined: x"), "unknown"),
        (action("##[error]retrying\n1\n2\n3\nlogged in"), "unknown"),
        ("##[error]The operation was canceled.".to_owned(), "cancelled"),
        (
            "##[error]The runner has received a shutdown signal.\n##[error]The operation was canceled.".to_owned(),
            "failure",
        ),
        ("##[error]The action 'Test' has timed out after 5 minutes.".to_owned(), "failure"),
    ];
    let scratch = Scratch::default();
    for (index, (output, conclusion)) in cases.iter().enumerate() {
        scratch.ingest(job_log(&format!("2026-03-03T14:{index:02}"), &format!("case-{index}"), output), &[]);
        assert_eq!(scratch.hit(&format!("job:case-{index}"))["conclusion"], *conclusion, "{output}");
    }
}

#[test]
fn a_log_comes_back_byte_for_byte_and_is_searched_without_its_decorations() {
    let mut log = job_log(START, "odd", "\x1b[31mred\x1b[0m ^[[1mbold ^[0-9]+\r\n").into_bytes();
    log.extend(b"\xef\xbb\xbf2026-03-03T14:06:00.0000000Z after a BOM\nnul\0byte caf\xe9\r\nno line feed");
    let scratch = Scratch::default();
    scratch.ingest(&log, &[]);
    assert_eq!(scratch.raw_log(&scratch.hit("\"red bold ^[0-9]+\"")), log);
    scratch.expect_totals(&[
        ("/^after a bom$/", 1),
        ("/caf\u{fffd}$/", 1),
        ("/nul\\x00byte/", 1),
        ("2026-03-03", 0),
        ("[31m", 0),
    ]);
}

#[test]
fn a_log_of_many_chunks_keeps_its_line_numbers() {
    let log = long_log("long", 10 << 20);
    let scratch = Scratch::default();
    scratch.ingest(gzipped(&log), &[]);
    let hit = scratch.hit("\"line 0120000\"");
    assert_eq!(hit["matches"][0]["line"], 120_001);
    assert!(scratch.raw_log(&hit) == log.as_bytes());
    let id = hit["id"].as_str().unwrap();
    let range = scratch.run(&["log", id, "--raw", "--from", "50000", "--to", "60000"]).expect(0);
    assert!(range.stdout.lines().eq(log.lines().skip(49_999).take(10_001)));
    let page = scratch.run(&["log", id, "--json"]).expect(0).json();
    assert_eq!((&page["next"], &page["lines"][99_999]["line"]), (&json!(100_001), &json!(100_000)));
}

#[test]
fn compression_and_file_names_make_no_difference() {
    let scratch = Scratch::default();
    let zstd = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    let plain = "make: *** [all] Error 2\n";
    scratch
        .write("a.zip", plain)
        .write("b.txt", gzipped(plain))
        .write("c", zstd(&gzipped(plain)))
        .write("d.gz", gzipped(zipped(&[("x.log", plain)])));
    let report = scratch.run(&["ingest", "--json", "a.zip", "b.txt", "c", "d.gz"]).expect(0).json();
    assert_eq!((&report["jobs"], report["files"].as_array().unwrap().len()), (&json!(1), 4));
    assert_fields(&scratch.hit("error 2"), json!({"job": null, "conclusion": "unknown", "file": "a.zip"}));
}

#[test]
fn a_run_archive_gives_the_same_jobs_in_every_layout() {
    let mut new_layout =
        [archived(0, START, "ci / test (linux)", EXIT_1), archived(1, "2026-03-03T14:07", "lint", "fine")].concat();
    let system = "Requested labels: big-box\nJob defined at: example/widgets/.github/workflows/ci.yml@refs/heads/main";
    new_layout.push(("ci _ test (linux)/system.txt".to_owned(), stamped(START, system).into_bytes()));
    let mut old_layout = new_layout.clone();
    old_layout
        .push(("1_lint (1).txt".to_owned(), stamped(START, "##[section]Starting: Prepare job lint").into_bytes()));
    let steps_only: Vec<_> = new_layout.iter().filter(|(path, _)| path.contains('/')).cloned().collect();
    for files in [new_layout, old_layout, steps_only] {
        let (packed, unpacked) = (Scratch::default(), Scratch::default());
        packed.ingest(zipped(&files), &[]);
        files.iter().for_each(|(path, content)| _ = unpacked.write(&format!("logs/run 7/{path}"), content));
        unpacked.run(&["ingest", "logs"]).expect(0);
        for scratch in [packed, unpacked] {
            scratch.expect_totals(&[("", 2), ("repo:example/widgets workflow:ci.yml branch:main", 2)]);
            let (failed, passed) = (scratch.hit("step:\"Run the tests\""), scratch.hit("is:success"));
            assert_fields(
                &failed,
                json!({"job": "ci / test (linux)", "runner": "big-box", "run_id": passed["run_id"]}),
            );
            assert_eq!(scratch.raw_log(&failed).len(), job_log(START, "ci / test (linux)", EXIT_1).len());
        }
    }
}

#[test]
fn gh_rows_become_jobs_with_their_steps() {
    let first = gh_rows(START, "test", EXIT_1);
    let namesake = gh_rows("2026-03-03T14:07", "test", "fine").replace("Run the tests", "UNKNOWN STEP");
    let lint = gh_rows("2026-03-03T14:08", "lint", "one") + "lint\tComplete job\nlint\tComplete job\ttwo\tcolumns\n";
    let text = format!("$ gh run view --log\n\n{first}{namesake}{lint}{first}log not found: 99\n");
    for content in [text.clone().into_bytes(), saved_on_windows(&text)] {
        let scratch = Scratch::default();
        scratch.pipe(content, &["ingest", "-"]).expect(0).complains(&["no log for job 99"]);
        scratch.expect_totals(&[
            ("", 3),
            ("job:test", 2),
            ("step:\"Run the tests\" exit:1", 1),
            ("UNKNOWN STEP", 0),
            ("log:/^make test$/", 3),
        ]);
        assert_eq!(scratch.hit("/^two\\tcolumns$/")["matches"][0]["line"], 10);
    }
}

#[test]
fn gh_run_view_states_conclusions_steps_and_annotations() {
    let earlier_picture = GH_VIEW.replace("X test (linux) in 1m5s", "* test (linux)");
    for content in
        [GH_VIEW.as_bytes().to_vec(), saved_on_windows(&format!("Refreshing run status.\n{earlier_picture}{GH_VIEW}"))]
    {
        let scratch = Scratch::default();
        scratch.ingest(content, &[]);
        let totals = [
            ("", 5),
            ("is:success", 1),
            ("is:cancelled job:macos", 1),
            ("is:skipped", 1),
            ("is:running", 1),
            ("error:unused", 0),
            ("unused", 1),
        ];
        scratch.expect_totals(&totals);
        let expected = json!({
            "job": "test (linux)", "conclusion": "failure", "conclusion_inferred": false, "exit_code": 101, "duration": 65,
            "repo": "example/widgets", "workflow": "Build and test", "run": "9000000001", "pr": 77, "branch": "feature/mesh",
            "event": "pull_request", "url": "https://github.com/example/widgets/actions/runs/9000000001/job/502",
        });
        assert_fields(&scratch.hit("id:502 step:\"the tests\" error:gear_ratio"), expected);
    }
}

#[test]
fn a_run_page_reads_alike_in_both_layouts_however_it_was_saved() {
    for page in [PAGE_PLAIN, PAGE_TABLE] {
        let retyped = format!(
            "Notes on the red run\n\n{}",
            page.replace('\n', " \n\n").replace("Annotations", "ANNOTATIONS").replace("March 3, 2026", "3 Mar 2026")
        );
        let copied = page.replace('\n', "\r").replace("has exceeded", "has\u{a0}exceeded");
        for content in [page.as_bytes().to_vec(), saved_on_windows(page), retyped.into_bytes(), copied.into_bytes()] {
            let scratch = Scratch::default();
            assert_eq!(scratch.ingest(content, &[])["files"][0]["warnings"], json!([]));
            scratch.expect_totals(&[
                ("run:412 title:gears workflow:ci.yml event:pull_request actor:octocat created:2026-03-03T14:05", 6),
                ("is:failure", 2),
                ("is:cancelled matrix.1:\"Acme(R) X2\"", 2),
                ("is:timed_out matrix:html", 1),
                ("job:lint error:\"found `Gear`\"", 1),
                ("Error: Process completed with exit code 139.", 1),
                ("matrix:Loader", 0),
                ("error:removed", 0),
                ("coverage-report", 0),
            ]);
            let values = ["Acme(R) X3", "a-value-so-long-that-the-name-passes-one-hundred-units"];
            assert_fields(
                &scratch.hit("\"will be removed\""),
                json!({"conclusion": "unknown", "repo": null, "matrix": {"values": values, "axes": {}, "truncated": true}}),
            );
        }
    }
    let scratch = Scratch::default();
    scratch.ingest(PAGE_PLAIN, &[]);
    scratch.expect_totals(&[("workflow:\"Build and test\" pr:77 branch:feature/mesh", 6)]);
}

#[test]
fn a_page_with_an_ambiguous_date_says_so_and_takes_the_given_time() {
    let scratch = Scratch::default();
    let page = PAGE_PLAIN.replace("March 3, 2026", "03/04/2026");
    scratch.pipe(page, &["ingest", "-", "--time", "2026-04-03"]).expect(0).complains(&["03/04/2026", "no clear date"]);
    scratch.expect_totals(&[("created:2026-04-03 pr:77", 6)]);
}

#[test]
fn files_that_are_no_logs_are_skipped_in_folders_and_zips() {
    let inner = zipped(&archived(0, START, "build", EXIT_1));
    let mut files = archived(0, START, "build", EXIT_1);
    files.extend(
        [("again.zip", inner), ("summary.txt", b"It failed.".to_vec()), ("extra.log", b"kept".to_vec())]
            .map(|(path, content)| (path.to_owned(), content)),
    );
    let others = [
        ("a/README.md", b"error".to_vec()),
        ("a/picture.bin", noise(4000)),
        ("a/empty.log", Vec::new()),
        ("a/tests.txt", b"tests/one.py\n".to_vec()),
        ("a/console.txt", b"Build FAILED\n".to_vec()),
        ("a/misnamed.json", job_log("2026-03-03T15:00", "lint", "fine").into_bytes()),
        ("b/output", b"hello\n".to_vec()),
    ];
    files.extend(others.map(|(path, content)| (path.to_owned(), content)));
    let scratch = Scratch::default();
    files.iter().for_each(|(path, content)| _ = scratch.write(&format!("folder/{path}"), content));
    scratch.write("all.zip", zipped(&files));
    for path in ["folder", "all.zip"] {
        let report = scratch.run(&["ingest", "--json", path]).expect(0).json();
        let mut skipped: Vec<&str> = report["skipped"]
            .as_array()
            .unwrap()
            .iter()
            .map(|file| &file["name"].as_str().unwrap()[path.len() + 1..])
            .collect();
        skipped.sort_unstable();
        assert_eq!(skipped, ["a/README.md", "a/empty.log", "a/picture.bin", "a/tests.txt", "summary.txt"]);
        assert_eq!(scratch.search("")["total"], 5);
    }
}

#[test]
fn files_that_were_joined_lose_nothing() {
    let scratch = Scratch::default();
    scratch.ingest(format!("{GH_VIEW}{}", gh_rows(START, "test (linux)", "from the log")), &[]);
    scratch.ingest(format!("triage started\n{GH_VIEW}one\n- two\nthree\ntriage crashed\n"), &[]);
    scratch.ingest(
        format!("{PAGE_PLAIN}{}{}", PAGE_TABLE.replace("#412", "#413"), PAGE_PLAIN.replace("#412", "#414")),
        &[],
    );
    scratch.ingest("Checking sources\nAnnotations\n2 errors\nFoo.java\nmissing @Override\n", &[]);
    let two_logs = job_log("2026-03-04T10:00", "first", "a") + &job_log("2026-03-04T10:01", "second", "b");
    scratch.pipe(two_logs, &["ingest", "-"]).expect(0).complains(&["also holds the log of job `second`"]);
    scratch.expect_totals(&[
        ("id:502 from the log", 1),
        ("run:9000000001", 5),
        ("triage started\ntriage crashed", 1),
        ("log:Checking", 1),
        ("job:first", 1),
    ]);
    scratch.expect_totals(&[("run:412", 6), ("run:413", 6), ("run:414", 6), ("Skip to content", 0)]);
}

#[test]
fn an_actor_that_ran_into_the_workflows_file_is_told_apart() {
    let scratch = Scratch::default();
    for (run, line) in [(1, "octo-catwidget-images-push.yml"), (2, "nightly-widget-images.yml")] {
        scratch.ingest(
            format!(
                "Title #{run}\n{line}\non: push\nMatrix: widget-images\nAnnotations\n1 error\nwidget-images (a)\nboom"
            ),
            &[],
        );
    }
    assert_fields(&scratch.hit("run:1"), json!({"actor": "octo-cat", "workflow": "widget-images-push.yml"}));
    assert_fields(&scratch.hit("run:2"), json!({"actor": null, "workflow": "nightly-widget-images.yml"}));
}
