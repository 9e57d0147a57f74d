//! Excuses and classes on the real failed logs of `job-logs`; see `corpus`.

use std::collections::{HashMap, HashSet};
use std::fs;

use fastrand::Rng;
use regex::{Captures, Regex};
use serde_json::{Value, json};
use whyred_tests::{Daemon, Scratch};

use crate::corpus::corpus;
use crate::samples::{list, strings};

/// A failed job's log, with what whyred says of it when it has nothing to compare it with.
struct Failed {
    project: String,
    text: String,
    /// Null for a gate job.
    failure: Value,
    excerpt: Vec<String>,
}

fn failed_logs() -> Vec<Failed> {
    let reply = Scratch::default().run(&["explain", "--json", corpus("job-logs").to_str().unwrap()]).expect(0).json();
    let mut logs = Vec::new();
    for run in list(&reply["runs"]) {
        for job in list(&run["jobs"]).iter().filter(|job| job["conclusion"] == "failure") {
            let path = std::path::Path::new(job["file"].as_str().unwrap());
            let failure = list(&run["failures"]).iter().find(|failure| failure["signature"] == job["signature"]);
            // Without its checkout's pull request, a log can stand for a run on the base branch.
            let text = String::from_utf8_lossy(&fs::read(path).unwrap()).replace("/pull/", "/tags/");
            let quoted = strings(&job["excerpt"], "text").into_iter();
            logs.push(Failed {
                project: path.parent().unwrap().display().to_string(),
                text,
                failure: failure.cloned().unwrap_or_default(),
                excerpt: quoted.filter(|line| !line.contains("Process completed with")).map(str::to_owned).collect(),
            });
        }
    }
    assert!(logs.len() > 500);
    logs
}

/// Rewrites a log as a later run would print it.
struct Rerun {
    year: Regex,
    clock: Regex,
    duration: Regex,
    temporary_name: Regex,
    rng: Rng,
}

impl Rerun {
    fn new() -> Self {
        Self {
            year: Regex::new(r"(20[0-9]{2})(-[0-9]{2}-[0-9]{2}T)").unwrap(),
            clock: Regex::new(r"([0-9]{2}):([0-9]{2}):([0-9]{2})").unwrap(),
            duration: Regex::new(r"(?-u:\b)[0-9]+(\.[0-9]+)?( ?(ms|s|sec|seconds))(?-u:\b)").unwrap(),
            temporary_name: Regex::new(r"(/tmp/|[/\\]_?[tT]emp[/\\]|/T/)([a-zA-Z0-9_.-]+)").unwrap(),
            rng: Rng::with_seed(14),
        }
    }

    fn of(&mut self, log: &str, minutes: u32) -> String {
        let later = |time: &Captures| {
            format!("{}:{:02}:{}", &time[1], (time[2].parse::<u32>().unwrap() + minutes) % 60, &time[3])
        };
        // Four years keep a leap day valid, and put the run after the base branch's.
        let log = self
            .year
            .replace_all(log, |date: &Captures| format!("{}{}", date[1].parse::<u32>().unwrap() + 4, &date[2]));
        let log = self.clock.replace_all(&log, later);
        let log = self.duration.replace_all(&log, |found: &Captures| {
            let fraction = found.get(1).map(|_| format!(".{}", self.rng.u8(..100))).unwrap_or_default();
            format!("{}{fraction}{}", self.rng.u16(1..1000), &found[2])
        });
        let mut names: HashMap<String, String> = HashMap::new();
        let renamed = self.temporary_name.replace_all(&log, |found: &Captures| {
            let name =
                names.entry(found[2].to_owned()).or_insert_with(|| (0..10).map(|_| self.rng.alphanumeric()).collect());
            format!("{}{name}", &found[1])
        });
        renamed.into_owned()
    }
}

/// Puts `error` into the step that failed first: at its end, or else anywhere in its output.
fn with_error(log: &str, error: &[String], anywhere: Option<&mut Rng>) -> String {
    let mut lines: Vec<String> = log.split('\n').map(str::to_owned).collect();
    let exit = lines.iter().position(|line| line.contains("Z ##[error]Process completed with"));
    let end = exit.or_else(|| lines.iter().rposition(|line| line.contains("##[error]"))).unwrap();
    let start = lines[..end].iter().rposition(|line| line.contains("##[endgroup]")).map_or(end, |group| group + 1);
    let place = anywhere.map_or(end, |rng| rng.usize(start..=end));
    let time = lines[end].split_once("##[error]").unwrap().0.to_owned();
    lines.splice(place..place, error.iter().map(|line| format!("{time}{line}")));
    lines.join("\n")
}

