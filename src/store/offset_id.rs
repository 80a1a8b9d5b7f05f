//! The id that says where a message is stored: the broker's address and the position, in hexadecimal.

use std::net::SocketAddr;

use bytes::BufMut;

use super::Position;
use super::message::put_host;

/// An IPv6 address, a port and a position.
const MAX_BYTES: usize = 28;
const MIN_BYTES: usize = 16;

#[inline]
pub fn write(out: &mut Vec<u8>, broker: SocketAddr, position: u64) {
    let mut bytes = [0; MAX_BYTES];
    let mut free = &mut bytes[..];
    put_host(&mut free, broker);
    free.put_u64(position);
    let len = MAX_BYTES - free.len();
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'A' - 10 };
    out.extend_from_slice(bytes.map(|byte| [digit(byte >> 4), digit(byte & 15)])[..len].as_flattened());
}

/// None unless it is such an id.
pub fn position(id: &str) -> Option<Position> {
    let bytes = const_hex::decode(id).ok().filter(|bytes| matches!(bytes.len(), MIN_BYTES | MAX_BYTES))?;
    bytes.last_chunk().map(|&last| Position(u64::from_be_bytes(last)))
}
