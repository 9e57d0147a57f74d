//! Saved queries.

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Daemon, Scratch};

use crate::samples::*;

fn with_page() -> Scratch {
    let scratch = Scratch::default();
    scratch.ingest(PAGE_PLAIN, &[]);
    scratch
}

#[test]
fn saved_queries_run_and_nest_with_and_without_a_daemon() {
    for has_daemon in [false, true] {
        let scratch = with_page();
        let _daemon = has_daemon.then(|| scratch.serve(&[]));
        scratch
            .run(&[
                "saved",
                "add",
                "red",
                "is:failure OR is:timed_out | count by conclusion",
                "--description",
                "Not green",
            ])
            .expect(0);
        scratch.run(&["saved", "add", "quiet", "-exit:* saved:RED"]).expect(0);
        scratch.expect_totals(&[("saved:red", 3), ("saved:quiet", 2), ("-saved:red", 3), ("saved:red job:lint", 1)]);
        assert_eq!(
            scratch.run(&["saved", "run", "red", "--json", "-n", "1"]).expect(0).json()["groups"][0]["count"],
            2
        );
        assert!(scratch.run(&["saved", "list"]).expect(0).stdout.contains("Not green"));

        scratch.run(&["saved", "add", "red", "saved:quiet"]).expect(2).complains(&["cycle", "red → quiet → red"]);
        scratch.run(&["saved", "add", "loose", "saved:missing"]).expect(2).complains(&["`missing`"]);
        scratch.run(&["saved", "add", "bad", "is:purple"]).expect(2).complains(&["^^^^^^"]);
        scratch.run(&["saved", "add", "two words", "x"]).expect(2).complains(&["letters, digits"]);
        scratch
            .run(&["saved", "add", "link", "x", "--issue", "javascript:alert(1)"])
            .expect(2)
            .complains(&["https://"]);
        scratch.run(&["saved", "rm", "red"]).expect(2).complains(&["used by quiet"]);
        scratch.expect_totals(&[("saved:quiet", 2)]);

        scratch.run(&["saved", "rm", "quiet"]).expect(0);
        scratch.run(&["saved", "run", "quiet"]).expect(2).complains(&["no saved query `quiet`", "red"]);
    }
}

#[test]
fn a_saved_query_is_never_retried_as_literal_text() {
    let scratch = Scratch::default();
    scratch.ingest("on branch:next", &[]);
    scratch.ingest("it matches saved:next", &[]);
    scratch.run(&["saved", "add", "next", "branch:next"]).expect(0).complains(&["`\"branch:next\"` finds 1 job"]);
    scratch.run(&["saved", "run", "next"]).expect(1);
    scratch.expect_totals(&[("saved:next", 0), ("it matches saved:next", 1)]);
}

/// How many jobs it has when it is run, as `saved:NAME`, and behind its link on the page of saved queries.
fn totals_everywhere(scratch: &Scratch, daemon: &Daemon, name: &str) -> [Value; 3] {
    let page = daemon.request(Method::GET, "/saved").header("accept", "text/html").send().unwrap().text().unwrap();
    let before_name = page.split_once(&format!("\">{name}</a>")).unwrap().0;
    let parameters = before_name.rsplit_once("href=\"/?").unwrap().1;
    let by_name = scratch.search(&format!("saved:{name}"));
    [daemon.get(&format!("saved/{name}/results")), by_name, daemon.get(&format!("search?{parameters}"))]
        .map(|mut reply| reply["total"].take())
}

#[test]
fn a_command_that_looks_like_a_filter_means_one_thing_once_it_is_saved() {
    let (scratch, command) = (Scratch::default(), "npm run test:unit");
    let daemon = scratch.serve(&[]);
    scratch.run(&["saved", "add", "early", command]).expect(0).complains(&["save `\"npm run test:unit\"`"]);
    scratch.ingest("> npm run test:unit\n", &["--job", "one"]);
    scratch.ingest("$ npm run test:unit --watch\n", &["--job", "two"]);
    scratch.ingest("npm run all\n--- FAIL: TestUnit (0.00s)\n", &["--conclusion", "failure"]);
    scratch.expect_totals(&[(command, 2)]);

    scratch.run(&["saved", "add", "late", command]).expect(0).complains(&["saved as the text"]);
    assert_eq!(daemon.get("saved/late")["query"], "\"npm run test:unit\"");
    assert_eq!(totals_everywhere(&scratch, &daemon, "late"), [2, 2, 2]);

    scratch.run(&["saved", "add", "early", command, "--description", "Still a filter"]).expect(0);
    scratch.run(&["saved", "add", "filter", "test:unit npm run"]).expect(0);
    for name in ["early", "filter"] {
        assert_eq!(totals_everywhere(&scratch, &daemon, name), [1, 1, 1], "{name}");
    }
    let page = daemon.request(Method::GET, "/?q=npm+run+test:unit").header("accept", "text/html").send().unwrap();
    assert!(page.text().unwrap().contains("/saved/edit?q=%22npm+run+test%3Aunit%22"));
}

#[test]
fn an_export_imports_whole_or_not_at_all() {
    let (source, copy) = (with_page(), with_page());
    source
        .run(&[
            "saved",
            "add",
            "z.base",
            "\"exit code\" /1\\d+/\nis:failure",
            "--issue",
            "https://example.org/1",
            "--remedy",
            "Run it\nagain",
        ])
        .expect(0);
    source.run(&["saved", "add", "a-user", "saved:z.base"]).expect(0);
    let exported = source.run(&["saved", "export"]).expect(0).stdout;

    copy.write("broken.toml", format!("{exported}\n[saved.late]\nquery = 'since:soon'\n"));
    copy.run(&["saved", "import", "broken.toml"]).expect(2).complains(&["`late`", "since:soon"]);
    copy.pipe("[saved.x]\nqeury = 'a'", &["saved", "import", "-"]).expect(2).complains(&["qeury"]);
    let chain: String = (1..20).map(|level| format!("[saved.q{level}]\nquery = 'saved:q{}'\n", level - 1)).collect();
    copy.pipe(chain + "[saved.q0]\nquery = 'x'", &["saved", "import", "-"]).expect(2).complains(&["16 deep"]);
    assert_eq!(copy.run(&["saved", "list", "--json"]).json(), json!({"saved": []}));

    copy.write("team.toml", saved_on_windows(&exported)).run(&["saved", "import", "team.toml"]).expect(0);
    assert_eq!(copy.run(&["saved", "export"]).stdout, exported);
    copy.expect_totals(&[("saved:a-user", 1)]);
}

#[test]
fn saved_queries_over_http() {
    let scratch = with_page();
    let daemon = scratch.serve(&[]);
    let body = json!({"query": "exit:139", "description": "Crashes"}).to_string();
    assert_eq!(daemon.call(Method::PUT, "saved/crash", body.clone()).0, 201);
    assert_eq!(daemon.call(Method::PUT, "saved/crash", body).0, 200);
    assert_eq!(
        daemon.get("saved/crash"),
        json!({"name": "crash", "query": "exit:139", "description": "Crashes", "issue": null, "remedy": null, "alert": null})
    );
    assert_eq!(daemon.get("saved/crash/results?limit=1")["total"], 1);
    assert_eq!(daemon.call(Method::DELETE, "saved/crash", "").0, 204);
    assert_eq!(daemon.call(Method::GET, "saved/crash", "").0, 404);
}
