//! Standalone activities, in memory, with no clock and no runtime.
//!
//! The matcher carries only a [`Token`]. A token whose attempt is over is obsolete and is dropped there.

mod options;
mod run;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use evenkeel_matcher::{QueueId, TaskKind};
use evenkeel_wire::workflow::activity_info::Status as RunStatus;
use evenkeel_wire::workflow::start_request::{Conflict, Reuse};
use evenkeel_wire::workflow::{AlreadyStarted, StartRequest};
use prost::Message;
use tonic::{Code, Status};
use uuid::Uuid;

use options::Options;
pub(crate) use options::check_queue;
pub(crate) use run::Run;

/// How long an outcome can be fetched, if there is room.
const RETENTION: Duration = Duration::from_secs(3600);

/// Closed runs make room, oldest first. With none left, a start is refused.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    runs: usize,
    bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { runs: 200_000, bytes: 512 << 20 }
    }
}

/// Names one attempt of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token {
    pub(crate) run: Uuid,
    attempt: i32,
}

impl Token {
    /// Tells a token from an embedder's own task in the same matcher.
    const MARK: &[u8] = b"evenkeel/1:";

    pub(crate) fn encode(self) -> Bytes {
        [Self::MARK, self.run.as_bytes(), &self.attempt.to_be_bytes()[..]].concat().into()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Status> {
        let parts = bytes
            .strip_prefix(Self::MARK)
            .and_then(<[u8]>::split_first_chunk)
            .and_then(|(run, attempt)| Some((*run, attempt.try_into().ok()?)));
        let (run, attempt) =
            parts.ok_or_else(|| Status::invalid_argument("the task token is not one of this server's"))?;
        Ok(Self { run: Uuid::from_bytes(run), attempt: i32::from_be_bytes(attempt) })
    }
}

/// An attempt to add to the matcher.
#[derive(Debug)]
pub(crate) struct Attempt {
    pub(crate) queue: QueueId,
    pub(crate) token: Token,
}

#[derive(Debug)]
pub(crate) enum Started {
    /// `replaces` is the run that had the id before.
    New {
        attempt: Attempt,
        replaces: Option<Uuid>,
    },
    Existing(Uuid),
}

#[derive(Default)]
pub(crate) struct Activities {
    runs: HashMap<Uuid, Run>,
    /// By namespace and activity id.
    newest: HashMap<(String, String), Uuid>,
    deadlines: BTreeSet<(SystemTime, Uuid)>,
    closed: BTreeSet<(SystemTime, Uuid)>,
    bytes: usize,
    limits: Limits,
}

impl Activities {
    pub(crate) fn start(
        &mut self,
        now: SystemTime,
        id: Uuid,
        request: StartRequest,
    ) -> Result<Started, Status> {
        let options = Options::of(&request)?;
        let key = (request.namespace.clone(), request.activity_id.clone());
        let replaces = self.newest.get(&key).copied();
        if let Some(earlier) = replaces.and_then(|id| self.runs.get(&id)) {
            let is_repeat =
                !request.request_id.is_empty() && request.request_id == earlier.request.request_id;
            match (earlier.status(), request.id_conflict_policy(), request.id_reuse_policy()) {
                _ if is_repeat => return Ok(Started::Existing(earlier.id)),
                (RunStatus::Running, Conflict::UseExisting, _) => return Ok(Started::Existing(earlier.id)),
                (RunStatus::Running, ..)
                | (_, _, Reuse::RejectDuplicate)
                | (RunStatus::Completed, _, Reuse::AllowDuplicateFailedOnly) => {
                    return Err(already_started(earlier));
                }
                _ => {}
            }
        }

        let run = Run::new(now, id, request, options);
        self.make_room(1, run.size_bytes())?;
        let attempt = attempt(&run);
        self.newest.insert(key, id);
        self.insert(run);
        Ok(Started::New { attempt, replaces })
    }

    /// Forgets the oldest outcomes until this much more fits.
    pub(crate) fn make_room(&mut self, runs: usize, bytes: usize) -> Result<(), Status> {
        while self.runs.len() + runs > self.limits.runs || self.bytes + bytes > self.limits.bytes {
            let full = || {
                Status::resource_exhausted(
                    "too many activities are open; add workers, or wait for some to end",
                )
            };
            self.remove(self.closed.first().ok_or_else(full)?.1);
        }
        Ok(())
    }

    /// Whether a task in the matcher is the token of an attempt that will never start.
    pub(crate) fn is_obsolete(&self, task: &[u8]) -> bool {
        Token::decode(task).is_ok_and(|token| {
            self.runs.get(&token.run).is_none_or(|run| run.token() != token || run.closed_at().is_some())
        })
    }

