//! See `evenkeel_fuzz::replication`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| evenkeel_fuzz::replication::check(input));
