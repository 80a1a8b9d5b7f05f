//! Moving the start of queues on, and the groups that are behind it.

use std::rc::Rc;

use foldhash::HashMap;
use futures_util::future::join_all;

use crate::broker::catalog::{Group, GroupId};
use crate::broker::ledger::{Change, Holder, Seat, Skip};
use crate::broker::shard::{MAX_PER_CHANGE, Shard};
use crate::broker::{Broker, Refusal};
use crate::store::{self, QueueKey, TopicId};

impl Broker {
    /// Makes each queue start at its offset. What waits to be tried again is kept.
    pub(in crate::broker) async fn expire(
        &self,
        shard: &Shard,
        starts: Vec<(QueueKey, u64)>,
    ) -> store::Result<()> {
        if starts.is_empty() {
            return Ok(());
        }
        for &(queue, start) in &starts {
            if let Some(group) = self.group_retrying_in(queue.topic) {
                self.carry_retries(shard, Seat { group, queue }, start).await?;
            }
        }
        let start_of: HashMap<_, _> = starts.iter().copied().collect();
        // Once the groups have been moved on, only one that is new can lease anything more.
        loop {
            shard.skip_unread(&start_of);
            let leases = shard.leases_before(&start_of);
            if leases.is_empty() {
                shard.store.trim(&starts);
                return Ok(());
            }
            shard.park_anew(leases).await?;
        }
    }

    fn group_retrying_in(&self, topic: TopicId) -> Option<GroupId> {
        let catalog = self.catalog.borrow();
        Some(catalog.group(crate::broker::names::group_of_retry(&catalog.topic_by_id(topic)?.name)?)?.id)
    }

    /// Deletes all the messages in a topic's queues, and returns how many. Offsets go on from where they were.
    pub async fn purge(self: &Rc<Self>, topic: &str) -> Result<u64, Refusal> {
        let topic = self.topic(topic)?.clone();
        let id = topic.id;
        let purge = async move |_: &Rc<Self>, shard: &Rc<Shard>| shard.purge(id).await;
        Ok(join_all(topic.shards().map(|shard| self.on_shard(shard, purge))).await.into_iter().sum())
    }

    /// How many messages have expired before `group` read them.
    pub(in crate::broker) async fn expired_unread(self: &Rc<Self>, group: &Group) -> u64 {
        let id = group.id;
        let count = async move |_: &Rc<Self>, shard: &Rc<Shard>| {
            shard.store.ledger().expired_unread.get(&id).copied()
        };
        join_all(self.shard_ids().map(|shard| self.on_shard(shard, count))).await.into_iter().flatten().sum()
    }
}

impl Shard {
    fn skip_unread(&self, start_of: &HashMap<QueueKey, u64>) {
        self.write_gathered();
        let skip = |(&seat, cursor): (&Seat, &crate::broker::cursor::Cursor)| {
            let to = *start_of.get(&seat.queue).filter(|&&start| cursor.next < start)?;
            Some(Skip {
                seat,
                to,
                unread: to.saturating_sub(cursor.next.max(self.store.bounds(seat.queue).start)),
            })
        };
        let skips: Vec<_> = self.store.ledger().cursors.iter().filter_map(skip).collect();
        skips.chunks(MAX_PER_CHANGE).for_each(|some| self.store.change(Change::Skip(some.into())));
    }

    /// The leases whose messages are about to leave their queues.
    fn leases_before(&self, start_of: &HashMap<QueueKey, u64>) -> Vec<Holder> {
        let (ledger, mut holders) = (self.store.ledger(), Vec::new());
        for (&seat, cursor) in ledger.cursors.iter().filter(|(_, cursor)| !cursor.leases.is_empty()) {
            let leases = cursor.leases.range(..start_of.get(&seat.queue).copied().unwrap_or(0));
            holders.extend(
                leases
                    .filter(|(_, lease)| lease.kept.is_none())
                    .map(|(&offset, _)| Holder::Lease(seat, offset)),
            );
        }
        holders
    }

    async fn purge(&self, topic: TopicId) -> u64 {
        self.write_gathered();
        let end = |queue| self.store.bounds(queue).end;
        let seats = self
            .store
            .ledger()
            .cursors
            .keys()
            .filter(|seat| seat.queue.topic == topic)
            .map(|&seat| (seat, end(seat.queue)))
            .collect::<Vec<_>>();
        seats.chunks(MAX_PER_CHANGE).for_each(|some| self.store.change(Change::Offsets(some.into())));
        let queues = self.store.stocked_queues(|other| other == topic);
        let count = queues.iter().map(|&queue| end(queue) - self.store.bounds(queue).start).sum();
        self.store.trim(&queues.into_iter().map(|queue| (queue, end(queue))).collect::<Vec<_>>());
        self.store.commit().await;
        self.upkeep.look_again();
        count
    }
}
