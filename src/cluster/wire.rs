//! Messages between nodes: the lengths of an encoded value and of a payload, and then the two.

use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::runtime::net::Socket;

pub const PREFIX: usize = 8;
/// Room for a list of as many topics as a broker can have.
const MAX_MESSAGE: usize = 64 << 20;
const FIRST_BUFFER: usize = 4 << 10;

/// All of a message but its payload.
pub fn head(value: &impl Serialize, payload_len: usize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(value, vec![0; PREFIX]).expect("messages have known lengths");
    let lengths = (bytes.len() - PREFIX) as u64 | (payload_len as u64) << 32;
    bytes[..PREFIX].copy_from_slice(&lengths.to_le_bytes());
    bytes
}

/// Of the value and of the payload.
pub fn lengths(prefix: [u8; PREFIX], limit: usize) -> io::Result<(usize, usize)> {
    let lengths = u64::from_le_bytes(prefix);
    let (value, payload) = (lengths as u32 as usize, (lengths >> 32) as usize);
    if value + payload <= limit {
        Ok((value, payload))
    } else {
        Err(io::Error::other("a message is too long"))
    }
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|_| io::Error::other("a message cannot be decoded"))
}

pub async fn send(socket: &Rc<dyn Socket>, value: &impl Serialize) -> io::Result<()> {
    socket.write_all(&head(value, 0)).await
}

pub struct Wire {
    pub socket: Rc<dyn Socket>,
    buffer: Vec<u8>,
    unread: Range<usize>,
}

impl Wire {
    pub fn new(socket: Rc<dyn Socket>) -> Self {
        Self { socket, buffer: vec![0; FIRST_BUFFER], unread: 0..0 }
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, question: &impl Serialize) -> io::Result<T> {
        send(&self.socket, question).await?;
        Ok(self.next().await?.0)
    }

    /// The next value and its payload.
    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<(T, &[u8])> {
        self.fill(PREFIX).await?;
        let prefix = *self.buffer[self.unread.clone()].first_chunk().expect("it was read");
        let (value_len, payload_len) = lengths(prefix, MAX_MESSAGE)?;
        self.fill(PREFIX + value_len + payload_len).await?;
        let (value, rest) = self.buffer[self.unread.start + PREFIX..].split_at(value_len);
        self.unread.start += PREFIX + value_len + payload_len;
        Ok((decode(value)?, &rest[..payload_len]))
    }

    async fn fill(&mut self, len: usize) -> io::Result<()> {
        if self.unread.len() < len {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
            self.buffer.resize(self.buffer.len().max(len.next_power_of_two()), 0);
        }
        while self.unread.len() < len {
            match poll_fn(|context| self.socket.poll_read(context, &mut self.buffer[self.unread.end..]))
                .await?
            {
                0 => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection")),
                read => self.unread.end += read,
            }
        }
        Ok(())
    }
}
