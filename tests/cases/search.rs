//! Queries end to end: filters, stages, pastes, hints and pages.

use serde_json::{Value, json};
use whyred_tests::Scratch;

use crate::samples::*;

/// Two runs of three jobs, a day apart. On linux the link fails in both; on macos in the second only.
fn history() -> Scratch {
    let scratch = Scratch::default();
    for (run, day, branch) in [("1", "02", "main"), ("2", "03", "Fix/Link")] {
        for (minute, os) in ["linux", "macos", "windows"].into_iter().enumerate() {
            let output = match (run, os) {
                (_, "linux") | ("2", "macos") => {
                    format!("ld: undefined reference to `gear'\nclang++: linker failed\n{EXIT_1}")
                }
                ("2", _) => "##[error]The operation was canceled.".to_owned(),
                _ => "all good".to_owned(),
            };
            let log = job_log(&format!("2026-03-{day}T10:0{minute}"), &format!("build ({os})"), &output);
            scratch.ingest(
                log,
                &[
                    "--repo",
                    "example/widgets",
                    "--run",
                    run,
                    "--branch",
                    branch,
                    "--matrix",
                    &format!("os={os}"),
                    "--label",
                    "team=core",
                ],
            );
        }
    }
    scratch
}

/// Each group as its key's values, its count, and what it is out of.
fn groups(reply: &Value) -> Value {
    let row = |group: &Value| {
        json!([group["key"].as_object().unwrap().values().collect::<Vec<_>>(), group["count"], group["of"]])
    };
    reply["groups"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn text_and_filters_combine() {
    history().expect_totals(&[
        ("REFERENCE undef", 0),
        ("words:\"REFERENCE undef\"", 3),
        ("\"reference undef\"", 0),
        ("\"undefined\" \"linker\"", 3),
        ("undefined linker", 0),
        ("undefined\nlinker", 3),
        ("log:\"build (linux)\" error:/exit code \\d/", 2),
        ("error:undefined", 3),
        ("error:good", 0),
        ("Error: Process completed with exit code 1.", 3),
        ("\"Warning: Process completed\"", 0),
        ("(is:cancelled OR all good) -matrix.os:mac*", 2),
        ("NOT undefined reference", 3),
        ("branch:fix/link matrix.OS:linux,macos label.team:core", 2),
        ("duration:>=9s", 3),
        ("created:2026-03-02T11:01+01:00", 1),
        ("since:2026-03-03 run:2 attempt:1", 3),
        ("since:1m", 0),
    ]);
}

#[test]
fn stages_count_rate_and_order() {
    let scratch = history();
    let counted = scratch.search("undefined | count by matrix.os");
    assert_eq!(groups(&counted), json!([[["linux"], 2, null], [["macos"], 1, null]]));
    let linux = &counted["groups"][0];
    assert_eq!(
        (&linux["runs"], &linux["first_seen"], &linux["last_seen"]),
        (&json!(2), &json!("2026-03-02T10:00:00Z"), &json!("2026-03-03T10:00:00Z"))
    );
    for (query, expected) in [
        ("| count by exit, run | sort run desc | limit 2", json!([[["1", "2"], 2, null], [[null, "2"], 1, null]])),
        ("undefined | rate by matrix.os", json!([[["linux"], 2, 2], [["macos"], 1, 2], [["windows"], 0, 1]])),
        (
            "undefined exit:1 branch:main -matrix:windows | rate by matrix.os",
            json!([[["linux"], 1, 1], [["macos"], 0, 1]]),
        ),
        ("is:failure | timeline 1d", json!([[["2026-03-02T00:00:00Z"], 1, null], [["2026-03-03T00:00:00Z"], 2, null]])),
        ("| timeline 1w", json!([[["2026-03-02T00:00:00Z"], 6, null]])),
    ] {
        assert_eq!(groups(&scratch.search(query)), expected, "{query}");
    }
    assert_eq!(scratch.search("undefined | rate by run")["warnings"], json!([]));
    assert!(scratch.search("matrix:linux | rate by run")["warnings"][0].as_str().unwrap().contains("only failed jobs"));
    let order = |query: &str| {
        let reply = scratch.run(&["search", "--json", query]).json();
        reply["hits"]
            .as_array()
            .unwrap()
            .iter()
            .map(|hit| format!("{}{}", hit["run"].as_str().unwrap(), &hit["job"].as_str().unwrap()[7..8]))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(order(""), "2w 2m 2l 1w 1m 1l");
    assert_eq!(order("| sort duration desc | limit 4"), "2m 2l 1l 2w");
    assert_eq!(order("| sort matrix.os"), "2l 1l 2m 1m 2w 1w");
}

#[test]
fn any_line_pasted_as_it_is_finds_its_job() {
    let lines = [
        "yarn run test:e2e",
        "is:Connection refused",
        r#""path": "C:\\work\\a", "x": "\"y\"""#,
        "ls | sort -r > out",
        "-Wl,--as-needed --cuda",
        "-- Could NOT find Threads (missing: FOUND) OR",
        "grep /a+b/ (file",
        "saved:nothing",
        "\x1b[1;31mnaïve ſtraße 語\x1b[0m\r",
        "ok  \texample.org/pkg\t0.01s",
    ];
    let scratch = Scratch::default();
    let log = job_log("2026-03-03T14:05", "pasted", &lines.join("\n"));
    scratch.ingest(&log, &[]);
    scratch.ingest("another job", &[]);
    let rows = log.lines().map(|line| format!("pasted\tA step\t{line}"));
    for pasted in lines.map(str::to_owned).into_iter().chain(log.lines().map(str::to_owned)).chain(rows).chain([
        log.clone(),
        "job\tstep\tyarn run".to_owned(),
        "job  step  2026-03-03T14:05:00.0000000Z yarn run".to_owned(),
    ]) {
        let reply = scratch.pipe(&pasted, &["search", "--json", "-"]).expect(0).json();
        assert_eq!((&reply["total"], &reply["hits"][0]["job"]), (&json!(1), &json!("pasted")), "{pasted}");
    }
}

#[test]
fn the_retry_as_literal_text_is_announced_and_can_be_turned_off() {
    let scratch = Scratch::default();
    scratch.ingest("npm run test:unit\nswitching to branch:next\n", &[]);
    scratch.ingest("other", &["--branch", "other"]);
    scratch.ingest("npm run all\n--- FAIL: TestUnit (0.00s)\n", &["--conclusion", "failure"]);
    assert_eq!(scratch.search("npm run all test:unit")["literal"], false);
    for query in ["npm run test:unit", "branch:next"] {
        let reply = scratch.search(query);
        assert_eq!(
            (&reply["total"], &reply["literal"], &reply["query"]),
            (&json!(1), &json!(true), &json!(format!("\"{query}\"")))
        );
        assert!(reply["warnings"][0].as_str().unwrap().contains("literal text"));
    }
    scratch.ingest("NOT FOUND", &[]);
    scratch.run(&["search", "NOT FOUND"]).expect(0).complains(&["negation", "finds 1 job"]);
    scratch.run(&["search", "--strict", "branch:next"]).expect(1);
    scratch
        .run(&["search", "--strict", "npm run exit:unit"])
        .expect(2)
        .complains(&["  npm run exit:unit\n               ^^^^"]);
    scratch.run(&["search", "--literal", "branch:other"]).expect(1);
    let problem = scratch.run(&["search", "--json", "is:purple"]).expect(2).complains(&["success, failure"]).json();
    assert_eq!((&problem["status"], &problem["span"]), (&json!(400), &json!([3, 9])));
}

#[test]
fn an_empty_result_says_what_nearly_matched() {
    Scratch::default().run(&["search", "x"]).expect(1).complains(&["store is empty"]);
    let scratch = history();
    for (query, hint) in [
        ("brnach:main", "`branch:main`"),
        ("repo:widgets", "`repo:example/widgets` (6 jobs)"),
        ("matrix.os:mac-os", "`matrix.os:macos`"),
        ("matrix.system:linux", "matrix.os; `matrix:linux` finds 2 jobs"),
        ("undefined | cout of", "`| count`"),
        ("is:failure or is:cancelled", "`OR`"),
        ("-(zzz OR qqq)", "`NOT (zzz`"),
        ("error:runner", "`\"runner\"` finds 6 jobs"),
        ("test:gear", "no stored job shows a failed test"),
        ("since:1h", "from 2026-03-02 to 2026-03-03"),
        ("duration:>1h", "from 7s to 9s"),
        ("undefined linker", "on separate lines in 3 jobs"),
        ("undefined is:success", "without `is:success` the query finds 3 jobs"),
    ] {
        scratch.run(&["search", query]).expect(1).complains(&[hint]);
    }
}

#[test]
fn matches_have_byte_ranges_windows_and_context() {
    let scratch = Scratch::default();
    let long = format!("{}needle{}", "é".repeat(100_000), "x".repeat(300_000));
    scratch.ingest(
        format!("one\n\u{212a}elvin ẞ NEEDLE needle\nthree\n{long}\n{}", "needle\n".repeat(20)),
        &["--job", "needle job"],
    );
    let reply = scratch.run(&["search", "--json", "-C1", "-m", "3", "needle"]).json();
    let [name, short, windowed] = &reply["hits"][0]["matches"].as_array().unwrap()[..] else { panic!("{reply}") };
    assert_eq!(*name, json!({"source": "name", "line": 1, "text": "needle job", "ranges": [[0, 6]]}));
    assert_eq!(
        (&short["ranges"], &short["before"], &short["after"]),
        (&json!([[13, 19], [20, 26]]), &json!([{"line": 1, "text": "one"}]), &json!([{"line": 3, "text": "three"}]))
    );
    let (text, start) = (windowed["text"].as_str().unwrap(), windowed["ranges"][0][0].as_u64().unwrap() as usize);
    assert!(text.len() < 2100 && text[start..].starts_with("needle"));
    assert_eq!(windowed["window"], json!({"offset": 200_000 - start, "line_length": long.len()}));
    assert_eq!(reply["hits"][0]["more_matches"], true);
    assert_eq!(scratch.pipe(&long, &["search", "--json", "-"]).expect(0).json()["hits"][0]["matches"][0]["line"], 4);
    assert_eq!(scratch.hit("\"needle\" \"kelvin\" \"three\"")["matches"][2]["text"], "three");
}

#[test]
fn the_later_lines_of_an_error_are_error_lines_too() {
    let scratch = Scratch::default();
    scratch.ingest(
        job_log("2026-03-03T14:05", "a", "##[error]Upload failed:@nordinary output")
            .replace("@n", "\nquota exceeded\n2026-03-03T14:05:07.0000000Z "),
        &[],
    );
    assert_eq!(scratch.hit("error:quota")["matches"][0]["line"], 8);
    scratch.expect_totals(&[("error:ordinary", 0), ("ordinary", 1)]);
}

#[test]
fn pages_neither_skip_nor_repeat_while_jobs_arrive() {
    let scratch = history();
    let daemon = scratch.serve(&[]);
    for (round, query) in ["build", "build|sort+duration+desc"].into_iter().enumerate() {
        let ids =
            |reply: &Value| reply["hits"].as_array().unwrap().iter().map(|hit| hit["id"].clone()).collect::<Vec<_>>();
        let expected = ids(&daemon.get(&format!("search?q={query}&limit=100")));
        let (mut seen, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(next) = cursor {
            let reply = daemon.get(&format!("search?q={query}&limit=2&cursor={next}"));
            seen.extend(ids(&reply));
            cursor = reply["next"].as_str().map(str::to_owned);
            daemon.post(
                "ingest",
                job_log(&format!("2027-0{}-01T10:{:02}", round + 1, seen.len()), "build", &"long\n".repeat(30)),
            );
        }
        assert_eq!(seen, expected, "{query}");
    }
}

#[test]
fn a_paste_and_a_reply_have_a_bounded_size() {
    let scratch = Scratch::default();
    let log = long_log("big", 1 << 20);
    scratch.ingest(&log, &[]);
    scratch.pipe(&log, &["search", "-"]).expect(2).complains(&["at most 2000 terms"]);
    scratch.pipe(log.split_inclusive('\n').take(2000).collect::<String>(), &["search", "-"]).expect(0);
    let ran = scratch.run(&["search", "--json", "big", "-m", "10000", "-C", "1000"]).expect(0);
    assert!(ran.bytes.len() < 40 << 20 && ran.json()["hits"][0]["more_matches"] == true);
}

#[test]
fn every_route_takes_a_query_under_the_name_that_replies_give_it() {
    let scratch = Scratch::default();
    scratch.ingest("error: the gears jam\n", &["--job", "gears", "--conclusion", "failure"]);
    scratch.ingest("error: the spring snaps\n", &["--job", "spring", "--conclusion", "failure"]);
    let daemon = scratch.serve(&[]);
    for name in ["q", "query"] {
        assert_eq!(daemon.get(&format!("search?{name}=gears"))["total"], 1);
        assert_eq!(daemon.get(&format!("failures?{name}=gears"))["total"], 1);
        assert_eq!(daemon.get(&format!("export?{name}=gears&format=jsonl"))["job"], "gears");
        assert_eq!(
            daemon.get(&format!("fields/job/values?{name}=gears"))["values"],
            json!([{"value": "gears", "count": 1}])
        );
        assert_eq!(daemon.post("delete", json!({name: "gears", "dry_run": true}).to_string())["total"], 1);
    }
}
