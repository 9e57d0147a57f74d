//! Bare words as a phrase, `words:"…"`, and where the matches of a paste start.

use serde_json::{Value, json};
use whyred_tests::Scratch;

use crate::samples::{EXIT_1, job_log, list};

fn with_jobs(jobs: &[(&str, &str)]) -> Scratch {
    let scratch = Scratch::default();
    jobs.iter().for_each(|(name, log)| _ = scratch.ingest(log, &["--job", name]));
    scratch
}

/// The highlighted texts of a hit's first match.
fn highlighted(hit: &Value) -> Vec<&str> {
    let (text, ranges) = (hit["matches"][0]["text"].as_str().unwrap(), list(&hit["matches"][0]["ranges"]));
    ranges.iter().map(|range| &text[range[0].as_u64().unwrap() as usize..range[1].as_u64().unwrap() as usize]).collect()
}

fn line_numbers(hit: &Value) -> Vec<u64> {
    let in_log = list(&hit["matches"]).iter().filter(|found| found["source"] == "log");
    in_log.map(|found| found["line"].as_u64().unwrap()).collect()
}

#[test]
fn bare_words_match_in_their_order_with_any_white_space() {
    let scratch = with_jobs(&[
        ("spaced", "out: fatal: Out \t of\u{a0}MEMORY, giving up\n"),
        ("scattered", "test memory_pool_stays_out_of_swap ... ok\n"),
        ("broken", "out of\nmemory\n"),
        ("ran out  of gears", "fine\n"),
    ]);
    assert_eq!(highlighted(&scratch.hit("out of memory")), ["Out \t of\u{a0}MEMORY"]);
    assert_eq!(scratch.hit("out of gears")["matches"][0]["source"], "name");
    scratch.expect_totals(&[
        ("ut of mem", 1),
        ("\"out of memory\"", 0),
        ("phrase:\"out of memory\"", 1),
        ("NOT out of memory", 3),
        ("outof memory", 0),
        ("words:\"out of memory\"", 2),
        ("-words:\"out of memory\"", 2),
    ]);
}

#[test]
fn a_phrase_as_github_shows_it_finds_the_runners_marker() {
    let log = job_log("2026-03-03T14:05", "a", "##[error]The  gears jam\n##[warning]  Low oil");
    with_jobs(&[("a", &log)]).expect_totals(&[
        ("Error: The gears jam", 1),
        ("Warning: low oil", 1),
        ("Error: gears jam", 0),
        ("Error: low oil", 0),
        ("words:\"Error: jam gears\"", 1),
    ]);
}

#[test]
fn loose_words_must_stand_in_one_piece_between_carriage_returns() {
    let line = "[1/2] Passed -> cart.js\r[2/2] Failed -> stock.js";
    let scratch = with_jobs(&[("unit", line)]);
    scratch.expect_totals(&[("words:\"Failed cart.js\"", 0), ("words:\"cart.js Passed\"", 1), (line, 1)]);
    assert_eq!(scratch.hit("words:\".js failed\"")["matches"][0]["ranges"], json!([[30, 36], [45, 48]]));
}

#[test]
fn an_empty_result_counts_the_loose_matches_and_lists_none() {
    let scratch = with_jobs(&[("a", "out of memory\n"), ("b", "memory ran out, of course\n"), ("c", "fine\n")]);
    for (query, hint) in [
        ("memory of out", "`words:\"memory of out\"` takes them in any order, and finds 2 jobs"),
        ("memory of out job:b", "`words:\"memory of out\" job:b` takes them in any order, and finds 1 job"),
        (&"memory of out ".repeat(50), "`words:\"…\"` takes them in any order, and finds 2 jobs"),
    ] {
        let reply = scratch.search(query);
        assert_eq!((&reply["total"], &reply["hits"]), (&json!(0), &json!([])), "{query}");
        assert!(list(&reply["warnings"]).iter().any(|warning| warning.as_str().unwrap().contains(hint)), "{reply}");
    }
    assert_eq!(scratch.search("out of gears")["warnings"], json!([]));
}

#[test]
fn the_printed_reading_finds_the_same_jobs() {
    let scratch = with_jobs(&[("a", "this OR that\n"), ("b", "that OR this\n")]);
    for (query, total) in [("phrase:\"this OR that\"", 1), ("words:\"that this\"", 2)] {
        let reply = scratch.search(query);
        assert_eq!((&reply["query"], &reply["total"]), (&json!(query), &json!(total)));
    }
    assert_eq!(scratch.search("phrase:\"or  that\"")["query"], "or that");
}

#[test]
fn the_matches_of_a_paste_start_where_its_lines_stand_together() {
    let block = format!("Traceback:\n  File \"gear.py\" line 3\n\nValueError: no teeth\n{EXIT_1}");
    let decoys = format!("Traceback:\n{}ValueError: no teeth\n", "fine\n".repeat(30)).repeat(12);
    let log = format!("{decoys}ValueError: no teeth\n{block}\n");
    let start = decoys.lines().count() as u64 + 2;
    let scratch = with_jobs(&[("unit", &log)]);

    let hit = scratch.hit(&block);
    assert_eq!((&hit["matches"][0]["line"], &hit["more_matches"]), (&json!(start), &json!(true)));
    assert_eq!(line_numbers(&hit)[..5], [start, start + 1, start + 3, start + 4, 1]);
    for flags in [&["--strict"][..], &["--literal"]] {
        let reply = scratch.pipe(&block, &[&["search", "--json", "-m", "1", "-"], flags].concat()).expect(0).json();
        assert_eq!(line_numbers(&reply["hits"][0]), [start]);
    }
    scratch.run(&["saved", "add", "teeth", &block]).expect(0);
    assert_eq!(scratch.hit("saved:teeth")["matches"], hit["matches"]);
    let printed = scratch.pipe(&block, &["search", "-m", "10", "-"]).expect(0).stdout;
    assert_eq!(printed.lines().nth(2).unwrap().trim(), format!("{start}: Traceback:"));

    // In another job the lines may have another order, and one of them may be far away.
    let filler = "fine\n".repeat(40);
    let scratch = with_jobs(&[("other", &format!("alpha\n{filler}delta\n{filler}gamma\nalpha\nbeta\n"))]);
    assert_eq!(line_numbers(&scratch.hit("alpha\nbeta\ngamma\ndelta")), [83, 84, 85, 1, 42]);
    assert_eq!(line_numbers(&scratch.hit("delta\nbeta")), [42, 85]);
}
