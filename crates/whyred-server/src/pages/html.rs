//! Markup that is built in code. Text gets into it only by being escaped.

use std::fmt::{self, Display, Write};

use askama::Template;
use askama::filters::{self, HtmlSafe};
use whyred_model::Conclusion;

use crate::wording::harmless;

/// They stand around quoted text in a sentence. [`harmless`] keeps them out of the text itself.
const QUOTE_MARKS: [char; 2] = ['\u{2}', '\u{3}'];

#[derive(Clone, Default)]
pub(super) struct Html(String);

impl HtmlSafe for Html {}

impl Html {
    pub(super) fn of(template: &impl Template) -> Self {
        Self(template.render().expect("a template only writes to memory"))
    }

    /// `ranges` are byte offsets, in order and apart.
    pub(super) fn highlighted(text: &str, ranges: &[[usize; 2]]) -> Self {
        let (mut html, mut done) = (Self::default(), 0);
        for &[from, to] in ranges.iter().filter(|[from, to]| from < to) {
            html.push_text(&text[done..from]);
            html.push_element("mark", "", &text[from..to]);
            done = to;
        }
        html.push_text(&text[done..]);
        html
    }

    /// Sets what [`quote`] has marked as code.
    pub(super) fn sentence(text: &str) -> Self {
        let mut html = Self::default();
        for (index, piece) in text.split(QUOTE_MARKS).enumerate() {
            if index % 2 == 0 { html.push_text(piece) } else { html.push_element("code", "", piece) }
        }
        html
    }

    /// A message that has its examples between backticks.
    pub(super) fn message(text: &str) -> Self {
        let is_balanced = text.matches('`').count().is_multiple_of(2);
        let text = harmless(text);
        Self::sentence(&if is_balanced { text.replace('`', "\u{2}") } else { text.into_owned() })
    }

    /// A sign whose shape tells as much as its colour.
    pub(super) fn mark(conclusion: Conclusion) -> Self {
        let (name, word) = (conclusion.name(), word(conclusion));
        Self(format!(r##"<svg class="mark {name}" role="img" aria-label="{word}"><use href="#sign-{name}"/></svg>"##))
    }

    pub(super) fn push_text(&mut self, text: &str) {
        let Ok(escaped) = filters::escape(harmless(text), filters::Html);
        _ = write!(self.0, "{escaped}");
    }

    /// `class` must be whyred's own.
    pub(super) fn push_element(&mut self, tag: &'static str, class: &str, text: &str) {
        _ = if class.is_empty() { write!(self.0, "<{tag}>") } else { write!(self.0, r#"<{tag} class="{class}">"#) };
        self.push_text(text);
        _ = write!(self.0, "</{tag}>");
    }
}

impl Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<Html> for String {
    fn from(html: Html) -> Self {
        html.0
    }
}

pub(super) fn quote(text: &str) -> String {
    format!("{}{}{}", QUOTE_MARKS[0], harmless(text), QUOTE_MARKS[1])
}

/// Leaves the `no` in `cannot` unmarked where the line also has the word `no`.
pub(super) fn without_strays(text: &str, ranges: &[[usize; 2]]) -> impl Iterator<Item = [usize; 2]> {
    let is_word = move |&[from, to]: &[usize; 2]| {
        !text[..from].ends_with(char::is_alphanumeric) && !text[to..].starts_with(char::is_alphanumeric)
    };
    let words: Vec<&str> = ranges.iter().filter(|range| is_word(range)).map(|&[from, to]| &text[from..to]).collect();
    let is_stray = move |&[from, to]: &[usize; 2]| words.iter().any(|word| word.eq_ignore_ascii_case(&text[from..to]));
    ranges.iter().copied().filter(move |range| is_word(range) || !is_stray(range))
}

pub(super) fn word(conclusion: Conclusion) -> &'static str {
    match conclusion {
        Conclusion::Success => "passed",
        Conclusion::Failure => "failed",
        Conclusion::TimedOut => "timed out",
        other => other.name(),
    }
}

/// Any other kind of link could run a script.
pub(super) fn web_link(link: Option<&String>) -> Option<String> {
    link.filter(|link| whyred_model::is_web_link(link)).cloned()
}
