//! Implements `whyred search --follow`.

use std::time::Duration;

use anyhow::{Result, bail};
use whyred_service::TailRequest;

use crate::args::SearchArgs;
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::Output;
use crate::{render, target};

/// Without a daemon, the data folder is opened this often, and is free for other commands in between.
const INTERVAL: Duration = Duration::from_millis(300);

/// Prints new matches as they come, until the user interrupts or the daemon at `--url` stops.
pub(super) fn follow(q: String, args: &SearchArgs, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let SearchArgs { page, strict, literal, .. } = args;
    let mut request = TailRequest {
        q,
        limit: page.limit.unwrap_or(0),
        context: page.context,
        before: page.before_context,
        after: page.after_context,
        max_matches: page.max_matches,
        strict: *strict,
        literal: *literal,
    };
    let mut tail = None;
    let mut is_announced = output.is_json;
    loop {
        // The store is let go before anything is printed.
        let hits = target::connect(settings)?.tail(&request, &mut tail)?;
        if !is_announced {
            is_announced = true;
            output.note("Waiting for new matches; Ctrl-C stops");
        }
        for hit in hits {
            let hit = hit?;
            output.reply(&hit, || render::hit(&hit, output))?;
        }
        if let Some(url) = &settings.url {
            bail!("the daemon at {url} has stopped");
        }
        if tail.is_none() {
            output.warn("the daemon has stopped; what it stored last may not be shown");
        }
        request.limit = 0;
        std::thread::sleep(INTERVAL);
    }
}
