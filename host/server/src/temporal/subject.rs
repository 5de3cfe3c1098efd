//! Finds what a request is about while its bytes pass by, in any pieces, and keeps none of the rest.
//!
//! A task's result comes before its namespace in the message, and may be megabytes long.

use std::cell::Cell;

use flate2::{Decompress, FlushDecompress, Status};
use smallvec::SmallVec;

use super::catalog::{Rpc, Waits};

/// This is Temporal's own limit on a request. Temporal inflates as much for any caller.
const MAX_INFLATED_BYTES: u64 = 4 << 20;
/// Each command of a workflow task is a field, and Temporal allows a few thousand of those.
const MAX_FIELDS: u32 = 20_000;
/// A task's token holds several names, of which each may have 1,000 bytes.
const MAX_KEPT_BYTES: u64 = 8 << 10;
/// gRPC's prefix is a flag that says whether the message is compressed, and the message's length.
const PREFIX_BYTES: usize = 5;
const GZIP_HEADER_BYTES: usize = 10;
const GZIP_TRAILER_BYTES: u64 = 8;
/// A gzip header starts so if it has no optional parts, which no gRPC library writes.
const PLAIN_GZIP: [u8; 4] = [0x1f, 0x8b, 8, 0];
/// Input is inflated in steps of this size, so that little is inflated beyond the fields that are wanted.
const INFLATE_STEP_BYTES: usize = 256;

thread_local! {
    /// An inflater takes over 40 KiB, so each thread keeps one for the next request.
    static SPARE_INFLATER: Cell<Option<Decompress>> = const { Cell::new(None) };
}

/// What a request is about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Subject {
    /// The namespace, once all of its name has been read. A name of usual length needs no allocation.
    pub(crate) namespace: Option<SmallVec<[u8; 64]>>,
    /// Whether the field of [`Waits::IfSet`] is set.
    pub(crate) asks_to_wait: bool,
    /// Whether the message was read to its end. If it was not, a later field may have named another namespace.
    pub(crate) is_whole: bool,
}

/// Reads the first message of a request's body.
pub(crate) struct SubjectReader {
    scanner: Scanner,
    /// The prefix, and then the gzip header if there is one.
    head: SmallVec<[u8; 16]>,
    bytes_read: u64,
    inflater: Option<Decompress>,
    is_finished: bool,
}

/// The message is malformed, past a bound, or compressed with something other than gzip.
struct Unreadable;

enum Progress {
    NeedsMore,
    /// The wanted fields have been read, and the rest is not worth inflating.
    Enough,
    Ended,
}

impl SubjectReader {
    pub(crate) fn new(rpc: &Rpc) -> Self {
        Self::with(Scanner::new(rpc.namespace_field, rpc.waits, &[]))
    }

    /// Makes a reader that only keeps the fields with these numbers, and is finished once it has them all.
    pub(crate) fn keeping(fields: &'static [u32]) -> Self {
        Self::with(Scanner::new(None, Waits::Never, fields))
    }

    /// Returns a field that is kept. It is empty if it has not come.
    pub(crate) fn kept(&self, field: u32) -> &[u8] {
        let kept = self.scanner.kept.iter().find(|kept| kept.field == field);
        kept.map_or(&[], |kept| &kept.bytes)
    }

    fn with(scanner: Scanner) -> Self {
        Self { scanner, head: SmallVec::new(), bytes_read: 0, inflater: None, is_finished: false }
    }

    /// Whether more bytes would change nothing.
    pub(crate) fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Returns what has been found so far.
    pub(crate) fn subject(&self) -> &Subject {
        &self.scanner.subject
    }

    /// Reads the body's next bytes. A compressed message is read to its end only if its namespace is not known.
    pub(crate) fn read(&mut self, bytes: &[u8], is_known: impl Fn(&[u8]) -> bool) {
        if self.is_finished {
            return;
        }
        match self.advance(bytes, is_known) {
            Ok(Progress::NeedsMore) => return,
            Ok(Progress::Ended) => self.scanner.end(),
            Ok(Progress::Enough) | Err(Unreadable) => {}
        }
        self.is_finished = true;
        if let Some(inflater) = self.inflater.take() {
            SPARE_INFLATER.set(Some(inflater));
        }
    }

