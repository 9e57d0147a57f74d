//! An address gives the excerpts, the excuses and the changes that the whole history gives.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use whyred_tests::Scratch;

use super::histories::{
    FINE, JAM, SITE, SLIP, address, agree, answers, explain, rerun, run, sha, synced, verdicts, whyred,
};
use crate::samples::{list, strings};
use crate::stand_in::github::{Github, Pull, Run};

const LINUX: &str = "test (linux)";
const MAC: &str = "test (mac)";
const TIMEOUT: &str = "The job has exceeded the maximum execution time of 6h0m0s";

fn with_numpy(version: &str, prints: &str) -> String {
    format!("Successfully installed numpy-{version}\n{prints}")
}

fn on_mac(number: u64, branch: &'static str, prints: &str) -> Run {
    run(number, branch, &[(LINUX, FINE), (MAC, prints)])
}

#[test]
fn new_inherited_and_flaky_failures_are_told_apart() {
    let jobs = |linux, mac, lint| [(LINUX, linux), (MAC, mac), ("lint", lint)];
    let (old, new) = (&*with_numpy("2.1.3", FINE), &*with_numpy("2.2.0", JAM));
    let mut red = run(6, "topic", &jobs(new, SLIP, "lint.py:1:1: error: the lock is held"));
    rerun(&mut red, "lint", FINE);
    let github = Github::start([
        run(1, "main", &jobs(old, FINE, FINE)),
        run(2, "topic", &jobs(old, FINE, FINE)),
        run(3, "main", &jobs(old, SLIP, FINE)),
        run(4, "main", &jobs(old, SLIP, FINE)),
        red,
        run(7, "main", &jobs(old, FINE, FINE)),
    ]);
    let store = synced(&github);
    assert_eq!(verdicts(&agree(&github, &store, 6)), ["new", "inherited"]);

    let first_attempt = explain(&github, &format!("{}/attempts/1", address(6)));
    assert_eq!(verdicts(&first_attempt), ["flaky", "new", "inherited"]);
    let stored = store.run(&["explain", "--id", first_attempt["runs"][0]["run_id"].as_str().unwrap(), "--json"]).json();
    assert_eq!(answers(&first_attempt), answers(&stored));

    let text = whyred(&Scratch::embedded(), &github, &["explain", &address(6)]).expect(0);
    let text = text.prints(&["numpy 2.1.3 → 2.2.0", "not seen in the 4 earlier runs of this job that whyred fetched"]);
    text.prints(&["main has failed in this way since its commit 0000003", "/job/"])
        .complains(&["the history is 4 other runs"]);

    // The address of a job that the second attempt has only carried over leads to the job that ran.
    let copy = github.state().runs[&9_000_000_006].jobs[4].id;
    for address in [format!("{}/job/{copy}", address(6)), format!("{SITE}/runs/{copy}")] {
        let reply = explain(&github, &address);
        assert_eq!((verdicts(&reply), strings(&reply["runs"][0]["jobs"], "job")), (vec!["inherited"], vec![MAC]));
    }
    github.state().pull_request.head = sha(6);
    for address in [format!("{SITE}/pull/42/files"), format!("{SITE}/commit/{}", sha(6))] {
        assert_eq!(answers(&explain(&github, &address)), answers(&explain(&github, &self::address(6))));
    }
    assert_eq!(github.state().offences, Vec::<String>::new());
}

#[test]
fn the_readme_shows_what_is_printed() {
    let link_error = "ld: error: undefined reference to `Spring::tension() const'";
    let missing_header = "src/raster.c:3:10: fatal error: png.h: No such file or directory";
    let jobs = |number, branch, linux, mac| run(number, branch, &[(LINUX, linux), (MAC, mac)]);
    let mut runs = [
        jobs(1, "main", FINE, FINE),
        jobs(2, "topic", FINE, FINE),
        jobs(3, "main", FINE, missing_header),
        jobs(4, "topic", link_error, missing_header),
    ];
    let commits =
        ["5f3a9c1", "81b0d6e", "c97a4f1", "e41d8c0"].map(|start| &*format!("{start}{}", "0".repeat(33)).leak());
    runs.iter_mut().zip(commits).for_each(|(run, sha)| run.sha = sha);
    let github = Github::start(runs);
    let workflow = github.state().workflows.values().next().copied().unwrap();
    github.state().workflows = commits.into_iter().map(|sha| (sha, workflow)).collect();

    let (_, example) = include_str!("../../../README.md").split_once("$ whyred explain ").unwrap();
    let (address, shown) = example.split_once("```").unwrap().0.split_once('\n').unwrap();
    let ran = whyred(&Scratch::embedded(), &github, &["explain", address]).expect(0);
    // The history ends now, so its dates change. The README cuts long links and the second failure short.
    let varying = regex::Regex::new(r"\d{4}-\d\d-\d\d|https://\S+").unwrap();
    let printed = ran.stdout;
    let start = shown.strip_suffix("   …\n").unwrap();
    assert!(varying.replace_all(&printed, "…").starts_with(&*varying.replace_all(start, "…")), "{printed}");
}

