//! The minutes that each failure has cost.

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::Scratch;

use crate::samples::{EXIT_1, list};

const CANCELLED: &str = "##[error]The operation was canceled.";

/// Stores a job of the matrix `test` that ran for this many minutes.
fn add(scratch: &Scratch, run: u32, value: &str, minutes: u32, output: &str) {
    let line = |minute: u32, text: &str| {
        format!("2026-03-0{run}T10:{minute:02}:00.{:07}Z {text}\n", u32::from(value.as_bytes()[0]))
    };
    let start = [
        "Current runner version: '2.330.0'",
        &format!("Complete job name: test ({value})"),
        "##[group]Run make",
        "shell: bash",
    ];
    let end = output.lines().chain(["Cleaning up orphan processes"]).map(|text| line(minutes, text));
    scratch.ingest(
        String::from_iter(start.map(|text| line(0, text)).into_iter().chain(end)),
        &["--repo", "acme/app", "--run", &run.to_string()],
    );
}

fn costs(scratch: &Scratch, arguments: &[&str]) -> Value {
    let reply = scratch.run(&[&["failures", "--json"], arguments].concat()).expect(0).json();
    let cost = |failure: &Value| {
        json!([failure["class"], failure["minutes"], failure["cancelled_jobs"], failure["untimed_jobs"]])
    };
    list(&reply["failures"]).iter().map(cost).collect()
}

#[test]
fn a_failure_costs_its_own_jobs_and_those_that_it_cancelled() {
    let scratch = Scratch::default();
    let (disk, link) =
        (format!("fatal: No space left on device\n{EXIT_1}"), format!("ld: undefined reference to `gear'\n{EXIT_1}"));
    // The full disk hits more runs. The linker cancels one job by itself, and shares the blame for another.
    add(&scratch, 1, "a", 1, &disk);
    add(&scratch, 1, "b", 50, "passed");
    add(&scratch, 2, "a", 2, &disk);
    add(&scratch, 3, "a", 20, &link);
    add(&scratch, 3, "b", 21, CANCELLED);
    add(&scratch, 4, "a", 10, &link);
    add(&scratch, 4, "b", 10, &disk);
    add(&scratch, 4, "c", 11, CANCELLED);
    add(&scratch, 5, "a", 40, CANCELLED);
    let (of_disk, of_link) = (json!(["disk", 18.5, 1, 0]), json!(["link", 56.5, 2, 0]));
    assert_eq!(costs(&scratch, &[]), json!([of_disk, of_link]));
    assert_eq!(costs(&scratch, &["--sort", "minutes", "is:failure"]), json!([of_link, of_disk]));
    assert_eq!(costs(&scratch, &["--sort", "minutes", "-n1", "run:1,2,4 class:disk"]), json!([of_disk]));
    scratch.run(&["failures", "--sort", "minutes"]).prints(&["57 min with 2 cancelled jobs"]);

    scratch.ingest(&disk, &["--repo", "acme/app", "--run", "6"]);
    scratch.run(&["failures"]).prints(&["at least 19 min with 1 cancelled job"]);
    let table = scratch.run(&["failures", "--format", "csv", "--sort", "minutes"]).expect(0).stdout;
    assert!(
        table.starts_with(r#""signature","title","class","verdict","runs","count","minutes","#)
            && table.lines().count() == 3
    );
    assert!(table.lines().nth(1).unwrap().contains(",2,2,56.5,2,0,"), "{table}");
    assert_eq!(scratch.run(&["failures", "--format", "jsonl", "| limit 1"]).expect(0).stdout.lines().count(), 1);
    let daemon = scratch.serve(&[]);
    assert_eq!(daemon.request(Method::GET, "export/failures?sort=minutes").send().unwrap().text().unwrap(), table);
    assert_eq!(costs(&scratch, &["--sort", "minutes"])[0], of_link);
}