    fn advance(
        &mut self,
        mut bytes: &[u8],
        is_known: impl Fn(&[u8]) -> bool,
    ) -> Result<Progress, Unreadable> {
        self.fill_head(&mut bytes, PREFIX_BYTES);
        let Some(&[flag, length @ ..]) = self.head.first_chunk::<PREFIX_BYTES>() else {
            return Ok(Progress::NeedsMore);
        };
        let length = u64::from(u32::from_be_bytes(length));
        let mut bytes = take_up_to(&mut bytes, length - self.bytes_read);
        self.bytes_read += bytes.len() as u64;

        match flag {
            0 => {
                self.scanner.scan(bytes)?;
                Ok(if self.bytes_read == length {
                    Progress::Ended
                } else if self.scanner.has_kept_all() {
                    Progress::Enough
                } else {
                    Progress::NeedsMore
                })
            }
            1 => {
                self.fill_head(&mut bytes, PREFIX_BYTES + GZIP_HEADER_BYTES);
                self.inflate(bytes, length, is_known)
            }
            _ => Err(Unreadable),
        }
    }

    fn fill_head(&mut self, bytes: &mut &[u8], up_to: usize) {
        let missing = up_to.saturating_sub(self.head.len());
        self.head.extend_from_slice(take_up_to(bytes, missing as u64));
    }

    fn inflate(
        &mut self,
        bytes: &[u8],
        message_length: u64,
        is_known: impl Fn(&[u8]) -> bool,
    ) -> Result<Progress, Unreadable> {
        for step in bytes.chunks(INFLATE_STEP_BYTES) {
            if !self.head[PREFIX_BYTES..].starts_with(&PLAIN_GZIP) {
                return Err(Unreadable);
            }
            if self.scanner.has_kept_all() || self.scanner.namespace_if_complete().is_some_and(&is_known) {
                return Ok(Progress::Enough);
            }

            let inflater = self.inflater.get_or_insert_with(fresh_inflater);
            if inflate_step(inflater, step, &mut self.scanner)? == Status::StreamEnd {
                // Anything more would be a second gzip member, which could name another namespace.
                let member_length = GZIP_HEADER_BYTES as u64 + inflater.total_in() + GZIP_TRAILER_BYTES;
                return if member_length == message_length { Ok(Progress::Ended) } else { Err(Unreadable) };
            }
        }
        if self.bytes_read == message_length { Err(Unreadable) } else { Ok(Progress::NeedsMore) }
    }
}

fn fresh_inflater() -> Decompress {
    let Some(mut inflater) = SPARE_INFLATER.take() else { return Decompress::new(false) };
    inflater.reset(false);
    inflater
}

/// Gives the scanner all that `input` inflates to.
fn inflate_step(
    inflater: &mut Decompress,
    mut input: &[u8],
    scanner: &mut Scanner,
) -> Result<Status, Unreadable> {
    let mut output = [0; 2048];
    loop {
        let read_before = inflater.total_in();
        let written_before = inflater.total_out();
        let status =
            inflater.decompress(input, &mut output, FlushDecompress::None).map_err(|_| Unreadable)?;
        let read = (inflater.total_in() - read_before) as usize;
        let written = (inflater.total_out() - written_before) as usize;
        if inflater.total_out() > MAX_INFLATED_BYTES {
            return Err(Unreadable);
        }

        scanner.scan(&output[..written])?;
        input = &input[read..];
        if status == Status::StreamEnd || read + written == 0 {
            return Ok(status);
        }
    }
}

fn take_up_to<'a>(bytes: &mut &'a [u8], count: u64) -> &'a [u8] {
    let (taken, rest) = bytes.split_at(count.min(bytes.len() as u64) as usize);
    *bytes = rest;
    taken
}

/// Walks a message's top-level fields. As in protobuf, the last of a repeated field counts.
struct Scanner {
    namespace_field: Option<u32>,
    waits: Waits,
    expected: Expected,
    /// The varint that is being read, and how many of its bits have come.
    varint: u64,
    varint_bits: u32,
    fields: u32,
    name: SmallVec<[u8; 64]>,
    subject: Subject,
    fields_to_keep: &'static [u32],
    /// The fields to keep that have begun, with the newest last.
    kept: Vec<KeptField>,
}

struct KeptField {
    field: u32,
    bytes: Vec<u8>,
}

