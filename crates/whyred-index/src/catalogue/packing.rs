//! Records and diagnoses as JSON in zstd frames.

use std::cell::RefCell;
use std::sync::LazyLock;

use serde::Serialize;
use serde::de::DeserializeOwned;
use zstd::zstd_safe::{CCtx, CDict, CParameter, DCtx, compress_bound, get_error_name, get_frame_content_size};

use super::sqlite::{Result, damaged};

/// What most of them say, which so takes no room in each. It is part of the format: a changed byte makes all unreadable.
const PHRASES: &[u8] = include_bytes!("../phrases.txt");
const LEVEL: i32 = 3;
/// No real value is near this size, so a larger size is damage and not a reason to allocate.
const MAX_BYTES: u64 = 1 << 30;

static DICTIONARY: LazyLock<CDict<'static>> = LazyLock::new(|| CDict::create(PHRASES, LEVEL));

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(compressor());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::default();
}

fn compressor() -> CCtx<'static> {
    let mut context = CCtx::create();
    context
        .ref_cdict(&DICTIONARY)
        .and(context.set_parameter(CParameter::ChecksumFlag(true)))
        .expect("zstd takes these settings");
    context
}

pub(crate) fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(value).map_err(damaged)?;
    let mut packed = Vec::with_capacity(compress_bound(json.len()));
    let outcome = COMPRESSOR.with_borrow_mut(|context| context.compress2(&mut packed, &json));
    outcome.map(|_| packed).map_err(|code| damaged(get_error_name(code)))
}

pub(crate) fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Result<T> {
    let size = get_frame_content_size(packed).ok().flatten().filter(|&size| size <= MAX_BYTES);
    let mut json = Vec::with_capacity(size.unwrap_or_default() as usize);
    let outcome = DECOMPRESSOR.with_borrow_mut(|context| context.decompress_using_dict(&mut json, packed, PHRASES));
    outcome.map_err(|code| damaged(get_error_name(code)))?;
    serde_json::from_slice(&json).map_err(damaged)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_phrases_are_those_that_stores_were_written_with() {
        assert_eq!(whyred_model::Digest::of_bytes(super::PHRASES).to_string(), "ce038ca72c4a54de2005d2b34c9e1bb2");
    }
}
