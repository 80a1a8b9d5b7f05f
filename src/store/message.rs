//! A message in RocketMQ's record layout. The log stores it so, and a pull only has to copy it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytes::{Buf, BufMut};

use super::Position;
use super::properties::{Properties, UNIQUE_KEY};
use crate::runtime::Millis;

pub const MAX_BODY: usize = 4 << 20;
pub const MAX_PROPERTIES: usize = i16::MAX as usize;

const MAGIC: u32 = 0xDAA3_20A7;
/// Marks a two-byte topic length, which only long retry topics need and only newer clients read.
const LONG_TOPIC_MAGIC: u32 = 0xDAA3_20AB;
const MAX_SHORT_TOPIC: usize = i8::MAX as usize;
const FIXED_LEN: usize = 91;
const BORN_HOST_V6: u32 = 0x10;
const STORE_HOST_V6: u32 = 0x20;

/// Values of [`Message::system_flags`].
pub mod flag {
    pub const COMPRESSED: u32 = 0x1;
    /// The bits that hold one of the next three.
    pub const TRANSACTION: u32 = 0xC;
    pub const HALF: u32 = 0x4;
    pub const COMMITTED: u32 = 0x8;
    pub const ROLLED_BACK: u32 = 0xC;
    /// It was sent to a topic that stores each unique key once. RocketMQ does not use this bit.
    pub const DEDUPLICATED: u32 = 0x1_0000;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message<'a> {
    pub topic: &'a [u8],
    pub queue: u32,
    pub offset: u64,
    /// RocketMQ's "commit-log offset".
    pub position: u64,
    pub user_flag: u32,
    /// Without the bits that say which hosts are IPv6: those follow from the hosts.
    pub system_flags: u32,
    pub born_at: Millis,
    pub born_host: SocketAddr,
    pub stored_at: Millis,
    pub store_host: SocketAddr,
    pub reconsumed: u32,
    pub half_position: u64,
    pub body_crc: u32,
    pub body: &'a [u8],
    pub properties: Properties<'a>,
}

pub fn body_crc(body: &[u8]) -> u32 {
    crc32fast::hash(body) & 0x7FFF_FFFF
}

/// Of whole messages that are laid end to end.
pub fn count_records(mut records: &[u8]) -> usize {
    let skip = || records.split_off(..u32::from_be_bytes(*records.first_chunk()?).max(1) as usize);
    std::iter::from_fn(skip).count()
}

impl Default for Message<'_> {
    fn default() -> Self {
        let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        Self {
            topic: &[],
            queue: 0,
            offset: 0,
            position: 0,
            user_flag: 0,
            system_flags: 0,
            born_at: 0,
            born_host: nowhere,
            stored_at: 0,
            store_host: nowhere,
            reconsumed: 0,
            half_position: 0,
            body_crc: 0,
            body: &[],
            properties: Properties::default(),
        }
    }
}

impl<'a> Message<'a> {
    /// Whether a resend must be able to find it by its unique key. Either verdict has the bit of a commit.
    #[inline]
    pub fn claims_its_key(&self) -> bool {
        self.system_flags & (flag::DEDUPLICATED | flag::COMMITTED) != 0
    }

    /// One that is stored again outside any queue stays known by the position that it had.
    pub(super) fn first_position(&self, new: Position) -> u64 {
        if self.position == 0 { new.0 } else { self.position }
    }

    pub fn unique_key(&self) -> &'a [u8] {
        self.properties.get(UNIQUE_KEY).unwrap_or_default()
    }

    pub fn encoded_len(&self) -> usize {
        let wide_hosts = usize::from(self.born_host.is_ipv6()) + usize::from(self.store_host.is_ipv6());
        let topic = self.topic.len() + usize::from(self.topic.len() > MAX_SHORT_TOPIC);
        FIXED_LEN + 12 * wide_hosts + self.body.len() + topic + self.properties.0.len()
    }

    #[inline]
    pub fn encode(&self, out: &mut impl BufMut) {
        assert!(self.properties.0.len() <= MAX_PROPERTIES, "properties are checked on arrival");
        let long_topic = self.topic.len() > MAX_SHORT_TOPIC;
        let host_flags = if self.born_host.is_ipv6() { BORN_HOST_V6 } else { 0 }
            | if self.store_host.is_ipv6() { STORE_HOST_V6 } else { 0 };
        out.put_u32(self.encoded_len() as u32);
        out.put_u32(if long_topic { LONG_TOPIC_MAGIC } else { MAGIC });
        out.put_u32(self.body_crc);
        out.put_u32(self.queue);
        out.put_u32(self.user_flag);
        out.put_u64(self.offset);
        out.put_u64(self.position);
        out.put_u32(self.system_flags & !(BORN_HOST_V6 | STORE_HOST_V6) | host_flags);
        out.put_u64(self.born_at);
        put_host(out, self.born_host);
        out.put_u64(self.stored_at);
        put_host(out, self.store_host);
        out.put_u32(self.reconsumed);
        out.put_u64(self.half_position);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        if long_topic {
            out.put_u16(self.topic.len() as u16);
        } else {
            out.put_u8(self.topic.len() as u8);
        }
        out.put_slice(self.topic);
        out.put_u16(self.properties.0.len() as u16);
        out.put_slice(self.properties.0);
    }

    /// Takes one message off the front of `bytes`, if a whole and consistent one is there.
    #[inline]
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let len = u32::from_be_bytes(*bytes.first_chunk()?) as usize;
        let (record, after) = bytes.split_at_checked(len).filter(|_| len >= FIXED_LEN)?;
        let mut rest = &record[4..];
        let magic = rest.get_u32();
        let (body_crc, queue, user_flag) = (rest.get_u32(), rest.get_u32(), rest.get_u32());
        let (offset, position, flags, born_at) =
            (rest.get_u64(), rest.get_u64(), rest.get_u32(), rest.get_u64());
        let born_host = take_host(&mut rest, flags & BORN_HOST_V6 != 0)?;
        let stored_at = rest.try_get_u64().ok()?;
        let store_host = take_host(&mut rest, flags & STORE_HOST_V6 != 0)?;
        let (reconsumed, half_position) = (rest.try_get_u32().ok()?, rest.try_get_u64().ok()?);
        let body = take_counted::<4>(&mut rest)?;
        let topic = match magic {
            MAGIC => take_counted::<1>(&mut rest)?,
            LONG_TOPIC_MAGIC => take_counted::<2>(&mut rest)?,
            _ => return None,
        };
        let properties = Properties(take_counted::<2>(&mut rest)?);
        if !rest.is_empty() {
            return None;
        }
        *bytes = after;
        Some(Self {
            topic,
            queue,
            offset,
            position,
            user_flag,
            system_flags: flags & !(BORN_HOST_V6 | STORE_HOST_V6),
            born_at,
            born_host,
            stored_at,
            store_host,
            reconsumed,
            half_position,
            body_crc,
            body,
            properties,
        })
    }

    /// The messages laid end to end in `bytes`, up to the first that cannot be read.
    pub fn decode_all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> + Clone {
        std::iter::from_fn(move || Self::decode(&mut bytes))
    }
}

