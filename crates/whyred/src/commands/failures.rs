//! Implements `whyred failures`.

use anyhow::Result;
use whyred_service::{FailureOrder, FailuresRequest, export_failures};

use crate::args::{FailureRank, FailuresArgs};
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::Output;
use crate::{render, target};

pub(crate) fn failures(args: &FailuresArgs, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let order = match args.sort {
        FailureRank::Runs => FailureOrder::Runs,
        FailureRank::Jobs => FailureOrder::Jobs,
        FailureRank::Minutes => FailureOrder::Minutes,
    };
    let request = FailuresRequest { q: super::search::query_text(&args.query)?, limit: args.limit, sort: Some(order) };
    let rank = |request| target::connect(settings)?.call(request);
    if let Some(format) = args.format.for_export() {
        output.refuse_json("--format")?;
        let (text, reply) = export_failures(request, format, rank)?;
        output.print(&text)?;
        reply.warnings.iter().for_each(|warning| output.warn(warning));
    } else if output.is_json {
        output.json(&rank(request)?)?;
    } else {
        render::failures_reply(&rank(request)?, order, output)?;
    }
    Ok(ExitStatus::Done)
}
