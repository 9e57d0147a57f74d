//! Job logs, `gh`'s rows and archives, which its seeds lead to.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| whyred_fuzz::read(bytes));
