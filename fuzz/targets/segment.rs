//! Lines with their times and escapes come back from a segment byte for byte, and a damaged one gives no other text.
#![no_main]

use std::sync::Arc;

use whyred_model::Digest;
use whyred_store::{Cache, Segment, SegmentWriter};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[low, high], raw @ [_, ..])) = bytes.split_first_chunk() else { return };
    let read = |stored: Vec<u8>| {
        Segment::open(String::new(), Box::new(Arc::new(stored)), Arc::new(Cache::new(0)))?.raw_chunk(0)
    };
    let mut writer = SegmentWriter::default();
    writer.add_chunk(Digest::default(), raw).unwrap();
    let mut stored = writer.finish().unwrap().bytes;
    assert_eq!(read(stored.clone()).unwrap(), raw);
    let place = usize::from(u16::from_le_bytes([low, high])) % stored.len();
    stored[place] ^= 1 << (high % 8);
    assert!(read(stored).ok().is_none_or(|read| read == raw));
});
