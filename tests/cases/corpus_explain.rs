//! Explanations of real CI data; see `corpus`.

use std::process::Command;

use serde_json::{Value, json};
use whyred_tests::{Scratch, binary, files_below};

use crate::corpus::{corpus, ingest, shared};
use crate::samples::{list, strings};

fn explain(folder: &str, name_start: &str) -> Value {
    let is_it = |path: &std::path::PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with(name_start);
    let file = files_below(&corpus(folder)).into_iter().find(is_it).unwrap();
    Scratch::default().run(&["explain", "--json", file.to_str().unwrap()]).expect(0).json()["runs"][0].take()
}

fn job<'a>(run: &'a Value, part_of_name: &str) -> &'a Value {
    list(&run["jobs"]).iter().find(|job| job["job"].as_str().unwrap().contains(part_of_name)).unwrap()
}

fn cancelled_by(run: &Value, part_of_name: &str) -> usize {
    let culprit = &job(run, part_of_name)["id"];
    list(&run["jobs"])
        .iter()
        .filter(|job| job["cause"]["kind"] == "fail_fast" && job["cause"]["job"] == *culprit)
        .count()
}

fn failures(run: &Value) -> Value {
    let outline = |failure: &Value| {
        json!([list(&failure["jobs"]).len(), failure["class"], failure["generic"], failure["only_in"]])
    };
    list(&run["failures"]).iter().map(outline).collect()
}

#[test]
#[ignore = "needs the corpus"]
fn the_run_pages_are_explained() {
    let docker = explain("run-pages", "rocm-docker-matrix");
    let only_in = |values: &[&str]| json!([{ "axis": "1", "values": values }]);
    assert_eq!(
        failures(&docker),
        json!([
            [6, "dependency", false, only_in(&["debian", "ubuntu"])],
            [4, "dependency", false, only_in(&["opensuse"])]
        ])
    );
    assert_eq!(
        strings(&docker["failures"], "title"),
        ["apt-get exits 100 in a Docker build", "zypper exits 104 in a Docker build"]
    );
    assert_eq!(list(&docker["jobs"][0]["excerpt"]).len(), 1);

    let superseded = explain("run-pages", "ur-superseded");
    assert_eq!(superseded["summary"], "Nothing failed: 25 jobs were cancelled because a newer run superseded this one");
    assert_eq!(failures(&superseded), json!([]));

    let adapters = explain("run-pages", "ur-many-adapters");
    assert_eq!(failures(&adapters), json!([[8, "unknown", true, []], [1, "unknown", true, []]]));
    assert_eq!(cancelled_by(&adapters, "source-checks (ubuntu-22.04)"), 1);

    let fail_fast = explain("run-pages", "ur-fail-fast");
    assert_eq!(failures(&fail_fast), json!([[1, "unknown", true, []], [1, "crash", true, []]]));
    assert_eq!(
        ["(L0, Debug, clang,", "(L0, spir64, Debug, clang,"].map(|name| cancelled_by(&fail_fast, name)),
        [3, 10]
    );

    let clones = explain("run-pages", "ur-clone-failures");
    assert_eq!(failures(&clones), json!([[2, "network", false, []], [3, "unknown", true, []]]));
    let culprits = ["OpenCL, OFF, OFF, Release, clang", "L0_V2, OFF, OFF, Debug, gcc", "NATIVE_CPU, OFF, OFF, Debug"];
    assert_eq!(culprits.map(|name| cancelled_by(&clones, name)), [2, 3, 1]);
}

