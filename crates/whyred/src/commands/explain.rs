//! Implements `whyred explain`.

use anyhow::{Context, Result, anyhow, bail};
use indicatif::ProgressBar;
use whyred_ingester::{IngestOptions, MemoryIngester};
use whyred_service::{ExplainReply, explain_unstored};

use crate::args::{ExplainArgs, ExplainFormat};
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::input::Input;
use crate::render::Output;
use crate::target::operations::Explain;
use crate::{input, render, target};

pub(crate) fn explain(args: &ExplainArgs, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let (reply, status) = match &args.id {
        Some(_) if !args.fields.pairs().is_empty() || args.fields.workflows.is_some() => {
            bail!("fields describe files; they do not go with --id")
        }
        Some(id) => (target::connect(settings)?.call(Explain { id })?, ExitStatus::Done),
        None if args.paths.is_empty() => bail!("name files to explain, or a stored run or job with --id"),
        None => explain_files(args, settings, output)?,
    };
    if output.is_json {
        output.json(&reply)?;
        return Ok(status);
    }
    output.print(&match args.format {
        ExplainFormat::Markdown => whyred_service::wording::markdown::job_summary(&reply.runs),
        ExplainFormat::Text | ExplainFormat::Json => render::explanation::text(&reply.runs, args.id.is_some(), output),
    })?;
    for warning in &reply.warnings {
        output.warn(warning);
    }
    Ok(status)
}

/// Explains files without a store. The exit status is a failure if a file could not be read.
fn explain_files(args: &ExplainArgs, settings: &Settings, output: &Output) -> Result<(ExplainReply, ExitStatus)> {
    let workflows = input::workflow_files(args.fields.workflows.as_deref())?;
    let safeguards = settings.safeguards(std::env::temp_dir())?;
    let options =
        IngestOptions::new(&args.fields.pairs(), &workflows, &safeguards.limits).map_err(|why| anyhow!("--{why}"))?;
    let mut ingester = MemoryIngester::new(options, safeguards);
    let rules = settings.rules()?;
    let inputs = args.paths.iter().map(|path| Input::new(path)).collect::<Result<Vec<_>>>()?;
    let names = input::names(&inputs);
    let unopened = std::thread::scope(|scope| {
        scope.spawn(|| rules.prepare());
        input::feed(&mut ingester, inputs, &ProgressBar::hidden())
    })?;
    let (jobs, mut report) = ingester.finish().context("cannot keep the logs in a temporary file")?;
    report.append(unopened);
    input::fail_if_nothing_was_read(&mut report, names);
    for file in &report.failed {
        output.error(&format!("{}: {}", file.name, file.reason));
    }
    let mut reply = explain_unstored(jobs, &rules).context("cannot read the logs back from a temporary file")?;
    reply.warnings.extend(report.unused_workflows.iter().map(|file| format!("{}: {}", file.name, file.reason)));
    reply.warnings.extend(report.file_warnings());
    Ok((reply, if report.failed.is_empty() { ExitStatus::Done } else { ExitStatus::Failed }))
}
