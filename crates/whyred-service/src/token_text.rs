//! Generates and verifies the text of a token: `whyred_`, its id, `_` and 256 random bits. Only a hash of it is stored.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};

pub const PREFIX: &str = "whyred_";

/// Returns the id and the full text of a new random token.
pub fn generate() -> (String, String) {
    let mut bytes = [0; 36];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random bytes");
    let id = hex::encode(&bytes[..4]);
    let text = format!("{PREFIX}{id}_{}", hex::encode(&bytes[4..]));
    (id, text)
}

/// Returns the SHA-256 hash of a token's text, in hexadecimal.
pub fn hash(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

/// Compares the hash of `text` with the expected hash in constant time.
pub fn has_hash(text: &str, expected: &str) -> bool {
    verify_slices_are_equal(hash(text).as_bytes(), expected.as_bytes()).is_ok()
}
