//! A shard as the broker sees it: a store, the sends that wait for its next commit, and what the
//! consumer features keep beside it in memory alone.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::catalog::GroupId;
use super::kind::Handling;
use super::ledger::{Ledger, Seat};
use super::send::{Order, Ticket};
use super::{Broker, Reason, locks, offsets, pop, pull, transactions};
use crate::runtime::{Bell, Host};
use crate::store::message::Message;
use crate::store::{Appended, Store, TopicId};

/// Keeps a change that lists seats or offsets well within the largest record.
pub const MAX_PER_CHANGE: usize = 50_000;

pub struct Shard {
    pub host: Rc<dyn Host>,
    pub store: Rc<Store<Ledger>>,
    pub gathered: offsets::Gathered,
    pub renewals: locks::Renewals,
    pub readers: pull::Readers,
    pub shelves: pull::Shelves,
    pub counter: pop::Counter,
    pub timer_scheduled: Bell,
    pub checks: transactions::Checks,
    pub max_transactions: usize,
    /// In the order of the log.
    unacknowledged: RefCell<VecDeque<(Ticket, Appended)>>,
    appended: Bell,
    stopping: Cell<bool>,
}

impl Shard {
    pub fn new(host: Rc<dyn Host>, store: Store<Ledger>, max_transactions: usize) -> Self {
        let (gathered, readers, shelves, counter, timer_scheduled, checks) = Default::default();
        let (unacknowledged, appended, stopping) = Default::default();
        let (renewals, store) = (locks::Renewals::starting_at(host.uptime()), Rc::new(store));
        Self {
            host,
            store,
            gathered,
            renewals,
            readers,
            shelves,
            counter,
            timer_scheduled,
            checks,
            max_transactions,
            unacknowledged,
            appended,
            stopping,
        }
    }

    /// Refuses further sends, and returns when all that was taken is durable.
    pub async fn stop(&self) {
        self.stopping.set(true);
        self.write_gathered();
        self.store.settle().await;
    }

    /// Drops all that concerns other topics and groups.
    pub fn retain(&self, keeps_topic: impl Fn(TopicId) -> bool, keeps_group: impl Fn(GroupId) -> bool) {
        let keeps = |seat: &Seat| keeps_topic(seat.queue.topic) && keeps_group(seat.group);
        self.store.retain_topics(&keeps_topic, |ledger| {
            ledger.cursors.retain(|seat, _| keeps(seat));
            ledger.locks.retain(|seat, _| keeps(seat));
            ledger.transactions.retain(|_, transaction| keeps_topic(transaction.topic()));
        });
        self.renewals.retain(keeps);
        self.readers.retain(keeps);
        self.shelves.retain(keeps);
        self.counter.retain(keeps);
    }

    /// Only a lone message can have any handling but the default.
    #[inline]
    pub fn append(
        &self,
        broker: &Broker,
        Order { place, handling, ticket }: Order,
        messages: &[Message<'_>],
    ) {
        if self.stopping.get() {
            return broker.acknowledge(ticket, Err(Reason::Unavailable.because("the broker is stopping")));
        }
        let appended = match handling {
            Handling::Delayed(due) | Handling::Timed(due) => self.schedule(place.key, due, &messages[0]),
            Handling::Half(check_at) => match self.begin(place.key, &messages[0], check_at) {
                Ok(appended) => appended,
                Err(refusal) => return broker.acknowledge(ticket, Err(refusal)),
            },
            _ => self.store.append(place.key, messages),
        };
        self.unacknowledged.borrow_mut().push_back((ticket, appended));
        self.appended.ring();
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
