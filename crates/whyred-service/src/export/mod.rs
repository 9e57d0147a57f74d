//! Exports all results of a search, all failures or all tests, as CSV or JSON Lines.

mod csv_text;
mod tables;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_query::RowKind;

use self::csv_text::csv;
use crate::error::{Result, ServiceError};
use crate::{
    FailuresReply, FailuresRequest, SearchReply, SearchRequest, TestsReply, TestsRequest, failures, search,
    test_ranking, wording,
};

const JOBS_PER_PAGE: usize = 1000;

/// The file format of an export.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExportFormat {
    #[default]
    Csv,
    Jsonl,
}

/// Pages through all results of a search. The caller alternates between [`Self::next_request`] and [`Self::advance`].
///
/// No page asks for the total, so each takes only the time that its own rows need.
pub struct AllPages {
    /// The search for the next page, or `None` after the last page.
    request: Option<SearchRequest>,
    page_size: usize,
    rows_left: usize,
}

/// Formats all results of a search. The caller alternates between [`Self::next_request`] and [`Self::write`].
pub struct Export {
    format: ExportFormat,
    pages: AllPages,
    has_heading: bool,
}

impl AllPages {
    /// Starts at the request's cursor. The pages cover every result, unless the request or its query has a limit.
    pub fn new(request: SearchRequest) -> Self {
        let stages =
            whyred_query::parse(&request.q).ok().filter(|_| !request.literal).map(|parsed| parsed.query.stages);
        let stages = stages.unwrap_or_default();
        let page_size = match stages.result() {
            RowKind::Jobs => JOBS_PER_PAGE,
            RowKind::Lines | RowKind::Steps | RowKind::Tests => search::MAX_LIMIT,
            // These come in one piece, beside a page of jobs that is of no use here.
            RowKind::Groups | RowKind::Count => 1,
        };
        let rows_left = request.limit.or(stages.limit()).unwrap_or(usize::MAX);
        Self { request: Some(SearchRequest { total: Some(false), ..request }), page_size, rows_left }
    }

    /// Returns the search for the next page, or `None` when there is no other.
    pub fn next_request(&self) -> Option<SearchRequest> {
        Some(SearchRequest { limit: Some(self.rows_left.min(self.page_size)), ..self.request.clone()? })
    }

    /// Moves past a page. A file or a pipe has no place for a warning, so a partial result is an error.
    pub fn advance(&mut self, reply: &SearchReply) -> Result<()> {
        if reply.partial {
            return Err(ServiceError::Invalid(reply.warnings.join("; ")));
        }
        let request = self.request.take().unwrap_or_default();
        let kind = reply.query.typed().stages.result();
        self.rows_left = self.rows_left.saturating_sub(reply.hits.len() + reply.rows.as_ref().map_or(0, Vec::len));
        // A query with stages can turn out to be literal text.
        if kind == RowKind::Jobs {
            self.page_size = JOBS_PER_PAGE;
        }
        if reply.next.is_some() && self.rows_left > 0 && !matches!(kind, RowKind::Groups | RowKind::Count) {
            self.request = Some(SearchRequest { cursor: reply.next.clone(), ..request });
        }
        Ok(())
    }
}

impl Export {
    /// Starts an export of what [`AllPages`] gives for this request.
    pub fn new(request: SearchRequest, format: ExportFormat) -> Self {
        let max_matches = if format == ExportFormat::Csv { Some(1) } else { request.max_matches };
        Self {
            format,
            has_heading: request.cursor.is_some(),
            pages: AllPages::new(SearchRequest { max_matches, ..request }),
        }
    }

    /// Returns the search whose reply [`Self::write`] takes next, or `None` when the export is complete.
    pub fn next_request(&self) -> Option<SearchRequest> {
        self.pages.next_request()
    }

