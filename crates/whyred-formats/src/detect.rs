//! Detects the format of a text from its first bytes.

use whyred_model::line::{self, RawLine};

use crate::format::Format;
use crate::text::summary_lines;
use crate::{gh_log, gh_view, github, report, run_page};

/// A format must show within this many lines, which leaves room for a title or a shell prompt above the content.
const LEADING_LINES: usize = 12;

impl Format {
    /// Detects the format of a text that starts with `head`. A text in no known format is a plain log.
    pub(crate) fn detect(head: &[u8]) -> Self {
        for raw in line::split(head).filter(|raw| !raw.trim_ascii().is_empty()).take(LEADING_LINES) {
            if RawLine::parse(raw).has_actions_time() {
                return Self::ActionsLog;
            }
            if gh_log::is_row(raw) {
                return Self::GhLog;
            }
        }
        let text = String::from_utf8_lossy(head);
        if let Some(document) = report_in(&text) {
            if let Some(format) = report::detect_document(document) {
                return format;
            } else if github::is_reply(document) {
                return Self::GithubJson;
            }
        }
        if report::find_tap(&text).is_some() {
            return Self::Tap;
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
}

/// Returns the JSON or XML in `text`, skipping one title line above it. Returns `None` if the text starts with neither.
pub(crate) fn report_in(text: &str) -> Option<&str> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let below_title = text.split_once('\n').map(|(_, rest)| rest.trim_start());
    [text].into_iter().chain(below_title).find(|text| text.starts_with(['{', '[', '<']))
}
