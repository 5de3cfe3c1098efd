//! Asks an address whether it serves, with a gRPC health check, for which Temporal wants no credential.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use evenkeel_runtime::now;
use futures_util::future::join_all;
use h2::client::SendRequest;
use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http::{HeaderMap, Request, StatusCode, Uri};
use prost::Message;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::Code;
use tower::BoxError;

use super::backend::Backend;
use super::link::Link;
use crate::health::grpc::{Answer, CHECK_PATH, MAX_MESSAGE_BYTES, Question, Serving, WORKFLOW_SERVICE};
use crate::net::dial::Target;
use crate::proxy::{Ending, framing};

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// A call that fails brings the next probe forward, but no more often than this.
const EARLY_PROBE_EVERY: Duration = Duration::from_millis(250);

/// A whole response to a probe.
struct Response {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
    trailers: Option<HeaderMap>,
}

/// Probes an address whenever it has a link. It never returns.
pub(super) async fn keep_probing(backend: Arc<Backend>, link_opened: Arc<Notify>) {
    let mut early_probe_from = Instant::now();
    loop {
        let opened = link_opened.notified();
        let links = backend.links();
        if links.is_empty() {
            opened.await;
            continue;
        }

        backend.health.lock().probe_started(now());
        let result = probe_links(&backend, links).await;
        let change = backend.health.lock().probe_ended(now(), result);
        if let Some(change) = change {
            change.log(backend.address);
        }

        let pause = backend.health.lock().pause_before_probe();
        let asked_for_early = async {
            backend.needs_probe.notified().await;
            sleep_until(early_probe_from).await;
        };
        if timeout(pause, asked_for_early).await.is_ok() {
            early_probe_from = Instant::now() + EARLY_PROBE_EVERY;
        }
    }
}

/// Passes if any link does. Those that fail are then replaced, as behind a balancer each has a frontend of its own.
async fn probe_links(backend: &Backend, links: Vec<Arc<Link>>) -> Result<(), String> {
    let mut results = join_all(links.iter().map(|link| probe(&backend.target, link))).await;
    if results.iter().all(Result::is_err) {
        return results.swap_remove(0);
    }

    for (link, result) in links.iter().zip(results) {
        if let Err(problem) = result {
            tracing::debug!(upstream = %backend.address, problem, "replacing one connection");
            backend.retire(link);
        }
    }
    Ok(())
}

async fn probe(target: &Target, link: &Link) -> Result<(), String> {
    let sender = link.sender().ok_or("it closed the connection")?;
    match timeout(PROBE_TIMEOUT, exchange(target, sender)).await {
        Ok(Ok(response)) => judge(&response),
        Ok(Err(error)) => Err(format!("a health check failed: {error}")),
        Err(_) => Err(format!("it did not answer a health check within {PROBE_TIMEOUT:?}")),
    }
}

async fn exchange(target: &Target, mut sender: SendRequest<Bytes>) -> Result<Response, BoxError> {
    let uri = Uri::builder().scheme(target.scheme.clone()).authority(target.authority.clone());
    let request = Request::post(uri.path_and_query(CHECK_PATH).build()?)
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .header(USER_AGENT, "evenkeel-probe")
        .body(())?;
    let question = Question { service: WORKFLOW_SERVICE.into() }.encode_to_vec();
    let framed = framing::frame(question.len(), |out| out.extend_from_slice(&question), &[]);

    let (response, mut request_sink) = sender.send_request(request, false)?;
    // Upstream may answer before it has read the request. The response tells how the call went.
    let _ = request_sink.send_data(framed, true);

    let (head, mut stream) = response.await?.into_parts();
    let mut body = BytesMut::new();
    let mut trailers = None;
    // What is not gRPC, such as a proxy's error page, is judged by its HTTP status.
    if head.status == StatusCode::OK && !head.headers.contains_key("grpc-status") {
        while let Some(chunk) = stream.data().await.transpose()? {
            if body.len() + chunk.len() > MAX_MESSAGE_BYTES {
                return Err("its answer is too long".into());
            }
            body.extend_from_slice(&chunk);
        }
        trailers = stream.trailers().await?;
    }
    Ok(Response { status: head.status, headers: head.headers, body: body.freeze(), trailers })
}

/// A refusal passes, be it for want of a credential, a rate limit or an unknown method: only a live server refuses.
fn judge(response: &Response) -> Result<(), String> {
    let Response { status, headers, body, trailers } = response;
    if status.is_server_error() {
        return Err(format!("it answers HTTP {status}"));
    }

    match Ending::Upstream(trailers.as_ref().unwrap_or(headers)).upstream_code() {
        Some(code @ (Code::Unavailable | Code::DeadlineExceeded | Code::Internal)) => {
            Err(format!("it answers {code:?}"))
        }
        Some(Code::Ok) if says_not_serving(body, headers) => Err("it says that it is not serving".into()),
        _ => Ok(()),
    }
}

fn says_not_serving(body: &Bytes, headers: &HeaderMap) -> bool {
    let Ok(unframed) = framing::unframe(body, headers, MAX_MESSAGE_BYTES) else { return false };
    Answer::decode(unframed.message).is_ok_and(|answer| answer.status() == Serving::No)
}

#[cfg(test)]
mod tests {
    use evenkeel_testbed::Stub;
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn an_answer_that_is_too_long_fails_a_probe() {
        let mut stub = Stub::start().await;
        stub.hand_over_probes();
        let targets = Target::parse_all(std::slice::from_ref(&stub.address), None).unwrap();
        let socket = TcpStream::connect(&stub.address).await.unwrap();
        let (sender, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);

        let answer = async { stub.next().await.answer(&[], Bytes::from(vec![0; MAX_MESSAGE_BYTES + 1])) };
        let (outcome, ()) = tokio::join!(exchange(&targets[0], sender), answer);
        assert_eq!(outcome.err().unwrap().to_string(), "its answer is too long");
    }
}
