//! Masks secrets. Each byte of one becomes `*`, so lines keep their numbers and streams their offsets.

mod key;
mod shapes;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::{memchr, memrchr};
use regex::bytes::{Regex, RegexBuilder};
use whyred_model::{Facts, Record, line};

use self::key::InKey;
use self::shapes::{LOOKALIKES, SHAPES};

const STAR: u8 = b'*';
/// No secret is longer, and so a line full of leads takes no time to speak of.
const REACH: usize = 16 << 10;
const SECRET_GROUP: &str = "secret";

/// All leads, and for each the index of its shape. The last is that of a key, and has none.
static LEADS: LazyLock<(AhoCorasick, Vec<usize>)> = LazyLock::new(|| {
    let leads = SHAPES.iter().enumerate().flat_map(|(index, shape)| shape.leads.iter().map(move |&lead| (lead, index)));
    let (leads, shapes): (Vec<&str>, Vec<usize>) = leads.unzip();
    let finder =
        AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(leads.into_iter().chain([key::LEAD]));
    (finder.expect("they are few"), shapes)
});
/// Of each shape, the whole one and the begun one.
static PATTERNS: [[OnceLock<Regex>; 2]; SHAPES.len()] = [const { [const { OnceLock::new() }; 2] }; SHAPES.len()];

static LOOKALIKE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r"(?-u)\A(?:{})", LOOKALIKES.join("|"))).expect("valid"));

/// The well-known shapes, and the patterns of the config.
#[derive(Clone, Default)]
pub struct Secrets {
    own: Arc<[Regex]>,
}

/// Goes through one log.
#[derive(Clone)]
pub struct Masker {
    secrets: Secrets,
    key: Option<InKey>,
}

impl Secrets {
    /// Of each pattern, the group named `secret` is masked, or else the whole match.
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        let compile = |pattern: &String| match Regex::new(pattern) {
            Ok(regex) if regex.is_match(b"") => Err(format!("`{pattern}` also matches where there is no text")),
            compiled => compiled.map_err(|error| error.to_string()),
        };
        Ok(Self { own: patterns.iter().map(compile).collect::<Result<_, _>>()? })
    }

    pub fn masker(&self) -> Masker {
        Masker { secrets: self.clone(), key: None }
    }

    pub fn masked<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.masker().lines(text.as_bytes()) {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(masked) => Cow::Owned(String::from_utf8_lossy(&masked).into_owned()),
        }
    }

    pub fn mask(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.masked(text) {
            *text = masked;
        }
    }

    pub fn mask_facts(&self, facts: &mut Facts) {
        facts.free_texts().for_each(|text| self.mask(text));
    }

    /// Its log has been through a [`Masker`] already.
    pub fn mask_record(&self, Record { given, api, stated, inferred, file, .. }: &mut Record) {
        [given, api, stated, inferred].into_iter().for_each(|facts| self.mask_facts(facts));
        file.iter_mut().for_each(|name| self.mask(name));
    }

    fn find_own(&self, lines: &[u8], found: &mut Vec<Range<usize>>) {
        let mut line_start = 0;
        for raw in line::split(lines) {
            let parts = line::RawLine::parse(raw);
            let start = line_start + raw.len() - parts.ending.len() - parts.body.len();
            for captures in
                self.own.iter().filter(|own| own.is_match(parts.body)).flat_map(|own| own.captures_iter(parts.body))
            {
                let secret = captures.name(SECRET_GROUP).or(captures.get(0));
                found.extend(secret.map(|secret| start + secret.start()..start + secret.end()));
            }
            line_start += raw.len();
        }
    }
}

