//! Open transactions, as an operator sees them.

use std::rc::Rc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::broker::kind::PRODUCER_GROUP;
use crate::broker::ledger::Holder;
use crate::broker::shard::Shard;
use crate::broker::survey::excerpt;
use crate::broker::{Broker, Refusal};
use crate::runtime::Millis;
use crate::store;
use crate::store::message::Message;
use crate::store::properties::KEYS;

const MAX_LISTED: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub id: String,
    pub topic: String,
    pub producer_group: String,
    pub keys: String,
    pub stored_at: Millis,
    pub checks: u32,
    /// No producer is asked again.
    pub is_exhausted: bool,
}

impl Broker {
    /// The oldest open transactions, and how many there are in all.
    pub async fn open_transactions(self: &Rc<Self>) -> Result<(Vec<OpenTransaction>, usize), Refusal> {
        let list = async |_: &Rc<Self>, shard: &Rc<Shard>| shard.oldest_transactions().await;
        let (mut listed, mut total) = (Vec::new(), 0);
        for found in join_all(self.shard_ids().map(|shard| self.on_shard(shard, list))).await {
            let (some, count) = found?;
            listed.extend(some);
            total += count;
        }
        listed.sort_by_key(|transaction| transaction.stored_at);
        listed.truncate(MAX_LISTED);
        Ok((listed, total))
    }
}

impl Shard {
    async fn oldest_transactions(&self) -> store::Result<(Vec<OpenTransaction>, usize)> {
        let mut keys: Vec<_> = self.store.ledger().transactions.keys().copied().collect();
        keys.sort_unstable_by_key(|key| key.1);
        let mut listed = Vec::new();
        for &key in keys.iter().take(MAX_LISTED) {
            let record = self.load_held(Holder::Transaction(key)).await?;
            let Some((record, transaction)) = record.zip(self.transaction(key)) else { continue };
            let half = Message::decode(&mut &record[..]).expect("it was checked");
            listed.push(OpenTransaction {
                id: excerpt(half.unique_key()),
                topic: excerpt(half.topic),
                producer_group: excerpt(half.properties.get(PRODUCER_GROUP).unwrap_or_default()),
                keys: excerpt(half.properties.get(KEYS).unwrap_or_default()),
                stored_at: half.stored_at,
                checks: transaction.checks,
                is_exhausted: transaction.is_exhausted(),
            });
        }
        Ok((listed, keys.len()))
    }
}
