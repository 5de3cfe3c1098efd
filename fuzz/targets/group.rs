//! See `evenkeel_fuzz::group`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| evenkeel_fuzz::group::check(input));
