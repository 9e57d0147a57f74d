//! The runs, jobs and pull requests that the stand-in for GitHub holds.

use jiff::{SignedDuration, Timestamp};

use super::replies::SHA;
use crate::samples::{EXIT_1, archived, job_log};

const LOG_START: &str = "2026-03-03T14:05";

#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) repo: &'static str,
    pub(crate) id: u64,
    pub(crate) created: Timestamp,
    pub(crate) updated: Timestamp,
    pub(crate) sha: &'static str,
    pub(crate) event: &'static str,
    pub(crate) branch: &'static str,
    /// The owner of the fork that has its branch.
    pub(crate) fork: Option<&'static str>,
    pub(crate) title: &'static str,
    /// Its workflow sets `run-name`, so its title replaces the workflow's name in the run and in its jobs.
    pub(crate) has_run_name: bool,
    /// None if it follows from the jobs.
    pub(crate) conclusion: Option<&'static str>,
    pub(crate) jobs: Vec<Job>,
}

#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) id: u64,
    pub(crate) attempt: u32,
    pub(crate) name: &'static str,
    pub(crate) conclusion: Option<&'static str>,
    pub(crate) started: Timestamp,
    pub(crate) seconds: i64,
    /// It has `continue-on-error`, of which no reply tells.
    pub(crate) may_fail: bool,
    /// In place of the one that a failed job has.
    pub(crate) annotation: Option<&'static str>,
    /// What a request for its log is answered with.
    pub(crate) log_status: u16,
    /// What its log says that it uploaded.
    pub(crate) artifacts: Vec<Artifact>,
    /// What its test step prints, in place of the usual lines.
    pub(crate) prints: Option<String>,
    /// Its whole log, in place of the usual one.
    pub(crate) whole_log: Option<String>,
    pub(crate) runner: &'static str,
}

#[derive(Clone)]
pub(crate) struct Artifact {
    pub(crate) id: u64,
    pub(crate) name: &'static str,
    pub(crate) zip: Vec<u8>,
}

#[derive(Clone)]
pub(crate) struct Pull {
    pub(crate) number: u64,
    pub(crate) branch: &'static str,
    pub(crate) fork: Option<&'static str>,
    pub(crate) base: &'static str,
    pub(crate) title: &'static str,
    pub(crate) opened: Timestamp,
    pub(crate) closed: Option<Timestamp>,
}

pub(crate) fn ago(minutes: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() - minutes * 60).unwrap()
}

impl Run {
    /// A run of pull request 42. The job on Linux passes, and the one on a Mac fails.
    pub(crate) fn new(number: u64, minutes_ago: i64) -> Self {
        let (id, created) = (9_000_000_000 + number, ago(minutes_ago));
        let mut run = Self {
            repo: "acme/widgets",
            id,
            created,
            updated: created,
            sha: SHA,
            event: "pull_request",
            branch: "topic",
            fork: None,
            title: "Turn the gears",
            has_run_name: false,
            conclusion: None,
            jobs: Vec::new(),
        };
        run.add_job("test (linux)", Some("success"));
        run.add_job("test (mac)", Some("failure"));
        run
    }

    pub(crate) fn add_job(&mut self, name: &'static str, conclusion: Option<&'static str>) -> &mut Job {
        let id = self.id * 10 + self.jobs.len() as u64 % 10 + self.jobs.len() as u64 / 10 * Job::BLOCK;
        let (started, seconds) = (self.created, 9);
        let job = Job {
            id,
            attempt: 1,
            name,
            conclusion,
            started,
            seconds,
            may_fail: false,
            annotation: None,
            log_status: 302,
            artifacts: Vec::new(),
            prints: None,
            whole_log: None,
            runner: "GitHub Actions 3",
        };
        self.jobs.push_mut(job)
    }

    pub(crate) fn attempt(&self) -> u32 {
        self.jobs.iter().map(|job| job.attempt).max().unwrap_or(1)
    }

    /// None while a job is under way.
    pub(crate) fn conclusion(&self) -> Option<&'static str> {
        let attempt = self.attempt();
        let latest = || self.jobs.iter().filter(|job| job.attempt == attempt);
        let has = |wanted| latest().any(|job| job.conclusion == Some(wanted) && !job.may_fail);
        let by_jobs = ["failure", "cancelled"].into_iter().find(|&wanted| has(wanted)).unwrap_or("success");
        latest().all(|job| job.conclusion.is_some()).then(|| self.conclusion.unwrap_or(by_jobs))
    }

    /// The failed job runs again and passes. The other is carried over under a new id.
    pub(crate) fn run_again(&mut self) {
        self.run_again_at(ago(0));
    }

    pub(crate) fn run_again_at(&mut self, time: Timestamp) {
        self.updated = time;
        let [carried, again] =
            [0, 1].map(|index| Job { id: self.jobs[index].id + 2, attempt: 2, ..self.jobs[index].clone() });
        self.jobs.extend([carried, Job { conclusion: Some("success"), started: self.updated, ..again }]);
    }

    /// The files of its zip of logs.
    pub(super) fn archive(&self) -> Vec<(String, Vec<u8>)> {
        let files = |(ordinal, job): (usize, &Job)| archived(ordinal, LOG_START, job.name, &job.output());
        self.jobs.iter().enumerate().flat_map(files).collect()
    }
}

impl Job {
    /// Each ten further jobs of a run have ids that are this much higher.
    const BLOCK: u64 = 1_000_000_000_000;

    pub(crate) fn run_id(id: u64) -> u64 {
        id % Self::BLOCK / 10
    }

    pub(crate) fn ended(&self) -> Timestamp {
        self.started + SignedDuration::from_secs(self.seconds)
    }

    /// Every log starts at the same instant, which must not make them one job.
    pub(crate) fn log(&self) -> String {
        self.whole_log.clone().unwrap_or_else(|| job_log(LOG_START, self.name, &self.output()))
    }

    fn output(&self) -> String {
        if let Some(text) = &self.prints {
            return if self.conclusion == Some("failure") { format!("{text}\n{EXIT_1}") } else { text.clone() };
        }
        let ending = match self.conclusion {
            Some("failure") => format!("\nerror: the gears jam\n{EXIT_1}"),
            Some("cancelled") => "\n##[error]The operation was canceled.".to_owned(),
            _ => String::new(),
        };
        let upload = |Artifact { id, name, zip }: &Artifact| {
            format!(
                "\nArtifact {name} has been successfully uploaded! Final size is {} bytes. Artifact ID is {id}",
                zip.len()
            )
        };
        format!("output of job {}.{ending}{}", self.id, String::from_iter(self.artifacts.iter().map(upload)))
    }
}

impl Pull {
    /// It has been open for years.
    pub(crate) fn new(number: u64, branch: &'static str) -> Self {
        let opened = "2020-01-01T00:00:00Z".parse().unwrap();
        Self { number, branch, fork: None, base: "main", title: "Turn the gears", opened, closed: None }
    }
}