#[test]
#[ignore = "needs the corpus"]
fn saved_runs_are_explained() {
    let hung = explain("as-saved", "122571");
    assert_eq!(
        ["Pipeline Status", "macos-15-intel"].map(|name| &job(&hung, name)["cause"]["kind"]),
        ["upstream", "timeout"]
    );
    assert_eq!(failures(&explain("as-saved", "1e5f17")), json!([[52, "auth", false, []]]));

    let tolerant = explain("as-saved", "42b372");
    assert_eq!(job(&tolerant, "windows")["cause"]["kind"], "unknown");
    assert!(strings(&job(&tolerant, "ubuntu")["tolerated"], "text")[0].contains("undefined: cmdSafeQuoteWindows"));

    let scratch = Scratch::default();
    ingest(&scratch, &corpus("as-saved"));
    let gates = scratch.search("job:\"CI Status Check\" is:failure");
    assert_eq!(gates["total"], 5);
    for id in strings(&gates["hits"], "id") {
        let reply = scratch.run(&["explain", "--json", "--id", id]).expect(0).json();
        assert_eq!(reply["runs"][0]["jobs"][0]["cause"]["kind"], "upstream");
    }
    assert_eq!(job(&explain("as-saved", "6d9d4e"), "(debug)")["failed_test_count"], 1019);
    let tests = scratch.search("repo:telecos/stator job:debug is:failure | count by test")["groups"].take();
    let daemon = scratch.serve(&[]);
    assert_eq!(list(&tests).len(), 1019);
    for group in list(&tests) {
        let request = json!({ "q": format!("job:debug test:{}", group["key"]["test"]), "strict": true, "limit": 0 });
        assert_eq!(daemon.post("search", request.to_string())["total"], 1, "{group}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn job_logs_get_the_same_verdicts_in_any_order() {
    let (at_once, in_batches) = (Scratch::default(), Scratch::default());
    ingest(&at_once, &corpus("job-logs"));
    let mut files = files_below(&corpus("job-logs"));
    fastrand::Rng::with_seed(5).shuffle(&mut files);
    for batch in files.chunks(400) {
        let arguments: Vec<&str> =
            ["ingest"].into_iter().chain(batch.iter().map(|file| file.to_str().unwrap())).collect();
        in_batches.run(&arguments).expect(0);
    }
    let ranking = |scratch: &Scratch| scratch.run(&["failures", "--json", "-n", "1000"]).expect(0).json();
    assert!(ranking(&at_once) == ranking(&in_batches));
    for query in ["is:new", "is:recurring", "is:flaky"] {
        let hits = at_once.search(query)["hits"].take();
        assert!(!list(&hits).is_empty() && hits == in_batches.search(query)["hits"], "{query}");
    }
    let flaky = at_once.search("is:flaky")["hits"].take();
    let is_flaky = |name: &str| strings(&flaky, "file").iter().any(|file| file.ends_with(name));
    assert_eq!(["20260815T102707-fafb41.log", "20260502T203648-432485.log"].map(is_flaky), [true, false]);
}

#[test]
#[ignore = "needs the corpus"]
fn excerpts_agree_with_the_labelled_logs() {
    let mut score = Command::new("python3");
    let output = score.arg(shared("tools/score-excerpts")).arg(corpus("labelled")).arg(binary()).output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    let rows: Vec<Vec<&str>> = table.lines().map(|row| row.split('\t').collect()).collect();
    let ours: Vec<&Vec<&str>> = rows.iter().filter(|row| row[1] == "whyred").collect();
    assert_eq!(ours.len(), 2, "{}", String::from_utf8_lossy(&output.stderr));
    for row in ours {
        assert!(row[5].parse::<f64>().unwrap() >= 0.45 && row[6].parse::<f64>().unwrap() >= 0.90, "{table}");
    }
}

/// Returns the numbers in the row of a scoring tool's table that has this label.
fn scores(tool: &str, input: &std::path::Path) -> impl Fn(&str) -> Vec<f64> + use<> {
    let output = Command::new("python3").arg(shared("tools").join(tool)).arg(input).arg(binary()).output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    move |label| {
        let row =
            table.lines().find_map(|row| row.strip_prefix(label)).unwrap_or_else(|| panic!("no {label} in {table}"));
        row.split_whitespace().map(|number| number.parse().unwrap()).collect()
    }
}

#[test]
#[ignore = "needs the corpus"]
fn the_new_lines_are_those_that_people_labelled() {
    let [_, _, recall, f1, ..] = scores("score-diff", &corpus("pairs").join("pairs.jsonl"))("whyred")[..] else {
        panic!()
    };
    assert!(f1 >= 0.75 && recall >= 0.9, "F1 {f1}, recall {recall}");
}

#[test]
#[ignore = "needs the corpus"]
fn intermittent_failures_are_blamed_on_the_infrastructure() {
    let row = scores("score-blame", &corpus("intermittent"));
    let [intermittent, real] = ["intermittent", "real"].map(|label| row(label)[2]);
    assert!(intermittent >= 0.8 && real <= 0.05, "{intermittent} of the intermittent, and {real} of the real");
}
