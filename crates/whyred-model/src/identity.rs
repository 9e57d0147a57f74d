//! Decides which records describe the same job (entity resolution).
//!
//! Each record has several keys. Records that share a key are merged, unless their facts conflict.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use jiff::Timestamp;

use crate::matrix::is_truncated_or_masked;
use crate::{Digest, JobId, Record};

/// GitHub timestamps a line once for the job's file and once for the step's, at most this far apart.
const TIMESTAMP_TOLERANCE_MILLIS: i64 = 25;
/// The width of the buckets into which [`KeyKind::TimeBucket`] rounds times.
const TIME_BUCKET_MILLIS: i64 = 250;

/// A key is one piece of evidence about a record's identity. Records that share a key are one job, unless their other
/// facts conflict. Stronger keys sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    kind: KeyKind,
    /// The hash of the values that the key is made of.
    pub digest: Digest,
}

/// `KeyKind` says what a key is made of. The variants are ordered from the strongest evidence to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum KeyKind {
    /// The CI provider's id for the job.
    ProviderId,
    /// The run, name, start and end, which a job shares with its copies in later attempts.
    Execution,
    /// The job's [`QualifiedName`].
    Name,
    /// The log's first line with its sub-second timestamp.
    FirstLine,
    /// The job's name with the approximate time of the log's start or last error.
    TimeBucket,
    /// The record's position in its file, with the file's content and all user-given values.
    Listing,
    /// Like `Listing`, but with only those user-given values that identify a job.
    Content,
}

/// `QualifiedName` holds a job's name together with the repository, workflow, run and attempt that the job belongs to.
struct QualifiedName<'a> {
    repo: String,
    workflow: Option<&'a String>,
    /// The run's number and the provider's id for it, as far as they are known.
    runs: Vec<&'a String>,
    attempt: u32,
    name: &'a str,
}

/// Returns true if both values are known and are not equal.
fn differ(ours: Option<&String>, theirs: Option<&String>) -> bool {
    ours.zip(theirs).is_some_and(|(ours, theirs)| ours != theirs)
}

impl QualifiedName<'_> {
    fn contradicts(&self, other: &Self) -> bool {
        let share_a_run = self.runs.iter().any(|run| other.runs.contains(run));
        differ(self.workflow, other.workflow)
            || !share_a_run
            || (&self.repo, self.attempt, self.name) != (&other.repo, other.attempt, other.name)
    }
}

impl Record {
    /// Returns the record's identity keys, strongest first. There is always at least one.
    pub fn keys(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        let mut add = |kind, digest| keys.push(Key { kind, digest });
        if let Some(id) = self.best(|facts| &facts.provider_job_id) {
            add(KeyKind::ProviderId, Digest::of_value(&("provider", id)));
        }
        if let Some(execution) = self.execution {
            add(KeyKind::Execution, execution);
        }
        if let Some(QualifiedName { repo, workflow, runs, attempt, name }) = self.qualified_name() {
            // The provider's run id is unique across workflows, so it also gets a key without the workflow.
            let bare_id = self.best(|facts| &facts.provider_run_id).map(|id| (None, id));
            // Senders often give all jobs of a matrix one name, and tell them apart by their axes.
            let axes: BTreeMap<_, _> = self.given.axes.iter().collect();
            for (workflow, run) in runs.into_iter().map(|run| (workflow, run)).chain(bare_id) {
                if !axes.is_empty() {
                    add(KeyKind::Name, Digest::of_value(&("name", &repo, workflow, run, attempt, name, &axes)));
                }
                add(KeyKind::Name, Digest::of_value(&("name", &repo, workflow, run, attempt, name)));
            }
        }
        for &line in &self.first_lines {
            add(KeyKind::FirstLine, line);
        }
        for digest in self.time_bucket_keys() {
            add(KeyKind::TimeBucket, digest);
        }
        add(KeyKind::Listing, Digest::of_value(&(self.listing.digest, self.listing.position)));
        if let Some(content) = self.content_key {
            add(KeyKind::Content, Digest::of_value(&(content, self.listing.position)));
        }
        keys
    }

