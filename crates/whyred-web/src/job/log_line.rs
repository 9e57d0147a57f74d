//! Renders one line of a log as HTML, with its terminal colours, the runner's markers and its matches.

use std::ops::Range;

use anstyle::{Ansi256Color, RgbColor};
use anstyle_lossy::palette::Palette;
use whyred_model::line;

use super::find::LogSearch;
use super::shown_line::ShownLine;
use crate::html::{Html, without_partial_words};

const MAX_BYTES: usize = 4000;
const BYTES_BEFORE_MATCH: usize = 200;

/// One rendered line of a log.
pub(super) struct LogLine {
    pub(super) number: u64,
    pub(super) class: &'static str,
    pub(super) text: Html,
    pub(super) is_cut: bool,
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
    /// Renders a line and highlights its matches.
    pub(super) fn new(number: u64, body: &[u8], search: &LogSearch<'_>) -> Self {
        let mut styles = vec![(0, Style::default())];
        let stored = line::clean_body(body, |edit| {
            let (_, style) = styles[styles.len() - 1];
            if let Some(style) = style.after(&body[edit.raw]) {
                styles.push((edit.clean.start, style));
            }
        });
        let shown = ShownLine::new(&stored);
        let label_style = (0, Style { is_bold: true, ..Style::default() });
        let after_label = styles.into_iter().map(|(at, style)| (shown.shown_offset(at).max(shown.label.len()), style));
        let styles = Vec::from_iter([label_style].into_iter().chain(after_label));
        let whole = shown.text.as_str();
        let found =
            Vec::from_iter(search.highlights(&shown).into_iter().flatten().map(|range| [range.start, range.end]));
        let found: Vec<Range<usize>> = without_partial_words(whole, &found).map(|[from, to]| from..to).collect();
        let far_match =
            found.iter().map(|range| range.start).min().filter(|&start| start > MAX_BYTES - BYTES_BEFORE_MATCH);
        let start = far_match.map_or(0, |start| whole.floor_char_boundary(start - BYTES_BEFORE_MATCH));
        let end = whole.floor_char_boundary(start + MAX_BYTES);

        let mut text = Html::default();
        text.push_text(if far_match.is_some() { "…" } else { "" });
        let changes = styles.iter().map(|(at, _)| *at).chain(found.iter().flat_map(|range| [range.start, range.end]));
        let mut cuts: Vec<usize> = changes.filter(|at| (start..end).contains(at)).chain([start, end]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        for &[from, to] in cuts.array_windows() {
            let (_, style) = styles[styles.partition_point(|(at, _)| *at <= from) - 1];
            match found.iter().any(|range| range.contains(&from)) {
                true => text.push_element("mark", "", &whole[from..to]),
                false if style == Style::default() => text.push_text(&whole[from..to]),
                false => text.push_element("span", &style.classes(), &whole[from..to]),
            }
        }
        Self { number, class: shown.class, text, is_cut: far_match.is_some() || end < whole.len() }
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
    use whyred_store::Deadline;

    use super::*;

    #[test]
    fn colours_markers_and_matches() {
        let cases: [(&[u8], &str); 6] = [
            (b"\x1b[1;31merror\x1b[0m: <b>", r#"<span class="fg1 bold">error</span>: &#60;b&#62;"#),
            (b"^[[32mok^[[39m\x1b[K done", r#"<span class="fg2">ok</span> done"#),
            (b"\x1b[38;5;196ma\x1b[38;2;0;200;0mb", r#"<span class="fg1">a</span><span class="fg2">b</span>"#),
            (b"##[error]a GE\x1b[1mAR", r#"<span class="bold">Error: </span>a <mark>GE</mark><mark>AR</mark>"#),
            (b"\x1b]8;;https://example.com\x07link\x1b]8;;\x07 \xff", "link \u{fffd}"),
            ("a\u{202e}b\rc".as_bytes(), "a\u{fffd}b\u{240d}c"),
        ];
        let is_abandoned = Default::default();
        let deadline = Deadline::new(std::time::Instant::now() + std::time::Duration::from_hours(1), &is_abandoned);
        let search = &LogSearch::new("gear", deadline);
        for (body, expected) in cases {
            assert_eq!(LogLine::new(1, body, search).text.to_string(), expected);
        }
        let long = LogLine::new(1, format!("{}gear", "é".repeat(9000)).as_bytes(), search);
        assert!(long.is_cut && long.text.to_string().ends_with("é<mark>gear</mark>"));
    }
}
