//! The responses of one call.

use std::future::poll_fn;
use std::rc::Rc;

use bytes::Buf;
use futures_channel::oneshot;
use h2::SendStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::codes::transport;
use super::connection::Connection;
use super::framing::framed;
use crate::edge::Line;

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const REMARK: HeaderName = HeaderName::from_static("grpc-message");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Responses that count as unread for as long as HTTP/2's flow control keeps them back.
pub struct Parcel {
    bytes: Vec<u8>,
    sent: usize,
    line: Rc<Line>,
    /// Is told if all of it has gone to the line.
    watcher: Option<oneshot::Sender<()>>,
}

impl Buf for Parcel {
    fn remaining(&self) -> usize {
        self.bytes.len() - self.sent
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    fn advance(&mut self, len: usize) {
        self.sent += len;
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        self.line.withhold(-self.bytes.len().cast_signed());
        if let Some(watcher) = self.watcher.take().filter(|_| !self.has_remaining()) {
            let _ = watcher.send(());
        }
    }
}

/// Writing to a call that the client has cancelled does nothing.
pub struct Reply {
    connection: Rc<Connection>,
    respond: SendResponse<Parcel>,
    /// Once the headers are sent.
    stream: Option<SendStream<Parcel>>,
}

impl Reply {
    pub fn new(connection: Rc<Connection>, respond: SendResponse<Parcel>) -> Self {
        Self { connection, respond, stream: None }
    }

    /// Sends the headers, unless that is done.
    pub fn open(&mut self) -> Option<&mut SendStream<Parcel>> {
        if self.stream.is_none() {
            let mut response = Response::new(());
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            self.stream = self.respond.send_response(response, false).ok();
        }
        self.stream.as_mut()
    }

    /// Takes framed messages, and says whether they are on their way.
    pub fn send(&mut self, bytes: Vec<u8>) -> bool {
        self.send_parcel(bytes, None)
    }

    /// Ends the call with these messages. Says whether they went out before it was cancelled.
    pub async fn finish_with(mut self, bytes: Vec<u8>) -> bool {
        let (watcher, has_gone) = oneshot::channel();
        self.send_parcel(bytes, Some(watcher));
        self.finish();
        has_gone.await.is_ok()
    }

    fn send_parcel(&mut self, bytes: Vec<u8>, watcher: Option<oneshot::Sender<()>>) -> bool {
        let line = self.connection.line.clone();
        line.withhold(bytes.len().cast_signed());
        let parcel = Parcel { bytes, sent: 0, line, watcher };
        self.open().is_some_and(|stream| stream.send_data(parcel, false).is_ok())
    }

    pub fn answer(mut self, response: &impl prost::Message) {
        self.send(framed(response));
        self.finish();
    }

    pub fn finish(self) {
        self.end(HeaderMap::from_iter([(STATUS, HeaderValue::from_static(transport::OK))]));
    }

    pub fn fail(self, code: &'static str, remark: &str) {
        let remark = HeaderValue::try_from(utf8_percent_encode(remark, ESCAPED).to_string());
        self.end(HeaderMap::from_iter([
            (STATUS, HeaderValue::from_static(code)),
            (REMARK, remark.expect("it is escaped")),
        ]));
    }

    pub fn end(mut self, trailers: HeaderMap) {
        if self.open().is_none_or(|stream| stream.send_trailers(trailers).is_err()) {
            self.connection.note_reset();
        }
    }

    /// Returns when the client has cancelled the call or closed the connection.
    pub async fn cancelled(&mut self) {
        let _ = poll_fn(|context| match &mut self.stream {
            Some(stream) => stream.poll_reset(context),
            None => self.respond.poll_reset(context),
        })
        .await;
    }
}
