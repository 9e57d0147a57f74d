//! Jobs over time: a histogram whose bars narrow the query, and a small trend line.

use askama::Template;
use jiff::{SignedDuration, Timestamp};
use roaring::RoaringBitmap;
use whyred_query::Field;

use super::census::Census;
use super::search_box::{Refiner, having};
use crate::wording::{count, day, minute, number};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const WEEK: i64 = 7 * DAY;
const STEPS: [i64; 10] = [60, 300, 900, HOUR, 3 * HOUR, 6 * HOUR, DAY, WEEK, 4 * WEEK, 13 * WEEK];
/// Buckets count from here, as those of `timeline` do.
const FIRST_MONDAY: i64 = 4 * DAY;
const MAX_BARS: i64 = 60;
const MIN_BARS: i64 = 12;
/// For a step that the query chose.
const MAX_CHOSEN_BARS: i64 = 400;
const TREND_BARS: i64 = 30;

#[derive(Template)]
#[template(path = "histogram.html")]
pub(super) struct Histogram {
    bars: Vec<Bar>,
    /// Of a bar, in percent.
    width: f64,
    step: String,
    most: String,
    ends: [String; 2],
}

/// Its sizes are in percent.
struct Bar {
    left: f64,
    height: f64,
    red_height: f64,
    label: String,
    link: String,
}

#[derive(Template)]
#[template(path = "trend.html")]
pub(super) struct Trend {
    /// The position and the height of each bar that has jobs, in a box of 120 by 24.
    bars: Vec<(usize, u64)>,
    label: String,
}

impl Histogram {
    pub(super) fn new(
        census: &Census<'_>,
        jobs: &RoaringBitmap,
        step: Option<SignedDuration>,
        refiner: &Refiner,
    ) -> Option<Self> {
        let [first, last] = period(census, jobs)?;
        let chosen =
            step.map(|step| step.as_secs()).filter(|&step| step > 0 && (last - first) / step < MAX_CHOSEN_BARS);
        let fitting = STEPS.into_iter().find(|step| (last - first) / step < MAX_BARS);
        let step = chosen.or(fitting).unwrap_or(((last - first) / MAX_BARS / WEEK + 1) * WEEK);
        let floor = |time: i64| time - (time - FIRST_MONDAY).rem_euclid(step);
        let length = ((floor(last) - floor(first)) / step + 1).max(MIN_BARS);
        let start = floor(last) - (length - 1) * step;
        let buckets = buckets(census, jobs, start, step, length);
        let most = buckets.iter().map(RoaringBitmap::len).max()?;
        let time = |second| Timestamp::from_second(second).unwrap_or_default();
        let name = |second| if step % DAY == 0 { day(time(second)) } else { minute(time(second)) };
        let width = 100.0 / length as f64;
        // Even one job among thousands shows.
        let height = |jobs: u64| if jobs == 0 { 0.0 } else { (jobs as f64 * 100.0 / most as f64).max(3.0) };
        let bar = |(index, jobs): (i64, &RoaringBitmap)| {
            let (from, tally) = (start + index * step, census.tally(jobs));
            let range = match step {
                DAY => name(from),
                _ if step % DAY == 0 => format!("{}..{}", name(from), name(from + step - 1)),
                _ => format!("{}..{}", time(from), time(from + step - 1)),
            };
            Bar {
                left: index as f64 * width,
                height: height(jobs.len()),
                red_height: height(tally.red()),
                label: format!("{}: {}", name(from), tally.words()),
                link: refiner.and(having(&Field::Created, Some(&range))),
            }
        };
        Some(Self {
            bars: (0..).zip(&buckets).filter(|(_, jobs)| !jobs.is_empty()).map(bar).collect(),
            width,
            step: step_name(step),
            most: number(most),
            ends: [name(start), name(last)],
        })
    }
}

impl Trend {
    /// `period` is in seconds since 1970, with both ends.
    pub(super) fn new(census: &Census<'_>, jobs: &RoaringBitmap, [first, last]: [i64; 2]) -> Self {
        let step = (last - first) / TREND_BARS + 1;
        let counts: Vec<u64> = buckets(census, jobs, first, step, TREND_BARS).iter().map(RoaringBitmap::len).collect();
        let most = counts.iter().copied().max().unwrap_or_default();
        let bars = counts.iter().enumerate().filter(|(_, jobs)| **jobs > 0);
        let [from, to] = [first, last].map(|second| day(Timestamp::from_second(second).unwrap_or_default()));
        let (earlier, later) = counts.split_at(counts.len() / 2);
        let [earlier, later] = [earlier, later].map(|half| count(half.iter().sum(), "job"));
        Self {
            bars: bars.map(|(index, jobs)| (index * 4, (jobs * 22).div_ceil(most).max(2))).collect(),
            label: format!("From {from} to {to}: {earlier} in the first half, {later} in the second"),
        }
    }
}

/// The times of the oldest and the newest job, in seconds.
pub(super) fn period(census: &Census<'_>, jobs: &RoaringBitmap) -> Option<[i64; 2]> {
    let times = || census.roster.rows(jobs).map(|row| row.created.div_euclid(1_000_000));
    Some([times().min()?, times().max()?])
}

fn buckets(census: &Census<'_>, jobs: &RoaringBitmap, start: i64, step: i64, length: i64) -> Vec<RoaringBitmap> {
    let mut buckets = vec![RoaringBitmap::new(); length as usize];
    for row in census.roster.rows(jobs) {
        let index = usize::try_from((row.created.div_euclid(1_000_000) - start).div_euclid(step));
        if let Some(bucket) = index.ok().and_then(|index| buckets.get_mut(index)) {
            bucket.insert(row.no);
        }
    }
    buckets
}

fn step_name(step: i64) -> String {
    let units = [(WEEK, "week"), (DAY, "day"), (HOUR, "hour"), (60, "minute")];
    match units.into_iter().find(|(length, _)| step % length == 0).unwrap_or((1, "second")) {
        (length, unit) if length == step => unit.to_owned(),
        (length, unit) => format!("{} {unit}s", step / length),
    }
}
