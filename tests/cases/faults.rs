//! The library that makes a process's file calls fail, and what whyred does while reads or writes keep failing.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::{Daemon, Ran, Scratch, eventually};

use crate::old_stores::HIDDEN_LOGS;
use crate::samples::{long_log, noise};

pub(crate) const EIO: i32 = 5;
pub(crate) const ENOSPC: i32 = 28;
pub(crate) const KILL: i32 = 0;
const STALL: i32 = -1;
pub(crate) const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];
/// While this file is in the scratch folder, a lasting fault goes on.
const FAULT_FLAG: &str = "fault";

/// `tests/fixtures/faults.c`, compiled.
pub(crate) struct Shim(Scratch);

impl Shim {
    pub(crate) fn build() -> Self {
        let home = Scratch::embedded();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/faults.c");
        let mut compiler = Command::new("cc");
        compiler
            .args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", source, "-ldl", "-o"])
            .arg(home.path("faults.so"));
        assert!(compiler.status().unwrap().success());
        Self(home)
    }

    /// A command in which call number `at` on the data folder fails. With 0, none does.
    pub(crate) fn command(&self, scratch: &Scratch, arguments: &[&str], at: usize, errno: i32) -> Command {
        let mut command = scratch.command(arguments);
        command.env("LD_PRELOAD", self.0.path("faults.so")).env("FAULT_FOLDER", scratch.path("data"));
        command
            .env("FAULT_TRACE", scratch.path("trace"))
            .env("FAULT_AT", at.to_string())
            .env("FAULT_ERRNO", errno.to_string());
        command
    }

    /// A command in which every call of one kind below `folder` fails, until the flag is removed.
    fn with_lasting_fault(
        &self,
        scratch: &Scratch,
        arguments: &[&str],
        kind: &str,
        folder: &str,
        errno: i32,
    ) -> Command {
        let mut command = self.command(scratch.write(FAULT_FLAG, ""), arguments, 0, errno);
        command
            .env("FAULT_FOLDER", scratch.path(folder))
            .env("FAULT_KIND", kind)
            .env("FAULT_WHILE", scratch.path(FAULT_FLAG));
        command
    }
}

/// A daemon that cannot read its segment files, with a failed job in one.
fn daemon_with_unreadable_job(scratch: &Scratch, errno: i32) -> (Daemon, String) {
    scratch.write("whyred.toml", "[search]\ntimeout = '2s'");
    let (shim, arguments) = (Shim::build(), [&SERVE[..], &["--config", "whyred.toml"]].concat());
    let mut command = shim.with_lasting_fault(scratch, &arguments, "read", "data/segments/00000001.text", errno);
    let daemon = Daemon::start(command.stderr(Stdio::null()));
    let log = long_log("gear", 5 << 20) + "src/gear.c:22:9: error: 'teeth' undeclared\n";
    let id = daemon.post("ingest?job=build&run=1&conclusion=failure", log)["files"][0]["jobs"][0]["id"].take();
    (daemon, id.as_str().unwrap().to_owned())
}

fn is_diagnosed_after_the_fault(scratch: &Scratch, daemon: &Daemon) {
    fs::remove_file(scratch.path(FAULT_FLAG)).unwrap();
    eventually("the diagnosis", || daemon.get("search?q=class:compile")["total"] == 1);
    assert_eq!(daemon.get("search?q=class:compile")["partial"], false);
}

#[test]
fn a_job_that_cannot_be_read_is_not_judged_until_it_can() {
    let scratch = Scratch::embedded();
    let (daemon, id) = daemon_with_unreadable_job(&scratch, EIO);
    daemon.post("ingest?job=other&run=2&conclusion=failure", "ld: undefined reference to `spring'\n");
    let reply = daemon.get("search?q=is:failure+-class:compile");
    assert_eq!(
        (&reply["total"], &reply["hits"][0]["job"], &reply["partial"]),
        (&json!(1), &json!("other"), &json!(true))
    );
    assert!(reply["warnings"].to_string().contains("1 job could not be diagnosed yet"), "{reply}");
    for path in [format!("jobs/{id}"), "runs/1/explain".to_owned()] {
        assert_eq!(daemon.call(Method::GET, &path, "").0, 503, "{path}");
    }
    assert_eq!(daemon.get("runs/2/explain")["runs"][0]["failures"][0]["class"], "link");
    assert_eq!(daemon.call(Method::POST, "delete", json!({"q": "job:build -class:compile"}).to_string()).0, 503);
    scratch
        .run(&["delete", "--yes", "job:build -class:compile"])
        .expect(2)
        .complains(&["nothing was deleted", "Input/output"]);
    is_diagnosed_after_the_fault(&scratch, &daemon);
}

#[test]
fn requests_that_wait_for_diagnoses_hold_up_no_other_and_end_by_their_deadline() {
    let scratch = Scratch::embedded();
    let (daemon, id) = daemon_with_unreadable_job(&scratch, STALL);
    // The limit only keeps a failing test from hanging, since the diagnosis never ends.
    let get = |path: &str| daemon.request(Method::GET, path).timeout(Duration::from_secs(120)).send().unwrap();
    std::thread::scope(|scope| {
        let waiting = [(); 40].map(|()| scope.spawn(|| get(&format!("jobs/{id}")).status()));
        assert_eq!(get("search?q=job:build").json::<Value>().unwrap()["total"], 1);
        let late: Value = get("search?q=class:compile").json().unwrap();
        assert!(late["partial"] == true && late["took_ms"].as_f64() > Some(1000.0), "{late}");
        waiting.into_iter().for_each(|request| assert_eq!(request.join().unwrap(), 503));
    });
    is_diagnosed_after_the_fault(&scratch, &daemon);
}

