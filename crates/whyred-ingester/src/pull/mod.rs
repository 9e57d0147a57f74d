//! Implements the sources that fetch jobs from a CI system's API.

mod address;
mod api;
mod app;
mod artifacts;
mod clock;
mod comments;
mod delivery;
mod error;
mod forge;
mod github;
mod gitlab;
mod installation;
mod on_demand;
mod puller;
mod quota;
mod refusals;
mod reply;
mod session;
mod source;
pub(crate) mod tombstones;
mod webhook;

use std::sync::mpsc::Receiver;
use std::time::Duration;

pub use self::address::{Address, Subject};
use self::api::Api;
pub use self::app::App;
pub use self::artifacts::ArtifactFilter;
pub use self::clock::Clock;
pub use self::comments::PullRequests;
pub use self::delivery::DeliverySink;
pub use self::error::PullError;
use self::error::Result;
pub use self::on_demand::{Fetch, FetchOptions, FetchReport, FetchedAttempt, LogCache, OwnJob, Purpose};
use self::puller::Puller;
pub use self::source::{Credentials, Provider, Source};
pub use self::webhook::{RunUpdate, is_signed};
use crate::{IngestReport, StatusReporter};

impl Source {
    /// Fetches all jobs that have ended and are not stored. The report lists under `failed` what has to wait for the
    /// next pull.
    pub fn pull_once(&self, sink: &dyn DeliverySink, reporter: &StatusReporter) -> Result<IngestReport> {
        let api = Api::new(self, reporter)?;
        match self.provider {
            Provider::Github => Puller::new(self, github::Github::new(api), sink, reporter).pull_once(),
            Provider::Gitlab => Puller::new(self, gitlab::Gitlab::new(api), sink, reporter).pull_once(),
        }
    }

    /// Fetches the runs that an address names, with as much of their history as their explanation needs. It asks this
    /// source's server, whichever host the address has.
    pub fn fetch<'a>(&self, address: &Address, options: &'a FetchOptions<'a>) -> Result<Box<dyn Fetch + 'a>> {
        let api = Api::for_session(self)?;
        match self.provider {
            Provider::Github => on_demand::fetch(github::Github::new(api), address, options),
            Provider::Gitlab => on_demand::fetch(gitlab::Gitlab::new(api), address, options),
        }
    }

    /// Polls at `interval`, and at once fetches the runs that `run_updates` names, until another daemon takes the
    /// lease.
    pub fn keep_pulling(
        &self,
        sink: &dyn DeliverySink,
        reporter: &StatusReporter,
        interval: Duration,
        run_updates: &Receiver<RunUpdate>,
    ) {
        match (Api::new(self, reporter), self.provider) {
            (Err(error), _) => reporter.fail(&error),
            (Ok(api), Provider::Github) => {
                Puller::new(self, github::Github::new(api), sink, reporter).keep_pulling(interval, run_updates)
            }
            (Ok(api), Provider::Gitlab) => {
                Puller::new(self, gitlab::Gitlab::new(api), sink, reporter).keep_pulling(interval, run_updates)
            }
        }
    }
}
