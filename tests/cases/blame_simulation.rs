//! Checks blame and suspects against seeded histories, each with one planted cause among harmless changes.
//!
//! `WHYRED_HISTORIES` sets how many histories each cause gets, and `WHYRED_SEED` the first seed.

use fastrand::Rng;
use serde_json::Value;
use whyred_tests::Scratch;

use crate::by_address::histories;
use crate::sample_runs::{Run, TEST_FAILURE, sha, write_history};
use crate::samples::list;
use crate::stand_in::StandIn;
use crate::stand_in::github::{Github, Pull};

const RUNS: usize = 70;
const PACKAGES: [&str; 6] = ["numpy", "boto3", "certifi", "idna", "urllib3", "jinja2"];
const NAMING_NUMPY: &str = "Traceback (most recent call last):\n  File \"/lib/site-packages/numpy/core.py\", line 9, in ticks\nValueError: bad shape";
const COMPILE_ERROR: &str = "src/raster.c:3:10: fatal error: png.h: No such file or directory";
const FLAKE: &str = "FAILED tests/test_clock.py::test_midnight - AssertionError: assert 0 == 1";
const OUTAGES: [&str; 3] = [
    "curl: (22) The requested URL returned error: 503",
    "fatal: unable to access 'https://example.com/fonts.git/': Could not resolve host: example.com",
    "error: the licence server turned us away",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Commit,
    Package,
    Rollout,
    Outage,
}

/// A pull request that is open.
#[derive(Clone, Copy)]
struct Open {
    number: u32,
    head: u32,
}

/// Simulates a repository with pushes to main, scheduled runs, pull requests and re-runs. Returns the runs, and the
/// planted error.
///
/// With `has_surroundings`, a release branch is built on a schedule too, and two other repositories run a job.
fn history(cause: Cause, has_surroundings: bool, rng: &mut Rng) -> (Vec<Run>, &'static str) {
    let error = match cause {
        Cause::Commit | Cause::Package => rng.choice([TEST_FAILURE, NAMING_NUMPY, COMPILE_ERROR]).unwrap(),
        Cause::Rollout => rng.choice([TEST_FAILURE, COMPILE_ERROR]).unwrap(),
        Cause::Outage => rng.choice(OUTAGES).unwrap(),
    };
    let start = rng.usize(25..40);
    let end = start + if cause == Cause::Outage { rng.usize(4..9) } else { rng.usize(8..20) };
    let (is_in_pull_request, ends_by_pin) = (rng.bool(), rng.bool());
    let rollout_start = if cause == Cause::Rollout { start } else { rng.usize(10..50) };
    let mut versions = [0; PACKAGES.len()];
    let (mut main, mut commits, mut minute) = (0, 0, 0);
    let mut open: Vec<Open> = Vec::new();
    // The commits that have the planted fault, and the first that has adapted to a new version.
    let (mut bad_commits, mut adapted_from) = (0..0, u32::MAX);
    let mut culprit = 0;
    let mut runs: Vec<Run> = Vec::new();
    let mut others = Vec::new();
    for slot in 0..RUNS {
        minute +=
            if cause == Cause::Outage && (start..end).contains(&slot) { rng.i64(5..30) } else { rng.i64(20..240) };
        if rng.f64() < 0.15 {
            versions[rng.usize(usize::from(cause == Cause::Package)..PACKAGES.len())] += 1;
        }
        let mut new_commit = || {
            commits += 1;
            commits
        };
        let mut run = Run { minute, ..Run::at(0, main) };
        let failed_last = runs.last().filter(|last| !last.failure.is_empty());
        let choice = match slot {
            _ if slot == end && cause != Cause::Outage => 0,
            _ if slot == start && cause == Cause::Commit => {
                if is_in_pull_request {
                    99
                } else {
                    0
                }
            }
            _ if failed_last.is_some() && rng.f64() < 0.3 => 100,
            _ => rng.u32(..99),
        };
        match choice {
            0..30 => {
                main = new_commit();
                run.commit = main;
            }
            30..45 => {}
            100 => run = Run { minute, failure: String::new(), ..failed_last.unwrap().clone() },
            _ => {
                if choice == 99 || open.len() < 2 || rng.f64() < 0.3 {
                    open.insert(0, Open { number: slot as u32 + 1, head: 0 });
                    open.truncate(4);
                    culprit = if choice == 99 { open[0].number } else { culprit };
                }
                let position = if open[0].head == 0 { 0 } else { rng.usize(..open.len()) };
                open[position].head = new_commit();
                (run.commit, run.pull_request) = (open[position].head, Some((open[position].number, main)));
            }
        }
        if slot == start && cause == Cause::Commit {
            bad_commits = run.commit..u32::MAX;
        } else if slot == end {
            (bad_commits.end, adapted_from) = (commits, commits);
        }
        let base = run.pull_request.map_or(run.commit, |(_, base)| base);
        let is_fixed = base >= adapted_from;
        let has_new_numpy = cause == Cause::Package && slot >= start && !(is_fixed && ends_by_pin);
        let has_new_image = slot >= rollout_start && rng.f64() < 0.3 + (slot - rollout_start) as f64 / 30.0;
        versions[0] = if cause == Cause::Package { usize::from(has_new_numpy) } else { versions[0] };
        run.packages =
            Vec::from_iter(PACKAGES.iter().zip(versions).map(|(name, minor)| format!("{name}-2.{minor}.0"))).join(" ");
        run.image = format!("2026010{}.1.0", 1 + u8::from(has_new_image));
        let has_failed = match cause {
            Cause::Commit if is_in_pull_request => {
                run.pull_request.is_some_and(|(number, _)| number == culprit) && bad_commits.contains(&run.commit)
            }
            Cause::Commit => bad_commits.contains(&base),
            Cause::Package => has_new_numpy && !is_fixed,
            Cause::Rollout => has_new_image && !is_fixed,
            Cause::Outage => (start..end).contains(&slot),
        };
        run.failure = if has_failed {
            error
        } else if rng.f64() < 0.03 {
            FLAKE
        } else {
            ""
        }
        .to_owned();
        if has_surroundings && slot % 6 == 0 {
            let on_release = (cause == Cause::Package && slot >= start) || (cause == Cause::Rollout && has_new_image);
            let is_hit = on_release || (cause == Cause::Outage && has_failed);
            let packages = if cause == Cause::Package && slot >= start {
                run.packages.replace("numpy-2.0.0", "numpy-2.1.0")
            } else {
                run.packages.clone()
            };
            let release = Run { minute: minute + 1, commit: 900, pull_request: None, packages, ..run.clone() };
            others.push(release.on("release").failing(if is_hit { error } else { "" }));
        }
        for (delay, repo) in
            [(2, "acme/gears"), (3, "acme/springs")].into_iter().filter(|_| has_surroundings && rng.f64() < 0.3)
        {
            let run = Run { repo, minute: minute + delay, ..Run::at(0, 500 + slot as u32 * 2 + delay as u32) };
            others.push(run.failing(if cause == Cause::Outage && has_failed { error } else { "" }));
        }
        runs.push(run);
    }
    runs.extend(others);
    (runs, error)
}