#[test]
fn ingest_stores_the_same_and_a_later_sync_doubles_nothing() {
    let other_failure = run(2, "main", &[(LINUX, SLIP), (MAC, JAM)]);
    let github =
        Github::start([on_mac(1, "main", FINE), other_failure, on_mac(3, "topic", JAM), on_mac(4, "main", FINE)]);
    let scratch = Scratch::embedded();
    whyred(&scratch, &github, &["ingest", &address(3)]).expect(0).prints(&["Fetched 6 jobs", "6 new"]);
    let stored = scratch.run(&["explain", "--id", "9000000003", "--json"]).expect(0).json();
    assert_eq!((answers(&stored), verdicts(&stored)), (answers(&explain(&github, &address(3))), vec!["inherited"]));
    // A run that came as history is whole, so it does not pass for greener than it is.
    scratch.run(&["explain", "--id", "9000000002"]).expect(0).prints(&["2 jobs failed", "the belt slips"]);
    whyred(&scratch, &github, &["ingest", &address(3)]).expect(0).prints(&["0 new"]);
    crate::github::sync(&scratch, &github).expect(0);
    let ids = |scratch: &Scratch| strings(&scratch.search("| sort job")["hits"], "id").join(" ");
    assert_eq!(ids(&scratch), ids(&synced(&github)));
}

#[test]
fn no_excuse_comes_from_history_that_was_not_seen() {
    let mut other_versions = on_mac(9, "topic", &with_numpy("2.2.0", SLIP));
    rerun(&mut other_versions, MAC, &with_numpy("2.2.1", FINE));
    let mut timed_out = on_mac(5, "main", FINE);
    (timed_out.jobs[1].conclusion, timed_out.jobs[1].annotation) = (Some("cancelled"), Some(TIMEOUT));
    let fork = Run { fork: Some("robin"), event: "pull_request", ..on_mac(7, "main", SLIP) };
    let github = Github::start([
        on_mac(1, "main", JAM),
        on_mac(3, "topic", JAM),
        on_mac(4, "main", JAM),
        timed_out,
        on_mac(6, "topic", JAM),
    ]);
    // The run that has fixed main is not yet in the lists with a filter.
    let lagging = github.state().runs.clone();
    github
        .state()
        .runs
        .extend([on_mac(2, "main", FINE), fork, on_mac(8, "topic", SLIP), other_versions].map(|run| (run.id, run)));
    let store = synced(&github);
    for number in [3, 6, 8] {
        assert!(!verdicts(&agree(&github, &store, number)).contains(&"inherited"), "run {number}");
    }
    assert_eq!(verdicts(&explain(&github, &format!("{}/attempts/1", address(9)))), ["recurring"]);
    github.state().stale_runs = Some(lagging);
    assert_eq!(verdicts(&agree(&github, &store, 3)), ["new"]);
}

#[test]
fn doubts_about_an_excerpt_are_settled_by_further_logs() {
    let noise = format!("error: cannot reach the telemetry server\n{}", "compiling one more file\n".repeat(30));
    let mut harmless = run(2, "other", &[("build", &noise)]);
    (harmless.jobs[0].conclusion, harmless.jobs[0].annotation) = (Some("success"), None);
    let stock = |fault: &str| format!("FATAL: {fault}\nwrapping up\nFATAL: the report could not be uploaded, error 3");
    let github = Github::start([
        run(1, "main", &[("build", FINE), ("pack", FINE)]),
        harmless,
        run(3, "other", &[("pack", &stock("the key is not valid"))]),
        run(4, "topic", &[("build", &format!("{noise}the linker gave up")), ("pack", &stock("the archive is empty"))]),
    ]);
    github.state().pulls.push(Pull::new(43, "other"));
    let reply = agree(&github, &synced(&github), 4);
    let titles = strings(&reply["runs"][0]["failures"], "title").join("\n");
    assert!(titles.contains("the archive is empty") && !titles.contains("telemetry"), "{titles}");
}

