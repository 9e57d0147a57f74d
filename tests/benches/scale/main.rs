//! Streams a long history of replayed logs into one store and 300 MB of it into another, and compares the two.
//!
//! See docs/performance.md.

mod replay;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::Value;
use whyred_tests::measure::{self, median, megabytes};
use whyred_tests::{Daemon, Scratch};

use self::replay::{Replay, hash_of};

const SEED: u64 = 23;
const SMALL_BYTES: u64 = 300_000_000;
/// The logs go to the daemon in tars of about this size.
const UPLOAD_BYTES: usize = 100_000_000;
const ROUNDS: usize = 7;
const PAGE: u64 = 20;
/// Both stores have each of these lines in three jobs, the first of which is their very first.
const RARE_LINES: [&str; 2] = [
    "The lighthouse keeper could not find the build directory",
    "HEAD is now at 5be1f07c93ad4428a61e0b7f39c2d85e1a40f6c7",
];
/// Each phrase with the number of jobs that have it. The first absent one is unlike any log, and the others are not.
const EXACT_TOTALS: [(&str, u64); 5] = [
    ("zqxjv_absent_text", 0),
    ("undefined reference to", 0),
    ("could not find the test directory", 0),
    ("lighthouse keeper could not find", 3),
    ("5be1f07c93ad4428a61e0b7f39c2d85e1a40f6c7", 3),
];

/// The times of one request on a new daemon, and again.
type Times = [f64; 2];

fn main() {
    let arguments = measure::arguments();
    let [logs, queries, rest @ ..] = &arguments[..] else {
        panic!(
            "give a folder of logs, a table of queries, and perhaps the gigabytes and a folder to keep the stores in"
        )
    };
    let large_bytes = (rest.first().map_or(30.0, |gigabytes| gigabytes.parse::<f64>().unwrap()) * 1e9) as u64;
    let scratch = Scratch::embedded();
    let folder = rest.get(1).map_or_else(|| scratch.path(""), PathBuf::from);
    let stores = ["small", "large"].map(|name| folder.join(name));
    if !stores[1].exists() {
        let replay = Replay::new(Path::new(logs), SEED);
        print_repetition(&replay);
        println!(
            "{:>10} {:>8} {:>8} {:>9} {:>9} {:>8}",
            "MB of logs", "jobs", "seconds", "MB/CPU-s", "raw/disk", "peak MB"
        );
        let [small, large] =
            [(0, SMALL_BYTES), (1, large_bytes)].map(|(own, bytes)| load(&scratch, &stores[own], &replay, bytes));
        println!("the peak of memory is {:.2} times as high\n", large / small);
    }
    let queries = Vec::from_iter(measure::queries(queries).into_iter().map(|(query, _)| query));
    let totals = compare(&scratch, &stores, "exact total of every query", &queries, "");
    let with_pages = queries.into_iter().zip(totals).filter(|(_, [small, _])| *small > PAGE).map(|(query, _)| query);
    compare(&scratch, &stores, "first page", &Vec::from_iter(with_pages), "&total=false");
    let phrases = EXACT_TOTALS.map(|(phrase, _)| format!("log:\"{phrase}\""));
    let totals = compare(&scratch, &stores, "exact total of absent and rare phrases", &phrases, "");
    assert_eq!(totals, EXACT_TOTALS.map(|(_, jobs)| [jobs; 2]));
}

/// Prints the share of the bytes that is in lines which have not come before, for the real logs and for some days.
fn print_repetition(replay: &Replay) {
    let print = |name: &str, logs: &mut dyn Iterator<Item = Vec<u8>>, seen: &mut HashSet<u64>| {
        let (mut new_bytes, mut all_bytes) = (0, 0);
        for log in logs {
            for line in log.split(|&byte| byte == b'\n') {
                let time_length = line.iter().take(32).position(|&byte| byte == b'Z').filter(|&end| end >= 27);
                let body = &line[time_length.map_or(0, |end| end + 1)..];
                all_bytes += body.len();
                new_bytes += if seen.insert(hash_of(body)) { body.len() } else { 0 };
            }
        }
        println!("{name}: {:.1}% of the text is in new lines", 100.0 * new_bytes as f64 / all_bytes as f64);
    };
    print("the real logs", &mut replay.originals().map(<[u8]>::to_vec), &mut HashSet::new());
    let mut seen = HashSet::new();
    (0..3).for_each(|day| print(&format!("day {}", day + 1), &mut replay.day(day), &mut seen));
    println!();
}

