//! Draws jobs over time, as a histogram whose bars narrow the query or as a small trend chart.

use askama::Template;
use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};
use whyred_query::{Expr, Field, UNDATED_COLUMN};
use whyred_service::Result;
use whyred_service::wording::{count, day, minute, number};
use whyred_store::{Aggregation, Bucket, BucketKey, JobQuery, JobSet, Snapshot, Statistics};

use crate::facet_counts::Tally;
use crate::refiner::{Refiner, having, is_filter_on};

const MICROSECONDS: i64 = 1_000_000;
const HOUR: i64 = 3600;
pub(crate) const DAY: i64 = 24 * HOUR;
const WEEK: i64 = 7 * DAY;
const STEPS: [i64; 10] = [60, 300, 900, HOUR, 3 * HOUR, 6 * HOUR, DAY, WEEK, 4 * WEEK, 13 * WEEK];
/// The origin of the buckets in seconds since 1970, which is the same as for `timeline`.
const FIRST_MONDAY: i64 = 4 * DAY;
const MAX_BARS: i64 = 60;
const MIN_BARS: i64 = 12;
/// The most bars for a bucket length that the query chose with `timeline`.
const MAX_CHOSEN_BARS: i64 = 400;
const TREND_BARS: i64 = 30;

/// A date histogram of jobs, in which the failed share of each bar is red.
#[derive(Template)]
#[template(path = "histogram.html")]
pub(crate) struct Histogram {
    bars: Vec<Bar>,
    /// The width of a bar, in percent.
    width: f64,
    step: String,
    /// The number of jobs in the tallest bar.
    most: String,
    /// The labels at both ends of the time axis.
    ends: [String; 2],
}

/// One bucket of a histogram. Its position and heights are in percent.
struct Bar {
    left: f64,
    height: f64,
    red_height: f64,
    label: String,
    link: String,
}

/// A sparkline of the number of jobs over a period.
#[derive(Template)]
#[template(path = "trend.html")]
pub(crate) struct Trend {
    /// The position and the height of each bar that has jobs, in a box of 120 by 24.
    bars: Vec<(usize, u64)>,
    label: String,
}

impl Histogram {
    /// Builds the histogram of jobs that started within `period`. `step` is the bucket length that the query asked for.
    pub(crate) fn new(
        snapshot: &Snapshot<'_>,
        jobs: &JobSet,
        [first, last]: [i64; 2],
        step: Option<SignedDuration>,
        refiner: &Refiner,
    ) -> Result<Self> {
        let chosen =
            step.map(|step| step.as_secs()).filter(|&step| step > 0 && (last - first) / step < MAX_CHOSEN_BARS);
        let step = chosen.unwrap_or_else(|| fitting_step([first, last]));
        let floor = |time: i64| start_of_step(time, step);
        let length = ((floor(last) - floor(first)) / step + 1).max(MIN_BARS);
        let start = floor(last) - (length - 1) * step;
        let mut counts = vec![IndexMap::new(); length as usize];
        for (index, bucket) in buckets(snapshot, jobs, &Field::Conclusion, start, step, length)? {
            counts[index].insert(bucket.key[0].clone().unwrap_or_default(), bucket.count);
        }
        let tallies = Vec::from_iter(counts.iter().map(Tally::from_counts));
        let most = tallies.iter().map(Tally::total).max().unwrap_or_default();
        let time = |second| Timestamp::from_second(second).unwrap_or_default();
        let name = |second| if step % DAY == 0 { day(time(second)) } else { minute(time(second)) };
        let width = 100.0 / length as f64;
        // Even one job among thousands shows.
        let height = |jobs: u64| if jobs == 0 { 0.0 } else { (jobs as f64 * 100.0 / most as f64).max(3.0) };
        let bar = |(index, tally): (i64, &Tally)| {
            let from = start + index * step;
            let range = match step {
                DAY => name(from),
                _ if step % DAY == 0 => format!("{}..{}", name(from), name(from + step - 1)),
                _ => format!("{}..{}", time(from), time(from + step - 1)),
            };
            Bar {
                left: index as f64 * width,
                height: height(tally.total()),
                red_height: height(tally.red()),
                label: format!("{}: {}", name(from), tally.words()),
                link: refiner.and(having(&Field::Created, Some(&range))),
            }
        };
        Ok(Self {
            bars: (0..).zip(&tallies).filter(|(_, tally)| tally.total() > 0).map(bar).collect(),
            width,
            step: step_name(step),
            most: number(most),
            ends: [name(start), name(last)],
        })
    }
}

impl Trend {
    /// Builds the sparkline of some jobs for a period in seconds since 1970, which includes both ends.
    pub(crate) fn of(snapshot: &Snapshot<'_>, jobs: &JobSet, period: [i64; 2]) -> Result<Self> {
        // Every job has exactly one conclusion.
        let by_conclusion = trend_buckets(snapshot, jobs, &Field::Conclusion, period)?;
        Ok(Self::new(by_conclusion.iter(), period))
    }

