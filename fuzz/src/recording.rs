//! Recordings, and all that `replay` does with a decision.

use std::sync::LazyLock;

use evenkeel::engine::recording::{self, Entry};
use evenkeel::engine::{Builtin, Exchange, Options, PerHook, Policy, Sandboxed, Upload};

const HEADER: &[u8] = b"evenkeel recording\n\x01";

static POLICIES: LazyLock<PerHook<Sandboxed>> = LazyLock::new(|| {
    let policy = Policy::compile(Builtin::PassThrough.component(), Options::default()).unwrap();
    PerHook::from_fn(|hook| policy.start(hook, &Upload::default()).unwrap())
});

/// The input is tried as the frames of a file, and as one entry under a true length and checksum.
pub fn check(input: &[u8]) {
    let length = (input.len() as u32).to_le_bytes();
    let checksum = crc32fast::hash(input).to_le_bytes();
    let as_frames = [HEADER, input].concat();
    let as_entry = [HEADER, &length, &checksum, input].concat();

    for file in [as_frames, as_entry] {
        for entry in recording::read(&file[..]).unwrap() {
            let Entry::Decision(_, recorded) = entry else { continue };
            let policy = &POLICIES[recorded.hook()];
            let (again, _) = policy.ask_again(&recorded, "pass-through");
            assert!(!recorded.situation().is_empty() && !recorded.answer().is_empty());
            if !is_out_of_range(&recorded) {
                assert_eq!(recorded.disagreement(&recorded), None);
            }
            recorded.disagreement(&again);
        }
    }
}

/// A host records an admission only once it is clamped. Any other may have a NaN, which does not equal itself.
fn is_out_of_range(recorded: &Exchange) -> bool {
    let Exchange::Admission(_, Some(decision)) = recorded else { return false };
    *decision != decision.clone().clamped()
}