/// Writes an address as records and offset ids hold it.
#[inline]
pub fn put_host(out: &mut impl BufMut, host: SocketAddr) {
    match host.ip() {
        IpAddr::V4(ip) => out.put_u32(ip.to_bits()),
        IpAddr::V6(ip) => out.put_u128(ip.to_bits()),
    }
    out.put_u32(host.port().into());
}

#[inline]
fn take_host(bytes: &mut &[u8], is_v6: bool) -> Option<SocketAddr> {
    let ip = if is_v6 {
        IpAddr::V6(Ipv6Addr::from_bits(bytes.try_get_u128().ok()?))
    } else {
        IpAddr::V4(Ipv4Addr::from_bits(bytes.try_get_u32().ok()?))
    };
    Some(SocketAddr::new(ip, bytes.try_get_u32().ok()? as u16))
}

/// Takes a big-endian length of `WIDTH` bytes, and then that many bytes.
#[inline]
pub fn take_counted<'a, const WIDTH: usize>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (count, rest) = bytes.split_first_chunk::<WIDTH>()?;
    let (taken, rest) =
        rest.split_at_checked(count.iter().fold(0, |len, &byte| len << 8 | usize::from(byte)))?;
    *bytes = rest;
    Some(taken)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_lie_where_clients_read_them() {
        let message = Message {
            topic: b"T",
            queue: 3,
            offset: 5,
            position: 7,
            store_host: "10.0.0.1:10911".parse().unwrap(),
            body_crc: body_crc(b"123456789"),
            body: b"123456789",
            properties: Properties(b"a\x01b"),
            ..Message::default()
        };
        let mut bytes = Vec::new();
        message.encode(&mut bytes);
        assert_eq!(bytes[..16], [0, 0, 0, 104, 0xDA, 0xA3, 0x20, 0xA7, 0x4B, 0xF4, 0x39, 0x26, 0, 0, 0, 3]);
        assert_eq!((bytes[27], bytes[35]), (5, 7));
        assert_eq!(bytes[64..72], [10, 0, 0, 1, 0, 0, 0x2A, 0x9F]);
        assert_eq!(&bytes[84..], b"\0\0\0\x09123456789\x01T\0\x03a\x01b");
    }

    #[test]
    fn any_message_round_trips_and_no_cut_one_decodes() {
        let mut random = fastrand::Rng::with_seed(1);
        let hosts: [SocketAddr; 2] = ["1.2.3.4:5".parse().unwrap(), "[2001:db8::1]:65535".parse().unwrap()];
        let mut noise = [0; 300];
        for _ in 0..500 {
            random.fill(&mut noise);
            let message = Message {
                topic: &noise[..random.usize(..256)],
                offset: random.u64(..),
                system_flags: random.u32(..16),
                born_host: hosts[random.usize(..2)],
                store_host: hosts[random.usize(..2)],
                body: &noise[random.usize(..300)..],
                properties: Properties(&noise[random.usize(..300)..]),
                ..Message::default()
            };
            let mut bytes = Vec::new();
            message.encode(&mut bytes);
            assert_eq!(bytes.len(), message.encoded_len());
            assert_eq!(Message::decode_all(&bytes.repeat(2)).collect::<Vec<_>>(), [message, message]);

            let cut = random.usize(4..bytes.len());
            bytes.truncate(cut);
            bytes[..4].copy_from_slice(&(cut as u32).to_be_bytes());
            assert_eq!(Message::decode(&mut &bytes[..]), None);
        }
    }
}
