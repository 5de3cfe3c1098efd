//! Answers gRPC health calls in upstream's place, as a caller asks whether this host should get work.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use http::HeaderMap;
use prost::Message;
use tonic::Status;

use super::call::Failure;
use super::framing;
use super::pump::Body;
use super::reply::Reply;
use crate::Health;
use crate::health::grpc::{MAX_MESSAGE_BYTES, Method, Question};

/// How long a request may take to arrive.
const REQUEST_PATIENCE: Duration = Duration::from_secs(10);

/// Sends the response's messages, and returns the status with which the caller is to end it.
pub(super) async fn answer(
    method: Method,
    health: &Arc<Health>,
    headers: &mut HeaderMap,
    body: &mut Body<'_>,
    reply: &mut Reply,
) -> Result<Status, Failure> {
    body.gather(MAX_MESSAGE_BYTES, REQUEST_PATIENCE).await.map_err(|_| Failure::Cancelled)?;
    let request = body.message(headers, MAX_MESSAGE_BYTES).read().ok();
    // A message that came in one piece has been read whatever its size.
    let request = request.filter(|request| request.message.len() <= MAX_MESSAGE_BYTES);
    let Some(question) = request.and_then(|request| Question::decode(request.message).ok()) else {
        return Ok(Status::invalid_argument("this is not a request of grpc.health.v1"));
    };

    let mut answers = method.answers(&question, health.clone());
    let sink = reply.begin_own_response()?;
    loop {
        let next = tokio::select! {
            _ = poll_fn(|context| sink.poll_reset(context)) => return Err(Failure::Cancelled),
            next = answers.next() => next,
        };
        let message = match next {
            Some(Ok(answer)) => answer.encode_to_vec(),
            Some(Err(status)) => return Ok(status),
            None => return Ok(Status::ok("")),
        };
        // This is charged to no budget, as it is seven bytes for each change of the host's health.
        let framed = framing::frame(message.len(), |out| out.extend_from_slice(&message), &[]);
        sink.send_data(framed, false).map_err(|_| Failure::Cancelled)?;
    }
}
