//! Sends a 2 GB log, a 100 MB line and a 256-job matrix at once, and reports the memory that this takes.
//!
//! It reads the daemon's peak from `/proc`. See docs/operations.md.

use std::fs::File;
use std::io::{BufWriter, Write};

use reqwest::Method;
use whyred_tests::measure::timed;
use whyred_tests::{Scratch, eventually};

fn main() {
    let (scratch, mut rng) = (Scratch::default(), fastrand::Rng::with_seed(1));
    let mut write = |name: &str, size: usize, separator: char| {
        let (mut file, mut written) = (BufWriter::new(File::create(scratch.path(name)).unwrap()), 0);
        while written < size {
            let line = format!(
                "2026-03-03T14:05:00.{:07}Z compiling gear {} for shaft {:x}{separator}",
                written % 9_999_991,
                rng.u32(..),
                rng.u16(..)
            );
            written += line.len();
            file.write_all(line.as_bytes()).unwrap();
        }
        writeln!(file, "error: {name} jammed").unwrap();
        name.to_owned()
    };
    let mut names = vec![write("log", 2_000_000_000, '\n'), write("line", 100_000_000, ' ')];
    names.extend((0..256).map(|job| write(&format!("job-{job}"), 1_000_000, '\n')));

    let daemon = scratch.serve(&[]);
    let send = |name: &String| {
        let request =
            daemon.request(Method::POST, &format!("ingest?repo=example/widgets&run=1&conclusion=failure&job={name}"));
        request.body(File::open(scratch.path(name)).unwrap()).send().unwrap().error_for_status().unwrap();
    };
    let (milliseconds, ()) =
        timed(|| std::thread::scope(|scope| names.iter().for_each(|name| _ = scope.spawn(|| send(name)))));
    assert_eq!(daemon.timed_search("jammed").1, 258);
    daemon.get("runs/1/explain");
    // A last small write of under 1 MiB is never due for folding, and each job here is smaller than that.
    eventually("folding", || daemon.get("status")["pending_writes"].as_u64() <= Some(1));
    println!(
        "stored in {:.0} s; peak memory {:.0} MB, with searching and explaining",
        milliseconds / 1000.0,
        daemon.memory("VmHWM")
    );
}