    /// Builds the sparkline of some of the buckets from [`trend_buckets`].
    pub(crate) fn new<'a>(buckets: impl Iterator<Item = &'a (usize, Bucket)>, period: [i64; 2]) -> Self {
        let mut counts = [0; TREND_BARS as usize];
        buckets.for_each(|(index, bucket)| counts[*index] += bucket.count);
        Self::of_counts(&counts, period)
    }

    /// Builds the sparkline from the number of jobs in each bar.
    pub(crate) fn of_counts(counts: &[u64], [first, last]: [i64; 2]) -> Self {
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

/// Returns a round number of seconds that cuts a period into few enough bars.
pub(crate) fn fitting_step([first, last]: [i64; 2]) -> i64 {
    let fitting = STEPS.into_iter().find(|step| (last - first) / step < MAX_BARS);
    fitting.unwrap_or(((last - first) / MAX_BARS / WEEK + 1) * WEEK)
}

/// Returns the start of the bar that a time lies in. All three are in seconds.
pub(crate) fn start_of_step(time: i64, step: i64) -> i64 {
    time - (time - FIRST_MONDAY).rem_euclid(step)
}

/// Returns the start times of the oldest and the newest job, in seconds since 1970.
pub(crate) fn span(statistics: &Statistics) -> Option<[i64; 2]> {
    let (first, last) = statistics.span?;
    Some([first, last].map(|time| time.div_euclid(MICROSECONDS)))
}

/// Returns the period that a chart of a filter's jobs covers, in seconds since 1970. It goes on until now or until the
/// filter's end, so that something which has stopped does not look current. One run or commit has its own span.
pub(crate) fn period(statistics: &Statistics, filter: &Expr) -> Option<[i64; 2]> {
    let [first, last] = span(statistics)?;
    let parts = filter.conjuncts();
    if parts.iter().any(|part| is_filter_on(part, &[Field::Run, Field::Pr, Field::Sha, Field::Id])) {
        return Some([first, last]);
    }
    let now = Timestamp::now();
    let end_of = |part: &Expr| match part {
        Expr::Filter(filter) if *filter.field() == Field::Created => filter.ranges(now).map(|range| range.end).max(),
        _ => None,
    };
    let end = parts.iter().filter_map(end_of).fold(now.as_microsecond(), i64::min);
    Some([first, last.max((end - 1).div_euclid(MICROSECONDS))])
}

/// Returns the sentence that says how many of these jobs have no date, if any has none.
pub(crate) fn undated_note(snapshot: &Snapshot<'_>, jobs: &JobSet) -> Result<Option<String>> {
    Ok(note_on_undated(snapshot.count(&jobs.query().and(JobQuery::has(UNDATED_COLUMN)))?))
}

/// Does what [`undated_note`] does, for a number of such jobs.
pub(crate) fn note_on_undated(undated: u64) -> Option<String> {
    let (verb, subject) = if undated == 1 { ("has", "it was") } else { ("have", "they were") };
    let jobs = count(undated, "job");
    (undated > 0)
        .then(|| format!("{jobs} here {verb} no date, so periods, charts and order go by when {subject} added."))
}

/// Formats a job's start, in microseconds since 1970, for the heading of a narrow column.
pub(crate) fn short_day(created: i64, undated: bool) -> String {
    let day = Timestamp::from_microsecond(created).ok().filter(|_| !undated);
    day.map_or_else(|| "no date".to_owned(), |time| time.strftime("%b %-d").to_string())
}

/// Counts jobs by a field and by the bars of a sparkline.
pub(crate) fn trend_buckets(
    snapshot: &Snapshot<'_>,
    jobs: &JobSet,
    field: &Field,
    [first, last]: [i64; 2],
) -> Result<Vec<(usize, Bucket)>> {
    buckets(snapshot, jobs, field, first, (last - first) / TREND_BARS + 1, TREND_BARS)
}

/// Counts jobs by a field and by `length` bars of `step` seconds from `start`. Returns each bucket with the position of
/// its bar. Jobs outside the bars are left out.
fn buckets(
    snapshot: &Snapshot<'_>,
    jobs: &JobSet,
    field: &Field,
    start: i64,
    step: i64,
    length: i64,
) -> Result<Vec<(usize, Bucket)>> {
    let (start, step) = (start * MICROSECONDS, step * MICROSECONDS);
    let keys = [BucketKey::Column(field.column()), BucketKey::Period { length: step, offset: start }];
    let with_position = |bucket: Bucket| {
        let position = (bucket.key[1].as_ref()?.parse::<i64>().ok()? - start).div_euclid(step);
        (0..length).contains(&position).then_some((position as usize, bucket))
    };
    Ok(snapshot.buckets(Aggregation::counting(&keys), jobs)?.into_iter().flatten().filter_map(with_position).collect())
}

/// Names a length of time in seconds, as in `day` or `6 hours`.
pub(crate) fn step_name(step: i64) -> String {
    let units = [(WEEK, "week"), (DAY, "day"), (HOUR, "hour"), (60, "minute")];
    match units.into_iter().find(|(length, _)| step % length == 0).unwrap_or((1, "second")) {
        (length, unit) if length == step => unit.to_owned(),
        (length, unit) => format!("{} {unit}s", step / length),
    }
}