/// What the next bytes of a message are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expected {
    Key,
    Number { field: u32 },
    Length { field: u32 },
    Name { left: u64 },
    Kept { left: u64 },
    Skipped { left: u64 },
}

impl Scanner {
    fn new(namespace_field: Option<u32>, waits: Waits, fields_to_keep: &'static [u32]) -> Self {
        Self {
            namespace_field,
            waits,
            fields_to_keep,
            kept: Vec::new(),
            expected: Expected::Key,
            varint: 0,
            varint_bits: 0,
            fields: 0,
            name: SmallVec::new(),
            subject: Subject::default(),
        }
    }

    fn has_kept_all(&self) -> bool {
        let is_keeping = matches!(self.expected, Expected::Kept { .. });
        !self.kept.is_empty() && self.kept.len() == self.fields_to_keep.len() && !is_keeping
    }

    /// Returns the namespace, once no other field is looked for.
    fn namespace_if_complete(&self) -> Option<&[u8]> {
        let may_yet_wait = matches!(self.waits, Waits::IfSet(_)) && !self.subject.asks_to_wait;
        self.subject.namespace.as_deref().filter(|_| !may_yet_wait)
    }

    fn end(&mut self) {
        self.subject.is_whole = self.expected == Expected::Key && self.varint_bits == 0;
        if self.subject.is_whole {
            self.subject.namespace.get_or_insert_default();
        }
    }

    fn scan(&mut self, mut bytes: &[u8]) -> Result<(), Unreadable> {
        while !bytes.is_empty() {
            self.expected = match self.expected {
                Expected::Skipped { left } => skip(left - take_up_to(&mut bytes, left).len() as u64),
                Expected::Name { left } => {
                    let part = take_up_to(&mut bytes, left);
                    self.name.extend_from_slice(part);
                    self.expect_name(left - part.len() as u64)
                }
                Expected::Kept { left } => {
                    let part = take_up_to(&mut bytes, left);
                    self.kept.last_mut().ok_or(Unreadable)?.bytes.extend_from_slice(part);
                    keep(left - part.len() as u64)
                }
                Expected::Key => {
                    let Some(key) = self.read_varint(&mut bytes)? else { break };
                    self.after_key(key)?
                }
                Expected::Number { field } => {
                    let Some(number) = self.read_varint(&mut bytes)? else { break };
                    self.note_wait(field, number);
                    Expected::Key
                }
                Expected::Length { field } => {
                    let Some(length) = self.read_varint(&mut bytes)? else { break };
                    self.after_length(field, length)?
                }
            };
        }
        Ok(())
    }

    /// Returns `None` if the bytes end before the varint does.
    fn read_varint(&mut self, bytes: &mut &[u8]) -> Result<Option<u64>, Unreadable> {
        while let Some(&byte) = bytes.split_off_first() {
            self.varint |= u64::from(byte & 0x7f).checked_shl(self.varint_bits).ok_or(Unreadable)?;
            self.varint_bits += 7;
            if byte < 0x80 {
                self.varint_bits = 0;
                return Ok(Some(std::mem::take(&mut self.varint)));
            }
        }
        Ok(None)
    }

    fn after_key(&mut self, key: u64) -> Result<Expected, Unreadable> {
        self.fields += 1;
        if self.fields > MAX_FIELDS {
            return Err(Unreadable);
        }
        let field = u32::try_from(key >> 3).map_err(|_| Unreadable)?;
        let wire_type = key & 7;
        match wire_type {
            0 => Ok(Expected::Number { field }),
            1 => Ok(skip(8)),
            2 => Ok(Expected::Length { field }),
            5 => Ok(skip(4)),
            _ => Err(Unreadable),
        }
    }

    fn after_length(&mut self, field: u32, length: u64) -> Result<Expected, Unreadable> {
        self.note_wait(field, length);
        if self.fields_to_keep.contains(&field) {
            self.kept.retain(|kept| kept.field != field);
            self.kept.push(KeptField { field, bytes: Vec::new() });
            return if length <= MAX_KEPT_BYTES { Ok(keep(length)) } else { Err(Unreadable) };
        }
        if Some(field) != self.namespace_field {
            return Ok(skip(length));
        }
        if length > evenkeel_fleet::MAX_NAME_BYTES as u64 {
            return Err(Unreadable);
        }
        Ok(self.expect_name(length))
    }

