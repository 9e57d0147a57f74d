//! Finds the groups of a runner's line. A regex takes much longer for that than for matching, and the jobs of a matrix
//! print the same lines with other durations and percentages. So the places of the groups are cached.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;
use regex::bytes::Regex;

/// The cache is emptied when it takes about this much memory.
const MAX_CACHE_BYTES: usize = 4 << 20;
/// The memory that an entry of the cache takes beside its line.
const ENTRY_BYTES: usize = 128;

/// The number of a named group that took part in a match, and its range in the line.
pub(super) type Place = (usize, Range<usize>);

/// The named groups of a line that a pattern has matched.
pub(super) struct Groups<'a> {
    pub(super) line: &'a str,
    /// The name of each of the pattern's groups, by its number.
    pub(super) names: &'a [String],
    pub(super) places: &'a [Place],
}

/// The places of the groups in recent lines. It is only for patterns whose groups treat all digits alike.
#[derive(Default)]
pub(super) struct GroupCache {
    /// A key is a line with each digit as `0`, and then the number of its pattern.
    known: HashMap<Box<[u8]>, Box<[Place]>>,
    bytes: usize,
    key: Vec<u8>,
}

/// Returns the places of a regex's named groups in a line that it matches.
pub(super) fn places(regex: &Regex, line: &str) -> Box<[Place]> {
    let mut found = regex.capture_locations();
    regex.captures_read(&mut found, line.as_bytes());
    let named = regex.capture_names().enumerate().filter(|(_, name)| name.is_some());
    named.filter_map(|(number, _)| found.get(number).map(|(start, end)| (number, start..end))).collect()
}

impl<'a> Groups<'a> {
    /// Iterates over the name and the text of each group, in the order of the pattern.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
        let Self { line, names, places } = *self;
        // A regex on bytes can match part of a character.
        let text = move |range: &Range<usize>| match line.get(range.clone()) {
            Some(text) => Cow::Borrowed(text),
            None => String::from_utf8_lossy(&line.as_bytes()[range.clone()]),
        };
        places.iter().map(move |(number, range)| (names[*number].as_str(), text(range)))
    }

    /// Replaces each `$name` in the template with the text of that group.
    pub(super) fn expand(&self, template: &str) -> String {
        let mut text = String::with_capacity(self.line.len());
        let append = |position: usize, text: &mut String| text.extend(self.iter().nth(position).map(|(_, text)| text));
        let position_of = |name: &str| self.places.iter().position(|(number, _)| self.names[*number] == name);
        regex_automata::util::interpolate::string(template, append, position_of, &mut text);
        text
    }
}

impl GroupCache {
    /// Calls `read` with the [`places`] of a line's groups. `pattern` is a number that identifies the regex.
    pub(super) fn with_places<T>(
        &mut self,
        pattern: usize,
        regex: &Regex,
        line: &str,
        read: impl FnOnce(&[Place]) -> T,
    ) -> T {
        self.key.clear();
        self.key.extend(line.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }));
        self.key.extend(pattern.to_le_bytes());
        if let Some(known) = self.known.get(&self.key[..]) {
            return read(known);
        }
        if self.bytes > MAX_CACHE_BYTES {
            self.known.clear();
            self.bytes = 0;
        }
        self.bytes += self.key.len() + ENTRY_BYTES;
        read(self.known.entry(self.key[..].into()).or_insert(places(regex, line)))
    }
}
