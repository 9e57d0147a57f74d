//! The indices of successive periods.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::engines::Cluster;
use whyred_tests::{Scratch, eventually};

use super::proxy::Proxy;
use crate::traces::{bulky, files_with};

/// With this timeout, a period is closed to writers 48 seconds after its end.
const SETTINGS: &str = "timeout = '5s'\nrollover_age = '1s'\nrollover_min_jobs = 2";

#[test]
#[ignore = "needs the engines"]
fn a_time_filter_skips_an_old_period_and_retention_drops_it_whole() {
    let cluster = Arc::new(Cluster::default());
    let proxy = Proxy::start(&cluster.opensearch[0]);
    let scratch = Scratch::on(&cluster, &format!("opensearch = '{}'\n{SETTINGS}", proxy.url));
    let old = |job| ["--repo", "acme/gears", "--run", "1", "--job", job, "--time", "2020-01-01"];
    scratch.ingest(bulky("an ancient jam", 5 << 20), &old("large"));
    scratch.ingest("an ancient jam\n", &old("small"));
    sleep(Duration::from_millis(1100));
    scratch.ingest(bulky("a recent jam", 5 << 20), &["--job", "recent"]);
    let indices = || {
        Vec::from_iter(
            cluster.ask(Method::GET, "NAME-v2.jobs/_alias", &Value::Null).as_object().unwrap().keys().cloned(),
        )
    };
    assert_eq!(indices().len(), 2);

    // A job stays in its index when it changes.
    assert_eq!(scratch.ingest("an ancient jam\nand more\n", &old("small"))["merged"], 1);
    assert_eq!(cluster.count("jobs.0", json!({"exists": {"field": "no"}})), 2);
    scratch.expect_totals(&[("jam", 3), ("\"and more\"", 1)]);
    proxy.trouble().skipped_shards = 0;
    scratch.expect_totals(&[("jam since:7d", 1)]);
    assert_eq!(proxy.trouble().skipped_shards, 1);

    // Each daemon applies retention once, when it starts. Before the period is closed, it would remove jobs one by one.
    sleep(Duration::from_secs(49));
    let daemon = scratch.serve_with("[retention]\nmax_age = '30d'");
    eventually("the old index is gone", || indices().len() == 1);
    assert_eq!(daemon.get("search?q=jam")["total"], 1);
    eventually("the old keys are gone", || {
        cluster.count("catalogue", json!({"range": {"last_job": {"lt": 1 << 22}}})) == 0
    });
    drop(daemon);
    assert_eq!(scratch.ingest("a jam again\n", &old("small"))["added"], 1);
    scratch.run(&["check"]).expect(0);

    let sweeper = Scratch::on(&cluster, &format!("{SETTINGS}\nsweep_interval = '3s'"));
    let _daemon = sweeper.serve(&[]);
    scratch.run(&["delete", "--yes", "\"jam again\""]).expect(0);
    eventually("the old text is gone", || files_with(&scratch, "an ancient jam").is_empty());
    eventually("the old blocks are gone", || {
        cluster.ask(Method::GET, "NAME-v2.blocks-0000", &Value::Null)["status"] == 404
    });
}
