//! The formats, and how the start of a text gives one away.

use std::fmt;

use whyred_model::line::{self, RawLine};

use crate::content::summary_lines;
use crate::{gh_log, gh_view, github, junit, run_page};

/// Room for a title or a shell prompt above the content.
const LEADING_LINES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    ActionsLog,
    RunArchive,
    GhLog,
    GhView,
    RunPage,
    GithubJson,
    Junit,
    PlainLog,
}

/// GitHub Actions and Azure Pipelines write seven digits of a second.
pub(crate) fn has_actions_time(raw: &[u8]) -> bool {
    RawLine::parse(raw).stamp.is_some_and(|stamp| stamp.fraction_digits == 7)
}

/// The JSON or XML that a text holds, below a title if it has one.
pub(crate) fn report_in(text: &str) -> Option<&str> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let below_title = text.split_once('\n').map(|(_, rest)| rest.trim_start());
    [text].into_iter().chain(below_title).find(|text| text.starts_with(['{', '[', '<']))
}

impl Format {
    /// Whether it tells about jobs in JSON or XML.
    pub(crate) fn is_report(self) -> bool {
        matches!(self, Self::GithubJson | Self::Junit)
    }

    pub(crate) fn detect(head: &[u8]) -> Self {
        let leading = || line::split(head).filter(|raw| !raw.trim_ascii().is_empty()).take(LEADING_LINES);
        match leading().find(|raw| has_actions_time(raw) || gh_log::is_row(raw)) {
            Some(raw) if has_actions_time(raw) => return Self::ActionsLog,
            Some(_) => return Self::GhLog,
            None => {}
        }
        match report_in(&String::from_utf8_lossy(head)) {
            Some(report) if junit::is_report(report) => return Self::Junit,
            Some(report) if github::is_reply(report) => return Self::GithubJson,
            _ => {}
        }
        let lines = summary_lines(head);
        let lines: Vec<&str> = lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty()).collect();
        if lines.iter().take(LEADING_LINES).any(|line| gh_view::is_header(line)) {
            Self::GhView
        } else if run_page::is_page(&lines) {
            Self::RunPage
        } else {
            Self::PlainLog
        }
    }

    /// The name in JSON.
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
