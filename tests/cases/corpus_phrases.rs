//! Phrases and pastes of several lines on real logs. See `corpus.rs` for where those come from.

use std::fs;

use serde_json::json;
use whyred_tests::{Scratch, files_below};

use crate::corpus::{corpus, ids_by_file, ingest};
use crate::samples::list;

const PASTES: usize = 330;

/// Whether a raw line has more than its time, colours and white space.
fn has_text(line: &str) -> bool {
    !text_of(line).is_empty()
}

/// A raw line without its time and its colours, and with single spaces.
fn text_of(line: &str) -> String {
    let line = line.trim_start_matches('\u{feff}');
    let is_time = |word: &str| word.starts_with("20") && word.contains('T') && word.ends_with('Z');
    let body = line.split_once(' ').or(Some((line.trim_end(), ""))).filter(|(first, _)| is_time(first));
    let body = body.map_or(line, |(_, rest)| rest).replace("^[[", "\x1b[");
    let mut pieces = body.split("\x1b[");
    let start = pieces.next().unwrap_or_default();
    let after_escapes =
        pieces.map(|piece| piece.split_once(|letter: char| letter.is_ascii_alphabetic()).unwrap_or_default().1);
    let plain: String = [start].into_iter().chain(after_escapes).collect();
    Vec::from_iter(plain.split_whitespace()).join(" ")
}

#[test]
#[ignore = "needs the corpus"]
fn phrases_and_pastes_find_what_was_printed() {
    let scratch = Scratch::default();
    let ids = ids_by_file(&ingest(&scratch, &corpus("job-logs")));
    let daemon = scratch.serve(&[]);
    scratch.expect_totals(&[("out of memory", 2), ("undefined reference to", 0)]);
    assert!(scratch.search("undefined reference to")["warnings"].to_string().contains("words:"));

    let (files, mut rng) = (files_below(&corpus("job-logs")), fastrand::Rng::with_seed(14));
    let (mut tried, mut misses) = (0, Vec::new());
    while tried < PASTES {
        let file = rng.choice(&files).unwrap();
        let log = fs::read_to_string(file).unwrap();
        let lines: Vec<&str> = log.split_terminator('\n').collect();
        let start = rng.usize(..lines.len());
        let block = &lines[start..lines.len().min(start + rng.usize(2..=12))];
        if !has_text(block[0]) || block.iter().filter(|line| has_text(line)).count() < 2 {
            continue;
        }
        tried += 1;
        let request = json!({"q": block.join("\n"), "limit": 10_000, "max_matches": 3});
        let reply = daemon.post("search", request.to_string());
        let hit = list(&reply["hits"]).iter().find(|hit| hit["id"] == ids[file][0]);
        let first = hit.map(|hit| &hit["matches"][0]).filter(|first| first["source"] == "log");
        let shown = first.map(|first| first["line"].as_u64().unwrap() as usize - 1);
        // A log may hold the same block twice, and nothing in the paste tells which one was copied.
        let texts_from = |index: usize| lines[index..].iter().map(|line| text_of(line)).filter(|text| !text.is_empty());
        let length = block.iter().filter(|line| has_text(line)).count();
        if !shown.is_some_and(|shown| texts_from(shown).take(length).eq(texts_from(start).take(length))) {
            misses.push(format!("{}:{} shows {:?}", file.display(), start + 1, shown.map(|index| index + 1)));
        }
    }
    println!("{} of {PASTES} pastes do not start at their block: {misses:#?}", misses.len());
    assert!(misses.len() <= PASTES / 100);
}
