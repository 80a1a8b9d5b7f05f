//! Reads binary headers.

use bytes::Buf;

use super::command::{Language, Span};
use super::framer::{Header, Malformed};
use crate::store::message::take_counted;

/// Code, language, version, opaque and flag.
const FIXED_LEN: usize = 13;

pub(super) fn decode(bytes: &[u8], header: &mut Header) -> Result<(), Malformed> {
    let (mut fixed, mut rest) = bytes.split_at_checked(FIXED_LEN).ok_or(Malformed::Header(bytes.len()))?;
    header.head.code = fixed.get_i16().into();
    header.head.language = Language(fixed.get_u8());
    header.head.version = fixed.get_i16().into();
    header.head.opaque = fixed.get_i32();
    header.head.flag = fixed.get_i32();

    header.remark = take_span::<4>(&mut rest, bytes.len())?;
    let entries = take_span::<4>(&mut rest, bytes.len())?;
    let mut rest = entries.of(bytes);
    while !rest.is_empty() {
        let name = take_span::<2>(&mut rest, entries.end as usize)?;
        header.add_field(name, take_span::<4>(&mut rest, entries.end as usize)?)?;
    }
    Ok(())
}

/// Takes counted bytes from `rest`, which ends at `end` in the header.
#[inline]
fn take_span<const WIDTH: usize>(rest: &mut &[u8], end: usize) -> Result<Span, Malformed> {
    let at = end - rest.len();
    let taken = take_counted::<WIDTH>(rest).ok_or(Malformed::Header(at))?;
    Ok(Span::new(at + WIDTH, at + WIDTH + taken.len()))
}
