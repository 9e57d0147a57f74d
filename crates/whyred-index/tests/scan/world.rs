//! A store of random logs, random queries for it, and a plain scan that says what each query must find.

use std::time::{Duration, Instant};

use fastrand::Rng;
use jiff::Timestamp;
use regex::Regex;
use tempfile::TempDir;
use whyred_index::EmbeddedBackend;
use whyred_model::{Annotation, Digest, Facts, Level, Log, Record, Source};
use whyred_opensearch::{Cluster, ClusterBackend};
use whyred_store::{Found, Search, SegmentWriter, Snapshot, Store, Total, Write};

const LETTERS: [&str; 26] = [
    "a", "b", "c", "k", "s", "K", "S", "A", "e", "r", "0", "1", "7", "+", ".", "_", "\u{212a}", "ſ", "ß", "ẞ", "Σ",
    "ς", "İ", "ı", "語", "𐐀",
];
const GAPS: [&str; 12] = [" ", " ", " ", " ", " ", " ", " ", "  ", "\t", " \u{a0}", "\u{3000}", "\r"];
const BRANCHES: [&str; 3] = ["main", "dev", "fix"];
const PAGE: usize = 4;

pub(crate) struct Job {
    name: String,
    branch: &'static str,
    annotation: Option<String>,
    pub(crate) lines: Vec<String>,
}

