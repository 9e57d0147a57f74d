//! Times a cluster beside the embedded store and ripgrep, and gives what each byte and job costs it.
//!
//! Needs `rg`, and the variables that `deploy/local-cluster start` prints. See docs/cluster.md.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use serde_json::Value;
use whyred_tests::Scratch;
use whyred_tests::engines::Cluster;
use whyred_tests::measure::{self, median, megabytes, ripgrep, timed};

/// The first two only warm the engines up.
const ROUNDS: usize = 7;
const INDICES: [&str; 3] = ["blocks", "jobs", "catalogue"];
/// OpenSearch renews the replicas' retention leases every 30 s, and this is time for two renewals.
const LEASE_RENEWALS: Duration = Duration::from_secs(65);
const LABELS: [&str; 5] =
    ["ingest seconds", "query ms, first run", "query ms, again", "peak MB ingesting", "peak MB searching"];

type Queries = [(String, Option<u64>)];

fn main() {
    let arguments = measure::arguments();
    let [logs, queries] = &arguments[..] else { panic!("usage: … --bench cluster -- LOG_FOLDER QUERIES_TSV") };
    let (queries, mut rounds, mut scans) = (measure::queries(queries), Vec::new(), Vec::new());
    for round in 1..=ROUNDS {
        let cluster = Arc::new(Cluster::default());
        rounds.push(
            [Scratch::embedded(), Scratch::on(&cluster, "shards = 3")]
                .map(|scratch| measure_all(&scratch, logs, &queries)),
        );
        scans.push(geometric_mean(queries.iter().map(|(query, _)| timed(|| ripgrep(query, logs)).0)));
        if round == ROUNDS {
            print_sizes(&cluster, logs);
        }
    }
    println!("{:22}{:>10}{:>10}{:>8}", "", "embedded", "cluster", "ratio");
    for (row, label) in LABELS.iter().enumerate() {
        let [embedded, cluster] = [0, 1].map(|store| median(rounds[2..].iter().map(|round| round[store][row])));
        println!("{label:22}{embedded:10.1}{cluster:10.1}{:8.2}", cluster / embedded);
    }
    println!("ripgrep: {:.1} ms", median(scans[2..].iter().copied()));
}

fn measure_all(scratch: &Scratch, logs: &str, queries: &Queries) -> [f64; 5] {
    // It is timed until the jobs have their diagnoses.
    scratch.run(&["status"]).expect(0);
    let mut ingest = scratch.wrapped(&["time", "-f", "%M"], &["ingest", logs]);
    let (milliseconds, ran) = timed(|| whyred_tests::Ran::of(ingest.spawn().unwrap()).expect(0));
    let peak: f64 = ran.stderr.lines().last().unwrap().parse().unwrap();
    let daemon = scratch.serve(&[]);
    let search = |(query, expected): &(String, Option<u64>)| {
        let (milliseconds, total) = daemon.timed_search(query);
        assert!(expected.is_none_or(|expected| expected == total), "{query}: {total}");
        milliseconds
    };
    let [first, again] = [(); 2].map(|()| geometric_mean(queries.iter().map(search)));
    [milliseconds / 1000.0, first, again, peak * 1024.0 / 1e6, daemon.memory("VmHWM")]
}

fn print_sizes(cluster: &Cluster, logs: &str) {
    let sizes = |steps: &[&str]| {
        steps.iter().for_each(|step| _ = cluster.ask(Method::POST, &format!("NAME-*/{step}"), &Value::Null));
        INDICES.map(|index| {
            // The statistics of the store are cached, and count files that a point in time still holds.
            let path = format!("_cat/segments/NAME-v2.{index}?format=json&bytes=b");
            let size = |segment: &Value| segment["size"].as_str().unwrap().parse::<f64>().unwrap();
            cluster.ask(Method::GET, &path, &Value::Null).as_array().unwrap().iter().map(size).sum::<f64>() / 1e6
        })
    };
    let written = sizes(&["_refresh", "_flush"]);
    // A merge drops what OpenSearch keeps for the recovery of replicas, once their leases have moved on.
    std::thread::sleep(LEASE_RENEWALS);
    let merged = sizes(&["_flush", "_forcemerge?max_num_segments=1", "_refresh", "_flush"]);
    let in_bucket: usize =
        cluster.objects().iter().map(|key| cluster.in_bucket(Method::GET, key, Vec::new()).len()).sum();
    println!("{:.1} MB of logs take {:.1} MB in the bucket", megabytes(Path::new(logs)), in_bucket as f64 / 1e6);
    for ((index, written), merged) in INDICES.iter().zip(written).zip(merged) {
        println!("  and {written:.1} MB in the index of {index}, or {merged:.1} MB after a merge");
    }
}

fn geometric_mean(times: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = times.len() as f64;
    (times.map(f64::ln).sum::<f64>() / count).exp()
}
