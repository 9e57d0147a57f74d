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
    /// A report of Visual Studio or `dotnet test`.
    Trx,
    /// An XML report of NUnit 2 or 3.
    Nunit,
    /// An XML report of xUnit.net.
    Xunit,
    /// A report in the Common Test Report Format.
    Ctrf,
    /// A report in the Test Anything Protocol.
    Tap,
    /// The output of `go test -json`.
    GoJson,
    /// Any other text, which is read as one job's log.
    PlainLog,
}

impl Format {
    /// Returns true for the formats that describe jobs, and have no log.
    pub(crate) fn is_report(self) -> bool {
        self == Self::GithubJson || self.is_test_report()
    }

    /// Returns true for the formats that list the results of tests.
    pub fn is_test_report(self) -> bool {
        matches!(self, Self::Junit | Self::Trx | Self::Nunit | Self::Xunit | Self::Ctrf) || self.may_be_log()
    }

    /// Returns true for the reports that a runner prints line by line, so that they can also be part of a log.
    pub(crate) fn may_be_log(self) -> bool {
        matches!(self, Self::Tap | Self::GoJson)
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
            Self::Trx => "trx",
            Self::Nunit => "nunit",
            Self::Xunit => "xunit",
            Self::Ctrf => "ctrf",
            Self::Tap => "tap",
            Self::GoJson => "go_json",
            Self::PlainLog => "plain_log",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Junit => "JUnit",
            Self::Trx => "TRX",
            Self::Nunit => "NUnit",
            Self::Xunit => "xUnit",
            Self::Ctrf => "CTRF",
            Self::Tap => "TAP",
            Self::GoJson => "go test -json",
            Self::ActionsLog
            | Self::RunArchive
            | Self::GhLog
            | Self::GhView
            | Self::RunPage
            | Self::GithubJson
            | Self::PlainLog => {
                return f.write_str(&self.name().replace('_', " "));
            }
        };
        write!(f, "{kind} report")
    }
}
