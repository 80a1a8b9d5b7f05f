//! What a shard remembers, in memory alone, about the pops that come to it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::broker::Broker;
use crate::broker::catalog::GroupId;
use crate::broker::ledger::Seat;
use crate::broker::shard::Shard;
use crate::store::TopicId;

const HEAD_START: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Counter {
    /// The cores that are to be told, once, when a group may find something new in a topic.
    interested: RefCell<HashMap<TopicId, HashMap<GroupId, BTreeSet<usize>>>>,
    /// Seats at which a pop is between reading the cursor and moving it.
    pub(super) busy: RefCell<HashSet<Seat>>,
    /// For a seat and a filter, the turn before which that filter wants nothing that was left for others.
    pub(super) searched: RefCell<HashMap<(Seat, u64), u64>>,
}

impl Counter {
    pub fn retain(&self, keep: impl Fn(&Seat) -> bool) {
        self.searched.borrow_mut().retain(|(seat, _), _| keep(seat));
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