/// Streams the first `bytes` of the history into a daemon, and waits for its diagnoses. Returns its peak memory.
fn load(scratch: &Scratch, store: &Path, replay: &Replay, bytes: u64) -> f64 {
    let (daemon, started) = (serve(scratch, store), Instant::now());
    let (sender, tars) = mpsc::sync_channel(1);
    std::thread::scope(|scope| {
        scope.spawn(move || pack(replay, bytes, |tar| sender.send(tar).unwrap()));
        tars.into_iter().for_each(|tar| _ = daemon.post("ingest", tar));
    });
    while daemon.get("search?q=class:*&limit=0")["partial"] == true {}
    let seconds = started.elapsed().as_secs_f64();
    // The daemon merges its last segments once it has been quiet for five seconds.
    let mut cpu = 0.0;
    while daemon.cpu_milliseconds() - cpu > 200.0 {
        cpu = daemon.cpu_milliseconds();
        std::thread::sleep(Duration::from_secs(7));
    }
    let (peak, status) = (daemon.memory("VmHWM"), daemon.get("status"));
    daemon.stop();
    let raw = status["log_bytes"].as_f64().unwrap() / 1e6;
    let (jobs, speed, ratio) = (status["jobs"].as_u64().unwrap(), raw / cpu * 1000.0, raw / megabytes(store));
    println!("{raw:10.0} {jobs:8} {seconds:8.1} {speed:9.0} {ratio:9.2} {peak:8.0}");
    peak
}

/// Packs the first `bytes` of the history into tars, with the rare lines at its start and after each third.
fn pack(replay: &Replay, bytes: u64, mut send: impl FnMut(Vec<u8>)) {
    let (mut packed, mut planted) = (0, 0);
    let mut tar = tar::Builder::new(Vec::new());
    for (number, mut log) in (0..).flat_map(|day| replay.day(day)).enumerate() {
        if packed >= planted * bytes.div_ceil(3) {
            log.extend(RARE_LINES.iter().flat_map(|line| format!("\n{line}").into_bytes()));
            planted += 1;
        }
        let mut header = tar::Header::new_gnu();
        header.set_size(log.len() as u64);
        tar.append_data(&mut header, format!("{number:07}.log"), &log[..]).unwrap();
        packed += log.len() as u64;
        if packed >= bytes || tar.get_ref().len() >= UPLOAD_BYTES {
            send(std::mem::replace(&mut tar, tar::Builder::new(Vec::new())).into_inner().unwrap());
        }
        if packed >= bytes {
            break;
        }
    }
}

fn serve(scratch: &Scratch, store: &Path) -> Daemon {
    scratch.serve(&["--data", store.to_str().unwrap()])
}

/// Times queries on both stores, and returns their totals. Each round starts a new daemon, and asks everything twice.
fn compare(
    scratch: &Scratch,
    stores: &[PathBuf; 2],
    title: &str,
    queries: &[String],
    parameters: &str,
) -> Vec<[u64; 2]> {
    let mut samples = vec![[const { [const { Vec::new() }; 2] }; 2]; queries.len()];
    let mut totals = vec![[0; 2]; queries.len()];
    for (own, store) in (0..ROUNDS).flat_map(|_| stores.iter().enumerate()) {
        let daemon = serve(scratch, store);
        daemon.timed_get("/healthz");
        for (pass, (index, query)) in (0..2).flat_map(|pass| std::iter::repeat(pass).zip(queries.iter().enumerate())) {
            let path = format!("search?{}{parameters}", serde_urlencoded::to_string([("q", query)]).unwrap());
            let (milliseconds, body) = daemon.timed_get(&path);
            let reply: Value = serde_json::from_slice(&body).unwrap();
            assert_eq!(reply["partial"], false, "{query}");
            samples[index][own][pass].push(milliseconds);
            totals[index][own] = reply["total"].as_u64().unwrap();
        }
    }
    println!("{:50}{:>30}{:>30}", format!("{title}, ms"), "first run: small, large, ratio", "again");
    let print = |name: &str, [small, large]: [Times; 2]| {
        let pass = |pass: usize| format!("{:10.1}{:10.1}{:10.1}", small[pass], large[pass], large[pass] / small[pass]);
        println!("{name:50}{}{}", pass(0), pass(1));
    };
    let table = Vec::from_iter(samples.into_iter().map(|stores| stores.map(|passes| passes.map(median))));
    queries.iter().zip(&table).for_each(|(query, &times)| print(query, times));
    let mean =
        |own: usize, pass: usize| (table.iter().map(|row| row[own][pass].ln()).sum::<f64>() / table.len() as f64).exp();
    print("geometric mean", [0, 1].map(|own| [0, 1].map(|pass| mean(own, pass))));
    println!();
    totals
}