/// A query's text, and what it means by the regex crate's idea of case.
pub(crate) enum Oracle {
    /// Several regexes must all match within one piece of a line between carriage returns.
    Line {
        scope: &'static str,
        all: Vec<Regex>,
    },
    Branch(&'static str),
    Not(Box<Oracle>),
    And(Box<[Oracle; 2]>),
    Or(Box<[Oracle; 2]>),
}

pub(crate) struct World {
    rng: Rng,
    pub(crate) jobs: Vec<Job>,
    pub(crate) store: Store,
    pub(crate) folder: TempDir,
}

fn word(rng: &mut Rng, max_length: usize) -> String {
    (0..rng.usize(1..=max_length)).map(|_| rng.choice(LETTERS).unwrap()).collect()
}

fn line(rng: &mut Rng) -> String {
    let marker = if rng.u8(..40) == 0 { "##[error]" } else { "" };
    let words: String = (0..rng.usize(..12)).map(|_| word(rng, 9) + rng.choice(GAPS).unwrap()).collect();
    format!("{marker}{}", words.trim_end())
}

/// The raw form of a line: with a time, colours or a CR.
fn decorated(rng: &mut Rng, line: &str) -> String {
    let prefix = rng.choice(["", "2025-04-07T12:57:33.2904078Z ", "\u{feff}2025-04-07T12:58:00.0000000Z "]).unwrap();
    let (start, end) = line.split_at(line.floor_char_boundary(line.len() / 2));
    format!(
        "{prefix}{start}{}{end}{}",
        rng.choice(["", "", "\x1b[1;31m", "^[[0m"]).unwrap(),
        rng.choice(["\n", "\r\n"]).unwrap()
    )
}

/// Returns the settings of a new store on the tests' engines.
pub(crate) fn new_cluster() -> Cluster {
    let url = |name| std::env::var(name).expect("see .ci/run").split(',').next().unwrap().parse().unwrap();
    let name = format!("scan-{:016x}", fastrand::u64(..));
    let mut cluster = Cluster::new(name, vec![url("WHYRED_TEST_OPENSEARCH")], "logs".to_owned());
    (cluster.shards, cluster.replicas, cluster.timeout) = (2, 0, Duration::from_secs(60));
    cluster.s3_endpoint = Some(url("WHYRED_TEST_S3"));
    cluster.s3_key = Some(("test".to_owned(), "test-secret".to_owned()));
    cluster
}

pub(crate) fn cluster_store(cluster: &Cluster) -> Store {
    Store::new(ClusterBackend::open(cluster, 1 << 20, Box::new(|_, _| unreachable!("none is asked for"))).unwrap())
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            rng: Rng::with_seed(seed),
            jobs: Vec::new(),
            store: Store::new(EmbeddedBackend::open(folder.path(), 1 << 20, 0).unwrap()),
            folder,
        }
    }

    /// On the engines that `deploy/local-cluster` starts.
    pub(crate) fn on_cluster(seed: u64) -> Self {
        Self { store: cluster_store(&new_cluster()), ..Self::new(seed) }
    }

    /// Each job is one small write, of several chunks, and newer than those before it.
    pub(crate) fn add_jobs(&mut self, count: usize) {
        for _ in 0..count {
            let rng = &mut self.rng;
            let earlier = rng.choice(&self.jobs).map_or(&[][..], |job| &job.lines);
            let mut lines = earlier[..earlier.len() / 3].to_vec();
            lines.extend((0..rng.usize(1..300)).map(|_| line(rng)));
            let annotation = rng.bool().then(|| word(rng, 12));
            let job = Job {
                name: format!("job-{}", self.jobs.len()),
                branch: rng.choice(BRANCHES).unwrap(),
                annotation,
                lines,
            };
            let mut segment = SegmentWriter::default();
            let mut log = Log::default();
            for lines in job.lines.chunks(rng.usize(50..400)) {
                let raw: String = lines.iter().map(|line| decorated(rng, line)).collect();
                log.chunks.push(Digest::of_bytes(raw.as_bytes()));
                segment.add_chunk(Digest::of_bytes(raw.as_bytes()), raw.as_bytes()).unwrap();
            }
            let annotation = |message| Annotation::new(Level::Error, message, None, None);
            let stated = Facts {
                name: Some(job.name.clone()),
                branch: Some(job.branch.to_owned()),
                created: Timestamp::from_second(self.jobs.len() as i64).ok(),
                annotations: job.annotation.iter().cloned().map(annotation).collect(),
                ..Facts::default()
            };

            let mut write = Write::default();
            write.records.push_mut(Record::of_file(stated, Facts::default())).log = Some(log);
            Record::assign_listings(&mut write.records, &Facts::default());
            write.segment = Some(segment.finish().unwrap());
            self.store.commit(write).unwrap();
            self.jobs.push(job);
        }
    }

    /// Mostly a piece of a stored line in another case, so that queries find some jobs and not others.
    fn needle(&mut self) -> String {
        let line = self.rng.choice(&self.rng.clone().choice(&self.jobs).unwrap().lines).unwrap();
        let skipped = self.rng.usize(..=line.chars().count());
        let piece: String =
            line.trim_start_matches("##[error]").chars().skip(skipped).take(self.rng.usize(1..8)).collect();
        match (piece.trim(), self.rng.u8(..6)) {
            _ if self.rng.u8(..30) == 0 => "Error".to_owned(),
            ("", _) | (_, 0) => word(&mut self.rng, 5),
            (piece, 1) => piece.to_uppercase(),
            (piece, 2) => piece.to_lowercase(),
            (piece, _) => piece.to_owned(),
        }
    }

    /// Mostly the words of a piece of a stored line, and now and then in the wrong order.
    fn adjacent_words(&mut self) -> Vec<String> {
        let line = self.rng.choice(&self.rng.clone().choice(&self.jobs).unwrap().lines).unwrap();
        let skipped = self.rng.usize(..=line.chars().count() / 2);
        let piece: String =
            line.trim_start_matches("##[error]").chars().skip(skipped).take(self.rng.usize(3..24)).collect();
        let mut words: Vec<String> = piece.split_whitespace().map(str::to_owned).collect();
        if words.is_empty() {
            words = vec![word(&mut self.rng, 1), word(&mut self.rng, 1)];
        } else if self.rng.u8(..5) == 0 {
            words.reverse();
        }
        words
    }

    pub(crate) fn query(&mut self, depth: u8) -> (String, Oracle) {
        let caseless = |source: &str| Regex::new(&format!("(?i){source}")).unwrap();
        let scope = self.rng.choice(["", "", "log:", "error:"]).unwrap();
        let (one, other) = (self.needle(), self.needle());
        match self.rng.u8(..if depth == 0 { 7 } else { 11 }) {
            0 if self.rng.bool() => {
                let start: String = one.chars().take(1).collect();
                let all = vec![caseless(&format!(r"(error: |##\[error\]){}", regex::escape(&start)))];
                (format!("log:\"Error: {start}\""), Oracle::Line { scope: "log:", all })
            }
            2 => {
                let words = self.adjacent_words();
                let source = Vec::from_iter(words.iter().map(|word| regex::escape(word))).join(r"\s+");
                (words.join(" "), Oracle::Line { scope: "", all: vec![caseless(&source)] })
            }
            0 | 1 => (format!("{scope}\"{one}\""), Oracle::Line { scope, all: vec![caseless(&regex::escape(&one))] }),
            3 => {
                let mut words = if self.rng.bool() { self.adjacent_words() } else { vec![one, other] };
                self.rng.shuffle(&mut words);
                let words = words.join(" ");
                let all = words.split_whitespace().map(|word| caseless(&regex::escape(word))).collect();
                (format!("words:\"{words}\""), Oracle::Line { scope: "", all })
            }
            4 | 5 => {
                let shapes = [
                    "X|Y",
                    "^X",
                    "X$",
                    r"X\w*Y",
                    "X.?[ab1]",
                    r"(?-i)X",
                    "(X)+(Y)?",
                    r"\bX\s+",
                    "X[^a]",
                    r"(?s)X.*Y\z",
                    "(?:X){2}|Y",
                    "(X|)Y",
                ];
                let source = self
                    .rng
                    .choice(shapes)
                    .unwrap()
                    .replace('X', &regex::escape(&one))
                    .replace('Y', &regex::escape(&other));
                (format!("{scope}/{source}/"), Oracle::Line { scope, all: vec![caseless(&source)] })
            }
            6 => {
                let branch = self.rng.choice(BRANCHES).unwrap();
                (format!("branch:{branch}"), Oracle::Branch(branch))
            }
            7 | 8 => {
                let (text, inner) = self.query(depth - 1);
                (format!("(NOT {text})"), Oracle::Not(Box::new(inner)))
            }
            choice => {
                let [(left, one), (right, other)] = [self.query(depth - 1), self.query(depth - 1)];
                let pair = Box::new([one, other]);
                if choice == 9 {
                    (format!("({left} AND {right})"), Oracle::And(pair))
                } else {
                    (format!("({left} OR {right})"), Oracle::Or(pair))
                }
            }
        }
    }

    pub(crate) fn expected(&self, oracle: &Oracle) -> Vec<&Job> {
        self.jobs.iter().rev().filter(|job| oracle.holds(job)).collect()
    }

    pub(crate) fn check_queries(&mut self, count: usize) {
        let mut selective = 0;
        for _ in 0..count {
            let (text, oracle) = self.query(2);
            let found = search(&self.store.snapshot().unwrap(), &text, Duration::from_secs(3600));
            let expected = self.expected(&oracle);
            assert_eq!(names(&found), expected.iter().map(|job| job.name.as_str()).collect::<Vec<_>>(), "{text}");
            let page = search_page(&self.store.snapshot().unwrap(), &text);
            assert_eq!(names(&page), names(&found)[..found.hits.len().min(PAGE)], "{text}");
            selective += usize::from((1..self.jobs.len()).contains(&expected.len()));
            for (hit, job) in found.hits.iter().zip(expected).filter(|_| matches!(oracle, Oracle::Line { .. })) {
                let shown: Vec<_> = hit
                    .matches
                    .iter()
                    .filter(|found| found.source == Source::Log)
                    .map(|found| (found.line, &found.text))
                    .collect();
                let scanned = (1..).zip(&job.lines).filter(|(_, line)| oracle.holds_in_log_line(line));
                assert_eq!(shown, scanned.take(3 - (hit.matches.len() - shown.len())).collect::<Vec<_>>(), "{text}");
                assert!(hit.matches.iter().all(|found| !found.ranges.is_empty()
                    && found.ranges.iter().all(|&[from, to]| found.text.get(from..to).is_some())));
            }
        }
        assert!(selective > count / 3, "only {selective} queries told jobs apart");
    }

    /// The next tidying folds the small writes, and then replaces all four files.
    pub(crate) fn add_three_files_and_small_writes(&mut self) {
        for _ in 0..3 {
            self.add_jobs(64);
            self.store.upkeep().unwrap();
        }
        self.add_jobs(64);
    }

    pub(crate) fn segments_and_pending(&self) -> (u64, u64) {
        self.store.usage().map(|usage| (usage.segments, usage.pending_writes)).unwrap()
    }
}

