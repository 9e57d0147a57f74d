//! Decodes a file to UTF-8, refuses binary files, and reads the text whole or as masked lines.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use bytesize::ByteSize;
use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use whyred_model::line;

use crate::error::ReadError;
use crate::joined_lines::JoinedLines;
use crate::safeguards::Safeguards;

/// This many bytes at the start of a text decide its format.
const HEAD_BYTES: u64 = 64 << 10;

/// Lists binary formats that users may try to ingest: the bytes that they start with, and a description.
const KNOWN_BINARIES: [(&[u8], &str); 4] = [
    (b"7z\xbc\xaf", "a 7z archive; unpack it first"),
    (b"%PDF-", "a PDF"),
    (b"\x89PNG", "an image"),
    (b"\xff\xd8\xff", "an image"),
];

/// An input is a stream of bytes: a file, or a decompressor around one.
pub(crate) type Input<'a> = Box<dyn Read + 'a>;

/// A text is a file in UTF-8, of which only the head has been read. Bytes of an unknown encoding are left as they are.
pub(crate) struct Text<'a> {
    /// The first [`HEAD_BYTES`] of the text, or more after [`Self::buffered`].
    pub(crate) head: Vec<u8>,
    rest: Input<'a>,
    safeguards: &'a Safeguards,
}

impl<'a> Text<'a> {
    /// Works like [`Self::open`] for bytes that are already in memory.
    pub(crate) fn from_bytes(bytes: &'a [u8], safeguards: &'a Safeguards) -> Result<Self, ReadError> {
        Self::open(Box::new(bytes), safeguards)
    }

    /// Wraps what is known to be a log in UTF-8, without decoding or checking it. Its head is empty.
    pub(crate) fn of_log(rest: Input<'a>, safeguards: &'a Safeguards) -> Self {
        Self { head: Vec::new(), rest, safeguards }
    }

    /// Reads the head of `bytes`, decoding UTF-16 if it has a byte order mark. Fails for a binary or an empty file.
    pub(crate) fn open(bytes: Input<'a>, safeguards: &'a Safeguards) -> Result<Self, ReadError> {
        let mut rest: Input<'a> = Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(bytes));
        let head = read_head(&mut rest, HEAD_BYTES)?;
        if let Some((_, what)) = KNOWN_BINARIES.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Err(ReadError::Binary(format!("it is binary ({what})")));
        }
        if is_binary(&head) {
            return Err(ReadError::Binary("it is binary, or UTF-16 without a byte order mark".to_owned()));
        }
        // A blank line can still hold the three bytes of a byte order mark.
        let is_blank = |raw: &[u8]| raw.trim_ascii().len() <= 3 && line::clean(raw).trim().is_empty();
        if (head.len() as u64) < HEAD_BYTES && line::split(&head).all(is_blank) {
            return Err(ReadError::Empty);
        }
        Ok(Self { head, rest, safeguards })
    }

    /// Passes each raw line, with its LF, to `on_line`. GitLab's continued lines are joined, and secrets are masked.
    pub(crate) fn for_each_line(
        self,
        mut on_line: impl FnMut(&[u8]) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let joined = JoinedLines::new(Cursor::new(self.head).chain(self.rest));
        let mut input = BufReader::with_capacity(HEAD_BYTES as usize, joined);
        let mut raw = Vec::new();
        let mut masker = self.safeguards.secrets.masker();
        let limit = self.safeguards.limits.max_line_size;
        let mut pass_on = |raw: &[u8]| {
            if raw.len() as u64 > limit && raw.strip_suffix(b"\n").unwrap_or(raw).len() as u64 > limit {
                return Err(ReadError::Unreadable(format!(
                    "a line is longer than {} (ingest.max_line_size)",
                    ByteSize(limit)
                )));
            }
            on_line(raw)
        };
        loop {
            // The whole lines in the buffer need no copy.
            let buffer = input.buffer();
            let whole = memchr::memrchr(b'\n', buffer).map_or(0, |last| last + 1);
            line::split(&masker.lines(&buffer[..whole])).try_for_each(&mut pass_on)?;
            input.consume(whole);
            // The next line crosses the end of the buffer, so it is copied.
            raw.clear();
            raw.shrink_to(HEAD_BYTES as usize);
            if input.by_ref().take(limit.saturating_add(1)).read_until(b'\n', &mut raw)? == 0 {
                return Ok(());
            }
            pass_on(&masker.lines(&raw))?;
        }
    }

    /// Reads on into the head, until that has the whole text or is longer than a report may be.
    pub(crate) fn buffered(mut self) -> io::Result<Self> {
        let room = self.safeguards.limits.max_report_size.saturating_add(1).saturating_sub(self.head.len() as u64);
        self.rest.by_ref().take(room).read_to_end(&mut self.head)?;
        Ok(self)
    }

    /// Returns true if the head is longer than a report may be.
    pub(crate) fn is_over_report_size(&self) -> bool {
        self.head.len() as u64 > self.safeguards.limits.max_report_size
    }

    /// Reads the whole text into memory, up to `max_report_size`. This is for pages and reports, and masks no secrets.
    pub(crate) fn into_bytes(self) -> Result<Vec<u8>, ReadError> {
        let text = self.buffered()?;
        if text.is_over_report_size() {
            let limit = ByteSize(text.safeguards.limits.max_report_size);
            return Err(ReadError::Unreadable(format!(
                "a summary or report can be at most {limit} (ingest.max_report_size)"
            )));
        }
        Ok(text.head)
    }
}

