//! The standard gRPC health service, `grpc.health.v1.Health`, as both frontends serve it.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::time::sleep;
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use super::Health;

pub(crate) const CHECK_PATH: &str = "/grpc.health.v1.Health/Check";
const WATCH_PATH: &str = "/grpc.health.v1.Health/Watch";
/// The name that Temporal's SDKs and its CLI ask about.
pub(crate) const WORKFLOW_SERVICE: &str = "temporal.api.workflowservice.v1.WorkflowService";
/// The names that a Temporal frontend answers for. The empty one stands for the whole server.
const SERVICES: [&str; 3] = ["", WORKFLOW_SERVICE, "temporal.api.operatorservice.v1.OperatorService"];
/// The largest request or response of this service that is read.
pub(crate) const MAX_MESSAGE_BYTES: usize = 4 << 10;
/// How often a watch looks for a change.
const WATCH_EVERY: Duration = Duration::from_millis(500);

/// The request of both methods.
#[derive(prost::Message)]
pub(crate) struct Question {
    #[prost(string, tag = "1")]
    pub(crate) service: String,
}

/// The response of both methods.
#[derive(prost::Message)]
pub(crate) struct Answer {
    #[prost(enumeration = "Serving", tag = "1")]
    pub(crate) status: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Serving {
    Unknown = 0,
    Yes = 1,
    No = 2,
    NoSuchService = 3,
}

#[derive(Clone, Copy)]
pub(crate) enum Method {
    Check,
    Watch,
}

/// The messages of a response. An error is its last item.
type Answers = BoxStream<'static, Result<Answer, Status>>;

impl Method {
    pub(crate) fn at(path: &str) -> Option<Self> {
        match path {
            CHECK_PATH => Some(Self::Check),
            WATCH_PATH => Some(Self::Watch),
            _ => None,
        }
    }

    pub(crate) fn answers(self, question: &Question, health: Arc<Health>) -> Answers {
        let is_known = SERVICES.contains(&question.service.as_str());
        let answer = match self {
            Self::Watch => return Watch { health, is_known, last_sent: None }.into_answers(),
            Self::Check if is_known => Ok(Answer { status: serving(&health).into() }),
            Self::Check => Err(Status::not_found("unknown service")),
        };
        stream::iter([answer]).boxed()
    }

    /// Serves a call that came through hyper. On the wire, a unary response is a stream of one message.
    pub(crate) async fn serve(
        self,
        request: http::Request<tonic::body::Body>,
        health: Arc<Health>,
    ) -> Result<http::Response<tonic::body::Body>, Infallible> {
        let service = tower::service_fn(move |request: tonic::Request<Question>| {
            let answers = self.answers(request.get_ref(), health.clone());
            ready(Ok::<_, Status>(tonic::Response::new(answers)))
        });
        let mut grpc = Grpc::new(ProstCodec::<Answer, Question>::default())
            .accept_compressed(tonic::codec::CompressionEncoding::Gzip)
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(grpc.server_streaming(service, request).await)
    }
}

fn serving(health: &Health) -> Serving {
    if health.not_ready().is_empty() { Serving::Yes } else { Serving::No }
}

struct Watch {
    health: Arc<Health>,
    is_known: bool,
    last_sent: Option<Serving>,
}

impl Watch {
    fn into_answers(self) -> Answers {
        let next = |watch: Option<Self>| async move {
            let mut watch = watch?;
            let answer = watch.next_change().await;
            let goes_on = answer.is_ok();
            Some((answer, goes_on.then_some(watch)))
        };
        stream::unfold(Some(self), next).boxed()
    }

    /// A watch ends once it has told of a drain, as it would otherwise hold the drain up until its timeout.
    async fn next_change(&mut self) -> Result<Answer, Status> {
        loop {
            // This is read first, so that a drain which begins in between is still told.
            let is_draining = self.health.draining.is_cancelled();
            let current = if self.is_known { serving(&self.health) } else { Serving::NoSuchService };
            if self.last_sent.replace(current) != Some(current) {
                return Ok(Answer { status: current.into() });
            }
            if is_draining {
                return Err(Status::unavailable("the host is shutting down"));
            }
            self.health.draining.run_until_cancelled(sleep(WATCH_EVERY)).await;
        }
    }
}
