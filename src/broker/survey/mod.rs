//! What an operator can ask about a broker. Every tool's view is made from these answers.

mod fate;
mod groups;
mod messages;
mod overview;
mod tallies;
mod timers;
mod topics;

pub use fate::{Doubt, Fate};
pub use groups::{Effect, GroupSummary, Progress, TopicProgress};
pub use messages::{Body, Found, Shown};
pub use overview::{Latencies, Overview};
pub use tallies::{ReaderTally, Tallies};
pub use timers::{PendingTimer, PendingTimers};
pub use topics::{QueueState, TopicReport, TopicSummary};

use super::shard::Shard;
use crate::runtime::Millis;
use crate::store::{self, QueueKey};

/// Of each text in a list, so that the list fits in a reply.
const MAX_SHOWN: usize = 256;

pub(super) fn excerpt(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(MAX_SHOWN)]).into_owned()
}

impl Shard {
    /// None unless the queue holds the message.
    async fn stored_at(&self, queue: QueueKey, offset: Option<u64>) -> store::Result<Option<Millis>> {
        let Some(offset) = offset else { return Ok(None) };
        let entries = store::unless_expired(self.store.locate(queue, offset, 1).await)?;
        Ok(entries.first().filter(|entry| !entry.is_lost()).map(|entry| entry.time))
    }
}
