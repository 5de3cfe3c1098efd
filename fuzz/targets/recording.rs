//! See `evenkeel_fuzz::recording`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| evenkeel_fuzz::recording::check(input));
