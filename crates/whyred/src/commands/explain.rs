//! Implements `whyred explain`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::ProgressBar;
use whyred_ingester::pull::{Address, PullRequests, Purpose, Subject};
use whyred_ingester::{IngestOptions, MemoryIngester, facts_from_fields};
use whyred_server::Problem;
use whyred_service::wording::{markdown, short_sha};
use whyred_service::{ExplainReply, ExplainRequest, FetchedRuns, explain_unstored};

use crate::args::{ExplainArgs, ExplainFormat};
use crate::checkout::Checkout;
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::input::Input;
use crate::render::Output;
use crate::render::explanation::JobReference;
use crate::{fetch, input, render, target};

/// What the command's arguments ask to have explained.
enum Wanted {
    Files,
    Stored(ExplainRequest),
    Address(Address),
    Checkout,
}

pub(crate) fn explain(args: &ExplainArgs, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let wanted = Wanted::of(args)?;
    let ((reply, errors), reference) = match &wanted {
        Wanted::Files => (explain_files(args, settings)?, JobReference::None),
        Wanted::Stored(request) => ((target::connect(settings)?.call(request.clone())?, Vec::new()), JobReference::Id),
        Wanted::Address(address) => (explain_address(address, args, settings)?, JobReference::Link),
        Wanted::Checkout => (explain_checkout(args, settings)?, JobReference::Link),
    };
    let mut reply = reply.checked(args.fail_on.map(Into::into));
    reply.fails = reply.fails.map(|fails| fails || !errors.is_empty());
    let warnings = reply.warnings.clone();
    // Standard error does not reach the reader of a job summary, of a comment or of JSON.
    let is_fetched = matches!(wanted, Wanted::Address(_) | Wanted::Checkout);
    reply.warnings.extend(errors.iter().filter(|_| is_fetched).cloned());
    let printed = output.reply(&reply, || match args.format {
        ExplainFormat::Markdown => markdown::job_summary(&reply.runs, if is_fetched { &reply.warnings } else { &[] }),
        ExplainFormat::Text | ExplainFormat::Json => render::explanation::text(&reply.runs, reference, output),
    });
    warnings.iter().filter(|_| !output.is_json).for_each(|warning| output.warn(warning));
    errors.iter().for_each(|error| output.error(error));
    if let Wanted::Address(address) = &wanted
        && let Subject::PullRequest(number) = address.subject
        && args.comment
    {
        let source = settings.source_for(address, args.api_url.as_deref())?;
        let comment = whyred_notify::comment_on_fetched(&reply);
        PullRequests::for_command(&source)?.comment(
            source.repo_of(address),
            number,
            &comment.text,
            comment.has_failures,
        )?;
    }
    // A reader that closes the pipe early must not turn a failed check into a pass.
    match (errors.is_empty(), reply.fails) {
        (false, _) => Ok(ExitStatus::Failed),
        (true, Some(true)) => Ok(ExitStatus::CheckFailed),
        (true, Some(false) | None) => printed.map(|()| ExitStatus::Done),
    }
}

impl Wanted {
    /// Reads the arguments, and refuses flags that do not go with what they name.
    fn of(args: &ExplainArgs) -> Result<Self> {
        let fields = args.fields.pairs();
        let has_field = |names: &[&str]| fields.iter().any(|(name, _)| names.contains(&name.as_str()));
        let describes_files = |allowed: &[&str]| {
            args.fields.workflows.is_some() || fields.iter().any(|(name, _)| !allowed.contains(&name.as_str()))
        };
        let wanted = match (&args.id, &fetch::addresses_among(&args.paths)?[..]) {
            (Some(_), _) if describes_files(&[]) => bail!("fields describe files; they do not go with --id"),
            (Some(id), _) => Self::Stored(ExplainRequest::of_id(id)),
            (None, [_, _, ..]) => bail!("give one address at a time"),
            (None, [_]) if describes_files(&[]) => bail!("fields describe files; they do not go with an address"),
            (None, [address]) => Self::Address(address.clone()),
            (None, []) if !args.paths.is_empty() => Self::Files,
            (None, []) if !describes_files(&[]) => Self::Checkout,
            (None, []) if describes_files(&["repo", "pr", "sha"]) || has_field(&["pr"]) == has_field(&["sha"]) => {
                bail!("name files to explain, or stored runs with one of --id, --pr and --sha")
            }
            (None, []) => {
                let facts = facts_from_fields(&fields).map_err(|why| anyhow!("--{why}"))?;
                Self::Stored(ExplainRequest {
                    repo: facts.repo,
                    pr: facts.pr,
                    sha: facts.sha,
                    ..ExplainRequest::default()
                })
            }
        };
        let is_pull_request = matches!(wanted, Self::Address(Address { subject: Subject::PullRequest(_), .. }));
        ensure!(is_pull_request || !args.comment, "--comment takes the address of a pull request or a merge request");
        ensure!(
            args.api_url.is_none() || matches!(wanted, Self::Address(_) | Self::Checkout),
            "--api-url goes with an address, and not with files or stored runs"
        );
        Ok(wanted)
    }
}

/// Fetches and explains the runs of an address. Returns what could not be fetched of them too.
fn explain_address(address: &Address, args: &ExplainArgs, settings: &Settings) -> Result<(ExplainReply, Vec<String>)> {
    let fetched =
        fetch::with_source(settings, (address, args.api_url.as_deref()), Purpose::Explain, FetchedRuns::fetch)?;
    Ok((fetched.explain()?, fetched.report.errors))
}

/// Explains the last runs of the checkout's branch, or else those of its commit, from the first remote that has any.
fn explain_checkout(args: &ExplainArgs, settings: &Settings) -> Result<(ExplainReply, Vec<String>)> {
    let Checkout { addresses, head } = Checkout::find(|site| settings.provider_of(site, args.api_url.as_deref()))?;
    let is_missing =
        |error: &anyhow::Error| error.downcast_ref::<Problem>().is_some_and(|problem| problem.status == 404);
    let mut results = addresses.iter().map(|address| explain_address(address, args, settings));
    let first = results.next().context("this checkout has no remote")?;
    let (mut reply, errors) = match first {
        Err(error) if is_missing(&error) => {
            results.find(|result| !result.as_ref().is_err_and(is_missing)).unwrap_or(Err(error))
        }
        found => found,
    }?;
    let built = reply.runs.iter().flat_map(|run| &run.jobs).find_map(|job| job.summary.sha.as_deref());
    if let Some(built) = built.filter(|&built| built != head) {
        let (built, head) = (short_sha(built), short_sha(&head));
        reply.warnings.insert(0, format!("the branch's last run is of commit {built}, but the checkout is at {head}"));
    }
    Ok((reply, errors))
}

/// Explains files without a store. Returns an error message for each file that could not be read too.
fn explain_files(args: &ExplainArgs, settings: &Settings) -> Result<(ExplainReply, Vec<String>)> {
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
    let mut reply = explain_unstored(jobs, &rules).context("cannot read the logs back from a temporary file")?;
    reply.warnings.extend(report.unused_workflows.iter().map(|file| format!("{}: {}", file.name, file.reason)));
    reply.warnings.extend(report.file_warnings());
    Ok((reply, report.failed.iter().map(|file| format!("{}: {}", file.name, file.reason)).collect()))
}
