//! Replays a folder of real logs as a history, in which every job runs once a day.
//!
//! Each run gets its own times, and fresh values for what differs between real runs: durations, sizes, counters, ids
//! and hashes. Versions and other small numbers stay. A share of the lines is new. The same seed gives the same history.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use regex::bytes::Regex;
use whyred_tests::files_below;

/// One of this many lines is followed by a new one, which has its start and the end of any other line of the log.
const LINES_PER_NEW_LINE: u32 = 50;
/// Each half of a new line has at most this many bytes.
const HALF_OF_NEW_LINE: usize = 60;
const FIRST_DAY: &str = "2026-01-01T00:00:00Z";
/// GitHub's times count tenths of a microsecond.
const TICKS_PER_MINUTE: u64 = 600_000_000;
const TICKS_PER_DAY: u64 = 24 * 60 * TICKS_PER_MINUTE;

/// The logs to replay.
pub(crate) struct Replay {
    logs: Vec<Log>,
    seed: u64,
}

/// A real log, with the places of what varies.
struct Log {
    bytes: Vec<u8>,
    lines: Vec<Line>,
}

struct Line {
    /// The ticks since the line before, if the line has a time.
    delay: Option<u64>,
    /// The line without its time, and with its ending.
    body: Range<usize>,
    variables: Vec<Variable>,
}

enum Variable {
    /// A duration, a size, a percentage or a clock, which differs each time that it is printed.
    Measurement(Range<usize>),
    /// A hash or a long number, with a hash of its text. It has one value throughout a day.
    Id(Range<usize>, u64),
}

impl Replay {
    pub(crate) fn new(folder: &Path, seed: u64) -> Self {
        let time = Regex::new(r"^(?:\u{feff})?(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+Z) ?").unwrap();
        let unit = r"(?:ns|ms|s|secs?|seconds|[kKMG]i?B)\b|%";
        let variable = format!(r"(?-u)\b(?<id>[0-9a-f]{{7,}}|\d{{5,}})\b|\b\d\d:\d\d:\d[\d.]*|\b\d[\d.]* ?(?:{unit})");
        let variable = Regex::new(&variable).unwrap();
        let mut files = files_below(folder);
        files.sort();
        let logs = files.iter().map(|file| Log::parse(std::fs::read(file).unwrap(), &time, &variable)).collect();
        Self { logs, seed }
    }

    /// Returns the logs of a day, in the order in which their jobs start.
    pub(crate) fn day(&self, day: u64) -> impl Iterator<Item = Vec<u8>> {
        let mut rng = Rng::with_seed(hash_of((self.seed, day)));
        let key_of_day = rng.u64(..);
        self.logs.iter().zip(0..).map(move |(log, position)| {
            let start = day * TICKS_PER_DAY + position * (TICKS_PER_DAY / self.logs.len() as u64);
            log.replay(start + rng.u64(..TICKS_PER_MINUTE / 60), key_of_day, &mut rng)
        })
    }

    /// Returns the logs as they were read.
    pub(crate) fn originals(&self) -> impl Iterator<Item = &[u8]> {
        self.logs.iter().map(|log| &log.bytes[..])
    }
}

impl Log {
    fn parse(bytes: Vec<u8>, time: &Regex, variable: &Regex) -> Self {
        let mut lines = Vec::new();
        let (mut end, mut last_time) = (0, None);
        for raw in bytes.split_inclusive(|&byte| byte == b'\n') {
            let prefix = time.captures(raw);
            let body = end + prefix.as_ref().map_or(0, |prefix| prefix[0].len())..end + raw.len();
            end = body.end;
            let printed_at: Option<Timestamp> = prefix.and_then(|found| str::from_utf8(&found[1]).ok()?.parse().ok());
            let delay = printed_at.map(|now| {
                let since = now.duration_since(last_time.replace(now).unwrap_or(now));
                (since.as_nanos().max(0) / 100) as u64
            });
            let variables = variable.captures_iter(&bytes[body.clone()]).filter_map(|found| {
                let range = body.start + found.get_match().start()..body.start + found.get_match().end();
                let Some(id) = found.name("id") else { return Some(Variable::Measurement(range)) };
                // Half of the ids stay, as those of actions, images and packages do.
                let hash = hash_of(id.as_bytes());
                (hash.is_multiple_of(2) && id.as_bytes().iter().any(u8::is_ascii_digit))
                    .then_some(Variable::Id(range, hash))
            });
            lines.push(Line { delay, variables: variables.collect(), body });
        }
        Self { bytes, lines }
    }

