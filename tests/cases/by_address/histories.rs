//! Builds histories of runs for the stand-in for GitHub, and compares what is fetched with what is synced.

use std::process::Command;

use jiff::SignedDuration;
use serde_json::{Value, json};
use whyred_tests::{Ran, Scratch};

use crate::samples::list;
use crate::stand_in::StandIn;
use crate::stand_in::github::{Github, Job, Run, TOKEN};

pub(crate) const SITE: &str = "https://github.example/acme/widgets";
pub(crate) const JAM: &str = "src/gear.c:12:9: error: the gears jam";
pub(crate) const SLIP: &str = "src/belt.c:40:1: error: the belt slips";
pub(crate) const FINE: &str = "all is well";

/// A commit's hash that starts with the number.
pub(crate) fn sha(number: u64) -> &'static str {
    format!("{number:07}{}", "a".repeat(33)).leak()
}

/// A run with its own commit, an hour after the run of the number before. A branch other than `main` has a pull request.
/// Each job has a name and what it prints, and fails if that has an error.
pub(crate) fn run(number: u64, branch: &'static str, jobs: &[(&'static str, &str)]) -> Run {
    let event = if branch == "main" { "push" } else { "pull_request" };
    let mut run =
        Run { branch, event, sha: sha(number), jobs: Vec::new(), ..Run::new(number, (150 - number as i64) * 60) };
    for &(name, prints) in jobs {
        let conclusion = if prints.contains("error") { "failure" } else { "success" };
        let job = run.add_job(name, Some(conclusion));
        job.prints = Some(prints.to_owned());
        job.annotation = (conclusion == "failure").then_some("Process completed with exit code 1.");
    }
    run
}

/// Runs one job again, ten minutes later. GitHub lists the other jobs under the new attempt too.
pub(crate) fn rerun(run: &mut Run, name: &str, prints: &str) {
    let attempt = run.attempt();
    run.updated += SignedDuration::from_mins(10);
    for old in Vec::from_iter(run.jobs.iter().filter(|job| job.attempt == attempt).cloned()) {
        let started = run.updated;
        let new = run.add_job(old.name, None);
        *new = Job { id: new.id, attempt: attempt + 1, ..old };
        if new.name == name {
            let conclusion = if prints.contains("error") { "failure" } else { "success" };
            (new.started, new.conclusion, new.prints) = (started, Some(conclusion), Some(prints.to_owned()));
            new.annotation = new.annotation.filter(|_| conclusion == "failure");
        }
    }
}

pub(crate) fn address(number: u64) -> String {
    format!("{SITE}/actions/runs/{}", 9_000_000_000 + number)
}

pub(crate) fn command(scratch: &Scratch, github: &StandIn<Github>, arguments: &[&str]) -> Command {
    let mut command = scratch.command(&[arguments, &["--api-url", &github.api_url()]].concat());
    command.env("GITHUB_TOKEN", TOKEN);
    command
}

pub(crate) fn whyred(scratch: &Scratch, github: &StandIn<Github>, arguments: &[&str]) -> Ran {
    Ran::of(command(scratch, github, arguments).spawn().unwrap())
}

/// Explains an address from a machine that has nothing stored or cached.
pub(crate) fn explain(github: &StandIn<Github>, address: &str) -> Value {
    whyred(&Scratch::embedded(), github, &["explain", address, "--json"]).expect(0).json()
}

