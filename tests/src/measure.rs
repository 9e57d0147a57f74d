//! What the benchmarks share.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::{Daemon, Scratch, binary, files_below};

/// What loading a folder of logs took.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_megabytes: f64,
}

/// Returns the arguments of the benchmark, without the flag that cargo adds.
pub fn arguments() -> Vec<String> {
    std::env::args().skip(1).filter(|argument| argument != "--bench").collect()
}

/// The first column of a table, below its heading, and the count in its second if there is one.
pub fn queries(path: &str) -> Vec<(String, Option<u64>)> {
    let row = |line: &str| match line.split_once('\t') {
        Some((query, count)) => (query.to_owned(), count.trim().parse().ok()),
        None => (line.to_owned(), None),
    };
    std::fs::read_to_string(path).unwrap().lines().skip(1).filter(|line| !line.trim().is_empty()).map(row).collect()
}

/// Returns the milliseconds that `work` takes, and its result.
pub fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let started = Instant::now();
    let result = work();
    (started.elapsed().as_secs_f64() * 1000.0, result)
}

pub fn percentile(samples: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent / 100).min(samples.len() - 1)]
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    percentile(samples, 50)
}

pub fn megabytes(folder: &Path) -> f64 {
    files_below(folder).iter().map(|file| file.metadata().map_or(0, |file| file.len())).sum::<u64>() as f64 / 1e6
}

/// How many files hold what `log:"…"` or `log:/…/` asks for.
pub fn ripgrep(query: &str, logs: &str) -> u64 {
    let term = query.strip_prefix("log:").expect("a query of the form log:\"…\" or log:/…/");
    let mut command = Command::new("rg");
    command.args(["-li", "--text", "--no-ignore"]).args(term.starts_with('"').then_some("-F"));
    let output = command.args(["-e", &term[1..term.len() - 1], logs]).stdin(Stdio::null()).output().unwrap();
    output.stdout.iter().filter(|&&byte| byte == b'\n').count() as u64
}

impl Cost {
    /// Runs a program under GNU `time`.
    pub fn of(program: &Path, arguments: &[&str]) -> Self {
        let (milliseconds, output) =
            timed(|| Command::new("time").args(["-f", "%U %S %M"]).arg(program).args(arguments).output().unwrap());
        assert!(output.status.success(), "{output:?}");
        let report = String::from_utf8_lossy(&output.stderr);
        let figures: Vec<f64> =
            report.lines().last().unwrap().split(' ').map(|figure| figure.parse().unwrap()).collect();
        Self {
            seconds: milliseconds / 1000.0,
            cpu_seconds: figures[0] + figures[1],
            peak_megabytes: figures[2] * 1024.0 / 1e6,
        }
    }

    /// Ingests into an empty store.
    pub fn of_ingesting(scratch: &Scratch, logs: &str) -> Self {
        _ = std::fs::remove_dir_all(scratch.path("data"));
        Self::of(&binary(), &["ingest", logs, "--data", scratch.path("data").to_str().unwrap()])
    }

    /// The median times, and the highest peak.
    pub fn typical(costs: &[Self]) -> Self {
        Self {
            seconds: median(costs.iter().map(|cost| cost.seconds)),
            cpu_seconds: median(costs.iter().map(|cost| cost.cpu_seconds)),
            peak_megabytes: percentile(costs.iter().map(|cost| cost.peak_megabytes), 100),
        }
    }
}

impl Daemon {
    /// Returns the daemon's memory in megabytes, from Linux's `/proc`. `VmRSS` is what it has now, and `VmHWM` its peak.
    pub fn memory(&self, figure: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let kibibytes: f64 = status.split_once(figure).unwrap().1.split_whitespace().nth(1).unwrap().parse().unwrap();
        kibibytes * 1024.0 / 1e6
    }

    /// Returns the CPU time that the daemon has used so far. Linux's `/proc` counts it in hundredths of a second.
    pub fn cpu_milliseconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
        let user_and_system = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum()
    }

    /// The milliseconds until the reply's last byte, and the reply.
    pub fn timed_get(&self, path: &str) -> (f64, Vec<u8>) {
        let request = self.request(reqwest::Method::GET, path);
        timed(|| request.send().unwrap().error_for_status().unwrap().bytes().unwrap().into())
    }

    /// The milliseconds that a search takes, and its total.
    pub fn timed_search(&self, query: &str) -> (f64, u64) {
        let (milliseconds, body) =
            self.timed_get(&format!("search?{}", serde_urlencoded::to_string([("q", query)]).unwrap()));
        let reply: serde_json::Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(reply["partial"], false, "{query}");
        (milliseconds, reply["total"].as_u64().unwrap())
    }
}
