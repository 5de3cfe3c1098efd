//! A streaming method that the proxy hands over whole, in place of passing it on.

use std::future::poll_fn;

use bytes::{Bytes, BytesMut};
use futures_util::future::BoxFuture;
use h2::{RecvStream, SendStream};
use http::HeaderMap;
use tonic::Status;

use super::framing;

/// The largest message that a client may send to an endpoint.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// Serves one method. No interceptor sees its messages, and no budget is charged for them.
pub(crate) trait Endpoint: Send + Sync {
    fn path(&self) -> &'static str;

    /// Serves a call, and returns the status that ends it.
    fn serve<'a>(&'a self, call: EndpointCall<'a>) -> BoxFuture<'a, Status>;
}

pub(crate) struct EndpointCall<'a> {
    pub(crate) headers: &'a HeaderMap,
    /// The client's certificate in DER, which is empty if it has none.
    pub(crate) certificate: &'a [u8],
    pub(crate) reader: MessageReader<'a>,
    pub(crate) writer: MessageWriter<'a>,
}

pub(crate) struct MessageReader<'a> {
    headers: &'a HeaderMap,
    source: RecvStream,
    unread: BytesMut,
}

pub(crate) struct MessageWriter<'a> {
    sink: &'a mut SendStream<Bytes>,
    unsent: Vec<u8>,
}

impl<'a> EndpointCall<'a> {
    pub(super) fn new(
        headers: &'a HeaderMap,
        certificate: &'a [u8],
        source: RecvStream,
        sink: &'a mut SendStream<Bytes>,
    ) -> Self {
        let reader = MessageReader { headers, source, unread: BytesMut::new() };
        Self { headers, certificate, reader, writer: MessageWriter { sink, unsent: Vec::new() } }
    }
}

impl MessageReader<'_> {
    /// Waits for the next message. Returns `None` once the client has closed its side.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        loop {
            match framing::framed_length(&self.unread) {
                Some(length) if length > MAX_MESSAGE_BYTES => {
                    return Err(Status::invalid_argument(format!(
                        "a message is over {MAX_MESSAGE_BYTES} bytes"
                    )));
                }
                Some(length) if length <= self.unread.len() => {
                    let framed = self.unread.split_to(length).freeze();
                    return match framing::unframe(&framed, self.headers, MAX_MESSAGE_BYTES) {
                        Ok(unframed) => Ok(Some(unframed.message)),
                        Err(reason) => {
                            Err(Status::invalid_argument(format!("a message is {}", reason.as_str())))
                        }
                    };
                }
                _ => {}
            }

            let Some(chunk) = self.source.data().await.transpose().map_err(client_gone)? else {
                return Ok(None);
            };
            self.source.flow_control().release_capacity(chunk.len()).map_err(client_gone)?;
            self.unread.extend_from_slice(&chunk);
        }
    }
}

impl MessageWriter<'_> {
    /// Adds a message to those that the next [`MessageWriter::flush`] sends, and returns their size.
    pub(crate) fn add(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        framing::append_framed(&mut self.unsent, write);
        self.unsent.len()
    }

    /// Sends the messages, no faster than the client takes them.
    pub(crate) async fn flush(&mut self) -> Result<(), Status> {
        let mut unsent = Bytes::from(std::mem::take(&mut self.unsent));
        while !unsent.is_empty() {
            self.sink.reserve_capacity(unsent.len());
            while self.sink.capacity() == 0 {
                let capacity = poll_fn(|context| self.sink.poll_capacity(context)).await;
                capacity.ok_or_else(|| Status::cancelled("the client has gone"))?.map_err(client_gone)?;
            }
            let piece = unsent.split_to(self.sink.capacity().min(unsent.len()));
            self.sink.send_data(piece, false).map_err(client_gone)?;
        }
        Ok(())
    }
}

fn client_gone(error: h2::Error) -> Status {
    Status::cancelled(error.to_string())
}
