//! While uploads go on, searches, tails, alerts and `delete` agree with the same query on a store at rest.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Daemon, Scratch, eventually};

use crate::samples::{EXIT_1, job_log, list, strings};
use crate::stand_in::StandIn;

const COMPILER_ERROR: &str = "src/gear.c:22:9: error: 'teeth' undeclared (first use in this function)";
const OUTPUTS: [&str; 5] = [
    COMPILER_ERROR,
    "ld: gear.o: undefined reference to `spring'",
    "FAILED tests/test_gear.py::test_mesh - AssertionError: jam",
    "curl: (6) Could not resolve host: example.org",
    "all gears turn",
];
/// Terms on what a diagnosis says, and terms on every other kind of field.
const DIAGNOSED: &str =
    "class:compile class:test,link class:* signature:* test:*mesh error:teeth error:/resolve|spring/ is:known";
const OTHERS: &str = "is:failure is:success repo:acme/a workflow:CI branch:main base:main event:push runner:big pr:7 \
    sha:abc1234 attempt:1 job:*1 run:*2 matrix:mac matrix.os:linux label.team:drive exit:1 step:*make* duration:>7s \
    since:1d \"jam\" log:/gears?.turn/ saved:teeth";

type Names = BTreeSet<String>;

/// A job's name, the path that uploads it, and its log.
struct Upload(String, String, String);

fn random_jobs(rng: &mut fastrand::Rng, count: usize) -> Vec<Upload> {
    // An alert only counts the jobs that end after it was saved.
    let start = (jiff::Timestamp::now() + jiff::SignedDuration::from_mins(30)).strftime("%Y-%m-%dT%H:%M").to_string();
    let job = |number| {
        let (name, output) = (format!("job{number}"), OUTPUTS[rng.usize(..OUTPUTS.len())]);
        let ending = if output == OUTPUTS[4] { "" } else { EXIT_1 };
        let mut path = format!("ingest?job={name}&run={number}&repo=acme/{}", rng.char('a'..='b'));
        let fields = "workflow=CI branch=main base=main event=push runner=big pr=7 sha=abc1234 label.team=drive";
        fields.split(' ').filter(|_| number == 0 || rng.bool()).for_each(|field| path += &format!("&{field}"));
        path += ["&matrix.os=linux", "&matrix.os=mac"][rng.usize(..2)];
        let log = job_log(&start, &name, &format!("{output}\n{ending}"));
        Upload(name, path, log)
    };
    (0..count).map(job).collect()
}

fn random_query(rng: &mut fastrand::Rng) -> String {
    let mut term = |terms: &str| {
        let term = rng.choice(Vec::from_iter(terms.split_whitespace())).unwrap();
        if rng.bool() { format!("NOT {term}") } else { term.to_owned() }
    };
    let (diagnosed, one, other) = (term(DIAGNOSED), term(OTHERS), term(OTHERS));
    match rng.u8(..4) {
        0 => format!("{diagnosed} {one}"),
        1 => format!("({diagnosed} OR {one}) {other}"),
        2 => format!("NOT ({diagnosed} OR {one})"),
        _ => format!("({diagnosed} {one}) OR ({one} {other})"),
    }
}

fn with_query(route: &str, query: &str) -> String {
    format!("{route}?strict=true&{}", serde_urlencoded::to_string([("q", query)]).unwrap())
}

fn search(daemon: &Daemon, query: &str) -> Names {
    let reply = daemon.get(&(with_query("search", query) + "&limit=10000&max_matches=0"));
    assert_eq!(reply["partial"], false, "{query}: {}", reply["warnings"]);
    strings(&reply["hits"], "job").into_iter().map(str::to_owned).collect()
}

