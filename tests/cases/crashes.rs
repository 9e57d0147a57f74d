//! Nothing acknowledged is lost, altered or doubled by `kill -9` or an I/O error. See docs/operations.md for long runs.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::process::Stdio;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Daemon, Scratch, eventually};

use crate::faults::{EIO, ENOSPC, KILL, SERVE, Shim};
use crate::samples::*;
use crate::traces::{bulky, files_with};

/// Sends a request until it is acknowledged.
type Send<'a> = &'a dyn Fn(&str, &[u8]) -> Value;
/// The log of each job that is to be there, by its name.
type Logs = BTreeMap<String, String>;

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |number| number.parse().unwrap())
}

/// None if it is to be sent again.
fn attempt(request: reqwest::blocking::RequestBuilder, body: &[u8]) -> Option<Value> {
    let response = request.body(body.to_vec()).send().ok().filter(|response| !response.status().is_server_error())?;
    let (status, reply) = (response.status(), response.json::<Value>().ok()?);
    assert!(status.is_success(), "{reply}");
    Some(reply)
}

fn upload(send: Send<'_>, name: &str, length: usize) -> (String, String) {
    let log = bulky(&format!("error: {name} jammed"), length);
    send(&format!("ingest?job={name}&conclusion=failure"), log.as_bytes());
    (name.to_owned(), log)
}

/// Its pieces end in the middle of lines.
fn stream(send: Send<'_>, name: &str, pieces: usize) -> (String, String) {
    let log: String = (0..pieces * 3).map(|line| format!("{name} says {line}\n")).collect();
    let size = log.len() / pieces + 1;
    for (index, piece) in log.as_bytes().chunks(size).enumerate() {
        let (start, end) = (index * size, index * size + piece.len());
        assert_eq!(
            send(&format!("streams/{name}?job={name}&offset={start}&end={}", end == log.len()), piece)["offset"],
            end
        );
    }
    (name.to_owned(), log)
}

fn delete(send: Send<'_>, name: &str) {
    send("delete", json!({"q": format!("job:{name}")}).to_string().as_bytes());
}

/// Of a daemon that has just been killed.
fn verify(scratch: &Scratch, logs: &Logs) {
    assert_eq!(files_with(scratch, "doomed"), [""; 0]);
    let daemon = scratch.serve(&[]);
    let all = daemon.get("search?limit=10000");
    let mut names = strings(&all["hits"], "job");
    names.sort_unstable();
    assert_eq!(names, Vec::from_iter(logs.keys()));
    for hit in list(&all["hits"]) {
        let raw = daemon.request(Method::GET, &format!("jobs/{}/log?raw=true", hit["id"].as_str().unwrap()));
        assert!(raw.send().unwrap().text().unwrap() == logs[hit["job"].as_str().unwrap()], "{hit}");
    }
    assert_eq!(daemon.get("search?q=log:jammed+OR+log:says&limit=0")["total"], logs.len());
    assert_eq!(daemon.post("check", "")["damage"], json!([]));
}