/// Decodes the next piece of a growing file whose first bytes are `file_start`.
///
/// Returns the piece in UTF-8, and the number of its bytes that were consumed. An incomplete UTF-16 character at the
/// end is left for the next piece.
pub fn decode_piece(file_start: &[u8], mut piece: Vec<u8>) -> (Vec<u8>, usize) {
    let Some((encoding, _)) = Encoding::for_bom(file_start).filter(|&(encoding, _)| encoding != UTF_8) else {
        let length = piece.len();
        return (piece, length);
    };
    piece.truncate(piece.len() / 2 * 2);
    let last_high_byte = piece.last_chunk().map(|&[first, second]| if encoding == UTF_16BE { first } else { second });
    let ends_in_first_surrogate = matches!(last_high_byte, Some(0xd8..=0xdb));
    if ends_in_first_surrogate {
        piece.truncate(piece.len() - 2);
    }
    let (decoded, _had_errors) = encoding.decode_with_bom_removal(&piece);
    (decoded.into_owned().into_bytes(), piece.len())
}

/// Splits a text that was copied from a page or a terminal into clean lines. This is lossy, and so not for logs.
pub(crate) fn summary_lines(bytes: &[u8]) -> Vec<String> {
    let pieces = |raw| line::clean(raw).split('\r').map(|piece| piece.replace('\u{a0}', " ")).collect::<Vec<_>>();
    line::split(bytes).flat_map(pieces).collect()
}

/// Reads up to `limit` bytes from the start of `bytes`.
pub(crate) fn read_head(bytes: &mut Input<'_>, limit: u64) -> io::Result<Vec<u8>> {
    let mut taken = Vec::with_capacity(limit as usize);
    bytes.take(limit).read_to_end(&mut taken)?;
    Ok(taken)
}

/// Guesses from the share of control bytes. Real logs have the odd NUL, while in binary data a tenth or more are such.
fn is_binary(head: &[u8]) -> bool {
    let is_control = |byte: &&u8| matches!(byte, 0..=6 | 0x0e..=0x1a | 0x1c..=0x1f);
    let controls = || head.iter().filter(is_control).count();
    line::RawLine::parse(head).stamp.is_none() && controls() > (head.len() / 20).max(3)
}
