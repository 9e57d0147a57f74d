//! Looks for each alert's new matches among the jobs that have just ended, or are running.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use roaring::RoaringBitmap;
use whyred_ingester::{Gauge, mark};
use whyred_model::{Conclusion, Digest, JobId};
use whyred_query::{Expr, Field, Query, Stages, parse_accepted};
use whyred_store::{Alert, JobNo, JobRow, Marks, SavedQuery, Snapshot, hits_after, matching};

use super::notice::{Event, JOBS_LISTED, Notice};
use super::state::{FRESH_FOR, Rule, State};
use super::webhook::drop_orphans;
use super::{OUTBOX_MARKS, STATE_MARKS, is_since};
use crate::error::{Result, ServiceError};
use crate::ids::holders;
use crate::{Service, saved};

const INTERVAL: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// A job that started before this is not believed to be running still.
const LONGEST_JOB: SignedDuration = SignedDuration::from_hours(24);

struct Watch<'a> {
    service: &'a Service,
    url: &'a str,
    /// Of each job that was running in the last round, its number of lines.
    running: HashMap<JobNo, u64>,
    /// When a job was last seen to grow. A log without times has no other end.
    active_at: HashMap<JobNo, Timestamp>,
    /// The generation that each alert has searched, by the key of its state.
    searched: HashMap<String, u64>,
}

/// The jobs that can raise an alert, with their times.
type Fresh = HashMap<JobNo, (JobId, Timestamp)>;

pub(crate) fn keep_watch(service: &Service, url: &str, gauge: &Gauge) {
    let (running, active_at, searched) = Default::default();
    let (mut watch, mut next_sweep) = (Watch { service, url, running, active_at, searched }, Instant::now());
    while service.inlet.is_in_charge(gauge) {
        if next_sweep <= Instant::now() {
            drop_orphans(&service.inlet, &service.webhooks).unwrap_or_else(|error| gauge.fail(&error));
            next_sweep += SWEEP_INTERVAL;
        }
        match watch.round() {
            Ok(()) => gauge.catch_up(),
            Err(error) => gauge.fail(&error),
        }
        std::thread::sleep(INTERVAL);
    }
}

