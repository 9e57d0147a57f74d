//! Implements `whyred search`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use whyred_query::{Expr, Query, RowKind, Stage};
use whyred_service::{AllPages, Export, SearchReply, SearchRequest};
use whyred_store::ResultRow;

use crate::args::{PageArgs, SearchArgs};
use crate::config::{Settings, read_text};
use crate::exit_status::ExitStatus;
use crate::render::Output;
use crate::{render, target};

pub(crate) fn search(args: &SearchArgs, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let q = query_text(&args.query)?;
    if args.follow {
        return super::follow::follow(q, args, settings, output);
    }
    run(
        SearchRequest { q, literal: args.literal, strict: args.strict, ..SearchRequest::default() },
        &args.page,
        settings,
        output,
    )
}

/// Runs the query of a request with these flags for paging and printing. The exit status says whether it found anything.
pub(super) fn run(
    request: SearchRequest,
    flags: &PageArgs,
    settings: &Settings,
    output: &Output,
) -> Result<ExitStatus> {
    if flags.only_matching {
        return print_matching_parts(request, flags.limit, settings, output);
    }
    let request = SearchRequest {
        limit: flags.limit,
        context: flags.context,
        before: flags.before_context,
        after: flags.after_context,
        max_matches: flags.max_matches,
        cursor: flags.cursor.clone(),
        total: flags.no_total.then_some(false),
        ..request
    };
    if let Some(format) = flags.format.for_export() {
        return export(Export::new(request, format), settings, output);
    }
    if output.is_json {
        let reply = target::connect(settings)?.call(request)?;
        output.json(&reply)?;
        return Ok(status(reply.has_results()));
    }
    // On a large store the results are printed first, and the total follows from a second search.
    let first = SearchRequest { total_within_ms: Some(SearchRequest::BRIEF_COUNT_MS), ..request };
    let mut reply = target::connect(settings)?.call(first)?;
    let shown = render::search_results(&reply, output)?;
    if reply.is_uncounted() && !flags.no_total {
        add_total(&mut reply, settings)?;
    }
    render::search_footer(&reply, shown, output)?;
    Ok(status(reply.has_results()))
}

/// Counts all jobs that match the query of a reply, and gives the reply that total.
fn add_total(reply: &mut SearchReply, settings: &Settings) -> Result<()> {
    let counted = target::connect(settings)?.call(reply.request_for_total())?;
    reply.total = if counted.total_exact { counted.total } else { counted.total.max(reply.total) };
    reply.total_exact = counted.total_exact;
    reply.took_ms += counted.took_ms;
    for warning in counted.warnings {
        if !reply.warnings.contains(&warning) {
            reply.warnings.push(warning);
        }
    }
    Ok(())
}

fn export(mut export: Export, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    output.refuse_json("--format")?;
    let mut has_results = None;
    while let Some(request) = export.next_request() {
        let reply = target::connect(settings)?.call(request)?;
        output.print(&export.write(&reply)?)?;
        has_results.get_or_insert_with(|| report_first_page(&reply, output));
    }
    Ok(status(has_results == Some(true)))
}

/// Prints every match of the query's text on a line of its own, as `rg -o` does.
fn print_matching_parts(
    request: SearchRequest,
    limit: Option<usize>,
    settings: &Settings,
    output: &Output,
) -> Result<ExitStatus> {
    output.refuse_json("-o")?;
    // A search settles whether the text is a query or literal text.
    let first = SearchRequest { limit: Some(0), total: Some(false), ..request };
    let reply = target::connect(settings)?.call(first)?;
    let Query { filter, stages } = reply.query.typed().clone();
    let stages = match stages.result() {
        RowKind::Lines => stages,
        RowKind::Jobs => stages.prefix(stages.len(), Some(Stage::Lines)),
        other => {
            bail!("-o prints parts of lines, and this query gives {}s; leave out -o or its last stages", other.noun())
        }
    };
    let has_text = |leaf: &&Expr| !matches!(leaf, Expr::Filter(_));
    ensure!(
        filter.positive_leaves().iter().any(has_text),
        "-o prints what the query's text matches, and it has no text"
    );
    report_first_page(&reply, output);
    let q = Query { filter, stages }.to_string();
    let mut pages = AllPages::new(SearchRequest { q, limit, strict: true, ..SearchRequest::default() });
    let mut has_printed = false;
    while let Some(request) = pages.next_request() {
        let reply = target::connect(settings)?.call(request)?;
        pages.advance(&reply)?;
        let rows = reply.rows.as_deref().unwrap_or_default();
        if let Some(row) = rows.iter().filter_map(ResultRow::as_line).find(|row| row.more_ranges) {
            bail!(
                "line {} of job {} is too long to list every match of this regex; write a simpler one",
                row.line,
                row.job_id
            );
        }
        let parts = render::matching_parts(rows);
        has_printed |= !parts.is_empty();
        output.print(&parts)?;
    }
    Ok(status(has_printed))
}

/// Prints the warnings of the first of many pages, and returns true if the query has results.
fn report_first_page(reply: &SearchReply, output: &Output) -> bool {
    reply.warnings.iter().for_each(|warning| output.warn(warning));
    reply.has_results()
}

fn status(has_results: bool) -> ExitStatus {
    if has_results { ExitStatus::Done } else { ExitStatus::NothingMatched }
}

/// Joins the words of a query, or reads the query from standard input if the only word is `-`.
pub(super) fn query_text(words: &[String]) -> Result<String> {
    match words {
        [only] if only == "-" => read_text(Path::new("-")).context("cannot read the query from standard input"),
        words => Ok(words.join(" ")),
    }
}
