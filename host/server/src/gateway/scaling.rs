//! Shows the fleet view each poll, and puts the poller policy's suggestion on the task that the poll brings.

use std::sync::Arc;
use std::time::Instant;

use evenkeel_fleet::admission::Admitter;
use evenkeel_fleet::{Fleets, OpenPoll};

use super::RequestNotes;
use super::metrics::UnreadCounts;
use crate::proxy::{Interceptor, Message, Request, Unread, Verdict, Wants};
use crate::temporal::client_calls::bytes_at;
use crate::temporal::methods::Method;
use crate::temporal::scaling::{MAX_GROWTH_BYTES, TaskLayout, TaskResponse};

/// Steers the polls of trusted callers. The responses to all other polls go through unread.
pub(super) struct Scaling {
    fleets: Arc<Fleets>,
    unread: Arc<UnreadCounts>,
}

pub(super) struct ScalingCall {
    /// The layout of the response, if the call is a poll.
    layout: Option<&'static TaskLayout>,
    /// The poll's place in the fleet view. Dropping it ends the poll there.
    open_poll: Option<OpenPoll>,
}

impl Scaling {
    pub(super) fn new(fleets: Arc<Fleets>, unread: Arc<UnreadCounts>) -> Self {
        Self { fleets, unread }
    }
}

impl Interceptor for Scaling {
    type Notes = RequestNotes;
    type State = ScalingCall;

    fn start(&self, path: &str) -> ScalingCall {
        ScalingCall { layout: Method::of(path).and_then(Method::task_layout), open_poll: None }
    }

    fn wants(&self, call: &ScalingCall) -> Wants {
        Wants { request: call.layout.is_some(), response: call.open_poll.is_some(), ..Wants::NOTHING }
    }

    async fn on_request(
        &self,
        call: &mut ScalingCall,
        _: &mut Request<'_>,
        notes: &mut RequestNotes,
    ) -> Verdict {
        if notes.is_trusted
            && let Some(request) = &notes.request
            && let Some(poll) = &request.poll
        {
            call.open_poll = Some(self.fleets.open_poll(Instant::now(), poll));
        }
        Verdict::Forward
    }

    fn on_response(&self, call: &mut ScalingCall, response: &mut Message<'_>) {
        let Some(poll) = call.open_poll.take() else { return };
        let Some(layout) = call.layout else { return };
        if response.is_absent() {
            return;
        }
        if let Err(reason) = steer(poll, layout, response, self.fleets.admitter()) {
            self.unread.counter(reason).increment();
        }
    }
}

/// Ends the poll. If the response has a task, this puts the policy's suggestion on it.
fn steer(
    poll: OpenPoll,
    layout: &TaskLayout,
    response: &mut Message<'_>,
    admitter: &Admitter,
) -> Result<(), Unread> {
    let original = response.read()?;
    let task = TaskResponse::parse(&original.message, layout)?;
    let Some(task) = task else { return Ok(()) };
    if let Some(wait) = task.wait
        && !admitter.is_idle()
        && let Ok(Ok(key)) = bytes_at(&original.message, layout.fairness_key).map(str::from_utf8)
    {
        admitter.note_task(Instant::now(), key, wait);
    }

    // The room is taken before the policy is asked, so that what it decides is what is sent.
    let room = response.reserve(original.message.len() + MAX_GROWTH_BYTES).ok_or(Unread::TooLarge)?;
    let suggestion = poll.task_waited(task.wait).answer(Instant::now(), task.proposed, None);
    if suggestion.unwrap_or(0) != task.proposed {
        response.replace(&original, room, |out| task.write_with(suggestion, out));
    }
    Ok(())
}
