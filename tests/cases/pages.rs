//! What the pages say, read without a browser. `tests/clients` has the tests that need one.

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Daemon, Scratch};

use crate::samples::{list, strings};

/// The status, and the page's text with single spaces in place of its tags.
fn read(daemon: &Daemon, path: &str) -> (u16, String) {
    let response = daemon.request(Method::GET, path).header("accept", "text/html").send().unwrap();
    assert!(
        response.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"),
        "{path}"
    );
    let status = response.status().as_u16();
    let html = response.text().unwrap();
    let words = html.split('<').flat_map(|piece| piece.split_once('>').unwrap_or_default().1.split_whitespace());
    (status, words.collect::<Vec<_>>().join(" "))
}

#[track_caller]
pub(crate) fn expect(daemon: &Daemon, path: &str, status: u16, texts: &[&str]) {
    let page = read(daemon, path);
    assert_eq!(page.0, status, "{path}: {}", page.1);
    texts.iter().for_each(|text| assert!(page.1.contains(text), "no `{text}` in {path}: {}", page.1));
}

fn submit(daemon: &Daemon, path: &str, fields: &[(&str, &str)]) -> reqwest::blocking::RequestBuilder {
    let request = daemon.request(Method::POST, path).header("content-type", "application/x-www-form-urlencoded");
    request.body(serde_urlencoded::to_string(fields).unwrap())
}

#[test]
fn the_demo_shows_every_page() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&["--demo"]);
    expect(&daemon, "/", 200, &["Sample data", "CI #114"]);
    let grid =
        "matching failures, out of the jobs that passed or failed compiler os clang++ g++ macos-15 15% 2 of 13 0 of 14";
    expect(&daemon, "/?q=undefined+reference&rows=matrix.os&columns=matrix.compiler", 200, &["6 jobs", grid]);
    expect(&daemon, "/?q=is:failure|rate+by+matrix.compiler", 200, &["matrix.compiler jobs of rate"]);
    expect(&daemon, "/?q=is:failure|timeline+1w", 200, &["Jobs per week"]);
    expect(&daemon, "/?q=is:purple", 400, &["is: purple", "is not a conclusion"]);
    expect(&daemon, "/?q=brnach:main", 200, &["0 jobs", "branch:main"]);
    expect(&daemon, "/failures?limit=many", 400, &["Search Failures Tests History", "the part limit of this address"]);
    expect(&daemon, "/runs/108", 200, &["cancelled 4 siblings by fail-fast", "cancelled cancelled"]);
    expect(&daemon, "/runs/114", 200, &["Inherited", "Remedy: Run the job again"]);
    expect(&daemon, "/failures?q=branch:main", 200, &["3 failures", "flaky"]);
    expect(&daemon, "/saved", 200, &["windows-disk known issue", "7 jobs in 30 days"]);
    expect(&daemon, "/status", 200, &["Disk", "Alerts on any new match"]);
    for path in ["/runs/999", "/jobs/999", "/failures/999", "/saved/edit?name=none", "/history?repo=none", "/none"] {
        expect(&daemon, path, 404, &["Not found"]);
    }
}

#[test]
fn a_streak_begins_at_the_first_failure_after_a_pass() {
    let scratch = Scratch::default();
    let outcomes = [("steady", "pppppp"), ("broken", "pfpfcf"), ("always", "ffffff"), ("mended", "pffpcp")];
    for (name, letters) in outcomes {
        for (commit, letter) in (1..).zip(letters.chars()) {
            let conclusion = ["pass", "fail", "cancel"].into_iter().find(|word| word.starts_with(letter)).unwrap();
            let flags = format!(
                "--repo a/b --job {name} --run {commit} --sha {commit}abcdef --time 2026-03-0{commit} --conclusion {conclusion}"
            );
            scratch.ingest("output\n", &flags.split(' ').collect::<Vec<_>>());
        }
    }
    let rows = "always red since at least 1abcdef broken red since 4abcdef last green 3abcdef mended steady";
    expect(&scratch.serve(&[]), "/history", 200, &["Job 6abcdef Mar 6 5abcdef", rows]);
}

#[test]
fn a_long_history_keeps_its_order_and_its_streaks() {
    let job = |run: u64, commit: u64, number: u64| {
        let has_failed = number == 0 || (number == 1 && commit >= 100);
        let start = jiff::Timestamp::from_second(1_772_000_000 + 3600 * run as i64).unwrap();
        json!({
            "id": 1000 * run + number, "run_id": run, "run_attempt": 1, "name": format!("part-{number}"),
            "run_url": format!("https://api.github.com/repos/a/b/actions/runs/{run}"), "workflow_name": "CI",
            "head_branch": "main", "head_sha": format!("c{commit:03}{}", "f".repeat(36)), "status": "completed",
            "conclusion": if has_failed { "failure" } else { "success" }, "started_at": start, "completed_at": start,
        })
    };
    // There are more jobs than the page reads at first, and the last run is one on the first commit.
    let runs = (1..=150).map(|commit| (commit, commit)).chain([(151, 1)]);
    let jobs = Vec::from_iter(runs.flat_map(|(run, commit)| (0..30).map(move |number| job(run, commit, number))));
    let scratch = Scratch::default();
    scratch.ingest(json!({"total_count": jobs.len(), "jobs": jobs}).to_string(), &[]);
    let daemon = scratch.serve(&[]);
    let streaks = "part-0 red since at least c016fff part-1 red since c100fff last green c099fff part-2";
    expect(&daemon, "/history", 200, &["Job c150fff", streaks, "Older commits"]);
    expect(&daemon, "/history?skip=148", 200, &["Job c002fff Feb 25 c001fff Feb 25 part-0 red since at least c001fff"]);
}

