//! The bulk protocol, and OTLP in both encodings.
#![no_main]

use whyred_formats::shipped::bulk;
use whyred_formats::shipped::otlp::Encoding;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    bulk::read(bytes, &["message".to_owned(), "body.text".to_owned()]);
    _ = (Encoding::Json.read(bytes), Encoding::Protobuf.read(bytes));
});
