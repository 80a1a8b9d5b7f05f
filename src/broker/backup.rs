//! A moment of all the logs that can be copied while the broker runs.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::join_all;

use super::Broker;
use super::shard::Shard;
use crate::store::{Cut, ShardId};

impl Broker {
    /// Has all that was acknowledged before the call. Its files neither change nor go until [`Self::unpin`].
    /// The broker must be in office.
    pub async fn pin(self: &Rc<Self>) -> BTreeMap<ShardId, Cut> {
        let _engagement = self.engage();
        let cut = async |_: &Rc<Self>, shard: &Rc<Shard>| {
            shard.upkeep.is_pinned.set(true);
            shard.write_gathered();
            (shard.id, shard.store.cut())
        };
        let cuts = join_all(self.shard_ids().map(|shard| self.on_shard(shard, cut))).await;
        let seal = |&(id, Cut { end, .. }): &(ShardId, Cut)| {
            self.on_shard(id, async move |_, shard| {
                shard.store.resume();
                shard.store.sealed(end).await;
            })
        };
        join_all(cuts.iter().map(seal)).await;
        cuts.into_iter().collect()
    }

    pub async fn unpin(self: &Rc<Self>) {
        self.on_every_core(async |broker| {
            broker.own_shards().for_each(|shard| shard.upkeep.is_pinned.set(false))
        })
        .await;
    }
}
