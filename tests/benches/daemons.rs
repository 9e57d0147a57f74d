//! Measures how the rate of uploads grows with the number of daemons, when the engines are far away.
//!
//! Needs the variables that `deploy/local-cluster start` prints. See docs/cluster.md.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use whyred_tests::engines::Cluster;
use whyred_tests::measure::{self, median};
use whyred_tests::{Scratch, files_below, relay};

const DELAY: Duration = Duration::from_millis(40);
const ROUND_TIME: Duration = Duration::from_secs(15);
/// The first round only warms the engines up.
const ROUNDS: usize = 4;

fn main() {
    let arguments = measure::arguments();
    let [folder] = &arguments[..] else { panic!("usage: … --bench daemons -- LOG_FOLDER") };
    let mut logs = Vec::from_iter(files_below(Path::new(folder)).iter().map(|file| std::fs::read(file).unwrap()));
    fastrand::Rng::with_seed(17).shuffle(&mut logs);
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| [1, 4].map(|daemons| uploads_per_second(daemons, &logs))));
    let [one, four] = [0, 1].map(|side| median(rounds[1..].iter().map(|round| round[side])));
    println!(
        "uploads a second: {one:.2} with one daemon, {four:.2} with four, which is {:.2} times as many",
        four / one
    );
}

/// Each daemon has one sender. All jobs belong to one repository, and 20 in a row to one run.
fn uploads_per_second(daemons: usize, logs: &[Vec<u8>]) -> f64 {
    let cluster = Arc::new(Cluster::default());
    let [opensearch, s3] = [&cluster.opensearch[0], &cluster.s3].map(|url| relay::start(url, DELAY, None));
    let settings = format!("shards = 3\nlease_time = '15s'\nopensearch = '{opensearch}'\ns3_endpoint = '{s3}'");
    let scratches = Vec::from_iter((0..daemons).map(|_| Scratch::on(&cluster, &settings)));
    let daemons = Vec::from_iter(scratches.iter().map(|scratch| scratch.serve(&[])));
    let (sent, started) = (AtomicUsize::new(0), Instant::now());
    std::thread::scope(|scope| {
        for daemon in &daemons {
            scope.spawn(|| {
                while started.elapsed() < ROUND_TIME {
                    let job = sent.fetch_add(1, Ordering::Relaxed);
                    daemon.post(&format!("ingest?repo=acme/app&run={}&job=job-{job}", job / 20), logs[job].clone());
                }
            });
        }
    });
    let (seconds, sent) = (started.elapsed().as_secs_f64(), sent.into_inner());
    assert_eq!(daemons[0].get("search?limit=0")["total"], sent);
    sent as f64 / seconds
}
