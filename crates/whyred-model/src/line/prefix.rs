//! Separates a line's body from the timestamp prefix and the line ending that the CI system put around it.

use jiff::Timestamp;

const BOM: &[u8] = b"\xef\xbb\xbf";
/// The pattern of a timestamp up to, but not including, its seconds. `0` matches any digit.
const MINUTE_PATTERN: &[u8; 17] = b"0000-00-00T00:00:";
/// The pattern of the whole prefix of GitHub Actions.
const ACTIONS_PATTERN: &[u8; 29] = b"0000-00-00T00:00:00.0000000Z ";
const ACTIONS_FRACTION_DIGITS: u8 = 7;
const GITLAB_FRACTION_DIGITS: usize = 6;

/// `RawLine` holds the parts of a raw line. Concatenating them in this order restores the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawLine<'a> {
    /// The BOM, and the time prefix up to its seconds.
    pub lead: &'a [u8],
    /// The seconds of the time prefix, if the line has a full timestamp.
    pub stamp: Option<Stamp>,
    /// The rest of the time prefix.
    pub tail: &'a [u8],
    /// The text that the job printed, with its terminal escapes.
    pub body: &'a [u8],
    /// The CR and the LF, as far as the line has them.
    pub ending: &'a [u8],
}

/// `Stamp` holds the seconds of a time prefix as a fixed-point number: `33.29` is 3329 ticks with 2 fraction digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub ticks: u64,
    pub fraction_digits: u8,
}

impl Stamp {
    /// Appends the seconds to `out` exactly as the log had them.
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
    /// Splits one raw line into its parts. A line without a known prefix is all body.
    #[inline]
    pub fn parse(raw: &'a [u8]) -> Self {
        let content = raw.strip_suffix(b"\n").unwrap_or(raw);
        let content = content.strip_suffix(b"\r").unwrap_or(content);
        let ending = &raw[content.len()..];
        Self::parse_actions(content, ending).unwrap_or_else(|| Self::parse_any(content, ending))
    }

    /// Parses the prefix of GitHub Actions. This is the fast path, since all its parts are at fixed offsets.
    #[inline]
    fn parse_actions(content: &'a [u8], ending: &'a [u8]) -> Option<Self> {
        let (prefix, body) = content.split_first_chunk::<29>()?;
        let mismatch_bits = |start: usize| {
            let (bytes, pattern) = (&prefix[start..start + 16], &ACTIONS_PATTERN[start..start + 16]);
            let excess =
                |(&byte, &wanted): (&u8, &u8)| byte.wrapping_sub(wanted).saturating_sub(allowed_excess(wanted));
            bytes.iter().zip(pattern).map(excess).fold(0, |all, excess| all | excess)
        };
        // Two overlapping blocks of 16 bytes cover the prefix, and each is compared without a branch.
        if mismatch_bits(0) | mismatch_bits(13) != 0 {
            return None;
        }
        let ticks = parse_ticks(&prefix[17..19], &prefix[20..27]);
        let stamp = Some(Stamp { ticks, fraction_digits: ACTIONS_FRACTION_DIGITS });
        Some(Self { lead: &prefix[..17], stamp, tail: &prefix[27..], body, ending })
    }

    fn parse_any(content: &'a [u8], ending: &'a [u8]) -> Self {
        let mut bom_len = 0;
        while content[bom_len..].starts_with(BOM) {
            bom_len += BOM.len();
        }
        Self::parse_timed(content, bom_len, ending).unwrap_or_else(|| {
            let (lead, body) = content.split_at(bom_len + jenkins_clock_length(&content[bom_len..]));
            Self { lead, stamp: None, tail: b"", body, ending }
        })
    }

    /// Parses the prefixes of GitHub and Azure (`<time> `), GitLab (`<time> 01O `) and Jenkins (`[<time>] `).
    fn parse_timed(content: &'a [u8], bom_len: usize, ending: &'a [u8]) -> Option<Self> {
        let bracketed = content.get(bom_len) == Some(&b'[');
        let (lead, rest) = content.split_at_checked(bom_len + usize::from(bracketed) + MINUTE_PATTERN.len())?;
        let fits = |(&byte, &wanted): (&u8, &u8)| byte.wrapping_sub(wanted) <= allowed_excess(wanted);
        // Counting, instead of stopping at the first mismatch, lets the compiler vectorise this.
        let matching_bytes = lead.last_chunk::<17>()?.iter().zip(MINUTE_PATTERN).filter(|&pair| fits(pair)).count();
        if matching_bytes < MINUTE_PATTERN.len() {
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
        let ticks = parse_ticks(seconds, fraction);
        let stamp = Some(Stamp { ticks, fraction_digits: fraction.len() as u8 });
        Some(Self { lead, stamp, tail: &zoned[..zoned.len() - body.len()], body, ending })
    }

    /// Returns true if the timestamp has seven fraction digits, as GitHub Actions and Azure Pipelines write it.
    pub fn has_actions_time(&self) -> bool {
        self.stamp.is_some_and(|stamp| stamp.fraction_digits == ACTIONS_FRACTION_DIGITS)
    }

    /// Returns the time in the prefix. Returns `None` if the line has no timestamp, or its date is not valid.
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

/// Returns by how much a matching byte may exceed the pattern's byte: 9 for a digit, and 0 for a literal.
#[inline]
fn allowed_excess(wanted: u8) -> u8 {
    if wanted == b'0' { 9 } else { 0 }
}

/// Reads the ASCII digits of `seconds` and `fraction` as one number.
#[inline]
fn parse_ticks(seconds: &[u8], fraction: &[u8]) -> u64 {
    let append_digit = |ticks: u64, digit: &u8| ticks * 10 + u64::from(digit - b'0');
    let whole_seconds = seconds.iter().fold(0, append_digit);
    fraction.iter().fold(whole_seconds, append_digit)
}

fn split_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Returns the length of Jenkins's prefix `14:05:00 `, or 0 if the line does not start with one.
fn jenkins_clock_length(content: &[u8]) -> usize {
    match content {
        [b'0'..=b'2', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', b' ', ..] => 9,
        _ => 0,
    }
}
