//! Builds the entries in lists of jobs and of runs.

use std::cmp::Reverse;
use std::collections::HashMap;

use askama::Template;
use roaring::{MultiOps, RoaringBitmap};
use whyred_model::{JobSummary, Level, RunId, Source};
use whyred_service::wording::{duration, run_name, short_sha, start_time};
use whyred_service::{Result, ids, links};
use whyred_store::{Hit, JobSet, Match, Order, Snapshot};

use crate::facet_counts::{FacetCounts, Tally};
use crate::html::{Html, without_partial_words};

/// A guess by which the first request for jobs usually covers a page of runs.
const JOBS_PER_RUN: usize = 32;
const LINE_BYTES: usize = 320;
const BYTES_BEFORE_MATCH: usize = 100;

/// A job on one line.
#[derive(Template)]
#[template(path = "job_entry.html")]
pub(crate) struct JobEntry {
    icon: Html,
    name: Html,
    link: String,
    /// The matrix axes that the job's name does not show.
    axes: Vec<String>,
}

/// A job's run, and where and when it ran.
#[derive(Template)]
#[template(path = "origin.html")]
pub(crate) struct Origin {
    repo: Option<String>,
    /// The run's name and the link to its page.
    run: Option<(String, String)>,
    facts: Vec<String>,
}

/// A job in the search results, with its matching lines.
pub(crate) struct HitEntry {
    pub(crate) job: JobEntry,
    pub(crate) origin: Origin,
    pub(crate) lines: Vec<Line>,
    /// The link to the job's log, if it has more matches than are shown.
    pub(crate) more: Option<String>,
}

/// A line of a job, which links to its place.
pub(crate) struct Line {
    pub(crate) gutter: String,
    pub(crate) text: Html,
    pub(crate) link: String,
}

/// A run in the search results.
pub(crate) struct RunEntry {
    pub(crate) icon: Html,
    pub(crate) origin: Origin,
    pub(crate) link: String,
    pub(crate) title: String,
    pub(crate) failure: Option<String>,
    pub(crate) tally: Tally,
}

impl JobEntry {
    pub(crate) fn new(job: &JobSummary) -> Self {
        let name = job.display_name();
        let unseen = job.matrix.axes.iter().filter(|(_, value)| !name.contains(*value));
        Self {
            icon: Html::icon(job.conclusion),
            name: Html::highlighted(name, &[]),
            link: links::job(job.id),
            axes: unseen.map(|(axis, value)| format!("{axis}={value}")).collect(),
        }
    }
}

impl Origin {
    /// Describes the run of a job.
    pub(crate) fn of_run(job: &JobSummary) -> Self {
        let place = job.pr.map(|number| format!("PR {number}")).into_iter().chain(job.branch.clone());
        Self {
            repo: job.repo.clone(),
            run: Some((run_name(job).unwrap_or_else(|| "Run".to_owned()), links::run(job.run_id))),
            facts: place
                .chain(job.sha.as_deref().map(short_sha))
                .chain([start_time(job.created, job.undated)])
                .collect(),
        }
    }

    /// Describes the run of a job, followed by the job's duration and exit code.
    pub(crate) fn of_job(job: &JobSummary) -> Self {
        let mut origin = Self::of_run(job);
        origin.facts.extend(job.duration.map(duration));
        origin.facts.extend(job.exit_code.map(|code| format!("exit {code}")));
        origin
    }
}

impl HitEntry {
    /// Builds the entry for a hit. A job that matched by its fields alone shows its failure. `find` is the text that
    /// its links highlight.
    pub(crate) fn new(snapshot: &Snapshot<'_>, hit: &Hit, find: &str) -> Result<Self> {
        let id = hit.summary.id;
        let link = links::hit(hit, find);
        let mut job = JobEntry { link: link.clone(), ..JobEntry::new(&hit.summary) };
        let mut lines = Vec::new();
        for found in &hit.matches {
            let (gutter, link) = match found.source {
                Source::Name => {
                    job.name = snippet(found);
                    continue;
                }
                Source::Log => (found.line.to_string(), links::line(id, found.line, find)),
                Source::Test => ("test".to_owned(), links::job(id)),
                Source::Annotation => ("annot.".to_owned(), links::job(id)),
            };
            lines.push(Line { gutter, text: snippet(found), link });
        }
        if lines.is_empty()
            && let Some(no) = snapshot.resolve(id)?
            && let Some(diagnosis) = &snapshot.job(no)?.diagnosis
        {
            let gutter = diagnosis.signature.map_or("gate", |_| diagnosis.class.name()).replace("unknown", "failure");
            lines.push(Line { gutter, text: Html::highlighted(&diagnosis.title, &[]), link: links::job(id) });
        }
        Ok(Self { job, origin: Origin::of_job(&hit.summary), lines, more: hit.more_matches.then_some(link) })
    }
}

