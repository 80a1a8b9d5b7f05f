//! A shard as the broker sees it: a store, and the sends that wait for its next commit.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::ledger::Ledger;
use super::send::Ticket;
use super::{Broker, Reason};
use crate::runtime::{Bell, Host};
use crate::store::message::Message;
use crate::store::{Appended, QueueKey, Store};

pub struct Shard {
    pub host: Rc<dyn Host>,
    pub store: Rc<Store<Ledger>>,
    /// In the order of the log.
    unacknowledged: RefCell<VecDeque<(Ticket, Appended)>>,
    appended: Bell,
    stopping: Cell<bool>,
}

impl Shard {
    pub fn new(host: Rc<dyn Host>, store: Store<Ledger>) -> Self {
        let (unacknowledged, appended, stopping) = Default::default();
        Self { host, store: Rc::new(store), unacknowledged, appended, stopping }
    }

    pub fn refuse_sends(&self) {
        self.stopping.set(true);
    }

    #[inline]
    pub fn append(&self, broker: &Broker, queue: QueueKey, messages: &[Message<'_>], ticket: Ticket) {
        if self.stopping.get() {
            return broker.acknowledge(ticket, Err(Reason::Unavailable.because("the broker is stopping")));
        }
        let appended = self.store.append(queue, messages);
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
