//! Implements `whyred search`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use whyred_service::{Export, ExportFormat, SearchReply, SearchRequest};

use crate::args::{PageArgs, SearchArgs, SearchFormat};
use crate::config::{Settings, read_text};
use crate::exit_status::ExitStatus;
use crate::render::Output;
use crate::{render, target};

pub(crate) fn search(args: &SearchArgs, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let q = query_text(&args.query)?;
    if args.follow {
        return super::follow::follow(q, args, settings, output);
    }
    let request = SearchRequest { q, literal: args.literal, strict: args.strict, ..page(&args.page) };

    match args.format {
        SearchFormat::Csv => export(Export::new(request, ExportFormat::Csv), settings, output),
        SearchFormat::Jsonl => export(Export::new(request, ExportFormat::Jsonl), settings, output),
        SearchFormat::Text | SearchFormat::Json => {
            let reply = target::connect(settings)?.call(request)?;
            show(&reply, output)
        }
    }
}

fn export(mut export: Export, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    ensure!(!output.is_json, "--json and --format ask for different things; give one of them");
    let mut total = 0;
    while let Some(request) = export.next_request() {
        let reply = target::connect(settings)?.call(request.clone())?;
        output.print(&export.write(&reply)?)?;
        if request.cursor.is_none() {
            for warning in &reply.warnings {
                output.warn(warning);
            }
        }
        total = reply.total;
    }
    Ok(if total == 0 { ExitStatus::NothingMatched } else { ExitStatus::Done })
}

/// Joins the words of a query, or reads the query from standard input if the only word is `-`.
pub(super) fn query_text(words: &[String]) -> Result<String> {
    match words {
        [only] if only == "-" => read_text(Path::new("-")).context("cannot read the query from standard input"),
        words => Ok(words.join(" ")),
    }
}

/// Returns a request that has the paging flags and an empty query.
pub(super) fn page(args: &PageArgs) -> SearchRequest {
    SearchRequest {
        limit: args.limit,
        context: args.context,
        max_matches: args.max_matches,
        cursor: args.cursor.clone(),
        ..SearchRequest::default()
    }
}

/// Prints a search's reply, and returns an exit status that says whether anything matched.
pub(super) fn show(reply: &SearchReply, output: &Output) -> Result<ExitStatus> {
    if output.is_json {
        output.json(reply)?;
    } else {
        render::search_reply(reply, output)?;
    }
    Ok(if reply.total == 0 { ExitStatus::NothingMatched } else { ExitStatus::Done })
}
