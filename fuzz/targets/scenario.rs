//! See `evenkeel_fuzz::scenario`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| evenkeel_fuzz::scenario::check(input));
