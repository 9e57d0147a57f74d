//! A flipped byte in each kind of file, and the backup that makes up for it.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use whyred_tests::{Scratch, files_below};

use crate::samples::*;
use crate::traces::bulky;

/// A job in a file, one in a small write, and a saved query.
fn stocked() -> Scratch {
    let scratch = Scratch::embedded();
    let failed = ["--repo", "example/widgets", "--run", "7", "--conclusion", "failure", "--job"];
    scratch.ingest(long_log("large", 5 << 20) + "error: gear jammed\n", &[&failed[..], &["large"]].concat());
    scratch.ingest("error: spring jammed\n", &[&failed[..], &["petite", "--branch", "tangerine"]].concat());
    scratch.run(&["saved", "add", "jams", "jammed", "--description", "marmalade"]).expect(0);
    scratch.run(&["check"]).expect(0).prints(&["Checked 2 jobs and 1 segment: no damage"]);
    scratch
}

/// Undone by a second call.
fn flip(path: &Path, place: usize) {
    let mut bytes = std::fs::read(path).unwrap();
    bytes[place] ^= 4;
    std::fs::write(path, bytes).unwrap();
}

fn size(path: &Path) -> usize {
    path.metadata().unwrap().len() as usize
}

fn places_of(path: &Path, text: &[u8]) -> Vec<usize> {
    let bytes = std::fs::read(path).unwrap();
    (0..bytes.len()).filter(|&place| bytes[place..].starts_with(text)).collect()
}

fn damage(scratch: &Scratch) -> Value {
    scratch.run(&["check", "--json"]).expect(2).json()["damage"][0].clone()
}

#[test]
fn a_damaged_segment_is_named_while_the_rest_is_served() {
    let scratch = stocked();
    let (segment, large) = (scratch.path("data/segments/00000001.text"), scratch.hit("job:large"));
    for place in [0, size(&segment) * 3 / 4, size(&segment) - 30] {
        flip(&segment, place);
        let expected = json!({"file": "segments/00000001.text", "detail": "segment 1 fails its checksum", "remedy": "restore", "jobs": [large["id"]]});
        assert_eq!(damage(&scratch), expected);
        // Without literal text, every block is read.
        for (query, total) in [(r"/[s]\w{5} [j]/", 1), (r"-/[s]\w{5} [j]/", 0)] {
            let reply = scratch.run(&["search", "--json", "--strict", query]).json();
            assert_eq!((&reply["total"], &reply["partial"]), (&json!(total), &json!(true)), "{place}: {reply}");
            assert!(reply["warnings"][0].as_str().unwrap().contains("damaged: segment 1"), "{reply}");
        }
        scratch
            .run(&["delete", "--yes", r"-/[s]\w{5} [j]/"])
            .expect(2)
            .complains(&["nothing was deleted", "segment 1"]);
        scratch.run(&["log", large["id"].as_str().unwrap()]).expect(2).complains(&["segment 1"]);
        scratch.run(&["explain", "--id", "7"]).expect(0).prints(&["spring jammed"]);
        flip(&segment, place);
    }
    flip(&segment, 0);
    scratch.run(&["backup", "copy"]).expect(2).complains(&["segments/00000001.text is damaged"]);
    scratch.run(&["reindex"]).expect(0);
    std::fs::remove_file(&segment).unwrap();
    scratch.run(&["search", "jammed"]).expect(0).complains(&["segment 1: its file is missing"]);
    scratch.run(&["delete", "--yes", "job:large"]).expect(0);
    scratch.run(&["check"]).expect(0);
}

#[test]
fn a_damaged_index_is_found_and_changes_no_answer() {
    let scratch = stocked();
    let files = || -> Vec<PathBuf> {
        files_below(&scratch.path("data/segments/00000001.index")).into_iter().filter(|file| size(file) > 0).collect()
    };
    assert!(files().len() > 5);
    for index in 0..files().len() {
        let file = &files()[index];
        flip(file, size(file) / 2);
        assert_eq!(damage(&scratch)["remedy"], "reindex", "{file:?}");
        scratch.expect_totals(&[("gear jammed", 1)]);
        scratch.run(&["reindex"]).expect(0);
        scratch.run(&["check"]).expect(0);
    }
}

