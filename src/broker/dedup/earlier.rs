//! Asking the logs what became of an earlier send with the same unique key.

use std::rc::Rc;

use futures_util::future::join_all;

use crate::broker::shard::Shard;
use crate::broker::{Broker, Outcome, Refusal, kind};
use crate::runtime::Millis;
use crate::store::message::{Message, flag};
use crate::store::{self, Keys, Position, Stored, TopicId};

/// What the first send was answered with.
#[derive(Clone, Copy, Debug, Default)]
pub struct Earlier {
    pub queue: u32,
    pub offset: u64,
    pub position: Position,
    pub due: Option<Millis>,
    /// Of a transaction that has been decided.
    pub outcome: Option<Outcome>,
}

impl Earlier {
    fn of(message: &Message<'_>) -> Self {
        let (queue, outcome) = (message.queue, Outcome::of_flags(message.system_flags));
        if outcome.is_some() {
            return Self { queue, outcome, position: Position(message.half_position), ..Self::default() };
        }
        let due = message.properties.get(kind::DUE).and_then(|due| str::from_utf8(due).ok()?.parse().ok());
        Self { queue, outcome, due, offset: message.offset, position: Position(message.position) }
    }
}

impl Broker {
    /// Finds only what is committed.
    pub(in crate::broker) async fn earlier(
        self: &Rc<Self>,
        topic: TopicId,
        key: &[u8],
        is_half: bool,
    ) -> Result<Option<Earlier>, Refusal> {
        let Some(topic) = self.catalog.borrow().topic_by_id(topic).cloned() else { return Ok(None) };
        let since = self.host.now().saturating_sub(super::window(&topic, is_half).unwrap_or(0));
        let (id, key) = (topic.id, key.to_vec());
        let search =
            async move |_: &Rc<Self>, shard: &Rc<Shard>| shard.earlier(id, &key, is_half, since).await;
        let found = join_all(topic.shards().map(|shard| self.on_shard(shard, search.clone()))).await;
        Ok(found.into_iter().filter_map(Result::transpose).next().transpose()?)
    }
}

impl Shard {
    async fn earlier(
        &self,
        topic: TopicId,
        key: &[u8],
        is_half: bool,
        since: Millis,
    ) -> store::Result<Option<Earlier>> {
        let (mut found, wanted) = (None, if is_half { flag::COMMITTED } else { flag::DEDUPLICATED });
        if is_half {
            found = self.open_with_id(topic, key).map(|(queue, position)| Earlier {
                queue,
                position,
                ..Earlier::default()
            });
            // The half, or else its verdict, may have been appended only just now.
            self.store.commit().await;
        }
        let take = |stored: Stored<'_>| {
            let message = stored.message();
            if message.system_flags & wanted != 0 && message.unique_key() == key {
                found = Some(Earlier::of(&message));
            }
            found.is_some()
        };
        self.store.find_by_key(Keys::Claimed, topic, key, since..=Millis::MAX, 1, take).await?;
        Ok(found)
    }
}