#[test]
fn a_search_does_not_wait_while_an_index_is_rebuilt() {
    let scratch = Scratch::embedded();
    scratch.ingest(long_log("gear", 5 << 20) + "the spring snapped\n", &["--job", "large"]);
    scratch.write("whyred.toml", "[search]\ntimeout = '60s'");
    let index = "data/segments/00000001.index";
    fs::remove_dir_all(scratch.path(index)).unwrap();
    let (shim, arguments) = (Shim::build(), [&SERVE[..], &["--config", "whyred.toml"]].concat());
    let daemon = Daemon::start(&mut shim.with_lasting_fault(&scratch, &arguments, "write", index, STALL));
    // The limit only keeps a failing test from hanging, since the rebuilding cannot end yet.
    let reply = daemon.request(Method::GET, "search?q=snapped").timeout(Duration::from_secs(120)).send().unwrap();
    let scanned: Value = reply.json().unwrap();
    assert!(scanned["partial"] == false && scanned["total"] == 1, "{scanned}");
    assert!(!scratch.path(index).join("checksum").exists());
    fs::remove_file(scratch.path(FAULT_FLAG)).unwrap();
    eventually("the index", || scratch.path(index).join("checksum").exists());
    eventually("the whole answer", || daemon.get("search?q=snapped")["total"] == 1);
}

#[test]
fn a_read_of_the_catalogue_that_fails_once_keeps_no_job_from_being_migrated_or_indexed() {
    let shim = Shim::build();
    let format_1 = fs::read(format!("{HIDDEN_LOGS}/catalogue.db")).unwrap();
    let migrated = Scratch::embedded();
    migrated.write("data/catalogue.db", &format_1).run(&["status"]).expect(0);
    // A catalogue that stands alone in its folder has its job index built by the next command.
    for catalogue in [fs::read(migrated.path("data/catalogue.db")).unwrap(), format_1] {
        let opened_with_error_at = |at| {
            let scratch = Scratch::embedded();
            scratch.write("data/catalogue.db", &catalogue);
            let ran = Ran::of(shim.command(&scratch, &["search", "job:twice"], at, EIO).spawn().unwrap());
            assert!(!ran.stderr.contains("damaged"), "call {at}: {}", ran.stderr);
            scratch
        };
        let trace = fs::read_to_string(opened_with_error_at(0).path("trace")).unwrap();
        let reads: Vec<_> = (1..).zip(trace.lines()).filter(|&(_, call)| call == "read /catalogue.db").collect();
        assert!(reads.len() > 5);
        for (at, _) in reads {
            let reply = opened_with_error_at(at).search("job:twice");
            assert!(reply["total"] == 2 && reply["partial"] == false, "call {at}: {reply}");
        }
    }
}

#[test]
fn delete_needs_no_room_in_the_temporary_folder() {
    let scratch = Scratch::embedded();
    scratch.ingest(long_log("kept", 5 << 20), &["--job", "kept"]);
    scratch.ingest("doomed\n", &["--job", "doomed"]);
    // SQLite only writes its copy of the catalogue to a file once that is larger than its cache.
    let daemon = scratch.serve(&[]);
    for number in 0..6 {
        daemon.post("workflows", json!({format!("{number}.yml"): hex::encode(noise(7 << 19))}).to_string());
    }
    drop(daemon);
    scratch.write("temporary/.keep", "");
    let shim = Shim::build();
    let mut delete =
        shim.with_lasting_fault(&scratch, &["delete", "--yes", "job:doomed"], "write", "temporary", ENOSPC);
    Ran::of(delete.env("TMPDIR", scratch.path("temporary")).spawn().unwrap()).expect(0);
    assert!(scratch.path("data/segments/00000001.index/checksum").exists());
}

#[test]
fn a_restore_that_is_killed_at_any_step_can_be_run_again() {
    let (shim, source) = (Shim::build(), Scratch::embedded());
    source.ingest(long_log("gear", 5 << 20), &["--job", "large"]);
    source.ingest("error: the gears jam\n", &["--job", "small", "--conclusion", "failure"]);
    source.run(&["backup", "copy"]).expect(0);
    let backup = source.path("copy");
    let restore = ["restore", backup.to_str().unwrap()];
    let killed_at = |at| {
        let scratch = Scratch::embedded();
        let status = Ran::of(shim.command(&scratch, &restore, at, KILL).spawn().unwrap()).status;
        (scratch, status)
    };
    let trace = fs::read_to_string(killed_at(0).0.path("trace")).unwrap();
    let calls = trace.lines().filter(|line| !line.starts_with("marker")).count();
    for at in (1..calls).step_by(calls / 6).chain(calls - 5..=calls) {
        let (scratch, status) = killed_at(at);
        if status != 0 {
            scratch.run(&["status"]).expect(if scratch.path("data/restore.unfinished").exists() { 2 } else { 0 });
            scratch.run(&restore).expect(0).prints(&["no damage"]);
        }
        scratch.expect_totals(&[("", 2), ("error:jam", 1)]);
        scratch.run(&restore).expect(2).complains(&["already holds a store"]);
    }
    // A store that was used after such a kill is no longer the restore's to report on, or to replace.
    let scratch = Scratch::embedded();
    let mut killed_at_last_step = shim.with_lasting_fault(&scratch, &restore, "unlink", "data/restore.ending", KILL);
    assert_ne!(Ran::of(killed_at_last_step.spawn().unwrap()).status, 0);
    scratch.ingest("later\n", &["--job", "later"]);
    scratch.run(&restore).expect(2).complains(&["already holds a store"]);
    scratch.expect_totals(&[("", 3)]);
}