    /// Hashes the job's name with the time bucket of the log's start, and with that of its last error.
    ///
    /// `gh` prints the steps' files, whose times differ a little from those of the job's file, and `--log-failed`
    /// prints only the steps with errors. A time near the edge of a bucket also counts for the neighbouring bucket.
    fn time_bucket_keys(&self) -> IndexSet<Digest> {
        let mut keys = IndexSet::new();
        if self.first_lines.is_empty() {
            return keys;
        }
        for time in [self.stated.created, self.last_error_at].into_iter().flatten() {
            for offset in [-TIMESTAMP_TOLERANCE_MILLIS, TIMESTAMP_TOLERANCE_MILLIS] {
                let bucket = (time.as_millisecond() + offset).div_euclid(TIME_BUCKET_MILLIS);
                for name in self.api.name.iter().chain(&self.stated.name) {
                    keys.insert(Digest::of_value(&("moment", name, bucket)));
                }
            }
        }
        keys
    }

    /// Returns true if the record can be identified only by its position in its file.
    pub(crate) fn has_only_its_listing(&self) -> bool {
        let has_id = self.best(|facts| &facts.provider_job_id).is_some() || self.execution.is_some();
        !has_id && self.first_lines.is_empty() && self.qualified_name().is_none()
    }

    /// Returns candidate ids for a new job made from this record, best first. The last is unique to the record.
    pub fn proposed_ids(&self) -> impl Iterator<Item = JobId> {
        let own = std::iter::once_with(|| self.digest());
        self.keys().into_iter().map(|key| key.digest).chain(own).map(|digest| JobId(digest.short()))
    }

    /// Returns `None` if the repository, run or name is unknown, or if the name could belong to several jobs.
    fn qualified_name(&self) -> Option<QualifiedName<'_>> {
        let name = self.best(|facts| &facts.name)?;
        let has_ambiguous_name = self.has_namesake || is_truncated_or_masked(name);
        let runs = [self.best(|facts| &facts.run), self.best(|facts| &facts.provider_run_id)];
        let qualified_name = QualifiedName {
            repo: self.best(|facts| &facts.repo)?.to_lowercase(),
            workflow: self.best(|facts| &facts.workflow),
            runs: runs.into_iter().flatten().collect(),
            attempt: self.best(|facts| &facts.attempt).copied().unwrap_or(1),
            name,
        };
        if has_ambiguous_name || qualified_name.runs.is_empty() {
            return None;
        }
        Some(qualified_name)
    }

    fn has_verbatim_log(&self) -> bool {
        self.log.as_ref().is_some_and(|log| log.verbatim)
    }

    /// Returns true if two records must be different jobs although they share a key of this kind.
    fn conflicts_with(&self, other: &Self, kind: KeyKind) -> bool {
        let (ours, theirs) = (&self.given, &other.given);
        let listed_apart =
            self.listing.digest == other.listing.digest && self.listing.position != other.listing.position;
        let axes_differ = ours.axes.iter().any(|(axis, value)| differ(Some(value), theirs.axes.get(axis)));
        let is_copy = kind == KeyKind::Execution && self.api.attempt != other.api.attempt;
        let ids = [self, other].map(|record| record.best(|facts| &facts.provider_job_id));
        // A job shows one log, so merging two streams would hide the lines of one.
        let are_two_streams =
            self.stream.is_some() && other.stream.is_some() && self.listing.digest != other.listing.digest;
        let repo = |record: &Self| record.best(|facts| &facts.repo).map(|repo| repo.to_lowercase());
        // Otherwise a limited token could name another repository's job by its id, and so gain access to it.
        let crosses_token_limit = (self.is_confined || other.is_confined) && repo(self) != repo(other);
        if listed_apart || are_two_streams || crosses_token_limit || (differ(ids[0], ids[1]) && !is_copy) {
            return true;
        }
        match kind {
            // Job ids are unique only within one server, so the repository and the run must agree too.
            KeyKind::ProviderId => {
                let repos = [self, other].map(|record| record.api.repo.as_ref().map(|repo| repo.to_lowercase()));
                differ(repos[0].as_ref(), repos[1].as_ref())
                    || differ(self.api.provider_run_id.as_ref(), other.api.provider_run_id.as_ref())
            }
            KeyKind::Execution | KeyKind::Listing | KeyKind::Content => false,
            KeyKind::Name => axes_differ,
            // A job has only one original log file, so two such files with different timestamps are two jobs.
            KeyKind::TimeBucket if self.has_verbatim_log() && other.has_verbatim_log() => true,
            KeyKind::FirstLine | KeyKind::TimeBucket => match self.qualified_name().zip(other.qualified_name()) {
                Some((ours, theirs)) => axes_differ || ours.contradicts(&theirs),
                // Jobs can start in the same millisecond, so different logs under different names stay apart.
                None => {
                    let is_named_apart = axes_differ
                        || differ(ours.name.as_ref(), theirs.name.as_ref())
                        || differ(ours.repo.as_ref(), theirs.repo.as_ref());
                    is_named_apart && self.chunks() != other.chunks()
                }
            },
        }
    }
}

