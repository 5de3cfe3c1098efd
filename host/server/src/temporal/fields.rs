//! Walks a protobuf message's fields without decoding them.

use prost::encoding::{self, WireType};

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

pub(crate) struct Field<'a> {
    pub(crate) number: u32,
    pub(crate) value: Value<'a>,
    /// With its key.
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
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Malformed) }
    }

    pub(crate) fn varint(self) -> Result<u64, Malformed> {
        if let Self::Varint(number) = self { Ok(number) } else { Err(Malformed) }
    }
}

/// The top-level fields of a message. It ends at the first error.
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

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
