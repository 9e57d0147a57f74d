//! Measures stages beside ripgrep: counting lines, counting by a capture, and downloading lines.
//!
//! Needs `rg`, `sort`, `uniq` and GNU `time`. See docs/performance.md.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use regex::bytes::Regex;
use serde_json::Value;
use whyred_tests::measure::{self, Cost, median, timed};
use whyred_tests::{Daemon, Scratch, binary, files_below};

const ROUNDS: usize = 7;
/// Each has a literal part, and a group named `x`.
const REGEXES: [&str; 5] = [
    r"No module named '?(?P<x>[\w.]+)",
    r"exit code (?P<x>\d+)",
    r"Downloading (?P<x>[\w-]+)",
    r"Compiling (?P<x>\S+) v\d",
    r"warning: (?P<x>[a-z]+ [a-z]+)",
];
const DOWNLOADS: [u64; 3] = [250_000, 500_000, 1_000_000];

fn main() -> ExitCode {
    let arguments = measure::arguments();
    let [logs, queries] = &arguments[..] else { panic!("give a folder of logs and a table of queries") };
    let scratch = Scratch::default();
    scratch.run(&["ingest", logs]).expect(0);
    let cleaned = scratch.path("cleaned");
    clean(Path::new(logs), &cleaned);
    let cleaned = cleaned.to_str().unwrap();
    let all_agree = compare_line_counts(&scratch, cleaned, queries) & compare_captures(&scratch, logs, cleaned);
    download(&scratch);
    if all_agree { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Copies the logs without what whyred does not search: BOMs, time prefixes, terminal escapes and trailing CRs.
fn clean(logs: &Path, cleaned: &Path) {
    let prefix = r"^(?:\xef\xbb\xbf)*(?:\d{4}-\d\d-\d\dT[\d:.]+Z ?)?";
    let escape = r"(?:\x1b|\^\[)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)";
    let unsearched = Regex::new(&format!(r"(?m-u){prefix}|{escape}|\r$")).unwrap();
    std::fs::create_dir(cleaned).unwrap();
    for (index, file) in files_below(logs).iter().enumerate() {
        let text = unsearched.replace_all(&std::fs::read(file).unwrap(), b"").into_owned();
        std::fs::write(cleaned.join(index.to_string()), text).unwrap();
    }
}

fn shell(script: &str, arguments: &[&str]) -> String {
    let mut command = Command::new("sh");
    let output = command.args(["-c", script]).args(arguments).env("LC_ALL", "C").stdin(Stdio::null()).output().unwrap();
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn search(daemon: &Daemon, query: &str) -> Value {
    let reply = daemon.get(&format!("search?{}", serde_urlencoded::to_string([("q", query)]).unwrap()));
    assert_eq!(reply["partial"], false, "{query}");
    reply
}

/// Returns true if `| lines | count` agrees with `rg -c` for every query.
fn compare_line_counts(scratch: &Scratch, cleaned: &str, queries: &str) -> bool {
    let (daemon, mut all_agree) = (scratch.serve(&[]), true);
    println!("{:44}{:>9}{:>9}", "lines", "whyred", "rg -c");
    for (query, _) in measure::queries(queries) {
        let term = query.strip_prefix("log:").expect("a query of the form log:\"…\" or log:/…/");
        let script =
            format!(r#"rg -ci --text --no-filename {} -e "$0" "$1""#, if term.starts_with('"') { "-F" } else { "" });
        let theirs: u64 = shell(&script, &[&term[1..term.len() - 1], cleaned])
            .lines()
            .map(|count| count.parse::<u64>().unwrap())
            .sum();
        let ours = search(&daemon, &format!("{query} | lines | count"))["count"].as_u64().unwrap();
        println!("{query:44}{ours:9}{theirs:9}");
        all_agree &= ours == theirs;
    }
    all_agree
}

/// Each round starts a new daemon. ripgrep is timed on the raw logs. Returns true if it counts the same values as often
/// in the cleaned ones.
fn compare_captures(scratch: &Scratch, logs: &str, cleaned: &str) -> bool {
    let ripgrep =
        |regex, logs| shell(r#"rg -oi --text --no-filename -r '$x' -e "$0" "$1" | sort | uniq -c"#, &[regex, logs]);
    let queries = REGEXES.map(|regex| format!("log:/{regex}/ | count by x"));
    let mut times = REGEXES.map(|_| [const { Vec::new() }; 4]);
    for _ in 0..ROUNDS {
        let daemon = scratch.serve(&[]);
        daemon.timed_get("/healthz");
        for pass in 0..2 {
            queries.iter().zip(&mut times).for_each(|(query, times)| times[pass].push(daemon.timed_search(query).0));
        }
        drop(daemon);
        for ((regex, query), times) in REGEXES.iter().zip(&queries).zip(&mut times) {
            times[2].push(timed(|| scratch.run(&["search", "--json", query]).expect(0)).0);
            times[3].push(timed(|| ripgrep(regex, logs)).0);
        }
    }
    let (daemon, mut all_agree) = (scratch.serve(&[]), true);
    println!("\n{:44}{:>9}{:>9}{:>9}{:>9}{:>9}", "milliseconds", "whyred", "again", "command", "ripgrep", "matches");
    let medians = times.map(|columns| columns.map(median));
    for (regex, medians) in REGEXES.iter().zip(medians) {
        let reply = search(&daemon, &format!("log:/{regex}/ | stats count(x) as n by x"));
        let of_group =
            |group: &Value| (group["key"]["x"].as_str().unwrap().to_owned(), group["values"]["n"].as_u64().unwrap());
        let ours = BTreeMap::from_iter(reply["groups"].as_array().unwrap().iter().map(of_group));
        let of_line = |line: &str| {
            line.trim_start().split_once(' ').map(|(count, text)| (text.to_owned(), count.parse().unwrap()))
        };
        let agrees = ours == BTreeMap::from_iter(ripgrep(regex, cleaned).lines().filter_map(of_line));
        let note = if agrees { "" } else { "  the counts differ" };
        println!(
            "{regex:44}{}{:9}{note}",
            medians.map(|time| format!("{time:9.1}")).concat(),
            ours.values().sum::<u64>()
        );
        all_agree &= agrees;
    }
    let ratio = |column: usize| {
        (medians.iter().map(|row| (row[3] / row[column]).ln()).sum::<f64>() / REGEXES.len() as f64).exp()
    };
    println!(
        "{:44}{}",
        "times as fast as ripgrep, geometric mean",
        [0, 1, 2].map(|column| format!("{:9.1}", ratio(column))).concat()
    );
    all_agree
}

/// Downloads more and more lines: from a new daemon, and with the command. Extra memory is beyond that for ten lines.
fn download(scratch: &Scratch) {
    println!("\n{:24}{:>9}{:>9}{:>9}{:>9}{:>9}", "download", "lines", "seconds", "extra MB", "command", "extra MB");
    for (query, format) in [("| lines", "csv"), ("/e/ | lines", "jsonl")] {
        let by_command = |lines: u64| {
            let data = scratch.path("data");
            let arguments =
                ["--data", data.to_str().unwrap(), "search", query, "--format", format, "-n", &lines.to_string()];
            Cost::of(&binary(), &arguments)
        };
        for lines in DOWNLOADS {
            let daemon = scratch.serve(&[]);
            let path = |lines: u64| {
                format!(
                    "export?limit={lines}&{}",
                    serde_urlencoded::to_string([("q", query), ("format", format)]).unwrap()
                )
            };
            daemon.timed_get(&path(10));
            let before = daemon.memory("VmRSS");
            let (milliseconds, body) = daemon.timed_get(&path(lines));
            assert_eq!(body.iter().filter(|&&byte| byte == b'\n').count() as u64, lines + u64::from(format == "csv"));
            let extra = daemon.memory("VmHWM") - before;
            drop(daemon);
            let (few, all) = (by_command(10), by_command(lines));
            let label = format!("{query}, {format}");
            println!(
                "{label:24}{lines:9}{:9.2}{extra:9.0}{:9.2}{:9.0}",
                milliseconds / 1000.0,
                all.seconds,
                all.peak_megabytes - few.peak_megabytes
            );
        }
    }
}
