//! Runs the worker that finds the pull requests whose comments are out of date, and posts the new text.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use jiff::{SignedDuration, Timestamp};
use whyred_ingester::pull::{PullRequests, Source};
use whyred_ingester::{StatusReporter, json_entry};
use whyred_model::Digest;
use whyred_service::{Result, Service, is_push_or_pull_request};
use whyred_store::{ChangeFeed, Entries, JobQuery, Number, SavedQuery};

use super::content::pull_request_comment;
use crate::time::is_since;

const INTERVAL: Duration = Duration::from_secs(1);
/// The jobs of a matrix end in a rush, and GitHub limits writes.
const PAUSE_PER_PULL_REQUEST: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(PAUSE_PER_PULL_REQUEST).with_max_delay(LONGEST_PAUSE).without_max_times();
/// A job that is stored later than this after its end is backfill.
const FRESH_FOR: SignedDuration = SignedDuration::from_hours(24);

const SINCE_PREFIX: &str = "comments/";

/// A repository's name in lower case, and the key of a pull request in that repository.
type PullRequest = (String, PullRequestKey);

/// The way in which a job identifies its pull request.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum PullRequestKey {
    /// The commit of a job that names no pull request, such as a job of a push.
    Commit(String),
    Number(u64),
}

/// A record of the last comment that was posted, so that an unchanged comment is not posted again.
struct PostedComment {
    text: Digest,
    has_failures: bool,
    at: Instant,
}

/// The worker that keeps the comments of one source's pull requests up to date.
struct Commenter<'a> {
    service: &'a Service,
    source: &'a Source,
    since: Timestamp,
    site: Option<&'a str>,
    github: PullRequests,
    /// The position up to which changed jobs have been added to `due`.
    changes: ChangeFeed,
    known_issues: Vec<SavedQuery>,
    /// The pull requests whose comments may be out of date.
    due: BTreeSet<PullRequest>,
    /// For each pull request, the end of its current pause and the backoff for further failures.
    pauses: HashMap<PullRequest, (Instant, ExponentialBackoff)>,
    posted: HashMap<PullRequest, PostedComment>,
}

/// Returns the time at which comments were last turned on for each source, and stores it. Earlier jobs cause no
/// comment.
pub(crate) fn enabled_since(service: &Service, sources: &[Source]) -> whyred_store::Result<Vec<Timestamp>> {
    let mut stored = service.ingester().read_entries::<Timestamp>(SINCE_PREFIX)?;
    let names: Vec<String> = sources.iter().map(|source| source.name().to_lowercase()).collect();
    let times: Vec<Timestamp> = names.iter().map(|name| stored.remove(name).unwrap_or_else(Timestamp::now)).collect();
    let mut entries: Entries = stored.into_keys().map(|name| (format!("{SINCE_PREFIX}{name}"), None)).collect();
    entries.extend(names.iter().zip(&times).map(|(name, time)| json_entry(format!("{SINCE_PREFIX}{name}"), time)));
    if !entries.is_empty() {
        service.ingester().put_entries(entries)?;
    }
    Ok(times)
}

/// Updates the comments of one source, for as long as this daemon holds the lease for them.
pub(crate) fn keep_commenting(
    service: &Service,
    source: &Source,
    since: Timestamp,
    site: Option<&str>,
    reporter: &StatusReporter,
) {
    let github = match PullRequests::new(source, reporter) {
        Ok(github) => github,
        Err(error) => return reporter.fail(&error),
    };
    let mut commenter = Commenter {
        service,
        source,
        since,
        site,
        github,
        changes: ChangeFeed::default(),
        known_issues: Vec::new(),
        due: BTreeSet::new(),
        pauses: HashMap::new(),
        posted: HashMap::new(),
    };
    while service.ingester().holds_lease(reporter) {
        if let Err(error) = commenter.find_due() {
            reporter.fail(&error);
        }
        commenter.update_due(reporter);
        std::thread::sleep(INTERVAL);
    }
}

