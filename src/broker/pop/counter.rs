//! What a shard remembers, in memory alone, about the pops that come to it.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::broker::Broker;
use crate::broker::catalog::GroupId;
use crate::broker::filter::fingerprint;
use crate::broker::ledger::Seat;
use crate::broker::shard::Shard;
use crate::store::{QueueKey, TopicId};

const HEAD_START: Duration = Duration::from_micros(500);

/// Which of a topic's queues a pop takes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reader {
    Ordinary,
    AllLite,
    /// The lite topics that the client with this hash has subscribed to.
    Subscriber(u64),
}

impl Reader {
    pub fn subscriber(client_id: &str) -> Self {
        Self::Subscriber(fingerprint(client_id))
    }
}

/// The members of a group that can stand in for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Party {
    pub reader: Reader,
    pub group: GroupId,
}

impl Party {
    const fn first_of(reader: Reader) -> Self {
        Self { reader, group: GroupId(0) }
    }
}

type ByParty<T> = RefCell<HashMap<TopicId, BTreeMap<Party, BTreeSet<T>>>>;

#[derive(Default)]
pub struct Counter {
    /// The cores that are to be told, once, when a party may find something new in a topic.
    interested: ByParty<usize>,
    /// The queues in which a party may have something to pop, so that idle ones cost a pop nothing.
    stocked: ByParty<u32>,
    /// Seats at which a pop is between reading the cursor and moving it.
    pub(super) busy: RefCell<HashSet<Seat>>,
    /// For a seat and a filter, the turn before which that filter wants nothing that was left for others.
    pub(super) searched: RefCell<HashMap<(Seat, u64), u64>>,
    /// Where each borrower may have leases.
    pub(super) borrowed: RefCell<HashMap<u64, HashSet<Seat>>>,
}

impl Counter {
    pub fn forget_all(&self) {
        let Self { interested, stocked, busy, searched, borrowed } = self;
        drop((interested.take(), stocked.take(), busy.take(), searched.take(), borrowed.take()));
    }

    pub fn retain(&self, keep: impl Fn(&Seat) -> bool) {
        let keeps =
            |topic, party: &Party| keep(&Seat { group: party.group, queue: QueueKey { topic, queue: 0 } });
        self.searched.borrow_mut().retain(|(seat, _), _| keep(seat));
        for (&topic, parties) in self.interested.borrow_mut().iter_mut() {
            parties.retain(|party, _| keeps(topic, party));
        }
        self.stocked.borrow_mut().retain(|&topic, parties| {
            parties.retain(|party, _| keeps(topic, party));
            !parties.is_empty()
        });
    }

    pub fn forget(&self, topic: TopicId, party: Party) {
        self.stocked.borrow_mut().entry(topic).and_modify(|parties| _ = parties.remove(&party));
        self.interested.borrow_mut().entry(topic).and_modify(|parties| _ = parties.remove(&party));
    }
}

impl Shard {
    /// Finds what a party that is new here may have to pop, in a topic that has had so many ordinary `queues`.
    pub(super) fn open_stock(&self, topic: TopicId, party: Party, queues: u32) {
        // One that has expired whole may still have messages on lease.
        let has_messages = |&queue: &u32| self.store.bounds(QueueKey { topic, queue }).end > 0;
        self.counter.stocked.borrow_mut().entry(topic).or_default().entry(party).or_insert_with(
            || match party.reader {
                Reader::Ordinary => (0..queues).filter(has_messages).collect(),
                Reader::AllLite => {
                    self.with_lite_table(topic, |table| table.queues().collect()).unwrap_or_default()
                }
                Reader::Subscriber(_) => BTreeSet::new(),
            },
        );
    }

    pub(super) fn first_stocked(&self, topic: TopicId, party: Party, among: Range<u32>) -> Option<u32> {
        self.counter.stocked.borrow().get(&topic)?.get(&party)?.range(among).next().copied()
    }

    pub(super) fn strike_off_if_empty(&self, party: Party, queue: QueueKey) {
        let (end, seat) = (self.store.bounds(queue).end, Seat { group: party.group, queue });
        if self.with_cursor(seat, |it| it.next >= end && it.leases.is_empty()) == Some(true) {
            self.strike_off(party, queue);
        }
    }