impl Masker {
    /// Takes the next whole lines.
    pub fn lines<'a>(&mut self, lines: &'a [u8]) -> Cow<'a, [u8]> {
        starred(lines, &self.find(lines, false))
    }

    /// Also masks what only starts as a secret does, and tells whether the line breaks off in one.
    pub fn unfinished<'a>(&self, line: &'a [u8]) -> (Cow<'a, [u8]>, bool) {
        let found = self.clone().find(line, true);
        (starred(line, &found), found.iter().any(|secret| secret.end == line.len()))
    }

    /// Masks the rest of a secret whose start is no longer known, and tells whether it goes on beyond these bytes.
    pub fn mask_remainder(bytes: &mut [u8]) -> bool {
        let end = bytes.iter().position(|byte| byte.is_ascii_whitespace() || b"\"'<>@\\\x1b,;)".contains(byte));
        bytes.iter_mut().take(end.unwrap_or(usize::MAX)).for_each(|byte| *byte = STAR);
        end.is_none()
    }

    /// Whether `stored` can be what became of `sent`.
    pub fn may_be_from(stored: &[u8], sent: &[u8]) -> bool {
        stored.len() == sent.len() && stored.iter().zip(sent).all(|(&stored, &sent)| stored == sent || stored == STAR)
    }

    fn find(&mut self, text: &[u8], is_unfinished: bool) -> Vec<Range<usize>> {
        let (finder, shapes) = &*LEADS;
        let mut found: Vec<Range<usize>> = Vec::new();
        let mut keys_read_to = self.read_key(text, 0, false, is_unfinished, &mut found);
        let mut masked_to = 0;
        for lead in finder.find_iter(text) {
            let start = lead.start();
            match shapes.get(lead.pattern().as_usize()) {
                Some(_) if start < masked_to => {}
                Some(&shape) => {
                    found.extend(secret_at(text, start, shape, is_unfinished).inspect(|secret| masked_to = secret.end))
                }
                None if start < keys_read_to => {}
                None => {
                    let line_start = memrchr(b'\n', &text[..start]).map_or(0, |end| end + 1);
                    keys_read_to = self.read_key(text, line_start, true, is_unfinished, &mut found);
                }
            }
        }
        if !self.secrets.own.is_empty() {
            self.secrets.find_own(text, &mut found);
        }
        found
    }

    /// Goes on from the line at `start` for as long as a key does, and gives where that is.
    fn read_key(
        &mut self,
        text: &[u8],
        mut start: usize,
        mut has_lead: bool,
        is_unfinished: bool,
        found: &mut Vec<Range<usize>>,
    ) -> usize {
        while start < text.len() && (std::mem::take(&mut has_lead) || self.key.is_some()) {
            let end = memchr(b'\n', &text[start..]).map_or(text.len(), |length| start + length + 1);
            found.extend(
                key::read(&text[start..end], is_unfinished, &mut self.key)
                    .into_iter()
                    .map(|key| start + key.start..start + key.end),
            );
            start = end;
        }
        start
    }
}

fn secret_at(text: &[u8], start: usize, index: usize, is_unfinished: bool) -> Option<Range<usize>> {
    let shape = &SHAPES[index];
    if shape.must_start_word && !ends_word(&text[..start]) {
        return None;
    }
    let near = &text[start..text.len().min(start + REACH)];
    let find = |is_begun: bool| {
        let regex = PATTERNS[index][usize::from(is_begun)].get_or_init(|| {
            let pattern = if is_begun { format!(r"\A{}\z", shape.begun) } else { format!(r"\A{}", shape.whole) };
            RegexBuilder::new(&pattern).unicode(false).build().expect("valid")
        });
        let secret = regex.is_match(near).then(|| regex.captures(near))??.get(1)?;
        Some(start + secret.start()..start + secret.end())
    };
    let secret = is_unfinished.then(|| find(true)).flatten().or_else(|| find(false))?;
    (!LOOKALIKE.is_match(near)).then_some(secret)
}

/// A colour, `\n` and `%3D` end in a letter or a digit, but are no part of the word after them.
fn ends_word(text: &[u8]) -> bool {
    matches!(text, [.., b'0'..=b'9' | b'[', b'm' | b'K'] | [.., b'\\', _] | [.., b'%', _, _])
        || !text.last().is_some_and(u8::is_ascii_alphanumeric)
}

fn starred<'a>(text: &'a [u8], secrets: &[Range<usize>]) -> Cow<'a, [u8]> {
    let mut masked = Cow::Borrowed(text);
    secrets.iter().for_each(|secret| masked.to_mut()[secret.clone()].fill(STAR));
    masked
}
