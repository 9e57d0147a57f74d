//! Three nodes of OpenSearch, of which one is killed.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::engines::Cluster;
use whyred_tests::{Ran, Scratch, eventually};

use crate::samples::{list, strings};
use crate::stand_in::github::{Github, Run, TOKEN};

struct Nodes(Scratch);

impl Nodes {
    fn order(&self, command: &str, arguments: &[&str]) -> String {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/local-cluster"));
        script
            .arg(command)
            .arg(self.0.path(""))
            .args(arguments)
            .env("PORT", "19300")
            .stdout(std::process::Stdio::piped());
        Ran::of(script.spawn().unwrap()).expect(0).stdout
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        self.order("stop", &[]);
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
#[ignore = "starts three nodes of OpenSearch"]
fn losing_a_node_and_a_daemon_loses_and_doubles_no_job() {
    let nodes = Nodes(Scratch::embedded());
    let variables = nodes.order("start", &["3"]);
    let addresses: Vec<&str> = variables.lines().filter_map(|line| Some(line.split_once('=')?.1)).collect();
    let mut cluster = Cluster::at(addresses[0], addresses[1]);
    let github = Github::start([Run::new(1, 30)]);
    let config = format!(
        "[[github]]\napi_url = '{}'\nrepos = ['acme/widgets']\ntoken = '{TOKEN}'\ninterval = '1s'",
        github.api_url()
    );
    let settings = "shards = 3\nreplicas = 1\nlease_time = '10s'";

    // The victim is the node that has the primary copy of the entries, with the leases and the counter.
    Scratch::embedded()
        .write("first.toml", cluster.config(settings))
        .run(&["status", "--config", "first.toml"])
        .expect(0);
    eventually("every replica is there", || {
        cluster.ask(Method::GET, "_cluster/health", &Value::Null)["status"] == "green"
    });
    let place = cluster.ask(Method::GET, "NAME-v2.entries/_search_shards?preference=_primary", &Value::Null);
    let victim =
        place["nodes"][place["shards"][0][0]["node"].as_str().unwrap()]["name"].as_str().unwrap().replace("node-", "");
    cluster.opensearch.swap(victim.parse().unwrap(), 2);

    // A second store has no replicas, and so loses one shard of its jobs for good.
    let fragile = Arc::new(Cluster::at(&cluster.opensearch.join(","), addresses[1]));
    let fragile_scratch = Scratch::on(&fragile, "shards = 3");
    let fragile_daemon = fragile_scratch.serve(&[]);
    (0..20).for_each(|job| _ = fragile_daemon.post(&format!("ingest?job={job}"), format!("a jam in {job}\n")));
    let elsewhere = json!({"index.routing.allocation.exclude._name": format!("node-{victim}")});
    fragile.ask(Method::PUT, "NAME-v2.entries,NAME-v2.catalogue,NAME-v2.blocks/_settings", &elsewhere);
    let only_one_each = json!({"index.routing.allocation.total_shards_per_node": 1});
    fragile.ask(Method::PUT, "NAME-v2.jobs/_settings", &only_one_each);
    eventually("the victim has one shard of the jobs, and no other", || {
        let shards = fragile.ask(Method::GET, "_cat/shards/NAME-*?format=json", &Value::Null);
        let on_victim =
            list(&shards).iter().filter(|shard| shard["node"].as_str().unwrap().contains(&format!("node-{victim}")));
        on_victim
            .map(|shard| shard["index"].as_str().unwrap().contains(".jobs") && shard["state"] == "STARTED")
            .eq([true])
    });
    assert_eq!(fragile_daemon.get("search?q=jam")["total"], 20);

    let cluster = Arc::new(cluster);
    let scratches = [(); 2].map(|()| Scratch::on(&cluster, settings));
    let mut first = scratches[0].serve_with(&config);
    scratches[0].await_total("output of job", 2);
    let second = scratches[1].serve_with(&config);

    let (urls, is_over) = ([first.url.clone(), second.url.clone()], AtomicBool::new(false));
    let (acknowledged, searches) = (AtomicU64::new(0), AtomicU64::new(0));
    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).timeout(None).build().unwrap();
    let send = |turn: usize, path: &str, body: String| {
        let mut urls = urls.iter().cycle().skip(turn);
        let mut reply = None;
        eventually(path, || {
            let response = client.post(format!("{}/api/v1/{path}", urls.next().unwrap())).body(body.clone()).send();
            reply = response.ok().and_then(|response| match response.status().is_success() {
                true => response.json::<Value>().ok(),
                false => {
                    println!("{path}: {:?}", response.text());
                    None
                }
            });
            reply.is_some()
        });
        reply.unwrap()
    };
    let turns = || (0..).take_while(|_| !is_over.load(Ordering::Relaxed));
    let (mut names, live) = std::thread::scope(|scope| {
        let _is_over = SetOnDrop(&is_over);
        let upload = |sender: usize| {
            let one = |turn| {
                send(sender + turn, &format!("ingest?job=job-{sender}-{turn}"), format!("uploaded {sender} {turn}\n"));
                acknowledged.fetch_add(1, Ordering::SeqCst);
                format!("job-{sender}-{turn}")
            };
            turns().map(one).collect::<Vec<String>>()
        };
        let uploads = [0, 1].map(|sender| scope.spawn(move || upload(sender)));
        let live = scope.spawn(|| {
            turns().fold(String::new(), |log, turn| {
                send(turn, &format!("streams/live?job=live&offset={}", log.len()), format!("line {turn}\n"));
                log + &format!("line {turn}\n")
            })
        });
        scope.spawn(|| {
            for turn in turns() {
                let least = acknowledged.load(Ordering::SeqCst);
                let reply = send(turn, "search", json!({"q": "uploaded job:job-"}).to_string());
                assert!(reply["partial"] == true || reply["total"].as_u64() >= Some(least), "{least}: {reply}");
                searches.fetch_add(u64::from(reply["partial"] == false), Ordering::SeqCst);
            }
        });
        let await_more = |when: &str| {
            // Each search reads all the small uploads since the last one from the bucket, so searches are far fewer.
            let goals = [acknowledged.load(Ordering::SeqCst) + 40, searches.load(Ordering::SeqCst) + 8];
            eventually(&format!("{goals:?} uploads and searches {when}"), || {
                acknowledged.load(Ordering::SeqCst) >= goals[0] && searches.load(Ordering::SeqCst) >= goals[1]
            });
        };
        await_more("with all nodes");
        nodes.order("kill", &[&victim]);
        first.process.kill().unwrap();
        await_more("after the loss");
        drop(_is_over);
        (uploads.map(|upload| upload.join().unwrap()).concat(), live.join().unwrap())
    });

    let reply = fragile_daemon.get("search?q=jam");
    assert!(reply["partial"] == true && (1..20).contains(&reply["total"].as_u64().unwrap()), "{reply}");
    assert_eq!(fragile_daemon.call(Method::POST, "delete", json!({"q": "jam"}).to_string()).0, 503);

    let later = Run::new(2, 0);
    github.state().runs.insert(later.id, later);
    scratches[1].await_total("output of job", 4);
    let found = scratches[1].search("uploaded");
    let mut found = strings(&found["hits"], "job");
    found.sort_unstable();
    names.sort_unstable();
    assert_eq!(found, names);
    assert!(scratches[1].raw_log(&scratches[1].hit("job:live")) == live.as_bytes());
    scratches[1].run(&["check"]).expect(0);
    println!("{} uploads, {} appends and {searches:?} whole searches", names.len(), live.lines().count());
}
