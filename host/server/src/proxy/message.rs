//! gRPC's framing: a compressed flag, a length, and a message.

use std::io::Read;

use bytes::{BufMut, Bytes};
use flate2::bufread::MultiGzDecoder;
use http::HeaderMap;

/// The largest poll response that is read, before or after inflating. Temporal takes requests of half this.
pub(crate) const MAX_RESPONSE_BYTES: usize = 8 << 20;
/// Likewise for a request, which may come from anybody.
pub(crate) const MAX_REQUEST_BYTES: usize = 256 << 10;
const PREFIX_BYTES: usize = 5;

/// Why a message was passed on without being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unread {
    Malformed,
    /// For the limit, or for the room left in a budget.
    TooLarge,
    UnknownEncoding,
}

impl Unread {
    pub(crate) const ALL: [Self; 3] = [Self::Malformed, Self::TooLarge, Self::UnknownEncoding];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::TooLarge => "too_large",
            Self::UnknownEncoding => "unknown_encoding",
        }
    }
}

/// The length of the first message with its prefix, once the prefix is there.
pub(crate) fn framed_length(bytes: &[u8]) -> Option<usize> {
    let [_, length @ ..] = *bytes.first_chunk::<PREFIX_BYTES>()?;
    Some((u32::from_be_bytes(length) as usize).saturating_add(PREFIX_BYTES))
}

/// Splits the start of a body into its first message, inflated, and what follows that.
pub(crate) fn unframe(body: &Bytes, headers: &HeaderMap, limit: usize) -> Result<(Bytes, Bytes), Unread> {
    let length = framed_length(body).ok_or(Unread::Malformed)?;
    if length > body.len() {
        return Err(Unread::TooLarge);
    }
    let (message, rest) = (body.slice(PREFIX_BYTES..length), body.slice(length..));
    match body[0] {
        0 => Ok((message, rest)),
        1 if headers.get("grpc-encoding").is_some_and(|encoding| encoding == "gzip") => {
            Ok((inflate(&message, limit)?, rest))
        }
        1 => Err(Unread::UnknownEncoding),
        _ => Err(Unread::Malformed),
    }
}

fn inflate(gzip: &[u8], limit: usize) -> Result<Bytes, Unread> {
    let mut message = Vec::new();
    MultiGzDecoder::new(gzip)
        .take(limit as u64 + 1)
        .read_to_end(&mut message)
        .map_err(|_| Unread::Malformed)?;
    if message.len() > limit { Err(Unread::TooLarge) } else { Ok(message.into()) }
}

/// Frames the message that `write` appends, uncompressed: the flag is per message, whatever the call's encoding.
pub(crate) fn frame(capacity: usize, write: impl FnOnce(&mut Vec<u8>), rest: &[u8]) -> Bytes {
    let mut body = Vec::with_capacity(PREFIX_BYTES + capacity + rest.len());
    body.put_bytes(0, PREFIX_BYTES);
    write(&mut body);
    let length = (body.len() - PREFIX_BYTES) as u32;
    body[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    body.extend_from_slice(rest);
    body.into()
}
