//! Queue locks, by which orderly consumers keep a queue to one member at a time.
//!
//! The log has each change of holder. Renewals are not logged: after a restart or a failover every lock
//! counts as just renewed, which outlasts any trust that its holder can still have in it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use super::catalog::{GroupId, Place};
use super::ledger::{Change, Seat};
use super::shard::{MAX_PER_CHANGE, Shard};
use super::{Broker, Refusal, members};
use crate::store::QueueKey;

/// Clients renew every 20 s, and trust a lock for 30 s.
const LEASE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Renewals {
    started_at: Cell<Duration>,
    last: RefCell<HashMap<Seat, Duration>>,
    /// Changes of holder that are not durable yet.
    unflushed: Cell<usize>,
}

impl Renewals {
    pub fn start_afresh(&self, now: Duration) {
        self.started_at.set(now);
        self.last.take();
    }

    pub fn retain(&self, keep: impl Fn(&Seat) -> bool) {
        self.last.borrow_mut().retain(|seat, _| keep(seat));
    }
}

impl Broker {
    /// Takes or renews locks, each a topic and a queue. Says for each whether `client` now holds it.
    pub async fn lock(
        self: &Rc<Self>,
        group: &str,
        client: &str,
        queues: &[(&str, u32)],
    ) -> Result<Vec<bool>, Refusal> {
        members::check_client_id(client)?;
        let (group, client, places) =
            (self.ensure_group(group).await?.id, client.to_owned(), self.places(queues));
        let lock = async move |shard: &Shard, queues| shard.lock(group, client, queues).await;
        let held = self.on_shards_of(places.iter().flatten().copied(), lock).await;
        let held: foldhash::HashSet<_> = held.into_iter().flatten().collect();
        Ok(places.iter().map(|place| place.is_some_and(|place| held.contains(&place.key))).collect())
    }

    pub async fn unlock(self: &Rc<Self>, group: &str, client: &str, queues: &[(&str, u32)]) {
        let (Ok(group), client) = (self.group(group).map(|group| group.id), client.to_owned()) else {
            return;
        };
        let unlock = async move |shard: &Shard, queues: Vec<QueueKey>| {
            let seats = queues.into_iter().map(|queue| Seat { group, queue });
            let held: Vec<_> =
                seats.filter(|seat| shard.store.ledger().locks.get(seat) == Some(&client)).collect();
            // The next holder must find the offset at which this one stopped, even after a crash.
            shard.write_gathered();
            held.chunks(MAX_PER_CHANGE).for_each(|some| shard.store.change(Change::Lock(some.into(), None)));
            shard.store.commit().await;
        };
        self.on_shards_of(self.places(queues).into_iter().flatten(), unlock).await;
    }

    pub(super) async fn holds_any_lock(self: &Rc<Self>, group: GroupId) -> bool {
        let holds = async move |broker: &Rc<Self>| {
            let holds_on = |shard: &Rc<Shard>| {
                shard.store.ledger().locks.keys().any(|&seat| seat.group == group && shard.is_locked(seat))
            };
            broker.own_shards().any(holds_on)
        };
        self.on_every_core(holds).await.contains(&true)
    }

    fn places(&self, queues: &[(&str, u32)]) -> Vec<Option<Place>> {
        queues.iter().map(|&(topic, queue)| self.topic(topic).ok()?.any_queue(queue).ok()).collect()
    }
}

impl Shard {
    pub(super) fn is_locked(&self, seat: Seat) -> bool {
        let renewed_at =
            || self.renewals.last.borrow().get(&seat).copied().unwrap_or(self.renewals.started_at.get());
        self.store.ledger().locks.contains_key(&seat) && self.host.uptime() < renewed_at() + LEASE
    }

    /// A holder that shuts down lets go while its pull is still waiting.
    pub(super) fn is_read_in_order(&self, seat: Seat) -> bool {
        let is_recent = |&renewed_at: &Duration| self.host.uptime() < renewed_at + LEASE;
        self.is_locked(seat) || self.renewals.last.borrow().get(&seat).is_some_and(is_recent)
    }

    async fn lock(&self, group: GroupId, client: String, mut queues: Vec<QueueKey>) -> Vec<QueueKey> {
        let mut taken = Vec::new();
        queues.retain(|&queue| {
            let seat = Seat { group, queue };
            let is_holder = self.store.ledger().locks.get(&seat) == Some(&client);
            if !is_holder && self.is_locked(seat) {
                return false;
            }
            taken.extend((!is_holder).then_some(seat));
            self.renewals.last.borrow_mut().insert(seat, self.host.uptime());
            true
        });
        taken
            .chunks(MAX_PER_CHANGE)
            .for_each(|some| self.store.change(Change::Lock(some.into(), Some(client.clone()))));
        // Even a power cut must not forget a holder. A mere renewal need not wait for a busy disk.
        if !taken.is_empty() || self.renewals.unflushed.get() > 0 {
            self.renewals.unflushed.update(|count| count + usize::from(!taken.is_empty()));
            self.store.flush().await;
            self.renewals.unflushed.update(|count| count - usize::from(!taken.is_empty()));
        }
        if taken.is_empty() && self.store.settings().is_replica {
            // Only a commit shows that no other master has begun to wait these locks out.
            self.store.change(Change::Lock(Vec::new(), None));
            self.store.commit().await;
        }
        queues
    }
}
