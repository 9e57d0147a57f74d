//! What cannot be fetched gets one line that says what to do, and never an excuse.

use whyred_tests::{Ran, Scratch};

use super::histories::{FINE, JAM, SITE, address, explain, run, verdicts, whyred};
use crate::stand_in::StandIn;
use crate::stand_in::github::Github;

/// Run 3 inherits its failure from run 2.
fn inherited() -> StandIn<Github> {
    Github::start(
        [(1, "main", FINE), (2, "main", JAM), (3, "topic", JAM)]
            .map(|(number, branch, prints)| run(number, branch, &[("test", prints)])),
    )
}

fn check(github: &StandIn<Github>, which: &str) -> Ran {
    whyred(&Scratch::embedded(), github, &["explain", &address(3), "--fail-on", which])
}

#[track_caller]
fn one_error(ran: Ran, words: &[&str]) {
    let ran = ran.expect(2).complains(words);
    assert_eq!(ran.stderr.lines().filter(|line| !line.starts_with("note: ")).count(), 1, "{}", ran.stderr);
}

#[test]
fn each_kind_of_bad_address_gets_one_line() {
    let (scratch, github) = (Scratch::embedded(), inherited());
    for (arguments, words) in [
        (&[&*format!("{SITE}/issues/3")][..], &["is no run", "give the address of a run"][..]),
        (
            &["https://github.example/acme/secret/actions/runs/3"],
            &["was not found", "if the repository is private, use a token"],
        ),
        (&[&address(99)], &["run 9000000099 of acme/widgets was not found"]),
        (&[&format!("{}/attempts/4", address(3))], &["no job of attempt 4"]),
        (&[&format!("{}/job/5", address(3))], &["no job 5"]),
        (&[&format!("{SITE}/commit/{}", "f".repeat(40))], &["has no runs"]),
        (&[&address(3), "build.log"], &["addresses and files"]),
        (&[&address(3), "--branch", "main"], &["do not go with an address"]),
    ] {
        for command in ["explain", "ingest"] {
            one_error(whyred(&scratch, &github, &[&[command], arguments].concat()), words);
        }
    }
    one_error(whyred(&scratch, &github, &["explain", &address(3), "--comment"]), &["address of a pull request"]);
    one_error(
        scratch.run(&["explain", "https://github.com/acme/widgets/actions/runs/3"]),
        &["set GITHUB_TOKEN, or run `gh auth login"],
    );
    one_error(scratch.run(&["explain", "https://gitlab.com/acme/widgets/-/pipelines/3"]), &["set GITLAB_TOKEN"]);
    let mut wrong_token = super::histories::command(&scratch, &github, &["explain", &address(3)]);
    one_error(Ran::of(wrong_token.env("GITHUB_TOKEN", "stale").spawn().unwrap()), &["refuses the token"]);
    assert!(!scratch.path("data").exists());
    github.state().quota.limit = 0;
    one_error(check(&github, "any"), &["spent its quota", "try again at"]);
}

#[test]
fn an_expired_log_is_named_and_fails_a_check() {
    let github = inherited();
    github.state().job_mut(90_000_000_030).unwrap().log_status = 410;
    one_error(
        check(&github, "unexcused").prints(&["1 job failed"]),
        &["the log of `test` has expired; run the job again"],
    );

    let github = inherited();
    github.state().job_mut(90_000_000_020).unwrap().log_status = 410;
    check(&github, "unexcused").expect(1).complains(&["1 log had expired"]);
}

#[test]
fn without_its_history_a_failure_has_no_verdict() {
    let github = inherited();
    check(&github, "unexcused").expect(0).prints(&["inherited"]);
    check(&github, "any").expect(1);
    for (path, status) in
        [("workflows/5/runs", 403), ("9000000001/jobs", 404), ("90000000010/logs", 403), ("pulls", 401)]
    {
        github.state().faults = vec![(path.to_owned(), status)];
        let ran = check(&github, "unexcused");
        if status == 401 {
            one_error(ran, &["refuses the token"]);
            continue;
        }
        let ran = ran
            .expect(1)
            .prints(&["the gears jam"])
            .complains(&["there is no verdict, since the history could not be fetched", &status.to_string()]);
        assert!(!ran.stdout.contains("inherited"), "{}", ran.stdout);
    }
    github.state().faults.clear();
    github.take_paths();
    explain(&github, &address(3));
    let needed = github.take_paths().iter().filter(|path| path.starts_with("/api/")).count() as u64;
    let used = github.state().quota.used;
    github.state().quota.limit = used + needed - 1;
    let reply = whyred(&Scratch::embedded(), &github, &["explain", &address(3), "--json", "--fail-on", "unexcused"])
        .expect(1)
        .json();
    assert_eq!((verdicts(&reply), &reply["fails"]), (vec!["unknown"], &true.into()));
    assert!(reply["warnings"].to_string().contains("spent its quota"), "{reply}");
}

#[test]
fn a_run_in_progress_is_explained_as_far_as_it_has_got() {
    let (scratch, github) = (Scratch::embedded(), inherited());
    github.state().runs.get_mut(&9_000_000_003).unwrap().add_job("docs", None);
    let note = "still in progress, with 1 of 2 jobs to go";
    whyred(&scratch, &github, &["explain", &address(3)])
        .expect(0)
        .prints(&["1 job failed", "inherited"])
        .complains(&[note]);
    whyred(&scratch, &github, &["explain", &address(3), "--format", "markdown"]).expect(0).prints(&[note]);
    whyred(&scratch, &github, &["ingest", &address(3)]).expect(0).complains(&[note]);
    scratch.expect_totals(&[("job:docs is:running", 1)]);
    github.state().job_mut(90_000_000_031).unwrap().conclusion = Some("success");
    whyred(&scratch, &github, &["ingest", &address(3)]).expect(0);
    scratch.expect_totals(&[("job:docs", 1), ("job:docs is:success", 1)]);
}
