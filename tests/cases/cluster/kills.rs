//! A writer is killed after each request of a write, and halfway through each.

use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::engines::Cluster;
use whyred_tests::{Daemon, Scratch, eventually};

use super::proxy::{Cut, Proxy, Trouble};
use crate::samples::{EXIT_1, job_log};
use crate::traces::{bulky, files_with};

/// With this timeout, a write counts as abandoned after 24 seconds.
const SETTINGS: &str = "timeout = '5s'\nshards = 2";
const REPORT: &str = r#"<testsuite><testcase name="meshes"><failure message="no teeth"/></testcase></testsuite>"#;

struct Trial {
    cluster: Arc<Cluster>,
    proxy: Proxy,
    /// Its commands reach OpenSearch through the proxy.
    victim: Scratch,
    survivor: Scratch,
}

impl Trial {
    fn new() -> Self {
        let cluster = Arc::new(Cluster::default());
        let proxy = Proxy::start(&cluster.opensearch[0]);
        let victim = Scratch::on(&cluster, &format!("opensearch = '{}'\n{SETTINGS}", proxy.url));
        let survivor = Scratch::on(&cluster, SETTINGS);
        survivor.run(&["status"]).expect(0);
        Self { cluster, proxy, victim, survivor }
    }

    /// Calls `write` with each cut and a number of its own, until a write has ended before its cut. Returns the numbers.
    fn at_each_cut(&self, mut write: impl FnMut(Cut, usize) -> bool) -> std::ops::Range<usize> {
        let cuts = (1..).flat_map(|writes| [true, false].map(|halves_last| Cut { writes, halves_last }));
        let kills = cuts.enumerate().take_while(|&(number, cut)| write(cut, number)).count();
        assert!(kills >= 6, "only {kills} kills");
        0..kills + 1
    }

    fn kill(&self, cut: Cut, arguments: &str) -> bool {
        self.proxy.kill_after(cut, self.victim.command(&Vec::from_iter(arguments.split(' '))))
    }

    /// Waits until a daemon has finished all that was left half done.
    fn await_repair(&self) {
        let unfinished = json!({"terms": {"kind": ["intent", "writing"]}});
        eventually("all writes are finished", || self.cluster.count("catalogue", unfinished.clone()) == 0);
        self.survivor.run(&["check"]).expect(0);
    }
}

fn total(daemon: &Daemon, query: &str) -> u64 {
    let reply = daemon.post("search", json!({"q": query, "strict": true}).to_string());
    assert_eq!(reply["partial"], false, "{reply}");
    reply["total"].as_u64().unwrap()
}

#[test]
#[ignore = "needs the engines"]
fn a_killed_write_that_joins_two_jobs_loses_and_doubles_nothing() {
    let trial = Trial::new();
    let daemon = trial.survivor.serve(&[]);
    let mut abandoned = Vec::new();
    for (offset, is_resent) in [(0, true), (30, false)] {
        trial.at_each_cut(|cut, number| {
            // The report has only a name and the log only its first line. The log under that name shows them to be one job.
            let run = offset + number;
            let log = job_log(&format!("2026-03-03T14:{run:02}"), "unit", &format!("output {run}.\n{EXIT_1}"));
            daemon.post(&format!("ingest?repo=acme/gears&run={run}&job=unit"), REPORT);
            daemon.post("ingest", log.clone());
            trial.victim.write("named.log", &log);
            let is_killed = trial.kill(cut, &format!("ingest named.log --repo acme/gears --run {run} --job unit"));
            assert!(total(&daemon, &format!("run:{run} test:meshes")) >= 1, "{cut:?}");
            assert!(total(&daemon, &format!("\"output {run}.\"")) >= 1, "{cut:?}");
            if is_resent {
                trial.survivor.write("named.log", &log);
                let resend = format!("ingest named.log --repo acme/gears --run {run} --job unit");
                trial.survivor.run(&Vec::from_iter(resend.split(' '))).expect(0);
                for query in [
                    format!("run:{run} test:meshes"),
                    format!("\"output {run}.\""),
                    format!("run:{run} \"output {run}.\""),
                ] {
                    assert_eq!(total(&daemon, &query), 1, "{query} after {cut:?}");
                }
            } else {
                abandoned.push(run);
            }
            is_killed
        });
    }
    trial.await_repair();
    for run in abandoned {
        assert_eq!(
            [format!("run:{run} test:meshes"), format!("\"output {run}.\"")].map(|query| total(&daemon, &query)),
            [1, 1],
            "{run}"
        );
    }
}

