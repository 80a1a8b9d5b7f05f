//! What one connection holds: the clients that use it, and their sends in flight.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::ensure;
use foldhash::HashMap;
use futures_lite::future::poll_once;
use h2::RecvStream;
use h2::server::SendResponse;

use super::call::{Call, Caller};
use super::codes::{method, status};
use super::fault::Fault;
use super::relay::Relay;
use super::reply::Parcel;
use super::service::{self, Sends};
use super::session::Session;
use crate::broker::{Broker, Refusal};
use crate::edge::Line;

/// At once. A client keeps further calls back itself.
pub const MAX_CALLS: u32 = 1024;
const MAX_CLIENTS: usize = 256;
/// Calls that a client may cancel within [`RESET_PERIOD`]. Each has cost work, and freed its place at once.
const MAX_RESETS: u32 = 10 * MAX_CALLS;
const RESET_PERIOD: Duration = Duration::from_secs(10);

pub struct Connection {
    pub broker: Rc<Broker>,
    pub line: Rc<Line>,
    pub sends: Sends,
    pub relay: Relay,
    /// The answer to every call, if the broker has too many connections.
    pub refusal: Option<Refusal>,
    /// By client id. Some libraries put all the clients of a process on one connection.
    sessions: RefCell<HashMap<String, Rc<Session>>>,
    /// Since which uptime, and how many.
    resets: Cell<(Duration, u32)>,
}

impl Connection {
    pub fn new(line: Rc<Line>, refusal: Option<Refusal>) -> Rc<Self> {
        let (sends, relay, sessions, resets) = Default::default();
        Rc::new(Self { broker: line.broker.clone(), line, sends, relay, refusal, sessions, resets })
    }

    /// Never waits. Calls start in the order of their arrival, and a send usually needs no task.
    pub async fn take(
        self: &Rc<Self>,
        request: http::Request<RecvStream>,
        respond: SendResponse<Parcel>,
    ) -> anyhow::Result<()> {
        ensure!(
            self.resets.get().1 <= MAX_RESETS,
            "it has cancelled over {MAX_RESETS} calls in {RESET_PERIOD:?}"
        );
        if self.broker.is_in_office() || request.uri().path() == method::ROUTE || self.refusal.is_some() {
            self.serve(request, respond).await;
        } else {
            self.broker.spawn(self.clone().relay(request, respond));
        }
        Ok(())
    }

    /// Returns as soon as the call has to wait.
    pub(super) async fn serve(
        self: &Rc<Self>,
        request: http::Request<RecvStream>,
        respond: SendResponse<Parcel>,
    ) {
        let (head, body) = request.into_parts();
        let mut serving =
            service::serve(head.uri.path(), Call::new(self.clone(), &head.headers, body, respond));
        if poll_once(&mut serving).await.is_none() {
            // A route changes nothing here, and may be waiting for the next master.
            let engagement = (head.uri.path() != method::ROUTE).then(|| self.broker.engage());
            self.broker.spawn(async move {
                serving.await;
                drop(engagement);
            });
        }
    }

    pub fn note_reset(&self) {
        let ((since, count), now) = (self.resets.get(), self.broker.host.uptime());
        self.resets.set(if now < since + RESET_PERIOD { (since, count + 1) } else { (now, 1) });
    }

    pub fn session(self: &Rc<Self>, caller: &Caller) -> Result<Rc<Session>, Fault> {
        let (mut sessions, id) = (self.sessions.borrow_mut(), caller.id()?);
        if let Some(session) = sessions.get(id) {
            return Ok(session.clone());
        } else if sessions.len() >= MAX_CLIENTS || !self.line.is_open() {
            return Err(Fault::new(
                status::TOO_MANY_REQUESTS,
                format!("at most {MAX_CLIENTS} clients share a connection"),
            ));
        }
        Ok(sessions.entry(id.into()).or_insert(Session::new(self.clone(), id.into(), caller)).clone())
    }

    pub fn take_session(&self, id: &str) -> Option<Rc<Session>> {
        self.sessions.borrow_mut().remove(id)
    }

    pub fn end_sessions(&self) {
        self.sessions.take().into_values().for_each(|session| session.end());
    }
}
