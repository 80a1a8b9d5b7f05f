//! What an index says about one record.

use crate::runtime::Millis;
use crate::store::{Position, TopicId};

const SIZE_BITS: u32 = 24;
const OFFSET_BITS: u32 = Position::SEGMENT_SPAN.ilog2();
/// Lasts until the year 2527.
const TIME_BITS: u32 = 44;
const _: () = assert!(SIZE_BITS + OFFSET_BITS + TIME_BITS + u32::BITS == u128::BITS);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Entry {
    /// Of the tag in a queue's entries, of the key in the key table, and zero for a timer.
    pub hash: u32,
    /// When a message was stored, or when a timer is due.
    pub time: Millis,
    pub position: Position,
    /// The bytes that the record takes in the log, or zero for a message that a repair could not keep.
    pub size: u32,
}

/// An entry less its shard and segment, which the index that holds it implies. Packed entries sort by
/// hash, then time, then position.
pub type PackedEntry = u128;

/// Equal tags have equal hashes. A match in the index is confirmed against the message.
#[inline]
pub fn tag_hash(tag: Option<&[u8]>) -> u32 {
    tag.map_or(0, crc32c::crc32c)
}

#[inline]
pub fn key_hash(topic: TopicId, key: &[u8]) -> u32 {
    crc32c::crc32c_append(topic.0, key)
}

impl Entry {
    #[inline]
    pub(in crate::store) fn pack(self) -> PackedEntry {
        let mut bits = u128::from(self.hash);
        bits = bits << TIME_BITS | u128::from(self.time.min((1 << TIME_BITS) - 1));
        bits = bits << OFFSET_BITS | self.position.offset() as u128;
        bits << SIZE_BITS | u128::from(self.size)
    }

    #[inline]
    pub(in crate::store) fn unpack(mut bits: PackedEntry, segment_start: Position) -> Self {
        let mut take = |width: u32| {
            let field = bits as u64 & ((1 << width) - 1);
            bits >>= width;
            field
        };
        Self {
            size: take(SIZE_BITS) as u32,
            position: segment_start.at(take(OFFSET_BITS) as usize),
            time: take(TIME_BITS),
            hash: take(u32::BITS) as u32,
        }
    }
}
