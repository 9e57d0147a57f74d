//! Chooses how the search page shows the result of a query's stages.

use askama::Template;
use whyred_model::Source;
use whyred_query::{RowKind, Stage, Summary};
use whyred_service::wording::{Table, number, sanitized, second};
use whyred_service::{SearchReply, links};
use whyred_store::{LineRow, ResultRow};

use crate::hits::{Line, snippet};
use crate::line_chart::LineChart;
use crate::refiner::Refiner;
use crate::result_table::ResultTable;

/// The result of a query, unless that is a list of jobs.
#[derive(Default, Template)]
#[template(path = "answer.html")]
pub(crate) struct Answer {
    /// The label and the text of each figure that stands alone.
    figures: Vec<(String, String)>,
    pub(crate) chart: Option<LineChart>,
    table: Option<ResultTable>,
    lines: Vec<LinesOfJob>,
}

/// Lines that follow one another in the result, and are from one job.
struct LinesOfJob {
    name: String,
    link: String,
    /// The time of the first of them.
    time: Option<String>,
    lines: Vec<Line>,
}

impl Answer {
    /// Builds the answer to the refiner's query. `find` is the text that links into logs highlight.
    pub(crate) fn new(reply: &SearchReply, refiner: &Refiner, find: &str) -> Self {
        let stages = &refiner.query.stages;
        let rows = reply.rows.as_deref().unwrap_or_default();
        let mut answer = Self::default();
        match (stages.grouping().zip(reply.groups.as_deref()), reply.count) {
            (_, Some(count)) => answer.figures.push((format!("{}s", stages.counted().noun()), number(count))),
            (Some((_, [])), _) => {}
            (Some((grouping, groups)), _) if grouping.keys.is_empty() => {
                let Table { headings, rows, .. } = Table::of_groups(grouping, groups);
                let labels = headings.iter().map(|heading| sanitized(&heading.text).into_owned());
                answer.figures = labels.zip(rows.into_iter().flat_map(|row| row.cells)).collect();
            }
            (Some((grouping, groups)), _) => {
                // The histogram above the table is the chart of a plain timeline.
                let is_plain_timeline = matches!(&stages[..], [Stage::Group(_), ..])
                    && grouping.is_indexed()
                    && grouping.keys.len() == 1
                    && grouping.summary == Summary::Count;
                let mut after_grouping = stages.iter().rev().take_while(|stage| stage.gives().is_none());
                let are_all_groups = after_grouping.all(|stage| matches!(stage, Stage::Sort(_)));
                answer.chart = LineChart::new(grouping, groups, are_all_groups).filter(|_| !is_plain_timeline);
                answer.table = Some(ResultTable::of_groups(grouping, groups, refiner));
            }
            (None, None) if stages.result() == RowKind::Steps && !rows.is_empty() => {
                answer.table = Some(ResultTable::of_steps(&Vec::from_iter(rows.iter().filter_map(ResultRow::as_step))));
            }
            (None, None) if stages.result() == RowKind::Tests && !rows.is_empty() => {
                answer.table = Some(ResultTable::of_tests(&Vec::from_iter(rows.iter().filter_map(ResultRow::as_test))));
            }
            (None, None) => {
                let lines = Vec::from_iter(rows.iter().filter_map(ResultRow::as_line));
                answer.lines = lines
                    .chunk_by(|one, next| one.job_id == next.job_id)
                    .map(|own| LinesOfJob::new(own, find))
                    .collect();
            }
        }
        answer
    }
}

impl LinesOfJob {
    fn new(rows: &[&LineRow], find: &str) -> Self {
        let LineRow { job_id, job, time, .. } = rows[0];
        let line = |row: &&LineRow| {
            let (gutter, link) = match row.source {
                Source::Log => (row.line.to_string(), links::line(row.job_id, row.line, find)),
                Source::Name | Source::Annotation | Source::Test => ("annot.".to_owned(), links::job(row.job_id)),
            };
            Line { gutter, text: snippet(&row.as_match()), link }
        };
        let name = job.as_deref().map_or_else(|| job_id.to_string(), |name| sanitized(name).into_owned());
        Self { name, link: links::job(*job_id), time: time.map(second), lines: rows.iter().map(line).collect() }
    }
}
