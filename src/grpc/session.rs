//! One client on one connection, as the broker's register knows it.
//!
//! Any call can add to what is known, since a client's calls overtake its settings at its start, and
//! after the broker's.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use async_lock::Mutex;
use bytes::Bytes;
use event_listener::Event;
use foldhash::HashMap;

use super::call::Caller;
use super::codes::transport;
use super::connection::Connection;
use super::dialect::Dialect;
use super::fault::Fault;
use super::framing::framed;
use super::guard::Credentials;
use super::messages::{RecoverTransaction, Status, TelemetryCommand, UnsubscribeLite};
use super::reply::Reply;
use super::service::delivery;
use crate::broker::{Client, Filter, Introduction, Link, Member, Reason, Refusal, StartFrom, Subscription};
use crate::store::message::Message;

/// A stock client is in one group.
const MAX_GROUPS: usize = 16;
/// These clients are numbered apart from RocketMQ, whose 5.0.0 was the first release to serve them.
const REPORTED_VERSION: i32 = 413;

pub struct Session {
    connection: Rc<Connection>,
    pub id: String,
    pub link: Link,
    dialect: Dialect,
    /// Of its first call. What the client is told unasked goes by this user's rights.
    credentials: Credentials,
    /// Its `client_type`, once it has said.
    pub kind: Cell<Option<i32>>,
    /// Node does not wait for one change of its lite topics before it sends the next.
    pub changing_lite_topics: Mutex<()>,
    groups: RefCell<HashMap<String, Member>>,
    /// The open telemetry stream, with its number.
    telemetry: RefCell<(u64, Option<Reply>)>,
    has_ended: Cell<bool>,
    ended: Event,
}

impl Session {
    pub fn new(connection: Rc<Connection>, id: String, caller: &Caller) -> Rc<Self> {
        let (kind, changing_lite_topics, groups, telemetry, has_ended, ended) = Default::default();
        Rc::new(Self {
            link: connection.broker.new_link(connection.line.is_forwarded),
            connection,
            id,
            dialect: caller.dialect,
            credentials: caller.credentials.clone(),
            kind,
            changing_lite_topics,
            groups,
            telemetry,
            has_ended,
            ended,
        })
    }

    /// Tells the register that the client is alive, and what it reads.
    pub async fn announce(self: &Rc<Self>) -> Result<(), Fault> {
        self.require_alive()?;
        let groups = self.groups.borrow().clone();
        Ok(self.connection.broker.heartbeat((self.link, self.clone()), self.id.clone(), groups).await?)
    }

    pub fn require_alive(&self) -> Result<(), Refusal> {
        if self.has_ended.get() { Err(Refusal::client_has_left()) } else { Ok(()) }
    }

    /// The names must be sound, or every later announcement would fail.
    pub fn revise_subscriptions(
        &self,
        group: &str,
        revise: impl FnOnce(&mut BTreeMap<String, Subscription>),
    ) -> Result<(), Fault> {
        let mut groups = self.groups.borrow_mut();
        if groups.len() >= MAX_GROUPS && !groups.contains_key(group) {
            return Err(Reason::NoPermission
                .because(format!("a client is in at most {MAX_GROUPS} groups"))
                .into());
        }
        let member = groups.entry(group.into()).or_insert_with(|| Member {
            client_id: self.id.clone(),
            is_broadcast: false,
            only_pops: true,
            is_pushed: true,
            start_from: StartFrom::Last,
            subscriptions: BTreeMap::new(),
        });
        revise(&mut member.subscriptions);
        Ok(())
    }

    /// Makes the client a member that reads `topic` with `filter`, unless it is.
    pub async fn subscribe(
        self: &Rc<Self>,
        group: &str,
        topic: &str,
        filter: &Arc<Filter>,
    ) -> Result<(), Fault> {
        let wanted = subscription(filter.clone());
        if self.groups.borrow().get(group).and_then(|member| member.subscriptions.get(topic)) == Some(&wanted)
        {
            return Ok(());
        }
        self.revise_subscriptions(group, |all| _ = all.insert(topic.into(), wanted))?;
        Box::pin(self.announce()).await
    }

    /// A producer's group is named as its topic.
    pub fn produce(self: &Rc<Self>, topic: &str) {
        if !self.has_ended.get() {
            self.connection.broker.add_producer(self.link, self, topic.as_bytes());
        }
    }

    /// Ends any earlier stream, and returns the number of this one.
    pub fn open_telemetry(&self, reply: Reply) -> u64 {
        let number = self.telemetry.borrow().0 + 1;
        self.telemetry.replace((number, Some(reply))).1.into_iter().for_each(Reply::finish);
        number
    }

    pub fn take_telemetry(&self, number: u64) -> Option<Reply> {
        let (current, reply) = &mut *self.telemetry.borrow_mut();
        reply.take_if(|_| *current == number)
    }

    /// Says whether the command is on its way.
    pub fn tell(&self, command: TelemetryCommand) -> bool {
        let command = TelemetryCommand { status: Some(Status::ok()), ..command };
        self.connection.line.is_listening()
            && self.telemetry.borrow_mut().1.as_mut().is_some_and(|reply| reply.send(framed(&command)))
    }

    /// Call this after taking it from its connection.
    pub fn end(&self) {
        self.has_ended.set(true);
        self.ended.notify(usize::MAX);
        let (broker, link) = (self.connection.broker.clone(), self.link);
        self.connection.broker.spawn(async move { broker.depart(link).await });
    }

    pub async fn ended(&self) {
        if !self.has_ended.get() {
            self.ended.listen().await;
        }
    }
}

pub fn subscription(filter: Arc<Filter>) -> Subscription {
    Subscription { filter, version: 1 }
}

impl Client for Session {
    fn introduce(&self) -> Introduction {
        let (client_id, address) = (self.id.clone(), self.connection.line.stream.peer());
        Introduction { client_id, address, language: self.dialect.language(), version: REPORTED_VERSION }
    }

    fn lite_topic_lost(&self, name: &str) {
        let unsubscribe_lite = Some(UnsubscribeLite { lite_topic: name.into() });
        self.tell(TelemetryCommand { unsubscribe_lite, ..TelemetryCommand::default() });
    }

    fn check_transaction(&self, half: &Message<'_>) -> bool {
        if !self.credentials.authenticate(&self.connection.broker).is_ok_and(|it| it.may_decide(half)) {
            return false;
        }
        let message =
            delivery::of(half, &String::from_utf8_lossy(half.topic), self.dialect, Bytes::copy_from_slice);
        let recover_transaction =
            Some(RecoverTransaction { transaction_id: message.system.message_id.clone(), message });
        self.tell(TelemetryCommand { recover_transaction, ..TelemetryCommand::default() })
    }

    /// Other clients may share the connection, so it stays.
    fn disconnect(&self) {
        if !self.has_ended.get() {
            let telemetry = self.telemetry.borrow_mut().1.take();
            telemetry.into_iter().for_each(|reply| {
                reply.fail(transport::UNAVAILABLE, "no heartbeat has come for two minutes")
            });
            self.connection.take_session(&self.id).into_iter().for_each(|session| session.end());
        }
    }
}
