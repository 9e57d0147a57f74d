//! Expands a line that a rule matched into the whole message around it, and derives its title and signature.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use whyred_model::{Class, Signature};

use super::line::{Line, is_vague};
use super::mask::Mask;
use super::secondary_errors::{is_generic_message, reports_exit};
use crate::rules::priority::{DIAGNOSTIC, KNOWN_MESSAGE};
use crate::rules::{Role, Rule};
use crate::wording::clipped;

/// The most lines by which a block extends above its anchor, and below it.
const MAX_LINES: usize = 400;
/// The most blank lines in a row within a block, unless its rule has an `until` pattern.
const MAX_BLANK_RUN: usize = 2;
/// The most stack frames in a row that an excerpt quotes.
const MAX_FRAMES: usize = 12;
pub(super) const MAX_TITLE_BYTES: usize = 240;
/// The most lines before or after an error that count as its context, where no rule says how far its message goes.
pub(super) const MAX_CONTEXT: usize = 8;

/// Matches lines that continue a diagnostic even without indentation: quoted source, carets, notes and stack frames.
static CONTINUATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"^ *([0-9]* *\||[\^~ -]*\^[\^~ -]*$|(note|help|hint|Hint|Reason|Caused by):|[^ ]+: note: |at [^ ]+[(:])",
    )
    .expect("valid")
});

/// Matches the name of an exception whose message follows on the next line.
static OPEN_EXCEPTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[^ ]+(Error|Exception|Failure):$").expect("valid"));

/// Matches an absolute path, which a title shortens to its last two components.
static LONG_PATH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?<before>^|[ '"(\[])([A-Z]:)?([/\\][^ /\\'":]+){3,}?(?<end>([/\\][^ /\\'":]+){2}($|[ '":]))"#)
        .expect("valid")
});

/// The consecutive lines of one error message, such as a compiler's diagnostic or a failed test's report.
///
/// Its positions are indexes into the slice of lines that it was built from, which its methods take again.
pub(super) struct Block<'r> {
    pub(super) rule: &'r Rule,
    /// The index of the line that `rule` matched.
    pub(super) anchor: usize,
    pub(super) lines: Range<usize>,
    /// The index and text of the line that says what went wrong, if the anchor only says where.
    detail: Option<(usize, String)>,
    /// The name of the test that failed.
    pub(super) test: Option<String>,
    /// The class of the inner tool's error, if the block is that of a wrapper such as CTest or Docker.
    pub(super) cause_class: Class,
}

