//! Everything that follows from a shard's log, and the one way in which a record changes it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cache::Cache;
use super::clock::Clock;
use super::envelope::{self, Magic};
use super::folder::{Folder, Name};
use super::index::{Index, Summary};
use super::message::Message;
use super::queues::Queues;
use super::retention::Upkeep;
use super::timers::Timers;
use super::{Position, QueueKey, Result, SegmentId, TopicId};
use crate::runtime::Millis;

const CHECKPOINT_MAGIC: Magic = b"PNTLchkp";

/// What the layer above keeps in a shard's log besides messages.
pub trait Ledger: Default + Serialize + DeserializeOwned + 'static {
    type Change: Serialize + DeserializeOwned;

    /// Called for each change in the order of the log, as it is appended and again when it is replayed.
    fn apply(&mut self, change: Self::Change);
}

/// Runs ahead of what is committed, so that each decision sees those made before it.
pub(super) struct State<L> {
    pub queues: RefCell<Queues>,
    pub index: Index,
    pub timers: RefCell<Timers>,
    pub clock: RefCell<Clock>,
    /// The segment with the newest snapshot.
    pub snapshot_in: Cell<Option<SegmentId>>,
    pub ledger: RefCell<L>,
}

type Checkpoint<L> = (Vec<Summary>, Queues, Timers, Clock, Option<SegmentId>, L);

impl<L: Ledger> State<L> {
    #[inline]
    pub fn apply_message(&self, queue: QueueKey, position: Position, size: usize, message: &Message<'_>) {
        self.queues.borrow_mut().entry(queue).or_default().push(
            position.segment(),
            message.offset,
            message.stored_at,
        );
        self.index.with_open(|index| index.add_message(queue, position, size, message));
    }

    pub fn apply_timer(
        &self,
        topic: TopicId,
        position: Position,
        size: usize,
        message: &Message<'_>,
        due: Millis,
    ) {
        let timer = self.index.with_open(|index| index.add_timer(topic, position, size, message, due));
        self.timers.borrow_mut().add(timer);
    }

    pub fn apply_parked(&self, topic: TopicId, position: Position, size: usize, message: &Message<'_>) {
        self.index.with_open(|index| index.add_unqueued(topic, position, size, message));
    }

    pub fn apply_change(&self, change: L::Change) {
        self.ledger.borrow_mut().apply(change);
    }

    pub fn apply_upkeep(&self, position: Position, upkeep: Upkeep) {
        match upkeep {
            Upkeep::Tick(running) => self.clock.borrow_mut().tick(running, position),
            Upkeep::Trim(starts) => {
                let mut queues = self.queues.borrow_mut();
                starts.into_iter().for_each(|(queue, start)| queues.entry(queue).or_default().trim(start));
            }
            Upkeep::Drop(first_kept) => {
                self.index.drop_before(first_kept);
                self.timers.borrow_mut().drop_before(first_kept);
            }
        }
    }

    /// Call this between segments, and store the result only once the log is committed that far.
    pub fn checkpoint(&self) -> Vec<u8> {
        let Self { queues, index, timers, clock, snapshot_in, ledger } = self;
        envelope::wrap(
            CHECKPOINT_MAGIC,
            &(index.summaries(), queues, timers, clock, snapshot_in.get(), ledger),
        )
    }

    /// The state before the first record.
    pub fn new(folder: &Folder, cache: Rc<Cache>) -> Self {
        Self::of(Default::default(), folder, cache)
    }

    /// The state in a checkpoint or snapshot, which was read from the file `source`.
    pub fn restore(bytes: &[u8], source: Name, folder: &Folder, cache: Rc<Cache>) -> Result<Self> {
        if !envelope::is_current(bytes) {
            return Err(folder.damaged(source, 0, "it is not of this format version"));
        }
        Ok(Self::of(envelope::unwrap(CHECKPOINT_MAGIC, bytes, &folder.path_of(source))?, folder, cache))
    }

    fn of(
        (segments, queues, timers, clock, snapshot_in, ledger): Checkpoint<L>,
        folder: &Folder,
        cache: Rc<Cache>,
    ) -> Self {
        Self {
            queues: RefCell::new(queues),
            index: Index::new(folder.clone(), cache, segments),
            timers: RefCell::new(timers),
            clock: RefCell::new(clock),
            snapshot_in: Cell::new(snapshot_in),
            ledger: RefCell::new(ledger),
        }
    }

    pub fn next_segment(&self) -> SegmentId {
        self.index.last().map_or(0, |last| last.header.id + 1)
    }
}