/// How often the answer was right, how often it was `unknown`, and how often it was wrong.
#[derive(Debug, Default)]
struct Score {
    right: usize,
    unknown: usize,
    wrong: usize,
}

impl Score {
    fn add(&mut self, cause: Cause, failure: &Value) {
        let suspect = list(&failure["changes"]).first().filter(|change| change["suspect"] == true);
        let found = (failure["blame"].as_str().unwrap(), suspect.map(|change| change["name"].as_str().unwrap()));
        let expected = match cause {
            Cause::Commit => ("code", Some("commit")),
            Cause::Package => ("environment", Some("numpy")),
            Cause::Rollout => ("environment", Some("runner-image")),
            Cause::Outage => ("infrastructure", None),
        };
        if found != expected && std::env::var_os("WHYRED_HISTORIES").is_some() {
            println!("{cause:?}: {found:?}: {}", failure["blame_reason"]);
        }
        match found {
            _ if found == expected => self.right += 1,
            ("unknown", _) => self.unknown += 1,
            _ => self.wrong += 1,
        }
    }

    fn total(&self) -> usize {
        self.right + self.unknown + self.wrong
    }
}

fn explain(runs: &[Run], asked: &Run) -> Value {
    let scratch = Scratch::embedded();
    write_history(&scratch, "logs", runs);
    let reply = scratch.run(&["explain", "--json", "logs"]).expect(0).json();
    let is_asked = |run: &&Value| run["jobs"][0]["created"] == asked.start().to_string();
    list(&reply["runs"]).iter().find(is_asked).unwrap()["failures"][0].clone()
}