impl RunEntry {
    /// Returns a page of the runs that have one of `jobs`, newest first, and the number of all such runs.
    pub(crate) fn list(snapshot: &Snapshot<'_>, jobs: &JobSet, skip: usize, take: usize) -> Result<Vec<Self>> {
        let wanted = skip.saturating_add(take);
        let mut newest_starts: HashMap<RunId, i64> = HashMap::new();
        let mut last_start = i64::MAX;
        'pages: for rows in snapshot.in_order(jobs.query(), Order::NewestFirst, JOBS_PER_RUN * take) {
            for row in rows? {
                // Runs that start at the same time are ordered by id, so all of them are needed.
                if newest_starts.len() >= wanted && row.created < last_start {
                    break 'pages;
                }
                newest_starts.entry(row.run_id).or_insert(row.created);
                last_start = row.created;
            }
        }
        let mut runs = Vec::from_iter(newest_starts);
        runs.sort_unstable_by_key(|&(id, newest)| (Reverse(newest), id));
        let runs = Vec::from_iter(runs.into_iter().skip(skip).take(take).map(|(run_id, _)| run_id));
        let members = ids::jobs_of_runs(snapshot, &runs)?;
        let facet_counts = FacetCounts::new(snapshot, &members.iter().union())?;
        let representative = |members: &RoaringBitmap| {
            let first_failure =
                (members - &facet_counts.tolerated).iter().find(|&job| facet_counts.conclusion(job).is_red());
            first_failure.or(members.min()).unwrap_or_default()
        };
        snapshot.preload(&members.iter().map(representative).collect())?;
        let mut entries = Vec::new();
        for members in &members {
            let job = snapshot.job(representative(members))?;
            let tally = facet_counts.tally(members);
            let origin = Origin::of_run(&job.summary);
            entries.push(Self {
                icon: Html::icon(facet_counts.outcome_of_run(members)),
                origin: Origin { run: origin.run.filter(|_| job.summary.title.is_some()), ..origin },
                link: links::run(job.summary.run_id),
                title: job
                    .summary
                    .title
                    .clone()
                    .or_else(|| run_name(&job.summary))
                    .unwrap_or_else(|| job.summary.display_name().to_owned()),
                failure: job
                    .diagnosis
                    .as_ref()
                    .filter(|_| !job.summary.failure_tolerated)
                    .map(|diagnosis| diagnosis.title.clone()),
                tally,
            });
        }
        Ok(entries)
    }
}

/// Returns the highlighted snippet of a line around its longest match.
pub(crate) fn snippet(found: &Match) -> Html {
    let marker = Level::Error.marker();
    let text = found.text.as_str();
    let [from, to] = found.ranges.iter().rev().max_by_key(|[from, to]| to - from).copied().unwrap_or_default();
    let cut = text.floor_char_boundary(if to > LINE_BYTES { from.saturating_sub(BYTES_BEFORE_MATCH) } else { 0 });
    let (lead, start) = match cut {
        0 if text.starts_with(marker) => ("Error: ", marker.len()),
        0 if found.window.is_none_or(|window| window.offset == 0) => ("", text.len() - text.trim_start().len()),
        _ => ("…", cut),
    };
    let end = text.floor_char_boundary(start + LINE_BYTES);
    let shift = |offset: usize| offset.clamp(start, end) - start + lead.len();
    let ranges: Vec<[usize; 2]> = without_partial_words(text, &found.ranges).map(|range| range.map(shift)).collect();
    Html::highlighted(&format!("{lead}{}{}", &text[start..end], if end < text.len() { "…" } else { "" }), &ranges)
}
