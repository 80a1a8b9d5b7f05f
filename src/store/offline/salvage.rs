//! Reading a segment's bytes past any damage, and closing the gaps so that the log reads through them.

use std::ops::Range;

use crate::runtime::BLOCK;
use crate::store::Position;
use crate::store::log::SegmentHeader;
use crate::store::log::record::{self, HEADER, Kind, MAX_GROUP, POSITION_RECORD, Record};

/// A longer record is checked only if another could follow it, as checking every guess would take hours.
const CHECKED_ON_SIGHT: usize = 16 << 10;

/// The sound records in the bytes of a segment's file.
pub fn records(bytes: &[u8], salt: u32, start: Position) -> impl Iterator<Item = (Position, Record<'_>)> {
    let check =
        move |at: usize| Some((start.at(at), Record::check(bytes.get(at..)?, salt, start.at(at)).ok()?));
    let is_likely = |&at: &usize| {
        Record::peek(&bytes[at..]).is_ok_and(|record| {
            let rest = &bytes[at + record.size()..];
            record.size() <= CHECKED_ON_SIGHT
                || Record::peek(rest).is_ok()
                || rest.iter().take(HEADER).all(|&byte| byte == 0)
        })
    };
    let next =
        move |from: usize| check(from).or_else(|| (from..bytes.len()).filter(is_likely).find_map(check));
    std::iter::successors(next(BLOCK), move |(position, record)| next(position.offset() + record.size()))
}

/// The salt of a segment whose header is lost: its first record's checksum, run backwards.
pub fn recover_salt(bytes: &[u8], start: Position) -> Option<u32> {
    const CASTAGNOLI: u32 = 0x82F6_3B78;
    let (checksum, rest) = bytes.get(BLOCK..BLOCK + POSITION_RECORD)?.split_first_chunk()?;
    let unshift = |state: u32, _| if state >> 31 == 1 { (state ^ CASTAGNOLI) << 1 | 1 } else { state << 1 };
    let seed = !rest
        .iter()
        .rev()
        .fold(!u32::from_le_bytes(*checksum), |state, &byte| (0..8).fold(state, unshift) ^ u32::from(byte));
    // Any first record passes with a salt that was made to fit it.
    Some(seed ^ BLOCK as u32).filter(|&salt| records(bytes, salt, start).nth(1).is_some())
}

/// Fills `gap` with padding, after a new first record if that is lost too.
pub(super) fn fill(
    bytes: &mut Vec<u8>,
    header: &SegmentHeader,
    mut gap: Range<usize>,
    previous_end: Position,
) {
    bytes.resize(bytes.len().max(gap.end).next_multiple_of(BLOCK), 0);
    bytes[gap.clone()].fill(0);
    while gap.len() >= HEADER {
        let (kind, len) = match gap.len() {
            len if gap.start == BLOCK && len >= POSITION_RECORD => (Kind::Start, POSITION_RECORD),
            len @ ..=MAX_GROUP => (Kind::Padding, len),
            _ => (Kind::Padding, MAX_GROUP / 2),
        };
        let record = &mut bytes[gap.start..][..len];
        if kind == Kind::Start {
            record[HEADER..].copy_from_slice(&previous_end.0.to_le_bytes());
        }
        record::seal(record, kind, false, header.salt, header.start().at(gap.start));
        gap.start += len;
    }
}