impl<'r> Block<'r> {
    /// Builds the block around the line at `anchor`, as far as `rule` extends it inside the range `within`.
    pub(super) fn new(lines: &[Line<'r>], within: &Range<usize>, anchor: usize, rule: &'r Rule) -> Self {
        let start = find_start(lines, within.start.max(anchor.saturating_sub(MAX_LINES)), anchor, rule);
        let end = find_end(lines, anchor, within.end.min(anchor + MAX_LINES), rule);
        let test = rule.pattern.group(lines[anchor].body(), "test").map(str::to_owned);
        let mut block = Self { rule, anchor, lines: start..end, detail: None, test, cause_class: Class::Unknown };
        if let Some(pattern) = &rule.detail {
            let text = lines[start..end].iter().map(Line::body).collect::<Vec<_>>().join("\n");
            let parts = pattern.groups(&text, "detail");
            let line_of =
                |part: &str| start + text[..part.as_ptr() as usize - text.as_ptr() as usize].matches('\n').count();
            block.detail = parts.first().map(|first| (line_of(first), parts.join(" ")));
            if pattern.has_group("test") {
                block.test = pattern.group(&text, "test").map(|name| clipped(name, MAX_TITLE_BYTES)).or(block.test);
            }
        }
        if rule.spec.wraps && rule.spec.role == Role::Fault {
            block.add_cause(lines, anchor + 1..end);
        }
        block
    }

    /// Appends the error of the tool that this block's wrapper ran to the detail. The cause is the first error of the
    /// highest priority in `output`, or else the first line of its last paragraph.
    pub(super) fn add_cause(&mut self, lines: &[Line<'r>], output: Range<usize>) {
        let is_wrapper_output = |index: usize| is_continuation(self.rule, &lines[index]);
        let is_inner = |&index: &usize| {
            lines[index].is_output() && !is_wrapper_output(index) && lines[index].body().contains(char::is_alphabetic)
        };
        let errors = output
            .clone()
            .filter(is_inner)
            .filter(|&index| !is_vague(&lines[index]) && !reports_exit(lines[index].body()));
        let errors = errors.filter_map(|index| Some((index, lines[index].rule?)));
        let is_summary = |rule: &Rule| rule.names_tests() && rule.tool() == self.rule.tool();
        let errors = errors.filter(|(_, rule)| !rule.spec.wraps && !is_summary(rule));
        let (index, cause) = match errors.min_by_key(|(_, rule)| Reverse(rule.spec.priority)) {
            Some((index, rule)) => {
                let inner = Self::new(lines, &output, index, rule).complete_message(lines);
                if rule.spec.priority >= KNOWN_MESSAGE {
                    self.cause_class = rule.spec.class;
                }
                (inner.detail.as_ref().map_or(index, |(line, _)| *line), inner.title(lines))
            }
            None => {
                let Some(last) = output.clone().rfind(is_inner) else { return };
                let start = (output.start..=last).rev().filter(is_inner).find(|&index| lines[index].indent() == 0);
                let start = start.unwrap_or(last);
                (start, lines[start].body().trim().to_owned())
            }
        };
        let own_detail = self.detail.take().map(|(_, detail)| detail + ": ").unwrap_or_default();
        self.detail = Some((index, own_detail + &cause));
    }

    /// Takes the detail from the output above the anchor, for a block that only reports a command's exit code.
    pub(super) fn add_cause_from_above(&mut self, lines: &[Line<'r>], step: &Range<usize>) {
        if self.detail.is_some() {
            return;
        }
        let above = (step.start..self.anchor).rev().take_while(|&index| !lines[index].is_echo);
        let Some(start) = above.take(MAX_CONTEXT).last() else { return };
        self.add_cause(lines, start..self.anchor);
        let cause = self.detail.as_ref().map_or(self.anchor, |&(cause, _)| cause);
        self.lines.start = self.lines.start.min(cause);
    }

    /// Takes the detail from the block's nearest informative line, for an anchor that is a banner or a generic message.
    /// Lines below the anchor are preferred.
    pub(super) fn add_detail_from_neighbour(&mut self, lines: &[Line<'_>]) {
        if self.detail.is_some() {
            return;
        }
        let mut neighbours = (self.anchor + 1..self.lines.end).chain((self.lines.start..self.anchor).rev());
        let says_more = |line: &Line<'_>| line.is_output() && !is_frame(line) && !is_generic_message(line.body());
        let neighbour = neighbours.find(|&index| says_more(&lines[index]));
        self.detail = neighbour.map(|index| (index, lines[index].body().trim().to_owned()));
    }

    /// Appends the block's next line to the detail if the message so far ends in a colon or an opening brace.
    pub(super) fn complete_message(mut self, lines: &[Line<'_>]) -> Self {
        let (last, message) = self.detail.clone().unwrap_or_else(|| (self.anchor, String::new()));
        let is_unfinished = match self.detail {
            Some(_) => message.ends_with([':', '{']),
            None => self.heading(lines).ends_with([':', '{']),
        };
        if !is_unfinished || self.rule.spec.wraps {
            return self;
        }
        let after_message = last + message.matches('\n').count() + 1;
        let Some(mut next) = (after_message..self.lines.end).find(|&index| !lines[index].is_blank()) else {
            return self;
        };
        if is_frame(&lines[next]) {
            return self;
        }
        // The next line can be a heading too, over a list whose first item is the cause.
        let is_item = |line: &Line<'_>| line.indent() > lines[next].indent() && is_list_item(line);
        if next + 1 < self.lines.end && !is_list_item(&lines[next]) && is_item(&lines[next + 1]) {
            next += 1;
        }
        self.detail = Some((next, format!("{message} {}", lines[next].body().trim()).trim_start().to_owned()));
        self
    }

    /// Returns true if the block's rule gives it neither a heading nor a detail.
    pub(super) fn lacks_message(&self, lines: &[Line<'_>]) -> bool {
        self.detail.is_none() && self.heading(lines).is_empty()
    }

    /// Returns the ranges of lines that state the fault. They omit the lines between the anchor and the detail, which
    /// are quoted source code or output from before the failure.
    pub(super) fn message(&self, lines: &[Line<'_>]) -> Vec<Range<usize>> {
        let Some(&(detail, _)) = self.detail.as_ref() else { return vec![self.lines.clone()] };
        // A message may stand below the line that says where, as that of a panic does.
        let has_heading = detail > self.lines.start && lines[detail - 1].fault_priority() >= Some(DIAGNOSTIC);
        vec![self.anchor..self.anchor + 1, detail - usize::from(has_heading)..self.lines.end]
    }

    /// Returns the text that says what went wrong, if the anchor only says where.
    pub(super) fn detail(&self) -> Option<&str> {
        self.detail.as_ref().map(|(_, detail)| detail.as_str())
    }

    /// Returns a one-line description of the error: the heading and the detail, with long paths shortened.
    pub(super) fn title(&self, lines: &[Line<'_>]) -> String {
        let short = |text: &str| clipped(&LONG_PATH.replace_all(text, "${before}…${end}"), MAX_TITLE_BYTES);
        let heading = short(&self.heading(lines));
        match &self.detail {
            Some((_, detail)) if heading.is_empty() => short(detail),
            Some((_, detail)) => format!("{}: {}", heading.trim_end_matches([':', '.']), short(detail)),
            None if heading.is_empty() => short(lines[self.anchor].body()),
            None => heading,
        }
    }

    /// Returns the masked heading and detail, which are equal for blocks that report the same fault.
    pub(super) fn key(&self, lines: &[Line<'_>], mask: &Mask) -> Vec<String> {
        let mask = &mask.for_line(&lines[self.anchor]);
        let heading = match (self.rule.pattern.group(lines[self.anchor].body(), "key"), &self.test) {
            (Some(key), _) => mask.message_key(key).to_lowercase(),
            (None, Some(test)) => mask.name_key(test),
            (None, None) => mask.message_key(&self.heading(lines)),
        };
        // Without a heading or a detail, the anchor's own text is the key.
        let lacks_message = heading.is_empty() && self.detail.is_none();
        let heading = if lacks_message { mask.message_key(lines[self.anchor].body()) } else { heading };
        let detail = self.detail.as_ref().map(|(_, detail)| mask.message_key(detail));
        [heading].into_iter().chain(detail).filter(|part| !part.is_empty()).collect()
    }

    /// Hashes the block's key into a signature. `step` is the name of the step that failed.
    pub(super) fn signature(&self, lines: &[Line<'_>], step: Option<&str>, mask: &Mask) -> Signature {
        // A line such as `FAIL` is the same fault only in the same step.
        let step = step.filter(|_| is_vague(&lines[self.anchor])).map(|step| mask.name_key(step));
        Signature::of(&(self.key(lines, mask), step))
    }

    /// Returns the indexes of at most `limit` lines to quote, in order. Lines near the block's ends, its anchor and its
    /// detail are preferred.
    pub(super) fn lines_to_quote(&self, lines: &[Line<'_>], limit: usize) -> Vec<usize> {
        let mut frames = 0;
        let mut quoted: Vec<usize> = Vec::new();
        for index in self.lines.clone().filter(|&index| !lines[index].is_blank() && !lines[index].is_in_baseline) {
            frames = if is_frame(&lines[index]) { frames + 1 } else { 0 };
            if frames <= MAX_FRAMES {
                quoted.push(index);
            }
        }
        let centres = [self.anchor, self.detail.as_ref().map_or(self.anchor, |(index, _)| *index)];
        let distance = |&index: &usize| {
            let from_end = (index - self.lines.start).min(self.lines.end - index);
            centres.iter().map(|centre| centre.abs_diff(index)).fold(4 * from_end + 1, usize::min)
        };
        quoted.sort_by_key(distance);
        quoted.truncate(limit);
        quoted.sort_unstable();
        quoted
    }

    /// Returns the rule's expanded title template, or else the test's name, or else the anchor's text.
    fn heading(&self, lines: &[Line<'_>]) -> String {
        let body = lines[self.anchor].body();
        let pattern = &self.rule.pattern;
        match self.rule.spec.title.as_ref().and_then(|title| Some((title, pattern.regex().captures(body.as_bytes())?)))
        {
            Some((template, groups)) => {
                let mut title = Vec::new();
                groups.expand(template.as_bytes(), &mut title);
                String::from_utf8_lossy(&title).into_owned()
            }
            None => self.test.as_deref().unwrap_or(body).to_owned(),
        }
    }
}

/// Returns true if the rule's `continues` pattern matches the line.
fn is_continuation(rule: &Rule, line: &Line<'_>) -> bool {
    rule.continues.as_ref().is_some_and(|pattern| pattern.is_match(line.body()))
}

fn is_list_item(line: &Line<'_>) -> bool {
    ["- ", "* ", "• "].iter().any(|bullet| line.body().trim_start().starts_with(bullet))
}

/// Returns true for a frame of a stack trace.
pub(super) fn is_frame(line: &Line<'_>) -> bool {
    line.body().trim_start().starts_with("at ")
}

/// Returns the block's first line. The search goes up over blank, indented and continuation lines to the lines that the
/// rule's `from` pattern matches.
fn find_start(lines: &[Line<'_>], limit: usize, anchor: usize, rule: &Rule) -> usize {
    let Some(from) = &rule.from else { return anchor };
    let mut start = anchor;
    for index in (limit..anchor).rev() {
        let line = &lines[index];
        if from.is_match(line.body()) && !line.is_echo {
            start = index;
        } else if start < anchor
            || line.is_echo
            || !(line.indent() > 0 || line.is_blank() || is_continuation(rule, line))
        {
            break;
        }
    }
    start
}

/// Returns the index after the block's last line, which is at most `limit`.
fn find_end(lines: &[Line<'_>], anchor: usize, limit: usize, rule: &Rule) -> usize {
    let mut end = anchor + 1;
    for (index, line) in lines.iter().enumerate().take(limit).skip(anchor + 1) {
        if line.is_blank() {
            if rule.until.is_none() && index - end >= MAX_BLANK_RUN {
                break;
            }
            continue;
        }
        let is_next_of_kind =
            line.rule.is_some_and(|other| std::ptr::eq(other, rule)) && line.indent() <= lines[anchor].indent();
        let continues = is_continuation(rule, line);
        let belongs = match (&rule.until, line.role()) {
            _ if is_next_of_kind || line.is_echo || line.text.starts_with("travis_") => false,
            (Some(until), _) => !until.is_match(line.body()) && !line.body().starts_with("##["),
            // An exception's message may start on the line after its name.
            (None, None | Some(Role::Fault)) if index == end && OPEN_EXCEPTION.is_match(lines[index - 1].body()) => {
                true
            }
            (None, None | Some(Role::Fault)) => {
                continues || line.indent() > lines[anchor].indent() || CONTINUATION.is_match(line.body())
            }
            (None, Some(Role::Noise)) => {
                // A word such as `retrying` does not end the report of a failed test.
                let is_remark = line.rule.is_some_and(|noise| noise.spec.priority < DIAGNOSTIC);
                let is_in_report = rule.names_tests() && line.indent() > lines[anchor].indent();
                continues || (is_remark && is_in_report) || CONTINUATION.is_match(line.body())
            }
            (None, Some(Role::Aftermath)) => continues,
            (None, Some(Role::Retry | Role::StepStart | Role::StepFailure | Role::Cleanup)) => false,
        };
        if !belongs {
            break;
        }
        end = index + 1;
    }
    end
}
