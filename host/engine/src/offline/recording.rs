//! Live decisions in a file, to replay elsewhere.
//!
//! After the line `evenkeel recording` and a format byte come frames: a length and a CRC-32, both little-endian,
//! then an [`Entry`] in postcard.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::live::{LiveDecision, LiveHook, LiveVersion, LossyReceiver, Routes, lossy_channel};
use crate::{Budgets, Error, Exchange, Hook, MAX_COMPONENT_BYTES, remedy};

const MAGIC: &[u8] = b"evenkeel recording\n";
/// The format covers the layout of [`Entry`], and so that of the questions and answers in it.
const FORMAT: u8 = 1;
const MAX_FRAME_BYTES: u64 = MAX_COMPONENT_BYTES as u64 + (1 << 20);
const FLUSH_EVERY: Duration = Duration::from_millis(100);

/// One frame of a recording.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Entry {
    /// A version, which comes before its first decision.
    Version(RecordedVersion),
    /// A decision, with the number of the version that made it.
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
    /// The version's number on that hook.
    pub number: u64,
    /// The policy's name for itself.
    pub name: String,
    /// The name of the shape of its memory.
    pub memory_layout: String,
    /// The settings, in JSON.
    pub settings: String,
    /// What one call may use.
    pub budgets: Budgets,
    /// The Wasm component.
    pub component: Vec<u8>,
}

impl RecordedVersion {
    fn of(LiveVersion { policy, version, .. }: &LiveVersion) -> Self {
        Self {
            hook: policy.hook,
            number: version.number,
            name: version.name.clone(),
            memory_layout: policy.description.memory_layout.clone(),
            settings: version.settings.to_string(),
            budgets: version.budgets,
            component: policy.program.component.to_vec(),
        }
    }
}

/// Takes a copy of each decision of a hook until it is dropped. It never makes a decision wait.
pub struct Recorder {
    hook: Arc<LiveHook>,
    decisions: LossyReceiver<LiveDecision>,
}

impl Recorder {
    pub(crate) fn attach(hook: Arc<LiveHook>) -> Result<Self, Error> {
        if hook.routes.load().recorder.is_some() {
            return Err(Error::Conflict("this hook is being recorded already; wait for that to end".into()));
        }
        let (sender, decisions) = lossy_channel();
        hook.routes.rcu(|routes| Routes { recorder: Some(sender.clone()), ..Routes::clone(routes) });
        Ok(Self { hook, decisions })
    }

    /// Writes a whole recording of this length. It flushes often, so that a reader who has gone ends it.
    pub fn write(self, out: &mut impl Write, length: Duration) -> io::Result<()> {
        out.write_all(&[MAGIC, &[FORMAT]].concat())?;
        let mut written_versions = HashSet::new();

        let began = Instant::now();
        let mut last_flush = began;
        while let Some(left) = length.checked_sub(began.elapsed()) {
            if let Some(decision) = self.decisions.next(left.min(FLUSH_EVERY)) {
                write_decision(out, &mut written_versions, decision)?;
            }
            if last_flush.elapsed() >= FLUSH_EVERY {
                out.flush()?;
                last_flush = Instant::now();
            }
        }

        // The recording ends with what is in the buffer now, and not with what keeps coming.
        let at_most = self.decisions.waiting_weight();
        let rest: Vec<_> = std::iter::from_fn(|| self.decisions.next(Duration::ZERO)).take(at_most).collect();
        let dropped = self.decisions.dropped();
        for decision in rest {
            write_decision(out, &mut written_versions, decision)?;
        }
        write_frame(out, &Entry::End { dropped })?;
        out.flush()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.hook.routes.rcu(|routes| Routes { recorder: None, ..Routes::clone(routes) });
    }
}

/// Writes a decision, after its version if this is that version's first.
fn write_decision(
    out: &mut impl Write,
    written_versions: &mut HashSet<u64>,
    decision: LiveDecision,
) -> io::Result<()> {
    let number = decision.made_by.version.number;
    let is_first = written_versions.insert(number);
    if is_first {
        write_frame(out, &Entry::Version(RecordedVersion::of(&decision.made_by)))?;
    }
    write_frame(out, &Entry::Decision(number, decision.exchange))
}

fn write_frame(out: &mut impl Write, entry: &Entry) -> io::Result<()> {
    let bytes = postcard::to_allocvec(entry).map_err(|error| io::Error::other(error.to_string()))?;
    out.write_all(&(bytes.len() as u32).to_le_bytes())?;
    out.write_all(&crc32fast::hash(&bytes).to_le_bytes())?;
    out.write_all(&bytes)
}

/// Reads a recording up to its end, or up to any damage. It was whole if the last entry is [`Entry::End`].
pub fn read(mut input: impl Read) -> Result<impl Iterator<Item = Entry>, String> {
    let mut header = [0; MAGIC.len() + 1];
    match input.read_exact(&mut header).map(|()| header.strip_prefix(MAGIC)) {
        Ok(Some([FORMAT])) => Ok(std::iter::from_fn(move || read_frame(&mut input)).fuse()),
        Ok(Some([newer])) if *newer > FORMAT => Err(format!(
            "the recording is in format {newer}, and this release reads up to {FORMAT}; upgrade Evenkeel"
        )),
        _ => Err(format!("it is not a recording; {}, byte for byte", remedy::NOT_A_RECORDING)),
    }
}

fn read_frame(input: &mut impl Read) -> Option<Entry> {
    let length = read_u32(input)?;
    let checksum = read_u32(input)?;
    let mut bytes = Vec::new();
    input.take(MAX_FRAME_BYTES.min(length.into())).read_to_end(&mut bytes).ok()?;

    if crc32fast::hash(&bytes) != checksum {
        return None;
    }
    postcard::from_bytes(&bytes).ok()
}

fn read_u32(input: &mut impl Read) -> Option<u32> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes).ok()?;
    Some(u32::from_le_bytes(bytes))
}