/// The names of the jobs that a tail has told of so far.
fn follow(daemon: &Daemon, query: &str) -> Arc<Mutex<Vec<String>>> {
    let events = BufReader::new(daemon.request(Method::GET, &with_query("tail", query)).send().unwrap()).lines();
    let hits =
        events.map_while(Result::ok).filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data:")?).ok());
    let names = Arc::<Mutex<Vec<String>>>::default();
    let shared = names.clone();
    std::thread::spawn(move || {
        hits.for_each(|hit| shared.lock().unwrap().push(hit["job"].as_str().unwrap().to_owned()))
    });
    names
}

/// Four senders upload the jobs, while `meanwhile` is called over and over with the names that are acknowledged.
fn upload_while(daemon: &Daemon, jobs: &[Upload], mut meanwhile: impl FnMut(Names)) {
    let (next, acknowledged) = (AtomicUsize::new(0), Mutex::new(Names::new()));
    let send = || {
        while let Some(Upload(name, path, log)) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
            daemon.post(path, log.clone());
            acknowledged.lock().unwrap().insert(name.clone());
        }
    };
    std::thread::scope(|scope| {
        let senders = [(); 4].map(|()| scope.spawn(send));
        while !senders.iter().all(|sender| sender.is_finished()) {
            let names = acknowledged.lock().unwrap().clone();
            meanwhile(names);
        }
    });
}

fn serve_with_known_issue(scratch: &Scratch, config: &str) -> Daemon {
    let daemon = scratch.serve_with(&format!("{config}\n[search]\ntimeout = '5m'"));
    let saved = json!({"query": "error:teeth", "issue": "https://example.org/1"});
    assert!(daemon.call(Method::PUT, "saved/teeth", saved.to_string()).0 < 300);
    daemon
}

#[test]
fn random_queries_give_under_load_what_they_give_at_rest() {
    let mut rng = fastrand::Rng::with_seed(std::env::var("WHYRED_SEED").map_or(13, |seed| seed.parse().unwrap()));
    let jobs = random_jobs(&mut rng, 160);
    let queries = Vec::from_iter((0..60).map(|_| random_query(&mut rng)));

    let receiver = StandIn::start(Vec::<Value>::new(), |notices, asked| {
        notices.push(serde_json::from_str(&asked.body).unwrap());
        StatusCode::OK.into_response()
    });
    let scratch = Scratch::default();
    let daemon = serve_with_known_issue(
        &scratch,
        &format!("[[webhooks]]\nname = 'team'\nurl = '{}'\nsecret = 'sample'", receiver.url),
    );
    let (followed, alerted) = (&queries[..10], &queries[10..20]);
    let tails = Vec::from_iter(followed.iter().map(|query| follow(&daemon, query)));
    for (number, query) in alerted.iter().enumerate() {
        let saved = json!({"query": query, "alert": {"webhooks": ["team"], "cooldown": "0s"}});
        assert!(daemon.call(Method::PUT, &format!("saved/alert{number}"), saved.to_string()).0 < 300);
    }
    let (mut searches, mut turns) = (Vec::new(), queries.iter().cycle());
    upload_while(&daemon, &jobs, |acknowledged| {
        let query = turns.next().unwrap();
        searches.push((query, acknowledged, search(&daemon, query)));
    });

    let at_rest = |query: &str| search(&daemon, query);
    assert!(!searches.is_empty());
    for (query, acknowledged, found) in searches {
        let expected = at_rest(query);
        assert_eq!(Vec::from_iter(found.difference(&expected)), [""; 0], "false hits of {query}");
        assert_eq!(Vec::from_iter((&expected & &acknowledged).difference(&found)), [""; 0], "missed by {query}");
    }
    for (query, told) in followed.iter().zip(tails) {
        let expected = Vec::from_iter(at_rest(query));
        eventually(query, || told.lock().unwrap().len() >= expected.len());
        let mut told = told.lock().unwrap().clone();
        told.sort();
        assert_eq!(told, expected, "the tail of {query}");
    }
    for (number, query) in alerted.iter().enumerate() {
        let (expected, name) = (at_rest(query), format!("alert{number}"));
        let notices =
            || Vec::from_iter(receiver.state().iter().filter(|notice| notice["saved"]["name"] == name).cloned());
        let count = || notices().iter().map(|notice| notice["count"].as_u64().unwrap() as usize).sum::<usize>();
        eventually(query, || count() >= expected.len());
        assert_eq!(count(), expected.len(), "the alert on {query}");
        let is_expected = |job: &Value| expected.contains(job["job"].as_str().unwrap());
        assert!(notices().iter().all(|notice| list(&notice["jobs"]).iter().all(is_expected)), "{query}");
    }

    // These few queries leave some jobs, so that a wrong deletion shows.
    let is_narrow = |query: &&String| (1..jobs.len() / 5).contains(&at_rest(query).len());
    let deleted = Vec::from_iter(queries.iter().filter(is_narrow).take(4));
    let survivors = deleted.iter().fold(at_rest(""), |left, query| &left - &at_rest(query));
    let other = Scratch::default();
    let daemon = serve_with_known_issue(&other, "");
    let delete = |query: &&String| {
        let (status, reply) = daemon.call(Method::POST, "delete", json!({"q": query}).to_string());
        // While no job has a label or an axis, its negation is refused.
        assert!(status == 200 || reply["detail"].as_str().unwrap().contains("holds for all"), "{query}: {reply}");
    };
    upload_while(&daemon, &jobs, |_| deleted.iter().for_each(delete));
    deleted.iter().for_each(delete);
    assert_eq!((deleted.len(), search(&daemon, "")), (4, survivors));
}

