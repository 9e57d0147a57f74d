//! Engines that are slow, lost in part, damaged or not where the config says.

use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::engines::Cluster;
use whyred_tests::{Ran, Scratch, eventually};

use super::proxy::Proxy;
use crate::samples::{list, strings};
use crate::traces::bulky;

fn behind_proxy(changes: &str) -> (Arc<Cluster>, Proxy, Scratch) {
    let cluster = Arc::new(Cluster::default());
    let proxy = Proxy::start(&cluster.opensearch[0]);
    let scratch = Scratch::on(&cluster, &format!("opensearch = '{}'\n{changes}", proxy.url));
    (cluster, proxy, scratch)
}

#[test]
#[ignore = "needs the engines"]
fn refusals_lost_answers_and_item_errors_lose_and_double_nothing() {
    let (cluster, proxy, scratch) = behind_proxy("");
    let daemon = scratch.serve(&[]);
    proxy.trouble().moods = Some(fastrand::Rng::with_seed(8));
    let mut log = String::new();
    for turn in 0..15 {
        let added = daemon.post(
            &format!("ingest?job=whole-{turn}"),
            bulky(&format!("gear {turn}."), if turn == 7 { 5 << 20 } else { 0 }),
        );
        assert_eq!(added["added"], 1);
        // Without an offset, an append that is made twice shows.
        daemon.post("streams/live?job=live", format!("turn {turn}\n"));
        log += &format!("turn {turn}\n");
        assert_eq!(daemon.get("search?q=gear")["total"], turn + 1);
    }
    assert!(proxy.trouble().made.iter().all(|&count| count > 2));
    let direct = Scratch::on(&cluster, "");
    assert!(direct.raw_log(&direct.hit("job:live")) == log.as_bytes());
    direct.expect_totals(&[("", 16), ("\"gear 7.\"", 1)]);
    direct.run(&["check"]).expect(0);
}

#[test]
#[ignore = "needs the engines"]
fn a_shard_that_does_not_answer_makes_a_reply_partial() {
    let (_cluster, proxy, scratch) = behind_proxy("shards = 3");
    let daemon = scratch.serve(&[]);
    daemon.post("ingest?job=large&branch=main", bulky("a jam", 5 << 20));
    (0..20).for_each(|job| _ = daemon.post(&format!("ingest?job=small-{job}&branch=main"), "a jam\n"));
    assert_eq!(daemon.get("search?q=jam+-is:new")["total"], 21);
    // A segment whose blocks are out of reach is scanned.
    proxy.trouble().loses_shard_of = Some("blocks");
    scratch.expect_totals(&[("jam", 21), ("-\"jam\"", 0)]);
    proxy.trouble().loses_shard_of = Some("jobs");
    for (query, whole) in [("jam", 21), ("-\"jam\"", 0), ("branch:main | count by job", 21), ("-branch:main", 0)] {
        let reply = daemon.post("search", json!({"q": query, "strict": true}).to_string());
        assert_eq!(reply["partial"], true, "{query}");
        assert!(reply["warnings"].to_string().contains("1 of the 3 shards"), "{reply}");
        let total = reply["total"].as_u64().unwrap();
        assert!(if whole == 0 { total == 0 } else { (1..whole).contains(&total) }, "{query}: {total}");
        assert_ne!(daemon.call(Method::POST, "delete", json!({"q": query}).to_string()).0, 200);
    }
    // These jobs cannot be diagnosed while the shard is lost.
    (0..9).for_each(|job| _ = daemon.post(&format!("ingest?job=red-{job}&conclusion=failure"), "error: rust\n"));
    for path in ["search?q=class:*", "failures"] {
        assert_eq!(daemon.get(path)["partial"], true, "{path}");
    }
    proxy.trouble().loses_shard_of = None;
    scratch.expect_totals(&[("branch:main jam", 21)]);
}

#[test]
#[ignore = "needs the engines"]
fn a_segment_whose_shard_of_blocks_has_no_copy_is_scanned() {
    let cluster = Arc::new(Cluster::default());
    let scratch = Scratch::on(&cluster, "shards = 3");
    scratch.ingest(bulky("a jam", 5 << 20), &["--job", "large"]);
    let index = format!("{}-v2.blocks-0000", cluster.name);
    let mut made = cluster.ask(Method::GET, &index, &Value::Null)[&index].take();
    cluster.ask(Method::DELETE, &index, &Value::Null);
    // The index is made again with shards that no node may take.
    made["settings"] = json!({"number_of_shards": 3, "number_of_replicas": 0, "routing.allocation.enable": "none"});
    assert_eq!(cluster.ask(Method::PUT, &format!("{index}?wait_for_active_shards=0"), &made)["acknowledged"], true);
    for (query, total) in [("jam", 1), ("-\"jam\"", 0)] {
        let reply = scratch.search(query);
        assert_eq!((&reply["total"], &reply["partial"]), (&json!(total), &json!(false)), "{reply}");
    }
}

