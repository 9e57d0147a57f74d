//! Decides when an alert fires and when it recovers. Nothing here does I/O or reads a clock.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use whyred_model::{Digest, JobId};
use whyred_service::AlertRule;
use whyred_store::Alert;

use super::notice::{Event, NoticeHeader};

/// A job that is stored later than this after its end is backfill.
pub(super) const FRESH_FOR: SignedDuration = SignedDuration::from_hours(1);
const NOTICES_KEPT: usize = 10;

/// The state of one alert, which is stored as a key-value entry.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    /// The alert's own `since` and the hash of its expanded filter, as last seen.
    #[serde(rename = "armed")]
    last_definition: Option<(Option<Timestamp>, Digest)>,
    /// The last time that the expanded filter changed because another saved query was edited.
    #[serde(rename = "shifted_at")]
    filter_changed_at: Option<Timestamp>,
    /// The jobs that have matched lately, oldest first.
    pub(super) matches: Vec<SeenMatch>,
    pub(super) is_firing: bool,
    /// True if the threshold was met, but the cool-down has held the notice back.
    #[serde(rename = "is_owed")]
    is_notice_pending: bool,
    fired_at: Option<Timestamp>,
    pub(super) notices: Vec<NoticeHeader>,
}

/// A job that has matched the alert, with the time at which it counts.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SeenMatch {
    pub(super) job: JobId,
    at: Timestamp,
    #[serde(rename = "is_told")]
    is_notified: bool,
}

impl State {
    /// Records the filter's hash, and returns the time from which jobs count. A job that matches only because a query
    /// was edited must not raise the alert.
    pub(super) fn counts_since(&mut self, alert: &Alert, filter: Digest, now: Timestamp) -> Option<Timestamp> {
        let earlier = self.last_definition.replace((alert.since, filter));
        if earlier.is_some_and(|(since, digest)| since == alert.since && digest != filter) {
            self.filter_changed_at = Some(now);
        }
        alert.since.max(self.filter_changed_at)
    }

    /// Records new matches with their times. If a notice is due, returns its event and the jobs that it is about.
    pub(super) fn advance(
        &mut self,
        rule: &AlertRule,
        new: Vec<(JobId, Timestamp)>,
        now: Timestamp,
    ) -> Option<(Event, Vec<JobId>)> {
        self.matches.extend(new.iter().map(|&(job, at)| SeenMatch { job, at, is_notified: false }));
        self.matches.sort_by_key(|seen| seen.at);
        // Jobs are stored late and out of order, so the window that they fill need not end now.
        let new: HashSet<JobId> = new.into_iter().map(|(job, _)| job).collect();
        let is_reached = |span: &&[SeenMatch]| {
            span[span.len() - 1].at.duration_since(span[0].at) <= rule.window
                && span.iter().any(|seen| new.contains(&seen.job))
        };
        if !self.is_notice_pending
            && !new.is_empty()
            && let Some(start) = self.matches.windows(rule.threshold).find(is_reached).map(|span| span[0].at)
        {
            // Earlier matches stayed below the threshold, so no notice will list them.
            for seen in self.matches.iter_mut().filter(|seen| seen.at < start) {
                seen.is_notified = true;
            }
            self.is_notice_pending = true;
        }
        let is_in_window = |seen: &&SeenMatch| now.duration_since(seen.at) <= rule.window;
        let is_met = self.matches.iter().filter(is_in_window).count() >= rule.threshold;
        let has_passed = |period| self.fired_at.is_none_or(|time| now.duration_since(time) >= period);
        let (event, jobs) = if self.is_notice_pending && has_passed(rule.cooldown) {
            let unnotified = self.matches.iter().filter(|seen| !seen.is_notified);
            let jobs = unnotified.map(|seen| seen.job).collect();
            for seen in &mut self.matches {
                seen.is_notified = true;
            }
            self.is_notice_pending = false;
            self.is_firing = true;
            self.fired_at = Some(now);
            (Event::Firing, jobs)
        } else if self.is_firing && !self.is_notice_pending && !is_met && has_passed(rule.window) {
            self.is_firing = false;
            (Event::Recovered, Vec::new())
        } else {
            return None;
        };
        self.notices.insert(0, NoticeHeader { event, time: now, count: jobs.len() as u64 });
        self.notices.truncate(NOTICES_KEPT);
        Some((event, jobs))
    }

    /// Drops the matches that no longer count, except those that a later search could mistake for new ones.
    pub(super) fn forget(&mut self, rule: &AlertRule, now: Timestamp, could_return: impl Fn(JobId) -> bool) {
        let is_notice_pending = self.is_notice_pending;
        self.matches.retain(|SeenMatch { job, at, is_notified }| {
            now.duration_since(*at) <= rule.window + FRESH_FOR
                || (is_notice_pending && !is_notified)
                || could_return(*job)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates a job matching at each of these minutes. Returns each notice's minute and number of jobs.
    fn notices(threshold: u32, cooldown: &str, minutes: &[i64]) -> Vec<(i64, usize)> {
        let alert = Alert { threshold, cooldown: cooldown.to_owned(), ..Alert::default() };
        let rule = AlertRule::of(&alert).unwrap();
        let mut state = State::default();
        let tick = |minute| {
            let now = Timestamp::from_second(minute * 60).unwrap();
            let new = minutes.iter().filter(|&&at| at == minute).map(|_| (JobId(minute as u64), now)).collect();
            let notice = state.advance(&rule, new, now);
            state.forget(&rule, now, |_| false);
            notice.map(|(_, jobs)| (minute, jobs.len()))
        };
        (0..600).filter_map(tick).collect()
    }

    #[test]
    fn matches_in_a_cool_down_are_told_after_it() {
        assert_eq!(notices(1, "10m", &[0, 3, 4, 30]), [(0, 1), (10, 2), (30, 1), (91, 0)]);
        assert_eq!(notices(1, "5h", &[0, 100]), [(0, 1), (61, 0), (300, 1), (360, 0)]);
    }

    #[test]
    fn matches_that_are_stored_late_count_by_their_own_times() {
        let alert = Alert { threshold: 2, window: "5m".to_owned(), ..Alert::default() };
        let rule = AlertRule::of(&alert).unwrap();
        let at = |minute: u64| Timestamp::from_second(minute as i64 * 60).unwrap();
        let mut state = State::default();
        let mut store = |minute| state.advance(&rule, vec![(JobId(minute), at(minute))], at(40));
        assert_eq!([store(20), store(1)], [None, None]);
        assert_eq!(store(18), Some((Event::Firing, vec![JobId(18), JobId(20)])));
    }

    #[test]
    fn a_threshold_counts_within_its_window() {
        assert_eq!(notices(3, "10m", &[0, 40, 80, 120]), []);
        assert_eq!(notices(3, "10m", &[0, 70, 80, 90, 95]), [(90, 3), (100, 1), (160, 0)]);
    }
}