    pub(in crate::broker) fn strike_off(&self, party: Party, QueueKey { topic, queue }: QueueKey) {
        if let Some(queues) =
            self.counter.stocked.borrow_mut().get_mut(&topic).and_then(|it| it.get_mut(&party))
        {
            queues.remove(&queue);
        }
    }
}

impl Broker {
    /// Brings up to date which queues may have something for each party. Those that read lite topics are
    /// too many to be called at every arrival, so this calls the ones concerned.
    pub(in crate::broker) fn take_stock(self: &Rc<Self>, shard: &Shard, topic: TopicId) {
        let (woken, mut stocked) = (shard.store.take_woken(topic), shard.counter.stocked.borrow_mut());
        let (parties, mut concerned) = (stocked.entry(topic).or_default(), BTreeSet::new());
        let (lite, ordinary): (Vec<_>, Vec<_>) =
            woken.into_iter().partition(|&queue| QueueKey { topic, queue }.holds_copies());
        for (&party, queues) in parties.range_mut(..Party::first_of(Reader::Subscriber(0))) {
            if party.reader == Reader::Ordinary {
                queues.extend(&ordinary);
            } else if !lite.is_empty() {
                queues.extend(&lite);
                concerned.insert(party);
            }
        }
        for queue in lite {
            for party in shard.subscribers_of(QueueKey { topic, queue }) {
                parties.entry(party).or_default().insert(queue);
                concerned.insert(party);
            }
        }
        concerned.into_iter().for_each(|party| self.call_party(shard, topic, party));
    }

    pub(super) fn note_interest(
        self: &Rc<Self>,
        shard: &Rc<Shard>,
        topic: TopicId,
        party: Party,
        core: usize,
    ) {
        let mut interested = shard.counter.interested.borrow_mut();
        if let Entry::Vacant(_) = interested.entry(topic) {
            let (mut arrival, broker, shard) = (shard.store.watch_topic(topic), self.clone(), shard.clone());
            self.spawn_duty(async move {
                loop {
                    arrival.await;
                    if !broker.announce_arrival(&shard, topic) {
                        break;
                    }
                    arrival = shard.store.watch_topic(topic);
                }
            });
        }
        interested.entry(topic).or_default().entry(party).or_default().insert(core);
    }

    /// Says whether any party is still waiting.
    fn announce_arrival(self: &Rc<Self>, shard: &Shard, topic: TopicId) -> bool {
        self.take_stock(shard, topic);
        let mut interested = shard.counter.interested.borrow_mut();
        let mut ordinary = interested.remove(&topic).unwrap_or_default();
        let lite = ordinary.split_off(&Party::first_of(Reader::AllLite));
        ordinary.into_iter().for_each(|(party, cores)| self.call_lobbies(cores, topic, party));
        !lite.is_empty() && interested.insert(topic, lite).is_none()
    }

    /// Tells waiting pops that the leases of a seat have changed.
    pub(super) fn call_waiting(self: &Rc<Self>, shard: &Shard, Seat { group, queue }: Seat) {
        if queue.holds_copies() {
            shard.store.wake(queue);
        } else {
            self.call_party(shard, queue.topic, Party { reader: Reader::Ordinary, group });
        }
    }

    pub(super) fn call_party(self: &Rc<Self>, shard: &Shard, topic: TopicId, party: Party) {
        let cores = shard.counter.interested.borrow_mut().get_mut(&topic).and_then(|it| it.remove(&party));
        self.call_lobbies(cores.unwrap_or_default(), topic, party);
    }

    /// The shard's own core would win every race, so one core, drawn by lot, gets a head start.
    fn call_lobbies(self: &Rc<Self>, cores: BTreeSet<usize>, topic: TopicId, party: Party) {
        let call = move |broker: &Self, core| {
            if core == broker.outbox.core() {
                broker.lobby.call((topic, party));
            } else {
                broker.run_on(core, move |broker| broker.lobby.call((topic, party)));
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
