//! Implements `whyred delete`.

use std::io::{self, Write};

use anyhow::{Result, bail};
use whyred_service::wording::job_facts;
use whyred_service::{DeleteReply, DeleteRequest};

use crate::args::DeleteArgs;
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::{Output, count, number, sanitized, size};
use crate::target;

/// Deletes the jobs that match a query. Without `--yes`, it shows them and asks first.
pub(crate) fn delete(args: &DeleteArgs, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let mut request =
        DeleteRequest { q: super::search::query_text(&args.query)?, dry_run: args.dry_run || !args.yes, as_of: None };
    let mut reply = target::connect(settings)?.call(request.clone())?;
    if request.dry_run && reply.total > 0 {
        if args.dry_run {
            return output.reply(&reply, || preview(&reply)).map(|()| ExitStatus::Done);
        }
        _ = write!(
            io::stderr(),
            "{}Delete {} for good? [y/N] ",
            preview(&reply),
            if reply.total == 1 { "it" } else { "them" }
        );
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer)? == 0 {
            _ = writeln!(io::stderr());
            bail!("nothing was deleted; to delete without being asked, add --yes");
        } else if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            bail!("nothing was deleted");
        }
        request.dry_run = false;
        request.as_of = Some(reply.as_of);
        reply = target::connect(settings)?.call(request)?;
    }
    output.reply(&reply, || match reply.total {
        0 => format!("No job matches {}\n", sanitized(&reply.query)),
        _ => format!("Deleted {} with {} of logs\n", count(reply.deleted, "job"), size(reply.log_bytes)),
    })?;
    Ok(if reply.total == 0 { ExitStatus::NothingMatched } else { ExitStatus::Done })
}

fn preview(DeleteReply { jobs, total, log_bytes, query, .. }: &DeleteReply) -> String {
    let rows = jobs.iter().map(|job| format!("{}  {} · {}", job.id, job.display_name(), job_facts(job).join(" · ")));
    let more = (*total > jobs.len() as u64).then(|| format!("and {} more", number(total - jobs.len() as u64)));
    let sum = format!("{query} matches {} with {} of logs", count(*total, "job"), size(*log_bytes));
    rows.chain(more).chain([sum]).map(|line| format!("{}\n", sanitized(&line))).collect()
}
