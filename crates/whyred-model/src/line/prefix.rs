//! Separates a line's body from what the CI system put around it.

use jiff::Timestamp;

const BOM: &[u8] = b"\xef\xbb\xbf";
/// A time up to its seconds, with `0` for any digit.
const MINUTE_PATTERN: &[u8; 17] = b"0000-00-00T00:00:";
const ACTIONS_PATTERN: &[u8; 29] = b"0000-00-00T00:00:00.0000000Z ";
const GITLAB_FRACTION_DIGITS: usize = 6;

/// A raw line, in parts that give it back when joined in this order.
#[derive(Clone, Copy, Debug)]
pub struct RawLine<'a> {
    /// The BOM, and the time prefix up to its seconds.
    pub lead: &'a [u8],
    pub stamp: Option<Stamp>,
    /// The rest of the time prefix.
    pub tail: &'a [u8],
    pub body: &'a [u8],
    /// The CR and the LF.
    pub ending: &'a [u8],
}

/// The seconds of a time prefix: `33.29` is 3329 ticks with 2 fraction digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub ticks: u64,
    pub fraction_digits: u8,
}

impl Stamp {
    pub fn write(self, out: &mut Vec<u8>) {
        for place in (0..u32::from(self.fraction_digits) + 2).rev() {
            if place + 1 == u32::from(self.fraction_digits) {
                out.push(b'.');
            }
            out.push(b'0' + (self.ticks / 10u64.pow(place) % 10) as u8);
        }
    }
}

impl<'a> RawLine<'a> {
    #[inline]
    pub fn parse(raw: &'a [u8]) -> Self {
        let content = raw.strip_suffix(b"\n").unwrap_or(raw);
        let content = content.strip_suffix(b"\r").unwrap_or(content);
        let ending = &raw[content.len()..];
        Self::parse_actions(content, ending).unwrap_or_else(|| Self::parse_any(content, ending))
    }

    /// A short cut for the commonest prefix, whose parts are all in fixed places.
    #[inline]
    fn parse_actions(content: &'a [u8], ending: &'a [u8]) -> Option<Self> {
        let (prefix, body) = content.split_first_chunk::<29>()?;
        let misfits = |start: usize| {
            let (bytes, pattern) = (&prefix[start..start + 16], &ACTIONS_PATTERN[start..start + 16]);
            let excess = |(&byte, &wanted): (&u8, &u8)| byte.wrapping_sub(wanted).saturating_sub(slack(wanted));
            bytes.iter().zip(pattern).map(excess).fold(0, |all, excess| all | excess)
        };
        if misfits(0) | misfits(13) != 0 {
            return None;
        }
        let append = |ticks: u64, digit: &u8| ticks * 10 + u64::from(digit - b'0');
        let ticks = prefix[20..27].iter().fold(prefix[17..19].iter().fold(0, append), append);
        let stamp = Some(Stamp { ticks, fraction_digits: 7 });
        Some(Self { lead: &prefix[..17], stamp, tail: &prefix[27..], body, ending })
    }

    fn parse_any(content: &'a [u8], ending: &'a [u8]) -> Self {
        let mut bom_len = 0;
        while content[bom_len..].starts_with(BOM) {
            bom_len += BOM.len();
        }
        Self::parse_timed(content, bom_len, ending).unwrap_or_else(|| {
            let (lead, body) = content.split_at(bom_len + clock_length(&content[bom_len..]));
            Self { lead, stamp: None, tail: b"", body, ending }
        })
    }

    /// Knows the prefixes of GitHub and Azure (`<time> `), GitLab (`<time> 01O `) and Jenkins (`[<time>] `).
    fn parse_timed(content: &'a [u8], bom_len: usize, ending: &'a [u8]) -> Option<Self> {
        let bracketed = content.get(bom_len) == Some(&b'[');
        let (lead, rest) = content.split_at_checked(bom_len + usize::from(bracketed) + MINUTE_PATTERN.len())?;
        let fits = |(&byte, &wanted): (&u8, &u8)| byte.wrapping_sub(wanted) <= slack(wanted);
        // Counting instead of stopping at the first misfit lets this run as vector code.
        if lead.last_chunk::<17>()?.iter().zip(MINUTE_PATTERN).filter(|&pair| fits(pair)).count() < MINUTE_PATTERN.len()
        {
            return None;
        }
        let (seconds, rest) = split_digits(rest);
        let (fraction, zoned) = match rest {
            [b'.', first, ..] if first.is_ascii_digit() => split_digits(&rest[1..]),
            _ => (&b""[..], rest),
        };
        if seconds.len() != 2 || fraction.len() > 9 {
            return None;
        }
        let body = match zoned.strip_prefix(if bracketed { &b"Z]"[..] } else { b"Z" })? {
            [b' ', high, low, b'O' | b'E', b' ' | b'+', body @ ..]
                if fraction.len() == GITLAB_FRACTION_DIGITS && high.is_ascii_hexdigit() && low.is_ascii_hexdigit() =>
            {
                body
            }
            [b' ', body @ ..] | body @ ([] | [b'\r']) => body,
            _ => return None,
        };
        let append = |ticks: u64, digit: &u8| ticks * 10 + u64::from(digit - b'0');
        let ticks = fraction.iter().fold(seconds.iter().fold(0, append), append);
        let stamp = Some(Stamp { ticks, fraction_digits: fraction.len() as u8 });
        Some(Self { lead, stamp, tail: &zoned[..zoned.len() - body.len()], body, ending })
    }

    /// The time in the prefix, if there is one and the calendar has it.
    pub fn time(&self) -> Option<Timestamp> {
        let Some(stamp) = self.stamp else {
            // Buildkite's prefix is an escape, and so part of the body.
            let (digits, _) = split_digits(self.body.strip_prefix(b"\x1b_bk;t=")?);
            return Timestamp::from_millisecond(str::from_utf8(digits).ok()?.parse().ok()?).ok();
        };
        let mut text = self.lead.last_chunk::<17>()?.to_vec();
        stamp.write(&mut text);
        text.push(b'Z');
        str::from_utf8(&text).ok()?.parse().ok()
    }
}

/// How far above a pattern's byte a fitting one can be.
#[inline]
fn slack(wanted: u8) -> u8 {
    if wanted == b'0' { 9 } else { 0 }
}

fn split_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// The length of Jenkins's `14:05:00 `, if the line starts with it.
fn clock_length(content: &[u8]) -> usize {
    match content {
        [b'0'..=b'2', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', b' ', ..] => 9,
        _ => 0,
    }
}
