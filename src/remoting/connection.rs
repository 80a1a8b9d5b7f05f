//! One client's connection: reading its requests, writing its replies, and bounding what it holds.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Poll, ready};

use async_lock::{Semaphore, SemaphoreGuard};
use event_listener::Event;

use super::codec::codes::response;
use super::codec::{Command, FrameWriter, Framer, Head, MAX_FRAME};
use super::fault::Fault;
use super::handlers::{self, Session};
use super::output::Output;
use crate::broker::{Broker, Link, Reason, Refusal};
use crate::runtime::Bell;
use crate::runtime::net::Stream;

/// With more replies than this unread, nothing further is read from the client or for it.
const MAX_UNREAD_BYTES: usize = 2 << 20;
/// Large replies that may be in the making at once.
const MAX_BULK_REPLIES: usize = 8;
/// Requests that may each be copying a whole message at once.
const MAX_COPIES: usize = 32;
/// What the requests that wait for something may hold. It is enough for 50,000 waiting pulls.
const MAX_WAITING_BYTES: usize = 128 << 20;
/// A task and its bookkeeping, beyond the bytes of its request.
const BYTES_PER_TASK: usize = 2 << 10;

pub struct Connection {
    pub broker: Rc<Broker>,
    /// The broker's address as this client should know it.
    pub broker_address: SocketAddr,
    pub link: Link,
    pub session: Session,
    stream: Stream,
    output: RefCell<Output>,
    has_output: Bell,
    drained: Event,
    bulk_replies: Semaphore,
    /// Apart from `bulk_replies`, so that a flood of failures holds up no pull.
    pub copies: Semaphore,
    waiting_bytes: Cell<usize>,
    is_closed: Cell<bool>,
}

impl Connection {
    pub fn new(broker: Rc<Broker>, stream: Stream, broker_address: SocketAddr) -> Rc<Self> {
        Rc::new(Self {
            link: broker.new_link(),
            broker,
            broker_address,
            session: Session::default(),
            stream,
            output: RefCell::default(),
            has_output: Bell::default(),
            drained: Event::new(),
            bulk_replies: Semaphore::new(MAX_BULK_REPLIES),
            copies: Semaphore::new(MAX_COPIES),
            waiting_bytes: Cell::new(0),
            is_closed: Cell::new(false),
        })
    }

    pub fn peer(&self) -> SocketAddr {
        self.stream.peer()
    }

    /// Serves the client until it leaves. All connections of a core share the `read_buffer`.
    pub async fn serve(self: Rc<Self>, read_buffer: &RefCell<Box<[u8]>>) {
        self.broker.spawn(self.clone().write_replies());
        let mut framer = Framer::default();
        loop {
            self.room_to_reply().await;
            self.broker.room_to_send().await;
            let read = poll_fn(|context| {
                let buffer = &mut read_buffer.borrow_mut()[..];
                let len = ready!(self.stream.poll_read(context, buffer)).unwrap_or(0);
                let fed = framer.feed(&mut buffer[..len], |command| handlers::dispatch(&self, command));
                Poll::Ready(fed.map(|()| (len, len == buffer.len())))
            });
            match read.await {
                Ok((0, _)) => break,
                Ok((_, true)) => self.broker.host.pause().await,
                Ok(_) => {}
                Err(fault) => {
                    tracing::warn!("closing the connection from {}: {fault}", self.peer());
                    break;
                }
            }
        }
        self.close();
        // As a task, this comes after any heartbeat that has been read.
        self.broker.clone().spawn(async move { self.broker.depart(self.link).await });
    }

    async fn write_replies(self: Rc<Self>) {
        while !self.is_closed.get() {
            if self.output.borrow().len() == 0 {
                self.has_output.rung().await;
                continue;
            }
            match poll_fn(|context| self.stream.poll_write_vectored(context, &self.output.borrow().slices()))
                .await
            {
                Ok(written) => self.output.borrow_mut().advance(written),
                Err(_) => self.close(),
            }
            self.drained.notify(usize::MAX);
        }
        self.output.take();
    }

    pub fn is_open(&self) -> bool {
        !self.is_closed.get()
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.stream.shut_down();
        self.has_output.ring();
        self.drained.notify(usize::MAX);
    }

    async fn room_to_reply(&self) {
        while self.output.borrow().len() > MAX_UNREAD_BYTES && !self.is_closed.get() {
            self.drained.listen().await;
        }
    }

    /// Leave to make a reply that may be far larger than its request.
    pub async fn bulk_turn(&self) -> Result<SemaphoreGuard<'_>, Refusal> {
        let turn = self.bulk_replies.acquire().await;
        self.room_to_reply().await;
        if self.is_closed.get() { Err(Reason::Unavailable.because("the client has left")) } else { Ok(turn) }
    }

    /// Takes a request out of the read buffer, if the connection may hold one more.
    pub fn hold(&self, request: Command<'_>) -> Result<Command<'static>, Fault> {
        let held = self.waiting_bytes.get() + request.size() + BYTES_PER_TASK;
        if held > MAX_WAITING_BYTES {
            return Err(Fault::new(
                response::UNAVAILABLE,
                "too many requests are waiting on this connection",
            ));
        }
        self.waiting_bytes.set(held);
        Ok(request.into_owned())
    }

    pub fn release(&self, request: Command<'static>) {
        self.waiting_bytes.update(|held| held - request.size() - BYTES_PER_TASK);
    }

    #[inline]
    fn answer(&self, request: Head, write: impl FnOnce(&mut Output)) {
        if !request.is_one_way() && !self.is_closed.get() {
            write(&mut self.output.borrow_mut());
            self.has_output.ring();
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
        let mut output = self.output.borrow_mut();
        let is_listening = !self.is_closed.get() && output.len() <= MAX_UNREAD_BYTES + MAX_FRAME;
        if is_listening {
            fields(FrameWriter::new(output.buffer(), head)).finish(body);
            self.has_output.ring();
        }
        is_listening
    }

    pub fn refuse(&self, request: Head, Fault { code, remark }: Fault) {
        self.answer(request, |output| {
            FrameWriter::with_remark(output.buffer(), request.reply(code), &remark).finish(&[])
        });
    }
}
