//! Checks on real CI data, which is not part of the project. `WHYRED_CORPUS` names the unpacked corpus,
//! and `WHYRED_SHARED` the folder with its expected results.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Scratch, counts_in_tsv, files_below};

use crate::samples::saved_on_windows;

pub(crate) fn below(variable: &str, path: &str) -> PathBuf {
    Path::new(&std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set; see .ci/run"))).join(path)
}

pub(crate) fn corpus(path: &str) -> PathBuf {
    below("WHYRED_CORPUS", path)
}

pub(crate) fn shared(path: &str) -> PathBuf {
    below("WHYRED_SHARED", path)
}

pub(crate) fn ingest(scratch: &Scratch, path: &Path) -> Value {
    scratch.run(&["ingest", "--json", path.to_str().unwrap()]).expect(0).json()
}

/// The ids of the jobs of each file.
pub(crate) fn ids_by_file(report: &Value) -> HashMap<PathBuf, Vec<String>> {
    let ids = |file: &Value| {
        file["jobs"].as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().to_owned()).collect()
    };
    report["files"].as_array().unwrap().iter().map(|file| (file["name"].as_str().unwrap().into(), ids(file))).collect()
}

#[test]
#[ignore = "needs the corpus"]
fn run_pages_give_the_expected_counts_also_as_utf_16() {
    let expected = fs::read_to_string(shared("run-pages/EXPECTED.md")).unwrap();
    let rows: Vec<Vec<&str>> = expected
        .lines()
        .filter_map(|line| Some(line.strip_prefix("| ")?.strip_suffix(" |")?.split(" | ").collect()))
        .collect();
    let mut cases: Vec<(String, u64)> = Vec::new();
    for row in &rows {
        match row[..] {
            [query, jobs] => {
                cases.extend(jobs.parse().map(|jobs| (query.trim_matches('`').replace("(empty)", ""), jobs)))
            }
            [_, run, jobs, failed, cancelled, _] => {
                let run = run.split(',').next().unwrap();
                let filters = [("", jobs), ("is:failure", failed), ("is:cancelled", cancelled)];
                cases.extend(
                    filters
                        .iter()
                        .filter_map(|(filter, jobs)| Some((format!("run:{run} {filter}"), jobs.parse().ok()?))),
                );
            }
            _ => panic!("{row:?}"),
        }
    }
    assert_eq!(cases.len(), 21 + 5 * 3);
    for is_utf_16 in [false, true] {
        let scratch = Scratch::default();
        for page in files_below(&corpus("run-pages")) {
            let text = fs::read_to_string(page).unwrap();
            let report = scratch.ingest(if is_utf_16 { saved_on_windows(&text) } else { text.into_bytes() }, &[]);
            assert_eq!(report["files"][0]["warnings"], json!([]));
        }
        cases.iter().for_each(|(query, jobs)| scratch.expect_totals(&[(query, *jobs)]));
        let daemon = scratch.serve(&[]);
        let jobs = daemon.get("search?limit=100")["hits"]
            .as_array()
            .unwrap()
            .iter()
            .map(|hit| daemon.get(&format!("jobs/{}", hit["id"].as_str().unwrap())))
            .collect::<Vec<_>>();
        let with_level = |level: &str| {
            jobs.iter()
                .flat_map(|job| job["annotations"].as_array().unwrap())
                .filter(|annotation| annotation["level"] == level)
                .count()
        };
        assert_eq!(
            (daemon.get("status")["runs"].as_u64(), with_level("error"), with_level("warning")),
            (Some(5), 127, 1)
        );
    }
}

