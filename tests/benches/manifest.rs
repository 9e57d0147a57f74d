//! Times loading a folder of logs through a manifest, against loading the folder itself.
//!
//! Needs GNU `time`. See docs/performance.md.

use std::path::Path;

use serde_json::json;
use whyred_tests::measure::{self, Cost};
use whyred_tests::{Scratch, binary, files_below};

const ROUNDS: usize = 5;
const JOBS_PER_RUN: usize = 8;
const SYSTEMS: [&str; 2] = ["linux", "windows"];

fn main() {
    let [logs] = &measure::arguments()[..] else { panic!("give a folder of logs") };
    let scratch = Scratch::embedded();
    let files = files_below(&Path::new(logs).canonicalize().unwrap());
    let row = |(index, path): (usize, _)| {
        let job = format!("job-{}", index % JOBS_PER_RUN / SYSTEMS.len());
        let os = SYSTEMS[index % SYSTEMS.len()];
        format!("{}\n", json!({"path": path, "run": index / JOBS_PER_RUN + 1, "job": job, "matrix.os": os}))
    };
    scratch.write("manifest.jsonl", files.iter().enumerate().map(row).collect::<String>());
    let [manifest, data] = ["manifest.jsonl", "data"].map(|name| scratch.path(name).display().to_string());

    // The two alternate, so that a change in the machine's load affects both.
    let (mut folder_costs, mut manifest_costs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        folder_costs.push(Cost::of_ingesting(&scratch, logs));
        std::fs::remove_dir_all(&data).unwrap();
        manifest_costs.push(Cost::of(&binary(), &["ingest", "--manifest", &manifest, "--data", &data]));
    }
    let [folder, listed] = [folder_costs, manifest_costs].map(|costs| Cost::typical(&costs));
    println!("{} files, of which the manifest made {} jobs", files.len(), scratch.search("")["total"]);
    for (way, cost) in [("folder", &folder), ("manifest", &listed)] {
        println!("{way}: {:.2} s, {:.2} s of CPU, {:.0} MB", cost.seconds, cost.cpu_seconds, cost.peak_megabytes);
    }
    println!(
        "the manifest takes {:.2} times as long, and {:.2} times the CPU",
        listed.seconds / folder.seconds,
        listed.cpu_seconds / folder.cpu_seconds
    );
}
