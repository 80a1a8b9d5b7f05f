//! What a shard remembers, in memory alone, about the pops that come to it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use crate::broker::Broker;
use crate::broker::catalog::GroupId;
use crate::broker::ledger::Seat;
use crate::broker::shard::Shard;
use crate::store::TopicId;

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
    pub(super) fn call_waiting(&self, shard: &Shard, topic: TopicId, group: GroupId) {
        let cores =
            shard.counter.interested.borrow_mut().get_mut(&topic).and_then(|groups| groups.remove(&group));
        self.call_lobbies(cores.unwrap_or_default(), topic, group);
    }

    fn call_lobbies(&self, cores: BTreeSet<usize>, topic: TopicId, group: GroupId) {
        for core in cores {
            if core == self.outbox.core() {
                self.lobby.call((topic, group));
            } else {
                self.run_on(core, move |broker| broker.lobby.call((topic, group)));
            }
        }
    }
}
