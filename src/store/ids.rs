//! The names of places in the store.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type ShardId = u8;
pub type SegmentId = u32;

/// Never reused, so the records of a deleted topic cannot pass for those of a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueKey {
    pub topic: TopicId,
    pub queue: u32,
}

impl QueueKey {
    pub const FIRST_OF_COPIES: u32 = 1 << 30;

    /// Whether its messages are in another queue too, so that no search by key should find these.
    #[inline]
    pub fn holds_copies(self) -> bool {
        self.queue >= Self::FIRST_OF_COPIES
    }
}

const OFFSET_BITS: u32 = 28;
const SEGMENT_BITS: u32 = 27;
const _: () = assert!(OFFSET_BITS + SEGMENT_BITS + ShardId::BITS == 63, "clients need the sign bit clear");

/// A byte of a log: shard, segment, and offset in that segment's file. Later bytes of a shard compare
/// greater, but positions are not dense: each segment starts on a boundary of its own.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position(pub u64);

impl Position {
    /// No segment file is longer than this.
    pub const SEGMENT_SPAN: usize = 1 << OFFSET_BITS;

    pub fn new(shard: ShardId, segment: SegmentId, offset: usize) -> Self {
        assert!(segment < 1 << SEGMENT_BITS && offset < Self::SEGMENT_SPAN);
        Self((u64::from(shard) << SEGMENT_BITS | u64::from(segment)) << OFFSET_BITS | offset as u64)
    }

    pub fn shard(self) -> ShardId {
        (self.0 >> (OFFSET_BITS + SEGMENT_BITS)) as ShardId
    }

    pub fn segment(self) -> SegmentId {
        (self.0 >> OFFSET_BITS) as SegmentId & ((1 << SEGMENT_BITS) - 1)
    }

    pub fn offset(self) -> usize {
        self.0 as usize & (Self::SEGMENT_SPAN - 1)
    }

    /// Another place in the same segment.
    pub fn at(self, offset: usize) -> Self {
        Self(self.0 - self.offset() as u64 + offset as u64)
    }

    pub fn plus(self, len: usize) -> Self {
        Self(self.0 + len as u64)
    }
}

impl fmt::Debug for Position {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}/{}", self.shard(), self.segment(), self.offset())
    }
}