/// What must not depend on how much history there is: the jobs, the excerpts, the excuses and what has changed.
pub(crate) fn answers(reply: &Value) -> Value {
    let excuses = |verdict: &Value, member: &str| {
        let all = verdict[member].as_array().into_iter().flatten();
        Vec::from_iter(
            all.filter(|evidence| !["new", "recurring"].contains(&evidence["kind"].as_str().unwrap())).cloned(),
        )
    };
    let change = |change: &Value| json!(["kind", "name", "from", "to", "url"].map(|member| &change[member]));
    let failure = |failure: &Value| {
        let mut changes = Vec::from_iter(list(&failure["changes"]).iter().map(|own| change(own).to_string()));
        changes.sort();
        let verdict = &failure["verdict"];
        let first_red = verdict["last_green"].is_object().then(|| &verdict["first_red"]);
        json!({"failure": (["title", "class", "jobs", "only_in"].map(|member| &failure[member])),
            "changes": changes, "last_pass": failure["last_pass"], "last_green": verdict["last_green"], "first_red": first_red,
            "excuses": excuses(verdict, "evidence"), "partial": excuses(verdict, "partial_matches")})
    };
    let job = |job: &Value| {
        let facts =
            ["id", "job", "conclusion", "matrix", "excerpt", "signature", "failed_tests"].map(|member| &job[member]);
        json!([facts, job["cause"]["kind"], job["cause"]["job"], excuses(&job["verdict"], "evidence")])
    };
    let run = |run: &Value| {
        json!({"id": run["run_id"], "summary": run["summary"], "failures": Vec::from_iter(list(&run["failures"]).iter().map(failure)),
            "jobs": Vec::from_iter(list(&run["jobs"]).iter().map(job))})
    };
    // A job that a re-run has carried over gets its id from whichever of its copies is stored first.
    let mut text = Value::from_iter(list(&reply["runs"]).iter().map(run)).to_string();
    for job in list(&reply["runs"]).iter().flat_map(|run| list(&run["jobs"])) {
        text = text.replace(job["id"].as_str().unwrap(), job["job"].as_str().unwrap());
    }
    let other_ids = regex::Regex::new(r#""(job|last_pass)":"[0-9a-f]{16}""#).unwrap();
    serde_json::from_str(&other_ids.replace_all(&text, r#""$1":"another""#)).unwrap()
}

/// A store that has synced the whole history.
pub(crate) fn synced(github: &StandIn<Github>) -> Scratch {
    let scratch = Scratch::embedded();
    crate::github::sync(&scratch, github).expect(0);
    scratch
}

/// Checks that a run's address gives the answers of a synced store, and returns the reply for the address.
#[track_caller]
pub(crate) fn agree(github: &StandIn<Github>, synced: &Scratch, number: u64) -> Value {
    let mut stored = synced.run(&["explain", "--id", &(9_000_000_000 + number).to_string(), "--json"]).expect(0).json();
    let fetched = explain(github, &address(number));
    // A failure shows the changes of its first job that has a blame, and more history can give another job one.
    let name_of = |reply: &Value, id: &Value| {
        list(&reply["runs"][0]["jobs"]).iter().find(|job| job["id"] == *id).map(|job| job["job"].clone())
    };
    for (index, failure) in list(&fetched["runs"][0]["failures"]).iter().enumerate() {
        let name = name_of(&fetched, &failure["blamed_job"]);
        if name != name_of(&stored, &stored["runs"][0]["failures"][index]["blamed_job"]) {
            println!("run {number} shows the changes of another job");
            let job = list(&stored["runs"][0]["jobs"]).iter().find(|job| Some(&job["job"]) == name.as_ref()).unwrap();
            let diff = synced.run(&["diff", job["id"].as_str().unwrap(), "--json"]).json();
            let theirs = &mut stored["runs"][0]["failures"][index];
            (theirs["changes"], theirs["last_pass"]) =
                (diff.get("changes").map_or(json!([]), Value::clone), diff["against"].clone());
        }
    }
    let [ours, theirs] = [&fetched, &stored].map(|reply| format!("{:#}", answers(reply)));
    let same = ours.lines().zip(theirs.lines()).take_while(|(ours, theirs)| ours == theirs).count();
    let from_there = |text: &str| Vec::from_iter(text.lines().skip(same.saturating_sub(8)).take(24)).join("\n");
    assert!(ours == theirs, "run {number} by address:\n{}\nand synced:\n{}", from_there(&ours), from_there(&theirs));
    fetched
}

/// The verdict on each failure of the first run.
pub(crate) fn verdicts(reply: &Value) -> Vec<&str> {
    list(&reply["runs"][0]["failures"]).iter().map(|failure| failure["verdict"]["kind"].as_str().unwrap()).collect()
}
