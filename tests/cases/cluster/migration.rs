//! `whyred migrate`, and backups of a cluster.

use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::engines::Cluster;
use whyred_tests::{Ran, Scratch, counts_in_tsv, eventually};

use super::proxy::Proxy;
use crate::corpus::{corpus, ingest, shared};
use crate::samples::list;

fn migrate(folder: &Scratch, cluster: &Cluster, to: &str) -> Ran {
    folder.write("cluster.toml", cluster.config("")).run(&["migrate", "--to", to, "--config", "cluster.toml", "--json"])
}

/// All that a user can see of a store.
fn everything(scratch: &Scratch) -> Value {
    let hits = scratch.search("")["hits"].take();
    let logs: Vec<Vec<u8>> = list(&hits)
        .iter()
        .step_by(9)
        .map(|hit| scratch.run(&["log", hit["id"].as_str().unwrap(), "--raw"]).bytes)
        .collect();
    let lists = [&["failures", "--json"][..], &["saved", "list", "--json"], &["token", "list", "--json"]];
    json!([hits, logs, lists.map(|arguments| scratch.run(arguments).expect(0).json())])
}

#[test]
#[ignore = "needs the engines"]
fn a_store_goes_to_a_cluster_and_back_whole_despite_an_interruption() {
    let (cluster, original) = (Arc::new(Cluster::default()), Scratch::embedded());
    let daemon = original.serve(&["--demo"]);
    let live = daemon.post("streams/live", "first ")["id"].take();
    daemon.post("streams/live?repo=acme/gears&run=1&job=named-later", "line\nsecond");
    drop(daemon);
    let token = original.run(&["token", "create", "--scope", "admin", "--json"]).expect(0).json()["token"].take();
    let expected = everything(&original);

    let proxy = Proxy::start(&cluster.opensearch[0]);
    let mut first_try = original
        .write("slow.toml", cluster.config(&format!("opensearch = '{}'", proxy.url)))
        .command(&["migrate", "--to", "cluster", "--config", "slow.toml"])
        .spawn()
        .unwrap();
    eventually("it has begun to copy", || !cluster.objects().is_empty());
    proxy.trouble().refuses_bulk = true;
    first_try.kill().and(first_try.wait()).unwrap();
    let on_cluster = Scratch::on(&cluster, "");
    on_cluster.run(&["status"]).expect(2).complains(&["only part of", "migrate"]);
    assert_eq!(migrate(&original, &cluster, "cluster").expect(0).json()["resumed"], true);
    assert_eq!(everything(&on_cluster), expected);
    migrate(&original, &cluster, "cluster").expect(2).complains(&["not empty"]);

    let (back, restored) = (Scratch::embedded(), Scratch::on(&Arc::default(), ""));
    migrate(&back, &cluster, "folder").expect(0);
    on_cluster.run(&["backup", "saved"]).expect(0);
    restored.run(&["restore", on_cluster.path("saved").to_str().unwrap()]).expect(0);
    for scratch in [back, restored] {
        assert_eq!(everything(&scratch), expected);
        let daemon = scratch.serve(&[]);
        let append =
            daemon.request(Method::POST, "streams/live?offset=17").bearer_auth(token.as_str().unwrap()).body(" line\n");
        assert_eq!(append.send().unwrap().json::<Value>().unwrap()["id"], live);
        assert_eq!(scratch.raw_log(&scratch.hit("job:named-later")), b"first line\nsecond line\n");
    }
}

#[test]
#[ignore = "needs the engines and the corpus"]
fn the_job_logs_give_exact_counts_from_a_cluster_and_come_back_whole() {
    let (cluster, original, back) = (Arc::new(Cluster::default()), Scratch::embedded(), Scratch::embedded());
    let report = ingest(&original, &corpus("job-logs"));
    assert_eq!(migrate(&original, &cluster, "cluster").expect(0).json()["jobs"], 1516);
    let on_cluster = Scratch::on(&cluster, "");
    let _daemon = on_cluster.serve(&[]);
    counts_in_tsv(&shared("corpus/queries.tsv"))
        .iter()
        .for_each(|(query, jobs)| on_cluster.expect_totals(&[(query, *jobs)]));
    migrate(&back, &cluster, "folder").expect(0);
    let daemon = back.serve(&[]);
    for file in list(&report["files"]) {
        let (_, raw) = daemon.timed_get(&format!("jobs/{}/log?raw=true", file["jobs"][0]["id"].as_str().unwrap()));
        // A few of these logs hold secrets. The tests of the corpus check that only those become stars.
        let sent = std::fs::read(file["name"].as_str().unwrap()).unwrap();
        let is_kept = |(stored, sent): (&u8, &u8)| stored == sent || *stored == b'*';
        assert!(raw.len() == sent.len() && raw.iter().zip(&sent).all(is_kept), "{}", file["name"]);
    }
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs the engines"]
fn a_cluster_of_format_1_opens_with_the_logs_that_it_hid() {
    let cluster = Arc::<Cluster>::default();
    let scratch = Scratch::on(&cluster, "");
    // This creates the indices, whose documents are then replaced.
    scratch.run(&["status"]).expect(0);
    for line in include_str!("../../fixtures/hidden-logs/cluster.jsonl").lines() {
        let row: Value = serde_json::from_str(line).unwrap();
        let text = |name: &str| row[name].as_str().unwrap();
        if row["object"].is_string() {
            cluster.in_bucket(
                Method::PUT,
                &format!("{}/{}", cluster.name, text("object")),
                hex::decode(text("hex")).unwrap(),
            );
            continue;
        }
        let (index, id) = (text("index"), text("id").replace('/', "%2F"));
        let path = format!("NAME-{index}/_doc/{id}?version_type=external_gte&version={}", row["version"]);
        assert!(cluster.ask(Method::PUT, &path, &row["source"])["result"].is_string(), "{path}");
    }
    crate::old_stores::expect_hidden_logs_back(&scratch);
}
