//! Times whyred beside ClickHouse, CLP, ripgrep and `tar | zstd -3`, on a folder of logs and a table of queries.
//!
//! Needs `tar`, `zstd`, `rg`, `clp-s`, GNU `time`, and a `python3` with `chdb`. See docs/performance.md.

use std::cmp::Reverse;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use serde_json::Value;
use whyred_tests::measure::{self, Cost, median, megabytes, ripgrep, timed};
use whyred_tests::{Scratch, files_below};

const LOGS_EXPLAINED: usize = 8;
const EXPLAIN_ROUNDS: usize = 11;
const COLUMNS: [&str; 8] = ["whyred", "again", "command", "ripgrep", "CH", "again", "CH index", "again"];

/// A query's median time in each of the columns.
type Times = [f64; 8];

fn main() -> ExitCode {
    let arguments = measure::arguments();
    let [logs, queries, rest @ ..] = &arguments[..] else {
        eprintln!(
            "usage: cargo bench -p whyred-tests --bench peers -- LOG_FOLDER QUERIES_TSV [ROUNDS], with absolute paths"
        );
        return ExitCode::FAILURE;
    };
    let (scratch, queries) = (Scratch::default(), measure::queries(queries));
    let rounds = rest.first().map_or(5, |rounds| rounds.parse().unwrap());
    let mut script = Command::new("python3");
    script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/time_clickhouse.py")).arg(logs).arg(scratch.path(""));
    script.arg(rounds.to_string()).args(queries.iter().map(|(query, _)| query)).stderr(Stdio::inherit());
    let clickhouse: Value = serde_json::from_slice(&script.output().unwrap().stdout).expect("ClickHouse did not run");
    compare_ingestion(&scratch, logs, rounds, &clickhouse);
    compare_explaining(&scratch, logs);
    if compare_queries(&scratch, logs, &queries, rounds, &clickhouse) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn compare_ingestion(scratch: &Scratch, logs: &str, rounds: usize, clickhouse: &Value) {
    let packed = scratch.path("logs.tar.zst");
    let pack = || {
        Cost::of(
            Path::new("sh"),
            &["-c", "tar -cf - -C \"$0\" . | zstd -3 -qf -o \"$1\"", logs, packed.to_str().unwrap()],
        )
    };
    let (theirs, ours): (Vec<Cost>, Vec<Cost>) =
        (0..rounds).map(|_| (pack(), Cost::of_ingesting(scratch, logs))).unzip();
    let (ours, raw) = (Cost::typical(&ours), megabytes(Path::new(logs)));
    let (rows, archive) = (scratch.path("clp.jsonl"), scratch.path("clp"));
    let arguments = ["c", archive.to_str().unwrap(), rows.to_str().unwrap()];
    let of_clp = Cost::of(Path::new("clp-s"), &arguments);
    let of_clickhouse = |name: &str| {
        let [seconds, cpu_seconds, bytes] =
            ["seconds", "cpu_seconds", "bytes"].map(|key| clickhouse[name][key].as_f64().unwrap());
        (Cost { seconds, cpu_seconds, ..Cost::default() }, bytes / 1e6)
    };
    println!(
        "{:24} {:>8} {:>10} {:>9} {:>9}",
        format!("{raw:.1} MB of logs"),
        "seconds",
        "MB/CPU-s",
        "disk MB",
        "raw/disk"
    );
    for (name, (cost, disk)) in [
        ("whyred", (ours, megabytes(&scratch.path("data")))),
        ("ClickHouse", of_clickhouse("plain")),
        ("ClickHouse with index", of_clickhouse("indexed")),
        ("CLP", (of_clp, megabytes(&archive))),
        ("tar | zstd -3", (Cost::typical(&theirs), megabytes(&packed))),
    ] {
        println!("{name:24} {:8.2} {:10.0} {disk:9.2} {:9.2}", cost.seconds, raw / cost.cpu_seconds, raw / disk);
    }
    println!("whyred's peak memory: {:.0} MB\n", ours.peak_megabytes);
}

/// The largest logs, each as a whole process. A log that passed is declared failed, so that all of it is weighed.
fn compare_explaining(scratch: &Scratch, logs: &str) {
    let mut files = files_below(Path::new(logs));
    files.sort_by_key(|file| Reverse(file.metadata().unwrap().len()));
    println!("{:>6} {:>10} {:>10} {:>6}", "MB", "explain ms", "zstd -3 ms", "ratio");
    for file in files.iter().take(LOGS_EXPLAINED) {
        let mut explain = scratch.command(&["explain", "--conclusion", "failure"]);
        let mut pack = Command::new("zstd");
        let commands = [explain.arg(file), pack.args(["-3", "-qc"]).arg(file)];
        let [ours, theirs] = commands.map(|command| {
            let mut run = || assert!(command.stdout(Stdio::null()).status().unwrap().success());
            median((0..EXPLAIN_ROUNDS).map(|_| timed(&mut run).0))
        });
        println!("{:6.1} {ours:10.1} {theirs:10.1} {:6.1}", megabytes(file), ours / theirs);
    }
    println!();
}

/// Each round starts a new daemon and goes through the list twice. It says whether the counts agree.
fn compare_queries(
    scratch: &Scratch,
    logs: &str,
    queries: &[(String, Option<u64>)],
    rounds: usize,
    clickhouse: &Value,
) -> bool {
    let mut runs = vec![[const { Vec::new() }; 4]; queries.len()];
    let mut memory = [0.0; 2];
    for _ in 0..rounds {
        let daemon = scratch.serve(&[]);
        daemon.timed_get("/healthz");
        memory[0] = daemon.memory("VmRSS");
        for pass in 0..2 {
            queries.iter().zip(&mut runs).for_each(|((query, _), runs)| runs[pass].push(daemon.timed_search(query)));
        }
        memory[1] = daemon.memory("VmRSS");
        drop(daemon);
        for ((query, _), runs) in queries.iter().zip(&mut runs) {
            let (milliseconds, ran) = timed(|| scratch.run(&["search", "--json", query]));
            runs[2].push((milliseconds, ran.json()["total"].as_u64().unwrap()));
            runs[3].push(timed(|| ripgrep(query, logs)));
        }
    }
    let print = |label: &str, times: Times| println!("{label:44}{}", times.map(|time| format!("{time:9.1}")).concat());
    println!("{:44}{}", "milliseconds", COLUMNS.map(|name| format!("{name:>9}")).concat());
    let (mut table, mut all_agree) = (Vec::<Times>::new(), true);
    for (index, ((query, expected), runs)) in queries.iter().zip(&runs).enumerate() {
        let theirs = ["plain", "indexed"].map(|name| &clickhouse[name]["queries"][index]);
        let time = |column: usize| match runs.get(column) {
            Some(runs) => median(runs.iter().map(|&(time, _)| time)),
            None => theirs[column / 2 - 2]["ms"][column % 2].as_f64().unwrap(),
        };
        table.push(std::array::from_fn(time));
        print(query, table[index]);
        let counts = runs
            .iter()
            .flatten()
            .map(|&(_, count)| count)
            .chain(theirs.map(|answer| answer["count"].as_u64().unwrap()));
        let mut counts: Vec<u64> = counts.chain(*expected).collect();
        counts.dedup();
        if counts.len() > 1 {
            println!("  the counts differ, from left to right and then in the list: {counts:?}");
            all_agree = false;
        }
    }
    let means: Times = std::array::from_fn(|column| {
        (table.iter().map(|row| row[column].ln()).sum::<f64>() / table.len() as f64).exp()
    });
    print("geometric mean", means);
    print("times as fast as ripgrep", means.map(|mean| means[3] / mean));
    // A repeated run is compared with ClickHouse's repeated run.
    let of_clickhouse = |column: usize| means[if COLUMNS[column] == "again" { 7 } else { 6 }];
    print(
        "times as fast as ClickHouse with index",
        std::array::from_fn(|column| of_clickhouse(column) / means[column]),
    );
    print(
        "at worst, times as fast as ripgrep",
        std::array::from_fn(|column| table.iter().map(|row| row[3] / row[column]).fold(f64::MAX, f64::min)),
    );
    println!("the daemon's memory: {:.0} MB at its start, {:.0} MB after the queries", memory[0], memory[1]);
    all_agree
}
