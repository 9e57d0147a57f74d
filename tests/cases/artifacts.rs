//! Test reports that the GitHub and GitLab sources fetch from artifacts.

use serde_json::json;
use whyred_tests::{Ran, Scratch};

use crate::samples::{gzipped, list, zipped};
use crate::stand_in::github::{self, Artifact, Github, Run};
use crate::stand_in::gitlab::{self, Gitlab, Pipeline, job};

const PASSED: &str = r#"<testsuite><testcase classname="cart" name="total" time="0.5"/></testsuite>"#;
const FAILED: &str =
    r#"<testsuite><testcase classname="cart" name="total"><failure message="off by one"/></testcase></testsuite>"#;

fn sync(scratch: &Scratch, forge: &str, repo: &str, api_url: &str, token: &str, settings: &str) -> Ran {
    scratch.write(
        "whyred.toml",
        format!("[[{forge}]]\nrepos = ['{repo}']\napi_url = '{api_url}'\ntoken = '{token}'\n{settings}"),
    );
    scratch.run(&["--config", "whyred.toml", "sync", forge, repo])
}

fn results(scratch: &Scratch) -> Vec<String> {
    let reply = scratch.search("| tests | sort job");
    list(&reply["rows"])
        .iter()
        .map(|row| format!("{} {} {}", row["job"], row["name"], row["conclusion"]).replace('"', ""))
        .collect()
}

fn run_with_reports(number: u64, of_failed_job: &str) -> Run {
    let mut run = Run::new(number, 60);
    let upload = |id, name, files: &[(&str, &str)]| Artifact { id: number * 10 + id, name, zip: zipped(files) };
    run.jobs[0].artifacts = vec![
        upload(1, "results-linux", &[("junit.xml", PASSED), ("build.log", "compiling\n")]),
        upload(2, "binaries", &[("junit.xml", FAILED)]),
    ];
    run.jobs[1].artifacts = vec![upload(3, "results-mac", &[("reports/junit.xml", of_failed_job)])];
    run
}

#[test]
fn each_github_job_gets_the_reports_that_it_uploaded() {
    for settings in ["", "passing_logs = false"] {
        let (scratch, github) = (Scratch::default(), Github::start([run_with_reports(1, FAILED)]));
        let settings = format!("artifacts = ['Results-*']\n{settings}");
        sync(&scratch, "github", "acme/widgets", &github.api_url(), github::TOKEN, &settings).expect(0);
        assert_eq!(results(&scratch), ["test (linux) cart.total success", "test (mac) cart.total failure"]);
        scratch.expect_totals(&[
            ("", 2),
            ("compiling", 0),
            ("is:success \"output of job\"", u64::from(!settings.contains("false"))),
        ]);
        assert_eq!(github.state().offences, [""; 0]);
    }
}

#[test]
fn no_artifact_is_fetched_without_the_setting() {
    let (scratch, github) = (Scratch::default(), Github::start([run_with_reports(1, FAILED)]));
    github.state().fail_on("artifacts", 500);
    sync(&scratch, "github", "acme/widgets", &github.api_url(), github::TOKEN, "").expect(0);
    assert_eq!(results(&scratch), [""; 0]);
}

#[test]
fn a_log_cannot_claim_the_artifact_of_another_run_and_equal_reports_stay_apart() {
    let (first, mut second) = (run_with_reports(1, FAILED), run_with_reports(2, FAILED));
    second.jobs[1].artifacts.clone_from(&first.jobs[1].artifacts);
    let (scratch, github) = (Scratch::default(), Github::start([first, second]));
    sync(&scratch, "github", "acme/widgets", &github.api_url(), github::TOKEN, "artifacts = ['results-*']").expect(0);
    assert_eq!(
        results(&scratch),
        ["test (linux) cart.total success", "test (linux) cart.total success", "test (mac) cart.total failure"]
    );
}

#[test]
fn a_broken_report_is_named_and_its_job_is_stored() {
    let (scratch, github) = (Scratch::default(), Github::start([run_with_reports(1, &FAILED[..60])]));
    sync(&scratch, "github", "acme/widgets", &github.api_url(), github::TOKEN, "artifacts = ['results-*']")
        .complains(&["results-mac/reports/junit.xml"]);
    scratch.expect_totals(&[("", 2), ("the gears jam", 1)]);
}

#[test]
fn gitlab_jobs_get_the_reports_of_their_archives_and_their_junit_artifacts() {
    let with = |id, name, status, file_type: &str, filename: &str, size: u64| {
        let mut job = job(id, name, status);
        job["artifacts"] = json!([{"file_type": file_type, "filename": filename, "size": size}, {"file_type": "trace", "filename": "job.log", "size": 9}]);
        job
    };
    let jobs = vec![
        with(1, "a", "success", "archive", "results.zip", 200),
        with(2, "b", "failed", "junit", "junit.xml.gz", 200),
        with(3, "c", "success", "archive", "binaries.zip", 200),
        with(4, "d", "success", "archive", "results.zip", 1 << 40),
    ];
    let (scratch, gitlab) = (Scratch::default(), Gitlab::start([Pipeline::new(1, "main", "failed", jobs)]));
    gitlab
        .state()
        .artifacts
        .extend([1, 3, 4].map(|id| ((id, "archive".to_owned()), zipped(&[("out/junit.xml", PASSED)]))));
    gitlab.state().artifacts.insert((2, "junit".to_owned()), gzipped(FAILED));
    sync(
        &scratch,
        "gitlab",
        "acme/tools/widgets",
        &gitlab.api_url(),
        gitlab::TOKEN,
        "artifacts = ['results', 'junit*']",
    )
    .expect(0);
    assert_eq!(results(&scratch), ["a cart.total success", "b cart.total failure"]);
}