#[test]
fn a_grid_joins_jobs_whose_names_hold_their_values_and_links_a_lone_job() {
    let scratch = Scratch::default();
    for (run, os, conclusion) in
        [("1", "linux", "failure"), ("2", "linux", "failure"), ("1", "mac", "failure"), ("2", "mac", "success")]
    {
        let (name, matrix) = (format!("Test on {os}"), format!("os={os}"));
        scratch.ingest("output\n", &["--job", &name, "--run", run, "--matrix", &matrix, "--conclusion", conclusion]);
    }
    let daemon = scratch.serve(&[]);
    expect(&daemon, "/?q=is:failure", 200, &["Test on … : matching failures", "linux 100% 2 of 2 mac 50% 1 of 2"]);
    let page = daemon.request(Method::GET, "/?q=is:failure").send().unwrap().text().unwrap();
    let tiles = page.split_once("class=\"tiles ").unwrap().1.split_once("</ul>").unwrap().0;
    let (linux, mac) = tiles.split_once("<code>mac").unwrap();
    let lone_job = scratch.search("is:failure matrix.os:mac")["hits"][0]["id"].as_str().unwrap().to_owned();
    assert!(linux.contains("href=\"/?q=") && mac.contains(&format!("href=\"/jobs/{lone_job}")), "{tiles}");
}

#[test]
fn jobs_of_one_name_have_a_row_for_each_combination() {
    let scratch = Scratch::default();
    for (from, to, conclusion) in [("from=1", "to=2", "failure"), ("from=2", "to=1", "success")] {
        let flags = ["--job", "migrate", "--run", "1", "--matrix", from, "--matrix", to, "--conclusion", conclusion];
        scratch.ingest("output\n", &flags);
    }
    expect(&scratch.serve(&[]), "/history", 200, &["migrate (1, 2) red since at least #1 migrate (2, 1)"]);
}

#[test]
fn completion_offers_fields_values_and_stages() {
    let scratch = Scratch::default();
    scratch.ingest("output\n", &["--job", "unit tests", "--matrix", "os=ubuntu-24.04", "--branch", "main"]);
    let daemon = scratch.serve(&[]);
    let complete = |before| {
        submit(&daemon, "/complete", &[("before", before), ("after", "")]).send().unwrap().json::<Value>().unwrap()
    };
    let cases: [(&str, &str, &[&str]); 10] = [
        ("jam -bra", "bra", &["branch:"]),
        ("matrix.o", "matrix.o", &["matrix.os:"]),
        ("matrix.os:mac,24", "24", &["ubuntu-24.04"]),
        ("job:u", "u", &["\"unit tests\""]),
        ("is:fla", "fla", &["flaky"]),
        ("jam | ra", "ra", &["rate by "]),
        ("jam | count by repo,bran", "bran", &["branch"]),
        ("\"the bra", "\"the bra", &[]),
        ("job:\"unit t", "\"unit t", &["\"unit tests\""]),
        ("/jam|co", "co", &[]),
    ];
    for (before, word, expected) in cases {
        let reply = complete(before);
        assert_eq!(
            (&reply["word"], strings(&reply["suggestions"], "text")),
            (&json!(word), expected.to_vec()),
            "{before}"
        );
    }
    assert_eq!(complete("é is:purple x")["fault"], json!(["é is:", "purple", " x"]));
}

#[test]
fn a_form_overwrites_nothing_by_accident_and_no_other_site_can_send_it() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    let new = |query| submit(&daemon, "/saved/save", &[("name", "jam"), ("query", query)]);
    for (header, value) in [("sec-fetch-site", "cross-site"), ("origin", "https://other.example"), ("origin", "null")] {
        assert_eq!(new("jam").header(header, value).send().unwrap().status(), 403);
    }
    assert!(list(&daemon.get("saved")["saved"]).is_empty());
    assert!(new("is:purple").send().unwrap().text().unwrap().contains(">is:purple</textarea>"));
    assert_eq!(new("jam").header("origin", &daemon.url).send().unwrap().status(), 200);
    assert!(new("other").send().unwrap().text().unwrap().contains("choose another name"));
    assert_eq!(daemon.get("saved/jam")["query"], "jam");
}

#[test]
fn the_next_page_of_a_query_that_was_read_as_literal_text_has_the_rest() {
    let scratch = Scratch::default();
    for number in 0..21 {
        scratch.ingest(format!("job {number}\nstatus is:purple now\n"), &[]);
    }
    let daemon = scratch.serve(&[]);
    let first = daemon.request(Method::GET, "/?q=status+is:purple+now").send().unwrap().text().unwrap();
    let link = first.split_once("\" rel=\"next\"").unwrap().0.rsplit_once('"').unwrap().1.replace("&#38;", "&");
    expect(&daemon, &link, 200, &["21 jobs", "status is:purple now"]);
}

#[test]
fn a_job_that_shows_no_run_or_date_is_told_from_one_that_does() {
    let scratch = Scratch::default();
    scratch.ingest("one\n", &["--job", "lone"]);
    scratch.ingest("two\n", &["--job", "placed", "--run", "7", "--time", "2026-03-01"]);
    for (query, name, undated) in [("-run:*", "lone", true), ("run:*", "placed", false)] {
        let hits = &scratch.search(query)["hits"];
        assert_eq!((strings(hits, "job"), &hits[0]["undated"]), (vec![name], &json!(undated)), "{query}");
    }
}