#[test]
fn damage_to_the_catalogue_is_found_and_derived_data_is_rebuilt() {
    let scratch = stocked();
    let catalogue = scratch.path("data/catalogue.db");
    let whole = std::fs::read(&catalogue).unwrap();
    // Records, diagnoses and the parts of a small write. Copies that SQLite has left behind do no harm.
    let frames = places_of(&catalogue, &[0x28, 0xb5, 0x2f, 0xfd]).into_iter().map(|start| start + 12);
    let found = frames.filter(|&place| {
        flip(&catalogue, place);
        let is_found = scratch.run(&["check"]).stdout.starts_with("catalogue.db: ");
        std::fs::write(&catalogue, &whole).unwrap();
        is_found
    });
    assert!(found.count() >= 7);
    let after = |before: &[u8], text: &[u8]| {
        places_of(&catalogue, text).into_iter().find(|&place| whole[..place].ends_with(before)).unwrap()
    };
    let in_saved_query = after(b"jammed", b"marmalade");
    flip(&catalogue, in_saved_query);
    assert_eq!(damage(&scratch)["remedy"], "restore");
    scratch.run(&["saved", "list"]).expect(2).complains(&["the saved query jams fails its checksum"]);
    flip(&catalogue, in_saved_query);
    // The rows of both jobs hold their conclusion, and so do the totals.
    places_of(&catalogue, b"failure").into_iter().for_each(|place| flip(&catalogue, place));
    assert_eq!(damage(&scratch)["remedy"], "reindex");
    scratch.run(&["reindex"]).expect(0);
    scratch.run(&["check"]).expect(0);
    scratch.expect_totals(&[("branch:tangerine", 1)]);
    assert_eq!(scratch.run(&["status", "--json"]).json()["conclusions"], json!({"failure": 2}));
    flip(&catalogue, 0);
    scratch.run(&["check"]).expect(2).complains(&["damaged: catalogue.db"]);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let scratch = stocked();
    let daemon = scratch.serve(&[]);
    daemon.post("ingest", "left in the log by a kill\n");
    drop(daemon);
    flip(&scratch.path("data/catalogue.db"), 63);
    let contents = || {
        Vec::from_iter(files_below(&scratch.path("data")).into_iter().map(|file| (std::fs::read(&file).unwrap(), file)))
    };
    let before = contents();
    for command in ["status", "check", "reindex"] {
        scratch.run(&[command]).expect(2).complains(&["it has format 6", "upgrade whyred"]);
    }
    assert!(contents() == before);
}

#[test]
fn a_backup_made_under_ingestion_restores_to_a_whole_store() {
    let scratch = stocked();
    let daemon = scratch.serve(&[]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..16).for_each(|number| {
                _ = daemon.post(&format!("ingest?job=later-{number}"), bulky(&format!("later {number}"), 5 << 20))
            })
        });
        for round in 0..3 {
            let (before, copy, data) =
                (daemon.get("status")["jobs"].as_u64(), format!("copy-{round}"), format!("restored-{round}"));
            let jobs = scratch.run(&["backup", &copy, "--json"]).expect(0).json()["jobs"].as_u64();
            assert!(jobs >= before);
            assert_eq!(
                scratch.run(&["restore", &copy, "--data", &data, "--json"]).expect(0).json()["jobs"].as_u64(),
                jobs
            );
            let found = scratch.run(&["search", "saved:jams OR log:later", "--data", &data, "--json"]).expect(0).json();
            assert_eq!(found["total"].as_u64(), jobs);
        }
    });
    scratch.run(&["restore", "copy-0"]).expect(2).complains(&["the daemon at"]);
}

#[test]
fn restore_verifies_and_overwrites_nothing() {
    let scratch = stocked();
    scratch.run(&["backup", "copy"]).expect(0).prints(&["Backed up 2 jobs"]);
    scratch.run(&["backup", "copy"]).expect(2).complains(&["it is not empty"]);
    scratch.run(&["restore", "copy"]).expect(2).complains(&["already holds a store"]);
    scratch.run(&["restore", "data", "--data", "new"]).expect(2).complains(&["no finished backup"]);
    scratch.run(&["check", "--data", "copy"]).expect(2).complains(&["it is a backup"]);
    scratch.run(&["backup", "other", "--data", "mistyped"]).expect(2).complains(&["no store in mistyped"]);
    scratch.run(&["status", "--data", "new"]).expect(0);
    for file in files_below(&scratch.path("copy")).into_iter().filter(|file| size(file) > 0) {
        flip(&file, size(&file) / 2);
        scratch.run(&["restore", "copy", "--data", "new"]).expect(2).complains(&["damaged"]);
        flip(&file, size(&file) / 2);
    }
    scratch.run(&["restore", "copy", "--data", "new"]).expect(0).prints(&["no damage"]);
    let hit = scratch.hit("job:large");
    assert!(
        scratch.run(&["log", hit["id"].as_str().unwrap(), "--raw", "--data", "new"]).bytes == scratch.raw_log(&hit)
    );
}
