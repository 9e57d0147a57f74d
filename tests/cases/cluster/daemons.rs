//! Two daemons on one store.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use reqwest::Method;
use serde_json::json;
use whyred_tests::{Daemon, Scratch, eventually};

use crate::github::deliver;
use crate::samples::{list, strings};
use crate::stand_in::StandIn;
use crate::stand_in::github::{Github, Run, TOKEN};

/// The first has every lease before the second starts.
fn two_daemons(config: &str, is_ready: impl Fn(&Daemon) -> bool) -> [(Daemon, Scratch); 2] {
    let cluster = Arc::default();
    [(); 2].map(|()| {
        let scratch = Scratch::on(&cluster, "shards = 3");
        let daemon = scratch.serve_with(config);
        eventually("a daemon is ready", || is_ready(&daemon));
        (daemon, scratch)
    })
}

#[test]
#[ignore = "needs the engines"]
fn facts_that_reach_two_daemons_at_once_make_one_job() {
    let daemons = two_daemons("", |_| true);
    let report = r#"<testsuite><testcase name="spins"><failure message="it jams"/></testcase></testsuite>"#;
    std::thread::scope(|scope| {
        for ((daemon, _), body) in daemons.iter().zip(["error: the gears jam\n", report]) {
            for sender in 0..3 {
                scope.spawn(move || {
                    for run in 0..8 {
                        daemon.post(
                            &format!(
                                "ingest?repo=acme/gears&workflow=ci&run={run}&job=test-{sender}&conclusion=failure"
                            ),
                            body,
                        );
                    }
                });
            }
        }
    });
    for (_, scratch) in &daemons {
        scratch.expect_totals(&[("", 24), (r#"log:"gears jam" test:spins"#, 24)]);
    }
    daemons[0].1.run(&["check"]).expect(0);
}

#[test]
#[ignore = "needs the engines"]
fn a_matrix_whose_jobs_share_one_name_can_reach_two_daemons_at_once() {
    let daemons = two_daemons("", |_| true);
    // Both daemons get every log, as when a sender has given up on one and tries the other.
    std::thread::scope(|scope| {
        for ((daemon, _), os) in daemons.iter().flat_map(|daemon| ["linux", "mac", "bsd"].map(|os| (daemon, os))) {
            scope.spawn(move || {
                for shard in 0..8 {
                    let path = format!("ingest?repo=acme/gears&run=1&job=test&matrix.os={os}&matrix.shard={shard}");
                    daemon.post(&path, format!("testing {os} {shard}\n"));
                }
            });
        }
    });
    daemons[0].1.expect_totals(&[("", 24), ("matrix.os:mac \"testing mac\"", 8)]);
    daemons[1].1.run(&["check"]).expect(0);
}

#[test]
#[ignore = "needs the engines"]
fn a_live_log_can_go_to_either_daemon() {
    let daemons = two_daemons("", |_| true);
    let log: String = (0..60).map(|line| format!("turning gear {line}\n")).collect();
    for (index, piece) in log.as_bytes().chunks(23).enumerate() {
        let path = format!("streams/one?job=by-turns&offset={}", index * 23);
        daemons[index % 2].0.post(&path, piece);
        daemons[index / 2 % 2].0.post(&path, piece);
    }
    assert!(daemons[0].1.raw_log(&daemons[1].1.hit("job:by-turns")) == log.as_bytes());

    std::thread::scope(|scope| {
        for (index, (daemon, _)) in daemons.iter().enumerate() {
            scope.spawn(move || {
                (0..20).for_each(|line| _ = daemon.post("streams/two?job=at-once", format!("{index} {line}\n")))
            });
        }
    });
    let both = String::from_utf8(daemons[0].1.raw_log(&daemons[0].1.hit("job:at-once"))).unwrap();
    for sender in ["0 ", "1 "] {
        let lines: Vec<u32> = both.lines().filter_map(|line| line.strip_prefix(sender)?.parse().ok()).collect();
        assert_eq!(lines, Vec::from_iter(0..20));
    }
    daemons[1].0.post("delete", json!({"q": "job:at-once"}).to_string());
    assert_eq!(daemons[0].0.post("streams/two?job=anew", "again\n")["offset"], 6);
}

#[test]
#[ignore = "needs the engines"]
fn saved_queries_and_tokens_hold_on_every_daemon() {
    let [(one, scratch), (other, _other_scratch)] = two_daemons("", |_| true);
    one.call(Method::PUT, "saved/Jams", json!({"query": "jam"}).to_string());
    other.post("ingest", "a jam\n");
    assert_eq!(other.get("saved/jams/results")["total"], 1);
    let made = scratch.run(&["token", "create", "--json"]).expect(0).json();
    let status = |token: Option<&str>| {
        let request = other.request(Method::GET, "search");
        token.into_iter().fold(request, |request, token| request.bearer_auth(token)).send().unwrap().status()
    };
    assert_eq!([status(made["token"].as_str()), status(None)], [StatusCode::OK, StatusCode::UNAUTHORIZED]);
    scratch.run(&["token", "revoke", made["id"].as_str().unwrap()]).expect(0);
    eventually("the token is refused", || status(made["token"].as_str()) == StatusCode::UNAUTHORIZED);
}

#[test]
#[ignore = "needs the engines"]
fn one_daemon_runs_each_source_and_alert_until_the_other_takes_over() {
    let github = Github::start([Run::new(1, 30)]);
    let receiver = StandIn::start(Vec::new(), |notices, asked| {
        notices.push(asked.body.clone());
        StatusCode::OK.into_response()
    });
    let config = format!(
        "[[github]]\napi_url = '{}'\nrepos = ['acme/widgets']\ntoken = '{TOKEN}'\ninterval = '1h'\nwebhook_secret = 'hush'\n\
         [[webhooks]]\nname = 'chat'\nformat = 'slack'\nurl = '{}'",
        github.api_url(),
        receiver.url
    );
    let has_pulled = |daemon: &Daemon| {
        list(&daemon.get("status")["sources"])
            .iter()
            .any(|source| source["name"] == "github:acme/widgets" && source["caught_up_at"].is_string())
    };
    let [(first, _first_scratch), (second, scratch)] = two_daemons(&config, has_pulled);
    scratch.run(&["saved", "add", "rust", "rusted", "--alert", "chat", "--cooldown", "0s"]).expect(0);
    let alert = |job: &str, notices: usize| {
        second.post(&format!("ingest?job={job}&conclusion=failure"), "error: rusted\n");
        eventually("a notice", || receiver.state().len() >= notices && second.get("alerts")["waiting"]["chat"] == 0);
    };
    alert("early", 1);

    let nudged = Run::new(2, 1);
    let payload = json!({"workflow_run": nudged.json(), "repository": {"full_name": nudged.repo}});
    github.state().runs.insert(nudged.id, nudged);
    assert_eq!(deliver(&second, payload.to_string(), "hush"), 200);
    scratch.await_total("output of job", 4);

    drop(first);
    let later = Run::new(3, 0);
    github.state().runs.insert(later.id, later);
    scratch.await_total("output of job", 6);
    alert("late", 2);
    assert_eq!(github.state().logs_served, 6);
    assert_eq!(Vec::from_iter(receiver.state().iter().map(|notice| notice.contains("late"))), [false, true]);
    assert_eq!(strings(&scratch.search("rusted")["hits"], "job"), ["late", "early"]);
}
