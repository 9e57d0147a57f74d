//! When an alert fires and when it recovers. Nothing here does I/O or reads a clock.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use whyred_model::{Digest, JobId, time};
use whyred_store::Alert;

use super::Told;
use super::notice::Event;

const MAX_PERIOD: SignedDuration = SignedDuration::from_hours(90 * 24);
/// A job that is stored later than this after its end is backfill.
pub(super) const FRESH_FOR: SignedDuration = SignedDuration::from_hours(1);
const NOTICES_KEPT: usize = 10;

pub(super) struct Rule {
    threshold: usize,
    window: SignedDuration,
    cooldown: SignedDuration,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    /// The alert's own `since` and a hash of its filter with the saved queries put in, as last seen.
    armed: Option<(Option<Timestamp>, Digest)>,
    /// When a saved query that it draws on last changed.
    shifted_at: Option<Timestamp>,
    /// Oldest first.
    pub(super) matches: Vec<Sighting>,
    pub(super) is_firing: bool,
    /// The threshold was met, but the cool-down has held the notice back.
    is_owed: bool,
    fired_at: Option<Timestamp>,
    pub(super) notices: Vec<Told>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Sighting {
    pub(super) job: JobId,
    at: Timestamp,
    is_told: bool,
}

impl Rule {
    pub(super) fn of(alert: &Alert) -> Result<Self, String> {
        let period = |name: &str, text: &str| match time::parse_duration(text.trim()) {
            Ok(period) if period <= MAX_PERIOD => Ok(period),
            Ok(_) => Err(format!("{name}: it can be at most 90d")),
            Err(why) => Err(format!("{name}: {why}")),
        };
        let (window, cooldown) = (period("window", &alert.window)?, period("cooldown", &alert.cooldown)?);
        if alert.threshold == 0 || window.as_secs() == 0 {
            return Err("an alert's threshold is at least 1, and its window at least 1s".to_owned());
        }
        Ok(Self { threshold: alert.threshold as usize, window, cooldown })
    }
}

impl State {
    /// The time from which jobs count: what matches only because a query was edited is no news.
    pub(super) fn counts_since(&mut self, alert: &Alert, filter: Digest, now: Timestamp) -> Option<Timestamp> {
        let earlier = self.armed.replace((alert.since, filter));
        if earlier.is_some_and(|(since, digest)| since == alert.since && digest != filter) {
            self.shifted_at = Some(now);
        }
        alert.since.max(self.shifted_at)
    }

    /// Takes the new matches with their times, and gives what is to be told, with the jobs that it is about.
    pub(super) fn advance(
        &mut self,
        rule: &Rule,
        new: Vec<(JobId, Timestamp)>,
        now: Timestamp,
    ) -> Option<(Event, Vec<JobId>)> {
        self.matches.extend(new.iter().map(|&(job, at)| Sighting { job, at, is_told: false }));
        self.matches.sort_by_key(|sighting| sighting.at);
        // Jobs are stored late and out of order, so the window that they fill need not end now.
        let new: HashSet<JobId> = new.into_iter().map(|(job, _)| job).collect();
        let is_reached = |span: &&[Sighting]| {
            span[span.len() - 1].at.duration_since(span[0].at) <= rule.window
                && span.iter().any(|sighting| new.contains(&sighting.job))
        };
        if !self.is_owed
            && !new.is_empty()
            && let Some(start) = self.matches.windows(rule.threshold).find(is_reached).map(|span| span[0].at)
        {
            // What stayed below the threshold is part of no notice.
            self.matches.iter_mut().for_each(|sighting| sighting.is_told |= sighting.at < start);
            self.is_owed = true;
        }
        let is_in_window = |sighting: &&Sighting| now.duration_since(sighting.at) <= rule.window;
        let is_met = self.matches.iter().filter(is_in_window).count() >= rule.threshold;
        let has_passed = |period| self.fired_at.is_none_or(|time| now.duration_since(time) >= period);
        let (event, jobs) = if self.is_owed && has_passed(rule.cooldown) {
            let untold = self.matches.iter().filter(|sighting| !sighting.is_told);
            let jobs = untold.map(|sighting| sighting.job).collect();
            self.matches.iter_mut().for_each(|sighting| sighting.is_told = true);
            (self.is_owed, self.is_firing, self.fired_at) = (false, true, Some(now));
            (Event::Firing, jobs)
        } else if self.is_firing && !self.is_owed && !is_met && has_passed(rule.window) {
            self.is_firing = false;
            (Event::Recovered, Vec::new())
        } else {
            return None;
        };
        self.notices.insert(0, Told { event, time: now, count: jobs.len() as u64 });
        self.notices.truncate(NOTICES_KEPT);
        Some((event, jobs))
    }

    /// Drops the matches that no longer count, unless they could be taken for new again.
    pub(super) fn forget(&mut self, rule: &Rule, now: Timestamp, could_return: impl Fn(JobId) -> bool) {
        let is_owed = self.is_owed;
        self.matches.retain(|Sighting { job, at, is_told }| {
            now.duration_since(*at) <= rule.window + FRESH_FOR || (is_owed && !is_told) || could_return(*job)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A job matches at each of these minutes. Gives each notice as its minute and its number of jobs.
    fn notices(threshold: u32, cooldown: &str, minutes: &[i64]) -> Vec<(i64, usize)> {
        let mut alert = Alert::default();
        (alert.threshold, alert.cooldown) = (threshold, cooldown.to_owned());
        let rule = Rule::of(&alert).unwrap();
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
        let mut alert = Alert::default();
        (alert.threshold, alert.window) = (2, "5m".to_owned());
        let rule = Rule::of(&alert).unwrap();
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
