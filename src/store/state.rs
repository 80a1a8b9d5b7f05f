//! Everything that follows from a shard's log, and the one way in which a record changes it.

use std::cell::RefCell;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cache::Cache;
use super::envelope::{self, Magic};
use super::folder::{Folder, Name};
use super::index::{Index, Summary};
use super::message::Message;
use super::queues::Queues;
use super::timers::Timers;
use super::{Position, QueueKey, Result, TopicId};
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
    pub ledger: RefCell<L>,
}

impl<L: Ledger> State<L> {
    #[inline]
    pub fn apply_message(&self, queue: QueueKey, position: Position, size: usize, message: &Message<'_>) {
        self.queues.borrow_mut().entry(queue).or_default().push(position.segment(), message.stored_at);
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
        self.timers.borrow_mut().add(position.segment(), due);
        self.index.with_open(|index| index.add_timer(topic, position, size, message, due));
    }

    pub fn apply_parked(&self, topic: TopicId, position: Position, size: usize, message: &Message<'_>) {
        self.index.with_open(|index| index.add_unqueued(topic, position, size, message));
    }

    pub fn apply_change(&self, change: L::Change) {
        self.ledger.borrow_mut().apply(change);
    }

    /// Call this between segments, and store the result only once the log is committed that far.
    pub fn checkpoint(&self) -> Vec<u8> {
        envelope::wrap(CHECKPOINT_MAGIC, &(self.index.summaries(), &self.queues, &self.timers, &self.ledger))
    }

    /// The state at the checkpoint, or before the first record if there is no sound one.
    pub async fn restore(folder: &Folder, cache: Rc<Cache>) -> Self {
        let read = async || -> Result<(Vec<Summary>, Queues, Timers, L)> {
            let bytes = folder.read_whole(Name::Checkpoint).await?;
            if !envelope::is_current(&bytes) {
                return Err(folder.damaged(Name::Checkpoint, 0, "it is not of this format version"));
            }
            envelope::unwrap(CHECKPOINT_MAGIC, &bytes, &folder.path_of(Name::Checkpoint))
        };
        let (segments, queues, timers, ledger) = read().await.unwrap_or_else(|fault| {
            if !fault.is_not_found() {
                tracing::warn!("replaying the whole log: {fault}");
            }
            Default::default()
        });
        let index = Index::new(folder.clone(), cache, segments);
        Self {
            queues: RefCell::new(queues),
            index,
            timers: RefCell::new(timers),
            ledger: RefCell::new(ledger),
        }
    }
}