/// Groups records into jobs, and returns each job as a list of indexes into `records`. The order of the records does
/// not affect the grouping.
///
/// A job shows one log, so records with logs are one job only if that log has the text of all others.
/// `contains(whole, part)` must say whether the log of record `part` is a copy or a part of the log of record `whole`.
pub fn cluster<E>(
    records: &[&Record],
    mut contains: impl FnMut(usize, usize) -> Result<bool, E>,
) -> Result<Vec<Vec<usize>>, E> {
    let mut order: Vec<usize> = (0..records.len()).collect();
    order.sort_by_cached_key(|&index| (records[index].listing.position, records[index].digest()));
    let mut records_by_key: BTreeMap<Key, Vec<usize>> = BTreeMap::new();
    for index in order {
        for key in records[index].keys() {
            records_by_key.entry(key).or_default().push(index);
        }
    }
    records_by_key.retain(|_, sharing| sharing.len() > 1);
    let mut groups = Groups::one_per_record(records);
    // Two parts of a log only become one job through the whole, which a weaker key may bring in later.
    loop {
        let count_before = groups.count();
        let mut found_different_logs = false;
        let mut contains = |whole, part| {
            let is_contained = contains(whole, part)?;
            found_different_logs |= !is_contained;
            Ok(is_contained)
        };
        for (key, sharing) in &records_by_key {
            groups.join_by_key(key.kind, sharing, &mut contains)?;
        }
        if !found_different_logs || groups.count() == count_before {
            return Ok(groups.members.into_iter().filter(|group| !group.is_empty()).collect());
        }
    }
}

/// `Groups` holds the disjoint sets of records while [`cluster`] joins them. A group's id is the index of its first
/// record.
struct Groups<'a> {
    records: &'a [&'a Record],
    /// The records in each group. A group that was joined to another is empty.
    members: Vec<Vec<usize>>,
    /// The group of each record.
    group_of: Vec<usize>,
    /// For each group, the log that its job would show.
    shown: Vec<Option<ShownLog>>,
}

/// `ShownLog` names a record that has a log. Of several, the one with the lowest rank is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ShownLog {
    /// The record's position in [`Record::by_precedence`].
    rank: usize,
    record: usize,
}

