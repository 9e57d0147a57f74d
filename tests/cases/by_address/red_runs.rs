//! A red run never passes for a green one.

use jiff::SignedDuration;
use whyred_tests::{Ran, Scratch};

use super::histories::{FINE, JAM, SITE, address, rerun, run, sha, synced, whyred};
use crate::stand_in::StandIn;
use crate::stand_in::github::{Github, Pull, Run};

const TIMEOUT: &str = "The job has exceeded the maximum execution time of 6h0m0s";

fn check(github: &StandIn<Github>, address: &str, which: &str) -> Ran {
    whyred(&Scratch::embedded(), github, &["explain", address, "--fail-on", which])
}

fn timed_out(number: u64, branch: &'static str) -> Run {
    let mut run = run(number, branch, &[]);
    run.add_job("test", Some("cancelled")).annotation = Some(TIMEOUT);
    run
}

#[test]
fn a_later_run_of_the_head_clears_only_the_jobs_that_it_ran() {
    let on_head = |number, jobs| Run { sha: sha(1), ..run(number, "topic", jobs) };
    let mut by_label = on_head(2, &[("test", FINE), ("label", FINE)]);
    by_label.jobs[0].conclusion = Some("skipped");
    let github = Github::start([on_head(1, &[("test", JAM)]), by_label]);
    github.state().pull_request.head = sha(1);
    let pull_request = format!("{SITE}/pull/42");
    let comment = || {
        let store = synced(&github);
        let daemon = store.serve(&[]);
        daemon.request(reqwest::Method::GET, "/runs/2/comment").send().unwrap().text().unwrap()
    };
    check(&github, &pull_request, "any").expect(1).prints(&["the gears jam"]);
    assert!(comment().contains("the gears jam"));

    // A newer run of another pull request from the same branch clears nothing.
    github.state().pulls.push(Pull { title: "Backport", base: "release", ..Pull::new(43, "topic") });
    github.state().add(Run { title: "Backport", ..on_head(3, &[("test", FINE)]) });
    check(&github, &pull_request, "any").expect(1);
    github.state().add(on_head(4, &[("test", FINE)]));
    check(&github, &pull_request, "any").expect(0).prints(&["CI #4", "Nothing failed"]);
    assert!(comment().contains("No failure"));
}

#[test]
fn runs_that_skip_a_job_hide_neither_its_failure_nor_its_pass() {
    let on_head = |number, prints| Run { sha: sha(1), ..run(number, "topic", &[("test", prints), ("label", FINE)]) };
    let by_label = |number| {
        let mut run = on_head(number, FINE);
        run.jobs[0].conclusion = Some("skipped");
        run
    };
    let github = Github::start([on_head(1, JAM)]);
    github.state().pull_request.head = sha(1);
    let pull_request = format!("{SITE}/pull/42");
    for number in 2..=7 {
        github.state().add(by_label(number));
    }
    check(&github, &pull_request, "any").expect(1).prints(&["the gears jam"]);

    github.state().add(on_head(8, FINE));
    github.state().add(by_label(9));
    check(&github, &pull_request, "any").expect(0).prints(&["CI #9", "Nothing failed"]);
}

#[test]
fn the_head_is_the_newest_run_even_if_an_older_one_waited_for_a_runner() {
    let mut waited = run(1, "topic", &[("test", FINE)]);
    waited.jobs[0].started += SignedDuration::from_hours(2);
    let github = Github::start([waited, run(2, "topic", &[("test", JAM)])]);
    synced(&github).run(&["explain", "--pr", "42", "--fail-on", "any"]).expect(1).prints(&["CI #2"]);
}

#[test]
fn a_stored_pass_has_its_log_if_it_could_excuse_a_failure() {
    let with_numpy = |number, prints: &str| Run {
        sha: sha(1),
        ..run(number, "main", &[("test", &format!("Successfully installed numpy-2.0.{number}\n{prints}"))])
    };
    for later_run in [2, 3] {
        let (scratch, github) = (Scratch::embedded(), Github::start([with_numpy(1, JAM)]));
        whyred(&scratch, &github, &["ingest", &address(1)]).expect(0);
        // The pass comes by its own address, or as the history of another job's failure.
        let mut pass = with_numpy(2, FINE);
        pass.add_job("lint", Some("success"));
        github.state().runs.extend([pass, run(3, "main", &[("lint", JAM)])].map(|run| (run.id, run)));
        whyred(&scratch, &github, &["ingest", &address(later_run)]).expect(0);
        scratch.expect_totals(&[("run:2 job:test", 1), ("is:flaky", 0)]);
    }
}

#[test]
fn a_run_is_not_stored_without_its_history() {
    let (scratch, github) = (Scratch::embedded(), Github::start([run(1, "topic", &[("test", JAM)])]));
    github.state().fail_on("workflows/5/runs", 403);
    whyred(&scratch, &github, &["ingest", &address(1)]).expect(2).complains(&["was not stored, since its history"]);
    scratch.expect_totals(&[("", 0)]);
}

#[test]
fn a_token_that_cannot_see_timeouts_passes_no_check() {
    let on_main = [run(1, "main", &[("test", JAM)]), timed_out(2, "main")];
    let github = Github::start(on_main.into_iter().chain([run(3, "topic", &[("test", JAM)]), timed_out(4, "topic")]));
    github.state().fail_on("annotations", 403);
    check(&github, &address(3), "unexcused").expect(1).complains(&["there is no verdict", "read access to checks"]);
    check(&github, &address(4), "any").expect(2).complains(&["whether `test` was cancelled or timed out"]);
}

#[test]
fn a_timeout_is_found_among_the_siblings_that_it_cancelled() {
    let mut red = run(1, "topic", &[]);
    for name in ["test (b)", "test (c)", "test (d)", "test (e)"] {
        red.add_job(name, Some("cancelled")).annotation = Some("The job was canceled because \"a\" failed.");
    }
    let hung = red.add_job("test (a)", Some("cancelled"));
    (hung.annotation, hung.seconds) = (Some(TIMEOUT), 12);
    check(&Github::start([red]), &address(1), "any").expect(1).prints(&["1 job ran out of time"]);
}

#[test]
fn a_job_that_passed_is_not_blamed_for_its_run() {
    let mut red = run(1, "topic", &[("lint", FINE), ("test", FINE)]);
    rerun(&mut red, "test", JAM);
    let github = Github::start([red, run(2, "topic", &[("lint", FINE), ("test", JAM)])]);
    check(&github, &address(1), "any").expect(1);
    github.state().job_mut(90_000_000_021).unwrap().log_status = 410;
    check(&github, &format!("{}/job/90000000020", address(2)), "any").expect(0).complains(&["`lint` has passed"]);
}
