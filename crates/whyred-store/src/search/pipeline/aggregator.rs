//! Sorts rows into groups, and works out the figures of each.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::{SmallVec, smallvec};
use whyred_model::RunId;
use whyred_query::{Grouping, Summary};

use super::budget::Budget;
use super::captures::{Captured, Families, Slot, each_combination};
use super::row::{GroupRow, Row, Subject, Value};
use super::statistic::{Accumulator, ENTRY_BYTES};
use crate::search::order::compare;
use crate::{Deadline, JobNo, Result};

/// The estimated bytes of a group, besides its texts and its functions.
const GROUP_BYTES: usize = 200;

type Key = SmallVec<[Option<Value>; 2]>;

/// The operator of a stage that makes groups.
pub(super) struct Aggregator<'a> {
    grouping: &'a Grouping,
    dimensions: Vec<Dimension>,
    /// For each function of `stats`, the slot of its argument if that is a capture.
    argument_slots: Vec<Option<Slot>>,
    groups: IndexMap<Key, GroupState, RandomState>,
    /// The jobs and the runs that each group has counted, with the group's index.
    jobs_seen: HashSet<(u32, JobNo)>,
    runs_seen: HashSet<(u32, RunId)>,
    most_groups: usize,
    /// The number of rows so far.
    row_count: u64,
}

/// A part of the key in which a row can have several values, and then counts under each.
enum Dimension {
    /// A key that is no capture, by its position.
    Column(usize),
    /// All keys that are captures of one family, each with its position.
    Family(Vec<(usize, Slot)>),
}

/// One of a row's values in a dimension. For a family, it comes with the row's matches that have this value.
type Choice<'r> = (Key, SmallVec<[&'r Captured; 1]>);

struct GroupState {
    row: GroupRow,
    accumulators: Vec<Accumulator>,
    /// The number of the latest row, which can come again with another of its matches.
    last_row: u64,
    /// The job of the latest row. The rows of a job nearly always follow one another, which spares most lookups.
    last_job: Option<JobNo>,
}

impl<'a> Aggregator<'a> {
    pub(super) fn new(grouping: &'a Grouping, families: &Families, most_groups: usize) -> Self {
        let mut dimensions = Vec::new();
        let mut by_family: IndexMap<usize, Vec<(usize, Slot)>> = IndexMap::new();
        for (position, key) in grouping.keys.iter().enumerate() {
            match families.slot(key) {
                Some(slot) => by_family.entry(slot.family).or_default().push((position, slot)),
                None => dimensions.push(Dimension::Column(position)),
            }
        }
        dimensions.extend(by_family.into_values().map(Dimension::Family));
        let arguments = grouping.statistics().iter().map(|statistic| statistic.argument.as_ref());
        let mut aggregator = Self {
            grouping,
            dimensions,
            argument_slots: arguments.map(|argument| families.slot(argument?)).collect(),
            groups: IndexMap::default(),
            jobs_seen: HashSet::default(),
            runs_seen: HashSet::default(),
            most_groups,
            row_count: 0,
        };
        // Without keys there is one group, even if it has no rows.
        if grouping.keys.is_empty() {
            aggregator.groups.insert(Key::new(), GroupState::new(grouping));
        }
        aggregator
    }

    /// Counts a row in each group that it belongs to.
    pub(super) fn push(&mut self, row: &Row, budget: &Budget, deadline: Deadline<'_>) -> Result<()> {
        self.row_count += 1;
        let choices =
            SmallVec::<[_; 2]>::from_iter(self.dimensions.iter().map(|dimension| self.choices(dimension, row)));
        let sizes = SmallVec::<[_; 4]>::from_iter(choices.iter().map(SmallVec::len));
        each_combination(&sizes, deadline, |picks| {
            let mut key: Key = smallvec![None; self.grouping.keys.len()];
            let mut matches_by_family = SmallVec::<[(usize, &[&Captured]); 2]>::new();
            for ((dimension, choices), &pick) in self.dimensions.iter().zip(&choices).zip(picks) {
                let (values, matches) = &choices[pick];
                match dimension {
                    Dimension::Column(position) => key[*position].clone_from(&values[0]),
                    Dimension::Family(slots) => {
                        slots.iter().zip(values).for_each(|(&(position, _), value)| key[position].clone_from(value));
                        matches_by_family.push((slots[0].1.family, matches));
                    }
                }
            }
            let bytes = self.add(key, row, &matches_by_family);
            if self.groups.len() > self.most_groups {
                return Err(budget.too_many_groups());
            }
            budget.spend(bytes).map(ControlFlow::Continue)
        })
    }

