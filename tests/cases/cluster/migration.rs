//! `whyred migrate`, and backups of a cluster.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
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
    cluster.import(&export_with_hidden_logs());
    leave_a_commit_half_done(&cluster);
    crate::old_stores::expect_hidden_logs_back(&scratch);
    assert_eq!(
        scratch.run(&["saved", "list", "--json"]).expect(0).json()["saved"][0]["query"],
        "words:\"broke spring\""
    );
    // All that is left of the old indices tells a daemon of format 1 to keep out.
    let left = cluster.ask(Method::GET, "NAME-catalogue/_doc/head", &Value::Null);
    assert_eq!(left["_source"]["head"], r#"{"state":{"format":2}}"#);
    assert_eq!(cluster.ask(Method::GET, "NAME-jobs", &Value::Null)["status"], 404);
}

#[test]
#[ignore = "needs the engines"]
fn a_damaged_job_of_format_1_is_left_out_and_the_old_indices_are_kept() {
    let cluster = Arc::<Cluster>::default();
    cluster.import(&export_with_hidden_logs());
    assert_eq!(cluster.ask(Method::DELETE, "NAME-catalogue/_doc/record%2F3", &Value::Null)["result"], "deleted");
    let scratch = Scratch::on(&cluster, "");
    scratch.run(&["migrate", "--upgrade"]).expect(0).complains(&["lacks a row", "are kept"]);
    scratch.expect_totals(&[("", 4), ("job:grown", 0)]);
    assert_eq!(cluster.ask(Method::GET, "NAME-catalogue/_doc/record%2F4", &Value::Null)["found"], true);
}

/// This fixture has only documents and objects, under shorter names, so it takes its indices from the other one.
fn export_with_hidden_logs() -> String {
    let mut rows =
        include_str!("../../fixtures/hidden-logs/cluster.jsonl").replace(r#"{"object":""#, r#"{"object":"NAME/"#);
    for index in ["catalogue", "jobs"] {
        rows = rows.replace(&format!(r#"{{"index":"{index}""#), &format!(r#"{{"index":"NAME-{index}-1""#));
    }
    let indices =
        include_str!("../../fixtures/clusters/1/cluster.jsonl").lines().filter(|line| line.contains(r#""create":"#));
    Vec::from_iter(indices.chain(rows.lines())).join("\n")
}

/// Puts a commit that saves a query into the redo log of format 1, without applying it.
fn leave_a_commit_half_done(cluster: &Cluster) {
    let path = "NAME-catalogue/_doc/head";
    let mut head: Value =
        serde_json::from_str(cluster.ask(Method::GET, path, &Value::Null)["_source"]["head"].as_str().unwrap())
            .unwrap();
    head["next"] = head["state"].clone();
    let target =
        json!({"_index": format!("{}-catalogue", cluster.name), "_id": "1", "version": 99, "version_type": "external"});
    let saved = json!({"name": "spring", "query": "broke spring"}).to_string();
    let action = format!(
        "{}\n{}\n",
        json!({"index": target}),
        json!({"key": "saved/spring", "listed": "saved/spring", "order": "1", "value": saved})
    );
    let changes = zstd::encode_all(&postcard::to_stdvec(&vec![action]).unwrap()[..], 1).unwrap();
    let source = json!({"head": head.to_string(), "changes": BASE64_STANDARD.encode(changes)});
    assert_eq!(cluster.ask(Method::PUT, path, &source)["result"], "updated");
}
