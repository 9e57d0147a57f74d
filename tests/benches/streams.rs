//! Feeds a daemon 50 streams of 200 lines a second, and measures how long a line takes to be found.
//!
//! It reads the daemon's memory from `/proc`. See docs/performance.md.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;
use whyred_tests::{Daemon, Scratch};

const STREAMS: u32 = 50;
const LINE_INTERVAL: Duration = Duration::from_millis(5);
/// A sender posts what it has this often, or as soon as its last post is answered.
const POST_INTERVAL: Duration = Duration::from_millis(100);
const DEFAULT_SECONDS: u32 = 120;

fn main() {
    let seconds = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(DEFAULT_SECONDS);
    let (scratch, is_over) = (Scratch::default(), AtomicBool::new(false));
    let daemon = scratch.serve(&[]);
    let (start, lines) = (Instant::now(), seconds * 200);
    let (mut acknowledged, mut found) = std::thread::scope(|scope| {
        let (daemon, is_over) = (&daemon, &is_over);
        let senders: Vec<_> =
            (0..STREAMS).map(|stream| scope.spawn(move || send(daemon, stream, start, lines))).collect();
        let prober = scope.spawn(move || probe(daemon, start, lines, is_over));
        let delays: Vec<Duration> = senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect();
        is_over.store(true, Ordering::Relaxed);
        (delays, prober.join().unwrap())
    });
    let status = daemon.get("status");
    assert_eq!(status["log_lines"], STREAMS * lines);
    report("acknowledged as searchable", &mut acknowledged);
    report("found by a search", &mut found);
    println!(
        "peak memory {:.0} MB; {} bytes of log in {} on disk",
        daemon.memory("VmHWM"),
        status["log_bytes"],
        status["disk_bytes"]
    );
}

fn token(stream: u32, line: u32) -> String {
    format!("unit_{:08x}", (stream << 24 | line).wrapping_mul(0x9e37_79b1))
}

/// The time from each line's birth to the answer for it.
fn send(daemon: &Daemon, stream: u32, start: Instant, lines: u32) -> Vec<Duration> {
    let (mut delays, mut sent, mut offset) = (Vec::new(), 0, 0);
    std::thread::sleep(POST_INTERVAL * stream / STREAMS);
    while sent < lines {
        let posted = Instant::now();
        let born = lines.min(start.elapsed().div_duration_f64(LINE_INTERVAL) as u32);
        let line = |line| {
            format!(
                "[{line}/{lines}] Building CXX object src/module_{stream}/CMakeFiles/widgets.dir/{}.cpp.o\n",
                token(stream, line)
            )
        };
        let body: String = (sent..born).map(line).collect();
        offset = daemon.post(&format!("streams/{stream}?offset={offset}&job=build-{stream}"), body)["offset"]
            .as_u64()
            .unwrap();
        delays.extend((sent..born).map(|line| (start + LINE_INTERVAL * line).elapsed()));
        sent = born;
        std::thread::sleep(POST_INTERVAL.saturating_sub(posted.elapsed()));
    }
    delays
}

/// Picks a line as it is born, and searches for it until it is there.
fn probe(daemon: &Daemon, start: Instant, lines: u32, is_over: &AtomicBool) -> Vec<Duration> {
    let mut delays = Vec::new();
    for stream in (0..STREAMS).cycle() {
        let line = start.elapsed().div_duration_f64(LINE_INTERVAL) as u32;
        if line >= lines || is_over.load(Ordering::Relaxed) {
            break;
        }
        while daemon.post("search", json!({"q": format!("\"{}\"", token(stream, line)), "strict": true}).to_string())["total"]
            == 0
        {
            std::thread::sleep(Duration::from_millis(20));
        }
        delays.push((start + LINE_INTERVAL * line).elapsed());
    }
    delays
}

fn report(what: &str, delays: &mut [Duration]) {
    delays.sort_unstable();
    let [median, most, all] = [50, 99, 100].map(|percent| delays[(delays.len() - 1) * percent / 100].as_millis());
    let share = delays.partition_point(|&delay| delay <= Duration::from_secs(1)) as f64 * 100.0 / delays.len() as f64;
    println!("{} lines {what}: {share:.2}% within 1 s; median {median} ms, 99% {most} ms, all {all} ms", delays.len());
}
