//! What a fetch costs in requests and time, and what it leaves on the disk.

use std::time::Duration;

use whyred_tests::measure::{median, percentile, timed};
use whyred_tests::{Scratch, files_below};

use super::histories::{FINE, JAM, SLIP, address, agree, run, synced, verdicts, whyred};
use crate::corpus::corpus;
use crate::stand_in::StandIn;
use crate::stand_in::github::{Github, Run};

/// A measurement adds this to each request.
const DELAY: Duration = Duration::from_millis(100);

/// A run of a matrix of 100 jobs, in which these print errors.
fn matrix(number: u64, branch: &'static str, faults: &[(usize, &'static str)]) -> Run {
    let job = |index: usize| {
        let name: &str = format!("test (os{}, cc{}, py{})", index / 20, index / 5 % 4, index % 5).leak();
        (name, faults.iter().find(|(place, _)| *place == index).map_or(FINE, |(_, fault)| fault))
    };
    run(number, branch, &Vec::from_iter((0..100).map(job)))
}

/// Run 6 has three failures, each with another most similar sibling. `on_main` are the faults of main's latest run.
fn busy_repository(on_main: &[(usize, &'static str)]) -> StandIn<Github> {
    let faults = [(3, JAM), (47, SLIP), (91, "src/axle.c:7:2: error: the axle bends")];
    let green = [(2, "topic"), (3, "main")].map(|(number, branch)| matrix(number, branch, &[]));
    Github::start(green.into_iter().chain([matrix(5, "main", on_main), matrix(6, "topic", &faults)]))
}

#[test]
fn three_failures_among_a_hundred_jobs_take_at_most_thirty_requests() {
    for (on_main, expected) in [(&[][..], ["new", "new", "new"]), (&[(3, JAM)], ["inherited", "new", "new"])] {
        let github = busy_repository(on_main);
        let store = synced(&github);
        github.take_paths();
        assert_eq!(verdicts(&agree(&github, &store, 6)), expected);
        let paths = github.take_paths();
        assert!(paths.len() <= 30, "{paths:#?}");
    }
}

#[test]
fn logs_are_cached_masked_privately_and_within_the_limit() {
    let secret = format!("ghp_{}", "aB3dE6gH9jK2".repeat(3));
    let github =
        Github::start([run(1, "main", &[("test", FINE)]), run(2, "topic", &[("test", &format!("{secret}\n{JAM}"))])]);
    let scratch = Scratch::embedded();
    let cached = || files_below(&scratch.path("home"));
    let downloads = || github.take_paths().iter().filter(|path| path.ends_with("/logs")).count();
    let first = whyred(&scratch, &github, &["explain", &address(2)]).expect(0);
    assert_eq!((downloads(), cached().len(), scratch.path("data").exists()), (2, 2, false));
    assert_eq!(whyred(&scratch, &github, &["explain", &address(2)]).expect(0).stdout, first.stdout);
    assert_eq!(downloads(), 0);
    for file in cached() {
        assert!(!std::fs::read_to_string(&file).unwrap().contains(&secret));
        #[cfg(unix)]
        for path in [&*file, file.parent().unwrap()] {
            assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077, 0);
        }
    }

    let last_month = std::time::SystemTime::now() - Duration::from_hours(30 * 24);
    std::fs::File::options().write(true).open(&cached()[0]).unwrap().set_modified(last_month).unwrap();
    whyred(&scratch, &github, &["explain", &address(2)]).expect(0);
    assert_eq!(downloads(), 1);
    let largest = cached().iter().map(|file| file.metadata().unwrap().len()).max().unwrap();
    for (limit, files) in [(largest, 1), (0, 0)] {
        scratch.write("whyred.toml", format!("cache.max_size = {limit}"));
        assert_eq!(
            whyred(&scratch, &github, &["explain", &address(2), "--config", "whyred.toml"]).expect(0).stdout,
            first.stdout
        );
        assert_eq!(cached().len(), files);
    }
    // A cache that cannot be written is no error.
    let without_home = Scratch::embedded();
    assert_eq!(
        whyred(without_home.write("home", ""), &github, &["explain", &address(2)]).expect(0).stdout,
        first.stdout
    );
}

/// Prints the time of a fetch beside the time that its requests would take in a row. See docs/performance.md.
#[test]
#[ignore = "a measurement"]
fn soak_of_slow_requests() {
    for (name, on_main) in [("three new failures", &[][..]), ("one of them inherited", &[(3, JAM)])] {
        let github = busy_repository(on_main);
        github.traffic().delay = DELAY;
        let rounds = Vec::from_iter((0..9).map(|_| timed_fetch(&github)));
        let (milliseconds, paths) = (median(rounds.iter().map(|(milliseconds, _)| *milliseconds)), &rounds[0].1);
        let share = milliseconds / in_a_row(paths);
        println!(
            "{name}: {} requests, {} to the API; {milliseconds:.0} ms, {share:.2} of their time in a row",
            paths.len(),
            to_api(paths)
        );
    }
}

/// Explains runs of 100 jobs whose three failures and last passes are real logs, and prints what that takes.
#[test]
#[ignore = "a measurement, which needs the corpus"]
fn soak_of_real_logs_by_address() {
    let read = |name: &str| String::from_utf8_lossy(&std::fs::read(corpus("pairs").join(name)).unwrap()).into_owned();
    let pair = |line: &str| {
        let row: serde_json::Value = serde_json::from_str(line).unwrap();
        ["pass", "fail"].map(|side| read(row[side].as_str().unwrap()))
    };
    let pairs = Vec::from_iter(read("pairs.jsonl").lines().map(pair));
    let (mut requests, mut ratios) = (Vec::new(), Vec::new());
    for three in pairs.chunks_exact(3) {
        let github = busy_repository(&[]);
        for run in github.state().runs.values_mut() {
            for (place, [pass, fail]) in [3, 47, 91].into_iter().zip(three) {
                let job = &mut run.jobs[place];
                job.whole_log = Some(if job.conclusion == Some("failure") { fail } else { pass }.clone());
            }
        }
        agree(&github, &synced(&github), 6);
        github.traffic().delay = DELAY;
        let (milliseconds, paths) = timed_fetch(&github);
        requests.push((paths.len(), to_api(&paths)));
        ratios.push(milliseconds / in_a_row(&paths));
    }
    requests.sort_unstable();
    println!("requests, and those to the API: {requests:?}");
    println!("share of their time in a row: median {:.2}, most {:.2}", median(ratios.clone()), percentile(ratios, 100));
}

/// Explains run 6 with an empty cache. Returns the milliseconds that this took, and the paths that it asked for.
fn timed_fetch(github: &StandIn<Github>) -> (f64, Vec<String>) {
    let scratch = Scratch::embedded();
    github.take_paths();
    (timed(|| whyred(&scratch, github, &["explain", &address(6)]).expect(0)).0, github.take_paths())
}

fn to_api(paths: &[String]) -> usize {
    paths.iter().filter(|path| path.starts_with("/api/")).count()
}

fn in_a_row(paths: &[String]) -> f64 {
    paths.len() as f64 * DELAY.as_secs_f64() * 1000.0
}