    /// Undoes a start that the matcher refused.
    pub(crate) fn abandon(&mut self, id: Uuid, replaces: Option<Uuid>) {
        self.remove(id);
        if let Some(Run { request, id, .. }) = replaces.and_then(|id| self.runs.get(&id)) {
            self.newest.entry((request.namespace.clone(), request.activity_id.clone())).or_insert(*id);
        }
    }

    /// The run with this id, or with none, the newest.
    pub(crate) fn find(&self, namespace: &str, activity_id: &str, run_id: &str) -> Result<&Run, Status> {
        let id = match run_id {
            "" => self.newest.get(&(namespace.into(), activity_id.into())).copied(),
            _ => Some(run_id.parse().map_err(|_| Status::invalid_argument("the run id is not a UUID"))?),
        };
        id.and_then(|id| self.runs.get(&id))
            .filter(|run| run.request.namespace == namespace && run.request.activity_id == activity_id)
            .ok_or_else(|| {
                Status::not_found("no such activity; outcomes are kept for an hour, and not across a restart")
            })
    }

    /// The only way to change a run, which keeps the indexes true.
    pub(crate) fn update<T>(
        &mut self,
        id: Uuid,
        change: impl FnOnce(&mut Run) -> Result<T, Status>,
    ) -> Result<T, Status> {
        let mut run = self.take(id).ok_or_else(run::attempt_is_over)?;
        let result = change(&mut run);
        // An outcome is always taken, or a full server could never empty. The next one will displace it.
        let _ = self.make_room(1, run.size_bytes());
        self.insert(run);
        result
    }

    /// Offers a retry again later, as the matcher has no room for it.
    pub(crate) fn postpone(&mut self, now: SystemTime, id: Uuid) {
        if let Some(mut run) = self.take(id) {
            run.postpone(now);
            self.insert(run);
        }
    }

    /// Times out what is due, forgets old outcomes, and returns the retries to add to the matcher.
    pub(crate) fn handle_deadlines(&mut self, now: SystemTime) -> Vec<Attempt> {
        while let Some(&(_, id)) = self.closed.first().filter(|(closed, _)| *closed + RETENTION <= now) {
            self.remove(id);
        }
        let mut retries = Vec::new();
        while let Some(&(_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            retries.extend(
                self.update(id, |run| Ok(run.handle_deadline(now).then(|| attempt(run)))).ok().flatten(),
            );
        }
        retries
    }

    fn insert(&mut self, run: Run) {
        self.deadlines.extend(run.deadline().map(|(deadline, _)| (deadline, run.id)));
        self.closed.extend(run.closed_at().map(|at| (at, run.id)));
        self.bytes += run.size_bytes();
        self.runs.insert(run.id, run);
    }

    fn take(&mut self, id: Uuid) -> Option<Run> {
        let run = self.runs.remove(&id)?;
        run.deadline().map(|(deadline, _)| self.deadlines.remove(&(deadline, id)));
        run.closed_at().map(|at| self.closed.remove(&(at, id)));
        self.bytes -= run.size_bytes();
        Some(run)
    }

    fn remove(&mut self, id: Uuid) {
        if let Some(Run { request, .. }) = self.take(id) {
            let key = (request.namespace, request.activity_id);
            if self.newest.get(&key) == Some(&id) {
                self.newest.remove(&key);
            }
        }
    }
}

fn attempt(run: &Run) -> Attempt {
    Attempt {
        queue: QueueId::new(&run.request.namespace, run.queue_name(), TaskKind::Activity),
        token: run.token(),
    }
}

/// SDKs build their typed error from the detail.
fn already_started(earlier: &Run) -> Status {
    #[derive(Message)]
    struct RpcStatus {
        #[prost(int32, tag = 1)]
        code: i32,
        #[prost(string, tag = 2)]
        message: String,
        #[prost(message, repeated, tag = 3)]
        details: Vec<prost_types::Any>,
    }

    let detail = AlreadyStarted {
        start_request_id: earlier.request.request_id.clone(),
        run_id: earlier.id.to_string(),
    };
    let type_url =
        "type.googleapis.com/temporal.api.errordetails.v1.ActivityExecutionAlreadyStartedFailure".into();
    let status = RpcStatus {
        code: Code::AlreadyExists as i32,
        message: "activity execution already started".into(),
        details: vec![prost_types::Any { type_url, value: detail.encode_to_vec() }],
    };
    Status::with_details(Code::AlreadyExists, &status.message, status.encode_to_vec().into())
}