    /// Returns the log of a run that starts this many ticks after the first day's start.
    fn replay(&self, start: u64, key_of_day: u64, rng: &mut Rng) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.bytes.len() * 11 / 10);
        let mut clock = Clock { ticks: start, minute: None };
        for line in &self.lines {
            if let Some(delay) = line.delay {
                clock.write_after(rng.u64(delay * 3 / 4..=delay * 5 / 4), &mut out);
            }
            let body = &self.bytes[line.body.clone()];
            let start = out.len();
            out.extend_from_slice(body);
            let in_output =
                |range: &Range<usize>| start + range.start - line.body.start..start + range.end - line.body.start;
            for variable in &line.variables {
                match variable {
                    Variable::Measurement(range) => refresh_measurement(&mut out[in_output(range)], rng),
                    Variable::Id(range, hash) => refresh_id(&mut out[in_output(range)], hash ^ key_of_day),
                }
            }
            if line.delay.is_some() && body.ends_with(b"\n") && rng.u32(..LINES_PER_NEW_LINE) == 0 {
                clock.write_after(rng.u64(..1000), &mut out);
                self.write_new_line(body, rng, &mut out);
            }
        }
        out
    }

    /// Appends a line that this log does not have. It starts with a mark, so that it opens no step.
    fn write_new_line(&self, neighbour: &[u8], rng: &mut Rng, out: &mut Vec<u8>) {
        let other = self.bytes[self.lines[rng.usize(..self.lines.len())].body.clone()].trim_ascii();
        let neighbour = neighbour.trim_ascii();
        let halves = [
            &neighbour[..HALF_OF_NEW_LINE.min(neighbour.len())],
            &other[other.len().saturating_sub(HALF_OF_NEW_LINE)..],
        ];
        let [start, end] = halves.map(String::from_utf8_lossy);
        writeln!(out, "* {start} {end}").unwrap();
    }
}

/// Writes the time prefixes of a log.
struct Clock {
    ticks: u64,
    /// The last minute that was written, with its text.
    minute: Option<(u64, String)>,
}

impl Clock {
    fn write_after(&mut self, delay: u64, out: &mut Vec<u8>) {
        self.ticks += delay;
        let (minute, ticks) = (self.ticks / TICKS_PER_MINUTE, self.ticks % TICKS_PER_MINUTE);
        self.minute.take_if(|(known, _)| *known != minute);
        let (_, text) = self.minute.get_or_insert_with(|| {
            let time = FIRST_DAY.parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minute as i64);
            (minute, time.strftime("%Y-%m-%dT%H:%M").to_string())
        });
        write!(out, "{text}:{:02}.{:07}Z ", ticks / 10_000_000, ticks % 10_000_000).unwrap();
    }
}

/// Gives the last two digits new values, but keeps a first digit and so the magnitude.
fn refresh_measurement(text: &mut [u8], rng: &mut Rng) {
    text[1..]
        .iter_mut()
        .rev()
        .filter(|byte| byte.is_ascii_digit())
        .take(2)
        .for_each(|digit| *digit = rng.u8(b'0'..=b'9'));
}

/// Replaces a number by another number, and a hash by another hash, of the same length.
fn refresh_id(text: &mut [u8], seed: u64) {
    let (mut rng, base) = (Rng::with_seed(seed), if text.iter().all(u8::is_ascii_digit) { 10 } else { 16 });
    text[1..].fill_with(|| rng.digit(base) as u8);
}

pub(crate) fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
