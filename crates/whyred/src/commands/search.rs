//! `whyred search`

use std::path::Path;

use anyhow::{Context, Result};
use whyred_server::{SearchReply, SearchRequest};

use crate::args::{PageArgs, SearchArgs};
use crate::config::{Settings, read_text};
use crate::render::{self, Output};
use crate::{Ending, target};

pub(crate) fn search(args: &SearchArgs, settings: &Settings, output: &Output) -> Result<Ending> {
    let q = query_text(&args.query)?;
    if args.follow {
        return super::follow::follow(q, args, settings, output);
    }
    let request = SearchRequest { q, literal: args.literal, strict: args.strict, ..page(&args.page) };
    let reply = target::connect(settings)?.search(&request)?;
    show(&reply, output)
}

pub(super) fn query_text(words: &[String]) -> Result<String> {
    match words {
        [only] if only == "-" => read_text(Path::new("-")).context("cannot read the query from standard input"),
        words => Ok(words.join(" ")),
    }
}

pub(super) fn page(args: &PageArgs) -> SearchRequest {
    SearchRequest {
        limit: args.limit,
        context: args.context,
        max_matches: args.max_matches,
        cursor: args.cursor.clone(),
        ..SearchRequest::default()
    }
}

pub(super) fn show(reply: &SearchReply, output: &Output) -> Result<Ending> {
    if output.is_json {
        output.json(reply)?;
    } else {
        render::search_reply(reply, output)?;
    }
    Ok(if reply.total == 0 { Ending::NothingMatched } else { Ending::Done })
}
