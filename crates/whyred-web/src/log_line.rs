//! Renders one line of a log as HTML, with its terminal colours, the runner's markers and its matches.

use std::ops::Range;

use anstyle::{Ansi256Color, RgbColor};
use anstyle_lossy::palette::Palette;
use whyred_model::line;
use whyred_query::Matcher;
use whyred_store::{Deadline, StoreError};

use crate::html::{Html, without_partial_words};

const MAX_BYTES: usize = 4000;
const BYTES_BEFORE_MATCH: usize = 200;

/// The runner's markers, each with the CSS class of its line and the label that replaces it.
const MARKERS: [(&str, &str, &str); 9] = [
    ("##[error]", "error", "Error: "),
    ("##[warning]", "warning", "Warning: "),
    ("##[notice]", "notice", "Notice: "),
    ("##[group]", "group", ""),
    ("##[section]", "group", ""),
    ("##[endgroup]", "", ""),
    ("##[debug]", "debug", "Debug: "),
    ("##[command]", "command", ""),
    ("[command]", "command", ""),
];

/// One rendered line of a log.
pub(crate) struct LogLine {
    pub(crate) number: u64,
    pub(crate) class: &'static str,
    pub(crate) text: Html,
    pub(crate) is_cut: bool,
}

/// The terminal's text attributes. Colours are reduced to the basic eight, so that the style sheet can keep them
/// legible.
#[derive(Clone, Copy, Default, PartialEq)]
struct Style {
    colour: Option<u8>,
    background: Option<u8>,
    is_bold: bool,
    is_dim: bool,
    is_italic: bool,
    is_underlined: bool,
}

impl LogLine {
    /// Renders a line and highlights its matches. Past the deadline, the line is shown without highlights.
    pub(crate) fn new(number: u64, body: &[u8], matchers: &[Matcher], deadline: Deadline<'_>) -> Self {
        let mut styles = vec![(0, Style::default())];
        let clean = line::clean_body(body, |edit| {
            let (_, style) = styles[styles.len() - 1];
            if let Some(style) = style.after(&body[edit.raw]) {
                styles.push((edit.clean.start, style));
            }
        });
        let ranges = |matcher: &Matcher| -> Result<_, StoreError> {
            let mut is_match = false;
            let check = &|| deadline.check();
            check()?;
            matcher.find_in_block(&format!("{clean}\n"), check, |_| is_match = true)?;
            if is_match { matcher.ranges(&clean, None, check) } else { Ok(Vec::new()) }
        };
        let found: Vec<_> = matchers.iter().flat_map(ranges).flatten().map(|range| [range.start, range.end]).collect();
        let found: Vec<Range<usize>> = without_partial_words(&clean, &found).map(|[from, to]| from..to).collect();
        let (marker, class, label) =
            MARKERS.into_iter().find(|(marker, ..)| clean.starts_with(marker)).unwrap_or_default();
        let far_match =
            found.iter().map(|range| range.start).min().filter(|&start| start > MAX_BYTES - BYTES_BEFORE_MATCH);
        let start = far_match.map_or(marker.len(), |start| clean.floor_char_boundary(start - BYTES_BEFORE_MATCH));
        let end = clean.floor_char_boundary(start + MAX_BYTES);

        let mut text = Html::default();
        if !label.is_empty() {
            text.push_element("b", "", label);
        }
        text.push_text(if far_match.is_some() { "…" } else { "" });
        let changes = styles.iter().map(|(at, _)| *at).chain(found.iter().flat_map(|range| [range.start, range.end]));
        let mut cuts: Vec<usize> = changes.filter(|at| (start..end).contains(at)).chain([start, end]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        for &[from, to] in cuts.array_windows() {
            let (_, style) = styles[styles.partition_point(|(at, _)| *at <= from) - 1];
            match found.iter().any(|range| range.contains(&from)) {
                true => text.push_element("mark", "", &clean[from..to]),
                false if style == Style::default() => text.push_text(&clean[from..to]),
                false => text.push_element("span", &style.classes(), &clean[from..to]),
            }
        }
        Self { number, class, text, is_cut: far_match.is_some() || end < clean.len() }
    }
}

impl Style {
    /// Returns the style after an ANSI escape sequence, or `None` if the sequence sets no style.
    fn after(mut self, escape: &[u8]) -> Option<Self> {
        let codes = escape.strip_prefix(b"\x1b[").or_else(|| escape.strip_prefix(b"^[["))?.strip_suffix(b"m")?;
        let mut codes = str::from_utf8(codes).ok()?.split([';', ':']).map(|code| code.parse::<u8>().unwrap_or(0));
        while let Some(code) = codes.next() {
            match code {
                0 => self = Self::default(),
                1 => self.is_bold = true,
                2 => self.is_dim = true,
                3 | 23 => self.is_italic = code == 3,
                4 | 24 => self.is_underlined = code == 4,
                22 => {
                    self.is_bold = false;
                    self.is_dim = false;
                }
                30..=37 | 90..=97 => self.colour = Some(code % 10),
                40..=47 | 100..=107 => self.background = Some(code % 10),
                38 => self.colour = nearest_colour(&mut codes),
                48 => self.background = nearest_colour(&mut codes),
                39 => self.colour = None,
                49 => self.background = None,
                _ => {}
            }
        }
        Some(self)
    }

