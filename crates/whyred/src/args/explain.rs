//! Defines the flags of `whyred explain`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use whyred_service::FailOn;

use super::fields::FieldArgs;

pub(super) const EXAMPLES: &str = "Examples:
  whyred explain https://github.com/acme/app/actions/runs/1234
  whyred explain https://gitlab.com/acme/app/-/merge_requests/17 --fail-on unexcused
  whyred explain                                 # the current branch of this checkout
  whyred explain logs_1234.zip
  gh run view 1234 --log | whyred explain -
  whyred explain --conclusion failure build.log
  whyred explain --id 1234 --format markdown
  whyred explain --repo acme/app --pr 17         # stored runs; or --sha";

#[derive(Args)]
pub(crate) struct ExplainArgs {
    /// The address of a run, a job or a pull request; or files, folders or archives; - for standard input. These need no
    /// store. With none, --pr and --sha name stored runs, and otherwise the checkout's branch is fetched
    #[arg(value_name = "URL|PATH")]
    pub(crate) paths: Vec<PathBuf>,
    /// A stored run, by id or number, or a stored job
    #[arg(long, value_name = "RUN_OR_JOB", conflicts_with = "paths")]
    pub(crate) id: Option<String>,
    /// How to print it; markdown suits a job summary
    #[arg(long, default_value = "text", ignore_case = true)]
    pub(crate) format: ExplainFormat,
    /// Exit with 1 if there is a failure that is not known, inherited or flaky; or if there is any
    #[arg(long, value_name = "WHICH", ignore_case = true)]
    pub(crate) fail_on: Option<FailOnName>,
    /// With the address of a pull request, also keep the explanation in one comment there
    #[arg(long)]
    pub(crate) comment: bool,
    /// The API to ask, in place of the one that the address implies
    #[arg(long, value_name = "URL")]
    pub(crate) api_url: Option<String>,
    #[command(flatten)]
    pub(crate) fields: FieldArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum ExplainFormat {
    Text,
    #[value(alias = "md")]
    Markdown,
    Json,
}

// The values of `--fail-on`.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum FailOnName {
    Unexcused,
    Any,
}

impl From<FailOnName> for FailOn {
    fn from(name: FailOnName) -> Self {
        match name {
            FailOnName::Unexcused => Self::Unexcused,
            FailOnName::Any => Self::Any,
        }
    }
}
