//! The job index of a data folder follows its catalogue, whatever happens to the index's files.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use whyred_tests::{Daemon, Scratch, files_below};

use crate::traces::files_with;

const INDEX: &str = "data/jobs.index";

fn upload(daemon: &Daemon, job: &str, branch: &str) {
    daemon.post(&format!("ingest?repo=acme/app&job={job}&branch={branch}"), format!("{job} has run\n"));
}

fn delete(daemon: &Daemon, query: &str) -> u64 {
    daemon.post("delete", json!({"q": query}).to_string())["deleted"].as_u64().unwrap()
}

fn copy(scratch: &Scratch, from: &str, to: &str) {
    _ = fs::remove_dir_all(scratch.path(to));
    assert!(Command::new("cp").arg("-a").args([scratch.path(from), scratch.path(to)]).status().unwrap().success());
}

#[test]
fn a_kill_between_the_commits_of_the_catalogue_and_the_index_loses_nothing() {
    let scratch = Scratch::embedded();
    scratch.ingest("first has run\n", &["--repo", "acme/app", "--job", "first", "--branch", "mian"]);
    copy(&scratch, INDEX, "earlier-index");
    let daemon = scratch.serve(&[]);
    upload(&daemon, "first", "main");
    upload(&daemon, "second", "main");
    drop(daemon);
    // The daemon may have had time to commit the index, so that commit is undone.
    copy(&scratch, "earlier-index", INDEX);
    scratch.expect_totals(&[("branch:main", 2), ("branch:mian", 0), ("job:second has run", 1)]);
    scratch.run(&["check"]).expect(0);
}

#[test]
fn an_index_that_is_lost_damaged_or_outdated_changes_no_answer() {
    let scratch = Scratch::embedded();
    for job in ["kept", "deleted"] {
        scratch.ingest(format!("{job} has run\n"), &["--job", job, "--branch", "main"]);
    }
    copy(&scratch, INDEX, "earlier-index");
    scratch.run(&["delete", "--yes", "job:deleted"]).expect(0);
    let expect_whole = || {
        scratch.expect_totals(&[("branch:main", 1), ("job:kept", 1), ("job:deleted", 0)]);
        scratch.run(&["check"]).expect(0);
    };
    copy(&scratch, "earlier-index", INDEX);
    expect_whole();
    fs::remove_dir_all(scratch.path(INDEX)).unwrap();
    expect_whole();

    scratch.run(&["reindex"]).expect(0);
    copy(&scratch, INDEX, "sound-index");
    let files = files_below(&scratch.path(INDEX));
    assert!(files.len() > 5);
    for file in files {
        copy(&scratch, "sound-index", INDEX);
        let mut bytes = fs::read(&file).unwrap();
        let middle = bytes.len() / 2;
        bytes.get_mut(middle).into_iter().for_each(|byte| *byte ^= 4);
        fs::write(&file, bytes).unwrap();
        expect_whole();
    }
}

#[test]
fn damage_to_a_large_index_changes_no_answer() {
    let scratch = Scratch::embedded();
    let mut rng = fastrand::Rng::with_seed(1);
    for job in 0..8 {
        let mut flags = vec![format!("--job=job-{job}"), "--branch=trunk".to_owned()];
        for axis in 0..20 {
            let value = String::from_iter((0..4000).map(|_| rng.alphanumeric()));
            flags.push(format!("--matrix=axis{axis}={value}"));
        }
        scratch.ingest("it has run\n", &Vec::from_iter(flags.iter().map(String::as_str)));
    }
    let files = files_below(&scratch.path(INDEX));
    assert!(files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() > 5 << 20);

    // The files stay readable, so only their checksums show that the branch has another name.
    let mut changed_names = 0;
    for file in files {
        let mut bytes = fs::read(&file).unwrap();
        while let Some(start) = bytes.windows(5).position(|window| window == b"trunk") {
            bytes[start..start + 5].copy_from_slice(b"trunc");
            changed_names += 1;
        }
        fs::write(&file, bytes).unwrap();
    }
    assert!(changed_names > 0);
    let group = &scratch.search("| count by branch")["groups"][0];
    assert_eq!((&group["key"]["branch"], &group["count"]), (&json!("trunk"), &json!(8)));
    scratch.run(&["check"]).expect(0);
}

#[test]
fn deleted_jobs_leave_no_trace_in_the_catalogue_or_the_index() {
    let scratch = Scratch::embedded();
    let daemon = scratch.serve(&[]);
    for number in 0..400 {
        let branch = if number % 3 == 0 { format!("doomed-{}", number % 7) } else { format!("topic-{number}") };
        upload(&daemon, &format!("job-{number}"), &branch);
    }
    // A corrected value stays in older documents and rows of its job.
    upload(&daemon, "renamed", "doomed-early");
    daemon.post("reindex", "");
    upload(&daemon, "renamed", "corrected");
    assert!(files_with(&scratch, "oomed").len() > 2);
    let deleted: u64 = (0..7).map(|number| delete(&daemon, &format!("branch:doomed-{number}"))).sum();
    assert_eq!(deleted + delete(&daemon, "job:renamed"), 135);
    assert_eq!(files_with(&scratch, "oomed"), [""; 0]);
    assert_eq!(daemon.get("status")["jobs"], 266);
}

#[test]
fn uploads_during_reindex_and_delete_are_found_at_once_and_stay() {
    let scratch = Scratch::embedded();
    let (daemon, is_over) = (scratch.serve(&[]), AtomicBool::new(false));
    let uploaded = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut count = 0;
            while !is_over.load(Ordering::Relaxed) {
                count += 1;
                upload(&daemon, &format!("job-{count}"), "kept");
                assert_eq!(daemon.get("search?q=branch:kept&limit=0")["total"], count);
            }
            count
        });
        let deleter = scope.spawn(|| {
            for round in 0..12 {
                upload(&daemon, &format!("other-{round}"), "doomed");
                assert_eq!(delete(&daemon, "branch:doomed"), 1);
            }
        });
        while !deleter.is_finished() {
            daemon.post("reindex", "");
        }
        is_over.store(true, Ordering::Relaxed);
        sender.join().unwrap()
    });
    assert_eq!(files_with(&scratch, "oomed"), [""; 0]);
    drop(daemon);
    scratch.expect_totals(&[("branch:kept", uploaded), ("-branch:kept", 0)]);
    scratch.run(&["check"]).expect(0);
}

#[test]
fn a_command_closes_the_catalogue_before_it_exits_even_on_a_busy_machine() {
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let scratch = Scratch::embedded();
                scratch.ingest("gear jam\n", &[]);
                for _ in 0..15 {
                    scratch.search("");
                    let side_files = ["data/catalogue.db-wal", "data/catalogue.db-shm"];
                    assert!(side_files.iter().all(|name| !scratch.path(name).exists()));
                }
            });
        }
    });
}
