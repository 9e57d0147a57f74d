//! Grows a telling line into its block, and names the block.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use whyred_model::{Class, Signature};

use super::finding::{DIAGNOSTIC, GUESS, MAX_CONTEXT, is_bland};
use super::mask::Mask;
use super::restatement::{is_stock_sentence, reports_exit};
use super::transcript::Line;
use crate::rules::{Role, Rule};
use crate::wording::clipped;

const MAX_LINES: usize = 400;
const MAX_BLANK_RUN: usize = 2;
const MAX_FRAMES: usize = 12;
pub(super) const MAX_TITLE_BYTES: usize = 240;

/// What follows a diagnostic in any tool's output, even if it is not indented.
static SEQUEL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"^ *([0-9]* *\||[\^~ -]*\^[\^~ -]*$|(note|help|hint|Hint|Reason|Caused by):|[^ ]+: note: |at [^ ]+[(:])",
    )
    .expect("valid")
});

static OPEN_EXCEPTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[^ ]+(Error|Exception|Failure):$").expect("valid"));

/// An absolute path, of which a title keeps the last two parts.
static LONG_PATH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?<before>^|[ '"(\[])([A-Z]:)?([/\\][^ /\\'":]+){3,}?(?<end>([/\\][^ /\\'":]+){2}($|[ '":]))"#)
        .expect("valid")
});

pub(super) struct Block<'r> {
    pub(super) rule: &'r Rule,
    pub(super) anchor: usize,
    pub(super) lines: Range<usize>,
    /// The line that says what went wrong, where the anchor only says where.
    detail: Option<(usize, String)>,
    /// The name of the test that failed.
    pub(super) test: Option<String>,
    /// For a wrapper's block, the class of the cause inside it.
    pub(super) cause_class: Class,
}

impl<'r> Block<'r> {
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

