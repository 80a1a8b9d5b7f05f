//! What outlives retention, and so is written to the log again before its segment goes: retries that are
//! unread, messages on lease, and half messages. Timers move in `timers.rs`.

use crate::broker::ledger::{Change, Holder, Seat, Skip};
use crate::broker::pull::MAX_ROOM;
use crate::broker::scan::Wants;
use crate::broker::shard::Shard;
use crate::broker::{Broker, Language};
use crate::store::message::Message;
use crate::store::{self, SegmentId};

impl Broker {
    /// Moves what a group has not read of a queue of its retries, before `end`, to the back of that queue.
    pub(super) async fn carry_retries(&self, shard: &Shard, seat: Seat, end: u64) -> store::Result<()> {
        let everything = Wants::alone(self.filter(Language::Tags, "*").expect("it is sound"));
        let _alone = shard.shelves.sorting.lock().await;
        let unread_from = || {
            shard.write_gathered_if_for(seat);
            shard
                .with_cursor(seat, |cursor| cursor.next)
                .unwrap_or(0)
                .max(shard.store.bounds(seat.queue).start)
        };
        while let from = unread_from()
            && from < end.min(shard.store.bounds(seat.queue).end)
        {
            let scanned = shard.scan(seat.queue, from..end, MAX_ROOM, &everything, false).await?;
            if unread_from() == from {
                let moves: Vec<_> =
                    Message::decode_all(&scanned.taken).map(|message| (seat.queue, message)).collect();
                shard
                    .store
                    .change_with(&moves, Change::Skip(vec![Skip { seat, to: scanned.next, unread: 0 }]));
                shard.store.count_as_carried(scanned.taken.len());
            }
            shard.store.commit().await;
        }
        Ok(())
    }
}

impl Shard {
    fn holders_in(&self, segment: SegmentId) -> Vec<Holder> {
        let ledger = self.store.ledger();
        ledger
            .parked()
            .filter(|(_, parked)| parked.position.segment() == segment)
            .map(|(holder, _)| holder)
            .collect()
    }

    pub(super) async fn has_survivors_in(&self, segment: SegmentId) -> store::Result<bool> {
        Ok(!self.holders_in(segment).is_empty() || !self.store.pending_timers(segment, 1).await?.is_empty())
    }

    pub(super) async fn carry_parked(&self, segment: SegmentId) -> store::Result<()> {
        self.park_anew(self.holders_in(segment)).await
    }

    /// Gives each holder a fresh copy of its message.
    pub(super) async fn park_anew(&self, holders: Vec<Holder>) -> store::Result<()> {
        let mut uncommitted = 0;
        for holder in holders {
            let record = match self.load_held(holder).await {
                // It can never be delivered, and must not keep the disk from being freed.
                Err(error) if self.store.is_lost(&error) => {
                    tracing::error!("a message that was to outlive retention is lost: {error}");
                    None
                }
                loaded => loaded?,
            };
            let Some(topic) = self.store.ledger().topic_of(holder) else { continue };
            match record.as_deref().and_then(|mut record| Message::decode(&mut record)) {
                Some(message) => _ = self.store.park(topic, &message, |parked| Change::Keep(holder, parked)),
                None => self.store.change(holder.end()),
            }
            let len = record.map_or(0, |record| record.len());
            self.store.count_as_carried(len);
            uncommitted += len;
            if uncommitted > MAX_ROOM.bytes / 4 {
                uncommitted = 0;
                self.store.commit().await;
            }
        }
        Ok(())
    }

    /// The message of a lease or an open transaction in RocketMQ's layout, wherever it lies by now.
    pub(in crate::broker) async fn load_held(&self, holder: Holder) -> store::Result<Option<Vec<u8>>> {
        loop {
            let parked = self.store.ledger().parked_for(holder);
            let loaded = match (parked, holder) {
                (Some(parked), _) => self.store.load_parked(parked).await.map(Some),
                (None, Holder::Lease(seat, offset)) => self.store.load_one(seat.queue, offset).await,
                (None, Holder::Transaction(_)) => Ok(None),
            };
            if matches!(loaded, Ok(Some(_))) || self.store.ledger().parked_for(holder) == parked {
                return store::unless_expired(loaded);
            }
        }
    }
}
