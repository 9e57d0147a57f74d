//! Merges the records of one job into a [`Job`]. The order of the records does not affect the result.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;
use jiff::Timestamp;

use crate::matrix::is_truncated_or_masked;
use crate::messages::Meaning;
use crate::{
    Annotation, Conclusion, Digest, Facts, Job, JobId, JobSummary, Matrix, PackedTests, Record, RunId, Step, step,
};

/// `Origin` says which of a record's sets of facts a value comes from. An earlier variant takes precedence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Given,
    Api,
    Stated,
    Inferred,
}

impl Origin {
    const ALL: [Self; 4] = [Self::Given, Self::Api, Self::Stated, Self::Inferred];

    fn facts_in(self, record: &Record) -> &Facts {
        match self {
            Self::Given => &record.given,
            Self::Api => &record.api,
            Self::Stated => &record.stated,
            Self::Inferred => &record.inferred,
        }
    }
}

/// `Vote` holds the conclusion that one record proposes for its job.
struct Vote {
    conclusion: Conclusion,
    origin: Origin,
    /// True for a success that was inferred without a log, as from a report of passed tests.
    is_weak: bool,
}

impl Job {
    /// Builds a job from its records, taking each field from the origin with the highest precedence. `aliases` are the
    /// job's earlier ids. Panics if `records` is empty.
    pub fn merge(id: JobId, aliases: Vec<JobId>, records: &[&Record]) -> Self {
        let ranked = RankedRecords::new(records);
        let text = |field: fn(&Facts) -> &Option<String>| ranked.best(field);
        let name = ranked.name();
        let annotations = ranked.annotations();
        let (conclusion, conclusion_inferred) = ranked.conclusion(&annotations);
        let branch = ranked.best_of_run(|facts| &facts.branch);
        let (queued_base, queued_pr) = branch.as_deref().and_then(merge_queue_entry).unzip();
        let runner_names = ranked.all(|facts| &facts.runner_names);
        let exit_codes = ranked.exit_codes();
        let run = text(|facts| &facts.run).or_else(|| text(|facts| &facts.provider_run_id));
        let start = ranked.start();
        let summary = JobSummary {
            id,
            run_id: ranked.run_id(),
            repo: text(|facts| &facts.repo),
            workflow: ranked.best_of_run(|facts| &facts.workflow).or_else(|| text(|facts| &facts.workflow_file)),
            attempt: ranked.best(|facts| &facts.attempt).or(run.as_ref().map(|_| 1)),
            run,
            matrix: ranked.matrix(name.as_deref()),
            job: name,
            conclusion,
            conclusion_inferred,
            failure_tolerated: conclusion.is_red() && ranked.layers().any(|facts| facts.is_tolerated),
            created: start.unwrap_or_else(|| ranked.first_received()),
            // A live log arrives while its job runs, so its arrival is the job's own time.
            undated: start.is_none() && records.iter().all(|record| record.stream.is_none()),
            duration: ranked.best(|facts| &facts.duration),
            url: text(|facts| &facts.url),
            title: text(|facts| &facts.title),
            branch,
            base: text(|facts| &facts.base).or(queued_base),
            sha: text(|facts| &facts.sha),
            pr: ranked.best(|facts| &facts.pr).or(queued_pr),
            event: text(|facts| &facts.event),
            actor: text(|facts| &facts.actor),
            runner: runner_names.first().cloned(),
            exit_code: exit_codes.first().copied(),
            labels: ranked.layers().rev().flat_map(|facts| facts.labels.clone()).collect(),
            file: ranked.records.iter().find_map(|record| record.file.clone()),
        };
        let mut run_aliases: BTreeSet<RunId> =
            records.iter().map(|&record| RankedRecords::new(&[record]).run_id()).collect();
        run_aliases.remove(&summary.run_id);
        Self {
            summary,
            aliases,
            run_aliases: run_aliases.into_iter().collect(),
            provider_job_id: text(|facts| &facts.provider_job_id),
            provider_run_id: text(|facts| &facts.provider_run_id),
            workflow_file: text(|facts| &facts.workflow_file),
            merge_sha: text(|facts| &facts.merge_sha),
            runner_names,
            exit_codes,
            steps: ranked.steps(),
            annotations,
            reported_tests: ranked.all(|facts| &facts.failed_tests),
            reports: ranked.reports(),
            log: ranked.records[0].log.clone(),
            diagnosis: None,
        }
    }