    /// Adds the cause to the detail, from the output of the tool that this block's wrapper ran. That is the first of
    /// the surest errors there, or else the first line of the last paragraph.
    pub(super) fn add_cause(&mut self, lines: &[Line<'r>], output: Range<usize>) {
        let is_wrappers = |index: usize| claims(self.rule, &lines[index]);
        let is_inner = |&index: &usize| {
            lines[index].is_output() && !is_wrappers(index) && lines[index].body().contains(char::is_alphabetic)
        };
        let errors = output
            .clone()
            .filter(is_inner)
            .filter(|&index| !is_bland(&lines[index]) && !reports_exit(lines[index].body()));
        let errors = errors.filter_map(|index| Some((index, lines[index].rule?)));
        let is_summary = |rule: &Rule| rule.names_tests() && rule.tool() == self.rule.tool();
        let errors = errors.filter(|(_, rule)| !rule.spec.wraps && !is_summary(rule));
        let (index, cause) = match errors.min_by_key(|(_, rule)| Reverse(rule.spec.priority)) {
            Some((index, rule)) => {
                let inner = Self::new(lines, &output, index, rule).complete_message(lines);
                if rule.spec.priority >= GUESS {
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
        let known = self.detail.take().map(|(_, detail)| detail + ": ").unwrap_or_default();
        self.detail = Some((index, known + &cause));
    }

    /// A line that only reports a command's exit takes its cause from what the command printed before it.
    pub(super) fn add_cause_from_above(&mut self, lines: &[Line<'r>], step: &Range<usize>) {
        let above = (step.start..self.anchor).rev().take_while(|&index| !lines[index].is_echo).take(MAX_CONTEXT).last();
        if let Some(start) = above.filter(|_| self.detail.is_none()) {
            self.add_cause(lines, start..self.anchor);
            self.lines.start = self.detail.as_ref().map_or(self.anchor, |&(cause, _)| cause).min(self.lines.start);
        }
    }

    /// A banner or a stock sentence takes its detail from the nearest line of its block that says more: the next one,
    /// or else the one before.
    pub(super) fn add_neighbour(&mut self, lines: &[Line<'_>]) {
        let mut neighbours = (self.anchor + 1..self.lines.end).chain((self.lines.start..self.anchor).rev());
        let says_more = |line: &Line<'_>| line.is_output() && !is_frame(line) && !is_stock_sentence(line.body());
        let neighbour = neighbours.find(|&index| says_more(&lines[index]));
        self.detail = self.detail.take().or(neighbour.map(|index| (index, lines[index].body().trim().to_owned())));
    }

    /// A message that ends in a colon goes on in the block's next line.
    pub(super) fn complete_message(mut self, lines: &[Line<'_>]) -> Self {
        let (last, message) = self.detail.clone().unwrap_or_else(|| (self.anchor, String::new()));
        let is_open = if self.detail.is_some() { message.clone() } else { self.heading(lines) }.ends_with([':', '{']);
        let next = (last + message.matches('\n').count() + 1..self.lines.end).find(|&index| !lines[index].is_blank());
        if let Some(next) = next.filter(|&next| is_open && !self.rule.spec.wraps && !is_frame(&lines[next])) {
            // A heading's first line can be a heading too, over a list that has the cause.
            let is_item = |line: &Line<'_>| line.indent() > lines[next].indent() && is_list_item(line);
            let has_list = next + 1 < self.lines.end && !is_list_item(&lines[next]) && is_item(&lines[next + 1]);
            let next = next + usize::from(has_list);
            self.detail = Some((next, format!("{message} {}", lines[next].body().trim()).trim_start().to_owned()));
        }
        self
    }

    /// Whether its rule gives it no title, and has found no detail either.
    pub(super) fn is_silent(&self, lines: &[Line<'_>]) -> bool {
        self.detail.is_none() && self.heading(lines).is_empty()
    }

    /// The parts of the block that state the fault. What stands before its message is quoted source code, or output
    /// from before it failed.
    pub(super) fn message(&self, lines: &[Line<'_>]) -> Vec<Range<usize>> {
        let Some(&(detail, _)) = self.detail.as_ref() else { return vec![self.lines.clone()] };
        // A message may stand below the line that says where, as that of a panic does.
        let has_heading = detail > self.lines.start && lines[detail - 1].fault_priority() >= Some(DIAGNOSTIC);
        vec![self.anchor..self.anchor + 1, detail - usize::from(has_heading)..self.lines.end]
    }

    /// What went wrong, if the anchor only says where.
    pub(super) fn detail(&self) -> Option<&str> {
        self.detail.as_ref().map(|(_, detail)| detail.as_str())
    }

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

    /// Equal for blocks that tell of one fault.
    pub(super) fn key(&self, lines: &[Line<'_>], mask: &Mask) -> Vec<String> {
        let mask = &mask.suited_to(&lines[self.anchor]);
        let heading = match (self.rule.pattern.group(lines[self.anchor].body(), "key"), &self.test) {
            (Some(key), _) => mask.message_key(key).to_lowercase(),
            (None, Some(test)) => mask.name_key(test),
            (None, None) => mask.message_key(&self.heading(lines)),
        };
        // With neither a title nor a detail found, the line has to speak for itself.
        let is_silent = heading.is_empty() && self.detail.is_none();
        let heading = if is_silent { mask.message_key(lines[self.anchor].body()) } else { heading };
        let detail = self.detail.as_ref().map(|(_, detail)| mask.message_key(detail));
        [heading].into_iter().chain(detail).filter(|part| !part.is_empty()).collect()
    }

    /// `step` is the name of the step that failed.
    pub(super) fn signature(&self, lines: &[Line<'_>], step: Option<&str>, mask: &Mask) -> Signature {
        // A line such as `FAIL` is the same fault only in the same step.
        let step = step.filter(|_| is_bland(&lines[self.anchor])).map(|step| mask.name_key(step));
        Signature::of(&(self.key(lines, mask), step))
    }

    /// At most `limit` lines, in order: those nearest to its ends, its anchor and its detail.
    pub(super) fn quoted(&self, lines: &[Line<'_>], limit: usize) -> Vec<usize> {
        let mut frames = 0;
        let mut quoted: Vec<usize> = Vec::new();
        for index in self.lines.clone().filter(|&index| !lines[index].is_blank() && !lines[index].is_usual) {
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

    fn heading(&self, lines: &[Line<'_>]) -> String {
        let body = lines[self.anchor].body();
        let pattern = &self.rule.pattern;
        match (&self.rule.spec.title, pattern.regex().captures(body.as_bytes())) {
            (Some(template), Some(groups)) => {
                let mut title = Vec::new();
                groups.expand(template.as_bytes(), &mut title);
                String::from_utf8_lossy(&title).into_owned()
            }
            _ => self.test.as_deref().unwrap_or(body).to_owned(),
        }
    }
}

fn claims(rule: &Rule, line: &Line<'_>) -> bool {
    rule.continues.as_ref().is_some_and(|pattern| pattern.is_match(line.body()))
}

fn is_list_item(line: &Line<'_>) -> bool {
    ["- ", "* ", "• "].iter().any(|bullet| line.body().trim_start().starts_with(bullet))
}

pub(super) fn is_frame(line: &Line<'_>) -> bool {
    line.body().trim_start().starts_with("at ")
}

/// Goes up, over lines that are blank, indented or claimed by `continues`, to those that the rule's `from` matches.
fn find_start(lines: &[Line<'_>], limit: usize, anchor: usize, rule: &Rule) -> usize {
    let Some(from) = &rule.from else { return anchor };
    let mut start = anchor;
    for index in (limit..anchor).rev() {
        let line = &lines[index];
        if from.is_match(line.body()) && !line.is_echo {
            start = index;
        } else if start < anchor || line.is_echo || !(line.indent() > 0 || line.is_blank() || claims(rule, line)) {
            break;
        }
    }
    start
}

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
        let is_claimed = claims(rule, line);
        let belongs = match (&rule.until, line.role()) {
            _ if is_next_of_kind || line.is_echo || line.text.starts_with("travis_") => false,
            (Some(until), _) => !until.is_match(line.body()) && !line.body().starts_with("##["),
            // An exception's message may start on the line after its name.
            (None, None | Some(Role::Fault)) if index == end && OPEN_EXCEPTION.is_match(lines[index - 1].body()) => {
                true
            }
            (None, None | Some(Role::Fault)) => {
                is_claimed || line.indent() > lines[anchor].indent() || SEQUEL.is_match(line.body())
            }
            (None, Some(Role::Noise)) => {
                // A word such as `retrying` does not end the report of a failed test.
                let is_remark = line.rule.is_some_and(|noise| noise.spec.priority < DIAGNOSTIC);
                let is_in_report = rule.names_tests() && line.indent() > lines[anchor].indent();
                is_claimed || (is_remark && is_in_report) || SEQUEL.is_match(line.body())
            }
            (None, Some(Role::Aftermath)) => is_claimed,
            (None, _) => false,
        };
        if !belongs {
            break;
        }
        end = index + 1;
    }
    end
}
