//! The daemon: its routes, its durability, and how commands share a folder with it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Mutex;

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Ran, Scratch};

use crate::samples::*;

const START: &str = "2026-03-03T14:05";

#[test]
fn an_upload_can_be_searched_and_browsed() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    let log = job_log(START, "build", EXIT_1);
    daemon
        .post("ingest?repo=example/widgets&run=7&matrix.os=linux&matrix=cc%3Dclang%2B%2B&label.team=core", log.clone());
    daemon.post("ingest?repo=example/widgets&run=7&job=lint&matrix.os=macos&conclusion=success", "fine");

    let reply = daemon.get("search?q=exit+code+matrix.cc:clang%2B%2B");
    let hit = &reply["hits"][0];
    assert_eq!(
        hit["matrix"],
        json!({"values": ["linux", "clang++"], "axes": {"os": "linux", "cc": "clang++"}, "truncated": false})
    );
    for body in [r#"{"q": "exit code matrix.cc:clang++"}"#, "q=exit+code+matrix.cc:clang%2B%2B"] {
        assert_eq!(daemon.post("search", body)["hits"], reply["hits"]);
    }
    let job = format!("jobs/{}", hit["id"].as_str().unwrap());
    assert_eq!(
        daemon.get(&job)["steps"][1],
        json!({"name": "Run make test", "conclusion": "failure", "exit_code": 1, "lines": [3, 7],
            "started": "2026-03-03T14:05:02.0000002Z", "duration": 5})
    );
    assert_eq!(
        daemon.get(&format!("{job}/log?from=4&to=4")),
        json!({"total": 8, "next": null, "lines": [{"line": 4, "text": "make test"}]})
    );
    assert_eq!(daemon.request(Method::GET, &format!("{job}/log?raw=true")).send().unwrap().bytes().unwrap(), log);
    assert_eq!(
        daemon.get(&format!("runs/{}", hit["run_id"].as_str().unwrap()))["conclusions"],
        json!({"failure": 1, "success": 1})
    );
    assert!(
        daemon.get("fields")["fields"].as_array().unwrap().contains(&json!({"name": "label.team", "countable": true}))
    );
    for narrowing in ["q=is:failure", "prefix=LI"] {
        assert_eq!(
            daemon.get(&format!("fields/matrix.os/values?{narrowing}"))["values"],
            json!([{"value": "linux", "count": 1}])
        );
    }
    assert_eq!((&daemon.get("status")["jobs"], &daemon.get("status")["runs"]), (&json!(2), &json!(1)));
    daemon.get("/healthz");
}

#[test]
fn the_openapi_document_has_every_route_and_no_loose_reference() {
    let scratch = Scratch::default();
    let document = scratch.serve(&[]).get("openapi.json");
    let paths: Vec<&str> =
        document["paths"].as_object().unwrap().keys().map(|path| path.trim_start_matches("/api/v1/")).collect();
    assert_eq!(
        paths.join(" "),
        "alerts backup check delete explain export export/failures export/tests failures failures/{signature} fields fields/{name}/values ingest jobs/{id} jobs/{id}/diff jobs/{id}/log reindex runs/{id} runs/{id}/explain saved saved/{name} saved/{name}/results search status streams/{name} tail tests tokens tokens/{id} workflows"
    );
    let text = document.to_string();
    let references: Vec<&str> =
        text.split("\"$ref\":\"#").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(references.contains(&"/components/schemas/Match"));
    references.iter().for_each(|pointer| assert!(document.pointer(pointer).is_some(), "{pointer}"));
}

