//! The bulk protocol, and OTLP in both encodings.
#![no_main]

use whyred_formats::shipped::bulk;
use whyred_formats::shipped::otlp::Encoding;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let message_fields = &["message".to_owned(), "body.text".to_owned()];
    bulk::Documents { message_fields, is_wanted: &|_| true, index: "" }.read_bulk(bytes).for_each(drop);
    for encoding in [Encoding::Json, Encoding::Protobuf] {
        _ = encoding.read(bytes, &|_| true, &mut drop);
    }
});
