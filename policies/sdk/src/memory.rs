//! Converts a policy's own types to and from the bytes that the host keeps.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A type that the host can keep for a policy between calls. Empty memory reads as the default.
///
/// It is stored with [postcard], in which a `u32` takes up to 5 bytes and a `u64` up to 10. A value
/// that outgrows its room is a fault.
pub trait Memory: Serialize + DeserializeOwned + Default {}

impl<T: Serialize + DeserializeOwned + Default> Memory for T {}

/// Reads a value, or the default from empty memory. Bytes that are not a `T` give the default too, and set `discarded`.
pub(crate) fn decode<T: Memory>(bytes: Option<&[u8]>, discarded: &mut bool) -> T {
    match bytes.map(postcard::from_bytes) {
        Some(Ok(value)) => value,
        None => T::default(),
        Some(Err(_)) => {
            *discarded = true;
            T::default()
        }
    }
}

/// Writes a value into `room`, and returns the part that it used. Panics if it does not fit.
pub(crate) fn encode<'a, T: Memory>(value: &T, room: &'a mut [u8]) -> &'a [u8] {
    let limit = room.len();
    match postcard::to_slice(value, room) {
        Ok(used) => used,
        Err(_) => panic!("`{}` does not fit in its {limit} bytes of memory", type_name::<T>()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn undecodable_memory_is_empty_and_reported() {
        let mut discarded = false;
        assert!(!decode::<bool>(None, &mut discarded) && !discarded);
        assert!(decode::<bool>(Some(&[1]), &mut discarded) && !discarded);
        assert!(!decode::<bool>(Some(&[7]), &mut discarded) && discarded);
    }

    #[test]
    #[should_panic(expected = "`[u64; 4]` does not fit in its 32 bytes")]
    fn outgrown_memory_names_the_type() {
        encode(&[u64::MAX; 4], &mut [0; 32]);
    }
}
