//! Turns a run's explanation into sections of sentences, which the terminal, Markdown and the run page each lay out.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use whyred_model::{CauseKind, Conclusion, ExcerptLine, JobId, JobSummary, Level, Source, VerdictKind, advice};
use whyred_triage::{Cause, Commit, Evidence, ExplainedJob, Failure, RunExplanation, Separator, count};

use super::changes;
use super::summaries::run_name;
use super::text::{day, listed, minute, short_sha};

const NAMES_SHOWN: usize = 3;
const JOBS_SHOWN: usize = 8;
const TESTS_SHOWN: usize = 5;
/// The jobs of a generic failure need not have anything else in common.
const GENERIC_EXCERPTS_SHOWN: usize = 3;

/// One failure of a run, or one group of jobs that were cancelled or tolerated.
pub struct Section<'a> {
    /// The section's failure, or `None` for jobs that did not fail the run by themselves.
    pub failure: Option<&'a Failure>,
    pub heading: String,
    /// Sentences about the suspects and the other changes, each with any link to the range of commits.
    pub changes: Vec<(String, Option<&'a String>)>,
    pub facts: Vec<String>,
    /// The evidence for the verdict, each piece with a label for what it shows.
    pub evidence: Vec<(String, &'a Evidence)>,
    pub jobs: Vec<&'a ExplainedJob>,
    /// The number of jobs that are left out of `jobs`.
    pub more_jobs: usize,
    /// Sentences about the jobs that this failure cancelled.
    pub consequences: Vec<String>,
    /// A heading for the failed tests, and a line for each of the first few.
    pub tests: Option<(String, Vec<String>)>,
    /// The excerpts, each with its caption and its job.
    pub excerpts: Vec<(String, JobId, &'a [ExcerptLine])>,
}

/// Writes the sections of one run.
struct Writer<'a> {
    run: &'a RunExplanation,
    quote: &'a dyn Fn(&str) -> String,
}

/// Returns a run's sections, failures first. `quote` wraps text from a log or a user, so that it is not taken for
/// markup.
pub fn sections<'a>(run: &'a RunExplanation, quote: &'a dyn Fn(&str) -> String) -> Vec<Section<'a>> {
    Writer { run, quote }.sections()
}

/// Returns the runs that have something to report, and a sentence that counts the others. A single run is always shown.
pub fn worth_showing(runs: &[RunExplanation]) -> (Vec<&RunExplanation>, Option<String>) {
    let has_news = |run: &&RunExplanation| {
        runs.len() == 1
            || !run.failures.is_empty()
            || run.jobs.iter().any(|job| job.cause.is_some() || job.summary.failure_tolerated)
    };
    let shown: Vec<&RunExplanation> = runs.iter().filter(has_news).collect();
    let quiet = (runs.len() - shown.len()) as u64;
    let noun = if shown.is_empty() { "run" } else { "other run" };
    (shown, (quiet > 0).then(|| format!("Nothing is known to have failed in {}", count(quiet, noun))))
}

/// Returns the facts that identify a run, such as its repository, name, branch and commit.
pub fn run_facts(run: &RunExplanation) -> Vec<String> {
    let first = |fact: &dyn Fn(&JobSummary) -> Option<String>| run.jobs.iter().find_map(|job| fact(&job.summary));
    let facts = [
        first(&|job| job.repo.clone()),
        first(&run_name),
        first(&|job| job.pr.map(|number| format!("PR {number}"))).or_else(|| first(&|job| job.branch.clone())),
        first(&|job| job.sha.as_deref().map(short_sha)),
    ];
    let mut facts: Vec<String> = facts.into_iter().flatten().collect();
    if first(&|job| job.run.clone()).is_none() {
        facts.extend(first(&|job| job.file.clone()));
    }
    facts
}

/// Returns the label in the margin of an excerpt's line: its line number, or `annot.` for an annotation.
pub fn gutter(line: &ExcerptLine) -> String {
    if line.source == Source::Log { line.line.to_string() } else { "annot.".to_owned() }
}

/// Returns a line as GitHub's own pages show it, with `Error: ` in place of the runner's marker.
pub fn shown_text(line: &ExcerptLine) -> String {
    line.text.strip_prefix(Level::Error.marker()).map_or_else(|| line.text.clone(), |text| format!("Error: {text}"))
}

impl<'a> Section<'a> {
    fn of_jobs(heading: String, mut jobs: Vec<&'a ExplainedJob>) -> Self {
        let more_jobs = if jobs.len() > JOBS_SHOWN + 1 { jobs.split_off(JOBS_SHOWN).len() } else { 0 };
        Self {
            failure: None,
            heading,
            changes: Vec::new(),
            facts: Vec::new(),
            evidence: Vec::new(),
            jobs,
            more_jobs,
            consequences: Vec::new(),
            tests: None,
            excerpts: Vec::new(),
        }
    }
}

impl<'a> Writer<'a> {
    fn sections(&self) -> Vec<Section<'a>> {
        let mut sections: Vec<Section<'a>> = self.run.failures.iter().map(|failure| self.failure(failure)).collect();
        let mut by_cause: BTreeMap<(CauseKind, String), Vec<&ExplainedJob>> = BTreeMap::new();
        for job in self.run.jobs.iter().filter(|job| job.signature.is_none() && !job.summary.failure_tolerated) {
            if let Some(heading) = self.cause_heading(job) {
                by_cause.entry(heading).or_default().push(job);
            }
        }
        for ((kind, heading), jobs) in by_cause {
            // With no other job here to blame, a gate's own words are all there is.
            let is_alone = |job: &&&ExplainedJob| {
                let has_notice = job.cause.as_ref().is_some_and(|cause| cause.notice.is_some());
                kind == CauseKind::Upstream && self.run.failures.is_empty() && !job.excerpt.is_empty() && !has_notice
            };
            let excerpts =
                Vec::from_iter(jobs.iter().find(is_alone).map(|job| (String::new(), job.summary.id, &job.excerpt[..])));
            sections.push(Section { excerpts, ..Section::of_jobs(heading, jobs) });
        }
        sections.extend(self.tolerated_failures());
        let tolerant: Vec<&ExplainedJob> = self.run.jobs.iter().filter(|job| !job.tolerated.is_empty()).collect();
        if let Some(&first) = tolerant.first() {
            let heading = "Tolerated: these jobs passed in spite of errors".to_owned();
            let excerpts = vec![(format!("from {}", self.name(first)), first.summary.id, &first.tolerated[..])];
            sections.push(Section { excerpts, ..Section::of_jobs(heading, tolerant) });
        }
        sections
    }

    /// A section for each way in which jobs failed that the run was allowed to survive.
    fn tolerated_failures(&self) -> Vec<Section<'a>> {
        let mut by_signature: IndexMap<_, Vec<&ExplainedJob>> = IndexMap::new();
        for job in self.run.jobs.iter().filter(|job| job.summary.failure_tolerated) {
            by_signature.entry(job.signature).or_default().push(job);
        }
        let section = |jobs: Vec<&'a ExplainedJob>| {
            let first = jobs[0];
            let title = first.failure_title.as_ref().map(|title| format!(": {}", (self.quote)(title)));
            let says_more = first.excerpt.iter().any(|line| Some(&line.text) != first.failure_title.as_ref());
            let excerpt = (self.caption(first, jobs.len(), false), first.summary.id, &first.excerpt[..]);
            let heading = format!("Allowed to fail{}", title.unwrap_or_default());
            let excerpts = if says_more { vec![excerpt] } else { Vec::new() };
            Section { excerpts, ..Section::of_jobs(heading, jobs) }
        };
        by_signature.into_values().map(section).collect()
    }

    fn failure(&self, failure: &'a Failure) -> Section<'a> {
        let jobs: Vec<&ExplainedJob> = failure.jobs.iter().filter_map(|&id| self.job(id)).collect();
        let mut facts = Vec::from_iter(self.separation(failure));
        if failure.generic && jobs.iter().any(|job| job.summary.exit_code.is_some()) {
            let has_log = jobs.iter().flat_map(|job| &job.excerpt).any(|line| line.source == Source::Log);
            let place = if has_log { "No line of the log" } else { "There is no log here, and no message" };
            facts.push(format!("{place} clearly says why"));
        }
        if jobs.iter().all(|job| job.summary.conclusion == Conclusion::Unknown) {
            facts.push(format!("Nothing says how the job ended; {}", advice::GIVE_CONCLUSION));
        }
        facts.extend(self.history(failure));
        // An excerpt that only repeats the title is left out.
        let is_repeat = |line: &ExcerptLine| {
            line.text.contains("Process completed with exit code")
                || (line.source == Source::Annotation && line.text == failure.title)
        };
        let says_more = |job: &&&ExplainedJob| job.excerpt.iter().any(|line| !is_repeat(line));
        let quoted = jobs.iter().filter(says_more).take(if failure.generic { GENERIC_EXCERPTS_SHOWN } else { 1 });
        let excerpts = quoted
            .map(|job| (self.caption(job, jobs.len(), failure.generic), job.summary.id, &job.excerpt[..]))
            .collect();
        Section {
            failure: Some(failure),
            changes: changes::sentences(&failure.attribution, self.quote),
            facts,
            tests: jobs.first().and_then(|job| self.failed_tests(job)),
            evidence: failure.verdict.labelled_evidence(),
            consequences: jobs.iter().filter_map(|job| self.cancelled_by(job, jobs.len())).collect(),
            excerpts,
            ..Section::of_jobs((self.quote)(&failure.title), jobs)
        }
    }

    /// Names the matrix values that set the failing jobs apart, as in `Only where os is opensuse; gpu does not matter`.
    fn separation(&self, failure: &Failure) -> Option<String> {
        let idle = failure.regardless_of.iter().map(|idle| {
            format!(
                "; {} ({}) does not matter",
                axis_name(idle, self.quote),
                quoted_values(idle, self.quote).join(", ")
            )
        });
        Some(format!("Only where {}{}", only_where(&failure.only_in, self.quote)?, idle.collect::<String>()))
    }

    /// Lists a job's failed tests, each with its record. A single test is in the title, so it needs a record to be listed.
    fn failed_tests(&self, job: &ExplainedJob) -> Option<(String, Vec<String>)> {
        let line = |(position, name): (usize, &String)| match job.test_records.get(position) {
            Some(record) => format!("{}: {}", (self.quote)(name), record.sentence(self.quote)),
            None => (self.quote)(name),
        };
        let lines: Vec<String> = job.failed_tests.iter().enumerate().take(TESTS_SHOWN).map(line).collect();
        let tests = count(job.failed_test_count as u64, "failed test");
        let heading = if lines.len() < job.failed_test_count { format!("{tests}, the first of them") } else { tests };
        (job.failed_test_count > 1 || !job.test_records.is_empty()).then_some((heading, lines))
    }

    /// Says when the failure was first and last seen, and between which commits the job turned red.
    fn history(&self, failure: &Failure) -> Vec<String> {
        let verdict = &failure.verdict;
        let commit = |commit: &Commit| match &commit.sha {
            Some(sha) if commit.undated => (self.quote)(&short_sha(sha)),
            Some(sha) => format!("{} ({})", (self.quote)(&short_sha(sha)), day(commit.created)),
            None => minute(commit.created),
        };
        let seen = verdict.first_seen.map(day).zip(verdict.last_seen.map(day));
        let seen = seen.filter(|(first, last)| first != last && !verdict.seen_undated);
        // A run with neither a commit nor a date cannot be named.
        let [last_green, first_red] = [&verdict.last_green, &verdict.first_red]
            .map(|end| end.as_ref().filter(|commit| commit.sha.is_some() || !commit.undated));
        let streak = last_green.zip(first_red);
        let is_other = |red: &Commit| !failure.generic && red.signature != Some(failure.signature);
        let red = |red: &Commit| commit(red) + if is_other(red) { ", where it failed in another way" } else { "" };
        let lines = [
            seen.map(|(first, last)| format!("First seen {first}, last seen {last}")),
            streak.map(|(green, first)| {
                let is_same = green.sha.is_some() && green.sha == first.sha;
                let repeat = if is_same { "a later run of " } else { "" };
                format!("Last green {}, first red {repeat}{}", commit(green), red(first))
            }),
        ];
        lines.into_iter().flatten().collect()
    }

    /// Says which jobs fail-fast cancelled because `culprit` failed. `culprits` counts the jobs of its section.
    fn cancelled_by(&self, culprit: &ExplainedJob, culprits: usize) -> Option<String> {
        let was_cancelled_by_it = |job: &&ExplainedJob| {
            job.cause
                .as_ref()
                .is_some_and(|cause| (cause.kind, cause.job) == (CauseKind::FailFast, Some(culprit.summary.id)))
        };
        let cancelled: Vec<&ExplainedJob> = self.run.jobs.iter().filter(was_cancelled_by_it).collect();
        let is_guess = cancelled.first()?.cause.as_ref()?.inferred;
        let who = if culprits == 1 { "It".to_owned() } else { self.name(culprit) };
        let verb = if is_guess { "probably cancelled" } else { "cancelled" };
        let whom = if let [only] = cancelled[..] { self.name(only) } else { count(cancelled.len() as u64, "sibling") };
        Some(format!("{who} {verb} {whom} by fail-fast"))
    }

    /// Returns the heading for a job's cause. Returns `None` if the job has no cause, or is listed under the job that
    /// cancelled it.
    fn cause_heading(&self, job: &ExplainedJob) -> Option<(CauseKind, String)> {
        let cause = job.cause.as_ref()?;
        let culprits: Vec<String> =
            cause.job.iter().chain(&cause.candidates).filter_map(|&id| Some(self.name(self.job(id)?))).collect();
        let is_listed_elsewhere = cause.kind == CauseKind::FailFast && cause.job.is_some();
        (!is_listed_elsewhere).then(|| (cause.kind, cause_text(cause, &culprits, self.quote)))
    }

    fn caption(&self, job: &ExplainedJob, jobs: usize, is_generic: bool) -> String {
        let step = job.step.as_ref().map(|step| format!("step {}", (self.quote)(step)));
        let places: Vec<String> = (jobs > 1).then(|| self.name(job)).into_iter().chain(step).collect();
        match (is_generic, places.join(", ")) {
            (true, places) if places.is_empty() => "the last lines".to_owned(),
            (true, places) => format!("the last lines of {places}"),
            (false, places) if places.is_empty() => places,
            (false, places) => format!("from {places}"),
        }
    }

    fn job(&self, id: JobId) -> Option<&'a ExplainedJob> {
        self.run.jobs.iter().find(|job| job.summary.id == id)
    }

    fn name(&self, job: &ExplainedJob) -> String {
        (self.quote)(job.summary.display_name())
    }
}

