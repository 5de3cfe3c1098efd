//! gRPC's framing: a compressed flag, a length, and a message.

use std::io::Read;

use bytes::{BufMut, Bytes};
use flate2::bufread::MultiGzDecoder;
use http::HeaderMap;

const PREFIX_BYTES: usize = 5;
const UNCOMPRESSED: u8 = 0;
const COMPRESSED: u8 = 1;

/// The start of a body, split after its first message.
#[derive(Clone)]
pub(crate) struct Unframed {
    /// The first message, inflated and without its prefix.
    pub(crate) message: Bytes,
    /// The bytes that follow that message, as they came.
    pub(crate) rest: Bytes,
}

/// Why a message was passed on without being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unread {
    Malformed,
    /// The message is larger than the limit, or than the room left in a budget.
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

/// Returns the length of the first message with its prefix, once the prefix is there.
pub(super) fn framed_length(bytes: &[u8]) -> Option<usize> {
    let [_flag, length @ ..] = *bytes.first_chunk::<PREFIX_BYTES>()?;
    let message_length = u32::from_be_bytes(length) as usize;
    Some(message_length.saturating_add(PREFIX_BYTES))
}

/// Takes the first message from the start of a body. It may inflate to at most `limit` bytes.
pub(super) fn unframe(body: &Bytes, headers: &HeaderMap, limit: usize) -> Result<Unframed, Unread> {
    let length = framed_length(body).ok_or(Unread::Malformed)?;
    if length > body.len() {
        return Err(Unread::TooLarge);
    }

    let as_sent = body.slice(PREFIX_BYTES..length);
    let message = match body[0] {
        UNCOMPRESSED => as_sent,
        COMPRESSED if is_gzip(headers) => inflate(&as_sent, limit)?,
        COMPRESSED => return Err(Unread::UnknownEncoding),
        _ => return Err(Unread::Malformed),
    };
    Ok(Unframed { message, rest: body.slice(length..) })
}

fn is_gzip(headers: &HeaderMap) -> bool {
    headers.get("grpc-encoding").is_some_and(|encoding| encoding == "gzip")
}

fn inflate(gzip: &[u8], limit: usize) -> Result<Bytes, Unread> {
    let mut message = Vec::new();
    let mut decoder = MultiGzDecoder::new(gzip).take(limit as u64 + 1);
    decoder.read_to_end(&mut message).map_err(|_| Unread::Malformed)?;
    if message.len() > limit {
        return Err(Unread::TooLarge);
    }
    Ok(message.into())
}

/// Frames the message that `write` appends, and puts `rest` after it.
///
/// The message is not compressed. Each message has its own flag, whatever the call's encoding is.
pub(super) fn frame(capacity: usize, write: impl FnOnce(&mut Vec<u8>), rest: &[u8]) -> Bytes {
    let mut body = Vec::with_capacity(PREFIX_BYTES + capacity + rest.len());
    append_framed(&mut body, write);
    body.extend_from_slice(rest);
    body.into()
}

/// Appends gRPC's prefix, and then the message that `write` appends.
pub(super) fn append_framed(body: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    body.put_u8(UNCOMPRESSED);
    body.put_u32(0);
    let start = body.len();
    write(body);

    let length = (body.len() - start) as u32;
    body[start - size_of::<u32>()..start].copy_from_slice(&length.to_be_bytes());
}
