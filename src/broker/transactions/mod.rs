//! Half messages, which wait in their queue's shard for a verdict. So each step is one atomic append.

mod checks;
mod listing;
mod verdict;

pub use checks::Checks;
pub use listing::OpenTransaction;
use serde::{Deserialize, Serialize};
pub use verdict::{Deciding, Decision, Outcome};

use super::dedup::Claim;
use super::ledger::Change;
use super::shard::Shard;
use super::{Broker, Reason, Refusal};
use crate::runtime::Millis;
use crate::store::message::Message;
use crate::store::{Appended, Parked, Position, QueueKey, TopicId};

/// The hash of the transaction's id, and the position that its producer was told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TransactionKey(u64, Position);

fn id_hash(id: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(id)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transaction {
    queue: QueueKey,
    pub half: Parked,
    claim: Claim,
    pub checks: u32,
    pub check_at: Millis,
}

impl Shard {
    /// The key of `half` must be reserved.
    pub(super) fn begin(
        &self,
        queue: QueueKey,
        half: &Message<'_>,
        check_at: Millis,
    ) -> Result<Appended, Refusal> {
        if self.store.ledger().transactions.len() >= self.limits.transactions {
            return Err(Reason::Unavailable.because(format!(
                "{} transactions are open on one shard, which is all that --memory allows",
                self.limits.transactions
            )));
        }
        let id = half.unique_key();
        let (hash, claim) = (id_hash(id), Claim::new(queue.topic, id, true));
        let half = Message { queue: queue.queue, stored_at: self.host.now(), ..*half };
        let Parked { position, .. } = self.store.park(queue.topic, &half, |half| {
            Change::Begin(
                TransactionKey(hash, half.position),
                Transaction { queue, half, claim, checks: 0, check_at },
            )
        });
        self.checks.add(check_at, TransactionKey(hash, position));
        Ok(Appended::unqueued(position, self.store.head()))
    }

    fn transaction(&self, key: TransactionKey) -> Option<Transaction> {
        self.store.ledger().transactions.get(&key).copied()
    }

    /// The open transactions with this id, of which each topic can have one.
    fn open_with_hash(&self, hash: u64) -> Vec<(TransactionKey, Transaction)> {
        let keys = TransactionKey(hash, Position(0))..=TransactionKey(hash, Position(u64::MAX));
        self.store.ledger().transactions.range(keys).map(|(&key, &transaction)| (key, transaction)).collect()
    }

    /// The queue and position that the producer of an open transaction was told.
    pub(super) fn open_with_id(&self, topic: TopicId, id: &[u8]) -> Option<(u32, Position)> {
        let (key, transaction) =
            self.open_with_hash(id_hash(id)).into_iter().find(|(_, it)| it.queue.topic == topic)?;
        Some((transaction.queue.queue, key.1))
    }
}

impl Broker {
    /// Takes up the transactions that `shard` has recovered.
    pub(super) fn resume_transactions(&self, shard: &Shard) {
        for (&key, transaction) in &shard.store.ledger().transactions {
            self.reserve_again(transaction.claim);
            shard.checks.add(transaction.check_at, key);
        }
    }

    /// Lets go of the transactions of deleted topics, which the ledger is about to forget.
    pub(super) fn abandon_transactions(&self, shard: &Shard, is_deleted: impl Fn(TopicId) -> bool) {
        for (&key, transaction) in
            shard.store.ledger().transactions.iter().filter(|(_, it)| is_deleted(it.topic()))
        {
            shard.checks.remove(transaction.check_at, key);
            self.release(transaction.claim, None);
        }
    }
}

impl Transaction {
    pub fn topic(&self) -> TopicId {
        self.queue.topic
    }
}
