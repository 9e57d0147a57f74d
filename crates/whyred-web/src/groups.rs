//! Renders the result of `count by`, `rate by` or `timeline` as a table with bars.

use askama::Template;
use jiff::{SignedDuration, Timestamp};
use whyred_query::{Aggregate, Field};
use whyred_service::wording::{count, day, minute, number};
use whyred_store::Group;

use crate::refiner::{Refiner, having};

const MAX_ROWS: usize = 500;

/// The table of an aggregation.
#[derive(Template)]
#[template(path = "groups.html")]
pub(crate) struct Groups {
    fields: Vec<String>,
    is_rate: bool,
    rows: Vec<Row>,
    left_out: Option<String>,
}

/// One group of an aggregation.
struct Row {
    values: Vec<String>,
    link: String,
    count: String,
    /// The denominator of a rate, or empty for a count.
    of: String,
    /// The length of the bar, in percent of the rate's denominator or else of the largest group.
    share: f64,
    runs: String,
    seen: [String; 2],
}

impl Groups {
    /// Builds the table, or returns `None` if there are no groups.
    pub(crate) fn new(groups: &[Group], refiner: &Refiner) -> Option<Self> {
        let first = groups.first()?;
        let jobs = refiner.without_stages();
        // A rate counts only the jobs that ran to an end.
        let ended = first.of.and_then(|_| whyred_query::parse("is:success,failure,timed_out").ok());
        let ended = ended.map(|parsed| parsed.query.filter);
        let most = groups.iter().map(|group| group.count).max()?;
        let step = match refiner.query.stages.aggregate {
            Some(Aggregate::Timeline(step)) => Some(step),
            Some(Aggregate::Count(_) | Aggregate::Rate(_)) | None => None,
        };
        let row = |group: &Group| {
            let start = group.key.values().flatten().next().and_then(|time| time.parse::<Timestamp>().ok());
            let (values, link) = match start.zip(step) {
                Some((start, step)) => {
                    let end = start.checked_add(step - SignedDuration::from_secs(1)).unwrap_or(start);
                    let name = if step.as_secs() % 86_400 == 0 { day(start) } else { minute(start) };
                    (vec![name], jobs.and(having(&Field::Created, Some(&format!("{start}..{end}")))))
                }
                None => {
                    let values =
                        group.key.values().map(|value| value.as_deref().unwrap_or("(none)").to_owned()).collect();
                    let filters =
                        group.key.iter().filter_map(|(name, value)| having(&Field::from_name(name)?, value.as_deref()));
                    (values, jobs.and(filters.chain(ended.clone())))
                }
            };
            Row {
                values,
                link,
                count: number(group.count),
                of: group.of.map(number).unwrap_or_default(),
                share: group.count as f64 * 100.0 / group.of.unwrap_or(most).max(1) as f64,
                runs: number(group.runs),
                seen: [group.first_seen, group.last_seen].map(|time| time.map(day).unwrap_or_default()),
            }
        };
        Some(Self {
            fields: first.key.keys().cloned().collect(),
            is_rate: first.of.is_some(),
            rows: groups.iter().take(MAX_ROWS).map(row).collect(),
            left_out: (groups.len() > MAX_ROWS).then(|| count((groups.len() - MAX_ROWS) as u64, "more row")),
        })
    }
}