#[test]
#[ignore = "needs the engines"]
fn a_killed_upload_is_whole_or_absent_and_the_facts_of_its_run_reach_all_jobs() {
    let trial = Trial::new();
    let daemon = trial.survivor.serve(&[]);
    let log = |number| bulky(&format!("gear {number}."), if number % 2 == 0 { 5 << 20 } else { 0 });
    let numbers = trial.at_each_cut(|cut, number| {
        for job in [1, 2] {
            let facts = json!({"id": 10 * number + job, "run_id": 100 + number, "run_url": "", "name": format!("job-{job}"), "conclusion": "success"});
            daemon.post("ingest", facts.to_string());
        }
        let run = json!({"id": 100 + number, "run_number": number, "head_branch": format!("told-{number}")});
        trial.victim.write("run.json", run.to_string()).write("gear.log", log(number));
        trial.kill(cut, "ingest run.json gear.log")
    });
    trial.await_repair();
    for number in numbers {
        assert_ne!(total(&daemon, &format!("branch:told-{number}")), 1);
        let was_stored = total(&daemon, &format!("\"gear {number}.\""));
        assert_eq!(daemon.post("ingest", log(number))["unchanged"], was_stored);
        assert!(trial.survivor.raw_log(&trial.survivor.hit(&format!("\"gear {number}.\""))) == log(number).as_bytes());
    }
}

#[test]
#[ignore = "needs the engines"]
fn a_batch_that_a_killed_daemon_took_in_part_is_not_doubled_when_it_is_sent_again() {
    let trial = Trial::new();
    let daemon = trial.survivor.serve(&[]);
    let batch = |number: usize| {
        let document = |job| {
            format!(
                "{}\n{}\n",
                json!({"create": {"_id": format!("{job}-{number}")}}),
                json!({"repo": "acme/gears", "run": 7, "job": job, "message": format!("line {number}")})
            )
        };
        ["left", "right"].map(document).concat()
    };
    let send = |daemon: &Daemon, number| daemon.request(Method::POST, "/es/_bulk").body(batch(number)).send();
    let numbers = trial.at_each_cut(|cut, number| {
        *trial.proxy.trouble() = Trouble::default();
        let mut victim = trial.victim.serve(&[]);
        trial.proxy.trouble().cut = Some(cut);
        let request = victim.request(Method::POST, "/es/_bulk").body(batch(number));
        let sending = std::thread::spawn(|| request.send());
        eventually("the cut or the reply", || trial.proxy.trouble().is_cut || sending.is_finished());
        victim.process.kill().and(victim.process.wait()).unwrap();
        let is_acknowledged = sending.join().unwrap().is_ok_and(|reply| reply.status().is_success());
        if !is_acknowledged {
            assert!(send(&daemon, number).unwrap().json::<Value>().unwrap()["items"].is_array());
        }
        !is_acknowledged
    });
    let expected = String::from_iter(numbers.map(|number| format!("line {number}\n")));
    for job in ["job:left", "job:right"] {
        assert_eq!(String::from_utf8(trial.survivor.raw_log(&trial.survivor.hit(job))).unwrap(), expected);
    }
    trial.await_repair();
}

#[test]
#[ignore = "needs the engines"]
fn a_killed_deletion_spares_the_other_jobs_and_is_finished_by_the_next() {
    let trial = Trial::new();
    let numbers = trial.at_each_cut(|cut, number| {
        // The two jobs share a segment, which the purge rewrites.
        trial
            .survivor
            .write("logs/doomed.log", format!("doomed {number}\n"))
            .write("logs/spared.log", format!("spared {number}\n"));
        trial.survivor.run(&["ingest", "logs"]).expect(0);
        trial.kill(cut, &format!("delete --yes log:/^doomed.{number}$/"))
    });
    let sweeper = Scratch::on(&trial.cluster, &format!("{SETTINGS}\nsweep_interval = '5s'"));
    let daemon = sweeper.serve(&[]);
    assert_eq!(total(&daemon, "spared"), numbers.len() as u64);
    trial.await_repair();
    daemon.post("ingest", "doomed at last\n");
    daemon.post("delete", json!({"q": "log:doomed"}).to_string());
    assert_eq!([total(&daemon, "log:spared"), total(&daemon, "")], [numbers.len() as u64; 2]);
    // A killed purge can leave an object that it never announced, which only a sweep finds.
    eventually("no trace is left", || files_with(&trial.survivor, "doomed").is_empty());
}
