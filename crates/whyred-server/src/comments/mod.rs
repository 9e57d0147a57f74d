//! Keeps one comment on each pull request whose jobs have failed.

mod text;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use roaring::RoaringBitmap;
use whyred_ingester::pull::{PullRequests, Source};
use whyred_ingester::{Gauge, mark};
use whyred_model::{Digest, RunId};
use whyred_query::{Expr, Field, Filter};
use whyred_store::{JobRow, Marks, SavedQuery, Snapshot, matching};

use crate::Service;
use crate::alerts::is_since;
use crate::error::Result;

const INTERVAL: Duration = Duration::from_secs(1);
/// The jobs of a matrix end in a rush, and GitHub limits writes.
const PAUSE_PER_PULL_REQUEST: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A job that is stored later than this after its end is backfill.
const FRESH_FOR: SignedDuration = SignedDuration::from_hours(24);

/// A repository and a number.
type PullRequest = (String, u64);

struct Commenter<'a> {
    service: &'a Service,
    source: &'a Source,
    since: Timestamp,
    site: Option<&'a str>,
    github: PullRequests,
    /// What `due` has taken into account.
    generation: u64,
    known_issues: Vec<SavedQuery>,
    due: BTreeSet<PullRequest>,
    /// Until when each is left alone, and how long that pause is.
    pauses: HashMap<PullRequest, (Instant, Duration)>,
    /// A hash of what was last said on each, and when.
    said: HashMap<PullRequest, (Digest, Instant)>,
}

/// When comments were first turned on for this source. Earlier jobs cause none.
pub(crate) fn enabled_since(service: &Service, source: &Source) -> whyred_store::Result<Timestamp> {
    let key = format!("comments/{}/since", source.name().to_lowercase());
    let since = service.inlet.read_marks(&key)?.into_values().next().unwrap_or_else(Timestamp::now);
    service.inlet.put_marks(Marks::from([mark(key, &since)])).map(|()| since)
}

pub(crate) fn keep_commenting(service: &Service, source: &Source, since: Timestamp, site: Option<&str>, gauge: &Gauge) {
    let github = match PullRequests::new(source, gauge) {
        Ok(github) => github,
        Err(error) => return gauge.fail(&error),
    };
    let (generation, known_issues, due, pauses, said) = Default::default();
    let mut commenter = Commenter { service, source, since, site, github, generation, known_issues, due, pauses, said };
    loop {
        if let Err(error) = commenter.find_due() {
            gauge.fail(&error);
        }
        commenter.update_due(gauge);
        std::thread::sleep(INTERVAL);
    }
}

impl Commenter<'_> {
    fn find_due(&mut self) -> Result<()> {
        let mut known_issues = self.service.backend.saved_queries()?;
        known_issues.retain(|saved| saved.issue.is_some());
        if known_issues != self.known_issues {
            (self.known_issues, self.generation) = (known_issues, 0);
        }
        let (snapshot, now) = (self.service.backend.snapshot()?, Timestamp::now());
        if snapshot.generation() == self.generation {
            return Ok(());
        }
        let is_fresh = |end: Timestamp| is_since(end, self.since) && now.duration_since(end) <= FRESH_FOR;
        let is_news = |row: &&JobRow| row.changed > self.generation && row.ended_at().is_some_and(is_fresh);
        for row in snapshot.roster()?.newest_first().iter().filter(is_news) {
            let job = &snapshot.job(row.no)?.summary;
            let repo = job.repo.as_ref().filter(|repo| self.source.covers(repo) && job.conclusion.is_final());
            self.due.extend(repo.map(|repo| repo.to_lowercase()).zip(job.pr));
        }
        self.generation = snapshot.generation();
        Ok(())
    }

    fn update_due(&mut self, gauge: &Gauge) {
        let now = Instant::now();
        for pull in self.due.clone() {
            let pause = self.pauses.get(&pull).copied();
            if pause.is_some_and(|(end, _)| now < end) {
                continue;
            }
            let pause = match self.update(&pull) {
                Ok(()) => {
                    self.due.remove(&pull);
                    gauge.catch_up();
                    PAUSE_PER_PULL_REQUEST
                }
                Err(error) => {
                    gauge.fail(&error);
                    pause.map_or(PAUSE_PER_PULL_REQUEST, |(_, pause)| (pause * 2).min(LONGEST_PAUSE))
                }
            };
            self.pauses.insert(pull, (Instant::now() + pause, pause));
        }
        self.pauses.retain(|pull, (end, _)| now < *end || self.due.contains(pull));
        self.said.retain(|_, (_, time)| time.elapsed() < FRESH_FOR.unsigned_abs());
        if self.due.is_empty() {
            gauge.catch_up();
        }
    }

    /// Only GitHub knows the head: a run of an older commit may be the last to end.
    fn update(&mut self, pull: &PullRequest) -> std::result::Result<(), Box<dyn std::error::Error>> {
        let (repo, number) = pull;
        let Some(head) = self.github.head(repo, *number)? else { return Ok(()) };
        let Some((text, has_failures)) = self.service.comment(repo, *number, &head, self.site)? else { return Ok(()) };
        let digest = Digest::of_value(&text);
        if self.said.get(pull).is_none_or(|(said, _)| *said != digest) {
            self.github.comment(repo, *number, &text, has_failures)?;
            self.said.insert(pull.clone(), (digest, Instant::now()));
        }
        Ok(())
    }
}

impl Service {
    /// The comment on a pull request at this commit, and whether it tells of failures. None if no such job is stored.
    pub(crate) fn comment(
        &self,
        repo: &str,
        number: u64,
        sha: &str,
        site: Option<&str>,
    ) -> Result<Option<(String, bool)>> {
        let snapshot = &*self.diagnosed_snapshot()?;
        let filters = [(Field::Repo, repo), (Field::Pr, &number.to_string()), (Field::Sha, sha)];
        let Some(filters) =
            filters.iter().map(|(field, value)| Filter::equal_to(field, value)).collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let filter = Expr::and(filters.into_iter().map(Expr::Filter));
        let jobs = matching(snapshot, &filter, snapshot.roster()?.all(), Timestamp::now(), self.deadline())?.jobs;
        let explain = |run_id| self.explain_run(snapshot, run_id, &mut Vec::new());
        let runs = latest_runs(snapshot, &jobs)?.into_iter().map(explain).collect::<Result<Vec<_>>>()?;
        let has_failures = runs.iter().any(|run| !run.failures.is_empty());
        Ok((!runs.is_empty()).then(|| (text::of(&runs, sha, site), has_failures)))
    }
}

/// Of each workflow, the last attempt of its last run. A job with no run stands for its name.
fn latest_runs(snapshot: &dyn Snapshot, jobs: &RoaringBitmap) -> Result<Vec<RunId>> {
    let mut latest = BTreeMap::new();
    for job in jobs {
        let job = &snapshot.job(job)?.summary;
        let series = (job.workflow.clone(), job.event.clone(), job.job.clone().filter(|_| job.run.is_none()));
        let run = (job.created, job.attempt, job.run_id);
        latest.entry(series).and_modify(|known| *known = run.max(*known)).or_insert(run);
    }
    let mut runs: Vec<RunId> = Vec::new();
    for (_, _, run_id) in latest.into_values() {
        runs.extend(Some(run_id).filter(|run_id| !runs.contains(run_id)));
    }
    Ok(runs)
}
