//! Writes to standard output and standard error, and deals with colour, width and closed pipes.

use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::Style;
use anyhow::{Result, ensure};
use serde::Serialize;
use whyred_service::wording::sanitized;

use super::style::{DIM, RED, YELLOW};

/// The width that lines are cut to when they go into a pipe or a file.
const UNBOUNDED_WIDTH: usize = 400;
const MIN_WIDTH: usize = 40;

/// The reader of standard output has closed it, as `head` does. The command then ends with success.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub(crate) struct ClosedPipe;

/// The destination of a command's replies and messages.
pub(crate) struct Output {
    pub(crate) is_json: bool,
    pub(super) width: usize,
}

impl Output {
    pub(crate) fn new(is_json: bool) -> Self {
        let terminal = terminal_size::terminal_size_of(io::stdout());
        Self { is_json, width: terminal.map_or(UNBOUNDED_WIDTH, |(width, _)| usize::from(width.0).max(MIN_WIDTH)) }
    }

    /// Prints to standard output. `text` may hold styles, which are dropped where there is no colour.
    pub(crate) fn print(&self, text: &str) -> Result<()> {
        let mut stdout = AutoStream::new(io::stdout(), colour_choice(&io::stdout()));
        written(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
    }

    /// Fails if JSON was asked for beside a flag that prints something else.
    pub(crate) fn refuse_json(&self, flag: &str) -> Result<()> {
        ensure!(!self.is_json, "--json and {flag} ask for different things; give one of them");
        Ok(())
    }

    pub(crate) fn json(&self, reply: &impl Serialize) -> Result<()> {
        written(writeln!(io::stdout(), "{}", whyred_service::wording::json(reply)))
    }

    /// Prints the reply as JSON if that was asked for, and otherwise prints what `text` returns.
    pub(crate) fn reply(&self, reply: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if self.is_json { self.json(reply) } else { self.print(&text()) }
    }

    pub(crate) fn note(&self, message: &str) {
        print_to_stderr(DIM, "", message);
    }

    pub(crate) fn warn(&self, message: &str) {
        print_to_stderr(YELLOW.bold(), "note: ", message);
    }

    pub(crate) fn error(&self, message: &str) {
        print_to_stderr(RED.bold(), "error: ", message);
    }
}

/// Converts the result of a write to standard output. A broken pipe becomes [`ClosedPipe`].
pub(crate) fn written(result: io::Result<()>) -> Result<()> {
    result.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => anyhow::Error::new(error).context("cannot write the output"),
    })
}

/// Returns true if the stream is a terminal, and neither `NO_COLOR` nor `TERM` rules colour out.
pub(crate) fn has_colour(stream: &impl IsTerminal) -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    stream.is_terminal() && !is_set("NO_COLOR") && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

fn colour_choice(stream: &impl IsTerminal) -> ColorChoice {
    if has_colour(stream) { ColorChoice::Always } else { ColorChoice::Never }
}

/// Prints a labelled message to standard error, with its secrets masked.
fn print_to_stderr(style: Style, label: &str, message: &str) {
    let message = whyred_formats::Secrets::default().masked(message);
    let lines: Vec<_> = message.trim_end().split('\n').map(sanitized).collect();
    // If standard error is closed, there is nowhere left to say so.
    _ = writeln!(
        AutoStream::new(io::stderr(), colour_choice(&io::stderr())),
        "{style}{label}{style:#}{}",
        lines.join("\n")
    );
}
