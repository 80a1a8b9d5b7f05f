//! Reserving a unique key on the core that it hashes to. This is all in memory, and follows from the logs.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use foldhash::HashMap;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::recent::Recent;
use crate::broker::Broker;
use crate::broker::routing::{Letter, Mail};
use crate::broker::shard::Shard;
use crate::runtime::Millis;
use crate::store::{TopicId, key_hash};

/// Keeps each turn of a core short while it learns what a log has claimed.
const RECOLLECTED_AT_ONCE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claim {
    /// As the index has it.
    hash: u32,
    /// Long enough that no send ever waits for one with another key.
    fingerprint: u64,
}

impl Claim {
    pub fn new(topic: TopicId, key: &[u8], is_half: bool) -> Self {
        let seed = u64::from(topic.0) << 1 | u64::from(is_half);
        Self { hash: key_hash(topic, key), fingerprint: xxhash_rust::xxh3::xxh3_64_with_seed(key, seed) }
    }
}

/// What became of an attempt to reserve a key.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// It is reserved now, and has not been used lately.
    New,
    /// It is reserved now, but may have been used.
    Doubtful,
    /// A send in flight or an open transaction has it.
    Taken,
}

pub struct Claims {
    /// Counted, as a transaction from before the start may find its key reserved by a resend.
    reserved: HashMap<Claim, u32>,
    recent: Recent,
    /// The shards that have yet to say what they claimed before the start.
    unheard: usize,
}

impl Claims {
    pub fn new(memory: usize, shards: usize) -> Self {
        Self { reserved: HashMap::default(), recent: Recent::new(memory), unheard: shards }
    }

    fn reserve(&mut self, claim: Claim) -> Standing {
        let Entry::Vacant(vacancy) = self.reserved.entry(claim) else { return Standing::Taken };
        vacancy.insert(1);
        if self.unheard > 0 || self.recent.may_have(claim.hash) { Standing::Doubtful } else { Standing::New }
    }
}

impl Broker {
    fn home_of(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.outbox.cores() as u64) >> u32::BITS) as usize
    }

    /// Tries to reserve each of `claims`, in order.
    pub(super) async fn reserve(self: &Rc<Self>, claims: &[Claim]) -> Vec<Standing> {
        let mut by_home = vec![Vec::new(); self.outbox.cores()];
        claims.iter().for_each(|&claim| by_home[self.home_of(claim.hash)].push(claim));
        let ask = async |(home, claims): (usize, Vec<Claim>)| {
            // A core that has none of the keys is not troubled.
            let core = if claims.is_empty() { self.outbox.core() } else { home };
            let reserve = async |broker: &Rc<Self>| {
                let mut book = broker.dedup.claims.borrow_mut();
                book.recent.forget_expired(broker.host.now());
                claims.into_iter().map(|claim| book.reserve(claim)).collect::<Vec<_>>()
            };
            self.on_core(core, reserve).await.into_iter()
        };
        let mut answers = join_all(by_home.into_iter().enumerate().map(ask)).await;
        claims
            .iter()
            .map(|claim| answers[self.home_of(claim.hash)].next().expect("each was answered"))
            .collect()
    }

    /// Reserves the key of a transaction from before the start.
    pub(in crate::broker) fn reserve_again(&self, claim: Claim) {
        match self.home_of(claim.hash) {
            home if home == self.outbox.core() => {
                *self.dedup.claims.borrow_mut().reserved.entry(claim).or_default() += 1
            }
            home => self.run_on(home, move |broker| broker.reserve_again(claim)),
        }
    }

    /// Ends a reservation. A key that was used is remembered for `window`, and its record is committed by now.
    #[inline]
    pub(in crate::broker) fn release(&self, claim: Claim, window: Option<Millis>) {
        let home = self.home_of(claim.hash);
        if home != self.outbox.core() {
            return self.outbox.post(home, Mail(Letter::Release(claim, window)));
        }
        let mut book = self.dedup.claims.borrow_mut();
        window.into_iter().for_each(|window| book.recent.add(claim.hash, window, self.host.now()));
        if let Entry::Occupied(mut holders) = book.reserved.entry(claim) {
            *holders.get_mut() -= 1;
            if *holders.get() == 0 {
                holders.remove();
            }
        }
    }

    /// Tells each core which of its keys `shard` claimed before the start. Until then all are doubtful.
    pub(in crate::broker) async fn recollect_claims(self: Rc<Self>, shard: Rc<Shard>) {
        let window = super::longest_window(&self.catalog.borrow());
        let tell = async |hashes: Vec<u32>| {
            let runs = hashes.chunk_by(|one, next| self.home_of(*one) == self.home_of(*next));
            for hashes in runs.flat_map(|run| run.chunks(RECOLLECTED_AT_ONCE)).map(<[u32]>::to_vec) {
                self.on_core(self.home_of(hashes[0]), async move |broker| {
                    let (mut book, now) = (broker.dedup.claims.borrow_mut(), broker.host.now());
                    hashes.into_iter().for_each(|hash| book.recent.add(hash, window, now));
                })
                .await;
                self.host.pause().await;
            }
        };
        if let Err(error) =
            shard.store.claims_during(self.host.now().saturating_sub(window)..=Millis::MAX, tell).await
        {
            tracing::error!("resends are looked up on disk until the window has passed: {error}");
            self.host.sleep(std::time::Duration::from_millis(window)).await;
        }
        for core in 0..self.outbox.cores() {
            self.run_on(core, |broker| broker.dedup.claims.borrow_mut().unheard -= 1);
        }
    }
}
