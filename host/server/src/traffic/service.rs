//! Follows the calls of a tower service, which is how the embedded frontend is served.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use http_body::{Body as HttpBody, Frame};
use hyper::body::Incoming;
use tokio::time::timeout;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::{Service, ServiceExt};

use super::call::RestOfRequest;
use super::{Call, Traffic};

/// A request whose body takes longer to begin goes on to the service, and is read as the service reads it.
const FIRST_FRAME_PATIENCE: Duration = Duration::from_secs(2);

type NextFrame = Option<Result<Frame<Bytes>, Status>>;

/// A service whose calls are counted and logged.
#[derive(Clone)]
pub(crate) struct Observed<S> {
    pub(crate) service: S,
    pub(crate) traffic: Arc<Traffic>,
}

impl<S> Service<Request<Incoming>> for Observed<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        let service = self.service.clone();
        let request = request.map(Body::new);
        let Some(mut call) = self.traffic.start(request.uri().path()) else {
            return Box::pin(service.oneshot(request));
        };
        call.peer = request.extensions().get::<SocketAddr>().copied();

        let mut open = OpenCall { call: Some(call), traffic: self.traffic.clone() };
        Box::pin(async move {
            let request = open.read_request(request).await;
            let response = service.oneshot(request).await?;
            open.end_if_status_in(response.headers());
            Ok(response.map(|body| Body::new(ResponseBody { body, open })))
        })
    }
}

/// Dropping this ends the call as reset, unless it has ended already.
struct OpenCall {
    call: Option<Call>,
    traffic: Arc<Traffic>,
}

impl OpenCall {
    /// Reads the first frame ahead of the service, which reads nothing of a call that it does not serve.
    async fn read_request(&mut self, request: Request<Body>) -> Request<Body> {
        let Some(call) = &mut self.call else { return request };
        let (head, mut body) = request.into_parts();

        let mut first = None;
        if call.needs_request() {
            let next_frame = poll_fn(|context| Pin::new(&mut body).poll_frame(context));
            first = timeout(FIRST_FRAME_PATIENCE, next_frame).await.ok();
        }

        let bytes = first.as_ref().map_or(&[][..], data_of);
        let unfinished = call.read_start(&self.traffic, &head.headers, bytes);
        let rest = unfinished.map(|reader| call.keep_reading(&self.traffic, reader));
        Request::from_parts(head, Body::new(RequestBody { first, body, rest }))
    }

    fn end_if_status_in(&mut self, headers: &HeaderMap) {
        if let Some(status) = headers.get("grpc-status") {
            self.end(Some(Code::from_bytes(status.as_bytes())));
        }
    }

    fn end(&mut self, code: Option<Code>) {
        if let Some(mut call) = self.call.take() {
            self.traffic.end(&mut call, code);
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.end(None);
    }
}

fn data_of(frame: &NextFrame) -> &[u8] {
    match frame {
        Some(Ok(frame)) => frame.data_ref().map_or(&[][..], |data| &data[..]),
        _ => &[],
    }
}

struct RequestBody {
    /// The frame that was read ahead.
    first: Option<NextFrame>,
    body: Body,
    rest: Option<RestOfRequest>,
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<NextFrame> {
        if let Some(first) = self.first.take() {
            return Poll::Ready(first);
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(rest) = &self.rest {
            rest.read(data_of(&frame));
        }
        Poll::Ready(frame)
    }
}

struct ResponseBody {
    body: Body,
    open: OpenCall,
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<NextFrame> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(Ok(frame)) = &frame
            && let Some(trailers) = frame.trailers_ref()
        {
            self.open.end_if_status_in(trailers);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
