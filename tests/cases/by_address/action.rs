//! The scripts of the GitHub Action and of the GitLab job, with the variables that a runner gives them.

#![cfg(unix)]

use std::fs;
use std::process::Command;

use axum::response::IntoResponse;
use whyred_tests::{Ran, Scratch, binary};

use super::histories::{FINE, JAM, SLIP, address, explain, rerun, run, sha};
use crate::stand_in::StandIn;
use crate::stand_in::github::{Github, TOKEN};
use crate::stand_in::gitlab::job;

const ACTION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/action");
const OWN_RUNNER: &str = "GitHub Actions 1000";

/// A shell as a runner starts it, with whyred on its path.
fn shell(scratch: &Scratch, script: &str) -> Command {
    let mut command = scratch.wrapped(&["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script], &[]);
    command.env("PATH", format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap()));
    command
}

/// Runs a step of action.yml. It gets the variables that the file sets, each with the value of its expression.
fn step(scratch: &Scratch, name: &str, context: &[(&str, &str)]) -> Command {
    let action = fs::read_to_string(format!("{ACTION}/action.yml")).unwrap();
    let step = action.split("- name: ").find(|step| step.starts_with(name)).unwrap();
    let script = step.lines().find_map(|line| line.trim().strip_prefix("run: ")).unwrap().trim_matches('\'');
    assert!(!script.contains("${{"));
    let mut command = shell(scratch, script);
    for (variable, expression) in step.lines().filter_map(|line| line.trim().strip_suffix(" }}")?.split_once(": ${{ "))
    {
        command.env(variable, context.iter().find(|(name, _)| *name == expression).map_or("", |(_, value)| value));
    }
    command.env("GITHUB_ACTION_PATH", ACTION).env("RUNNER_OS", "Linux").env("RUNNER_TEMP", scratch.path(""));
    command
}

/// Runs the action as the last job of a run of pull request 42, and returns its summary too.
fn last_job(github: &StandIn<Github>, number: u64, inputs: &[(&str, &str)]) -> (Ran, String) {
    let (scratch, id) = (Scratch::embedded(), 9_000_000_000 + number);
    let mut state = github.state();
    let run = state.runs.get_mut(&id).unwrap();
    let attempt = run.attempt();
    run.jobs.retain(|job| (job.name, job.attempt) != ("whyred", attempt));
    let own = run.add_job("whyred", None);
    (own.runner, own.attempt) = (OWN_RUNNER, attempt);
    (state.pull_request.head, state.pull_request.is_for_workflow) = (sha(number), true);
    drop(state);
    let context = [inputs, &[("inputs.token", TOKEN), ("github.event.pull_request.number", "42")]].concat();
    let mut command = step(&scratch, "Explain the run", &context);
    command.env("GITHUB_SERVER_URL", "https://github.example").env("GITHUB_API_URL", github.api_url());
    command
        .env("GITHUB_REPOSITORY", "acme/widgets")
        .env("GITHUB_RUN_ID", id.to_string())
        .env("RUNNER_NAME", OWN_RUNNER.replace(' ', "-"));
    let ran = Ran::of(command.env("GITHUB_STEP_SUMMARY", scratch.path("summary.md")).spawn().unwrap());
    assert!(!scratch.path("injected").exists());
    (ran, fs::read_to_string(scratch.path("summary.md")).unwrap_or_default())
}

#[test]
fn the_action_writes_the_summary_and_keeps_one_comment() {
    let jobs = |number, branch, build, test| run(number, branch, &[("build", build), ("test", test)]);
    let github = Github::start([jobs(1, "main", FINE, FINE), jobs(2, "main", FINE, SLIP), jobs(3, "topic", JAM, SLIP)]);
    let comments = || Vec::from_iter(github.state().pull_request.comments.iter().map(|(_, text)| text.clone()));
    let (ran, summary) = last_job(&github, 3, &[]);
    assert_eq!((ran.expect(0).stdout, comments()), (String::new(), Vec::new()));
    assert!(
        summary.contains("## 2 jobs failed") && summary.contains(JAM) && summary.contains("**inherited**"),
        "{summary}"
    );
    assert!(!summary.contains("in progress"), "{summary}");

    let gate = [("inputs.comment", "True"), ("inputs.fail-on", "unexcused")];
    let message = last_job(&github, 3, &gate).0.expect(1).stdout;
    let [comment] = &comments()[..] else { panic!("{:?}", comments()) };
    assert!(
        comment.contains("2 failures on `0000003`: 1 to look at, 1 inherited") && comment.contains(JAM),
        "{comment}"
    );

    // Once the job has failed, it is only a gate. In the next attempt, its earlier failure does not count against it.
    {
        let mut state = github.state();
        let own = state.runs.get_mut(&9_000_000_003).unwrap().jobs.last_mut().unwrap();
        (own.conclusion, own.prints) = (Some("failure"), Some(message.replace("::error title=whyred::", "##[error]")));
        own.annotation = Some("Process completed with exit code 1.");
    }
    assert_eq!(
        explain(&github, &address(3))["runs"][0]["summary"],
        "2 jobs failed; 1 gate job failed because of other jobs"
    );
    rerun(github.state().runs.get_mut(&9_000_000_003).unwrap(), "build", FINE);
    last_job(&github, 3, &gate).0.expect(0);

    github.state().add(jobs(4, "topic", FINE, FINE));
    let (ran, summary) = last_job(&github, 4, &gate);
    ran.expect(0);
    assert!(summary.contains("Nothing failed: 2 jobs passed"), "{summary}");
    assert!(matches!(&comments()[..], [only] if only.contains("No failure on `0000004`")), "{:?}", comments());
}

#[test]
fn the_action_fails_only_when_it_is_asked_to() {
    let github = Github::start([run(1, "main", &[("test", JAM)]), run(2, "topic", &[("test", JAM)])]);
    for input in ["inputs.comment", "inputs.fail-on"] {
        last_job(&github, 2, &[(input, "any $(touch injected)\"; touch injected #")])
            .0
            .expect(2)
            .prints(&["::error title=whyred::The input"]);
    }
    github.state().pull_request.is_read_only = true;
    let (ran, summary) = last_job(&github, 2, &[("inputs.comment", "true"), ("inputs.fail-on", "unexcused")]);
    ran.expect(0).prints(&["::warning title=whyred::cannot comment on acme/widgets#42"]);
    assert!(summary.contains("**inherited**"), "{summary}");
    github.state().fail_on("actions/runs", 403);
    last_job(&github, 2, &[]).0.expect(0).prints(&["::warning title=whyred::", "403"]);
    last_job(&github, 2, &[("inputs.fail-on", "unexcused")]).0.expect(2);
}

#[test]
fn the_action_installs_the_release_of_its_tag_and_checks_it() {
    let release = Scratch::embedded();
    let pack = r#"echo built >whyred && tar -czf "whyred-v9-linux-$(uname -m).tar.gz" whyred && sha256sum whyred-* >SHA256SUMS"#;
    Ran::of(shell(&release, pack).spawn().unwrap()).expect(0);
    let server = StandIn::start(release, |release, asked| {
        let name = asked.path.strip_prefix("/acme/whyred/releases/download/v9/").unwrap();
        fs::read(release.path(name)).unwrap().into_response()
    });
    let install = |scratch: &Scratch| {
        let mut command = step(
            scratch,
            "Install whyred",
            &[("github.action_repository", "acme/whyred"), ("github.action_ref", "v9")],
        );
        command
            .env("PATH", "/usr/bin:/bin")
            .env("GITHUB_SERVER_URL", &server.url)
            .env("GITHUB_PATH", scratch.path("path"));
        Ran::of(command.spawn().unwrap())
    };
    let scratch = Scratch::embedded();
    install(&scratch).expect(0);
    let folder = fs::read_to_string(scratch.path("path")).unwrap();
    assert_eq!(fs::read_to_string(format!("{}/whyred", folder.trim())).unwrap(), "built\n");

    Ran::of(shell(&server.state(), r#"echo changed >>"$(ls whyred-*)""#).spawn().unwrap()).expect(0);
    let scratch = Scratch::embedded();
    install(&scratch).expect(1).complains(&["did NOT match"]);
    assert!(!scratch.path("path").exists());
}

#[test]
fn the_gitlab_job_writes_the_explanation_and_keeps_one_note() {
    let (scratch, gitlab) = (Scratch::embedded(), super::gitlab::history());
    gitlab.state().pipelines[3].json["status"] = "running".into();
    gitlab.state().pipelines[3].jobs.push(job(49, "whyred", "running"));
    gitlab.state().notes.push(("someone-else", "<!-- whyred -->\nAll is well".to_owned()));
    let definition = include_str!("../../../deploy/gitlab/whyred.gitlab-ci.yml");
    let script = definition.split_once("    - |\n").unwrap().1.split_once("  artifacts:").unwrap().0;
    let project = format!("https://gitlab.example/{}", super::gitlab::PROJECT);
    let last_job = || {
        let mut command = shell(&scratch, script);
        command
            .env("CI_SERVER_URL", "https://gitlab.example")
            .env("CI_API_V4_URL", gitlab.api_url())
            .env("GITLAB_TOKEN", TOKEN);
        command
            .env("CI_PIPELINE_URL", format!("{project}/-/pipelines/504"))
            .env("CI_JOB_ID", "49")
            .env("WHYRED_COMMENT", "true");
        Ran::of(
            command.env("CI_MERGE_REQUEST_PROJECT_URL", &project).env("CI_MERGE_REQUEST_IID", "42").spawn().unwrap(),
        )
    };
    let printed = last_job().expect(0).prints(&["## 2 jobs failed", "**inherited**"]).stdout;
    assert!(
        printed == fs::read_to_string(scratch.path("whyred.md")).unwrap() && !printed.contains("in progress"),
        "{printed}"
    );
    let note = gitlab.state().notes[1].1.clone();
    assert!(note.contains("1 to look at, 1 inherited") && note.contains("/merge") && !note.contains("\n/"), "{note}");
    gitlab.state().pipelines[3].jobs[0]["status"] = "success".into();
    last_job().expect(0);
    assert!(matches!(&gitlab.state().notes[..], [_, (_, own)] if own.contains("1 failure on `5f3a9c0`: 1 inherited")));
}
