//! Lists the file formats that can be read.

use std::fmt;

/// A format is a kind of input. It is detected from the content, not from the file's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One job's log from GitHub Actions or Azure Pipelines.
    ActionsLog,
    /// GitHub's archive of all logs of a run, zipped or unpacked.
    RunArchive,
    /// The output of `gh run view --log` or `--log-failed`.
    GhLog,
    /// The summary that `gh run view` or `gh run watch` prints.
    GhView,
    /// The text of a run's summary page, copied from a browser.
    RunPage,
    /// A reply of GitHub's REST API, or a webhook payload.
    GithubJson,
    /// A JUnit XML report.
    Junit,
    /// Any other text, which is read as one job's log.
    PlainLog,
}

impl Format {
    /// Returns true for the formats that describe jobs in JSON or XML.
    pub(crate) fn is_report(self) -> bool {
        matches!(self, Self::GithubJson | Self::Junit)
    }

    /// Returns the format's name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::ActionsLog => "actions_log",
            Self::RunArchive => "run_archive",
            Self::GhLog => "gh_log",
            Self::GhView => "gh_view",
            Self::RunPage => "run_page",
            Self::GithubJson => "github_json",
            Self::Junit => "junit",
            Self::PlainLog => "plain_log",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name().replace('_', " "))
    }
}
