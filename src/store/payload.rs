//! The payloads of the records that are not the log's own.

use bytes::BufMut;
use serde::de::DeserializeOwned;

use super::folder::{Folder, Name};
use super::log::record::Record;
use super::message::Message;
use super::{Error, Position, QueueKey, Result, TopicId};
use crate::runtime::Millis;

/// The topic's id, which comes before the message.
pub const MESSAGE_PREFIX: usize = 4;

/// A message, whether queued, timed or parked, as it lies in the log.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub topic: TopicId,
    /// The message in RocketMQ's layout. A timer's due time follows it.
    pub bytes: &'a [u8],
}

impl<'a> Stored<'a> {
    #[inline]
    pub(super) fn of(payload: &'a [u8]) -> Self {
        let (topic, bytes) = payload.split_first_chunk().unwrap_or((&[0; MESSAGE_PREFIX], &[]));
        Self { topic: TopicId(u32::from_le_bytes(*topic)), bytes }
    }

    #[inline]
    pub fn message(&self) -> Message<'a> {
        Message::decode(&mut { self.bytes }).expect("only sound messages are indexed")
    }
}

#[inline]
pub fn put_message(mut payload: &mut [u8], topic: TopicId, message: &Message<'_>) {
    payload.put_u32_le(topic.0);
    message.encode(&mut payload);
}

pub fn put_timer(payload: &mut [u8], topic: TopicId, message: &Message<'_>, due: Millis) {
    let (before, time) = payload.split_last_chunk_mut().expect("there is room for the time");
    put_message(before, topic, message);
    *time = due.to_le_bytes();
}

pub fn message<'a>(
    folder: &Folder,
    position: Position,
    record: Record<'a>,
) -> Result<(QueueKey, Message<'a>)> {
    let Stored { topic, mut bytes } = Stored::of(record.payload);
    let message = Message::decode(&mut bytes).ok_or_else(|| undecodable(folder, position))?;
    Ok((QueueKey { topic, queue: message.queue }, message))
}

pub fn due(timer: Record<'_>) -> Millis {
    Millis::from_le_bytes(*timer.payload.last_chunk().expect("a message is longer than a time"))
}

pub fn value<T: DeserializeOwned>(folder: &Folder, position: Position, record: Record<'_>) -> Result<T> {
    super::envelope::decode(record.payload).map_err(|_| undecodable(folder, position))
}

fn undecodable(folder: &Folder, position: Position) -> Error {
    folder.damaged(Name::Log(position.segment()), position.offset(), "a sound record cannot be decoded")
}
