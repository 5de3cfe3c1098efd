//! Tells the dispatcher of each activity's result and heartbeat. The request streams through, whatever its size.

use std::sync::Arc;

use evenkeel_fleet::Fleets;
use evenkeel_fleet::dispatch::TaskKey;
use parking_lot::Mutex;

use super::RequestNotes;
use super::observation::READER_BYTES;
use crate::proxy::{Ending, Interceptor, Request, Verdict, Wants};
use crate::temporal::subject::SubjectReader;
use crate::temporal::tasks::ReportMethod;

/// A report counts only once upstream has answered it. So no stranger ends a task, and a drain waits for the answer.
pub(super) struct Results {
    fleets: Arc<Fleets>,
}

pub(super) struct ResultsCall {
    method: Option<ReportMethod>,
    task: Option<NamedTask>,
}

enum NamedTask {
    Known(TaskKey),
    /// The request's first piece did not have all of the task's name.
    Reading(Arc<Mutex<SubjectReader>>),
}

impl Results {
    pub(super) fn new(fleets: Arc<Fleets>) -> Self {
        Self { fleets }
    }
}

impl Interceptor for Results {
    type Notes = RequestNotes;
    type State = ResultsCall;

    fn start(&self, path: &str) -> ResultsCall {
        ResultsCall { method: ReportMethod::of(path), task: None }
    }

    fn wants(&self, call: &ResultsCall) -> Wants {
        Wants { request_start: call.method.is_some(), ending: call.task.is_some(), ..Wants::NOTHING }
    }

    async fn on_request(
        &self,
        call: &mut ResultsCall,
        request: &mut Request<'_>,
        _: &mut RequestNotes,
    ) -> Verdict {
        let Some(method) = call.method else { return Verdict::Forward };
        let mut reader = method.reader();
        reader.read(request.message.bytes_so_far(), |_| false);

        if reader.is_finished() {
            call.task = Some(NamedTask::Known(method.key(&reader, self.fleets.dispatcher())));
        } else if let Some(room) = request.message.reserve(READER_BYTES) {
            let reader = Arc::new(Mutex::new(reader));
            call.task = Some(NamedTask::Reading(reader.clone()));
            request.message.watch_rest(room, move |bytes| reader.lock().read(bytes, |_| false));
        }
        Verdict::Forward
    }

    fn on_end(&self, call: &mut ResultsCall, ending: Ending<'_>) {
        let Some(method) = call.method else { return };
        let Some(answer) = ending.upstream_code() else { return };
        let dispatcher = self.fleets.dispatcher();
        let key = match call.task.take() {
            Some(NamedTask::Known(key)) => key,
            Some(NamedTask::Reading(reader)) => method.key(&reader.lock(), dispatcher),
            None => return,
        };
        method.report.apply(dispatcher, key, answer);
    }
}