impl Oracle {
    fn holds(&self, job: &Job) -> bool {
        match self {
            Self::Line { scope, all } => {
                let beside_log =
                    job.annotation.iter().filter(|_| *scope != "log:").chain(scope.is_empty().then_some(&job.name));
                beside_log.into_iter().any(|line| all_match(all, line))
                    || job.lines.iter().any(|line| self.holds_in_log_line(line))
            }
            Self::Branch(branch) => job.branch == *branch,
            Self::Not(inner) => !inner.holds(job),
            Self::And(pair) => pair.iter().all(|part| part.holds(job)),
            Self::Or(pair) => pair.iter().any(|part| part.holds(job)),
        }
    }

    fn holds_in_log_line(&self, line: &str) -> bool {
        matches!(self, Self::Line { scope, all } if (*scope != "error:" || line.starts_with("##[error]")) && all_match(all, line))
    }
}

fn all_match(all: &[Regex], line: &str) -> bool {
    match all {
        [only] => only.is_match(line),
        several => line.split('\r').any(|piece| several.iter().all(|regex| regex.is_match(piece))),
    }
}

/// Returns all hits that are found in time.
pub(crate) fn search(snapshot: &Snapshot<'_>, text: &str, timeout: Duration) -> Found {
    search_for(snapshot, text, timeout, 10_000, Total::Exact)
}

/// Returns the first hits, without counting the others.
pub(crate) fn search_page(snapshot: &Snapshot<'_>, text: &str) -> Found {
    search_for(snapshot, text, Duration::from_hours(1), PAGE, Total::Unwanted)
}

fn search_for(snapshot: &Snapshot<'_>, text: &str, timeout: Duration, limit: usize, total: Total) -> Found {
    let query = whyred_query::parse(text).unwrap().query;
    let is_abandoned = Default::default();
    let deadline = whyred_store::Deadline::new(Instant::now() + timeout, &is_abandoned);
    let search =
        Search { limit, total, max_matches: 3, ..Search::new(&query, Timestamp::now(), deadline, Default::default()) };
    whyred_store::search(snapshot, &search).unwrap()
}

pub(crate) fn names(found: &Found) -> Vec<&str> {
    found.hits.iter().map(|hit| hit.summary.job.as_deref().unwrap()).collect()
}
