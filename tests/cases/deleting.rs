//! `delete` and retention.

use reqwest::Method;
use serde_json::json;
use whyred_tests::{Scratch, eventually};

use crate::samples::*;
use crate::traces::{bulky, files_with};

fn days_ago(days: i64) -> String {
    (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days)).to_string()
}

#[test]
fn delete_shows_what_it_would_remove_and_asks() {
    let scratch = Scratch::default();
    scratch.ingest("one\n", &["--job", "lint", "--branch", "main"]);
    scratch.ingest("two\n", &["--job", "build", "--branch", "topic"]);
    scratch.run(&["delete", "-branch:main"]).expect(2).complains(&["build", "matches 1 job", "[y/N]", "--yes"]);
    scratch.pipe("\n", &["delete", "job:build"]).expect(2).complains(&["nothing was deleted"]);
    scratch
        .run(&["delete", "job:build", "--dry-run", "--yes"])
        .expect(0)
        .prints(&["build · unknown · topic", "matches 1 job"]);
    for (query, why) in [
        (" ", "would match every job"),
        ("two | limit 1", "leave out"),
        ("NOT brnach:main", "did you mean"),
        ("-matrix.oss:linux", "no job has"),
        ("--force", "--force"),
    ] {
        scratch.run(&["delete", "--yes", query]).expect(2).complains(&[why]);
    }
    scratch.run(&["delete", "--yes", "three"]).expect(1).prints(&["No job matches"]);
    scratch.expect_totals(&[("", 2)]);
    scratch.pipe("Y\r\n", &["delete", "job:build"]).expect(0).prints(&["Deleted 1 job"]);
    assert_eq!(scratch.hit("")["job"], "lint");
}

#[test]
fn a_job_that_comes_after_the_question_is_spared() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    daemon.post("ingest?job=early", "jam 1\n");
    let plan = daemon.post("delete", json!({"q": "jam", "dry_run": true}).to_string());
    daemon.post("ingest?job=late", "jam 2\n");
    assert_eq!(daemon.post("delete", json!({"q": "jam", "as_of": plan["as_of"]}).to_string())["deleted"], 1);
    assert_eq!(scratch.hit("jam")["job"], "late");
}

#[test]
fn no_file_keeps_a_trace_and_shared_text_stays() {
    let scratch = Scratch::default();
    let daemon = scratch.serve_with("[[webhooks]]\nname = 'down'\nformat = 'slack'\nurl = 'http://127.0.0.1:9/'");
    daemon.call(Method::PUT, "saved/jams", json!({"query": "jammed", "alert": {"webhooks": ["down"]}}).to_string());
    let (kept, fields) = (bulky("kept", 5 << 20), "repo=gone/repo&conclusion=failure&label.quince=1");
    daemon.post("ingest?job=kept", kept.clone());
    daemon.post("ingest?job=twin&repo=gone/repo&run=1", kept.clone());
    daemon.post(&format!("ingest?job=large&{fields}"), bulky("error: walnut jammed", 5 << 20));
    daemon.post(&format!("ingest?job=damson&{fields}"), "error: medlar jammed\n");
    daemon.post("ingest", zipped(&[("one.log", "error: sloe\n"), ("two.log", "neighbour\n")]));
    daemon.post(&format!("streams/live?{fields}"), "loquat");
    daemon.post("streams/live", " and so on\n");
    eventually("a waiting notice", || daemon.get("alerts")["waiting"]["down"].as_u64() > Some(0));
    let words = ["walnut", "damson", "medlar", "sloe", "loquat", "quince", "gone/repo"];
    words.iter().for_each(|word| assert_ne!(files_with(&scratch, word), [""; 0], "{word}"));

    scratch.run(&["delete", "--yes", "repo:gone/repo OR sloe"]).expect(0).prints(&["Deleted 5 jobs"]);
    words.iter().for_each(|word| assert_eq!(files_with(&scratch, word), [""; 0], "{word}"));
    assert!(scratch.raw_log(&scratch.hit("job:kept")) == kept.as_bytes());
    scratch.expect_totals(&[("", 2), ("neighbour", 1)]);
    assert_eq!(daemon.call(Method::POST, "streams/live?offset=17", "more\n").1["offset"], 0);
    daemon.post(&format!("ingest?job=damson&{fields}"), "error: medlar jammed\n");
    scratch.expect_totals(&[("medlar", 1)]);
    scratch.run(&["check"]).expect(0);
}

#[test]
fn a_deleted_live_log_is_not_brought_back_by_its_closing() {
    let scratch = Scratch::default();
    let daemon = scratch.serve_with("[ingest]\nstream_idle_time = '2s'");
    daemon.post("streams/gone?job=gone", "one\n");
    daemon.post("streams/kept?job=kept", "two\n");
    daemon.post("delete", json!({"q": "job:gone"}).to_string());
    scratch.await_total("is:running", 0);
    assert_eq!(scratch.hit("")["job"], "kept");
}

#[test]
fn jobs_expire_by_age_only_when_that_is_set() {
    let scratch = Scratch::default();
    for (name, conclusion, age) in
        [("old-red", "failure", 100), ("red", "failure", 40), ("old-green", "success", 40), ("green", "success", 5)]
    {
        scratch.ingest(name, &["--job", name, "--conclusion", conclusion, "--time", &days_ago(age)]);
    }
    scratch.expect_totals(&[("", 4)]);
    let _daemon = scratch.serve_with("[retention]\nmax_age = '90d'\nmax_passing_age = '30d'");
    scratch.await_total("", 2);
    assert_eq!(strings(&scratch.search("")["hits"], "job"), ["green", "red"]);
    scratch
        .write("slip.toml", "[retention]\nmax_size = 100")
        .run(&["status", "--config", "slip.toml"])
        .expect(2)
        .complains(&["every job"]);
    for age in ["30", "'6M'"] {
        scratch
            .write("slip.toml", format!("[retention]\nmax_age = {age}"))
            .run(&["status", "--config", "slip.toml"])
            .expect(2)
            .complains(&["in days"]);
    }
}

#[test]
fn the_oldest_jobs_make_way_in_a_store_of_limited_size() {
    let scratch = Scratch::default();
    // A cluster counts its segments only.
    let size = if scratch.cluster().is_some() { "1.5 MB" } else { "4 MB" };
    scratch.write("whyred.toml", format!("[retention]\nmax_size = '{size}'"));
    let mut rng = fastrand::Rng::with_seed(3);
    for age in (0..30).rev() {
        let log: String = (0..5000).map(|_| format!("{:032x}\n", rng.u128(..))).collect();
        scratch.ingest(log, &["--config", "whyred.toml", "--job", &age.to_string(), "--time", &days_ago(age)]);
    }
    let left = scratch.search("");
    let ages = strings(&left["hits"], "job");
    assert!((10..25).contains(&ages.len()), "{ages:?}");
    assert_eq!(ages, Vec::from_iter((0..ages.len()).map(|age| age.to_string())));
    assert!(whyred_tests::measure::megabytes(&scratch.path("data")) <= 4.0);
}