    /// Merges the job's `records` again, adding the run-level facts from those of `runs` that describe the job's run.
    pub fn with_runs(self, records: &[&Record], runs: &[Facts]) -> Self {
        let mut run_facts = Facts::default();
        let mut passed_attempts = Vec::new();
        for run in runs.iter().filter(|run| self.belongs_to_run(records, run)) {
            run_facts.overlay(run.clone());
            passed_attempts.extend(run.passed_attempt);
        }
        if run_facts == Facts::default() {
            return self;
        }
        let add_run_facts = |record: &&Record| {
            let mut own = record.api.clone();
            // GitHub reports the branch and the workflow more accurately for a run than for its jobs.
            if !own.come_from_run() {
                if run_facts.branch.is_some() {
                    own.branch = None;
                }
                if run_facts.workflow.is_some() || run_facts.title == own.workflow {
                    own.workflow = None;
                }
            }
            let attempt = record.best(|facts| &facts.attempt).or(self.summary.attempt.as_ref());
            own.is_tolerated |= attempt.is_some_and(|attempt| passed_attempts.contains(attempt));
            let mut api = run_facts.clone();
            api.overlay(own);
            Record { api, ..Record::clone(record) }
        };
        let records: Vec<Record> = records.iter().map(add_run_facts).collect();
        let job = Self::merge(self.summary.id, self.aliases, &records.iter().collect::<Vec<_>>());
        Self { run_aliases: self.run_aliases, ..job }
    }

    /// Returns true if `run` describes the run of this job, which was merged from `records`.
    fn belongs_to_run(&self, records: &[&Record], run: &Facts) -> bool {
        if run.provider_run_id != self.provider_run_id {
            return false;
        }
        // This is `None` if either repository is unknown.
        let has_same_repo = |repo: Option<&String>| Some(run.repo.as_ref()?.eq_ignore_ascii_case(repo?));
        // A limited token must not learn about another repository's run by naming its id.
        let is_confined = records.iter().any(|record| record.is_confined);
        if is_confined && has_same_repo(self.summary.repo.as_ref()) != Some(true) {
            return false;
        }
        let api_repo = records.iter().find_map(|record| record.api.repo.as_ref());
        has_same_repo(api_repo) != Some(false)
    }
}

/// `RankedRecords` holds the records of a job in order of precedence, so the first has the log that the job shows.
struct RankedRecords<'a> {
    records: Vec<&'a Record>,
    /// The user's latest value for each field.
    given: Facts,
}