impl Watch<'_> {
    /// One alert that fails holds up no other.
    fn round(&mut self) -> Result<()> {
        let service = self.service;
        let mut states = service.inlet.read_marks::<State>(STATE_MARKS)?;
        let queries = service.backend.saved_queries()?;
        let alerts: Vec<_> = queries.iter().filter_map(|saved| Some((saved, saved.alert.as_ref()?))).collect();
        let mut outcome = Ok(());
        if !alerts.is_empty() {
            let snapshot = &*service.diagnosed_snapshot()?;
            let fresh = self.fresh(snapshot)?;
            for (saved, alert) in alerts {
                let state = states.remove(&saved.name.to_ascii_lowercase()).unwrap_or_default();
                let checked = self.check(snapshot, &fresh, saved, alert, state);
                outcome =
                    outcome.and(checked.map_err(|why| ServiceError::Invalid(format!("saved:{}: {why}", saved.name))));
            }
        }
        if !states.is_empty() {
            service.inlet.put_marks(states.into_keys().map(|name| (format!("{STATE_MARKS}{name}"), None)).collect())?;
        }
        outcome
    }

    fn fresh(&mut self, snapshot: &dyn Snapshot) -> Result<Fresh> {
        let (roster, now) = (snapshot.roster()?, Timestamp::now());
        let running = holders(snapshot, &Field::Conclusion.column(), Conclusion::Running.name())?;
        // A job that has just ended may be out of sight until it has its diagnosis.
        let is_in_sight = |job| snapshot.undiagnosed().is_none_or(|undiagnosed| !undiagnosed.jobs.contains(job));
        for (job, lines) in self.running.extract_if(|&job, _| is_in_sight(job)) {
            let is_active = roster.row(job).is_some_and(|row| row.log_lines > lines);
            self.active_at.extend(is_active.then_some((job, now)));
        }
        let is_plausible =
            |row: &&JobRow| row.created_at().is_some_and(|start| now.duration_since(start) <= LONGEST_JOB);
        self.running.extend(roster.rows(&running).filter(is_plausible).map(|row| (row.no, row.log_lines)));
        self.active_at.retain(|_, time| now.duration_since(*time) <= FRESH_FOR);
        let timed = |row: &JobRow| {
            let time = row.ended_at().max(self.active_at.get(&row.no).copied())?;
            (now.duration_since(time).abs() <= FRESH_FOR).then_some((row.no, (row.id, time.min(now))))
        };
        Ok(roster.newest_first().filter_map(timed).collect())
    }

    fn check(
        &mut self,
        snapshot: &dyn Snapshot,
        fresh: &Fresh,
        saved: &SavedQuery,
        alert: &Alert,
        stored: State,
    ) -> Result<()> {
        let (service, now, mut state) = (self.service, Timestamp::now(), stored.clone());
        let key = format!("{STATE_MARKS}{}", saved.name.to_ascii_lowercase());
        let rule = Rule::of(alert).map_err(ServiceError::Invalid)?;
        let filter = saved::expand(&Expr::Saved(saved.name.clone()), service)?;
        let since = state.counts_since(alert, Digest::of_value(&filter.to_string()), now);
        let mut new = Vec::new();
        if self.searched.get(&key) != Some(&snapshot.generation()) {
            let is_due = |(_, (_, time)): &(_, &(_, Timestamp))| since.is_none_or(|since| is_since(*time, since));
            let mut unseen: RoaringBitmap = fresh.iter().filter(is_due).map(|(&job, _)| job).collect();
            if rests_on_absence(&filter) {
                unseen -= holders(snapshot, &Field::Conclusion.column(), Conclusion::Running.name())?;
            }
            for sighting in &mut state.matches {
                // A merge may have given the job another id.
                if let Some(job) = snapshot.resolve(sighting.job)?.filter(|&job| unseen.remove(job)) {
                    sighting.job = fresh[&job].0;
                }
            }
            let found = matching(snapshot, &filter, &unseen, now, service.deadline())?;
            if found.partial {
                return Err(ServiceError::Invalid(
                    "it ran out of time; add a filter, or raise search.timeout".to_owned(),
                ));
            }
            new.extend(found.jobs.iter().map(|job| fresh[&job]));
        }
        let mut marks = Marks::new();
        if let Some((event, jobs)) = state.advance(&rule, new, now) {
            let notice = self.notice(snapshot, (saved, alert), filter, event, &jobs)?;
            marks
                .extend(alert.webhooks.iter().map(|name| mark(format!("{OUTBOX_MARKS}{name}/{}", notice.id), &notice)));
        }
        let fresh_ids: HashSet<JobId> = fresh.values().map(|&(id, _)| id).collect();
        state.forget(&rule, now, |job| fresh_ids.contains(&job));
        if state != stored {
            marks.extend([mark(key.clone(), &state)]);
            service.inlet.put_marks(marks)?;
        }
        if snapshot.undiagnosed().is_none() {
            self.searched.insert(key, snapshot.generation());
        }
        match alert.webhooks.iter().find(|name| !service.webhooks.contains(name)) {
            Some(name) => Err(ServiceError::Invalid(format!("the config no longer names its webhook `{name}`"))),
            None => Ok(()),
        }
    }

    fn notice(
        &self,
        snapshot: &dyn Snapshot,
        (saved, alert): (&SavedQuery, &Alert),
        filter: Expr,
        event: Event,
        jobs: &[JobId],
    ) -> Result<Notice> {
        let (roster, now) = (snapshot.roster()?, Timestamp::now());
        let mut rows = Vec::new();
        for &id in jobs.iter().rev().take(JOBS_LISTED) {
            rows.extend(snapshot.resolve(id)?.and_then(|job| Some((roster.row(job)?, 0))));
        }
        let query = Query { filter, stages: Stages::default() };
        let mut search = self.service.bare_search(&query);
        let pasted_lines = parse_accepted(&saved.query)?.pasted_lines;
        (search.now, search.max_matches, search.pasted_lines) = (now, 1, &pasted_lines);
        let mut listed = Vec::new();
        for ((hit, _), (row, _)) in hits_after(snapshot, &search, &rows)?.into_iter().zip(&rows) {
            listed.push((hit, snapshot.job(row.no)?.diagnosis.as_ref().map(|diagnosis| diagnosis.title.clone())));
        }
        Ok(Notice::new((saved, alert), super::Told { event, time: now, count: jobs.len() as u64 }, listed, self.url))
    }
}

/// That a log lacks something is only known at its end.
fn rests_on_absence(filter: &Expr) -> bool {
    let about_the_log = |leaves: Vec<&Expr>| {
        let is_one = |leaf: &&Expr| match leaf {
            Expr::Filter(filter) => filter.field().is_diagnosed(),
            other => matches!(other, Expr::Text(_)),
        };
        leaves.into_iter().filter(is_one).count()
    };
    about_the_log(filter.wanted()) < about_the_log(filter.leaves())
}