#[test]
fn one_failure_of_a_test_is_put_down_to_the_commit_only_if_it_does_not_come_and_go() {
    let failed =
        |name: &str| format!("FAILED tests/test_cart.py::test_{name} - assert False\n1 failed, 0 errors in 0.1s");
    let history = |others: Vec<Run>| {
        let github =
            Github::start(others.into_iter().chain([on_mac(28, "main", FINE), on_mac(29, "topic", &failed("total"))]));
        github.state().pulls.push(Pull::new(43, "other"));
        github
    };
    let blame = |reply: serde_json::Value| reply["runs"][0]["failures"][0]["blame_reason"].as_str().unwrap().to_owned();
    let mut cured = on_mac(3, "other", &failed("total"));
    rerun(&mut cured, MAC, FINE);
    for (other, expected) in
        [(on_mac(3, "other", &failed("tax")), "Fix it."), (cured, "a re-run has cured this failure once")]
    {
        let github = history(vec![on_mac(1, "main", FINE), other]);
        let reason = blame(agree(&github, &synced(&github), 29));
        assert!(reason.contains(expected), "{reason}");
    }
    let github = history((1..25).map(|number| on_mac(number, "other", &failed("tax"))).collect());
    let reason = blame(explain(&github, &address(29)));
    assert!(reason.contains("too few runs were fetched to rule out") && github.take_paths().len() <= 30, "{reason}");
}

#[test]
fn a_failure_that_began_on_other_branches_too_is_not_put_down_to_the_commit() {
    let failing = |number, branch| on_mac(number, branch, "error: the licence server turned us away");
    let github =
        Github::start([on_mac(1, "main", FINE), failing(2, "other"), failing(3, "topic"), failing(4, "third")]);
    github.state().pulls.extend([Pull::new(43, "other"), Pull::new(44, "third")]);
    let reason = agree(&github, &synced(&github), 3)["runs"][0]["failures"][0]["blame_reason"].to_string();
    assert!(reason.contains("2 other branches began to fail in this way at the same time"), "{reason}");
}

#[test]
fn a_workflow_file_tells_which_jobs_are_the_same() {
    let workflow = |python| {
        format!(
            "jobs: {{test: {{name: 'Test ${{{{ matrix.os }}}}', strategy: {{matrix: {{os: [mac], python: [{python}]}}}}}}}}"
        )
    };
    let job = |number, branch| run(number, branch, &[("Test mac", JAM)]);
    let github = Github::start([job(1, "main"), job(2, "topic"), job(3, "topic")]);
    let files =
        [(1, "3.12"), (2, "3.12"), (3, "3.13")].map(|(number, python)| (sha(number), &*workflow(python).leak()));
    github.state().workflows = BTreeMap::from(files);
    let store = synced(&github);
    assert_eq!(verdicts(&agree(&github, &store, 2)), ["inherited"]);
    assert_ne!(verdicts(&agree(&github, &store, 3)), ["inherited"]);
}

#[test]
fn a_timeout_among_cancelled_jobs_is_a_failure() {
    let mut red = run(2, "topic", &[("test (0)", JAM)]);
    for index in 1..40 {
        let job = red.add_job(format!("test ({index})").leak(), Some("cancelled"));
        job.annotation = Some("The strategy configuration was canceled because \"test._0\" failed");
    }
    let hung = red.add_job("docs", Some("cancelled"));
    (hung.annotation, hung.seconds) = (Some(TIMEOUT), 21_600);
    let github = Github::start([run(1, "main", &[("test (0)", FINE), ("docs", FINE)]), red]);
    let store = synced(&github);
    github.take_paths();
    let reply = agree(&github, &store, 2);
    assert_eq!(reply["runs"][0]["summary"], "1 job failed; 1 ran out of time; 39 were cancelled because of them");
    assert_eq!(github.take_paths().iter().filter(|path| path.ends_with("/annotations")).count(), 3);
}

