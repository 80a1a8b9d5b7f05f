//! One client's connection: its replies, and the requests that are made of it.

use std::cell::RefCell;
use std::rc::Rc;

use async_lock::Semaphore;

use super::codec::codes::response;
use super::codec::{FrameWriter, Head, MAX_FRAME};
use super::fault::Fault;
use super::handlers::Session;
use super::lookout::Lookout;
use super::relay::Relay;
use crate::broker::{Broker, Link};
use crate::edge::{Line, Output};

/// Requests that may each be copying a whole message at once.
const MAX_COPIES: usize = 32;
const ROOM_FOR_HEADER: usize = 256;

pub struct Connection {
    pub broker: Rc<Broker>,
    pub line: Rc<Line>,
    pub link: Link,
    pub session: Session,
    pub relay: Relay,
    pub lookout: Rc<Lookout>,
    /// Apart from the line's bulk turns, so that a flood of failures holds up no pull.
    pub copies: Semaphore,
}

impl Connection {
    pub fn new(line: Rc<Line>, lookout: Rc<Lookout>) -> Rc<Self> {
        let (broker, session) = (line.broker.clone(), Session::default());
        let (link, relay) = (broker.new_link(line.is_forwarded), Relay::default());
        Rc::new(Self { link, broker, line, session, relay, lookout, copies: Semaphore::new(MAX_COPIES) })
    }

    /// Serves the client until it leaves.
    pub async fn serve(self: Rc<Self>, read_buffer: &RefCell<Box<[u8]>>) {
        if let Err(fault) = self.read_requests(read_buffer).await {
            tracing::warn!(client = %self.line.stream.peer(), "closing a connection: {fault}");
        }
        self.line.note_unfinished(|_| 0, false);
        self.forget_heartbeat();
        self.line.cluster.visitors().disconnect(self.link);
        // As a task, this comes after any heartbeat that has been read.
        self.broker.clone().spawn(async move { self.broker.depart(self.link).await });
    }

    #[inline]
    fn answer(&self, request: Head, write: impl FnOnce(&mut Output)) {
        if !request.is_one_way() {
            self.line.write(write);
        }
    }

    #[inline]
    pub fn reply(
        &self,
        request: Head,
        code: i32,
        body: Vec<u8>,
        fields: impl FnOnce(FrameWriter<'_>) -> FrameWriter<'_>,
    ) {
        self.answer(request, |output| {
            fields(FrameWriter::new(output.buffer(), request.reply(code))).finish_before(body.len());
            output.push_body(body);
        });
    }

    pub fn succeed(&self, request: Head, body: Vec<u8>) {
        self.reply(request, response::SUCCESS, body, |fields| fields);
    }

    /// For a reply that grows with the number of topics, queues or clients.
    pub fn succeed_if_it_fits(&self, request: Head, body: Vec<u8>) -> Result<(), Fault> {
        if body.len() > MAX_FRAME - ROOM_FOR_HEADER {
            let remark =
                format!("the answer takes {} bytes, and a frame has room for {MAX_FRAME}", body.len());
            return Err(Fault::new(response::SYSTEM_ERROR, remark));
        }
        self.succeed(request, body);
        Ok(())
    }

    pub fn succeed_with_json(&self, request: Head, body: &impl serde::Serialize) -> Result<(), Fault> {
        self.succeed_if_it_fits(request, serde_json::to_vec(body)?)
    }

    pub fn succeed_with(&self, request: Head, name: &'static str, number: impl itoa::Integer) {
        self.reply(request, response::SUCCESS, Vec::new(), |fields| fields.number(name, number));
    }

    /// Makes a request of the client, unless it is not even reading its replies.
    pub fn request(
        &self,
        head: Head,
        body: &[u8],
        fields: impl FnOnce(FrameWriter<'_>) -> FrameWriter<'_>,
    ) -> bool {
        let is_listening = self.line.is_listening();
        if is_listening {
            self.line.write(|output| fields(FrameWriter::new(output.buffer(), head)).finish(body));
        }
        is_listening
    }

    pub fn refuse(&self, request: Head, Fault { code, remark }: Fault) {
        self.answer(request, |output| {
            FrameWriter::with_remark(output.buffer(), request.reply(code), &remark).finish(&[])
        });
    }
}
