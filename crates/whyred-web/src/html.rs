//! Builds markup in code. Text only gets into the markup by being escaped.

use std::fmt::{self, Display, Write};

use askama::Template;
use askama::filters::{self, HtmlSafe};
use whyred_model::{Conclusion, advice};
use whyred_service::wording::sanitized;

/// The delimiters of quoted text in a sentence. [`sanitized`] keeps them out of the text itself.
const QUOTE_DELIMITERS: [char; 2] = ['\u{2}', '\u{3}'];

/// Markup that is safe to put in a page without further escaping.
#[derive(Clone, Default)]
pub(crate) struct Html(String);

impl HtmlSafe for Html {}

impl Html {
    pub(crate) fn of(template: &impl Template) -> Self {
        Self(template.render().expect("a template only writes to memory"))
    }

    /// Escapes text and highlights the `ranges`, which are sorted byte offsets that do not overlap.
    pub(crate) fn highlighted(text: &str, ranges: &[[usize; 2]]) -> Self {
        let mut html = Self::default();
        let mut done = 0;
        for &[from, to] in ranges.iter().filter(|[from, to]| from < to) {
            html.push_text(&text[done..from]);
            html.push_element("mark", "", &text[from..to]);
            done = to;
        }
        html.push_text(&text[done..]);
        html
    }

    /// Escapes a sentence, and sets the parts that [`quote`] has wrapped as code.
    pub(crate) fn sentence(text: &str) -> Self {
        let mut html = Self::default();
        for (index, piece) in text.split(QUOTE_DELIMITERS).enumerate() {
            if index % 2 == 0 { html.push_text(piece) } else { html.push_element("code", "", piece) }
        }
        html
    }

    /// Escapes a message of the service, rewords its advice for a browser, and sets the parts between backticks as code.
    pub(crate) fn message(text: &str) -> Self {
        let text = &advice::for_browser(text);
        let is_balanced = text.matches('`').count().is_multiple_of(2);
        let text = sanitized(text);
        Self::sentence(&if is_balanced { text.replace('`', "\u{2}") } else { text.into_owned() })
    }

    /// Escapes text of several lines, and sets it in a fixed-width font.
    pub(crate) fn preformatted(text: &str) -> Self {
        let lines = text.lines().map(|line| Self::highlighted(line, &[]).0);
        Self(format!("<samp>{}</samp>", Vec::from_iter(lines).join("\n")))
    }

    /// Returns the icon of a conclusion, which differs in shape as well as in colour.
    pub(crate) fn icon(conclusion: Conclusion) -> Self {
        let name = conclusion.name();
        let word = word(conclusion);
        Self(format!(r##"<svg class="mark {name}" role="img" aria-label="{word}"><use href="#sign-{name}"/></svg>"##))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn push_text(&mut self, text: &str) {
        let Ok(escaped) = filters::escape(sanitized(text), filters::Html);
        _ = write!(self.0, "{escaped}");
    }

    /// Appends an element with escaped text. `class` is not escaped, so it must not come from a user.
    pub(crate) fn push_element(&mut self, tag: &'static str, class: &str, text: &str) {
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

/// Wraps untrusted text, so that [`Html::sentence`] sets it as code.
pub(crate) fn quote(text: &str) -> String {
    format!("{}{}{}", QUOTE_DELIMITERS[0], sanitized(text), QUOTE_DELIMITERS[1])
}

/// Drops a highlight inside a word if the same text is also highlighted as a whole word, such as the `no` in `cannot`.
pub(crate) fn without_partial_words(text: &str, ranges: &[[usize; 2]]) -> impl Iterator<Item = [usize; 2]> {
    let is_word = move |&[from, to]: &[usize; 2]| {
        !text[..from].ends_with(char::is_alphanumeric) && !text[to..].starts_with(char::is_alphanumeric)
    };
    let words: Vec<&str> = ranges.iter().filter(|range| is_word(range)).map(|&[from, to]| &text[from..to]).collect();
    let is_stray = move |&[from, to]: &[usize; 2]| words.iter().any(|word| word.eq_ignore_ascii_case(&text[from..to]));
    ranges.iter().copied().filter(move |range| is_word(range) || !is_stray(range))
}

/// Returns the word that the pages use for a conclusion.
pub(crate) fn word(conclusion: Conclusion) -> &'static str {
    match conclusion {
        Conclusion::Success => "passed",
        Conclusion::Failure => "failed",
        Conclusion::TimedOut => "timed out",
        Conclusion::Cancelled | Conclusion::Skipped | Conclusion::Running | Conclusion::Unknown => conclusion.name(),
    }
}

/// Returns the link if it is a web address. Any other kind of link could run a script.
pub(crate) fn web_link(link: Option<&String>) -> Option<String> {
    link.filter(|link| whyred_model::is_web_link(link)).cloned()
}
