//! Compresses the parts of a segment.

use std::cell::RefCell;
use std::io::Result;

use rayon::prelude::*;
use zstd::bulk::Compressor;
use zstd::dict::EncoderDictionary;
use zstd::zstd_safe::CParameter;

use super::Frame;
use crate::in_background;

const LEVEL: i32 = 3;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(with_checksums(Compressor::new(LEVEL)));
}

/// A frame that has no place yet.
#[derive(Default)]
pub(super) struct Packed {
    stored: Vec<u8>,
    size: usize,
}

impl Packed {
    pub(super) fn new(content: &[u8]) -> Result<Self> {
        COMPRESSOR.with_borrow_mut(|compressor| Self::by(compressor, content))
    }

    pub(super) fn all(texts: &[&[u8]], dictionary: &[u8]) -> Result<Vec<Self>> {
        if dictionary.is_empty() {
            return texts.iter().map(|text| Self::new(text)).collect();
        }
        let dictionary = EncoderDictionary::copy(dictionary, LEVEL);
        let compressor = || with_checksums(Compressor::with_prepared_dictionary(&dictionary));
        let pack = |compressor: &mut Compressor<'_>, text: &&[u8]| Self::by(compressor, text);
        in_background(|| texts.par_iter().with_min_len(4).map_init(compressor, pack).collect())
    }

    pub(super) fn append_to(self, output: &mut Vec<u8>) -> Frame {
        let frame =
            Frame { offset: output.len() as u64, stored_size: self.stored.len() as u64, size: self.size as u64 };
        output.extend(self.stored);
        if self.size == 0 { Frame::default() } else { frame }
    }

    fn by(compressor: &mut Compressor<'_>, content: &[u8]) -> Result<Self> {
        if content.is_empty() {
            return Ok(Self::default());
        }
        let mut stored = compressor.compress(content)?;
        stored.shrink_to_fit();
        Ok(Self { stored, size: content.len() })
    }
}

fn with_checksums(made: Result<Compressor<'_>>) -> Compressor<'_> {
    let with = made.and_then(|mut made| made.set_parameter(CParameter::ChecksumFlag(true)).map(|()| made));
    with.expect("zstd takes these settings")
}
