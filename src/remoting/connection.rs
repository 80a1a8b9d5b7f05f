//! One client's connection: writing its replies, and bounding what it holds.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;

use async_lock::{Semaphore, SemaphoreGuard};
use event_listener::Event;

use super::codec::codes::response;
use super::codec::{Command, FrameWriter, Head, MAX_FRAME};
use super::fault::Fault;
use super::handlers::Session;
use super::intake::Intake;
use super::output::Output;
use super::rations::{MAX_SILENT_SWEEPS, MAX_STALLED_SWEEPS, RETRY, Rations};
use crate::broker::{Broker, Link, Reason, Refusal};
use crate::runtime::Bell;
use crate::runtime::net::Stream;

/// With more replies than this unread, nothing further is read from the client or for it.
const MAX_UNREAD_BYTES: usize = 2 << 20;
/// A client that reads less than this between two sweeps counts as stalled.
const MIN_PROGRESS: usize = 256 << 10;
/// Large replies that may be in the making at once.
const MAX_BULK_REPLIES: usize = 8;
/// Requests that may each be copying a whole message at once.
const MAX_COPIES: usize = 32;
/// A task and its bookkeeping, beyond the bytes of its request.
const BYTES_PER_TASK: usize = 2 << 10;
/// What a connection may have waiting whatever the others hold.
const OWN_WAITING_BYTES: usize = 16 << 10;

pub struct Connection {
    pub broker: Rc<Broker>,
    /// The broker's address as this client should know it.
    pub broker_address: SocketAddr,
    pub link: Link,
    pub session: Session,
    pub intake: Intake,
    pub(super) rations: Rc<Rations>,
    pub(super) stream: Stream,
    output: RefCell<Output>,
    unread: Cell<usize>,
    /// Since the last sweep.
    written: Cell<usize>,
    unread_sweeps: Cell<u32>,
    has_output: Bell,
    drained: Event,
    bulk_replies: Semaphore,
    /// Apart from `bulk_replies`, so that a flood of failures holds up no pull.
    pub copies: Semaphore,
    waiting: Cell<usize>,
    is_closed: Cell<bool>,
}

impl Connection {
    pub fn new(
        broker: Rc<Broker>,
        rations: Rc<Rations>,
        stream: Stream,
        broker_address: SocketAddr,
    ) -> Rc<Self> {
        let (session, intake, output, unread, written, unread_sweeps, has_output, waiting, is_closed) =
            Default::default();
        Rc::new(Self {
            link: broker.new_link(),
            broker,
            broker_address,
            session,
            intake,
            rations,
            stream,
            output,
            unread,
            written,
            unread_sweeps,
            has_output,
            drained: Event::new(),
            bulk_replies: Semaphore::new(MAX_BULK_REPLIES),
            copies: Semaphore::new(MAX_COPIES),
            waiting,
            is_closed,
        })
    }

    pub fn peer(&self) -> SocketAddr {
        self.stream.peer()
    }

    /// Serves the client until it leaves. All connections of a core share the `read_buffer`.
    pub async fn serve(self: Rc<Self>, read_buffer: &RefCell<Box<[u8]>>) {
        self.broker.spawn(self.clone().write_replies());
        if let Err(fault) = self.read_requests(read_buffer).await {
            tracing::warn!("closing the connection from {}: {fault}", self.peer());
        }
        self.rations.unfinished.charge(&self.intake.unfinished, 0);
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
                Ok(written) => {
                    self.written.update(|before| before + written);
                    self.revise_output(|output| output.advance(written));
                }
                Err(_) => self.close(),
            }
            self.drained.notify(usize::MAX);
        }
        self.revise_output(|output| *output = Output::default());
    }

    #[inline]
    fn revise_output(&self, revise: impl FnOnce(&mut Output)) {
        let mut output = self.output.borrow_mut();
        revise(&mut output);
        self.rations.unread.charge(&self.unread, output.len());
    }

    /// Ends the connection if it has gone silent, or sits on memory that others need.
    pub fn sweep(&self) {
        let count = |sweeps: &Cell<u32>, goes_on: bool| {
            sweeps.set(if goes_on { sweeps.get() + 1 } else { 0 });
            sweeps.get()
        };
        let (Intake { silent_sweeps, unfinished_sweeps, .. }, rations) = (&self.intake, &self.rations);
        let is_slow = self.written.take() < MIN_PROGRESS && self.unread.get() > 0;
        let fault = if count(silent_sweeps, self.waiting.get() == 0 || is_slow) > MAX_SILENT_SWEEPS {
            "it has been silent for two minutes"
        } else if count(unfinished_sweeps, rations.unfinished.is_spent() && self.is_dawdling())
            >= MAX_STALLED_SWEEPS
        {
            "memory is short, and it does not finish its frame"
        } else if count(&self.unread_sweeps, is_slow) >= MAX_STALLED_SWEEPS && rations.unread.is_spent() {
            "memory is short, and it does not read its replies"
        } else {
            return self.output.borrow_mut().shrink();
        };
        if self.is_open() {
            tracing::info!("closing the connection from {}: {fault}", self.peer());
            self.close();
        }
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

    pub(super) fn is_backed_up(&self) -> bool {
        self.unread.get() > MAX_UNREAD_BYTES
    }

    /// Says whether the client is still there.
    pub(super) async fn room_to_reply(&self) -> bool {
        while self.is_backed_up() && self.is_open() {
            self.drained.listen().await;
        }
        self.is_open()
    }

    /// Leave to make a reply that may be far larger than its request.
    pub async fn bulk_turn(&self) -> Result<[SemaphoreGuard<'_>; 2], Refusal> {
        let (own, unread) = (self.bulk_replies.acquire().await, &self.rations.unread);
        while self.room_to_reply().await {
            let shared = self.rations.bulk_replies.acquire().await;
            // Half the room is kept for clients that have read all their replies.
            if unread.used() <= unread.limit * if self.unread.get() == 0 { 2 } else { 1 } {
                return Ok([own, shared]);
            }
            drop(shared);
            self.broker.host.sleep(RETRY).await;
        }
        Err(Reason::Unavailable.because("the client has left"))
    }

    /// Takes a request out of the read buffer, if there is room for one more. Those that `may_linger` get less
    /// of it, so that they never crowd out an acknowledgement.
    pub fn hold(&self, request: Command<'_>, may_linger: bool) -> Result<Command<'static>, Fault> {
        let (size, ration) = (request.size() + BYTES_PER_TASK, &self.rations.waiting);
        let (held, limit) = (self.waiting.get() + size, ration.limit / 4 * if may_linger { 3 } else { 4 });
        if held > OWN_WAITING_BYTES && ration.used() + size > limit {
            let remark = "more requests are waiting than --memory allows; try again shortly";
            return Err(Fault::new(response::UNAVAILABLE, remark));
        }
        ration.charge(&self.waiting, held);
        Ok(request.into_owned())
    }

    pub fn release(&self, request: Command<'static>) {
        self.rations.waiting.charge(&self.waiting, self.waiting.get() - request.size() - BYTES_PER_TASK);
    }

    #[inline]
    fn answer(&self, request: Head, write: impl FnOnce(&mut Output)) {
        if !request.is_one_way() && !self.is_closed.get() {
            self.revise_output(write);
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
        let is_listening = self.is_open() && self.unread.get() <= MAX_UNREAD_BYTES + MAX_FRAME;
        if is_listening {
            self.revise_output(|output| fields(FrameWriter::new(output.buffer(), head)).finish(body));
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
