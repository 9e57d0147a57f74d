//! What a fetch costs in requests and time, and what it leaves on the disk.

use std::time::Duration;

use whyred_tests::measure::{median, timed};
use whyred_tests::{Scratch, files_below};

use super::histories::{FINE, JAM, SLIP, address, agree, run, synced, verdicts, whyred};
use crate::stand_in::StandIn;
use crate::stand_in::github::{Github, Run};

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
    let green = [(1, "main"), (2, "topic"), (3, "main")].map(|(number, branch)| matrix(number, branch, &[]));
    Github::start(green.into_iter().chain([matrix(5, "main", on_main), matrix(6, "topic", &faults)]))
}

#[test]
fn three_failures_among_a_hundred_jobs_take_at_most_thirty_requests() {
    let github = busy_repository(&[]);
    let store = synced(&github);
    github.take_paths();
    assert_eq!(verdicts(&agree(&github, &store, 6)), ["new"; 3]);
    let paths = github.take_paths();
    assert!(paths.len() <= 30, "{paths:#?}");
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
    const DELAY: Duration = Duration::from_millis(100);
    for (name, on_main) in [("three new failures", &[][..]), ("one of them inherited", &[(3, JAM)])] {
        let github = busy_repository(on_main);
        github.traffic().delay = DELAY;
        let round = |_| {
            github.take_paths();
            let scratch = Scratch::embedded();
            timed(|| whyred(&scratch, &github, &["explain", &address(6)]).expect(0)).0
        };
        let milliseconds = median((0..9).map(round));
        let paths = github.take_paths();
        let to_api = paths.iter().filter(|path| path.starts_with("/api/")).count();
        let in_a_row = (paths.len() as u128 * DELAY.as_millis()) as f64;
        println!(
            "{name}: {} requests, {to_api} to the API; {milliseconds:.0} ms, {:.2} of them in a row",
            paths.len(),
            milliseconds / in_a_row
        );
    }
}
