//! Times start-up, counts, verdicts and the list of failures with many small jobs, and with ten times as many.
//!
//! The argument is the smaller number. See docs/performance.md.

use std::fs::File;
use std::io::{BufWriter, Write};

use jiff::Timestamp;
use whyred_tests::Scratch;
use whyred_tests::measure::{self, median, timed};
use zip::write::SimpleFileOptions;

const SYSTEMS: [&str; 4] = ["linux", "macos", "windows", "freebsd"];
const SHARDS: u64 = 10;
const REPOS: u64 = 10;
const SECONDS_PER_COMMIT: u64 = 300;
const COMMITS_PER_FILE: usize = 500;
const ROUNDS: usize = 5;
const CALLS: [(&str, &str); 3] = [
    ("count by matrix.os", "search?q=repo:acme/app-3+is:failure|count+by+matrix.os"),
    ("is:flaky", "search?q=is:flaky"),
    ("failures", "failures"),
];

fn main() {
    let jobs: u64 = measure::arguments().first().map_or(100_000, |jobs| jobs.parse().unwrap());
    let stores = [jobs, 10 * jobs].map(filled);
    let rounds: Vec<[Vec<f64>; 2]> = (0..ROUNDS).map(|_| stores.each_ref().map(round)).collect();
    let kinds = ["first", "repeated", "after a commit"];
    let labels = CALLS.iter().flat_map(|(name, _)| kinds.map(|kind| format!("{name}, {kind}")));
    println!("{:36} {jobs:>9} {:>9} {:>6}", "milliseconds", 10 * jobs, "ratio");
    for (index, label) in ["start-up".to_owned()].into_iter().chain(labels).enumerate() {
        let [few, many] = [0, 1].map(|store| median(rounds.iter().map(|round| round[store][index])));
        println!("{label:36} {few:9.1} {many:9.1} {:6.1}", many / few);
    }
}

/// Each call gets a new daemon.
fn round(scratch: &Scratch) -> Vec<f64> {
    let start = || timed(|| Some(scratch.serve(&[])).inspect(|daemon| _ = daemon.timed_get("/healthz")).unwrap());
    let mut times = vec![median((0..ROUNDS).map(|_| start().0))];
    for (_, path) in CALLS {
        let daemon = start().1;
        times.extend([daemon.timed_get(path).0, daemon.timed_get(path).0]);
        daemon.post("ingest?repo=acme/app-3&job=other&conclusion=success", format!("at {}\n", Timestamp::now()));
        times.push(daemon.timed_get(path).0);
    }
    times
}

/// One job in 20 fails, in one of 200 ways, and a fifth of those pass when they are run again.
fn filled(jobs: u64) -> Scratch {
    let (scratch, mut rng) = (Scratch::default(), fastrand::Rng::with_seed(1));
    let commits: Vec<u64> = (0..jobs / SHARDS / SYSTEMS.len() as u64).collect();
    let (mut flaky, mut seconds) = (0, 0.0);
    for os in SYSTEMS {
        std::fs::create_dir(scratch.path(os)).unwrap();
        for commits in commits.chunks(COMMITS_PER_FILE) {
            let file = File::create(scratch.path(&format!("{os}/{:09}.zip", commits[0]))).unwrap();
            let mut zip = zip::ZipWriter::new(BufWriter::new(file));
            for (commit, shard) in commits.iter().flat_map(|&commit| (0..SHARDS).map(move |shard| (commit, shard))) {
                let fault = (rng.u8(..20) == 0).then(|| rng.u8(..200));
                let retry = fault.filter(|_| rng.u8(..5) == 0).map(|_| (100, None));
                flaky += u64::from(retry.is_some());
                for (delay, fault) in [(0, fault)].into_iter().chain(retry) {
                    let start = (1_600_000_000 + commit * SECONDS_PER_COMMIT + delay + shard) as i64;
                    let start = Timestamp::new(start, rng.i32(0..1_000_000_000)).unwrap();
                    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
                    zip.start_file(format!("job-{commit}-{shard}-{delay}.log"), options).unwrap();
                    zip.write_all(log(start, commit, &format!("test ({os}, {shard})"), fault).as_bytes()).unwrap();
                }
            }
            zip.finish().unwrap();
        }
        seconds += timed(|| scratch.run(&["ingest", os, "--matrix", &format!("os={os}")]).expect(0)).0 / 1000.0;
        std::fs::remove_dir_all(scratch.path(os)).unwrap();
    }
    assert_eq!(scratch.search("is:flaky")["total"], flaky);
    println!(
        "{jobs} jobs and {flaky} retries took {seconds:.0} s and {:.0} MB",
        measure::megabytes(&scratch.path("data"))
    );
    scratch
}

fn log(start: Timestamp, commit: u64, name: &str, fault: Option<u8>) -> String {
    let sha = format!("{:016x}{:024}", (commit + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15), 0);
    let word = |fault: u8| String::from_iter([fault / 26, fault % 26].map(|letter| char::from(b'a' + letter)));
    let ending = fault.map_or("ok".to_owned(), |fault| {
        format!("error: the gear_{} jams\n##[error]Process completed with exit code 1.", word(fault))
    });
    let text = format!(
        "Current runner version: '2.330.0'\nComplete job name: {name}\nSyncing repository: acme/app-{}\n\
         [command]/usr/bin/git log -1 --format=%H\n{sha}\n##[group]Run make test\nshell: bash\n##[endgroup]\n\
         {ending}\nCleaning up orphan processes",
        commit % REPOS
    );
    let time = format!("{start:.7}");
    text.lines().map(|line| format!("{time} {line}\n")).collect()
}