    fn classes(self) -> String {
        let colour =
            self.background.map(|colour| format!("bg{colour}")).or(self.colour.map(|colour| format!("fg{colour}")));
        let flags =
            [(self.is_bold, "bold"), (self.is_dim, "dim"), (self.is_italic, "italic"), (self.is_underlined, "under")];
        let flags = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, class)| class);
        colour.as_deref().into_iter().chain(flags).collect::<Vec<_>>().join(" ")
    }
}

/// Reads an extended colour, `5;N` or `2;R;G;B`, and returns the nearest of the eight basic colours.
fn nearest_colour(codes: &mut impl Iterator<Item = u8>) -> Option<u8> {
    let colour = match codes.next()? {
        5 => anstyle_lossy::xterm_to_ansi(Ansi256Color(codes.next()?), Palette::default()),
        _ => anstyle_lossy::rgb_to_ansi(RgbColor(codes.next()?, codes.next()?, codes.next()?), Palette::default()),
    };
    Some(Ansi256Color::from_ansi(colour).index() % 8)
}

#[cfg(test)]
mod tests {
    use whyred_query::{Pattern, Scope, Term};

    use super::*;

    #[test]
    fn colours_markers_and_matches() {
        let cases: [(&[u8], &str); 6] = [
            (b"\x1b[1;31merror\x1b[0m: <b>", r#"<span class="fg1 bold">error</span>: &#60;b&#62;"#),
            (b"^[[32mok^[[39m\x1b[K done", r#"<span class="fg2">ok</span> done"#),
            (b"\x1b[38;5;196ma\x1b[38;2;0;200;0mb", r#"<span class="fg1">a</span><span class="fg2">b</span>"#),
            (b"##[error]a GE\x1b[1mAR", "<b>Error: </b>a <mark>GE</mark><mark>AR</mark>"),
            (b"\x1b]8;;https://example.com\x07link\x1b]8;;\x07 \xff", "link \u{fffd}"),
            ("a\u{202e}b\rc".as_bytes(), "a\u{fffd}b\u{240d}c"),
        ];
        let matchers = [Matcher::new(&Term { scope: Scope::Log, pattern: Pattern::Exact("gear".to_owned()) })];
        let is_abandoned = Default::default();
        let deadline = Deadline::new(std::time::Instant::now() + std::time::Duration::from_hours(1), &is_abandoned);
        for (body, expected) in cases {
            assert_eq!(LogLine::new(1, body, &matchers, deadline).text.to_string(), expected);
        }
        let long = LogLine::new(1, format!("{}gear", "é".repeat(9000)).as_bytes(), &matchers, deadline);
        assert!(long.is_cut && long.text.to_string().ends_with("é<mark>gear</mark>"));
    }
}
