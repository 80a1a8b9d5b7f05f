//! Messages that one member came upon and only another wants.
//!
//! They go to the group's retry queue. If that queue's reader does not want them either, they wait on a
//! hidden queue beside it, the shelf, until a reader comes who does.

use std::cell::RefCell;
use std::rc::Rc;

use async_lock::Mutex;
use foldhash::HashMap;

use super::MAX_ROOM;
use crate::broker::catalog::{Group, names};
use crate::broker::filter::fingerprint;
use crate::broker::ledger::{Change, Seat};
use crate::broker::members::Member;
use crate::broker::retry::{self, Copies};
use crate::broker::scan::Wants;
use crate::broker::shard::Shard;
use crate::broker::{Broker, Refusal};
use crate::store::message::Message;
use crate::store::{self, QueueKey};

/// No client can name this queue of the retry topic.
const SHELF: u32 = u32::MAX;

fn shelf_of(retry_queue: QueueKey) -> QueueKey {
    QueueKey { queue: SHELF, ..retry_queue }
}

#[derive(Default)]
pub struct Shelves {
    /// For a shelf and a set of filters, the offset before which those want nothing.
    searched: RefCell<HashMap<(Seat, u64), u64>>,
    pub sorting: Mutex<()>,
}

impl Shelves {
    pub fn retain(&self, keep: impl Fn(&Seat) -> bool) {
        self.searched.borrow_mut().retain(|(seat, _), _| keep(seat));
    }
}

impl Broker {
    /// Returns once the messages, in RocketMQ's layout, are durable in their new place.
    pub(super) async fn set_aside(self: &Rc<Self>, group: &Group, records: Vec<u8>) -> Result<(), Refusal> {
        let topic = self.retry_topic(&group.name).await?;
        let place = topic.first_queue();
        let is_from_retry_queue =
            Message::decode(&mut &records[..]).is_some_and(|first| first.topic == topic.name.as_bytes());
        let mut copies = Copies::default();
        for message in Message::decode_all(&records) {
            copies.add(&topic.name, &message, message.reconsumed, &[retry::SET_ASIDE]);
        }
        self.on_shard(place.shard, async move |_, shard| {
            let queue = if is_from_retry_queue { shelf_of(place.key) } else { place.key };
            shard.store.append(queue, &copies.messages().collect::<Vec<_>>());
            shard.store.flush().await;
        })
        .await;
        Ok(())
    }

    pub(in crate::broker) async fn shelved(self: &Rc<Self>, group: &Group) -> u64 {
        let topic = names::retry_topic(&group.name);
        let Ok(place) = self.topic(topic).map(|topic| topic.first_queue()) else { return 0 };
        let shelf = Seat { group: group.id, queue: shelf_of(place.key) };
        self.on_shard(place.shard, async move |_, shard| shard.shelf_offsets(shelf).count() as u64).await
    }
}

impl Shard {
    fn shelf_offsets(&self, shelf: Seat) -> std::ops::Range<u64> {
        let bounds = self.store.bounds(shelf.queue);
        self.stored_offset(shelf).unwrap_or(0).max(bounds.start)..bounds.end
    }

    /// Moves what `reader` wants from the shelf to the retry queue at `seat`.
    pub(super) async fn unshelve(&self, seat: Seat, reader: &Member, wants: &Wants) -> store::Result<()> {
        let shelf = Seat { queue: shelf_of(seat.queue), ..seat };
        let filters: Vec<_> =
            reader.subscriptions.iter().map(|(topic, it)| (topic, it.filter.fingerprint)).collect();
        let key = (shelf, fingerprint(filters));
        let unsearched = || {
            let (offsets, searched) =
                (self.shelf_offsets(shelf), self.shelves.searched.borrow().get(&key).copied());
            offsets.start.max(searched.unwrap_or(0))..offsets.end
        };
        if unsearched().is_empty() {
            return Ok(());
        }
        let _alone = self.shelves.sorting.lock().await;
        while !unsearched().is_empty() {
            let scanned = self.scan(shelf.queue, unsearched(), MAX_ROOM, wants, false).await?;
            if scanned.taken.is_empty() {
                self.shelves.searched.borrow_mut().insert(key, scanned.next);
            } else {
                // A large shelf is sorted a part at a time, by the pulls that each part causes.
                return self.sort_shelf(shelf, seat.queue, scanned.next, wants).await;
            }
        }
        Ok(())
    }

    /// A queue can only be consumed from its front, so what is not wanted goes to the back again.
    async fn sort_shelf(
        &self,
        shelf: Seat,
        retry_queue: QueueKey,
        end: u64,
        wants: &Wants,
    ) -> store::Result<()> {
        while let offsets = (self.shelf_offsets(shelf).start..end.min(self.shelf_offsets(shelf).end))
            && !offsets.is_empty()
        {
            let scanned = self.scan(shelf.queue, offsets, MAX_ROOM, wants, false).await?;
            let wanted = Message::decode_all(&scanned.taken).map(|message| (retry_queue, message));
            let moves: Vec<_> =
                wanted.chain(Message::decode_all(&scanned.set_aside).map(|it| (shelf.queue, it))).collect();
            self.store.change_with(&moves, Change::Offsets(vec![(shelf, scanned.next)]));
            self.store.commit().await;
        }
        Ok(())
    }
}
