//! `whyred search`

use std::path::Path;

use anyhow::{Context, Result, ensure};
use whyred_server::{Export, ExportFormat, SearchReply, SearchRequest};

use crate::args::{PageArgs, SearchArgs, SearchFormat};
use crate::config::{Settings, read_text};
use crate::render::{self, Output};
use crate::{Ending, target};

pub(crate) fn search(args: &SearchArgs, settings: &Settings, output: &Output) -> Result<Ending> {
    let q = query_text(&args.query)?;
    if args.follow {
        return super::follow::follow(q, args, settings, output);
    }
    let mut request = page(&args.page);
    request.q = q;
    request.literal = args.literal;
    request.strict = args.strict;

    match args.format {
        SearchFormat::Csv => export(Export::new(request, ExportFormat::Csv), settings, output),
        SearchFormat::Jsonl => export(Export::new(request, ExportFormat::Jsonl), settings, output),
        SearchFormat::Text | SearchFormat::Json => {
            let reply = target::connect(settings)?.search(&request)?;
            show(&reply, output)
        }
    }
}

fn export(mut export: Export, settings: &Settings, output: &Output) -> Result<Ending> {
    ensure!(!output.is_json, "--json and --format ask for different things; give one of them");
    let mut total = 0;
    while let Some(request) = export.next_request() {
        let reply = target::connect(settings)?.search(&request)?;
        output.print(&export.write(&reply)?)?;
        reply.warnings.iter().filter(|_| request.cursor.is_none()).for_each(|warning| output.warn(warning));
        total = reply.total;
    }
    Ok(if total == 0 { Ending::NothingMatched } else { Ending::Done })
}

pub(super) fn query_text(words: &[String]) -> Result<String> {
    match words {
        [only] if only == "-" => read_text(Path::new("-")).context("cannot read the query from standard input"),
        words => Ok(words.join(" ")),
    }
}

pub(super) fn page(args: &PageArgs) -> SearchRequest {
    let mut request = SearchRequest::default();
    request.limit = args.limit;
    request.context = args.context;
    request.max_matches = args.max_matches;
    request.cursor = args.cursor.clone();
    request
}

pub(super) fn show(reply: &SearchReply, output: &Output) -> Result<Ending> {
    if output.is_json {
        output.json(reply)?;
    } else {
        render::search_reply(reply, output)?;
    }
    Ok(if reply.total == 0 { Ending::NothingMatched } else { Ending::Done })
}
