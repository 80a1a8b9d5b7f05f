//! One client's connection, whatever it speaks: writing to it, and bounding what it holds.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;

use async_lock::{Semaphore, SemaphoreGuard};
use event_listener::{Event, EventListener};

use super::output::Output;
use super::rations::{MAX_SILENT_SWEEPS, MAX_STALLED_SWEEPS, RETRY, Rations};
use super::throttle::Throttle;
use crate::broker::{Broker, Principal, Reason, Refusal};
use crate::cluster::{Cluster, Way};
use crate::runtime::Bell;
use crate::runtime::net::Stream;

/// With more replies than this unread, nothing further is read from the client or for it.
const MAX_UNREAD_BYTES: usize = 2 << 20;
/// A client that reads less than this between two sweeps counts as stalled.
const MIN_PROGRESS: usize = 256 << 10;
/// Large replies that may be in the making at once.
const MAX_BULK_REPLIES: usize = 8;
/// A task and its bookkeeping, beyond the bytes of its request.
const BYTES_PER_TASK: usize = 2 << 10;
/// What a connection may have waiting whatever the others hold.
const OWN_WAITING_BYTES: usize = 16 << 10;

pub struct Line {
    pub broker: Rc<Broker>,
    pub cluster: Rc<Cluster>,
    /// Its number at the reception.
    protocol: usize,
    /// Another node passes on what the client says.
    pub is_forwarded: bool,
    /// The broker's remoting address as this client should know it.
    pub broker_address: SocketAddr,
    pub stream: Stream,
    pub rations: Rc<Rations>,
    pub(super) throttle: Throttle,
    tally: Tally,
    output: RefCell<Output>,
    has_output: Bell,
    drained: Event,
    closed: Event,
    bulk_replies: Semaphore,
}

#[derive(Default)]
struct Tally {
    unread: Cell<usize>,
    /// The part of that which the protocol has not yet put in the output.
    withheld: Cell<usize>,
    unfinished: Cell<usize>,
    waiting: Cell<usize>,
    /// Since the last sweep.
    written: Cell<usize>,
    unread_sweeps: Cell<u32>,
    unfinished_sweeps: Cell<u32>,
    silent_sweeps: Cell<u32>,
    was_denied: Cell<bool>,
    is_closed: Cell<bool>,
}

/// The memory of a request that is being served.
pub struct Hold {
    line: Rc<Line>,
    size: usize,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let waiting = &self.line.tally.waiting;
        self.line.rations.waiting.charge(waiting, waiting.get() - self.size);
    }
}

impl Line {
    /// A request of up to this size never waits for larger ones.
    pub const SMALL_REQUEST: usize = 8 << 10;

    pub(super) fn open(
        cluster: Rc<Cluster>,
        rations: Rc<Rations>,
        (stream, protocol, is_forwarded): (Stream, usize, bool),
        broker_address: SocketAddr,
    ) -> Rc<Self> {
        let (throttle, tally, output, has_output, drained, closed) = Default::default();
        let bulk_replies = Semaphore::new(MAX_BULK_REPLIES);
        let line = Rc::new(Self {
            broker: cluster.broker.clone(),
            cluster,
            protocol,
            is_forwarded,
            broker_address,
            stream,
            rations,
            throttle,
            tally,
            output,
            has_output,
            drained,
            closed,
            bulk_replies,
        });
        line.broker.spawn(line.clone().write_output());
        line
    }

    /// Who is to serve this client. It waits a little if there is no master.
    pub async fn way(&self) -> Result<Way, Refusal> {
        self.way_to(&self.broker.config.broker_name).await
    }

    pub async fn way_to(&self, broker: &str) -> Result<Way, Refusal> {
        self.cluster.way_to(broker, self.protocol, self.stream.peer()).await
    }

    /// Logs the first that a connection meets with, so that a client cannot fill the log by asking.
    #[cold]
    pub fn note_denial(&self, user: Option<&[u8]>, refusal: &Refusal) {
        if !self.tally.was_denied.replace(true) {
            // A name that is nobody's may be a secret that was typed in the wrong place.
            let user = user.filter(|&name| matches!(self.broker.principal(Some(name)), Principal::User(_)));
            let user = user.map(String::from_utf8_lossy);
            tracing::warn!(client = %self.stream.peer(), user = user.as_deref(), "denied: {refusal}");
        }
    }

