//! A real full disk: a small tmpfs, in a mount namespace of the daemon's own.

use std::io::Write;
use std::process::Stdio;

use reqwest::Method;
use serde_json::json;
use whyred_tests::{Daemon, Scratch, eventually};

use crate::samples::*;
use crate::traces::bulky;

fn serve_on_small_disk(scratch: &Scratch, config: &str) -> Daemon {
    scratch.write("whyred.toml", config).write("data/covered", "");
    let mount = r#"mount -t tmpfs -o size=16m none "$WHYRED_DATA" && exec "$0" "$@""#;
    let arguments = ["serve", "--listen", "127.0.0.1:0", "--config", "whyred.toml"];
    Daemon::start(scratch.wrapped(&["unshare", "-rm", "sh", "-c", mount], &arguments).stderr(Stdio::null()))
}

/// A log that takes about 300 kB to store.
fn upload(daemon: &Daemon, number: u64, time: &str) -> u16 {
    let mut rng = fastrand::Rng::with_seed(number);
    let noise: String = (0..12_000).map(|_| format!("{:032x}\n", rng.u128(..))).collect();
    let body = gzipped(bulky(&format!("{noise}error: gear {number} jammed"), 2 << 20));
    daemon.call(Method::POST, &format!("ingest?job=gear-{number}&run={number}&conclusion=failure&time={time}"), body).0
}

/// Returns a path that leads into the daemon's own mount namespace.
fn path_for(daemon: &Daemon, scratch: &Scratch, name: &str) -> String {
    format!("/proc/{}/root{}", daemon.process.id(), scratch.path(name).display())
}

/// Waits until upkeep has no more space to give back. Its last step in a quiet store empties the write-ahead log.
fn wait_for_upkeep(scratch: &Scratch, daemon: &Daemon) {
    let log = path_for(daemon, scratch, "data/catalogue.db-wal");
    eventually("upkeep", || std::fs::metadata(&log).unwrap().len() == 0);
}

/// As another program would.
fn fill_to_the_last_byte(scratch: &Scratch, daemon: &Daemon) -> String {
    let path = path_for(daemon, scratch, "data/other");
    let mut file = std::fs::File::options().create(true).append(true).open(&path).unwrap();
    while file.write_all(&[0; 4096]).is_ok() {}
    path
}

fn expect_reads_but_no_writes(daemon: &Daemon, jobs: u64) {
    for path in ["ingest?job=more", "streams/more", "/es/logs/_doc"] {
        let refusal = daemon
            .request(Method::POST, path)
            .body(json!({"message": hex::encode(noise(400_000))}).to_string())
            .send()
            .unwrap();
        assert_eq!((refusal.status().as_u16(), refusal.headers().contains_key("retry-after")), (503, true), "{path}");
        assert!(refusal.text().unwrap().contains("the disk is full"), "{path}");
    }
    assert_eq!(daemon.get("search?q=jammed")["total"], jobs);
    assert_eq!(list(&daemon.get("runs/2/explain")["runs"]).len(), 1);
    daemon.get("/readyz");
}

#[test]
#[ignore = "needs leave to mount a tmpfs"]
fn a_store_that_fills_its_disk_serves_reads_and_can_still_delete() {
    let scratch = Scratch::embedded();
    let daemon = serve_on_small_disk(&scratch, "");
    // Folding goes on meanwhile and wins a little room back, so one refusal does not show that the disk stays full.
    let is_taken = |number| {
        let status = (0..3).map(|_| upload(&daemon, number, "2026-03-03")).find(|&status| status != 503);
        status.inspect(|&status| assert_eq!(status, 200)).is_some()
    };
    let jobs = (0..60).take_while(|&number| is_taken(number)).count() as u64;
    assert!((10..60).contains(&jobs), "{jobs}");
    assert_eq!(daemon.get("search?q=jammed")["total"], jobs);
    let deleted =
        daemon.post("delete", json!({"q": "job:gear-1*,gear-3*,gear-5*"}).to_string())["deleted"].as_u64().unwrap();
    assert_eq!(upload(&daemon, jobs, "2026-03-03"), 200);
    assert_eq!(daemon.get("search?q=jammed")["total"], jobs + 1 - deleted);
    assert_eq!(daemon.post("check", "")["damage"], json!([]));
}

#[test]
#[ignore = "needs leave to mount a tmpfs"]
fn a_disk_that_another_program_fills_is_recovered_from_by_itself_or_by_deleting() {
    let scratch = Scratch::embedded();
    let daemon = serve_on_small_disk(&scratch, "");
    (0..14).for_each(|number| assert_eq!(upload(&daemon, number, "2026-03-03"), 200));
    eventually("folding", || daemon.get("status")["pending_writes"].as_u64().unwrap() <= 1);
    wait_for_upkeep(&scratch, &daemon);
    let filler = fill_to_the_last_byte(&scratch, &daemon);
    expect_reads_but_no_writes(&daemon, 14);
    std::fs::remove_file(filler).unwrap();
    assert_eq!(upload(&daemon, 14, "2026-03-03"), 200);

    wait_for_upkeep(&scratch, &daemon);
    fill_to_the_last_byte(&scratch, &daemon);
    expect_reads_but_no_writes(&daemon, 15);
    assert_eq!(daemon.get("status")["disk_full"], true);
    assert_eq!(daemon.post("delete", json!({"q": "-job:gear-2"}).to_string())["deleted"], 14);
    assert_eq!(upload(&daemon, 15, "2026-03-03"), 200);
    assert_eq!(daemon.get("search?q=jammed")["total"], 2);
    assert_eq!(daemon.post("check", "")["damage"], json!([]));
}

#[test]
#[ignore = "needs leave to mount a tmpfs"]
fn retention_frees_a_full_disk() {
    let scratch = Scratch::embedded();
    let daemon = serve_on_small_disk(&scratch, "[retention]\nmax_age = '20s'\ninterval = '1s'");
    let now = jiff::Timestamp::now().to_string();
    (0..12).for_each(|number| assert_eq!(upload(&daemon, number, &now), 200));
    fill_to_the_last_byte(&scratch, &daemon);
    eventually("expiry", || daemon.get("status")["jobs"] == 0);
    eventually("room", || upload(&daemon, 12, "2100-01-01") == 200);
}