#[test]
fn what_was_acknowledged_survives_kill_9() {
    let scratch = Scratch::default();
    let acknowledged = Mutex::new(Vec::new());
    for round in 0..3 {
        let daemon = scratch.serve(&[]);
        assert_eq!(
            daemon
                .call(Method::PUT, &format!("saved/round{round}"), json!({"query": format!("r{round}-")}).to_string())
                .0,
            201
        );
        let goal = acknowledged.lock().unwrap().len() + 70;
        // Senders are in mid-upload, and the store is due for folding, when one of them kills the daemon.
        std::thread::scope(|scope| {
            for sender in 0..4 {
                let (daemon, acknowledged) = (&daemon, &acknowledged);
                scope.spawn(move || {
                    for index in 0..200 {
                        let tag = format!("r{round}-s{sender}-{index}.");
                        let log = long_log(&tag, if index == 5 && sender == 0 { 5 << 20 } else { 20_000 });
                        let Ok(reply) = daemon
                            .request(Method::POST, "ingest")
                            .body(log.clone())
                            .send()
                            .and_then(|reply| reply.json::<Value>())
                        else {
                            return;
                        };
                        let mut acknowledged = acknowledged.lock().unwrap();
                        acknowledged.push((reply["files"][0]["jobs"][0]["id"].as_str().unwrap().to_owned(), tag, log));
                        if acknowledged.len() == goal {
                            signal("KILL", daemon.process.id());
                        }
                    }
                });
            }
        });
    }
    let daemon = scratch.serve(&[]);
    for (id, tag, log) in acknowledged.into_inner().unwrap() {
        assert_eq!(daemon.get(&format!("search?q={tag}"))["hits"][0]["id"], id);
        assert!(daemon.request(Method::GET, &format!("jobs/{id}/log?raw=true")).send().unwrap().text().unwrap() == log);
    }
    (0..3)
        .for_each(|round| assert!(daemon.get(&format!("saved/round{round}/results"))["total"].as_u64().unwrap() >= 70));
}

fn signal(name: &str, process: u32) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success());
}

#[test]
fn a_stopping_daemon_finishes_the_upload_that_is_under_way() {
    let scratch = Scratch::default();
    let mut daemon = scratch.serve(&[]);
    let address = daemon.url.trim_start_matches("http://").to_owned();
    let mut connection = TcpStream::connect(&address).unwrap();
    write!(
        connection,
        "POST /api/v1/ingest HTTP/1.1\r\nHost: {address}\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n"
    )
    .unwrap();
    connection.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    signal("TERM", daemon.process.id());
    while TcpStream::connect(&address).is_ok() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    connection.write_all(b"last word").unwrap();
    let mut reply = String::new();
    connection.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    assert!(daemon.process.wait().unwrap().success());
    scratch.expect_totals(&[("last word", 1)]);
}

#[test]
fn commands_go_through_the_daemon_that_has_their_folder() {
    let (scratch, elsewhere) = (Scratch::default(), Scratch::default());
    archived(0, START, "build", EXIT_1)
        .iter()
        .for_each(|(path, content)| _ = scratch.write(&format!("logs/{path}"), content));
    let daemon = scratch.write("first.log", "served at start").serve(&["first.log"]);
    scratch.run(&["ingest", "logs", "--matrix", "os=linux"]).expect(0);
    assert_eq!(daemon.get("search?q=step:tests+matrix.os:linux")["hits"][0], scratch.hit("step:tests matrix.os:linux"));
    assert_eq!(scratch.raw_log(&scratch.hit("exit:1")), job_log(START, "build", EXIT_1).as_bytes());
    assert_eq!(elsewhere.run(&["search", "--url", &daemon.url, "| count"]).expect(0).stdout, "2\n");
    scratch.run(&["serve", "--listen", "127.0.0.1:0"]).expect(2).complains(&[&daemon.url, "already"]);
    elsewhere
        .run(&["serve", "--listen", daemon.url.trim_start_matches("http://")])
        .expect(2)
        .complains(&["cannot listen"]);
    drop(daemon);
    scratch.expect_totals(&[("served at start", 1)]);
}

#[test]
fn commands_at_once_take_turns() {
    let scratch = Scratch::default();
    let start = |index: usize| {
        scratch
            .write(&format!("{index}.log"), long_log(&format!("turn{index}"), 200_000))
            .command(&["ingest", &format!("{index}.log")])
            .spawn()
            .unwrap()
    };
    (0..6).map(start).collect::<Vec<_>>().into_iter().for_each(|process| _ = Ran::of(process).expect(0));
    scratch.expect_totals(&[("turn", 6)]);
}

#[test]
fn the_demo_has_a_history_and_leaves_the_users_data_alone() {
    let scratch = Scratch::default();
    let daemon = whyred_tests::Daemon::start(
        scratch
            .command(&["serve", "--demo", "--listen", "127.0.0.1:0"])
            .env_remove("WHYRED_DATA")
            .env("TMPDIR", scratch.path("")),
    );
    let groups = daemon.get("search?q=undefined+reference|count+by+matrix.compiler")["groups"].clone();
    assert_eq!(
        (&groups[0]["key"]["matrix.compiler"], &groups[0]["count"], &groups[1]),
        (&json!("clang++"), &json!(6), &Value::Null)
    );
    assert_eq!(daemon.get("saved/infrastructure/results")["total"], 7);
    assert!(!scratch.path("home").exists());
}
