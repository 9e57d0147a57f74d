//! Times whyred beside `tar | zstd -3` and ripgrep, on a folder of logs and a table of queries and counts.
//!
//! Needs `tar`, `zstd`, `rg` and GNU `time`. See docs/performance.md.

use std::cmp::Reverse;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::json;
use whyred_tests::{Scratch, binary, counts_in_tsv, files_below};

const INGEST_ROUNDS: usize = 3;
const LOGS_EXPLAINED: usize = 8;
const EXPLAIN_ROUNDS: usize = 11;
const QUERY_ROUNDS: usize = 5;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [logs, queries] = &arguments[..] else {
        return eprintln!("usage: cargo bench -p whyred-tests -- LOG_FOLDER QUERIES_TSV (both as absolute paths)");
    };
    let scratch = Scratch::default();
    compare_ingestion(&scratch, logs);
    compare_explaining(&scratch, logs);
    compare_queries(&scratch, logs, &counts_in_tsv(Path::new(queries)));
}

fn compare_ingestion(scratch: &Scratch, logs: &str) {
    let size =
        |folder: &Path| files_below(folder).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() as f64 / 1e6;
    let (mut ours, mut theirs, mut peak) = (Vec::new(), Vec::new(), 0.0);
    for _ in 0..INGEST_ROUNDS {
        let mut pack = Command::new("sh");
        pack.args(["-c", "tar -cf - -C \"$0\" . | zstd -3 -qf -o \"$1\"", logs]).arg(scratch.path("logs.tar.zst"));
        theirs.push(timed(|| assert!(pack.status().unwrap().success())).0);
        _ = std::fs::remove_dir_all(scratch.path("data"));
        let mut ingest = Command::new("time");
        ingest.args(["-f", "%M"]).arg(binary()).args(["ingest", logs, "--data"]).arg(scratch.path("data"));
        let (milliseconds, output) = timed(|| ingest.output().unwrap());
        assert!(output.status.success(), "{output:?}");
        ours.push(milliseconds);
        let kibibytes: f64 = String::from_utf8_lossy(&output.stderr).lines().last().unwrap().parse().unwrap();
        peak = f64::max(peak, kibibytes * 1024.0 / 1e6);
    }
    let (ours, theirs, raw, disk) = (median(ours), median(theirs), size(Path::new(logs)), size(&scratch.path("data")));
    println!(
        "ingest: {ours:.0} ms, {:.2} times the {theirs:.0} ms of tar | zstd -3; peak memory {peak:.0} MB",
        ours / theirs
    );
    println!("disk: {disk:.1} MB for {raw:.1} MB of logs, a ratio of {:.2}\n", raw / disk);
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
            median((0..EXPLAIN_ROUNDS).map(|_| timed(&mut run).0).collect())
        });
        println!("{:6.1} {ours:10.1} {theirs:10.1} {:6.1}", file.metadata().unwrap().len() as f64 / 1e6, ours / theirs);
    }
    println!();
}

/// Each round starts a new daemon and goes through the list twice, so only the second pass finds its blocks cached.
fn compare_queries(scratch: &Scratch, logs: &str, queries: &[(String, u64)]) {
    let mut samples = vec![[const { Vec::new() }; 3]; queries.len()];
    for _ in 0..QUERY_ROUNDS {
        let daemon = scratch.serve(&[]);
        for pass in 0..2 {
            for ((query, expected), samples) in queries.iter().zip(&mut samples) {
                let (milliseconds, reply) = timed(|| daemon.post("search", json!({ "q": query }).to_string()));
                assert_eq!(reply["total"], *expected, "whyred on {query}");
                samples[pass].push(milliseconds);
            }
        }
        for ((query, expected), samples) in queries.iter().zip(&mut samples) {
            let (milliseconds, files) = timed(|| ripgrep(query, logs));
            if files != *expected {
                eprintln!("ripgrep, which sees times and escapes too, finds {files} files for {query}");
            }
            samples[2].push(milliseconds);
        }
    }
    let medians: Vec<[f64; 3]> = samples.into_iter().map(|samples| samples.map(median)).collect();
    let print = |label: &str, [first, second, ripgrep]: [f64; 3]| {
        println!("{label:45} {first:10.1} {second:10.1} {ripgrep:10.1}")
    };
    println!("{:45} {:>10} {:>10} {:>10}", "milliseconds", "first pass", "second", "rg -li");
    queries.iter().zip(&medians).for_each(|((query, _), row)| print(query, *row));
    let means =
        [0, 1, 2].map(|column| (medians.iter().map(|row| row[column].ln()).sum::<f64>() / medians.len() as f64).exp());
    print("geometric mean", means);
    print("times as fast as ripgrep", means.map(|mean| means[2] / mean));
}

/// How many files hold what `log:"…"` or `log:/…/` asks for.
fn ripgrep(query: &str, logs: &str) -> u64 {
    let term = query.strip_prefix("log:").expect("a query of the form log:\"…\" or log:/…/");
    let mut command = Command::new("rg");
    command.args(["-li", "--text", "--no-ignore"]).args(term.starts_with('"').then_some("-F"));
    let output = command.args(["-e", &term[1..term.len() - 1], logs]).stdin(Stdio::null()).output().unwrap();
    output.stdout.iter().filter(|&&byte| byte == b'\n').count() as u64
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let started = Instant::now();
    let result = work();
    (started.elapsed().as_secs_f64() * 1000.0, result)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