impl<'a> Groups<'a> {
    fn one_per_record(records: &'a [&'a Record]) -> Self {
        let with_logs = Record::by_precedence(records).into_iter().filter(|&index| records[index].log.is_some());
        let mut shown = vec![None; records.len()];
        for (rank, record) in with_logs.enumerate() {
            shown[record] = Some(ShownLog { rank, record });
        }
        let indexes = 0..records.len();
        Self {
            records,
            members: indexes.clone().map(|index| vec![index]).collect(),
            group_of: indexes.collect(),
            shown,
        }
    }

    fn count(&self) -> usize {
        self.members.iter().filter(|group| !group.is_empty()).count()
    }

    /// Joins the groups of the records in `sharing`, which all have one key, except where those groups conflict.
    fn join_by_key<E>(
        &mut self,
        kind: KeyKind,
        sharing: &[usize],
        contains: &mut impl FnMut(usize, usize) -> Result<bool, E>,
    ) -> Result<(), E> {
        // A name that two different jobs share is ambiguous, so it joins no records at all.
        if kind == KeyKind::Name && self.any_conflict(sharing, sharing, kind) {
            return Ok(());
        }
        let groups: IndexSet<usize> = sharing.iter().map(|&record| self.group_of[record]).collect();
        let mut groups = Vec::from_iter(groups);
        // The longest logs come first, so that each log meets those that can contain it. Groups without a log come
        // last.
        groups.sort_by_key(|&group| (self.shown[group].is_none(), self.shown[group]));
        let mut distinct: Vec<usize> = Vec::new();
        for joining in groups {
            let mut target = None;
            for candidate in self.rank_candidates(&distinct, joining, kind) {
                let conflicts = self.any_conflict(&self.members[candidate], &self.members[joining], kind);
                if !conflicts && self.logs_are_compatible(candidate, joining, contains)? {
                    target = Some(candidate);
                    break;
                }
            }
            match target {
                Some(target) => self.join(target, joining),
                None => distinct.push(joining),
            }
        }
        Ok(())
    }

    /// Sorts the groups that `joining` could be added to, the likeliest first.
    fn rank_candidates(&self, candidates: &[usize], joining: usize, kind: KeyKind) -> Vec<usize> {
        let mut candidates = candidates.to_vec();
        if kind == KeyKind::Name && self.shown[joining].is_none() {
            // A report whose name fits several logs belongs to the last that came before it, or else to the first.
            let received = self.records[joining].received;
            candidates.sort_by_cached_key(|&group| {
                let distance =
                    self.first_log_time(group).map(|time| (time > received, time.duration_since(received).abs()));
                (distance.is_none(), distance)
            });
        } else {
            // Where two files list indistinguishable jobs, those at the same position are paired.
            let position = self.records[joining].listing.position;
            candidates.sort_by_key(|&group| self.records[group].listing.position != position);
        }
        candidates
    }

    /// Returns when the first of a group's logs was received, if the group has a log.
    fn first_log_time(&self, group: usize) -> Option<Timestamp> {
        let members = self.members[group].iter().map(|&member| self.records[member]);
        members.filter(|record| record.log.is_some()).map(|record| record.received).min()
    }

    fn any_conflict(&self, ours: &[usize], theirs: &[usize], kind: KeyKind) -> bool {
        ours.iter().any(|&one| theirs.iter().any(|&other| self.records[one].conflicts_with(self.records[other], kind)))
    }

    /// Returns true if joining two groups hides no text: one has no log, or the log to be shown contains the other.
    fn logs_are_compatible<E>(
        &self,
        one: usize,
        other: usize,
        contains: &mut impl FnMut(usize, usize) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let Some((one, other)) = self.shown[one].zip(self.shown[other]) else { return Ok(true) };
        let whole = one.min(other).record;
        let part = one.max(other).record;
        Ok(self.records[whole].chunks() == self.records[part].chunks() || contains(whole, part)?)
    }

    fn join(&mut self, target: usize, joining: usize) {
        self.shown[target] = self.shown[target].into_iter().chain(self.shown[joining]).min();
        for member in std::mem::take(&mut self.members[joining]) {
            self.group_of[member] = target;
            self.members[target].push(member);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// A record from words such as `id=7 run=1 line=a`. Each is of its own file unless `file=` says otherwise.
    fn record(position: usize, words: &str) -> Record {
        let mut record = Record::default();
        record.listing.digest = Digest::of_value(&position);
        record.listing.position = position as u32;
        record.received = Timestamp::from_second(position as i64).unwrap();
        record.stated.repo = Some("acme/widgets".into());
        record.stated.name = Some("build".into());
        for (key, value) in words.split(' ').filter_map(|word| word.split_once('=')) {
            let text = Some(value.to_owned());
            match key {
                "id" => record.stated.provider_job_id = text,
                "run" => record.given.run = text,
                "run_id" => record.stated.provider_run_id = text,
                "workflow" => record.stated.workflow = text,
                "attempt" => record.stated.attempt = value.parse().ok(),
                "line" => record.first_lines.push(Digest::of_value(&value)),
                "api_run" => record.api.provider_run_id = text,
                "ran_in" => (record.execution, record.api.attempt) = (Some(Digest::default()), value.parse().ok()),
                "os" => record.given.axes.extend([("os".to_owned(), value.to_owned())]),
                "file" => record.listing.digest = Digest::of_value(&value),
                "log" => {
                    let chunks = value.chars().map(|letter| Digest::of_value(&letter)).collect();
                    record.log = Some(crate::Log { lines: value.len() as u64, chunks, ..Default::default() });
                }
                _ => panic!("{key}"),
            }
        }
        record
    }

    #[test]
    fn records_become_the_same_jobs_in_any_order() {
        let cases: &[(&[&str], &[&[usize]])] = &[
            (&["", ""], &[&[0], &[1]]),
            (&["id=1 run=1", "id=1 run=2"], &[&[0, 1]]),
            (&["run=1 line=a", "run=1 attempt=1 line=b"], &[&[0, 1]]),
            (&["run=1 line=a", "run=1 attempt=2 line=a"], &[&[0], &[1]]),
            (&["run=1 line=a", "run=1 workflow=CI line=a"], &[&[0, 1]]),
            (&["run=1 workflow=CI", "run=1"], &[&[0], &[1]]),
            (&["id=1 run_id=9 workflow=CI", "run=9 line=a", "line=a"], &[&[0, 1, 2]]),
            (&["run=1 os=a", "run=1 os=b", "run=1 os=a"], &[&[0, 2], &[1]]),
            (&["run=1 os=a", "run=1"], &[&[0, 1]]),
            (&["id=1 line=a", "id=2 line=a"], &[&[0], &[1]]),
            (&["id=1 run=1", "id=2 run=1", "run=1"], &[&[0], &[1], &[2]]),
            (&["id=1 api_run=1", "id=1 api_run=2"], &[&[0], &[1]]),
            (&["id=1 ran_in=1", "id=2 ran_in=2", "id=2"], &[&[0, 1, 2]]),
            (&["id=1 ran_in=1", "id=2 ran_in=1"], &[&[0], &[1]]),
            (&["line=a", "line=b", "line=a line=b"], &[&[0, 1, 2]]),
            (&["file=x line=a", "file=x line=a", "file=y line=a", "file=y line=a"], &[&[0, 2], &[1, 3]]),
            (&["run=1 log=ab", "run=1 log=ac"], &[&[0], &[1]]),
            (&["id=1 line=a log=ab", "id=1 line=a log=ac"], &[&[0], &[1]]),
            (&["run=1 log=a", "run=1 log=b", "run=1 log=ab", "run=1"], &[&[0, 1, 2, 3]]),
            (&["run=1 log=a line=a", "run=1 log=b", "line=a log=ab"], &[&[0, 1, 2]]),
            (&["run=1", "run=1 log=ab", "run=1", "run=1 log=cd", "run=1 log=c", "run=1"], &[&[0, 1, 2], &[3, 4, 5]]),
        ];
        let mut rng = fastrand::Rng::with_seed(2);
        for (descriptions, expected) in cases {
            let mut records: Vec<Record> =
                descriptions.iter().enumerate().map(|(at, words)| record(at, words)).collect();
            let expected: BTreeSet<BTreeSet<usize>> =
                expected.iter().map(|job| job.iter().copied().collect()).collect();
            for _ in 0..12 {
                rng.shuffle(&mut records);
                let chunks = |index: usize| records[index].chunks().unwrap();
                let contains =
                    |whole, part| Ok::<_, ()>(chunks(part).iter().all(|chunk| chunks(whole).contains(chunk)));
                let jobs: BTreeSet<BTreeSet<usize>> = cluster(&records.iter().collect::<Vec<_>>(), contains)
                    .unwrap()
                    .iter()
                    .map(|job| job.iter().map(|&index| records[index].listing.position as usize).collect())
                    .collect();
                assert_eq!(jobs, expected, "{descriptions:?}");
            }
        }
    }
}
