//! What an index says about one message.

use crate::runtime::Millis;
use crate::store::Position;

const OFFSET_BITS: u32 = Position::SEGMENT_SPAN.ilog2();
const SIZE_BITS: u32 = 24;
/// Lasts until the year 2527.
const TIME_BITS: u32 = 44;
const _: () = assert!(OFFSET_BITS + SIZE_BITS + TIME_BITS + u32::BITS == u128::BITS);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub position: Position,
    /// The bytes that the record takes in the log.
    pub size: u32,
    pub stored_at: Millis,
    pub tag_hash: u32,
}

/// An entry less its shard and segment, which the index that holds it implies.
pub type PackedEntry = [u8; 16];

/// Equal tags have equal hashes. A match in the index is confirmed against the message.
#[inline]
pub fn tag_hash(tag: Option<&[u8]>) -> u32 {
    tag.map_or(0, crc32c::crc32c)
}

impl Entry {
    #[inline]
    pub(super) fn pack(self) -> PackedEntry {
        let mut bits = u128::from(self.tag_hash);
        bits = bits << TIME_BITS | u128::from(self.stored_at.min((1 << TIME_BITS) - 1));
        bits = bits << SIZE_BITS | u128::from(self.size);
        (bits << OFFSET_BITS | self.position.offset() as u128).to_le_bytes()
    }

    #[inline]
    pub(super) fn unpack(packed: &PackedEntry, segment_start: Position) -> Self {
        let mut bits = u128::from_le_bytes(*packed);
        let mut take = |width: u32| {
            let field = bits as u64 & ((1 << width) - 1);
            bits >>= width;
            field
        };
        Self {
            position: segment_start.at(take(OFFSET_BITS) as usize),
            size: take(SIZE_BITS) as u32,
            stored_at: take(TIME_BITS),
            tag_hash: take(u32::BITS) as u32,
        }
    }
}
