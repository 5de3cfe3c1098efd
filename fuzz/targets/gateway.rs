//! See `evenkeel_fuzz::gateway`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| evenkeel_fuzz::gateway::check(input));
