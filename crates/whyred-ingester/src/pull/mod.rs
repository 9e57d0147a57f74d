//! Sources that fetch jobs from a CI system's API.

mod api;
mod app;
mod comments;
mod delivery;
mod github;
mod gitlab;
mod puller;
mod webhook;

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::Url;
use whyred_model::Record;

use self::api::{Api, Body};
pub use self::app::App;
pub use self::comments::PullRequests;
use self::puller::Puller;
pub use self::webhook::{Nudge, is_signed};
use crate::{Gauge, IngestReport};

/// One line that says what went wrong and, where that is known, what to change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PullError(pub String);

type Result<T> = std::result::Result<T, PullError>;

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Provider {
    Github,
    Gitlab,
}

#[derive(Clone)]
#[non_exhaustive]
pub enum Credentials {
    Token(String),
    App(App),
}

#[derive(Clone)]
pub struct Source {
    provider: Provider,
    base: Url,
    /// A repository or project, or the organisation or group that holds them.
    scope: String,
    credentials: Credentials,
    /// How far back the first pull goes.
    pub since: Duration,
    /// If not, passing jobs are stored without their logs.
    pub passing_logs: bool,
    pub max_yaml_aliases: usize,
}

/// Where a source keeps what it has fetched: a store in this process, or a daemon.
pub trait Depot {
    fn marks(&self, prefix: &str) -> Result<BTreeMap<String, String>>;

    /// Stores jobs and marks at once, with [`crate::Inlet::take_delivery`].
    fn deliver(&self, delivery: Box<dyn Read + Send>) -> Result<IngestReport>;

    /// See [`crate::Inlet::is_in_charge`].
    fn is_in_charge(&self, _gauge: &Gauge) -> bool {
        true
    }
}

/// What differs between CI systems.
trait Forge {
    type Run: ForgeRun;

    fn repos(&mut self, scope: &str) -> Result<Vec<String>>;

    /// The runs that were active from `start` on, the newest first. Unless `thorough`, it may miss a re-run of an older one.
    fn runs(&mut self, repo: &str, start: Timestamp, thorough: bool) -> Result<Vec<Self::Run>>;

    /// None if it was deleted.
    fn run(&mut self, repo: &str, id: u64) -> Result<Option<Self::Run>>;

    /// Of all its attempts.
    fn jobs(&mut self, repo: &str, run: &Self::Run) -> Result<Vec<ListedJob>>;

    /// Adds the facts that take further requests.
    fn complete(&mut self, repo: &str, run: &Self::Run, job: &mut ListedJob) -> Result<()>;

    fn log(&mut self, repo: &str, job: u64) -> Result<FetchedLog>;

    /// Nothing has worked for a while.
    fn is_down(&self) -> bool;
}

trait ForgeRun {
    fn id(&self) -> u64;
    /// It changes when the run does.
    fn version(&self) -> String;
    fn is_over(&self) -> bool;
}

struct ListedJob {
    id: u64,
    is_over: bool,
    /// A later attempt lists it, but did not run it again.
    is_copy: bool,
    record: Record,
    /// Where its annotations are.
    check_id: Option<u64>,
}

enum FetchedLog {
    Here(Body),
    /// It has expired, or was not asked for.
    Gone,
    /// It may not have been uploaded yet.
    Missing,
}

impl Provider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Github => "github",
            Self::Gitlab => "gitlab",
        }
    }
}

impl Source {
    /// `scope` may be pasted as its web address. Without `api_url`, it is on github.com or gitlab.com.
    pub fn new(provider: Provider, api_url: Option<&str>, scope: &str, credentials: Credentials) -> Result<Self> {
        let (default, max_parts) = match provider {
            Provider::Github => ("https://api.github.com", 2),
            Provider::Gitlab => ("https://gitlab.com/api/v4", usize::MAX),
        };
        let api_url = api_url.unwrap_or(default).trim();
        let base = Url::parse(api_url).ok().filter(|base| ["http", "https"].contains(&base.scheme()));
        let base = base.ok_or_else(|| PullError(format!("`{api_url}` is no API's URL; write it as {default}")))?;
        let path =
            scope.trim().split_once("://").map_or(scope.trim(), |(_, rest)| rest.split_once('/').unwrap_or_default().1);
        let path = path.trim_end_matches("/*").trim_matches('/').trim_end_matches(".git");
        let is_name = |part: &str| {
            !part.trim_matches('.').is_empty()
                && part.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter))
        };
        if !path.split('/').all(is_name) || path.split('/').count() > max_parts {
            return Err(PullError(format!("`{scope}` is no repository; write OWNER/REPO, or OWNER for all of them")));
        }
        if matches!(&credentials, Credentials::Token(token) if !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(PullError("the token holds spaces or other characters that no token has".to_owned()));
        }
        let since = Duration::from_hours(30 * 24);
        Ok(Self {
            provider,
            base,
            scope: path.to_owned(),
            credentials,
            since,
            passing_logs: true,
            max_yaml_aliases: whyred_formats::ReadLimits::default().max_yaml_aliases,
        })
    }

    pub fn name(&self) -> String {
        format!("{}:{}", self.provider.name(), self.scope)
    }

    /// Whether this repository on GitHub is one of its own.
    pub fn covers(&self, repo: &str) -> bool {
        let owner = repo.split('/').next().unwrap_or_default();
        self.provider == Provider::Github && [repo, owner].iter().any(|name| name.eq_ignore_ascii_case(&self.scope))
    }

    /// Fetches whatever has ended and is not stored. The report has an entry under `failed` for what has to wait for the next pull.
    pub fn pull_once(&self, depot: &dyn Depot, gauge: &Gauge) -> Result<IngestReport> {
        let api = Api::new(self, gauge)?;
        match self.provider {
            Provider::Github => Puller::new(self, github::Github::new(api), depot, gauge).pull_once(),
            Provider::Gitlab => Puller::new(self, gitlab::Gitlab::new(api), depot, gauge).pull_once(),
        }
    }

    /// Polls at this interval, and looks at once at the runs that `nudges` name, until another daemon is in charge.
    pub fn keep_pulling(&self, depot: &dyn Depot, gauge: &Gauge, interval: Duration, nudges: &Receiver<Nudge>) {
        match (Api::new(self, gauge), self.provider) {
            (Err(error), _) => gauge.fail(&error),
            (Ok(api), Provider::Github) => {
                Puller::new(self, github::Github::new(api), depot, gauge).keep_pulling(interval, nudges)
            }
            (Ok(api), Provider::Gitlab) => {
                Puller::new(self, gitlab::Gitlab::new(api), depot, gauge).keep_pulling(interval, nudges)
            }
        }
    }
}

impl From<std::io::Error> for PullError {
    fn from(error: std::io::Error) -> Self {
        Self(format!("cannot use a temporary file: {error}"))
    }
}
