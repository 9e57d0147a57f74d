//! Turns a line of a log into the text that the viewer shows, in which a label replaces the runner's marker.

/// The runner's markers, each with the CSS class of its line and the label that replaces it.
pub(super) const MARKERS: [(&str, &str, &str); 9] = [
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

/// A line in its stored and in its shown form.
pub(super) struct ShownLine<'a> {
    /// The line as a search of the store sees it.
    pub(super) stored: &'a str,
    /// The start of `stored` that is not shown, which is empty for most lines.
    pub(super) marker: &'static str,
    pub(super) class: &'static str,
    pub(super) label: &'static str,
    pub(super) text: String,
}

impl<'a> ShownLine<'a> {
    pub(super) fn new(stored: &'a str) -> Self {
        let (marker, class, label) =
            MARKERS.into_iter().find(|(marker, ..)| stored.starts_with(marker)).unwrap_or_default();
        Self { stored, marker, class, label, text: format!("{label}{}", &stored[marker.len()..]) }
    }

    /// Converts a byte offset in the stored line to one in the shown text. The marker counts as the label's start.
    pub(super) fn shown_offset(&self, stored_offset: usize) -> usize {
        stored_offset.checked_sub(self.marker.len()).map_or(0, |after_marker| self.label.len() + after_marker)
    }
}
