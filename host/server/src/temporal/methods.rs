//! Temporal's methods: which a path names, and what the requests of workers say.

use bytes::Bytes;
use evenkeel_fleet::Poll;
use evenkeel_wire::workflow::{
    HeartbeatRequest, NexusPollRequest, PollRequest, ShutdownRequest, WorkerHeartbeat,
};
use prost::Message;

use super::fields::Fields;
use super::scaling::TaskLayout;
use super::workers;

const WORKFLOW_SERVICE: &str = "/temporal.api.workflowservice.v1.WorkflowService/";
/// The fields of a request are capped, as an empty heartbeat is two bytes on the wire and a hundred times that
/// once decoded.
const MAX_REQUEST_FIELDS: usize = 1000;

/// A method whose request can be decoded.
#[derive(Clone, Copy)]
pub(crate) enum Method {
    PollWorkflow,
    PollActivity,
    PollNexus,
    Heartbeat,
    Shutdown,
}

impl Method {
    pub(crate) fn of(path: &str) -> Option<Self> {
        match workflow_method(path)? {
            "PollWorkflowTaskQueue" => Some(Self::PollWorkflow),
            "PollActivityTaskQueue" => Some(Self::PollActivity),
            "PollNexusTaskQueue" => Some(Self::PollNexus),
            "RecordWorkerHeartbeat" => Some(Self::Heartbeat),
            "ShutdownWorker" => Some(Self::Shutdown),
            _ => None,
        }
    }

    /// Where the response has what the gateway reads of a task. Only polls have that.
    pub(crate) fn task_layout(self) -> Option<&'static TaskLayout> {
        match self {
            Self::PollWorkflow => Some(&TaskLayout::WORKFLOW),
            Self::PollActivity => Some(&TaskLayout::ACTIVITY),
            Self::PollNexus => Some(&TaskLayout::NEXUS),
            Self::Heartbeat | Self::Shutdown => None,
        }
    }

    /// Whether the request can have anything in its [`WorkerReport`].
    pub(crate) fn may_carry_report(self) -> bool {
        matches!(self, Self::PollNexus | Self::Heartbeat | Self::Shutdown)
    }
}

/// Returns the name of the method at `path`, if it is of the workflow service.
pub(crate) fn workflow_method(path: &str) -> Option<&str> {
    path.strip_prefix(WORKFLOW_SERVICE)
}

/// Whether a path may name a method that administers the cluster.
///
/// It matches loosely, as servers differ in the spellings of a path that they accept.
pub(crate) fn is_privileged(path: &str) -> bool {
    const MARKS: [&str; 5] = ["temporal.server.", "adminservice", "operatorservice", "cloudservice", "%"];
    let path = path.to_ascii_lowercase();
    MARKS.iter().any(|mark| path.contains(mark))
}

/// What a worker's request says.
#[derive(Default)]
pub(crate) struct WorkerRequest {
    pub(crate) namespace: String,
    /// The poll, if the request is one that belongs to a pool.
    pub(crate) poll: Option<Poll>,
    pub(crate) report: WorkerReport,
    /// About how much memory all this takes.
    pub(crate) memory_bytes: usize,
}

/// What a request says about the state of its workers.
#[derive(Default)]
pub(crate) struct WorkerReport {
    pub(crate) heartbeats: Vec<WorkerHeartbeat>,
    pub(crate) shutdown: Option<Box<ShutdownRequest>>,
}

/// Why a request was not decoded.
pub(crate) enum DecodeError {
    Malformed,
    TooManyFields,
}

impl From<prost::DecodeError> for DecodeError {
    fn from(_: prost::DecodeError) -> Self {
        Self::Malformed
    }
}

impl WorkerRequest {
    pub(crate) fn decode(method: Method, message: Bytes) -> Result<Self, DecodeError> {
        // `Fields` stops at a group, which prost would skip, so what cannot be counted is not decoded.
        let mut field_count = 0;
        for field in Fields(&message) {
            field.map_err(|_| DecodeError::Malformed)?;
            field_count += 1;
            if field_count > MAX_REQUEST_FIELDS {
                return Err(DecodeError::TooManyFields);
            }
        }

        let memory_bytes = message.len() + field_count * size_of::<WorkerHeartbeat>();
        let mut decoded = Self { memory_bytes, ..Self::default() };
        match method {
            Method::PollWorkflow => {
                let request = PollRequest::decode(message)?;
                decoded.namespace = request.namespace.clone();
                decoded.poll = workers::workflow_poll(request);
            }
            Method::PollActivity => {
                let request = PollRequest::decode(message)?;
                decoded.namespace = request.namespace.clone();
                decoded.poll = Some(workers::activity_poll(request));
            }
            Method::PollNexus => {
                let mut request = NexusPollRequest::decode(message)?;
                decoded.namespace = request.namespace.clone();
                decoded.report.heartbeats = std::mem::take(&mut request.worker_heartbeat);
                decoded.poll = workers::nexus_poll(request);
            }
            Method::Heartbeat => {
                let request = HeartbeatRequest::decode(message)?;
                let heartbeats = request.worker_heartbeat.into_iter().map(WorkerHeartbeat::decode);
                decoded.namespace = request.namespace;
                decoded.report.heartbeats = heartbeats.collect::<Result<_, _>>()?;
            }
            Method::Shutdown => {
                let request = ShutdownRequest::decode(message)?;
                decoded.namespace = request.namespace.clone();
                decoded.report.shutdown = Some(Box::new(request));
            }
        }
        Ok(decoded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_does_not_hide_heartbeats_from_the_cap() {
        let empty_group = b"\x7b\x7c";
        let decode = |start: &[u8], heartbeats: usize| {
            let mut message = start.to_vec();
            message.extend(b"\x1a\x00".repeat(heartbeats));
            WorkerRequest::decode(Method::Heartbeat, message.into())
        };
        assert!(decode(&[], MAX_REQUEST_FIELDS).is_ok());
        assert!(matches!(decode(&[], MAX_REQUEST_FIELDS + 1), Err(DecodeError::TooManyFields)));
        assert!(matches!(decode(&empty_group[..], MAX_REQUEST_FIELDS + 1), Err(DecodeError::Malformed)));
    }
}
