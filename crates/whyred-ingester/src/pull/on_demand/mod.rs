//! Fetches the runs that an address names, with just enough history to explain them.
//!
//! `fetcher` leads through the steps. `series` picks the runs of a commit, and `own_run` the jobs to explain.
//! `runs` lists the jobs of a run, and `texts` downloads logs and annotations. `lanes` lists earlier runs until each
//! failed job has passed, and `history` picks the logs to read among those.
//! `skeleton` turns the listed jobs into timelines, so that the rules which explain a job also pick what is fetched.

mod cancellations;
mod fetcher;
pub(super) mod finder;
mod history;
mod lanes;
mod log_cache;
mod own_run;
pub(super) mod parallel;
mod runs;
pub(super) mod series;
mod skeleton;
mod texts;

use std::io::Read;

use jiff::Timestamp;
use whyred_formats::Safeguards;
use whyred_triage::Doubts;

pub(super) use self::fetcher::fetch;
pub use self::log_cache::LogCache;
use super::error::Result;

/// The settings of one fetch.
pub struct FetchOptions<'a> {
    pub purpose: Purpose,
    pub safeguards: &'a Safeguards,
    pub cache: Option<LogCache>,
    /// The CI job in which this process runs. It is left out of its run.
    pub own_job: Option<OwnJob>,
    /// This is called with a few words on how far the fetch has got.
    pub on_progress: &'a (dyn Fn(&str) + Sync),
}

/// What the fetched jobs are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// They are explained once. Of earlier runs, only the jobs that bear on that are kept.
    Explain,
    /// They are stored. Each earlier run then keeps all its jobs and gets the logs of all its failures, so that it can
    /// be explained too.
    Store,
}

/// Identifies a CI job by what its runner tells it.
pub enum OwnJob {
    /// GitLab tells a job its id.
    Id(u64),
    /// GitHub tells a job its run, its runner and its key in the workflow file. A runner has one job at a time.
    OnRunner { run: u64, runner: String, key: String },
}

/// A fetch that has its runs and their essential history, and can go on to more.
pub trait Fetch {
    /// Fetches what may settle the doubts about these failed jobs, which go by the provider's ids. Returns true if that
    /// added anything.
    fn settle(&mut self, doubts: &[(String, Doubts)]) -> bool;

    /// Encodes all jobs that were fetched so far, for `take_delivery`.
    fn delivery(&self) -> Result<Box<dyn Read + Send>>;

    fn report(&self) -> FetchReport;
}

/// Says what a fetch was about, and what it could not get.
pub struct FetchReport {
    /// The repository of the runs. It is not the address's for a merge request that GitLab has built in a fork.
    pub repo: String,
    /// The runs to explain.
    pub runs: Vec<FetchedAttempt>,
    /// The provider's id of the job that the address names, if it names one.
    pub job: Option<String>,
    /// What the reader of the explanation should know.
    pub notes: Vec<String>,
    /// What is missing of the runs' own jobs.
    pub errors: Vec<String>,
    /// When each recent run started whose failures were wanted, and were not fetched for lack of budget.
    pub unread_failures: Vec<Timestamp>,
    /// Why the history could not be fetched. The delivery then has none of it.
    pub history_error: Option<String>,
}

/// One attempt of a run.
pub struct FetchedAttempt {
    pub provider_run_id: String,
    pub attempt: Option<u32>,
}