/// Returns the score over all causes, with the whole history known.
fn score(has_surroundings: bool) -> Score {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first_seed: u64 = setting("WHYRED_SEED", 1);
    let mut all = Score::default();
    for cause in [Cause::Commit, Cause::Package, Cause::Rollout, Cause::Outage] {
        // Each failure is asked about twice: with the whole history, and with only what was known when it happened.
        let (mut afterwards, mut at_once) = (Score::default(), Score::default());
        for seed in first_seed..first_seed + setting("WHYRED_HISTORIES", 20) {
            let rng = &mut Rng::with_seed(seed * 4 + cause as u64);
            let (runs, error) = history(cause, has_surroundings, rng);
            let Some(asked) = rng.choice(Vec::from_iter((0..RUNS).filter(|&slot| runs[slot].failure == error))) else {
                continue;
            };
            let failure = explain(&runs, &runs[asked]);
            afterwards.add(cause, &failure);
            at_once.add(
                cause,
                &explain(
                    &Vec::from_iter(runs.iter().filter(|run| run.minute <= runs[asked].minute).cloned()),
                    &runs[asked],
                ),
            );
        }
        println!("{cause:?}: afterwards {afterwards:?}, at once {at_once:?}");
        if cause == Cause::Commit {
            assert!(afterwards.wrong.max(at_once.wrong) * 100 <= afterwards.total(), "{afterwards:?} {at_once:?}");
        }
        (all.right, all.unknown, all.wrong) =
            (all.right + afterwards.right, all.unknown + afterwards.unknown, all.wrong + afterwards.wrong);
    }
    all
}

#[test]
fn the_planted_cause_is_found_and_a_commit_is_never_excused() {
    let score = score(true);
    assert!(score.right * 100 >= 95 * score.total(), "{score:?}");
}

/// If every run has the newest commit of main, a version that arrives with a commit cannot be told apart from it, so
/// many answers are `unknown`.
#[test]
fn with_main_alone_few_answers_are_wrong() {
    let score = score(false);
    assert!(score.wrong * 100 <= 2 * score.total(), "{score:?}");
}

/// Returns a stand-in for GitHub with these runs of one repository. Each run's number is one more than its position.
fn on_github(runs: &[Run]) -> StandIn<Github> {
    let github = Github::start([]);
    for (number, run) in (1..).zip(runs) {
        let branch: &str = run.pull_request.map_or(run.branch.clone(), |(number, _)| format!("pr-{number}")).leak();
        let mut listed =
            histories::run(number, branch, &[(run.job, if run.failure.is_empty() { "" } else { "error" })]);
        (listed.created, listed.updated, listed.sha) = (run.start(), run.start(), sha(run.commit).leak());
        (listed.jobs[0].started, listed.jobs[0].whole_log) = (run.start(), Some(run.log()));
        let mut state = github.state();
        state.add(listed);
        if let Some((number, _)) = run.pull_request.filter(|_| state.pulls.iter().all(|pull| pull.branch != branch)) {
            state.pulls.push(Pull::new(number.into(), branch));
        }
    }
    github
}

/// Prints how the blame fares with only the history that an address fetches, beside a store that has all earlier runs.
#[test]
#[ignore = "a soak"]
fn soak_of_blames_by_address() {
    for cause in [Cause::Commit, Cause::Package, Cause::Rollout, Cause::Outage] {
        let (mut fetched, mut whole, mut flakes_blamed_on_code) = (Score::default(), Score::default(), [0; 3]);
        for seed in 1..=50 {
            let rng = &mut Rng::with_seed(seed * 4 + cause as u64);
            let (runs, error) = history(cause, false, rng);
            for failure in [error, FLAKE] {
                let Some(asked) = rng.choice(Vec::from_iter((0..RUNS).filter(|&slot| runs[slot].failure == failure)))
                else {
                    continue;
                };
                let (github, store, number) = (on_github(&runs[..=asked]), Scratch::embedded(), asked as u64 + 1);
                histories::whyred(&store, &github, &["sync", "github", "acme/widgets", "--since", "2026-01-01"])
                    .expect(0);
                let answers = [
                    histories::explain(&github, &histories::address(number)),
                    store.run(&["explain", "--id", &number.to_string(), "--json"]).expect(0).json(),
                ]
                .map(|mut reply| reply["runs"][0]["failures"][0].take());
                if failure == FLAKE {
                    (0..2)
                        .for_each(|side| flakes_blamed_on_code[side] += usize::from(answers[side]["blame"] == "code"));
                    flakes_blamed_on_code[2] += 1;
                } else {
                    fetched.add(cause, &answers[0]);
                    whole.add(cause, &answers[1]);
                }
            }
        }
        println!(
            "{cause:?}: by address {fetched:?}, synced {whole:?}; flakes blamed on code, in both ways and of {flakes_blamed_on_code:?}"
        );
        assert!(cause != Cause::Commit || fetched.wrong == 0);
    }
}