    /// Returns the values that a row has in a dimension. A row without any has the one value None.
    fn choices<'r>(&self, dimension: &Dimension, row: &'r Row) -> SmallVec<[Choice<'r>; 1]> {
        let (mut choices, width): (SmallVec<[Choice<'r>; 1]>, usize) = match dimension {
            Dimension::Column(position) => {
                let values = row.values(&self.grouping.keys[*position]);
                (values.into_iter().map(|value| (smallvec![Some(value)], SmallVec::new())).collect(), 1)
            }
            Dimension::Family(slots) => {
                let own = row.captured.iter().filter(|captured| captured.capture.family == slots[0].1.family);
                let choices = own.map(|captured| {
                    (slots.iter().map(|&(_, slot)| captured.value(slot)).collect(), smallvec![captured])
                });
                // Families come last. With two, a match would count once for each match of the other, so equal keys are joined.
                if !matches!(self.dimensions[..], [.., Dimension::Family(_), _]) {
                    (choices.collect(), slots.len())
                } else {
                    let mut by_values: IndexMap<Key, SmallVec<[&Captured; 1]>, RandomState> = IndexMap::default();
                    choices
                        .for_each(|(values, matches): Choice<'r>| by_values.entry(values).or_default().extend(matches));
                    (by_values.into_iter().collect(), slots.len())
                }
            }
        };
        if choices.is_empty() {
            choices.push((smallvec![None; width], SmallVec::new()));
        }
        choices
    }

    /// Counts a row in one group. For a family among the keys, only the matches that have the group's key count.
    /// Returns the bytes that this adds.
    fn add(&mut self, key: Key, row: &Row, matches_by_family: &[(usize, &[&Captured])]) -> usize {
        let mut bytes = 0;
        let entry = self.groups.entry(key);
        let index = entry.index() as u32;
        let group = entry.or_insert_with_key(|key| {
            let texts: usize = key.iter().flatten().map(Value::size).sum();
            bytes += GROUP_BYTES + texts + size_of::<Accumulator>() * self.argument_slots.len();
            GroupState::new(self.grouping)
        });
        let is_new_row = std::mem::replace(&mut group.last_row, self.row_count) != self.row_count;
        group.row.count += u64::from(is_new_row);
        if let Some((first, last)) = row.span() {
            group.row.span =
                Some(group.row.span.map_or((first, last), |(start, end)| (start.min(first), end.max(last))));
        }
        if let Some(job) = row.job().map(|job| &job.row)
            && group.last_job.replace(job.no) != Some(job.no)
            && (matches!(row.subject, Subject::Job(_))
                || row.sorted_by.is_empty()
                || self.jobs_seen.insert((index, job.no)))
        {
            let is_new_run = self.runs_seen.insert((index, job.run_id));
            group.row.jobs += 1;
            group.row.runs += u64::from(is_new_run);
            bytes += ENTRY_BYTES / 2 * (usize::from(is_new_run) + usize::from(!row.sorted_by.is_empty()));
        }
        let functions = self.grouping.statistics().iter().zip(&self.argument_slots);
        for ((statistic, slot), accumulator) in functions.zip(&mut group.accumulators) {
            let mut add = |value, times| bytes += accumulator.add(statistic.function, value, times);
            let mut add_match =
                |slot, captured: &Captured| captured.value(slot).map(|value| add(value, captured.times));
            match (&statistic.argument, *slot) {
                (_, Some(slot)) => match matches_by_family.iter().find(|(family, _)| *family == slot.family) {
                    Some((_, matches)) => matches.iter().for_each(|captured| _ = add_match(slot, captured)),
                    None if is_new_row => row.captured.iter().for_each(|captured| _ = add_match(slot, captured)),
                    None => {}
                },
                _ if !is_new_row => {}
                (Some(column), None) => row.values(column).into_iter().for_each(|value| add(value, 1)),
                (None, None) => add(Value::Number(1.0), 1),
            }
        }
        bytes
    }

    /// Returns the groups, in no order.
    pub(super) fn finish(self) -> Vec<GroupRow> {
        let functions = || self.grouping.statistics().iter().map(|statistic| statistic.function);
        let finished = |(key, group): (Key, GroupState)| {
            let results = group.accumulators.into_iter().zip(functions());
            let statistics = results.map(|(accumulator, function)| accumulator.finish(function)).collect();
            GroupRow { key: key.into_vec(), statistics, ..group.row }
        };
        self.groups.into_iter().map(finished).collect()
    }
}

impl GroupState {
    fn new(grouping: &Grouping) -> Self {
        let accumulators = grouping.statistics().iter().map(|statistic| Accumulator::new(statistic.function)).collect();
        Self { row: GroupRow::default(), accumulators, last_row: 0, last_job: None }
    }
}

/// Returns groups as rows. Earlier periods come first, and then the groups with the highest rate, first result of
/// `stats` or count. Equal groups are in the order of their keys.
pub(super) fn in_default_order(grouping: &Grouping, mut groups: Vec<GroupRow>) -> impl Iterator<Item = Row> {
    let period = grouping.period().map(|(position, _)| position);
    let figure = |group: &GroupRow| {
        let figure = if grouping.summary == Summary::Rate { group.rate() } else { *group.statistics.first()? };
        figure.map(crate::SortValue::of_fraction)
    };
    groups.sort_by(|one, other| {
        let by_key = |position: usize| compare_keys(&one.key[position], &other.key[position]);
        (period.map_or(Ordering::Equal, by_key))
            .then_with(|| compare(&figure(one), &figure(other), true))
            .then(other.count.cmp(&one.count))
            .then_with(|| (0..one.key.len()).map(by_key).find(|order| order.is_ne()).unwrap_or(Ordering::Equal))
    });
    groups.into_iter().map(|group| Row::new(Subject::Group(Box::new(group)), Vec::new()))
}

/// Compares two values of one key. A missing value comes last.
fn compare_keys(one: &Option<Value>, other: &Option<Value>) -> Ordering {
    match (one, other) {
        (Some(Value::Text(one)), Some(Value::Text(other))) => one.cmp(other),
        (Some(Value::Number(one)), Some(Value::Number(other))) => one.total_cmp(other),
        _ => one.is_none().cmp(&other.is_none()),
    }
}
