//! Checks the states of tests against a seeded history in which each test's nature is known.

use std::collections::HashMap;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use whyred_tests::Scratch;

use crate::samples::list;

const RUNS: usize = 500;
const TESTS: usize = 400;
const SYSTEMS: [&str; 3] = ["linux", "macos", "windows"];
const STATES: [&str; 4] = ["broken", "flaky", "fixed", "passing"];

/// What makes a test fail.
struct Nature {
    state: &'static str,
    /// The runs in which a fault of the main branch fails it.
    broken_in: std::ops::Range<usize>,
    /// The chance that an attempt fails, and the run from which that is mended.
    flakiness: (f64, usize),
    is_retried: bool,
    only_on: Option<&'static str>,
}

impl Nature {
    fn new(state: &'static str, rng: &mut Rng) -> Self {
        let rate = 0.02 * 25f64.powf(rng.f64());
        let start = rng.usize(..RUNS - 100);
        let (broken_in, flakiness) = match (state, rng.usize(..4)) {
            ("broken", 0) => (RUNS - rng.usize(4..12)..RUNS, (0.0, 0)),
            // It was flaky before it broke.
            ("broken", 1) => (RUNS - rng.usize(20..100)..RUNS, (rate.min(0.2), RUNS)),
            ("broken", _) => (start..RUNS, (0.0, 0)),
            ("flaky", _) => (0..0, (rate, RUNS)),
            ("fixed", 0) => (0..0, (rate.max(0.1), rng.usize(100..300))),
            ("fixed", _) => (start..start + rng.usize(4..90), (0.0, 0)),
            _ => (0..0, (0.0, 0)),
        };
        Self {
            state,
            broken_in,
            flakiness,
            is_retried: rng.usize(..4) == 0,
            only_on: rng.choice(SYSTEMS).filter(|_| rng.usize(..3) == 0),
        }
    }

    /// Returns the content of the test's case in a JUnit report.
    fn outcome(&self, run: usize, system: &str, rng: &mut Rng) -> &'static str {
        let mut flakes = || run < self.flakiness.1 && rng.f64() < self.flakiness.0;
        match () {
            () if self.only_on.is_some_and(|only| only != system) => "",
            () if self.broken_in.contains(&run) => "<failure message='off by one'/>",
            () if !flakes() => "",
            () if self.is_retried && !flakes() => "<flakyFailure message='reset'/>",
            () => "<failure message='reset'/>",
        }
    }
}

#[test]
fn nearly_all_tests_of_a_seeded_history_get_their_state() {
    let mut rng = Rng::with_seed(std::env::var("WHYRED_SEED").map_or(19, |seed| seed.parse().unwrap()));
    let natures = Vec::from_iter((0..TESTS).map(|number| Nature::new(STATES[number % 4], &mut rng)));
    let scratch = Scratch::embedded();
    let daemon = scratch.serve(&[]);
    for run in 0..RUNS {
        // Half of the runs are of pull requests, and each of those breaks a test by itself.
        let own_fault = (run % 2 == 0).then(|| rng.usize(..TESTS));
        let place = if own_fault.is_some() {
            format!("branch=topic-{run}&pr={}&base=main", run + 1)
        } else {
            "branch=main".to_owned()
        };
        let time = Timestamp::from_second(1_770_000_000).unwrap() + SignedDuration::from_hours(run as i64);
        for system in SYSTEMS {
            let case = |(number, nature): (usize, &Nature)| {
                let outcome = if own_fault == Some(number) {
                    "<failure message='typo'/>"
                } else {
                    nature.outcome(run, system, &mut rng)
                };
                format!("<testcase name='t{number}'>{outcome}</testcase>")
            };
            let report = format!("<testsuite>{}</testsuite>", String::from_iter(natures.iter().enumerate().map(case)));
            daemon.post(
                &format!(
                    "ingest?repo=acme/shop&job=unit&matrix=os={system}&run={run}&sha={:07x}&time={time}&{place}",
                    run + 1
                ),
                report,
            );
        }
    }
    let reply = daemon.get("tests?limit=1000");
    let found =
        HashMap::<_, _>::from_iter(list(&reply["tests"]).iter().map(|test| (test["name"].as_str().unwrap(), test)));
    let (mut wrong, mut misplaced) = (Vec::new(), 0);
    for (number, nature) in natures.iter().enumerate() {
        let test = found[&*format!("t{number}")];
        assert_eq!(test["ran"], RUNS * SYSTEMS.len());
        assert!(nature.state != "broken" || test["state"] != "flaky", "{test}");
        wrong.extend(
            (test["state"] != nature.state).then(|| format!("t{number} is {}, not {}", nature.state, test["state"])),
        );
        let only_on = test["only_in"].get(0).map(|only| only["values"].clone());
        misplaced += usize::from(only_on.is_some_and(|values| values != serde_json::json!([nature.only_on])));
    }
    println!("{} of {TESTS} are wrong, and {misplaced} have a wrong only_in: {wrong:?}", wrong.len());
    assert!(wrong.len() * 20 <= TESTS && misplaced * 100 <= TESTS, "{misplaced} {wrong:?}");
}
