//! `serve --watch`

use std::fs::{self, File};
use std::io::Write;

use whyred_tests::{Scratch, eventually};

use crate::samples::{archived, gzipped, zipped};

fn append(scratch: &Scratch, name: &str, text: &str) {
    File::options().append(true).create(true).open(scratch.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
}

fn log_with(scratch: &Scratch, text: &str) -> String {
    scratch.await_total(text, 1);
    String::from_utf8(scratch.raw_log(&scratch.hit(text))).unwrap()
}

#[test]
fn every_line_is_read_once_through_growth_rotation_truncation_and_restarts() {
    let scratch = Scratch::default();
    let (log, rotated) = (scratch.path("w/build.log"), scratch.path("w/build.log.1"));
    let mut daemon = scratch.write("w/build.log", "start\n").serve(&["--watch", "w"]);
    scratch.await_total("start is:running", 1);
    append(&scratch, "w/build.log", "grown\n");
    assert_eq!(log_with(&scratch, "grown"), "start\ngrown\n");

    drop(daemon);
    append(&scratch, "w/build.log", "unseen\n");
    fs::rename(&log, &rotated).unwrap();
    append(&scratch, "w/build.log", "start\ngrown\nsecond\n");
    daemon = scratch.serve(&["--watch", "w"]);
    assert_eq!(log_with(&scratch, "unseen"), "start\ngrown\nunseen\n");
    assert_eq!(log_with(&scratch, "second"), "start\ngrown\nsecond\n");

    fs::rename(&rotated, scratch.path("w/build.log.2")).unwrap();
    fs::copy(&log, &rotated).unwrap();
    scratch.write("w/build.log.3.gz", gzipped("start\n")).write("w/marker.log", "marker\n").await_total("marker", 1);
    scratch.write("w/build.log", "a third, which is longer than the one before\n");
    assert_eq!(log_with(&scratch, "third"), "a third, which is longer than the one before\n");
    scratch.write("w/build.log", "4th\n").await_total("4th", 1);
    scratch.await_total("third is:unknown", 1);
    scratch.expect_totals(&[("", 5), ("start", 2)]);
    drop(daemon);
}

#[test]
fn a_pattern_gives_fields_and_keeps_a_rotated_log_in_its_job() {
    let scratch = Scratch::default();
    scratch.write(
        "whyred.toml",
        r"watch = [{ path = 'w', pattern = '^(?<run>\d+)/(?<job>\w+)-(?<matrix.os>\w+)\.log$' }]",
    );
    let _daemon = scratch
        .write("w/7/test-mac.log", "one\n")
        .write("w/notes.log", "ignored\n")
        .serve(&["--config", "whyred.toml"]);
    scratch.await_total("one run:7 job:test matrix.os:mac", 1);
    fs::rename(scratch.path("w/7/test-mac.log"), scratch.path("w/7/test-mac.log.1")).unwrap();
    append(&scratch, "w/7/test-mac.log.1", "two\n");
    append(&scratch, "w/7/test-mac.log", "three\n");
    assert_eq!(log_with(&scratch, "three"), "one\ntwo\nthree\n");
    scratch.expect_totals(&[("", 1)]);
    append(&scratch, "w/7/test-mac.log", "Finished: FAILURE\n");
    scratch.await_total("is:failure", 1);
    scratch.write("w/7/test-mac.log", "\0\0\0\0\0\0Finished: SUCCESS\n").await_total("is:success attempt:2", 1);
    scratch.hit("is:failure attempt:1");
    scratch.write("whyred.toml", "watch = [{ path = 'w', pattern = '(?<colour>.*)' }]");
    scratch.run(&["serve", "--config", "whyred.toml"]).expect(2).complains(&["group colour", "no such field"]);
    scratch.run(&["serve", "--watch", "none"]).expect(2).complains(&["cannot watch none"]);
}

#[test]
fn an_archive_is_read_whole_and_a_broken_one_shows_in_the_status() {
    let (scratch, archive) = (Scratch::default(), zipped(&archived(0, "2026-03-03T14:05", "build", "zipped")));
    let daemon = scratch.write("w/logs.zip", &archive[..100]).write("w/notes.md", "error").serve(&["--watch", "w"]);
    eventually("an error", || {
        daemon.get("status")["sources"][0]["last_error"].as_str().is_some_and(|error| error.contains("logs.zip"))
    });
    scratch.write("w/logs.zip", &archive).await_total("zipped is:success", 1);
    scratch.expect_totals(&[("", 1)]);
}

#[test]
fn a_line_over_the_limit_does_not_stop_its_file() {
    let scratch = Scratch::default();
    let _daemon = scratch.write("w/a.log", format!("{}\nafter it\n", "x".repeat(17 << 20))).serve(&["--watch", "w"]);
    scratch.await_total("after it", 1);
}

#[test]
fn a_file_in_utf_16_or_gzip_that_grows_stays_one_job() {
    let scratch = Scratch::default();
    let text = "\u{feff}first ⚙\r\nsecond 🔧\r\nthird\r\n";
    let units = || text.encode_utf16();
    let encodings: [Vec<u8>; 2] =
        [units().flat_map(u16::to_le_bytes).collect(), units().flat_map(u16::to_be_bytes).collect()];
    let mut daemon = scratch.write("w/.keep", "").serve(&["--watch", "w"]);
    // The writes end within a code unit, between the two units of a character, and at the end.
    for (round, (piece, word)) in
        [(0..21, "first"), (21..36, "second"), (36..encodings[0].len(), "third")].into_iter().enumerate()
    {
        let writes = [
            ("w/little.log", encodings[0][piece.clone()].to_vec()),
            ("w/big.log", encodings[1][piece].to_vec()),
            ("w/packed.log.gz", gzipped(format!("{word}\n"))),
        ];
        for (name, bytes) in writes {
            File::options().append(true).create(true).open(scratch.path(name)).unwrap().write_all(&bytes).unwrap();
        }
        scratch.await_total(word, 3);
        if round == 1 {
            drop(daemon);
            daemon = scratch.serve(&["--watch", "w"]);
        }
    }
    scratch.expect_totals(&[("", 3)]);
    let hits = scratch.search("🔧")["hits"].take();
    assert_eq!([0, 1].map(|hit| scratch.raw_log(&hits[hit])), [&text.as_bytes()[3..]; 2]);
}
