//! Saved queries.

use reqwest::Method;
use serde_json::json;
use whyred_tests::Scratch;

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
    scratch.run(&["saved", "add", "next", "branch:next"]).expect(0);
    scratch.run(&["saved", "run", "next"]).expect(1);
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