#[test]
#[ignore = "needs the engines"]
fn a_deletion_spares_a_job_whose_write_was_under_way_during_its_dry_run() {
    let (cluster, proxy, slow) = behind_proxy("");
    let direct = Scratch::on(&cluster, "");
    let daemon = direct.serve(&[]);
    proxy.trouble().refuses_bulk = true;
    let plan = std::thread::scope(|scope| {
        scope.spawn(|| slow.ingest("a jam\n", &["--job", "slow"]));
        eventually("the slow write has begun", || proxy.trouble().refused > 0);
        daemon.post("ingest?job=quick", "another jam\n");
        let plan = daemon.post("delete", json!({"q": "jam", "dry_run": true}).to_string());
        proxy.trouble().refuses_bulk = false;
        plan
    });
    assert_eq!(strings(&plan["jobs"], "job"), ["quick"]);
    assert_eq!(daemon.post("delete", json!({"q": "jam", "as_of": plan["as_of"]}).to_string())["deleted"], 1);
    assert_eq!(strings(&direct.search("jam")["hits"], "job"), ["slow"]);
}

#[test]
#[ignore = "needs the engines"]
fn long_values_sort_by_all_their_bytes() {
    let scratch = Scratch::on(&Arc::default(), "");
    for job in ["b", "c", "a"] {
        scratch.ingest(job, &["--job", job, "--label", &format!("kind={}{job}", "x".repeat(9000))]);
    }
    assert_eq!(strings(&scratch.search("| sort label.kind")["hits"], "job"), ["a", "b", "c"]);
    assert_eq!(strings(&scratch.search("| sort label.kind desc")["hits"], "job"), ["c", "b", "a"]);
}

#[test]
#[ignore = "needs the engines"]
fn orphans_and_replaced_segments_are_swept_and_live_ones_stay() {
    let cluster = Arc::new(Cluster::default());
    let scratch = Scratch::on(&cluster, "sweep_interval = '5s'");
    let daemon = scratch.serve(&[]);
    (0..3).for_each(|job| {
        _ = daemon.post(&format!("ingest?job={job}&conclusion=failure"), bulky(&format!("error: jam {job}"), 500_000))
    });
    let mut before = cluster.objects();
    before.push(format!("{}/{}.text", before[0].rsplit_once('/').unwrap().0, 1u64 << 40));
    cluster.in_bucket(Method::PUT, &before[3], b"half a write".to_vec());
    assert!(cluster.objects().contains(&before[3]));
    eventually("one segment is left", || cluster.objects().iter().map(|key| before.contains(key)).eq([false]));
    eventually("no retired segment is listed", || {
        cluster.count("catalogue", json!({"term": {"kind": "retired"}})) == 0
    });
    drop(daemon);
    scratch.expect_totals(&[("jam", 3)]);
    scratch.run(&["check"]).expect(0);
}

#[test]
#[ignore = "needs the engines"]
fn check_finds_damage_and_reindex_mends_what_is_derived() {
    let cluster = Arc::new(Cluster::default());
    let scratch = Scratch::on(&cluster, "");
    scratch.ingest(bulky("a jam", 5 << 20), &["--job", "large"]);
    let large = cluster.objects().remove(0);
    scratch.ingest("a jam\n", &["--job", "small"]);
    cluster.ask(Method::POST, "NAME-v2.blocks/_delete_by_query?refresh=true", &json!({"query": {"match_all": {}}}));
    scratch.expect_totals(&[("jam", 2)]);
    scratch.run(&["check"]).expect(2).prints(&[".blocks", "reindex"]);
    cluster.ask(Method::DELETE, "NAME-v2.blocks-0000", &Value::Null);
    assert_eq!(scratch.search("jam")["partial"], true);
    scratch.run(&["reindex"]).expect(0);
    scratch.run(&["check"]).expect(0);

    cluster.count("catalogue", json!({"match_all": {}}));
    cluster.ask(
        Method::POST,
        "NAME-v2.catalogue/_delete_by_query",
        &json!({"query": {"exists": {"field": "last_job"}}}),
    );
    scratch.run(&["check"]).expect(2).prints(&["2 of its jobs lack their keys", "reindex"]);
    scratch.run(&["reindex"]).expect(0);
    assert_eq!(scratch.ingest("a jam\n", &["--job", "small"])["unchanged"], 1);

    cluster.in_bucket(Method::DELETE, &large, Vec::new());
    let reply = scratch.search("jam");
    assert_eq!((strings(&reply["hits"], "job"), &reply["partial"]), (vec!["small"], &json!(true)));
    let damage = &scratch.run(&["check", "--json"]).expect(2).json()["damage"][0];
    assert_eq!((&damage["file"], list(&damage["jobs"]).len()), (&json!(large), 1));
    scratch.run(&["delete", "--yes", "job:large"]).expect(0);
    scratch.run(&["check"]).expect(0);
}