#[test]
fn kills_at_random_moments_lose_nothing() {
    let (scratch, kills) = (Scratch::embedded(), setting("WHYRED_KILLS", 12));
    let (daemon, is_over) = (RwLock::new(scratch.serve(&[])), AtomicBool::new(false));
    let send = |path: &str, body: &[u8]| {
        let mut reply = None;
        eventually(path, || {
            let request = daemon.read().unwrap().request(Method::POST, path);
            reply = attempt(request, body);
            reply.is_some()
        });
        reply.unwrap()
    };
    let work = |kind: u64| {
        let (mut rng, mut logs) = (fastrand::Rng::with_seed(kind), Logs::new());
        for number in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
            let length = rng.choice([0, 0, 9000, 3 << 20, 5 << 20]).unwrap();
            match kind {
                0 => logs.extend([upload(&send, &format!("upload-{number}"), length)]),
                1 | 2 => logs.extend([stream(&send, &format!("stream-{kind}-{number}"), rng.usize(1..40))]),
                _ => delete(&send, &upload(&send, &format!("doomed-{number}"), length).0),
            }
        }
        logs
    };
    let logs: Logs = std::thread::scope(|scope| {
        let workers = [0, 1, 2, 3].map(|kind| scope.spawn(move || work(kind)));
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..kills {
            std::thread::sleep(Duration::from_millis(rng.u64(..700)));
            let mut daemon = daemon.write().unwrap();
            daemon.process.kill().and_then(|()| daemon.process.wait()).unwrap();
            *daemon = scratch.serve(&[]);
        }
        is_over.store(true, Ordering::Relaxed);
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    drop(daemon);
    println!("{kills} kills, {} jobs", logs.len());
    verify(&scratch, &logs);
}

impl Shim {
    /// Call number `at` fails. With 0, none does.
    fn serve(&self, scratch: &Scratch, at: usize, errno: i32) -> Option<Daemon> {
        Daemon::try_start(self.command(scratch, &SERVE, at, errno).stderr(Stdio::null()))
    }

    /// Goes through writing, folding, compacting and deleting, and gives the calls that this took.
    fn survive(&self, at: usize, errno: i32) -> Vec<String> {
        let scratch = Scratch::embedded();
        let daemon = std::cell::RefCell::new(self.serve(&scratch, at, errno).unwrap_or_else(|| scratch.serve(&[])));
        let call = |method: Method, path: &str, body: &[u8]| {
            for _ in 0..100 {
                let mut daemon = daemon.borrow_mut();
                if let Some(reply) = attempt(daemon.request(method.clone(), path), body) {
                    return reply;
                }
                std::thread::sleep(Duration::from_millis(10));
                if daemon.process.try_wait().unwrap().is_some() {
                    *daemon = scratch.serve(&[]);
                }
            }
            panic!("{path} never worked again after error {errno} in call {at}");
        };
        let send = &|path: &str, body: &[u8]| call(Method::POST, path, body);
        let mut logs = Logs::from([stream(send, "stream", 2)]);
        upload(send, "doomed-early", 3 << 20);
        // These fill the small writes until they are folded, and then outweigh a file.
        logs.extend((0..4).map(|number| upload(send, &format!("small-{number}"), 7 << 19)));
        logs.extend((0..4).map(|number| upload(send, &format!("large-{number}"), 9 << 19)));
        eventually("compaction", || {
            let status = call(Method::GET, "status", b"");
            // The last logs add little that is new, and two of them are too few to be folded.
            let [files, pending] = ["segments", "pending_writes"].map(|name| status[name].as_u64().unwrap());
            matches!((files, pending), (1, 0..=2) | (2, 0)) || at > 0 && trace(&scratch).len() >= at
        });
        upload(send, "doomed-late", 0);
        delete(send, "doomed*");
        drop(daemon);
        verify(&scratch, &logs);
        trace(&scratch)
    }
}

fn trace(scratch: &Scratch) -> Vec<String> {
    let text = std::fs::read_to_string(scratch.path("trace")).unwrap_or_default();
    text.lines().filter(|line| !line.starts_with("reply") && !line.starts_with("marker")).map(str::to_owned).collect()
}

#[test]
fn an_error_in_any_read_write_sync_or_rename_loses_nothing() {
    let shim = Shim::build();
    let (calls, mut rng) = (shim.survive(0, EIO), fastrand::Rng::with_seed(8));
    let of_kind =
        |kind: &str| Vec::from_iter((1..).zip(&calls).filter(|(_, call)| call.starts_with(kind)).map(|(at, _)| at));
    let mut cases = Vec::new();
    for kind in ["read", "write", "sync", "rename", "truncate", "unlink"] {
        let mut places = of_kind(kind);
        assert!(!places.is_empty(), "no {kind} was seen");
        rng.shuffle(&mut places);
        let count = setting("WHYRED_FAULTS", 2);
        cases.extend(places.iter().take(count).map(|&at| (at, EIO)));
        cases.extend(
            places.iter().rev().take(count.min(50)).zip([ENOSPC, KILL].iter().cycle()).map(|(&at, &errno)| (at, errno)),
        );
    }
    std::thread::scope(|scope| {
        for share in cases.chunks(cases.len().div_ceil(5)) {
            let (shim, calls) = (&shim, &calls);
            scope.spawn(move || {
                for &(at, errno) in share {
                    let outcome = std::panic::catch_unwind(AssertUnwindSafe(|| shim.survive(at, errno)));
                    assert!(outcome.is_ok(), "that came of error {errno} in call {at}, near `{}`", calls[at - 1]);
                }
            });
        }
    });
    println!("{} calls, {} faults", calls.len(), cases.len());
}

#[test]
fn nothing_is_acknowledged_before_its_sync() {
    let (shim, scratch) = (Shim::build(), Scratch::embedded());
    let daemon = shim.serve(&scratch, 0, EIO).unwrap();
    let requests = [
        (Method::POST, "ingest?job=durable-0", bulky("large", 5 << 20)),
        (Method::POST, "ingest?job=durable-1", "small\n".to_owned()),
        (Method::POST, "streams/one?job=durable-2", "begun".to_owned()),
        (Method::POST, "/es/logs/_doc", json!({"message": "shipped", "job": "durable-3"}).to_string()),
        (Method::PUT, "saved/durable-4", json!({"query": "jam"}).to_string()),
        (Method::POST, "tokens", json!({"name": "durable-5", "scopes": ["read"]}).to_string()),
    ];
    requests
        .iter()
        .for_each(|(method, path, body)| assert!(daemon.call(method.clone(), path, body.clone()).0 < 300, "{path}"));
    let text = std::fs::read_to_string(scratch.path("trace")).unwrap();
    let lines: Vec<&str> = text.lines().collect();
    let before_replies: Vec<&[&str]> = lines.split(|line| line.starts_with("reply")).collect();
    assert_eq!(before_replies.len(), requests.len() + 1);
    let follow = |calls: &[&str], wanted: &[&str]| {
        let mut calls = calls.iter();
        wanted.iter().for_each(|step| assert!(calls.any(|call| call == step), "no {step} in its place in {wanted:?}"));
    };
    for (number, calls) in before_replies.iter().take(requests.len()).enumerate() {
        // The catalogue compresses records, so only a saved query and a token show their markers.
        let write = if number < 4 { "write /catalogue.db-wal".to_owned() } else { format!("marker {number}") };
        follow(calls, &[&write, "sync /catalogue.db-wal"]);
    }
    follow(
        before_replies[0],
        &[
            "write /segments/00000001.text",
            "sync /segments/00000001.text",
            "sync /segments",
            "write /catalogue.db-wal",
            "sync /catalogue.db-wal",
        ],
    );
}
