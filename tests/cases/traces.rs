//! Looks for text in a store, as someone with the disk in hand would.

use std::io::Read;
use std::path::PathBuf;

use whyred_tests::{Scratch, files_below};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// The files that have `text`, plain or in a zstd frame.
pub(crate) fn files_with(scratch: &Scratch, text: &str) -> Vec<String> {
    let has_it = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(text);
    let unpacked = |frame: &[u8]| {
        let mut plain = Vec::new();
        let decoder =
            zstd::Decoder::with_dictionary(frame, include_bytes!("../../crates/whyred-index/src/phrases.txt"));
        _ = decoder.unwrap().single_frame().read_to_end(&mut plain);
        plain
    };
    let read = |file: &PathBuf| {
        (file.file_name().unwrap().to_string_lossy().into_owned(), std::fs::read(file).unwrap_or_default())
    };
    let mut files: Vec<(String, Vec<u8>)> = files_below(&scratch.path("data")).iter().map(read).collect();
    files.extend(scratch.cluster().iter().flat_map(|cluster| cluster.contents()));
    files.retain(|(_, bytes)| {
        let mut frames = (0..bytes.len()).filter(|&start| bytes[start..].starts_with(&ZSTD_MAGIC));
        has_it(bytes) || frames.any(|start| has_it(&unpacked(&bytes[start..])))
    });
    files.into_iter().map(|(name, _)| name).collect()
}

/// A log of about `length` bytes that is quick to store. It ends in `last`.
pub(crate) fn bulky(last: &str, length: usize) -> String {
    format!("{}\n", "turning ".repeat(500)).repeat(length / 4001) + last + "\n"
}
