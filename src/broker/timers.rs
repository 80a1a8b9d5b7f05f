//! Moving messages to their queues when they are due.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;

use super::Broker;
use super::scan::count_within;
use super::shard::Shard;
use crate::store::message::Message;
use crate::store::{self, QueueKey};

const TIMERS_AT_ONCE: usize = 256;
/// The first timer goes whatever its size.
const BYTES_AT_ONCE: usize = 1 << 20;
/// The wall clock may step, so no sleep is longer than this.
const MAX_SLEEP: Duration = Duration::from_secs(1);

impl Broker {
    pub(super) async fn fire_timers_forever(self: Rc<Self>, shard: Rc<Shard>) {
        loop {
            match shard.store.next_timer().map(|due| due.saturating_sub(self.host.now())) {
                None => shard.timer_scheduled.rung().await,
                Some(0) => {
                    if let Err(error) = self.fire_due(&shard).await {
                        tracing::error!("timers cannot fire: {error}");
                        self.host.sleep(MAX_SLEEP).await;
                    }
                }
                Some(wait) => {
                    shard
                        .timer_scheduled
                        .rung()
                        .or(self.host.sleep(Duration::from_millis(wait).min(MAX_SLEEP)))
                        .await
                }
            }
        }
    }

    async fn fire_due(&self, shard: &Shard) -> store::Result<()> {
        let mut timers = shard.store.due_timers(TIMERS_AT_ONCE).await?;
        timers.truncate(count_within(timers.iter().map(|timer| timer.size as usize), BYTES_AT_ONCE));
        if timers.is_empty() {
            return Ok(());
        }
        let (mut topics, mut records) = (Vec::new(), Vec::new());
        let copy = |stored: store::Stored<'_>| {
            topics.push(stored.topic);
            stored.message().encode(&mut records);
        };
        shard.store.load(&timers, copy).await?;
        let messages = topics.into_iter().zip(Message::decode_all(&records));
        let undeleted = messages.filter(|(topic, _)| self.catalog.borrow().topic_by_id(*topic).is_some());
        let due: Vec<_> =
            undeleted.map(|(topic, message)| (QueueKey { topic, queue: message.queue }, message)).collect();
        shard.store.fire(&timers, &due);
        // Waiting keeps a flood of timers to the pace of the disk, and in step with ordinary sends.
        shard.store.commit().await;
        Ok(())
    }
}