impl<'a> RankedRecords<'a> {
    fn new(records: &[&'a Record]) -> Self {
        let records: Vec<&Record> = Record::by_precedence(records).into_iter().map(|index| records[index]).collect();
        Self { given: Facts::last_given(&records), records }
    }

    /// Iterates over every set of facts with its origin and its record, in order of precedence.
    fn with_origins(&self) -> impl DoubleEndedIterator<Item = (Origin, &Record, &Facts)> {
        let of_origin =
            |origin: Origin| self.records.iter().map(move |&record| (origin, record, origin.facts_in(record)));
        let given = (Origin::Given, self.records[0], &self.given);
        let others = [Origin::Api, Origin::Stated, Origin::Inferred].into_iter().flat_map(of_origin);
        std::iter::once(given).chain(others)
    }

    /// Iterates over every set of facts, in order of precedence.
    fn layers(&self) -> impl DoubleEndedIterator<Item = &Facts> {
        self.with_origins().map(|(_, _, facts)| facts)
    }

    /// Returns a field's value from the first set of facts that has one.
    fn best<T: Clone>(&self, field: fn(&Facts) -> &Option<T>) -> Option<T> {
        self.layers().find_map(|facts| field(facts).clone())
    }

    /// Works like [`Self::best`], but prefers what the Origin::Api says of the run to what it says of the job. A job's
    /// `workflow_name` may be the run's title, and its `head_branch` does not show that the branch is a fork's.
    fn best_of_run(&self, field: fn(&Facts) -> &Option<String>) -> Option<String> {
        let values = self.with_origins().filter_map(|(origin, _, facts)| Some((origin, facts, field(facts).as_ref()?)));
        let best = values.min_by_key(|&(origin, facts, _)| (origin, origin == Origin::Api && !facts.come_from_run()));
        best.map(|(.., value)| value.clone())
    }

    /// Returns the distinct values of a list field from all sets of facts, in order of precedence.
    fn all<T: Clone + Eq + std::hash::Hash>(&self, field: fn(&Facts) -> &Vec<T>) -> Vec<T> {
        self.layers().flat_map(field).collect::<IndexSet<_>>().into_iter().cloned().collect()
    }

    /// Collects the exit codes. If the shown log is complete, it has every true code, so other logs are ignored.
    fn exit_codes(&self) -> Vec<i64> {
        let has_whole_log = self.records[0].log.as_ref().is_some_and(|log| log.complete);
        let others = self.records[1..].iter().filter(|record| !has_whole_log || record.log.is_none());
        let records = self.records[..1].iter().chain(others).copied().collect();
        Self { records, given: Facts::default() }.all(|facts| &facts.exit_codes)
    }

    /// Chooses the job's name. Within one origin, an intact name beats one that GitHub masked or truncated.
    fn name(&self) -> Option<String> {
        let names = self.with_origins().filter_map(|(origin, _, facts)| Some((origin, facts.name.as_ref()?)));
        names.min_by_key(|&(origin, name)| (origin, is_truncated_or_masked(name))).map(|(_, name)| name.clone())
    }

    /// Chooses the job's conclusion, and returns it with true if it was inferred. Each record has one vote, and a final
    /// conclusion beats any other.
    fn conclusion(&self, annotations: &[Annotation]) -> (Conclusion, bool) {
        let votes = self.records.iter().filter_map(|record| self.vote_of(record));
        let best = votes.min_by_key(|vote| {
            (!vote.conclusion.is_final(), vote.conclusion == Conclusion::Unknown, vote.origin, vote.is_weak)
        });
        let Some(Vote { conclusion, origin, .. }) = best else { return (Conclusion::Unknown, false) };
        // GitHub reports a job that ran out of time as cancelled, and only an annotation tells the difference.
        let has_timed_out = origin != Origin::Given
            && conclusion == Conclusion::Cancelled
            && Meaning::of_annotations(annotations) == Some(Meaning::JobTimeout);
        if has_timed_out { (Conclusion::TimedOut, true) } else { (conclusion, origin == Origin::Inferred) }
    }

    /// Returns the conclusion from the record's first origin that has one.
    fn vote_of(&self, record: &Record) -> Option<Vote> {
        let given_was_corrected = record.given.conclusion != self.given.conclusion;
        for origin in Origin::ALL {
            if origin == Origin::Given && given_was_corrected {
                continue;
            }
            let Some(conclusion) = origin.facts_in(record).conclusion else { continue };
            // A report of passed tests says nothing of the job's other steps, nor of its other reports.
            let is_weak = origin == Origin::Inferred && record.log.is_none() && conclusion == Conclusion::Success;
            if is_weak && self.records[0].log.is_some() {
                return None;
            }
            return Some(Vote { conclusion, origin, is_weak });
        }
        None
    }

    /// Chooses the job's start time. Unlike other fields, a user-given time is used only if no other origin has one.
    fn start(&self) -> Option<Timestamp> {
        let times = self.with_origins().filter_map(|(origin, _, facts)| Some((origin, facts.created?)));
        times.min_by_key(|&(origin, _)| origin == Origin::Given).map(|(_, time)| time)
    }

    fn first_received(&self) -> Timestamp {
        self.records.iter().map(|record| record.received).min().unwrap_or_default()
    }

    fn matrix(&self, name: Option<&str>) -> Matrix {
        let mut matrix =
            self.best(|facts| &facts.matrix).unwrap_or_else(|| Matrix::from_name(name.unwrap_or_default()));
        for (axis, value) in self.layers().flat_map(|facts| &facts.axes) {
            matrix.add_axis(axis, value);
        }
        matrix
    }

    /// Derives the run's id from the repository, the attempt, and the provider's run id or else the workflow and run
    /// number.
    fn run_id(&self) -> RunId {
        let repo = self.best(|facts| &facts.repo).map(|repo| repo.to_lowercase());
        let attempt = self.best(|facts| &facts.attempt).unwrap_or(1);
        let run_key = if let Some(id) = self.best(|facts| &facts.provider_run_id) {
            Some((None, id, None))
        } else {
            // Without a repository, the title tells two runs of the same number apart.
            let title = self.best(|facts| &facts.title).filter(|_| repo.is_none());
            self.best(|facts| &facts.run).map(|run| (self.best(|facts| &facts.workflow), run, title))
        };
        let digest = match run_key {
            Some(run_key) => Digest::of_value(&(repo, run_key, attempt)),
            // The jobs of one archive are one run, even if nothing names it.
            None => {
                let listings = self.records.iter().map(|record| (record.listing.size, record.listing.digest));
                Digest::of_value(&listings.max())
            }
        };
        RunId(digest.short())
    }

    /// Chooses the longest list of steps from the best origin, and of two such lists the one with times. Line numbers
    /// are kept only if they refer to the shown log.
    fn steps(&self) -> Vec<Step> {
        let line_count = |record: &Record| record.log.as_ref().map(|log| log.lines);
        let fits_log = |record: &Record| line_count(record) == line_count(self.records[0]);
        let lists = || self.with_origins().filter(|(_, _, facts)| !facts.steps.is_empty());
        let best = lists().min_by_key(|(origin, _, facts)| {
            let timed_steps = facts.steps.iter().filter(|step| step.started.is_some()).count();
            (*origin, Reverse((facts.steps.len(), timed_steps)))
        });
        let Some((_, record, facts)) = best else { return Vec::new() };
        let mut steps = facts.steps.clone();
        if fits_log(record) && steps.iter().any(|step| step.lines.is_some()) {
            return steps;
        }
        for step in &mut steps {
            step.lines = None;
        }
        let from_log = lists().find(|(_, record, facts)| fits_log(record) && facts.steps[0].lines.is_some());
        if let Some((_, _, facts)) = from_log {
            step::copy_line_ranges(&mut steps, &facts.steps);
        }
        steps
    }

    /// Returns the results of the test reports, the earliest first. A report that came twice counts once.
    fn reports(&self) -> Vec<PackedTests> {
        let mut records = Vec::from_iter(self.records.iter().filter(|record| record.tests.is_some()));
        records.sort_by_key(|record| record.inferred.created);
        let mut seen = BTreeSet::new();
        let is_new = |tests: &&PackedTests| seen.insert(Vec::from_iter(tests.packets().map(|packet| packet.digest())));
        records.into_iter().flat_map(|record| &record.tests).filter(is_new).cloned().collect()
    }

    /// Merges the annotations as a multiset union: a message is kept as many times as any one set of facts lists it.
    fn annotations(&self) -> Vec<Annotation> {
        let mut merged = Vec::new();
        let mut kept = HashMap::new();
        for facts in self.layers() {
            let mut listed = HashMap::new();
            for annotation in &facts.annotations {
                let key = (annotation.level, &annotation.message);
                let times_listed = listed.entry(key).or_insert(0);
                *times_listed += 1;
                let times_kept = kept.entry(key).or_insert(0);
                if *times_kept < *times_listed {
                    *times_kept += 1;
                    merged.push(annotation.clone());
                }
            }
        }
        merged
    }
}

/// Parses the base branch and the pull request from a merge queue's branch, `gh-readonly-queue/BASE/pr-N-SHA`.
fn merge_queue_entry(branch: &str) -> Option<(String, u64)> {
    let (base, entry) = branch.strip_prefix("gh-readonly-queue/")?.rsplit_once("/pr-")?;
    Some((base.to_owned(), entry.split_once('-')?.0.parse().ok()?))
}
