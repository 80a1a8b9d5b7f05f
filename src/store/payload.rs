//! The payloads of the records that are not the log's own.

use bytes::{Buf, BufMut};
use serde::de::DeserializeOwned;

use super::folder::{Folder, Name};
use super::log::record::Record;
use super::message::Message;
use super::{Error, Position, QueueKey, Result, TopicId};

/// The topic's id, which comes before the message.
pub const MESSAGE_PREFIX: usize = 4;

#[inline]
pub fn put_message(mut payload: &mut [u8], topic: TopicId, message: &Message<'_>) {
    payload.put_u32_le(topic.0);
    message.encode(&mut payload);
}

pub fn message<'a>(
    folder: &Folder,
    position: Position,
    record: Record<'a>,
) -> Result<(QueueKey, Message<'a>)> {
    let mut payload = record.payload;
    let topic = payload.try_get_u32_le().ok().map(TopicId);
    let (topic, message) =
        topic.zip(Message::decode(&mut payload)).ok_or_else(|| undecodable(folder, position))?;
    Ok((QueueKey { topic, queue: message.queue }, message))
}

pub fn change<C: DeserializeOwned>(folder: &Folder, position: Position, record: Record<'_>) -> Result<C> {
    postcard::from_bytes(record.payload).map_err(|_| undecodable(folder, position))
}

fn undecodable(folder: &Folder, position: Position) -> Error {
    folder.damaged(Name::Log(position.segment()), position.offset(), "a sound record cannot be decoded")
}