impl Commenter<'_> {
    /// Adds the pull requests of newly finished jobs to `due`. A change to the known issues makes all recent ones due.
    fn find_due(&mut self) -> Result<()> {
        let mut known_issues = self.service.store().catalogue().saved_queries()?;
        known_issues.retain(|saved| saved.issue.is_some());
        if known_issues != self.known_issues {
            self.known_issues = known_issues;
            self.changes = ChangeFeed::default();
        }
        let snapshot = self.service.snapshot()?;
        let now = Timestamp::now();
        if self.changes.is_at(&snapshot) {
            return Ok(());
        }
        let is_fresh = |end: Timestamp| is_since(end, self.since) && now.duration_since(end) <= FRESH_FOR;
        let ended_lately = JobQuery::Range(Number::Ended, (now - FRESH_FOR).as_microsecond()..i64::MAX);
        let (changed, changes) = self.changes.advance(&snapshot, ended_lately)?;
        snapshot.preload(&changed)?;
        let changed = snapshot.rows(&changed)?;
        for row in changed.iter().filter(|row| row.ended_at().is_some_and(is_fresh)) {
            let job = &snapshot.job(row.no)?.summary;
            let repo = job.repo.as_ref().filter(|repo| self.source.covers(repo) && job.conclusion.is_final());
            let Some(repo) = repo.map(|repo| repo.to_lowercase()) else { continue };
            if job.pr.is_none() && job.conclusion.is_red() {
                // A failure on a base branch can turn a pull request's new failure into an inherited one.
                let with_failures = self.posted.iter().filter(|((own, _), posted)| *own == repo && posted.has_failures);
                self.due.extend(with_failures.map(|(pull, _)| pull.clone()));
            }
            if let Some(number) = job.pr {
                self.due.insert((repo, PullRequestKey::Number(number)));
            } else if let Some(sha) = &job.sha
                && is_push_or_pull_request(job)
            {
                self.due.insert((repo, PullRequestKey::Commit(sha.clone())));
            }
        }
        self.changes = changes;
        Ok(())
    }

    /// Updates each due pull request that is not paused, and then pauses it.
    fn update_due(&mut self, reporter: &StatusReporter) {
        let now = Instant::now();
        for pull in self.due.clone() {
            if self.pauses.get(&pull).is_some_and(|(end, _)| now < *end) {
                continue;
            }
            let mut backoff = match self.update(&pull) {
                Ok(is_done) => {
                    if is_done {
                        self.due.remove(&pull);
                    }
                    reporter.catch_up();
                    BACKOFF.build()
                }
                Err(error) => {
                    reporter.fail(&error);
                    self.pauses.remove(&pull).map_or_else(|| BACKOFF.build(), |(_, backoff)| backoff)
                }
            };
            let pause = backoff.next().unwrap_or(LONGEST_PAUSE);
            self.pauses.insert(pull, (Instant::now() + pause, backoff));
        }
        self.pauses.retain(|pull, (end, _)| now < *end || self.due.contains(pull));
        self.posted.retain(|_, posted| posted.at.elapsed() < FRESH_FOR.unsigned_abs());
        if self.due.is_empty() {
            reporter.catch_up();
        }
    }

    /// Updates one comment. Returns false if the pull request must be looked at again. It asks GitHub for the head
    /// commit, because a run of an older commit may be the last to end.
    fn update(&mut self, pull: &PullRequest) -> std::result::Result<bool, Box<dyn std::error::Error>> {
        let (repo, number) = match pull {
            (repo, PullRequestKey::Number(number)) => (repo, number),
            (repo, PullRequestKey::Commit(sha)) => {
                let numbers = self.github.at_commit(repo, sha)?;
                self.due.extend(numbers.into_iter().map(|number| (repo.clone(), PullRequestKey::Number(number))));
                return Ok(true);
            }
        };
        let Some(head) = self.github.head(repo, *number)? else { return Ok(true) };
        let Some(comment) = pull_request_comment(self.service, repo, *number, &head, self.site)? else {
            return Ok(true);
        };
        let digest = Digest::of_value(&comment.text);
        let has_failures = comment.has_failures && !comment.is_premature;
        if self.posted.get(pull).is_none_or(|posted| (posted.text, posted.has_failures) != (digest, has_failures)) {
            self.github.comment(repo, *number, &comment.text, has_failures)?;
            self.posted.insert(pull.clone(), PostedComment { text: digest, has_failures, at: Instant::now() });
        }
        Ok(!comment.is_premature)
    }
}
