//! Defines the flags that set the fields of the jobs in files.

use std::path::PathBuf;

use clap::Args;

// The field flags that `ingest` and `explain` share. A doc comment here would go into the help text.
#[derive(Args)]
#[command(next_help_heading = "Fields, which beat what the files say")]
pub(crate) struct FieldArgs {
    /// The repository
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<String>,
    /// The workflow's name
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// The run's number, or the provider's id for it
    #[arg(long)]
    run: Option<String>,
    /// The run's attempt, from 1
    #[arg(long, value_name = "N")]
    attempt: Option<String>,
    /// The job's name, for a file of one job
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// The branch that was built
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// The branch that a pull request targets
    #[arg(long, value_name = "NAME")]
    base: Option<String>,
    /// The commit
    #[arg(long)]
    sha: Option<String>,
    /// The pull request's number
    #[arg(long, value_name = "N")]
    pr: Option<String>,
    /// What started the run, such as push
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// The runner's image or name
    #[arg(long, value_name = "NAME")]
    runner: Option<String>,
    /// The job's page in the CI system
    #[arg(long, value_name = "URL")]
    link: Option<String>,
    /// success, failure, cancelled, timed_out, skipped, running or unknown
    #[arg(long, value_name = "NAME")]
    conclusion: Option<String>,
    /// When the job started, if its file does not say
    #[arg(long)]
    time: Option<String>,
    /// How long the job took, such as 90s, 5m or 1h30m
    #[arg(long)]
    duration: Option<String>,
    /// A matrix value under its axis; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    matrix: Vec<String>,
    /// Any other fact, to search as label.KEY; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// A checkout or a folder of workflow files, which give matrix axes their names
    #[arg(long, value_name = "DIR")]
    pub(crate) workflows: Option<PathBuf>,
}

impl FieldArgs {
    /// Returns the given fields under the names of the HTTP API's parameters.
    pub(crate) fn pairs(&self) -> Vec<(String, String)> {
        let single = [
            ("repo", &self.repo),
            ("workflow", &self.workflow),
            ("run", &self.run),
            ("attempt", &self.attempt),
            ("job", &self.job),
            ("branch", &self.branch),
            ("base", &self.base),
            ("sha", &self.sha),
            ("pr", &self.pr),
            ("event", &self.event),
            ("runner", &self.runner),
            ("link", &self.link),
            ("conclusion", &self.conclusion),
            ("time", &self.time),
            ("duration", &self.duration),
        ];
        let mut pairs = Vec::new();
        for (name, value) in single {
            if let Some(value) = value {
                pairs.push((name.to_owned(), value.clone()));
            }
        }
        pairs.extend(self.matrix.iter().map(|pair| ("matrix".to_owned(), pair.clone())));
        pairs.extend(self.label.iter().map(|pair| ("label".to_owned(), pair.clone())));
        pairs
    }
}
