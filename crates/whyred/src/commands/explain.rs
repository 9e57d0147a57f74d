//! `whyred explain` and `whyred failures`

use anyhow::{Context, Result, anyhow, bail};
use indicatif::ProgressBar;
use whyred_ingester::{Gathering, Given};
use whyred_server::{ExplainReply, FailuresRequest, explain_held};

use super::input::{self, Input};
use crate::args::{ExplainArgs, ExplainFormat, FailuresArgs};
use crate::config::Settings;
use crate::render::{self, Output};
use crate::{Ending, target};

pub(crate) fn explain(args: &ExplainArgs, settings: &Settings, output: &Output) -> Result<Ending> {
    let (reply, ending) = match &args.id {
        Some(_) if !args.fields.pairs().is_empty() || args.fields.workflows.is_some() => {
            bail!("fields describe files; they do not go with --id")
        }
        Some(id) => (target::connect(settings)?.explain(id)?, Ending::Done),
        None if args.paths.is_empty() => bail!("name files to explain, or a stored run or job with --id"),
        None => explain_files(args, settings, output)?,
    };
    if output.is_json {
        output.json(&reply)?;
        return Ok(ending);
    }
    output.print(&match args.format {
        ExplainFormat::Markdown => whyred_server::wording::markdown::job_summary(&reply.runs),
        _ => render::explanation::text(&reply.runs, args.id.is_some(), output),
    })?;
    reply.warnings.iter().for_each(|warning| output.warn(warning));
    Ok(ending)
}

fn explain_files(args: &ExplainArgs, settings: &Settings, output: &Output) -> Result<(ExplainReply, Ending)> {
    let workflows = input::workflow_files(args.fields.workflows.as_deref())?;
    let safeguards = settings.safeguards(std::env::temp_dir())?;
    let given = Given::new(&args.fields.pairs(), &workflows, &safeguards.limits).map_err(|why| anyhow!("--{why}"))?;
    let mut gathering = Gathering::new(given, safeguards);
    let rules = settings.rules()?;
    let inputs = args.paths.iter().map(|path| Input::new(path)).collect::<Result<Vec<_>>>()?;
    let names = input::names(&inputs);
    let unopened = std::thread::scope(|scope| {
        scope.spawn(|| rules.prepare());
        input::feed(&mut gathering, inputs, &ProgressBar::hidden())
    })?;
    let (jobs, mut report) = gathering.finish().context("cannot keep the logs in a temporary file")?;
    report.append(unopened);
    input::complain_if_nothing_was_read(&mut report, names);
    report.failed.iter().for_each(|file| output.error(&format!("{}: {}", file.name, file.reason)));
    let mut reply = explain_held(jobs, &rules).context("cannot read the logs back from a temporary file")?;
    reply.warnings.extend(report.unused_workflows.iter().map(|file| format!("{}: {}", file.name, file.reason)));
    for file in &report.files {
        reply.warnings.extend(file.warnings.iter().map(|warning| format!("{}: {warning}", file.name)));
    }
    Ok((reply, if report.failed.is_empty() { Ending::Done } else { Ending::Faulty }))
}

pub(crate) fn failures(args: &FailuresArgs, settings: &Settings, output: &Output) -> Result<Ending> {
    let mut request = FailuresRequest::default();
    request.q = super::search::query_text(&args.query)?;
    request.limit = args.limit;

    let reply = target::connect(settings)?.failures(&request)?;
    if output.is_json { output.json(&reply) } else { render::failures_reply(&reply, output) }.map(|()| Ending::Done)
}