/// Says what ended a job from outside. `culprits` has the quoted names of the jobs that the cause points to.
pub fn cause_text(cause: &Cause, culprits: &[String], quote: &dyn Fn(&str) -> String) -> String {
    let named = listed(&culprits[..culprits.len().min(NAMES_SHOWN)], culprits.len());
    let notice = cause.notice.as_ref().map(|notice| format!(": {}", quote(notice))).unwrap_or_default();
    match cause.kind {
        CauseKind::FailFast if culprits.is_empty() => {
            format!("Cancelled by a failed job that is not among these{notice}")
        }
        CauseKind::FailFast if cause.job.is_some() => {
            format!("Cancelled by fail-fast, {}because {named} failed", if cause.inferred { "probably " } else { "" })
        }
        CauseKind::FailFast => format!("Cancelled by fail-fast; it is ambiguous by which of {named}"),
        CauseKind::Superseded => format!("Superseded by a newer run{notice}"),
        CauseKind::User => format!("Cancelled by a person{notice}"),
        CauseKind::Upstream if !notice.is_empty() => format!("Failed downstream{notice}"),
        CauseKind::Upstream if culprits.is_empty() => "Gate: it only reports on other jobs".to_owned(),
        CauseKind::Upstream => format!("Gate: it only reports on {named}"),
        CauseKind::Timeout => format!("Out of time{notice}"),
        CauseKind::RunnerLost => format!("Runner lost{notice}"),
        CauseKind::Unknown if notice.is_empty() => "Cancelled, and nothing says why".to_owned(),
        CauseKind::Unknown => format!("Cancelled{notice}"),
    }
}

