//! Walks a protobuf message's fields without decoding them.

use prost::encoding::{self, WireType};

/// The bytes are no protobuf message, or a field has another wire type than was expected.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

pub(crate) struct Field<'a> {
    pub(crate) number: u32,
    pub(crate) value: Value<'a>,
    /// The field's bytes as they are in the message, with its key.
    pub(crate) raw: &'a [u8],
}

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    Fixed,
}

impl<'a> Value<'a> {
    pub(crate) fn bytes(self) -> Result<&'a [u8], Malformed> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            _ => Err(Malformed),
        }
    }

    pub(crate) fn varint(self) -> Result<u64, Malformed> {
        match self {
            Self::Varint(number) => Ok(number),
            _ => Err(Malformed),
        }
    }
}

/// Iterates over the top-level fields of a message. It ends at the first error.
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = Result<Field<'a>, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let Some(field) = read_field(self.0) else {
            self.0 = &[];
            return Some(Err(Malformed));
        };
        self.0 = &self.0[field.raw.len()..];
        Some(Ok(field))
    }
}

/// Reads the field that `bytes` begin with.
fn read_field(bytes: &[u8]) -> Option<Field<'_>> {
    let mut rest = bytes;
    let (number, wire_type) = encoding::decode_key(&mut rest).ok()?;
    let value = match wire_type {
        WireType::Varint => Value::Varint(encoding::decode_varint(&mut rest).ok()?),
        WireType::LengthDelimited => {
            let length: usize = encoding::decode_varint(&mut rest).ok()?.try_into().ok()?;
            Value::Bytes(rest.split_off(..length)?)
        }
        WireType::SixtyFourBit => rest.split_off(..8).map(|_| Value::Fixed)?,
        WireType::ThirtyTwoBit => rest.split_off(..4).map(|_| Value::Fixed)?,
        // proto3 has no groups.
        WireType::StartGroup | WireType::EndGroup => return None,
    };

    let raw = &bytes[..bytes.len() - rest.len()];
    Some(Field { number, value, raw })
}

/// Returns the last field with this number, which is the one that counts.
pub(crate) fn last_field(message: &[u8], number: u32) -> Result<Option<Value<'_>>, Malformed> {
    let mut last = None;
    for field in Fields(message) {
        let field = field?;
        if field.number == number {
            last = Some(field.value);
        }
    }
    Ok(last)
}

/// Returns the bytes of a field, which are empty if it is absent.
pub(crate) fn bytes_field(message: &[u8], number: u32) -> Result<&[u8], Malformed> {
    last_field(message, number)?.map_or(Ok(&[]), Value::bytes)
}

/// Returns the text of a field, which is empty if it is absent.
pub(crate) fn text_field(message: &[u8], number: u32) -> Result<&str, Malformed> {
    str::from_utf8(bytes_field(message, number)?).map_err(|_| Malformed)
}

/// Returns whether a field is there and true.
pub(crate) fn flag_field(message: &[u8], number: u32) -> Result<bool, Malformed> {
    Ok(last_field(message, number)?.map_or(Ok(0), Value::varint)? != 0)
}

/// Appends a message without the fields that have these numbers.
pub(crate) fn write_without(message: &[u8], numbers: &[u32], out: &mut Vec<u8>) {
    for field in Fields(message).flatten().filter(|field| !numbers.contains(&field.number)) {
        out.extend_from_slice(field.raw);
    }
}
