//! One record of the log: checksum, length, kind, payload.

use super::super::Position;

pub const HEADER: usize = 8;
/// A whole record whose payload is a position, as starts and marks are.
pub const POSITION_RECORD: usize = HEADER + 8;
/// The most bytes that one atomic group of records may take.
pub const MAX_GROUP: usize = 12 << 20;

const LEN_BITS: u32 = 24;
const CONTINUES: u32 = 1 << 31;
const _: () = assert!(MAX_GROUP < 1 << LEN_BITS);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Opens a segment, with the position at which the one before it ended.
    Start = 1,
    /// Says how far the log was durable when this was written.
    Mark = 2,
    /// Fills a block, so that the next write need not touch it.
    Padding = 3,
    /// A topic's id, and a message.
    Message = 4,
    /// A change to the ledger.
    Change = 5,
    /// As a message, and then the time at which it goes to its queue.
    Timer = 6,
    /// Which timers the messages before it in its group came from.
    Fired = 7,
    /// As a message, but in no queue. The ledger says what it is for.
    Parked = 8,
    /// A change that retention makes.
    Upkeep = 9,
    /// A piece of a checkpoint as of the end of the previous segment. The pieces are one group.
    Snapshot = 10,
}

impl Kind {
    pub fn holds_a_message(self) -> bool {
        matches!(self, Self::Message | Self::Timer | Self::Parked)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record<'a> {
    pub kind: Kind,
    /// The next record belongs with this one: after a crash, either both are there or neither is.
    pub continues: bool,
    pub payload: &'a [u8],
}

#[derive(Debug, PartialEq)]
pub enum Unreadable {
    /// The record may be sound, but not all of it is in the bytes given.
    Short,
    Invalid,
}

/// The second word of a header.
pub fn descriptor(kind: Kind, continues: bool, len: usize) -> [u8; 4] {
    (len as u32 | (kind as u32) << LEN_BITS | if continues { CONTINUES } else { 0 }).to_le_bytes()
}

/// The segment's secret salt and the position go into the checksum, so that neither leftovers nor a
/// message body that imitates a record can pass for one.
#[inline]
fn checksum(record: &[u8], salt: u32, position: Position) -> u32 {
    crc32c::crc32c_append(salt ^ position.offset() as u32, &record[4..])
}

/// Fills in the header of a record whose payload is in place.
#[inline]
pub fn seal(record: &mut [u8], kind: Kind, continues: bool, salt: u32, position: Position) {
    let descriptor = descriptor(kind, continues, record.len());
    record[4..HEADER].copy_from_slice(&descriptor);
    let checksum = checksum(record, salt, position);
    record[..4].copy_from_slice(&checksum.to_le_bytes());
}

/// The length in a header, if a record could have it.
#[inline]
pub fn claimed_size(header: &[u8]) -> Option<usize> {
    let &[_, _, _, _, low, middle, high, _] = header.first_chunk::<HEADER>()?;
    Some(u32::from_le_bytes([low, middle, high, 0]) as usize).filter(|len| (HEADER..=MAX_GROUP).contains(len))
}

impl<'a> Record<'a> {
    /// Reads the record that starts `bytes` and checks that it was written at `position`.
    pub fn check(bytes: &'a [u8], salt: u32, position: Position) -> Result<Self, Unreadable> {
        let record = Self::peek(bytes)?;
        let sound = bytes[..4] == checksum(&bytes[..record.size()], salt, position).to_le_bytes();
        if sound { Ok(record) } else { Err(Unreadable::Invalid) }
    }

    /// Reads a record that was checked before.
    #[inline]
    pub fn peek(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        let &[_, _, _, _, descriptor @ ..] = bytes.first_chunk::<HEADER>().ok_or(Unreadable::Short)?;
        let descriptor = u32::from_le_bytes(descriptor);
        let kind = match (descriptor & !CONTINUES) >> LEN_BITS {
            1 => Kind::Start,
            2 => Kind::Mark,
            3 => Kind::Padding,
            4 => Kind::Message,
            5 => Kind::Change,
            6 => Kind::Timer,
            7 => Kind::Fired,
            8 => Kind::Parked,
            9 => Kind::Upkeep,
            10 => Kind::Snapshot,
            _ => return Err(Unreadable::Invalid),
        };
        let len = claimed_size(bytes).ok_or(Unreadable::Invalid)?;
        let payload = bytes.get(HEADER..len).ok_or(Unreadable::Short)?;
        Ok(Self { kind, continues: descriptor & CONTINUES != 0, payload })
    }

    /// The bytes that the record takes in the log.
    pub fn size(&self) -> usize {
        HEADER + self.payload.len()
    }

    /// The position that this record holds, if it is of `kind`.
    pub fn position_if(&self, kind: Kind) -> Option<Position> {
        let payload = self.payload.try_into().ok().filter(|_| self.kind == kind)?;
        Some(Position(u64::from_le_bytes(payload)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_passes_only_whole_and_in_its_own_place() {
        let (salt, position) = (77, Position::new(1, 2, 4096));
        let mut bytes = b"--------payload".to_vec();
        seal(&mut bytes, Kind::Change, true, salt, position);
        let record = Record { kind: Kind::Change, continues: true, payload: b"payload" };
        assert_eq!(Record::check(&bytes, salt, position), Ok(record));
        assert_eq!(Record::check(&bytes, salt + 1, position), Err(Unreadable::Invalid));
        assert_eq!(Record::check(&bytes, salt, position.plus(8)), Err(Unreadable::Invalid));
        assert_eq!(Record::check(&bytes[..14], salt, position), Err(Unreadable::Short));
        assert_eq!(Record::check(&[0; 64], 0, Position(0)), Err(Unreadable::Invalid));
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(Record::check(&damaged, salt, position).is_err(), "bit {bit}");
        }
    }
}
