//! Exports all results of a search as CSV or JSON Lines.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_query::{Aggregate, Field, Stages};
use whyred_store::{Group, Hit};

use crate::{SearchReply, SearchRequest, ServiceError, wording};

const PAGE_SIZE: usize = 1000;

/// A function that gives a hit's value in one CSV column.
type Cell = fn(&Hit) -> Option<String>;

const COLUMNS: [(&str, Cell); 20] = [
    ("id", |hit| text(Some(hit.summary.id))),
    ("run_id", |hit| text(Some(hit.summary.run_id))),
    ("created", |hit| text(Some(hit.summary.created))),
    ("conclusion", |hit| text(Some(hit.summary.conclusion))),
    ("repo", |hit| hit.summary.repo.clone()),
    ("workflow", |hit| hit.summary.workflow.clone()),
    ("run", |hit| hit.summary.run.clone()),
    ("attempt", |hit| text(hit.summary.attempt)),
    ("job", |hit| hit.summary.job.clone()),
    ("matrix", |hit| Some(hit.summary.matrix.values.join(", "))),
    ("axes", |hit| Some(wording::axes(&hit.summary))),
    ("branch", |hit| hit.summary.branch.clone()),
    ("pr", |hit| text(hit.summary.pr)),
    ("sha", |hit| hit.summary.sha.clone()),
    ("duration", |hit| text(hit.summary.duration)),
    ("exit_code", |hit| text(hit.summary.exit_code)),
    ("url", |hit| hit.summary.url.clone()),
    ("source", |hit| Some(serde_json::json!(hit.matches.first()?.source).as_str()?.to_owned())),
    ("line", |hit| text(hit.matches.first().map(|found| found.line))),
    ("text", |hit| hit.matches.first().map(|found| found.text.clone())),
];

/// The file format of an export.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExportFormat {
    #[default]
    Csv,
    Jsonl,
}

/// Pages through a search. The caller alternates between [`Self::next_request`] and [`Self::write`].
pub struct Export {
    format: ExportFormat,
    /// The search for the next page, or `None` after the last page.
    request: Option<SearchRequest>,
    rows_left: usize,
}

impl Export {
    /// Starts an export. It covers every matching job, unless the request or its query has a limit.
    pub fn new(request: SearchRequest, format: ExportFormat) -> Self {
        let of_query = || whyred_query::parse(&request.q).ok().filter(|_| !request.literal)?.query.stages.limit;
        let rows_left = request.limit.or_else(of_query).unwrap_or(usize::MAX);
        let max_matches = if format == ExportFormat::Csv { Some(1) } else { request.max_matches };
        Self { format, request: Some(SearchRequest { max_matches, ..request }), rows_left }
    }

    /// Returns the search whose reply [`Self::write`] takes next, or `None` when the export is complete.
    pub fn next_request(&self) -> Option<SearchRequest> {
        Some(SearchRequest { limit: Some(self.rows_left.min(PAGE_SIZE)), ..self.request.clone()? })
    }

    /// Formats one page of results. A file has no place for a warning, so a partial result is an error.
    pub fn write(&mut self, reply: &SearchReply) -> Result<String, ServiceError> {
        if reply.partial {
            return Err(ServiceError::Invalid(reply.warnings.join("; ")));
        }
        let request = self.request.take().unwrap_or_default();
        let stages = &reply.query.typed().stages;
        let counts_only = stages.aggregate.is_some() && reply.groups.is_none();
        let groups = reply.groups.as_deref().map(|groups| &groups[..groups.len().min(self.rows_left)]);
        let text = match (self.format, groups) {
            (ExportFormat::Csv, _) if counts_only => csv([vec!["count".to_owned()], vec![reply.total.to_string()]]),
            (ExportFormat::Jsonl, _) if counts_only => json_lines(&[serde_json::json!({"count": reply.total})]),
            (ExportFormat::Csv, Some(groups)) => csv(group_rows(stages, groups)),
            (ExportFormat::Jsonl, Some(groups)) => json_lines(groups),
            (ExportFormat::Csv, None) => {
                let heading = request.cursor.is_none().then(|| COLUMNS.map(|(name, _)| name.to_owned()).to_vec());
                let row = |hit| COLUMNS.iter().map(|(_, cell)| cell(hit).unwrap_or_default()).collect();
                csv(heading.into_iter().chain(reply.hits.iter().map(row)))
            }
            (ExportFormat::Jsonl, None) => json_lines(&reply.hits),
        };
        self.rows_left = self.rows_left.saturating_sub(reply.hits.len());
        if reply.next.is_some() && self.rows_left > 0 && reply.groups.is_none() && !counts_only {
            self.request = Some(SearchRequest { cursor: reply.next.clone(), ..request });
        }
        Ok(text)
    }
}

fn text(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

fn group_rows(stages: &Stages, groups: &[Group]) -> impl Iterator<Item = Vec<String>> {
    let fields: IndexSet<String> = match &stages.aggregate {
        Some(Aggregate::Count(fields) | Aggregate::Rate(fields)) => fields.iter().map(Field::to_string).collect(),
        Some(Aggregate::Timeline(_)) | None => ["time".to_owned()].into(),
    };
    let fields = fields.into_iter();
    let heading = fields.chain(["count", "of", "runs", "first_seen", "last_seen"].map(str::to_owned)).collect();
    let row = |group: &Group| {
        let numbers = [Some(group.count), group.of, Some(group.runs)].map(text);
        let cells = group.key.values().cloned().chain(numbers).chain([group.first_seen, group.last_seen].map(text));
        cells.map(Option::unwrap_or_default).collect()
    };
    [heading].into_iter().chain(groups.iter().map(row))
}

fn json_lines(items: &[impl Serialize]) -> String {
    items.iter().map(|item| wording::json(item) + "\n").collect()
}

/// Formats rows as CSV. Text is always quoted, so that a spreadsheet which splits at `;` finds no cell inside it.
fn csv(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    for row in rows {
        writer
            .write_record(row.iter().map(|cell| escape_formula(cell)))
            .expect("rows are of one length, and go to memory");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// Guards against CSV injection by putting an apostrophe before a cell that a spreadsheet would take for a formula.
fn escape_formula(cell: &str) -> String {
    let is_formula =
        cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) && cell.parse::<i64>().is_err();
    format!("{}{}", if is_formula { "'" } else { "" }, wording::sanitized(cell))
}
