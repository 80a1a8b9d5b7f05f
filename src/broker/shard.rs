//! A shard as the broker sees it: a store, the sends that wait for its next commit, and what the
//! consumer features keep beside it in memory alone.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use bytesize::ByteSize;

use super::catalog::GroupId;
use super::kind::Handling;
use super::ledger::{Ledger, Seat};
use super::send::{Order, Ticket};
use super::{
    Broker, Meter, Reason, Refusal, lite, locks, offsets, pop, pull, retention, timers, transactions,
};
use crate::runtime::{BLOCK, Bell, Host};
use crate::store::message::Message;
use crate::store::{Appended, ShardId, Store, TopicId};

/// Keeps a change that lists seats or offsets well within the largest record.
pub const MAX_PER_CHANGE: usize = 50_000;

/// How much a shard's ledger may have open.
#[derive(Clone, Copy)]
pub struct Limits {
    pub transactions: usize,
    pub leases: usize,
    /// And as many subscriptions to them.
    pub lite_topics: usize,
}

impl Limits {
    /// Gives each kind the `memory`. An entry counts with those beside it in other tables, and their slack.
    pub fn new(memory: usize) -> Self {
        Self {
            transactions: memory / 200,
            leases: (memory / 128).max(2 * pop::MAX_LEASES),
            lite_topics: (memory / 256).min(lite::MAX_PER_SHARD),
        }
    }
}

pub struct Shard {
    pub id: ShardId,
    pub host: Rc<dyn Host>,
    pub store: Rc<Store<Ledger>>,
    pub limits: Limits,
    pub gathered: offsets::Gathered,
    pub renewals: locks::Renewals,
    pub readers: pull::Readers,
    pub shelves: pull::Shelves,
    pub counter: pop::Counter,
    pub subscribers: lite::Subscribers,
    pub timers: timers::Timers,
    pub checks: transactions::Checks,
    pub upkeep: retention::Upkeep,
    /// In the order of the log.
    unacknowledged: RefCell<VecDeque<(Ticket, Appended)>>,
    appended: Bell,
    /// Why, if it does.
    pub refuses_sends: Cell<Option<&'static str>>,
    is_full: Cell<bool>,
}

impl Shard {
    pub fn new(id: ShardId, host: Rc<dyn Host>, store: Store<Ledger>, limits: Limits) -> Self {
        let (gathered, readers, shelves, counter, subscribers, timers, checks, upkeep) = Default::default();
        let (unacknowledged, appended, refuses_sends, is_full) = Default::default();
        let (renewals, store) = (locks::Renewals::default(), Rc::new(store));
        Self {
            id,
            host,
            store,
            limits,
            gathered,
            renewals,
            readers,
            shelves,
            counter,
            subscribers,
            timers,
            checks,
            upkeep,
            unacknowledged,
            appended,
            refuses_sends,
            is_full,
        }
    }

    /// Refuses further sends, and returns when all that was taken is durable.
    pub async fn stop(&self) {
        self.refuses_sends.set(Some("the broker is stopping"));
        self.write_gathered();
        self.store.settle().await;
    }

    /// Drops what is kept in memory alone.
    pub fn forget_clients(&self) {
        self.readers.retain(|_| false);
        self.shelves.retain(|_| false);
        self.forget_subscribers(|_, _, _| true);
        self.counter.forget_all();
        self.checks.forget_all();
    }

    /// Drops all that concerns other topics and groups.
    pub fn retain(&self, keeps_topic: impl Fn(TopicId) -> bool, keeps_group: impl Fn(GroupId) -> bool) {
        let keeps = |seat: &Seat| keeps_topic(seat.queue.topic) && keeps_group(seat.group);
        self.store.retain_topics(&keeps_topic, |ledger| ledger.retain(&keeps_topic, &keeps_group));
        self.renewals.retain(keeps);
        self.readers.retain(keeps);
        self.shelves.retain(keeps);
        self.forget_subscribers(|topic, group, _| !keeps_topic(topic) || !keeps_group(group));
        self.counter.retain(keeps);
        self.upkeep.look_again();
    }

    /// Only a lone message can wait.
    #[inline]
    pub fn append(
        &self,
        broker: &Broker,
        Order { place, handling, ticket }: Order,
        messages: &[Message<'_>],
    ) {
        let size = handling.stored_size(messages);
        let appended = self.require_space(size).and_then(|()| match handling {
            Handling::Delayed(due) | Handling::Timed(due) => Ok(self.schedule(place.key, due, &messages[0])),
            Handling::Half(check_at) => self.begin(place.key, &messages[0], check_at),
            Handling::Lite => self.append_lite(place.key, messages),
            _ => Ok(self.store.append(place.key, messages)),
        });
        match appended {
            Ok(appended) => {
                self.unacknowledged.borrow_mut().push_back((ticket, appended));
                self.appended.ring();
                broker.meters.count(Meter::Received(place.key.topic), messages.len(), size);
            }
            Err(refusal) => broker.acknowledge(ticket, Err(refusal)),
        }
    }

    #[inline]
    fn require_space(&self, len: usize) -> Result<(), Refusal> {
        if let Some(remark) = self.refuses_sends.get() {
            return Err(Reason::Unavailable.because(remark));
        } else if self.store.take_space(len) {
            self.is_full.set(false);
            return Ok(());
        }
        let remark = self.disk_is_full();
        if !self.is_full.replace(true) {
            tracing::warn!(shard = self.id, "{remark}");
        }
        Err(Reason::Unavailable.because(remark))
    }

    fn disk_is_full(&self) -> String {
        let reserve = ByteSize(self.store.settings().reserve);
        format!("the disk is full but for its reserve of {reserve}; sends resume when space is freed")
    }

    pub fn reason_to_refuse(&self) -> Option<String> {
        let is_full = || self.store.spare_space() < BLOCK as u64;
        self.refuses_sends.get().map(str::to_owned).or_else(|| is_full().then(|| self.disk_is_full()))
    }

    pub async fn acknowledge_forever(self: Rc<Self>, broker: Rc<Broker>) {
        loop {
            let oldest = self.unacknowledged.borrow().front().map(|(_, appended)| appended.end);
            let Some(end) = oldest else {
                self.appended.rung().await;
                continue;
            };
            let committed = self.store.committed(end).await;
            let next =
                || self.unacknowledged.borrow_mut().pop_front_if(|(_, appended)| appended.end <= committed);
            while let Some((ticket, appended)) = next() {
                broker.acknowledge(ticket, Ok(appended));
            }
        }
    }
}
