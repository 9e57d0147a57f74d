//! Signatures that the store shows to say little, and signatures that change.

use std::fs;

use serde_json::Value;
use whyred_tests::Scratch;

use crate::excuses::{explained, is, store};
use crate::samples::list;

const ISSUE: &str = "https://example.org/issues/1";
const OLD_STORE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/hidden-logs/backup");
/// What format 1 gave as the signature of `error: the spring broke` in that store.
const OLD_SIGNATURE: &str = "03ef27ddca1d45c4";

fn failure(scratch: &Scratch, id: &str) -> Value {
    explained(scratch, id)["failures"][0].take()
}

fn signature(scratch: &Scratch, id: &str) -> String {
    failure(scratch, id)["signature"].as_str().unwrap().to_owned()
}

/// Makes these rules the ones in force, and applies them to the stored jobs.
fn reindex_with(scratch: &Scratch, rules: &str) {
    scratch.write("rules.toml", rules);
    scratch.run(&["reindex", "--config", "rules.toml"]).expect(0);
}

#[test]
fn a_line_that_follows_different_faults_names_none_of_them() {
    let scratch = Scratch::default();
    let failing = |error: &str| format!("{error}\nsending the report\nmetrics: AccessDenied");
    let first = store(&scratch, 0, 1, "--run 1", &failing("KeyError: 'pears'"));
    assert_eq!(failure(&scratch, &first)["title"], "metrics: AccessDenied");
    let query = format!("signature:{}", signature(&scratch, &first));

    let second = store(&scratch, 0, 2, "--run 2", &failing("ValueError: no vintage"));
    let titles = [&first, &second].map(|id| failure(&scratch, id)["title"].take());
    assert_eq!(titles, ["KeyError: 'pears'", "ValueError: no vintage"]);
    assert_eq!(scratch.hit(&query)["id"], first);
}

#[test]
fn a_known_issue_and_a_link_follow_a_signature_that_a_rule_changes() {
    let scratch = Scratch::default();
    let jam = store(&scratch, 0, 1, "--run 1", "error: the gears jam");
    let slack = store(&scratch, 0, 2, "--run 2", "error: the spring is slack");
    let old = signature(&scratch, &jam);
    scratch.run(&["saved", "add", "jam", &format!("signature:{old}"), "--issue", ISSUE]).expect(0);

    // This rule merges both failures. Once it is gone, the known issue must cover only its own again.
    reindex_with(&scratch, "[[rules]]\nname = 'all'\npattern = '^error: (?<key>the) '");
    assert_ne!(signature(&scratch, &jam), old);
    assert!(is(&scratch, "known", &jam));
    reindex_with(&scratch, "[[rules]]\nname = 'jam'\npattern = '^error: the (?<key>gears) jam'");
    assert_eq!([&jam, &slack].map(|id| is(&scratch, "known", id)), [true, false]);

    // The link outlives the job that had the old signature.
    let daemon = scratch.serve(&["--config", "rules.toml"]);
    daemon.post("ingest?repo=acme/0&run=3&conclusion=failure", "error: the gears jam");
    assert_eq!(daemon.get("search?q=is:known")["total"], 2);
    daemon.stop();
    reindex_with(&scratch, "[[rules]]\nname = 'jam'\npattern = '^error: the gears (?<key>jam)'");
    scratch.run(&["delete", "--yes", "run:1"]).expect(0);
    let later = scratch.hit("run:3")["id"].as_str().unwrap().to_owned();
    let daemon = scratch.serve(&["--config", "rules.toml"]);
    assert_eq!(daemon.get(&format!("failures/{old}"))["latest"], later);
    assert!(is(&scratch, "known", &later));
}

#[test]
fn a_known_issue_covers_new_jobs_before_the_old_ones_are_reindexed() {
    let scratch = Scratch::default();
    let old = signature(&scratch, &store(&scratch, 0, 1, "--run 1", "error: the gears jam"));
    scratch.run(&["saved", "add", "jam", &format!("signature:{old}"), "--issue", ISSUE]).expect(0);
    let daemon = scratch.serve_with("[[rules]]\nname = 'jam'\npattern = '^error: the (?<key>gears) jam'");
    daemon.post("ingest?repo=acme/0&run=2&conclusion=failure", "error: the gears jam");
    assert_eq!([&daemon.get("failures")["total"], &daemon.get("search?q=is:known")["total"]], [2, 2]);
}

#[test]
fn a_signature_that_a_rule_splits_reaches_each_part() {
    let scratch = Scratch::default();
    let ids = [(1, "7"), (2, "8"), (3, "8")]
        .map(|(day, gear)| store(&scratch, 0, day, "", &format!("error: gear {gear} jams")));
    let old = signature(&scratch, &ids[0]);
    reindex_with(
        &scratch,
        "[[rules]]\nname = 'seven'\npattern = '(?<key>gear) 7'\n[[rules]]\nname = 'eight'\npattern = '8 (?<key>jams)'",
    );
    scratch.expect_totals(&[(&format!("signature:{old}"), 3), (&format!("-signature:{old}"), 0)]);
    let daemon = scratch.serve(&["--config", "rules.toml"]);
    let page = daemon.get(&format!("failures/{old}"));
    assert_eq!(list(&page["jobs"]).len(), 2);
    assert!(page["warnings"][0].as_str().unwrap().contains("split this failure into 2"));
    let warnings = ["split this failure into 2", "no job with this failure matches"];
    crate::pages::expect(&daemon, &format!("/failures/{old}?q=branch:none"), 200, &warnings);
}

#[test]
fn a_line_that_a_passing_job_clears_hands_on_no_excuse() {
    let scratch = Scratch::default();
    let noise = "curl: (6) Could not resolve host: cache.example.org";
    let id = store(&scratch, 0, 2, "--run 2", &format!("error: the gears jam\n{noise}"));
    scratch
        .run(&["saved", "add", "dns", &format!("signature:{}", signature(&scratch, &id)), "--issue", ISSUE])
        .expect(0);
    scratch.ingest(noise, &["--repo", "acme/0", "--job", "build", "--run", "1", "--conclusion", "success"]);
    assert_eq!(failure(&scratch, &id)["title"], "error: the gears jam");
    assert!(!is(&scratch, "known", &id));
}

#[test]
fn a_signature_of_format_1_still_reaches_its_failure() {
    for is_backup in [false, true] {
        let scratch = if is_backup { Scratch::default() } else { Scratch::embedded() };
        if is_backup {
            scratch.run(&["restore", OLD_STORE]).expect(0);
        } else {
            scratch.write("data/catalogue.db", fs::read(format!("{OLD_STORE}/catalogue.db")).unwrap());
        }
        let query = format!("signature:{OLD_SIGNATURE}");
        let old = scratch.hit(&query)["id"].as_str().unwrap().to_owned();
        assert_ne!(signature(&scratch, &old), OLD_SIGNATURE);
        scratch.run(&["saved", "add", "slack", &query, "--issue", ISSUE]).expect(0);
        let new = store(&scratch, 0, 1, "", "error: the spring broke");
        assert_eq!([&old, &new].map(|id| is(&scratch, "known", id)), [true, true]);
        assert_eq!(scratch.serve(&[]).get(&format!("failures/{OLD_SIGNATURE}"))["count"], 2);
    }
}
