//! Builds, reads and edits protobuf messages by field number, for those that Evenkeel's schema lacks.

use prost::encoding::{self, WireType};

/// Encodes a field that holds text, bytes or a message.
pub fn field(number: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    encoding::bytes::encode(number, &value.as_ref().to_vec(), &mut encoded);
    encoded
}

/// Encodes a field that holds a number.
pub fn number_field(number: u32, value: u64) -> Vec<u8> {
    let mut encoded = Vec::new();
    encoding::uint64::encode(number, &value, &mut encoded);
    encoded
}

struct Field<'a> {
    number: u32,
    /// The whole field, with its key.
    raw: &'a [u8],
    /// What the field holds, if that is text, bytes or a message.
    contents: Option<&'a [u8]>,
}

fn fields(mut message: &[u8]) -> impl Iterator<Item = Field<'_>> {
    std::iter::from_fn(move || {
        let start = message;
        let (number, wire_type) = encoding::decode_key(&mut message).ok()?;
        let mut contents = None;
        if wire_type == WireType::LengthDelimited {
            let length = encoding::decode_varint(&mut message).unwrap() as usize;
            contents = message.split_off(..length);
        } else {
            encoding::skip_field(wire_type, number, &mut message, Default::default()).unwrap();
        }
        Some(Field { number, raw: &start[..start.len() - message.len()], contents })
    })
}

/// Returns every text, bytes or message at this path of field numbers.
pub fn find<'a>(message: &'a [u8], path: &[u32]) -> Vec<&'a [u8]> {
    let Some((first, rest)) = path.split_first() else { return vec![message] };
    let found = fields(message).filter(|field| field.number == *first).filter_map(|field| field.contents);
    found.flat_map(|contents| find(contents, rest)).collect()
}

/// Returns the message with `change` applied to everything at this path of field numbers.
pub fn edit(message: &[u8], path: &[u32], change: &impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let Some((first, rest)) = path.split_first() else { return change(message) };
    let edited = fields(message).map(|found| match found.contents {
        Some(contents) if found.number == *first => field(found.number, edit(contents, rest, change)),
        _ => found.raw.to_vec(),
    });
    edited.collect::<Vec<_>>().concat()
}