fn repos_with(daemon: &Daemon, query: &str) -> HashSet<String> {
    let reply = daemon
        .post("search", json!({ "q": format!("{query} | count by repo"), "strict": true, "limit": 0 }).to_string());
    assert_eq!(reply["partial"], false, "{query}");
    list(&reply["groups"]).iter().map(|group| group["key"]["repo"].as_str().unwrap().to_owned()).collect()
}

/// Each log is the base branch's failure in a repository of its own. Two pull requests follow it: one that fails
/// the same way, and one that also has another project's compiler or test error.
#[test]
#[ignore = "needs the corpus"]
fn real_failures_are_excused_when_they_repeat_and_not_when_they_gain_an_error() {
    let logs = failed_logs();
    let failures = Vec::from_iter(logs.iter().map(|log| &log.failure).filter(|failure| !failure.is_null()));
    let without_class = failures.iter().filter(|failure| failure["class"] == "unknown").count();
    println!("class unknown: {without_class} of {}", failures.len());
    assert!(without_class * 100 <= failures.len() * 15);

    let is_donor = |log: &&Failed| {
        ["compile", "test"].iter().any(|class| log.failure["class"] == *class) && log.failure["generic"] == false
    };
    let donors: Vec<&Failed> = logs.iter().filter(is_donor).collect();
    let scratch = Scratch::default();
    let daemon = scratch.serve_with("[search]\ntimeout = '10m'");
    let (mut rerun, mut rng, mut base_ids) = (Rerun::new(), Rng::with_seed(1), Vec::new());
    for (index, log) in logs.iter().enumerate() {
        let store = |day: u32, place: &str, text: &str| {
            let fields = format!("repo=corpus/{index}&job=build&run={day}&sha={day}{day}{day}aaaa&{place}");
            daemon.post(&format!("ingest?{fields}"), text)["files"][0]["jobs"][0]["id"].take()
        };
        base_ids.push(store(1, "branch=main", &log.text));
        store(2, "branch=same&base=main&pr=2", &rerun.of(&log.text, 7));
        let foreign: Vec<_> = donors.iter().filter(|donor| donor.project != log.project).collect();
        let error = &rng.choice(foreign).unwrap().excerpt;
        let text = with_error(&rerun.of(&log.text, 13), error, (index % 2 == 1).then_some(&mut rng));
        store(3, "branch=worse&base=main&pr=3", &text);
    }
    let inherited = repos_with(&daemon, "branch:same is:inherited").len();
    println!("inherited when repeated: {inherited} of {}", logs.len());

    let (mut issues, mut with_second_fault) = (Vec::new(), HashSet::new());
    for (index, id) in base_ids.iter().enumerate() {
        let diagnosis = daemon.get(&format!("jobs/{}", id.as_str().unwrap()))["diagnosis"].take();
        // Neither a gate nor a generic failure can be marked as known.
        let Some(signature) = diagnosis["signature"].as_str().filter(|_| diagnosis["generic"] == false) else {
            continue;
        };
        let query = format!("repo:corpus/{index} signature:{signature}");
        issues.push(json!({ "name": format!("issue-{index}"), "query": query, "issue": "https://example.org/1" }));
        // Another failed test, another message of a compiler or a linter, or another item of a list is real.
        let start = |found: &Value| String::from_iter(found["title"].as_str().unwrap().chars().take(20));
        let is_real = |fault: &Value| {
            let is_diagnostic = ["compile", "link", "lint"].iter().any(|class| fault["class"] == *class);
            fault["test"].is_string() || is_diagnostic || start(fault) == start(&diagnosis)
        };
        if list(&diagnosis["faults"]).iter().any(|fault| fault["signature"] != signature && is_real(fault)) {
            with_second_fault.insert(format!("corpus/{index}"));
        }
    }
    daemon.post("saved", json!({ "saved": issues }).to_string());
    let known = repos_with(&daemon, "branch:main is:known");
    println!("marked: {}, known: {}, with a second fault: {}", issues.len(), known.len(), with_second_fault.len());
    let excused = repos_with(&daemon, "branch:worse is:inherited,known,flaky");
    println!("excused with an added error: {} of {}: {excused:?}", excused.len(), logs.len());

    assert!(inherited * 100 >= logs.len() * 98);
    assert!(excused.len() * 100 <= logs.len());
    assert!(known.is_disjoint(&with_second_fault));
    assert!((known.len() + with_second_fault.len()) * 100 >= issues.len() * 90);
}
