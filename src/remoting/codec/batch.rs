//! The body of a batch send.

use bytes::{Buf, BufMut};

use crate::store::message::take_counted;
use crate::store::properties::Properties;

/// Size, magic, CRC, flag, and the lengths of body and properties.
const OVERHEAD: usize = 22;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item<'a> {
    pub user_flag: u32,
    pub body: &'a [u8],
    pub properties: Properties<'a>,
}

impl<'a> Item<'a> {
    pub fn encoded_len(&self) -> usize {
        OVERHEAD + self.body.len() + self.properties.0.len()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.encoded_len() as u32);
        // Magic and CRC, which clients leave empty.
        out.put_u64(0);
        out.put_u32(self.user_flag);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_u16(self.properties.0.len() as u16);
        out.put_slice(self.properties.0);
    }

    /// Takes one item off the front of `bytes`, or returns `None` if it is cut or its lengths disagree.
    #[inline]
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let (size, _magic_and_crc) = (bytes.try_get_u32().ok()?, bytes.try_get_u64().ok()?);
        let user_flag = bytes.try_get_u32().ok()?;
        let body = take_counted::<4>(bytes)?;
        let item = Self { user_flag, body, properties: Properties(take_counted::<2>(bytes)?) };
        (item.encoded_len() == size as usize).then_some(item)
    }
}
