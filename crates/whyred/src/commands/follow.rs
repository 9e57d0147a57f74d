//! `whyred search --follow`

use std::time::Duration;

use anyhow::{Result, bail};
use whyred_server::TailRequest;

use crate::args::SearchArgs;
use crate::config::Settings;
use crate::render::{self, Output};
use crate::{Ending, target};

/// Without a daemon, the data folder is opened this often, and is free for other commands in between.
const INTERVAL: Duration = Duration::from_millis(300);

pub(super) fn follow(q: String, args: &SearchArgs, settings: &Settings, output: &Output) -> Result<Ending> {
    let SearchArgs { page, strict, literal, .. } = args;
    let mut request = TailRequest::default();
    (request.q, request.strict, request.literal) = (q, *strict, *literal);
    (request.limit, request.context, request.max_matches) = (page.limit.unwrap_or(0), page.context, page.max_matches);
    let mut tail = None;
    let mut is_announced = output.is_json;
    loop {
        // The store is let go before anything is printed.
        let hits = target::connect(settings)?.tail(&request, &mut tail)?;
        if !std::mem::replace(&mut is_announced, true) {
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
