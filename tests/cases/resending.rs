//! A shipper resends whenever a reply is lost, and that doubles nothing.

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Daemon, Scratch};

use crate::samples::{gzipped, list};

const TIME: &str = "2026-03-03T14:05:00Z";

/// Each document is its `_id` if it has one, and its fields besides those of its job.
fn bulk(job: &str, documents: &[(Option<&str>, Value)]) -> String {
    let item = |(id, fields): &(Option<&str>, Value)| {
        let mut fields = fields.clone();
        (fields["run"], fields["job"]) = (json!(1), json!(job));
        format!("{}\n{fields}\n", json!({"create": {"_id": id}}))
    };
    documents.iter().map(item).collect()
}

fn statuses(daemon: &Daemon, body: &str) -> Vec<u64> {
    let reply = daemon.post("/es/logs/_bulk", body);
    let statuses = Vec::from_iter(list(&reply["items"]).iter().map(|item| item["create"]["status"].as_u64().unwrap()));
    assert_eq!(reply["errors"], statuses.iter().any(|&status| status > 201));
    statuses
}

fn log_of(scratch: &Scratch, job: &str) -> String {
    String::from_utf8(scratch.raw_log(&scratch.hit(&format!("job:{job}")))).unwrap()
}

#[test]
fn a_document_whose_id_is_stored_is_not_stored_again() {
    let scratch = Scratch::default();
    let mut daemon = scratch.serve(&[]);
    let line = |id, text: &str| (id, json!({"message": text}));
    assert_eq!(
        statuses(&daemon, &bulk("a", &[line(Some("1"), "one"), line(Some("2"), "two"), line(Some("1"), "one")])),
        [201, 201, 200]
    );
    drop(daemon);
    daemon = scratch.serve(&[]);
    let again = [
        line(Some("2"), "two"),
        line(None, "free"),
        line(Some("3"), "two"),
        line(Some("1"), "other"),
        line(Some("4"), "four"),
    ];
    assert_eq!(statuses(&daemon, &bulk("a", &again)), [200, 201, 201, 409, 201]);
    assert_eq!(log_of(&scratch, "a"), "one\ntwo\nfree\ntwo\nfour\n");

    // An id holds within its index and its job, and only as long as that job is stored.
    let single =
        |index| daemon.call(Method::PUT, &format!("/es/{index}/_doc/1"), r#"{"message":"one","run":1,"job":"a"}"#).0;
    assert_eq!(["logs", "others", "others"].map(single), [200, 201, 200]);
    assert_eq!(statuses(&daemon, &bulk("b", &[line(Some("1"), "one")])), [201]);
    scratch.run(&["delete", "--yes", "job:a"]).expect(0);
    assert_eq!(statuses(&daemon, &bulk("a", &[line(Some("1"), "one")])), [201]);
}

#[test]
fn an_identical_batch_is_stored_once_if_its_records_have_times() {
    let scratch = Scratch::default();
    let tick = |time: &str| (None, json!({"message": "tick", "@timestamp": time}));
    let timed = bulk("timed", &[tick(TIME), tick(TIME)]);
    let attribute = |key, value| json!({"key": key, "value": {"stringValue": value}});
    let resource = json!({"attributes": [attribute("run", "1"), attribute("job", "otlp")]});
    let record = json!({"timeUnixNano": "1772546700000000000", "body": {"stringValue": "tock"}});
    let otlp = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}], "resource": resource}]}).to_string();
    for _ in 0..2 {
        let daemon = scratch.serve(&[]);
        // The first try may still be under way when the next one comes.
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| statuses(&daemon, &timed))));
        daemon.post("/v1/logs", otlp.clone());
        let packed = daemon.request(Method::POST, "/v1/logs").header("content-encoding", "gzip").body(gzipped(&otlp));
        assert_eq!(packed.send().unwrap().text().unwrap(), "{}");
        statuses(&daemon, &bulk("clockless", &[(None, json!({"message": "tick"}))]));
    }
    let daemon = scratch.serve_with("[ingest]\nstream_idle_time = '1s'");
    assert_eq!(statuses(&daemon, &bulk("timed", &[tick("2026-03-03T14:05:01Z")])), [201]);
    scratch.await_total("is:running", 0);
    assert_eq!(statuses(&daemon, &timed), [200, 200]);
    scratch.expect_totals(&[("is:running", 0)]);
    assert_eq!(
        ["timed", "otlp", "clockless"].map(|job| log_of(&scratch, job)),
        ["tick\ntick\ntick\n", "tock\n", "tick\ntick\n"]
    );
}
