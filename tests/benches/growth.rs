//! Measures a store that grows: upload by upload, under searches, and with a larger folder of logs.
//!
//! Needs GNU `time`. See docs/performance.md.

use std::path::{Path, PathBuf};
use std::time::Duration;

use whyred_tests::measure::{self, Cost, median, megabytes, percentile};
use whyred_tests::{Daemon, Scratch, files_below};

const SENDERS: usize = 4;
const ROUNDS: usize = 10;
/// Longer than the daemon waits before it takes a store for quiet, merges its segments, and empties its caches.
const SETTLING_TIME: Duration = Duration::from_secs(50);

fn main() {
    let arguments = measure::arguments();
    let [logs, queries, larger @ ..] = &arguments[..] else {
        panic!("give a folder of logs, a table of queries, and perhaps a larger folder")
    };
    let (files, scratch) = (files_below(Path::new(logs)), Scratch::default());
    let bulk = Cost::typical(&[(); 3].map(|()| Cost::of_ingesting(&scratch, logs)));
    upload_one_by_one(&files, megabytes(&scratch.path("data")));
    search_while_ingesting(&scratch.serve(&[]), &files, &measure::queries(queries));
    for folder in larger {
        let cost = Cost::of_ingesting(&scratch, folder);
        println!(
            "{:.1} times the bytes take {:.1} times as long ({:.1} s) in {:.2} times the memory ({:.0} MB)",
            megabytes(Path::new(folder)) / megabytes(Path::new(logs)),
            cost.seconds / bulk.seconds,
            cost.seconds,
            cost.peak_megabytes / bulk.peak_megabytes,
            cost.peak_megabytes
        );
    }
}

fn upload_one_by_one(files: &[PathBuf], bulk_size: f64) {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    files.iter().for_each(|file| _ = daemon.post("ingest", std::fs::read(file).unwrap()));
    std::thread::sleep(SETTLING_TIME);
    let size = megabytes(&scratch.path("data"));
    println!(
        "one upload per job: {size:.2} MB, {:.3} times the {bulk_size:.2} MB of one ingestion; memory {:.0} MB at the peak, {:.0} MB afterwards",
        size / bulk_size,
        daemon.memory("VmHWM"),
        daemon.memory("VmRSS")
    );
}

/// The same logs come again as other jobs, so the store doubles meanwhile.
fn search_while_ingesting(daemon: &Daemon, files: &[PathBuf], queries: &[(String, Option<u64>)]) {
    let searches = || queries.iter().cycle().map(|(query, _)| daemon.timed_search(query).0);
    let quiet: Vec<f64> = searches().take(ROUNDS * queries.len()).collect();
    let logs: Vec<Vec<u8>> = files.iter().map(|file| a_century_earlier(std::fs::read(file).unwrap())).collect();
    let send = |log: &Vec<u8>| daemon.post("ingest", log.clone());
    let busy: Vec<f64> = std::thread::scope(|scope| {
        let shares = logs.chunks(files.len().div_ceil(SENDERS));
        let senders: Vec<_> =
            shares.map(|share| scope.spawn(move || share.iter().for_each(|log| _ = send(log)))).collect();
        searches().take_while(|_| !senders.iter().all(|sender| sender.is_finished())).collect()
    });
    assert!(daemon.get("status")["jobs"].as_u64() > Some(files.len() as u64 * 19 / 10), "the logs need times");
    let [[quiet_median, quiet_most], [busy_median, busy_most]] =
        [&quiet, &busy].map(|times| [median(times.clone()), percentile(times.clone(), 99)]);
    println!(
        "{} searches under ingestion: median {busy_median:.1} ms against {quiet_median:.1} ms; 99% {busy_most:.0} ms against {quiet_most:.0} ms, {:.1} times",
        busy.len(),
        busy_most / quiet_most
    );
}

fn a_century_earlier(mut log: Vec<u8>) -> Vec<u8> {
    for line in log.split_mut(|&byte| byte == b'\n') {
        let start = if line.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        if let [b'2', b'0', _, _, b'-', ..] = line[start..] {
            line[start..start + 2].copy_from_slice(b"19");
        }
    }
    log
}