#[test]
fn a_branch_that_has_been_red_for_too_long_names_no_change() {
    let github = Github::start((1..=40).map(|number| on_mac(number, "main", if number == 1 { FINE } else { JAM })));
    let reply = explain(&github, &address(40));
    let failure = &reply["runs"][0]["failures"][0];
    assert_eq!(
        (&failure["blame"], verdicts(&reply), list(&failure["changes"]).len()),
        (&"unknown".into(), vec!["recurring"], 0)
    );
    assert!(failure["verdict"]["first_red"].is_null() && failure["verdict"]["first_seen"].is_null(), "{failure}");
    assert!(reply["warnings"][0].as_str().unwrap().contains("`test (mac)` has no pass in the runs that were fetched"));
    assert_eq!(explain(&github, &address(25))["runs"][0]["failures"][0]["verdict"]["first_red"]["sha"], sha(2));
}

/// A history of a trunk and three pull requests, with breaks that last, flakes, re-runs, cancelled runs and a dependency
/// that moves on.
fn seeded_history(rng: &mut fastrand::Rng) -> Vec<Run> {
    let names = [LINUX, MAC, "lint"];
    let mut faults: BTreeMap<(&str, &str), &str> = BTreeMap::new();
    let history = (1..=24).map(|number| {
        let branch = rng.choice(["main", "main", "topic", "other", "third"]).unwrap();
        let numpy = format!("2.{}.0", number / 7);
        let outputs = names.map(|name| {
            if rng.u8(..4) == 0 {
                faults.insert((branch, name), rng.choice([JAM, SLIP, FINE, FINE]).unwrap());
            }
            let fault =
                [branch, "main"].iter().filter_map(|&own| faults.get(&(own, name))).find(|&&fault| fault != FINE);
            with_numpy(&numpy, fault.unwrap_or(&FINE))
        });
        let mut run = run(number, branch, &[0, 1, 2].map(|index| (names[index], outputs[index].as_str())));
        match rng.u8(..8) {
            0 => run.jobs[rng.usize(..3)].conclusion = Some("cancelled"),
            1 => run.jobs[2].conclusion = Some("skipped"),
            2 if branch == "main" => (run.sha, run.event) = (sha(number / 8 * 8 + 100), "schedule"),
            3 | 4 if let Some(failed) = run.jobs.iter().find(|job| job.conclusion == Some("failure")) => {
                let name = failed.name;
                rerun(&mut run, name, &with_numpy(&numpy, rng.choice([FINE, JAM]).unwrap()));
            }
            _ => run.jobs[rng.usize(..3)].started += SignedDuration::from_mins(20),
        }
        run
    });
    history.collect()
}

fn check_seeded_histories(seeds: std::ops::Range<u64>) {
    let mut seen: BTreeMap<String, usize> = BTreeMap::new();
    for seed in seeds {
        let runs = seeded_history(&mut fastrand::Rng::with_seed(seed));
        let red = Vec::from_iter(runs.iter().filter(|run| run.conclusion() == Some("failure")).map(|run| run.id % 100));
        let github = Github::start(runs);
        github.state().pulls.extend([Pull::new(43, "other"), Pull::new(44, "third")]);
        let store = synced(&github);
        println!("seed {seed}");
        for number in red {
            let stored = store.run(&["explain", "--id", &number.to_string(), "--json"]).expect(0).json();
            let fetched = agree(&github, &store, number);
            let [ours, theirs] = [&fetched, &stored].map(|reply| strings(&reply["runs"][0]["failures"], "blame"));
            let blames = ours.iter().zip(theirs).map(|(ours, theirs)| format!("blame {ours}, and synced {theirs}"));
            for outcome in verdicts(&fetched).into_iter().map(str::to_owned).chain(blames) {
                *seen.entry(outcome).or_default() += 1;
            }
        }
    }
    println!("{seen:?}");
    assert!(["inherited", "new", "recurring"].iter().all(|&kind| seen.contains_key(kind)), "{seen:?}");
}

#[test]
fn seeded_histories_give_the_answers_of_a_synced_store() {
    check_seeded_histories(0..1);
}

#[test]
#[ignore = "a soak"]
fn soak_of_seeded_histories_by_address() {
    check_seeded_histories(1..41);
}
