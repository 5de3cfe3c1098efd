//! See `evenkeel_fuzz::workers`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| evenkeel_fuzz::workers::check(input));