    async fn write_output(self: Rc<Self>) {
        while self.is_open() {
            if self.output.borrow().is_empty() {
                self.has_output.rung().await;
                continue;
            }
            match poll_fn(|context| self.stream.poll_write_vectored(context, &self.output.borrow().slices()))
                .await
            {
                Ok(written) => {
                    self.tally.written.update(|before| before + written);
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
        self.rations.unread.charge(&self.tally.unread, output.len() + self.tally.withheld.get());
    }

    /// All that is written while the core's other tasks have their turn leaves in one system call.
    #[inline]
    pub fn write(&self, write: impl FnOnce(&mut Output)) {
        if self.is_open() {
            self.revise_output(write);
            self.has_output.ring();
        }
    }

    /// Counts replies as unread while the protocol keeps them back, and no longer with a negative `change`.
    pub fn withhold(&self, change: isize) {
        self.revise_output(|_| self.tally.withheld.update(|bytes| bytes.strict_add_signed(change)));
        if change < 0 {
            self.drained.notify(usize::MAX);
        }
    }

    pub fn unread(&self) -> usize {
        self.tally.unread.get()
    }

    pub(super) fn note_heard(&self) {
        self.tally.silent_sweeps.set(0);
    }

    /// Counts the bytes of requests that have arrived in part.
    pub fn note_unfinished(&self, revise: impl FnOnce(usize) -> usize, has_finished_one: bool) {
        self.rations.unfinished.charge(&self.tally.unfinished, revise(self.tally.unfinished.get()));
        if has_finished_one {
            self.tally.unfinished_sweeps.set(0);
        }
    }

    /// Ends the connection if it has gone silent, or sits on memory that others need.
    pub(super) fn sweep(&self) {
        let count = |sweeps: &Cell<u32>, goes_on: bool| {
            sweeps.set(if goes_on { sweeps.get() + 1 } else { 0 });
            sweeps.get()
        };
        let (tally, rations) = (&self.tally, &self.rations);
        let is_slow = tally.written.take() < MIN_PROGRESS && self.unread() > 0;
        let fault = if count(&tally.silent_sweeps, tally.waiting.get() == 0 || is_slow) > MAX_SILENT_SWEEPS {
            "it has been silent for two minutes"
        } else if count(&tally.unfinished_sweeps, rations.unfinished.is_spent() && self.is_dawdling())
            >= MAX_STALLED_SWEEPS
        {
            "memory is short, and it does not finish its frame"
        } else if count(&tally.unread_sweeps, is_slow) >= MAX_STALLED_SWEEPS && rations.unread.is_spent() {
            "memory is short, and it does not read its replies"
        } else {
            return self.output.borrow_mut().shrink();
        };
        if self.is_open() {
            tracing::info!(client = %self.stream.peer(), "closing a connection: {fault}");
            self.close();
        }
    }

    /// Whether the client has begun a request and is not getting on with it.
    fn is_dawdling(&self) -> bool {
        self.tally.unfinished.get() > Self::SMALL_REQUEST
            && (self.is_backed_up() || self.stream.unread_len() < Self::SMALL_REQUEST)
    }

    pub fn is_open(&self) -> bool {
        !self.tally.is_closed.get()
    }

    pub fn close(&self) {
        self.tally.is_closed.set(true);
        self.stream.shut_down();
        self.has_output.ring();
        self.drained.notify(usize::MAX);
        self.closed.notify(usize::MAX);
    }

    pub async fn closed(&self) {
        if self.is_open() {
            self.closed.listen().await;
        }
    }

    /// Returns when all the output is in the socket.
    pub async fn flushed(&self) {
        while !self.output.borrow().is_empty() && self.is_open() {
            self.drained.listen().await;
        }
    }

    /// Whether it is worth telling the client anything unasked.
    pub fn is_listening(&self) -> bool {
        self.is_open() && self.unread() <= MAX_UNREAD_BYTES * MAX_BULK_REPLIES
    }

    fn is_backed_up(&self) -> bool {
        self.unread() > MAX_UNREAD_BYTES
    }

    /// If the socket itself is backed up, something to wait for before reading more from it.
    pub fn congestion(&self) -> Option<EventListener> {
        (self.output.borrow().len() > MAX_UNREAD_BYTES && self.is_open()).then(|| self.drained.listen())
    }

    /// Says whether the client is still there.
    pub async fn room_to_reply(&self) -> bool {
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
            if unread.used() <= unread.limit * if self.unread() == 0 { 2 } else { 1 } {
                return Ok([own, shared]);
            }
            drop(shared);
            self.broker.host.sleep(RETRY).await;
        }
        Err(Refusal::client_has_left())
    }

    /// Takes room for a request of `len` bytes, if there is any. Those that `may_linger` get less of it, so
    /// that they never crowd out an acknowledgement.
    pub fn hold(self: &Rc<Self>, len: usize, may_linger: bool) -> Result<Hold, Refusal> {
        let (size, ration) = (len + BYTES_PER_TASK, &self.rations.waiting);
        let (held, limit) =
            (self.tally.waiting.get() + size, ration.limit / 4 * if may_linger { 3 } else { 4 });
        if held > OWN_WAITING_BYTES && ration.used() + size > limit {
            return Err(Reason::Unavailable
                .because("more requests are waiting than --memory allows; try again shortly"));
        }
        ration.charge(&self.tally.waiting, held);
        Ok(Hold { line: self.clone(), size })
    }
}
