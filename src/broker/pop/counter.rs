//! What a shard remembers, in memory alone, about the pops that come to it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::broker::Broker;
use crate::broker::catalog::GroupId;
use crate::broker::ledger::Seat;
use crate::broker::shard::Shard;
use crate::store::{QueueKey, TopicId};

const HEAD_START: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Counter {
    /// The cores that are to be told, once, when a group may find something new in a topic.
    interested: RefCell<HashMap<TopicId, HashMap<GroupId, BTreeSet<usize>>>>,
    /// The queues in which a group may have something to pop, so that idle ones cost a pop nothing.
    stocked: RefCell<HashMap<TopicId, HashMap<GroupId, BTreeSet<u32>>>>,
    /// Seats at which a pop is between reading the cursor and moving it.
    pub(super) busy: RefCell<HashSet<Seat>>,
    /// For a seat and a filter, the turn before which that filter wants nothing that was left for others.
    pub(super) searched: RefCell<HashMap<(Seat, u64), u64>>,
}

impl Counter {
    pub fn retain(&self, keep: impl Fn(&Seat) -> bool) {
        self.searched.borrow_mut().retain(|(seat, _), _| keep(seat));
        self.stocked.borrow_mut().retain(|&topic, groups| {
            groups.retain(|&group, _| keep(&Seat { group, queue: QueueKey { topic, queue: 0 } }));
            !groups.is_empty()
        });
    }
}

impl Shard {
    /// Brings up to date which of a topic's first `queues` may have something for each group.
    pub(super) fn take_stock(&self, topic: TopicId, group: GroupId, queues: u32) {
        let (woken, mut stocked) = (self.store.take_woken(topic), self.counter.stocked.borrow_mut());
        let groups = stocked.entry(topic).or_default();
        // One that has expired whole may still have messages on lease.
        let has_messages = |&queue: &u32| self.store.bounds(QueueKey { topic, queue }).end > 0;
        groups.entry(group).or_insert_with(|| (0..queues).filter(has_messages).collect());
        groups.values_mut().for_each(|stocked| stocked.extend(&woken));
    }

    pub(super) fn first_stocked(&self, topic: TopicId, group: GroupId, among: Range<u32>) -> Option<u32> {
        self.counter.stocked.borrow().get(&topic)?.get(&group)?.range(among).next().copied()
    }

    pub(super) fn strike_off_if_empty(&self, Seat { group, queue }: Seat) {
        let end = self.store.bounds(queue).end;
        let is_empty = self.with_cursor(Seat { group, queue }, |it| it.next >= end && it.leases.is_empty());
        let mut stocked = self.counter.stocked.borrow_mut();
        if is_empty == Some(true)
            && let Some(queues) = stocked.get_mut(&queue.topic).and_then(|groups| groups.get_mut(&group))
        {
            queues.remove(&queue.queue);
        }
    }
}

impl Broker {
    pub(super) fn note_interest(
        self: &Rc<Self>,
        shard: &Rc<Shard>,
        topic: TopicId,
        group: GroupId,
        core: usize,
    ) {
        let mut interested = shard.counter.interested.borrow_mut();
        if let Entry::Vacant(_) = interested.entry(topic) {
            let (arrival, broker, shard) = (shard.store.watch_topic(topic), self.clone(), shard.clone());
            self.spawn(async move {
                arrival.await;
                let groups = shard.counter.interested.borrow_mut().remove(&topic);
                groups
                    .into_iter()
                    .flatten()
                    .for_each(|(group, cores)| broker.call_lobbies(cores, topic, group));
            });
        }
        interested.entry(topic).or_default().entry(group).or_default().insert(core);
    }

    /// Tells waiting pops that a group's leases have changed.
    pub(super) fn call_waiting(self: &Rc<Self>, shard: &Shard, topic: TopicId, group: GroupId) {
        let cores =
            shard.counter.interested.borrow_mut().get_mut(&topic).and_then(|groups| groups.remove(&group));
        self.call_lobbies(cores.unwrap_or_default(), topic, group);
    }

    /// The shard's own core would win every race, so one core, drawn by lot, gets a head start.
    fn call_lobbies(self: &Rc<Self>, cores: BTreeSet<usize>, topic: TopicId, group: GroupId) {
        let call = move |broker: &Self, core| {
            if core == broker.outbox.core() {
                broker.lobby.call((topic, group));
            } else {
                broker.run_on(core, move |broker| broker.lobby.call((topic, group)));
            }
        };
        let mut cores: Vec<_> = cores.into_iter().collect();
        if !cores.is_empty() {
            call(self, cores.swap_remove(self.host.random() as usize % cores.len()));
        }
        if !cores.is_empty() {
            let broker = self.clone();
            self.spawn(async move {
                broker.host.sleep(HEAD_START).await;
                cores.into_iter().for_each(|core| call(&broker, core));
            });
        }
    }
}
