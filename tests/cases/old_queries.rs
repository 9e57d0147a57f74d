//! The saved queries and alerts of a store of format 1 keep their meaning, although bare words are now a phrase.
//!
//! Both formats lay these out alike, so each test writes a store and then lowers it to format 1.

use std::fs;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Daemon, Scratch, eventually};

use crate::samples::{list, strings};

/// Gives the derived tables their layout of format 1. The columns stay empty, since the migration drops them.
const TO_FORMAT_1: &str = "
    CREATE TABLE generation AS SELECT generation AS number FROM state;
    DROP TRIGGER job_added; DROP TRIGGER job_removed; DROP INDEX jobs_by_run; DROP INDEX jobs_by_provider_run;
    DROP TABLE state; DROP TABLE totals; DROP TABLE runs; DROP TABLE chunk_owners;
    DROP TABLE packets; DROP TABLE packet_parts; DROP TABLE packet_uses;
    ALTER TABLE jobs DROP conclusion; ALTER TABLE jobs DROP repo; ALTER TABLE jobs DROP provider_run;
    ALTER TABLE purges DROP jobs;
    CREATE TABLE columns (name, value, jobs); CREATE TABLE column_names (name, changed);
    PRAGMA user_version = 1;";

/// Returns the new content of the file.
fn lower_catalogue(scratch: &Scratch, name: &str) -> Vec<u8> {
    rusqlite::Connection::open(scratch.path(name)).unwrap().execute_batch(TO_FORMAT_1).unwrap();
    fs::read(scratch.path(name)).unwrap()
}

fn lower_store(scratch: &Scratch) {
    lower_catalogue(scratch, "data/catalogue.db");
    fs::remove_dir_all(scratch.path("data/jobs.index")).unwrap();
}

fn with_saved_queries(scratch: Scratch) -> Scratch {
    scratch.ingest("No space left on device\n", &["--job", "in-order"]);
    scratch.ingest("left with no free space\n", &["--job", "scattered"]);
    for (name, query) in [("disk", "no space left  -job:x|count by job"), ("nested", "saved:disk NOT device on")] {
        scratch.run(&["saved", "add", name, query, "--description", "Full disks"]).expect(0);
    }
    scratch
}

fn expect_same_meaning(scratch: &Scratch) {
    scratch.expect_totals(&[("saved:disk", 2), ("saved:nested", 1)]);
    scratch.run(&["saved", "add", "recent", "no space left"]).expect(0);
    let saved = scratch.run(&["saved", "list", "--json"]).expect(0).json()["saved"].take();
    assert_eq!(
        strings(&saved, "query"),
        ["words:\"no space left\"  -job:x|count by job", "saved:disk NOT words:\"device on\"", "no space left"]
    );
    assert_eq!(saved[0]["description"], "Full disks");
    scratch.run(&["check"]).expect(0);
}

#[test]
fn the_bare_words_of_an_old_store_are_rewritten_once() {
    let scratch = with_saved_queries(Scratch::embedded());
    lower_store(&scratch);
    expect_same_meaning(&scratch);
}

#[test]
fn the_bare_words_of_an_old_backup_are_rewritten_and_those_of_a_new_one_are_not() {
    let original = with_saved_queries(Scratch::embedded());
    original.run(&["backup", "backup"]).expect(0);
    let restored = || {
        let scratch = Scratch::default();
        scratch.run(&["restore", original.path("backup").to_str().unwrap()]).expect(0);
        scratch
    };
    restored().expect_totals(&[("saved:disk", 1)]);

    let mut checksum = flate2::Crc::new();
    let catalogue = lower_catalogue(&original, "backup/catalogue.db");
    checksum.update(&catalogue);
    let mut manifest: Value = serde_json::from_slice(&fs::read(original.path("backup/backup.json")).unwrap()).unwrap();
    manifest["format_version"] = json!(1);
    manifest["files"]["catalogue.db"]["crc32"] = json!(checksum.sum());
    manifest["files"]["catalogue.db"]["size"] = json!(catalogue.len());
    original.write("backup/backup.json", manifest.to_string());
    expect_same_meaning(&restored());
}

#[test]
fn an_alert_goes_on_where_it_stopped() {
    let scratch = Scratch::embedded();
    let alert_after = |daemon: &Daemon, notices: usize| {
        let alert = || daemon.get("alerts")["alerts"][0].take();
        eventually("the alert fires", || list(&alert()["notices"]).len() >= notices);
        alert()
    };
    let daemon = scratch.serve(&[]);
    let saved = json!({"query": "no space left", "alert": {"cooldown": "0s"}});
    assert_eq!(daemon.call(Method::PUT, "saved/disk", saved.to_string()).0, 201);
    scratch.ingest("No space left on device\n", &["--job", "told", "--conclusion", "failure"]);
    let before = alert_after(&daemon, 1);
    daemon.stop();

    // An alert that is armed anew would pass over this job, which ends a whole second before the daemon is back.
    scratch.ingest("left with no free space\n", &["--job", "untold", "--conclusion", "failure"]);
    std::thread::sleep(Duration::from_millis(1100));
    lower_store(&scratch);
    let after = alert_after(&scratch.serve(&[]), 2);
    assert_eq!((&after["alert"], &after["notices"][1]), (&before["alert"], &before["notices"][0]));
    assert_eq!((list(&after["notices"]).len(), &after["notices"][0]["count"]), (2, &json!(1)));
}
