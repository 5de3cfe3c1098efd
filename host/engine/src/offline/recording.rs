//! Live decisions in a file, to replay elsewhere.
//!
//! After the line `evenkeel recording` and a format byte come frames: a length and a CRC-32, both little-endian,
//! then an [`Entry`] in postcard.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::live::{Inlet, LiveHook, Outlet, Routes, Running};
use crate::{Budgets, Error, Exchange, Hook, MAX_COMPONENT_BYTES};

const MAGIC: &[u8] = b"evenkeel recording\n";
/// It covers the layout of [`Entry`], and so of the questions and answers in it.
const FORMAT: u8 = 1;
const MAX_FRAME_BYTES: u64 = MAX_COMPONENT_BYTES as u64 + (1 << 20);
const FLUSH_EVERY: Duration = Duration::from_millis(100);

/// One frame of a recording.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Entry {
    /// It comes before the first decision of this version.
    Version(RecordedVersion),
    /// With the number of the version that made it.
    Decision(u64, Exchange),
    /// The recording is whole.
    End {
        /// Decisions that came while the recorder's buffer was full.
        dropped: u64,
    },
}

/// All that it takes to run a version again.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecordedVersion {
    /// The hook that it served.
    pub hook: Hook,
    /// Its number there.
    pub number: u64,
    /// The policy's name for itself.
    pub name: String,
    /// The name of the shape of its memory.
    pub memory_layout: String,
    /// In JSON.
    pub settings: String,
    /// What one call may use.
    pub budgets: Budgets,
    /// The Wasm component.
    pub component: Vec<u8>,
}

/// Takes a copy of each decision of a hook until it is dropped. It never makes a decision wait.
pub struct Recorder {
    hook: Arc<LiveHook>,
    decisions: Inlet<(Arc<Running>, Exchange)>,
}

impl Recorder {
    pub(crate) fn attach(hook: Arc<LiveHook>) -> Result<Self, Error> {
        if hook.routes.load().recorder.is_some() {
            return Err(Error::Conflict("this hook is being recorded already; wait for that to end".into()));
        }
        let (outlet, decisions) = Outlet::new();
        hook.routes.rcu(|routes| Routes { recorder: Some(outlet.clone()), ..Routes::clone(routes) });
        Ok(Self { hook, decisions })
    }

    /// Writes a whole recording of this length. It flushes often, so that a reader who has gone ends it.
    pub fn write(self, out: &mut impl Write, length: Duration) -> io::Result<()> {
        out.write_all(&[MAGIC, &[FORMAT]].concat())?;
        let (began, mut flushed, mut known) = (Instant::now(), Instant::now(), HashSet::new());
        while let Some(left) = length.checked_sub(began.elapsed()) {
            if let Some((running, exchange)) = self.decisions.next(left.min(FLUSH_EVERY)) {
                write_decision(out, &mut known, &running, exchange)?;
            }
            if flushed.elapsed() >= FLUSH_EVERY {
                flushed = out.flush().map(|()| Instant::now())?;
            }
        }
        // What is in the buffer now, and not what keeps coming.
        let rest: Vec<_> =
            std::iter::from_fn(|| self.decisions.next(Duration::ZERO)).take(self.decisions.len()).collect();
        let dropped = self.decisions.dropped();
        rest.into_iter()
            .try_for_each(|(running, exchange)| write_decision(out, &mut known, &running, exchange))?;
        write_frame(out, &Entry::End { dropped }).and_then(|()| out.flush())
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.hook.routes.rcu(|routes| Routes { recorder: None, ..Routes::clone(routes) });
    }
}

fn write_decision(
    out: &mut impl Write,
    known: &mut HashSet<u64>,
    Running { policy, version, .. }: &Running,
    exchange: Exchange,
) -> io::Result<()> {
    if known.insert(version.number) {
        let (name, settings, component) =
            (version.name.clone(), version.settings.to_string(), policy.program.component.to_vec());
        write_frame(
            out,
            &Entry::Version(RecordedVersion {
                hook: policy.hook,
                number: version.number,
                memory_layout: policy.description.memory_layout.clone(),
                name,
                settings,
                budgets: version.budgets,
                component,
            }),
        )?;
    }
    write_frame(out, &Entry::Decision(version.number, exchange))
}

fn write_frame(out: &mut impl Write, entry: &Entry) -> io::Result<()> {
    let bytes = postcard::to_allocvec(entry).map_err(|error| io::Error::other(error.to_string()))?;
    [&(bytes.len() as u32).to_le_bytes()[..], &crc32fast::hash(&bytes).to_le_bytes(), &bytes]
        .into_iter()
        .try_for_each(|part| out.write_all(part))
}

/// Reads a recording up to its end, or up to any damage. It was whole if the last entry is [`Entry::End`].
pub fn read(mut input: impl Read) -> Result<impl Iterator<Item = Entry>, String> {
    let mut header = [0; MAGIC.len() + 1];
    match input.read_exact(&mut header).map(|()| header.strip_prefix(MAGIC)) {
        Ok(Some([FORMAT])) => Ok(std::iter::from_fn(move || read_frame(&mut input)).fuse()),
        Ok(Some([newer])) if *newer > FORMAT => Err(format!(
            "the recording is in format {newer}, and this release reads up to {FORMAT}; upgrade Evenkeel"
        )),
        _ => Err("it is not a recording; give the file that `evenkeel record` wrote, byte for byte".into()),
    }
}

fn read_frame(input: &mut impl Read) -> Option<Entry> {
    let (mut head, mut bytes) = ([[0; 4]; 2], Vec::new());
    input.read_exact(head.as_flattened_mut()).ok()?;
    let [length, checksum] = head.map(u32::from_le_bytes);
    input.take(MAX_FRAME_BYTES.min(length.into())).read_to_end(&mut bytes).ok()?;
    (crc32fast::hash(&bytes) == checksum).then(|| postcard::from_bytes(&bytes).ok())?
}
