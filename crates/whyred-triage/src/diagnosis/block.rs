//! Grows a telling line into its block, and names the block.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use whyred_model::Class;

use super::mask::Mask;
use super::transcript::Line;
use crate::rules::{Role, Rule};
use crate::wording::clipped;

const MAX_LINES: usize = 400;
const MAX_BLANK_RUN: usize = 2;
const MAX_FRAMES: usize = 12;
const MAX_TITLE_BYTES: usize = 240;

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
}

impl<'r> Block<'r> {
    pub(super) fn new(lines: &[Line<'r>], within: &Range<usize>, anchor: usize, rule: &'r Rule) -> Self {
        let start = find_start(lines, within.start.max(anchor.saturating_sub(MAX_LINES)), anchor, rule);
        let end = find_end(lines, anchor, within.end.min(anchor + MAX_LINES), rule);
        let test = rule.pattern.group(lines[anchor].body(), "test").map(str::to_owned);
        let mut block = Self { rule, anchor, lines: start..end, detail: None, test };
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
        block
    }

    /// A message that ends in a colon goes on in the block's next line.
    pub(super) fn complete_message(mut self, lines: &[Line<'_>]) -> Self {
        let (last, message) = self.detail.clone().unwrap_or_else(|| (self.anchor, String::new()));
        let is_open = if self.detail.is_some() { message.clone() } else { self.heading(lines) }.ends_with([':', '{']);
        let next = (last + message.matches('\n').count() + 1..self.lines.end).find(|&index| !lines[index].is_blank());
        if let Some(next) = next.filter(|&next| is_open && !is_frame(&lines[next])) {
            self.detail = Some((next, format!("{message} {}", lines[next].body().trim()).trim_start().to_owned()));
        }
        self
    }

    pub(super) fn title(&self, lines: &[Line<'_>]) -> String {
        let short = |text: &str| clipped(&LONG_PATH.replace_all(text, "${before}…${end}"), MAX_TITLE_BYTES);
        let heading = short(&self.heading(lines));
        match &self.detail {
            Some((_, detail)) if heading.is_empty() => short(detail),
            Some((_, detail)) => format!("{}: {}", heading.trim_end_matches(':'), short(detail)),
            None if heading.is_empty() => short(lines[self.anchor].body()),
            None => heading,
        }
    }

    /// Equal for blocks that tell of one fault.
    pub(super) fn key(&self, lines: &[Line<'_>], mask: &Mask) -> [String; 2] {
        let is_about_names = matches!(self.rule.spec.class, Class::Compile | Class::Link | Class::Dependency);
        let mask = &mask.sparing(if is_about_names { lines[self.anchor].body() } else { "" });
        let heading = match (self.rule.pattern.group(lines[self.anchor].body(), "key"), &self.test) {
            (Some(key), _) => mask.message_key(key).to_lowercase(),
            (None, Some(test)) => mask.name_key(test),
            (None, None) => mask.message_key(&self.heading(lines)),
        };
        // With neither a title nor a detail found, the line has to speak for itself.
        let is_silent = heading.is_empty() && self.detail.is_none();
        let heading = if is_silent { mask.message_key(lines[self.anchor].body()) } else { heading };
        [heading, self.detail.as_ref().map(|(_, detail)| mask.message_key(detail)).unwrap_or_default()]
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

fn is_frame(line: &Line<'_>) -> bool {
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
            (None, Some(Role::Noise)) => is_claimed || SEQUEL.is_match(line.body()),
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
