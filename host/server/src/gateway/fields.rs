//! Walks a protobuf message's fields without decoding them.

use prost::encoding::{self, WireType};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Malformed;

pub(super) struct Field<'a> {
    pub(super) number: u32,
    pub(super) value: Value<'a>,
    /// With its key.
    pub(super) raw: &'a [u8],
}

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    Fixed,
}

impl<'a> Value<'a> {
    pub(super) fn bytes(self) -> Result<&'a [u8], Malformed> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Malformed) }
    }

    pub(super) fn varint(self) -> Result<u64, Malformed> {
        if let Self::Varint(number) = self { Ok(number) } else { Err(Malformed) }
    }
}

/// The top-level fields of a message. It ends at the first error.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = Result<Field<'a>, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        let start = Some(std::mem::take(&mut self.0)).filter(|bytes| !bytes.is_empty())?;
        let mut rest = start;
        let (number, value) = match read_field(&mut rest) {
            Some(field) => field,
            None => return Some(Err(Malformed)),
        };
        self.0 = rest;
        Some(Ok(Field { number, value, raw: &start[..start.len() - rest.len()] }))
    }
}

fn read_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Value<'a>)> {
    let (number, wire_type) = encoding::decode_key(rest).ok()?;
    let value = match wire_type {
        WireType::Varint => Value::Varint(encoding::decode_varint(rest).ok()?),
        WireType::LengthDelimited => {
            let length: usize = encoding::decode_varint(rest).ok()?.try_into().ok()?;
            Value::Bytes(rest.split_off(..length)?)
        }
        WireType::SixtyFourBit => rest.split_off(..8).map(|_| Value::Fixed)?,
        WireType::ThirtyTwoBit => rest.split_off(..4).map(|_| Value::Fixed)?,
        // proto3 has no groups.
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((number, value))
}
