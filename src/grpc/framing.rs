//! gRPC's framing: each message of a stream follows a flag and its length.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;

/// A largest body with its properties, or a batch, and room to say clearly what is wrong with a larger one.
pub const MAX_MESSAGE: usize = 8 << 20;
/// A field can take hundreds of times its two bytes when decoded.
pub const MAX_FIELDS: usize = 65_536;
const PREFIX: usize = 5;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("a request of {0} bytes is over the limit of {MAX_MESSAGE}")]
    TooLong(usize),
    #[error("the request has more than about {MAX_FIELDS} fields")]
    TooManyFields,
    #[error("the request is compressed, and only the identity encoding is accepted")]
    Compressed,
    #[error("the request is cut short")]
    Cut,
    #[error(transparent)]
    Undecodable(#[from] prost::DecodeError),
}

pub fn put(out: &mut Vec<u8>, message: &impl Message) {
    let len = message.encoded_len();
    out.reserve(PREFIX + len);
    out.put_u8(0);
    out.put_u32(len as u32);
    message.encode_raw(out);
}

pub fn framed(message: &impl Message) -> Vec<u8> {
    let mut out = Vec::new();
    put(&mut out, message);
    out
}

/// Cuts the data of a stream into messages. One that arrives in one piece is not copied.
#[derive(Default)]
pub struct Splitter {
    begun: BytesMut,
    fresh: Bytes,
}

impl Splitter {
    /// Call this only after [`Self::next_message`] has found none.
    pub fn feed(&mut self, data: Bytes) {
        if self.begun.is_empty() { self.fresh = data } else { self.begun.extend_from_slice(&data) }
    }

    pub fn buffered(&self) -> usize {
        self.begun.len() + self.fresh.len()
    }

    pub fn next_message(&mut self) -> Result<Option<Bytes>, Malformed> {
        if let Some(len) = whole_len(&self.begun)? {
            self.fresh = std::mem::take(&mut self.begun).freeze();
            return Ok(Some(self.fresh.split_to(len).split_off(PREFIX)));
        } else if let Some(len) = whole_len(&self.fresh)? {
            return Ok(Some(self.fresh.split_to(len).split_off(PREFIX)));
        }
        self.begun.extend_from_slice(&std::mem::take(&mut self.fresh));
        Ok(None)
    }
}

/// The length of the first message with its prefix, if all of it is there.
fn whole_len(bytes: &[u8]) -> Result<Option<usize>, Malformed> {
    let Some(&[flag, ref len @ ..]) = bytes.first_chunk::<PREFIX>() else { return Ok(None) };
    match u32::from_be_bytes(*len) as usize {
        _ if flag != 0 => Err(Malformed::Compressed),
        len @ ..=MAX_MESSAGE => Ok(Some(PREFIX + len).filter(|&len| len <= bytes.len())),
        len => Err(Malformed::TooLong(len)),
    }
}

pub fn decode<M: Message + Default>(bytes: Bytes) -> Result<M, Malformed> {
    // Each field takes at least two steps.
    let mut rationed = Rationed { bytes, steps_left: 2 * MAX_FIELDS };
    let message = M::decode(&mut rationed);
    if rationed.steps_left == 0 { Err(Malformed::TooManyFields) } else { Ok(message?) }
}

/// Bytes that end after a number of steps through them.
struct Rationed {
    bytes: Bytes,
    steps_left: usize,
}

impl Buf for Rationed {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn advance(&mut self, len: usize) {
        self.steps_left = self.steps_left.saturating_sub(1);
        self.bytes.advance(if self.steps_left == 0 { self.bytes.len() } else { len });
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        self.bytes.split_to(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grpc::messages::{Resource, SendRequest};

    #[test]
    fn messages_come_out_whole_however_the_stream_is_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        let sent: Vec<_> = (0..500).map(|_| Resource::named("x".repeat(random.usize(..40)))).collect();
        let mut stream = Bytes::from(sent.iter().flat_map(framed).collect::<Vec<_>>());
        let (mut splitter, mut got) = (Splitter::default(), Vec::new());
        while !stream.is_empty() {
            splitter.feed(stream.split_to(random.usize(..100).min(stream.len())));
            while let Some(message) = splitter.next_message().unwrap() {
                got.push(decode::<Resource>(message).unwrap());
            }
        }
        assert_eq!((got, splitter.buffered()), (sent, 0));
    }

    #[test]
    fn what_would_take_too_much_memory_is_refused_at_once() {
        let mut splitter = Splitter::default();
        splitter.feed(Bytes::from_static(&[0, 0, 0x80, 0, 1]));
        assert_eq!(splitter.next_message(), Err(Malformed::TooLong(MAX_MESSAGE + 1)));
        let empty_messages = |count| decode::<SendRequest>([0x0A, 0].repeat(count).into());
        assert_eq!(empty_messages(1000).unwrap().messages.len(), 1000);
        assert_eq!(empty_messages(MAX_MESSAGE / 2), Err(Malformed::TooManyFields));
    }
}
