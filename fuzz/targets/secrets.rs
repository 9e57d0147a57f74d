//! Masking only turns bytes into stars, keeps the lines, and does not depend on how they are handed to it.
#![no_main]

use whyred_formats::{Masker, Secrets};
use whyred_model::line;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = Secrets::default().masker().lines(bytes);
    assert!(Masker::is_masked_form_of(&whole, bytes) && line::split(&whole).count() == line::split(bytes).count());
    let mut masker = Secrets::default().masker();
    let by_line = line::split(bytes).flat_map(|raw| {
        assert!(Masker::is_masked_form_of(&masker.unfinished(&raw[..raw.len() - 1]).0, &raw[..raw.len() - 1]));
        masker.lines(raw).into_owned()
    });
    assert_eq!(Vec::from_iter(by_line), *whole);
});
