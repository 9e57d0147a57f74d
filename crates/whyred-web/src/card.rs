//! Renders one section of an explanation as a card, with its evidence and excerpts.

use askama::Template;
use whyred_model::{CauseKind, ExcerptLine, JobId, Source, VerdictKind, advice};
use whyred_service::links;
use whyred_service::wording::{Section, abridged, count, exit_code, gutter, shown_text};
use whyred_triage::{Evidence, ExplainedJob, Failure, RunExplanation};

use crate::badges::Badges;
use crate::changes::BlameNote;
use crate::hits::{JobEntry, Line};
use crate::html::{Html, web_link};

const MAX_LINE_COLUMNS: usize = 600;

/// One section of the explanation.
#[derive(Template)]
#[template(path = "card.html")]
pub(crate) struct Card {
    /// The element's id, by which the overview links to the card.
    anchor: String,
    heading: Html,
    /// The failure's badges and the link to its page. A generic failure is confined to this run, and has no link.
    pub(crate) badges: Option<(Badges, Option<String>)>,
    blame: Option<BlameNote>,
    /// The sentences about what changed, each with any link to the range of commits.
    changes: Vec<(Html, Option<String>)>,
    evidence: Vec<EvidenceItem>,
    facts: Vec<Html>,
    jobs: Vec<(JobEntry, Option<String>)>,
    /// The number of all the section's jobs, in words.
    size: String,
    more_jobs: usize,
    /// The sentences about the jobs in `cancelled`.
    consequences: Vec<Html>,
    cancelled: Vec<JobEntry>,
    /// A heading, and a line for each failed test with the link to its history.
    tests: Option<(String, Vec<(Html, String)>)>,
    excerpts: Vec<Excerpt>,
}

/// One piece of evidence for a verdict.
#[derive(Template)]
#[template(path = "evidence.html")]
pub(crate) struct EvidenceItem {
    label: String,
    evidence: Evidence,
    issue: Option<String>,
    /// The link to the job that supports the verdict.
    job_link: Option<String>,
}

/// The lines that explain a failure, each linked to its place in the log.
#[derive(Template)]
#[template(path = "excerpt.html")]
pub(crate) struct Excerpt {
    caption: Html,
    lines: Vec<Line>,
    link: String,
    is_of_log: bool,
}

impl Card {
    pub(crate) fn new(run: &RunExplanation, section: &Section<'_>) -> Self {
        let sentences = |texts: &[String]| texts.iter().map(|text| Html::sentence(text)).collect::<Vec<_>>();
        let was_cancelled_by_it = |job: &&ExplainedJob| {
            let culprit =
                job.cause.as_ref().filter(|cause| cause.kind == CauseKind::FailFast).and_then(|cause| cause.job);
            culprit.zip(section.failure).is_some_and(|(culprit, failure)| failure.jobs.contains(&culprit))
        };
        let excerpt = |(caption, job, lines): &(String, JobId, &[ExcerptLine])| {
            Excerpt::new(Html::sentence(caption), *job, lines)
        };
        Self {
            anchor: section.failure.map(anchor).unwrap_or_default(),
            heading: Html::sentence(&section.heading),
            badges: section.failure.map(|failure| {
                (
                    Badges::new(failure.class, &failure.verdict),
                    (!failure.generic).then(|| links::failure(failure.signature)),
                )
            }),
            blame: section.failure.map(|failure| BlameNote::linked(&failure.attribution, failure.blamed_job)),
            changes: section.changes.iter().map(|(text, range)| (Html::sentence(text), web_link(*range))).collect(),
            evidence: section.evidence.iter().map(EvidenceItem::new).collect(),
            facts: section.facts.iter().map(|fact| Html::sentence(&advice::for_browser(fact))).collect(),
            jobs: section.jobs.iter().map(|job| (JobEntry::new(&job.summary), exit_code(job, section))).collect(),
            size: count((section.jobs.len() + section.more_jobs) as u64, "job"),
            more_jobs: section.more_jobs,
            consequences: sentences(&section.consequences),
            cancelled: run.jobs.iter().filter(was_cancelled_by_it).map(|job| JobEntry::new(&job.summary)).collect(),
            tests: section.tests.as_ref().zip(section.jobs.first()).map(|((heading, lines), job)| {
                let histories = job.failed_tests.iter().map(|name| links::test_of_job(name, &job.summary));
                (heading.clone(), sentences(lines).into_iter().zip(histories).collect())
            }),
            excerpts: section.excerpts.iter().map(excerpt).collect(),
        }
    }
}

/// Returns the id of a failure's card.
pub(crate) fn anchor(failure: &Failure) -> String {
    format!("failure-{}", failure.signature)
}

impl EvidenceItem {
    pub(crate) fn new(&(ref label, evidence): &(String, &Evidence)) -> Self {
        let shows_something = !matches!(evidence.kind, VerdictKind::Known | VerdictKind::New);
        let job_link = evidence.job.filter(|_| shows_something).map(links::job);
        Self { label: label.clone(), evidence: evidence.clone(), issue: web_link(evidence.issue.as_ref()), job_link }
    }
}

impl Excerpt {
    pub(crate) fn new(caption: Html, job: JobId, lines: &[ExcerptLine]) -> Self {
        let line = |line: &ExcerptLine| Line {
            gutter: gutter(line),
            text: Html::highlighted(&abridged(&shown_text(line), MAX_LINE_COLUMNS), &[]),
            link: if line.source == Source::Log { links::line(job, line.line, "") } else { links::job(job) },
        };
        let is_of_log = lines.iter().any(|line| line.source == Source::Log);
        Self { caption, lines: lines.iter().map(line).collect(), link: links::job(job), is_of_log }
    }
}
