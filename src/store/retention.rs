//! Letting go of old messages and segments. What may go, and when, is for the layer above to say.

use std::convert::Infallible;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::folder::Name;
use super::log::record::Kind;
use super::{Ledger, Position, QueueKey, Result, SegmentId, Store, TopicId};
use crate::runtime::{BLOCK, Millis};

const TRIMS_PER_RECORD: usize = 50_000;
const SNAPSHOT_PIECE: usize = 1 << 20;
/// A snapshot has a segment of its own, and must end within it.
const MAX_SNAPSHOT: usize = Position::SEGMENT_SPAN - (32 << 20);

/// The store's own changes. Variants are stored by position.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Upkeep {
    /// How long the broker has run on this shard, in all.
    Tick(Millis),
    /// Each queue now starts at this offset.
    Trim(Vec<(QueueKey, u64)>),
    /// The segments before this one are no longer part of the log.
    Drop(SegmentId),
}

/// The oldest segment of a log.
#[derive(Clone, Copy, Debug)]
pub struct Oldest {
    pub id: SegmentId,
    /// Of its youngest record, in running time. For one that is still open, of its oldest.
    pub age: Millis,
    pub bytes: u64,
    pub is_sealed: bool,
    pub has_claims: bool,
}

/// What a log takes on disk.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub bytes: u64,
    /// About how much of that is timers that have yet to fire.
    pub pending_bytes: u64,
    /// How much has been written again since the start, to outlive its segment.
    pub carried: u64,
}

impl<L: Ledger> Store<L> {
    fn running(&self) -> Millis {
        let (uptime, running) = self.opened_at.get();
        running + (self.host.uptime() - uptime).as_millis() as Millis
    }

    /// Notes the running time, if the last note is `interval` old and the log has anything that could expire.
    pub fn tick(&self, interval: Millis) {
        let now = self.running();
        if self.state.clock.borrow().last_tick() + interval <= now && self.state.index.is_worth_ageing() {
            self.upkeep(Upkeep::Tick(now));
        }
    }

    fn upkeep(&self, upkeep: Upkeep) {
        let position = self.append_step(&[], Kind::Upkeep, &upkeep);
        self.state.apply_upkeep(position, upkeep);
    }

    /// The first offset of a queue whose message is not yet known to be `age` old.
    pub async fn offset_younger_than(&self, queue: QueueKey, age: Millis) -> Result<u64> {
        let time = self.running().checked_sub(age);
        let position = time.map_or(Position(0), |time| self.state.clock.borrow().position_at(time));
        self.first_offset_where(queue, |entry| entry.position >= position).await
    }

    /// The queues that hold anything, of the topics that are `wanted`.
    pub fn stocked_queues(&self, wanted: impl Fn(TopicId) -> bool) -> Vec<QueueKey> {
        let queues = self.state.queues.borrow();
        queues
            .iter()
            .filter(|(key, queue)| wanted(key.topic) && !queue.bounds().is_empty())
            .map(|(&key, _)| key)
            .collect()
    }

    /// Makes each queue start at its offset, which must be within its bounds.
    pub fn trim(&self, starts: &[(QueueKey, u64)]) {
        starts.chunks(TRIMS_PER_RECORD).for_each(|some| self.upkeep(Upkeep::Trim(some.into())));
    }

    pub fn usage(&self) -> Usage {
        Usage {
            bytes: self.state.index.bytes(self.log.head()),
            pending_bytes: self.state.timers.borrow().pending_bytes(),
            carried: self.carried.get(),
        }
    }

    pub fn count_as_carried(&self, len: usize) {
        self.carried.update(|carried| carried + len as u64);
    }

    /// None if the log has nothing that is worth deleting.
    pub fn oldest(&self) -> Option<Oldest> {
        let (summary, is_sealed) = self.state.index.first().filter(|_| self.state.index.is_worth_ageing())?;
        let written_by =
            self.state.clock.borrow().time_at(if is_sealed { summary.end } else { summary.header.start() });
        let age = written_by.map_or(0, |time| self.running() - time);
        Some(Oldest {
            id: summary.header.id,
            age,
            bytes: summary.bytes(),
            is_sealed,
            has_claims: summary.has_claims(),
        })
    }

    /// Closes the open segment if it has had messages for `age`, so that old ones do not wait for young ones.
    pub fn close_if_older_than(&self, age: Millis) {
        let opened_by =
            self.state.index.open_with_messages().and_then(|start| self.state.clock.borrow().time_at(start));
        if opened_by.is_some_and(|time| time + age <= self.running()) {
            self.close_segment();
        }
    }

    /// The offsets that each queue still has in a sealed segment.
    pub async fn remaining_in(&self, segment: SegmentId) -> Result<Vec<(QueueKey, Range<u64>)>> {
        let runs = self.state.index.runs(segment).await?.into_iter();
        Ok(runs
            .map(|(queue, run)| (queue, self.bounds(queue).start..run.end.min(self.bounds(queue).end)))
            .filter(|(_, left)| !left.is_empty())
            .collect())
    }

    /// Deletes the oldest segment, which is sealed, and in which no message, timer or parked message is wanted.
    pub async fn drop_oldest(&self, segment: SegmentId) -> Result<()> {
        if self.state.snapshot_in.get() <= Some(segment) {
            self.write_snapshot()?;
        }
        self.upkeep(Upkeep::Drop(segment + 1));
        self.remove_dropped().await
    }

    /// Removes the files of the segments that the log has dropped, once nothing can take that back.
    async fn remove_dropped(&self) -> Result<()> {
        while let Some(summary) = self.state.index.oldest_dropped() {
            self.flush().await;
            // A follower that is catching up can hear of the drop before it has sealed the segment.
            self.sealed(summary.end).await;
            // One at a time, so that what a crash leaves has no gap.
            let (segment, blocks) = (summary.header.id, summary.end.offset().div_ceil(BLOCK));
            for (name, pages) in [(Name::Index(segment), summary.index_pages()), (Name::Log(segment), blocks)]
            {
                self.cache.forget(summary.header.shard, name, pages);
                self.folder.remove(name).await?;
            }
            self.folder.sync().await?;
            self.state.index.forget_dropped(segment + 1);
        }
        Ok(())
    }

    /// For what a replica learns of from its log.
    pub(super) async fn remove_dropped_forever(&self) -> Result<Infallible> {
        loop {
            self.remove_dropped().await?;
            self.has_dropped.rung().await;
        }
    }

    /// Writes a checkpoint into the log itself, which from then on needs no earlier record but the messages.
    pub fn write_snapshot(&self) -> Result<()> {
        self.close_segment();
        let snapshot = self.state.checkpoint();
        if snapshot.len() > MAX_SNAPSHOT {
            return Err(self.folder.damaged(
                Name::Checkpoint,
                MAX_SNAPSHOT,
                "it is too large to copy into the log",
            ));
        }
        self.open_segment();
        let mut pieces = snapshot.chunks(SNAPSHOT_PIECE).peekable();
        while let Some(piece) = pieces.next() {
            let position = self.log.append(Kind::Snapshot, pieces.peek().is_some(), piece.len(), |_, out| {
                out.copy_from_slice(piece)
            });
            self.state.snapshot_in.set(Some(position.segment()));
        }
        Ok(())
    }
}