#[test]
fn no_job_is_deleted_or_lost_for_a_diagnosis_that_it_does_not_have_yet() {
    let scratch = Scratch::default();
    let daemon = serve_with_known_issue(&scratch, "");
    let job = |number| {
        Upload(
            format!("job{number}"),
            format!("ingest?job=job{number}&conclusion=failure"),
            format!("{number}\n{COMPILER_ERROR}\n"),
        )
    };
    let jobs = Vec::from_iter((0..200).map(job));
    let told = follow(&daemon, "class:compile");
    upload_while(&daemon, &jobs, |_| {
        assert_eq!(daemon.post("delete", json!({"q": "is:failure -class:compile"}).to_string())["deleted"], 0);
    });
    assert_eq!(search(&daemon, "class:compile").len(), 200);
    eventually("the tail has every job", || told.lock().unwrap().len() == 200);
}

#[test]
fn a_tail_tells_of_a_job_that_comes_to_match_through_another() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    let upload = |attempt: u32, output: &str| {
        let log = job_log(&format!("2026-03-03T14:0{attempt}"), "build", output);
        daemon.post(&format!("ingest?repo=acme/a&run=1&sha=abc1234&attempt={attempt}"), log);
    };
    // The first error is noise, which only shows once a passing job prints it too.
    upload(1, &format!("{COMPILER_ERROR}\n{}\n{EXIT_1}", OUTPUTS[3]));
    assert_eq!(search(&daemon, "class:compile").len(), 1);
    let tails = ["is:flaky", "class:network"].map(|query| follow(&daemon, query));
    upload(2, COMPILER_ERROR);
    tails.iter().for_each(|told| eventually("the first attempt is told of", || told.lock().unwrap().len() == 1));
}

#[test]
fn a_tail_that_runs_out_of_time_comes_back_to_the_rest() {
    let scratch = Scratch::default();
    (0..20).for_each(|number| _ = scratch.write(&format!("logs/{number}.log"), format!("gear {number} jams\n")));
    let daemon = scratch.serve_with("[search]\ntimeout = '1ns'");
    let events = daemon.request(Method::GET, "tail?q=jams").send().unwrap();
    let (sender, hits) = std::sync::mpsc::channel();
    let lines = BufReader::new(events).lines().map_while(Result::ok);
    std::thread::spawn(move || lines.filter(|line| line.starts_with("data:")).try_for_each(|line| sender.send(line)));
    scratch.run(&["ingest", "logs"]).expect(0);
    let mut count = 0;
    eventually("the tail has every job", || {
        count += hits.try_iter().count();
        count == 20
    });
}