#[test]
#[ignore = "needs the corpus"]
fn job_logs_give_exact_counts_and_come_back_whole() {
    let scratch = Scratch::default();
    let ids = ids_by_file(&ingest(&scratch, &corpus("job-logs")));
    let status = scratch.run(&["status", "--json"]).json();
    assert_eq!(status["jobs"], 1516);
    assert_eq!(ingest(&scratch, &corpus("job-logs"))["unchanged"], 1516);
    assert_eq!(scratch.run(&["status", "--json"]).json(), status);
    counts_in_tsv(&shared("corpus/queries.tsv"))
        .iter()
        .for_each(|(query, jobs)| scratch.expect_totals(&[(query, *jobs)]));
    assert!(scratch.search("Error: Process completed with exit code 1.")["total"].as_u64().unwrap() >= 349);
    // These logs print a few real secrets, and nothing else may be masked.
    let secret_names = ["ignature=", "sig=", "apiKey=", "CODECOV_TOKEN: ", "AUTHORIZATION': 'Token "];
    for file in files_below(&corpus("job-logs")) {
        let (stored, original) =
            (scratch.run(&["log", &ids[&file][0], "--raw"]).expect(0).bytes, fs::read(&file).unwrap());
        assert_eq!(stored.len(), original.len(), "{}", file.display());
        for place in (0..stored.len()).filter(|&place| stored[place] != original[place]) {
            let continues_a_secret = stored[place - 1] != original[place - 1];
            let starts_a_secret = secret_names.iter().any(|name| original[..place].ends_with(name.as_bytes()));
            assert!(
                stored[place] == b'*' && (continues_a_secret || starts_a_secret),
                "{}: byte {place}",
                file.display()
            );
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn pasted_lines_find_their_own_job() {
    let scratch = Scratch::default();
    let ids = ids_by_file(&ingest(&scratch, &corpus("job-logs")));
    let daemon = scratch.serve(&[]);
    let logs: Vec<(&String, String)> = files_below(&corpus("job-logs"))
        .iter()
        .map(|file| (&ids[file][0], fs::read_to_string(file).unwrap()))
        .collect();
    let lines: Vec<(&String, &str)> =
        logs.iter().flat_map(|(id, log)| log.split_terminator('\n').map(move |line| (*id, line))).collect();
    let finds = |id: &str, line: &str| {
        let reply = daemon
            .request(Method::POST, "search")
            .json(&json!({"q": line, "limit": 10_000, "max_matches": 0}))
            .send()
            .unwrap();
        reply.text().unwrap().contains(&format!("\"id\":\"{id}\""))
    };
    let seed = std::env::var("WHYRED_SEED").map_or(14, |seed| seed.parse().unwrap());
    let pastes = std::env::var("WHYRED_PASTES").map_or(3000, |count| count.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(seed);
    let misses: Vec<_> =
        (0..pastes).map(|_| rng.choice(&lines).unwrap()).filter(|(id, line)| !finds(id, line)).collect();
    println!("{} of {pastes} lines missed their job: {misses:#?}", misses.len());
    assert!(misses.len() <= pastes / 10_000);

    let notes = fs::read_to_string(shared("reference/real-files.md")).unwrap();
    let tricky: Vec<&str> =
        notes.split("```text\n").nth(1).unwrap().lines().take_while(|line| *line != "```").collect();
    assert_eq!(tricky.len(), 7);
    for line in tricky {
        let owners: Vec<_> = logs.iter().filter(|(_, log)| log.contains(line)).collect();
        assert!(!owners.is_empty() && owners.iter().all(|(id, _)| finds(id, line)), "{line}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn saved_files_give_their_counts_and_double_no_job() {
    for (file, jobs) in counts_in_tsv(&corpus("as-saved/jobs.tsv")) {
        assert_eq!(ingest(&Scratch::default(), &corpus("as-saved").join(&file))["jobs"], jobs, "{file}");
    }
    let scratch = Scratch::default();
    ingest(&scratch, &corpus("job-logs"));
    ingest(&scratch, &corpus("as-saved"));
    assert_eq!(ingest(&scratch, &corpus("as-saved"))["added"], 0);

    // Read apart from whyred's own keys: no two stored logs start with the same line, and no two jobs share an address.
    let daemon = scratch.serve(&[]);
    let mut keys = HashSet::new();
    for hit in daemon.get("search?limit=10000")["hits"].as_array().unwrap() {
        let reply = daemon
            .request(Method::GET, &format!("jobs/{}/log?raw=true&to=1", hit["id"].as_str().unwrap()))
            .send()
            .unwrap();
        let first_line = reply
            .error_for_status()
            .ok()
            .map(|reply| reply.text().unwrap().trim_matches(['\u{feff}', '\r', '\n']).to_owned());
        let address = hit["run"].is_string().then(|| format!("{} {} {}", hit["repo"], hit["run"], hit["job"]));
        first_line.into_iter().chain(address).for_each(|key| assert!(keys.insert(key.clone()), "{key}"));
    }
    assert!(keys.len() > 1516);
}
