//! Looks for each alert's new matches among the jobs that have just ended, or are running.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use roaring::RoaringBitmap;
use whyred_ingester::{StatusReporter, json_entry};
use whyred_model::{Conclusion, Digest, JobId};
use whyred_query::{Expr, Field, Query, Stages, parse_stored};
use whyred_service::{ALERT_STATE_PREFIX, AlertRule, OUTBOX_PREFIX, Result, Service, ServiceError};
use whyred_store::{Alert, Entries, JobNo, JobQuery, Number, SavedQuery, Snapshot, hits_after, matching};

use super::notice::{Event, JOBS_LISTED, Notice, NoticeHeader};
use super::state::{FRESH_FOR, State};
use super::webhook::drop_orphaned_notices;
use crate::time::is_since;

const INTERVAL: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// A job that started before this is not believed to be running still.
const LONGEST_JOB: SignedDuration = SignedDuration::from_hours(24);

/// The memory that the alert worker keeps from one round of checks to the next.
struct AlertChecker<'a> {
    service: &'a Service,
    url: &'a str,
    /// The number of log lines of each job that was running in the last round.
    running: HashMap<JobNo, u64>,
    /// The time at which each job was last seen to grow. A log without timestamps has no other end time.
    active_at: HashMap<JobNo, Timestamp>,
    /// The last search of each alert, by the key of the alert's state.
    searched: HashMap<String, LastSearch>,
}

/// A record of the jobs that an alert has searched already, so that the next round can skip them.
struct LastSearch {
    generation: u64,
    /// The hash of the alert's filter.
    filter: Digest,
    /// The jobs that did not match, each with the stamp that it had.
    misses: HashMap<JobNo, u64>,
}

/// The jobs that can raise an alert, because they have ended or grown lately.
type Fresh = HashMap<JobNo, FreshJob>;

/// A job that has ended or grown lately.
struct FreshJob {
    id: JobId,
    /// When the job ended, or was last seen to grow.
    time: Timestamp,
    /// The stamp of the job's last change.
    changed: u64,
    is_running: bool,
}

/// Checks all alerts twice a second, for as long as this daemon holds the lease for alerts.
pub(crate) fn keep_checking_alerts(service: &Service, url: &str, reporter: &StatusReporter) {
    let mut checker =
        AlertChecker { service, url, running: HashMap::new(), active_at: HashMap::new(), searched: HashMap::new() };
    let mut next_sweep = Instant::now();
    while service.ingester().holds_lease(reporter) {
        if next_sweep <= Instant::now() {
            if let Err(error) = drop_orphaned_notices(service.ingester(), service.webhook_names()) {
                reporter.fail(&error);
            }
            next_sweep += SWEEP_INTERVAL;
        }
        match checker.round() {
            Ok(()) => reporter.catch_up(),
            Err(error) => reporter.fail(&error),
        }
        std::thread::sleep(INTERVAL);
    }
}