#[test]
#[ignore = "needs the engines"]
fn values_of_any_length_and_kind_are_filtered_and_counted() {
    let scratch = Scratch::on(&Arc::default(), "");
    let long = "x".repeat(9000);
    for value in [&format!("{long}1"), &format!("{long}2"), r"a?\b", "aXXb", "\u{212a}elvin İ"] {
        scratch.ingest(value, &["--label", &format!("kind={value}")]);
    }
    let exact = format!("label.kind:{long}2");
    scratch.expect_totals(&[
        (&exact, 1),
        ("label.kind:xx*1", 1),
        (r"label.kind:a?\*", 1),
        ("label.kind:a*b", 2),
        ("label.kind:kelvin*", 1),
    ]);
    let groups = &scratch.search("label.kind:x* | count by label.kind")["groups"];
    assert_eq!(
        Vec::from_iter(list(groups).iter().map(|group| group["key"]["label.kind"].as_str().unwrap().len())),
        [9001; 2]
    );
}

#[test]
#[ignore = "needs the engines"]
fn a_wrong_setting_stops_start_up_with_one_line_that_names_it() {
    let cluster = Arc::new(Cluster::default());
    let proxy = Proxy::start(&cluster.opensearch[0]);
    proxy.trouble().authorization = Some("Basic Y2k6b3Blbi1zZXNhbWU=");
    let (secure, certificate) = proxy.with_tls();
    let closed = format!("http://{}", std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let login = |password| format!("opensearch = ['{closed}', '{secure}']\nusername = 'ci'\npassword = '{password}'");
    let refuses = |changes: &str, complaint: &str| {
        let scratch = Scratch::on(&cluster, &format!("{changes}\ntimeout = '2s'"));
        let ran = scratch
            .write("ca.pem", &certificate)
            .run(&["serve", "--listen", "127.0.0.1:0"])
            .expect(2)
            .complains(&[complaint]);
        assert!(ran.stderr.lines().count() == 1 && !ran.stderr.contains("sesame"), "{}", ran.stderr);
    };
    // Each must hold both before and after the store is made.
    for _ in 0..2 {
        refuses(&format!("opensearch = '{closed}'"), "cluster.opensearch: cannot reach");
        refuses(&format!("opensearch = '{}/logs'", cluster.s3), "cluster.opensearch");
        refuses("opensearch = 'http://ci:sesame@127.0.0.1:9'", "cluster.opensearch");
        refuses(&format!("opensearch = '{}'", proxy.url), "cluster.username and cluster.password");
        refuses(&format!("{}\nca_file = 'ca.pem'", login("shut-sesame")), "cluster.username and cluster.password");
        refuses(&login("open-sesame"), "cluster.ca_file");
        refuses("bucket = 'lgos'", "cluster.bucket: there is no bucket `lgos`");
        refuses("s3_secret_key = 'sesame'", "cluster.s3_secret_key");
        refuses(&format!("s3_endpoint = '{closed}'"), "cluster.s3_endpoint");
        refuses("name = 'Why Red'", "cluster.name");

        let scratch = Scratch::on(&cluster, &format!("{}\nca_file = 'ca.pem'", login("open-sesame")));
        scratch.write("ca.pem", &certificate).ingest("a jam\n", &[]);
        scratch.expect_totals(&[("jam", 1)]);
    }
    let scratch = Scratch::embedded();
    let without_key: Vec<String> =
        cluster.config("").lines().filter(|line| !line.contains("_key")).map(str::to_owned).collect();
    let mut status =
        scratch.write("whyred.toml", without_key.join("\n")).command(&["status", "--config", "whyred.toml"]);
    // Without a key it asks the machine for its role, which here is to be a closed port.
    Ran::of(status.env("AWS_METADATA_ENDPOINT", &closed).spawn().unwrap())
        .expect(2)
        .complains(&["cluster.s3_access_key", "none are set"]);
    Ran::of(status.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test-secret").spawn().unwrap())
        .expect(0);
}