    fn expect_name(&mut self, left: u64) -> Expected {
        if left > 0 {
            return Expected::Name { left };
        }
        self.subject.namespace = Some(std::mem::take(&mut self.name));
        Expected::Key
    }

    fn note_wait(&mut self, field: u32, number_or_length: u64) {
        if self.waits == Waits::IfSet(field) {
            self.subject.asks_to_wait = number_or_length != 0;
        }
    }
}

fn keep(left: u64) -> Expected {
    if left == 0 { Expected::Key } else { Expected::Kept { left } }
}

fn skip(left: u64) -> Expected {
    if left == 0 { Expected::Key } else { Expected::Skipped { left } }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use evenkeel_testbed::{WORKFLOW_SERVICE, frame};
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    const START: &str = "StartWorkflowExecution";
    const COMPLETE: &str = "RespondActivityTaskCompleted";

    fn field(number: u32, value: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        prost::encoding::bytes::encode(number, &value.to_vec(), &mut bytes);
        bytes
    }

    fn gzip(message: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(message).unwrap();
        encoder.finish().unwrap()
    }

    fn noise(rng: &mut fastrand::Rng, length: usize) -> Vec<u8> {
        (0..length).map(|_| rng.u8(..16)).collect()
    }

    fn read(method: &str, body: &[u8], piece_bytes: usize, is_known: bool) -> Subject {
        let mut reader = SubjectReader::new(Rpc::of(&format!("{WORKFLOW_SERVICE}{method}")).unwrap());
        for piece in body.chunks(piece_bytes) {
            reader.read(piece, |_| is_known);
        }
        reader.subject().clone()
    }

    fn whole(namespace: &[u8]) -> Subject {
        Subject { namespace: Some(namespace.into()), asks_to_wait: false, is_whole: true }
    }

    #[test]
    fn the_last_namespace_is_found_after_any_payload_in_any_pieces() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let name_length = rng.usize(..200);
            let name = noise(&mut rng, name_length);
            let payload_length = rng.usize(..50_000);
            let payload = field(2, &noise(&mut rng, payload_length));
            let numbers = vec![0x38, 0xff, 0x01, 0x45, 1, 2, 3, 4, 0x49, 1, 2, 3, 4, 5, 6, 7, 8];
            let message = [field(4, b"decoy"), payload, numbers, field(4, &name), field(8, b"")].concat();

            for body in [frame(false, &message), frame(true, &gzip(&message))] {
                let piece_bytes = 1 << rng.usize(..17);
                assert_eq!(read(COMPLETE, &body, piece_bytes, false), whole(&name), "seed {seed}");
            }
        }
    }

    #[test]
    fn inflating_stops_at_a_namespace_that_is_known() {
        let payload = noise(&mut fastrand::Rng::with_seed(1), 10_000);
        let body = frame(true, &gzip(&[field(1, b"shop"), field(5, &payload)].concat()));
        assert_eq!(read(START, &body, 4096, true), Subject { is_whole: false, ..whole(b"shop") });
        assert_eq!(read(START, &body, 4096, false), whole(b"shop"));
    }

    #[test]
    fn what_is_malformed_or_past_a_bound_is_never_whole() {
        let shop = field(1, b"shop");
        let too_large = [shop.clone(), field(2, &vec![0; MAX_INFLATED_BYTES as usize])].concat();
        for (case, body) in [
            ("cut short", frame(false, &shop[..4])),
            ("endless varint", frame(false, &[0xff; 20])),
            ("long name", frame(false, &field(1, &[b'n'; 1001]))),
            ("many fields", frame(false, &[0x10, 0].repeat(MAX_FIELDS as usize + 1))),
            ("not gzip", frame(true, b"neither is this gzip")),
            ("two members", frame(true, &[gzip(&shop), gzip(&shop)].concat())),
            ("too large", frame(true, &gzip(&too_large))),
        ] {
            assert!(!read(START, &body, 1000, false).is_whole, "{case}");
        }
        assert_eq!(read(START, &frame(true, &gzip(&shop)), 1000, false), whole(b"shop"));
        assert_eq!(read(START, &frame(false, &[]), 1000, false), whole(b""));
    }
}