impl AlertChecker<'_> {
    /// Checks every alert once, and deletes the states of removed alerts. A failing alert does not hold up the others.
    fn round(&mut self) -> Result<()> {
        let service = self.service;
        let mut states = service.ingester().read_entries::<State>(ALERT_STATE_PREFIX)?;
        let queries = service.store().catalogue().saved_queries()?;
        let alerts: Vec<_> = queries.iter().filter_map(|saved| Some((saved, saved.alert.as_ref()?))).collect();
        let mut outcome = Ok(());
        if !alerts.is_empty() {
            let snapshot = &service.diagnosed_snapshot()?;
            let fresh = self.fresh(snapshot)?;
            for (saved, alert) in alerts {
                let state = states.remove(&saved.name.to_ascii_lowercase()).unwrap_or_default();
                let checked = self.check(snapshot, &fresh, saved, alert, state);
                if let Err(why) = checked
                    && outcome.is_ok()
                {
                    outcome = Err(ServiceError::Invalid(format!("saved:{}: {why}", saved.name)));
                }
            }
        }
        if !states.is_empty() {
            let deletions = states.into_keys().map(|name| (format!("{ALERT_STATE_PREFIX}{name}"), None)).collect();
            service.ingester().put_entries(deletions)?;
        }
        outcome
    }

    /// Returns the jobs that can raise an alert now, and notes which of the running jobs have grown.
    fn fresh(&mut self, snapshot: &Snapshot<'_>) -> Result<Fresh> {
        let now = Timestamp::now();
        // The snapshot may hide a job that has just ended until the job has its diagnosis.
        let is_visible = |job| snapshot.undiagnosed().is_none_or(|undiagnosed| !undiagnosed.jobs.contains(job));
        let were_running = snapshot.rows(&self.running.keys().copied().collect())?;
        for (job, lines) in self.running.extract_if(|&job, _| is_visible(job)) {
            if were_running.get(job).is_some_and(|row| row.log_lines > lines) {
                self.active_at.insert(job, now);
            }
        }
        self.active_at.retain(|_, time| now.duration_since(*time) <= FRESH_FOR);

        let is_running = JobQuery::ended_in(&[Conclusion::Running]);
        let started_lately = JobQuery::Range(Number::Created, (now - LONGEST_JOB).as_microsecond()..i64::MAX);
        let running = snapshot.rows(&snapshot.find(&started_lately.and(is_running.clone()))?)?;
        self.running.extend(running.iter().map(|row| (row.no, row.log_lines)));

        let period = (now - FRESH_FOR).as_microsecond()..(now + FRESH_FOR).as_microsecond() + 1;
        let mut jobs = snapshot.find(&JobQuery::Range(Number::Ended, period))?;
        jobs.extend(self.active_at.keys());
        let running = snapshot.find(&JobQuery::among(&jobs).and(is_running))?;
        let mut fresh = Fresh::new();
        for row in snapshot.rows(&jobs)?.iter() {
            let time = row.ended_at().max(self.active_at.get(&row.no).copied());
            if let Some(time) = time.filter(|time| now.duration_since(*time).abs() <= FRESH_FOR) {
                let is_running = running.contains(row.no);
                fresh.insert(row.no, FreshJob { id: row.id, time: time.min(now), changed: row.changed, is_running });
            }
        }
        Ok(fresh)
    }

    /// Returns the fresh jobs that have come to match an alert's filter, and what the search has ruled out.
    fn new_matches(
        &self,
        snapshot: &Snapshot<'_>,
        fresh: &Fresh,
        (key, filter): (&str, &Expr),
        since: Option<Timestamp>,
        state: &mut State,
    ) -> Result<(RoaringBitmap, LastSearch)> {
        let filter_hash = Digest::of_value(&filter.to_string());
        let waits_for_end = depends_on_absence(filter);
        let can_count =
            |job: &FreshJob| since.is_none_or(|since| is_since(job.time, since)) && !(waits_for_end && job.is_running);
        let mut unseen: RoaringBitmap = fresh.iter().filter(|(_, job)| can_count(job)).map(|(&no, _)| no).collect();
        let fresh_by_id: HashMap<JobId, JobNo> = fresh.iter().map(|(&no, job)| (job.id, no)).collect();
        for seen in &mut state.matches {
            // A merge may have given the job another id.
            let job = match fresh_by_id.get(&seen.job) {
                Some(&job) => Some(job),
                None => snapshot.resolve(seen.job)?,
            };
            if let Some(job) = job
                && unseen.remove(job)
            {
                seen.job = fresh[&job].id;
            }
        }
        let mut due = unseen.clone();
        if let Some(last) =
            self.searched.get(key).filter(|last| last.filter == filter_hash && depends_on_job_alone(filter))
        {
            due = unseen.iter().filter(|job| last.misses.get(job) != Some(&fresh[job].changed)).collect();
        }
        let found = matching(snapshot, filter, JobQuery::among(&due), Timestamp::now(), self.service.deadline())?;
        if found.partial {
            return Err(ServiceError::Invalid("it ran out of time; add a filter, or raise search.timeout".to_owned()));
        }
        let misses = (unseen - &found.jobs - found.unsearched).iter().map(|job| (job, fresh[&job].changed)).collect();
        Ok((found.jobs, LastSearch { generation: snapshot.generation(), filter: filter_hash, misses }))
    }

    /// Advances one alert, and queues its notice if it has one.
    fn check(
        &mut self,
        snapshot: &Snapshot<'_>,
        fresh: &Fresh,
        saved: &SavedQuery,
        alert: &Alert,
        stored: State,
    ) -> Result<()> {
        let service = self.service;
        let now = Timestamp::now();
        let mut state = stored.clone();
        let key = format!("{ALERT_STATE_PREFIX}{}", saved.name.to_ascii_lowercase());
        let rule = AlertRule::of(alert).map_err(ServiceError::Invalid)?;
        let filter = service.expand_saved(&Expr::Saved(saved.name.clone()))?;
        let since = state.counts_since(alert, Digest::of_value(&filter.to_string()), now);
        let mut new = Vec::new();
        let mut search = None;
        if self.searched.get(&key).is_none_or(|last| last.generation != snapshot.generation()) {
            let (jobs, searched) = self.new_matches(snapshot, fresh, (&key, &filter), since, &mut state)?;
            new.extend(jobs.iter().map(|job| (fresh[&job].id, fresh[&job].time)));
            search = Some(searched);
        }
        let mut entries = Entries::new();
        if let Some((event, jobs)) = state.advance(&rule, new, now) {
            let notice = self.notice(snapshot, (saved, alert), filter, event, &jobs)?;
            entries.extend(
                alert.webhooks.iter().map(|name| json_entry(format!("{OUTBOX_PREFIX}{name}/{}", notice.id), &notice)),
            );
        }
        state.forget(&rule, now, |id| fresh.values().any(|job| job.id == id));
        if state != stored {
            entries.extend([json_entry(key.clone(), &state)]);
            service.ingester().put_entries(entries)?;
        }
        if let Some(search) = search.filter(|_| snapshot.undiagnosed().is_none()) {
            self.searched.insert(key, search);
        }
        match alert.webhooks.iter().find(|name| !service.webhook_names().contains(name)) {
            Some(name) => Err(ServiceError::Invalid(format!("the config no longer names its webhook `{name}`"))),
            None => Ok(()),
        }
    }

    /// Builds the notice for an event, with the first matching line of each of the newest jobs.
    fn notice(
        &self,
        snapshot: &Snapshot<'_>,
        (saved, alert): (&SavedQuery, &Alert),
        filter: Expr,
        event: Event,
        jobs: &[JobId],
    ) -> Result<Notice> {
        let now = Timestamp::now();
        let mut rows = Vec::new();
        for &id in jobs.iter().rev().take(JOBS_LISTED) {
            if let Some(job) = snapshot.resolve(id)? {
                rows.extend(snapshot.row(job)?.map(|row| (row, 0)));
            }
        }
        let query = Query { filter, stages: Stages::default() };
        let mut search = self.service.search_without_hits(&query);
        let pasted_lines = parse_stored(&saved.query)?.pasted_lines;
        search.now = now;
        search.max_matches = 1;
        search.pasted_lines = &pasted_lines;
        let mut listed = Vec::new();
        for ((hit, _), (row, _)) in hits_after(snapshot, &search, &rows)?.into_iter().zip(&rows) {
            listed.push((hit, snapshot.job(row.no)?.diagnosis.as_ref().map(|diagnosis| diagnosis.title.clone())));
        }
        let header = NoticeHeader { event, time: now, count: jobs.len() as u64 };
        Ok(Notice::new((saved, alert), header, listed, self.url))
    }
}

/// Returns true if a job can only come to match this filter by changing. A verdict, a blame or an age can change
/// without that.
fn depends_on_job_alone(filter: &Expr) -> bool {
    filter.leaves().into_iter().all(|leaf| match leaf {
        Expr::Filter(filter) => {
            filter.verdicts().next().is_none() && !matches!(filter.field(), Field::Created | Field::Blame)
        }
        Expr::Known(issues) => issues.iter().all(depends_on_job_alone),
        Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::Text(_) | Expr::Saved(_) => true,
    })
}

/// Returns true if the filter negates text or a field from the log. Such a filter can only be decided once the log has
/// ended.
fn depends_on_absence(filter: &Expr) -> bool {
    let about_the_log = |leaves: Vec<&Expr>| {
        let is_one = |leaf: &&Expr| match leaf {
            Expr::Filter(filter) => filter.field().is_diagnosed() || filter.field().is_derived(),
            Expr::Text(_) => true,
            Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::Saved(_) | Expr::Known(_) => false,
        };
        leaves.into_iter().filter(is_one).count()
    };
    about_the_log(filter.positive_leaves()) < about_the_log(filter.leaves())
}