    /// Formats one page of results. A partial result is an error.
    pub fn write(&mut self, reply: &SearchReply) -> Result<String> {
        let groups = reply.groups.as_deref().map(|groups| &groups[..groups.len().min(self.pages.rows_left)]);
        self.pages.advance(reply)?;
        let stages = &reply.query.typed().stages;
        if self.format == ExportFormat::Jsonl {
            return Ok(match (reply.count, groups, &reply.rows) {
                (Some(count), ..) => json_lines(&[serde_json::json!({"count": count})]),
                (_, Some(groups), _) => json_lines(groups),
                (.., Some(rows)) => json_lines(rows),
                (None, None, None) => json_lines(&reply.hits),
            });
        }
        let (heading, rows) = match (reply.count, stages.grouping().zip(groups), &reply.rows) {
            (Some(count), ..) => (vec!["count".to_owned()], vec![vec![count.to_string()]]),
            (_, Some((grouping, groups)), _) => tables::groups(grouping, groups),
            (.., Some(rows)) if stages.result() == RowKind::Lines => tables::lines(rows),
            (.., Some(rows)) if stages.result() == RowKind::Tests => tables::test_results(rows),
            (.., Some(rows)) => tables::steps(rows),
            (None, None, None) => tables::jobs(&reply.hits),
        };
        let heading = (!std::mem::replace(&mut self.has_heading, true)).then_some(heading);
        Ok(csv(heading.into_iter().chain(rows)))
    }
}

/// Formats all failures that `rank` gives for a request, unless the request or its query has a limit. A result that is
/// partial, or longer than one reply can be, is an error.
pub fn export_failures<E: From<ServiceError>>(
    request: FailuresRequest,
    format: ExportFormat,
    rank: impl FnOnce(FailuresRequest) -> std::result::Result<FailuresReply, E>,
) -> std::result::Result<(String, FailuresReply), E> {
    let wanted = rows_wanted(request.limit, &request.q);
    let reply = rank(FailuresRequest { limit: Some(wanted.min(failures::MAX_LIMIT)), ..request })?;
    check_whole(
        reply.partial.then_some(&reply.warnings),
        wanted.min(reply.total as usize),
        failures::MAX_LIMIT,
        "failure",
    )?;
    Ok((format_ranking(&reply.failures, format, tables::failures), reply))
}

/// Does for tests what [`export_failures`] does for failures.
pub fn export_tests<E: From<ServiceError>>(
    request: TestsRequest,
    format: ExportFormat,
    rank: impl FnOnce(TestsRequest) -> std::result::Result<TestsReply, E>,
) -> std::result::Result<(String, TestsReply), E> {
    let wanted = rows_wanted(request.limit, &request.q);
    let reply = rank(TestsRequest { limit: Some(wanted.min(test_ranking::MAX_LIMIT)), ..request })?;
    check_whole(
        reply.partial.then_some(&reply.warnings),
        wanted.min(reply.total as usize),
        test_ranking::MAX_LIMIT,
        "test",
    )?;
    Ok((format_ranking(&reply.tests, format, tables::tests), reply))
}

fn rows_wanted(limit: Option<usize>, query: &str) -> usize {
    limit.or_else(|| whyred_query::parse(query).ok()?.query.stages.limit()).unwrap_or(usize::MAX)
}

/// Fails if a ranking is partial for these reasons, or has more rows than one reply can hold.
fn check_whole(partial_because: Option<&Vec<String>>, rows: usize, most: usize, noun: &str) -> Result<()> {
    if let Some(reasons) = partial_because {
        return Err(ServiceError::Invalid(reasons.join("; ")));
    } else if rows > most {
        let most = wording::count(most as u64, noun);
        return Err(ServiceError::Invalid(format!("a download has at most {most}; add a filter or a limit")));
    }
    Ok(())
}

fn format_ranking<T: Serialize>(items: &[T], format: ExportFormat, table: fn(&[T]) -> tables::Table) -> String {
    match format {
        ExportFormat::Jsonl => json_lines(items),
        ExportFormat::Csv => {
            let (heading, rows) = table(items);
            csv([heading].into_iter().chain(rows))
        }
    }
}

fn json_lines(items: &[impl Serialize]) -> String {
    items.iter().map(|item| wording::json(item) + "\n").collect()
}
