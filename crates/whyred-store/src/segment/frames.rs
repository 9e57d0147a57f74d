//! Compresses the parts of a segment.

use std::cell::RefCell;
use std::io::{Error, Result};

use rayon::prelude::*;
use zstd::bulk::Compressor;
use zstd::dict::EncoderDictionary;
use zstd::zstd_safe::CParameter;

use super::{Frame, MAX_FRAME_BYTES};
use crate::in_background;

const LEVEL: i32 = 3;
/// The blocks of a segment with a dictionary take 8% less space at this level, and decompress faster.
const LEVEL_WITH_DICTIONARY: i32 = 5;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(with_checksums(Compressor::new(LEVEL)));
}

/// A zstd frame that has not been written to a segment yet.
#[derive(Default)]
pub(super) struct CompressedFrame {
    pub(super) stored: Vec<u8>,
    pub(super) size: u32,
}

impl CompressedFrame {
    pub(super) fn new(content: &[u8]) -> Result<Self> {
        COMPRESSOR.with_borrow_mut(|compressor| Self::compress(compressor, content))
    }

    /// Compresses each text as a frame of its own. With a dictionary, the texts are compressed in parallel.
    pub(super) fn compress_all(texts: &[&[u8]], dictionary: &[u8]) -> Result<Vec<Self>> {
        if dictionary.is_empty() {
            return texts.iter().map(|text| Self::new(text)).collect();
        }
        let dictionary = EncoderDictionary::copy(dictionary, LEVEL_WITH_DICTIONARY);
        let compressor = || with_checksums(Compressor::with_prepared_dictionary(&dictionary));
        let pack = |compressor: &mut Compressor<'_>, text: &&[u8]| Self::compress(compressor, text);
        in_background(|| texts.par_iter().with_min_len(4).map_init(compressor, pack).collect())
    }

    /// Appends the frame to a segment's bytes, and returns its location.
    pub(super) fn append_to(self, output: &mut Vec<u8>) -> Frame {
        let frame = Frame { offset: output.len() as u64, stored_size: self.stored.len() as u32, size: self.size };
        output.extend(self.stored);
        if self.size == 0 { Frame::default() } else { frame }
    }

    fn compress(compressor: &mut Compressor<'_>, content: &[u8]) -> Result<Self> {
        if content.is_empty() {
            return Ok(Self::default());
        }
        let mut stored = compressor.compress(content)?;
        if content.len().max(stored.len()) > MAX_FRAME_BYTES as usize {
            return Err(Error::other("a part of a segment is too large to be read again"));
        }
        stored.shrink_to_fit();
        Ok(Self { stored, size: content.len() as u32 })
    }
}

fn with_checksums(compressor: Result<Compressor<'_>>) -> Compressor<'_> {
    let mut compressor = compressor.expect("zstd takes these settings");
    compressor.set_parameter(CParameter::ChecksumFlag(true)).expect("zstd takes these settings");
    compressor
}