/// Words the values that failures are confined to, as in `os is linux or macos and cc is clang`.
pub fn only_where(separators: &[Separator], quote: &dyn Fn(&str) -> String) -> Option<String> {
    let condition = |separator: &Separator| {
        let values = quoted_values(separator, quote).join(" or ");
        match separator.axis.as_str() {
            "job" => format!("the name has {values}"),
            _ => format!("{} is {values}", axis_name(separator, quote)),
        }
    };
    (!separators.is_empty()).then(|| Vec::from_iter(separators.iter().map(condition)).join(" and "))
}

fn axis_name(separator: &Separator, quote: &dyn Fn(&str) -> String) -> String {
    separator.axis.parse::<usize>().map_or_else(|_| quote(&separator.axis), |position| format!("value {position}"))
}

fn quoted_values(separator: &Separator, quote: &dyn Fn(&str) -> String) -> Vec<String> {
    separator.values.iter().map(|value| quote(value)).collect()
}

/// Returns the labels of a failure: its class, and its verdict if it has one.
pub fn tags(failure: &Failure) -> Vec<String> {
    let verdict = Some(failure.verdict.kind).filter(|&kind| kind != VerdictKind::Unknown);
    [format!("class {}", failure.class)].into_iter().chain(verdict.map(|kind| kind.to_string())).collect()
}

/// Describes a job's exit code. Returns `None` for a generic failure, whose heading already has the code.
pub fn exit_code(job: &ExplainedJob, section: &Section<'_>) -> Option<String> {
    if section.failure.is_some_and(|failure| failure.generic) {
        return None;
    }
    let meaning = job.exit_meaning.as_ref().map(|meaning| format!(": {meaning}")).unwrap_or_default();
    job.summary.exit_code.map(|code| format!("exit {code}{meaning}"))
}
