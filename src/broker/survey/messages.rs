//! A stored message as an operator is shown it, and finding one by whatever is known of it.

use std::collections::BTreeMap;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::Fate;
use crate::broker::shard::Shard;
use crate::broker::{Broker, KeyQuery, Principal, Reason, Refusal};
use crate::runtime::Millis;
use crate::store::message::Message;
use crate::store::{self, Position, QueueKey, offset_id};

/// Of the bodies in one answer. Those beyond are cut, since compressed ones can grow a thousandfold.
const MAX_BODIES: usize = 2 << 20;
const MIN_SHOWN: usize = 1 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct Shown {
    pub id: String,
    pub offset_id: String,
    pub broker: String,
    pub topic: String,
    pub queue: u32,
    pub offset: u64,
    pub stored_at: Millis,
    pub failures: u32,
    pub properties: BTreeMap<String, String>,
    #[serde(flatten)]
    pub body: Body,
    /// Of the whole body, which may be more than is shown.
    pub body_bytes: usize,
    #[serde(skip)]
    pub position: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Body {
    #[serde(rename = "body")]
    Text(String),
    #[serde(rename = "body_base64")]
    Binary(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Found {
    #[serde(flatten)]
    pub message: Shown,
    pub groups: BTreeMap<String, Fate>,
}

impl Shown {
    /// With up to `room` bytes of its body.
    pub fn of(broker: &str, message: &Message<'_>, room: usize) -> Self {
        let (text, mut id) = (|bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned(), Vec::new());
        offset_id::write(&mut id, message.store_host, message.position);
        let body = message.plain_body().unwrap_or(message.body.into());
        Self {
            id: text(message.unique_key()),
            offset_id: text(&id),
            broker: broker.into(),
            topic: text(message.topic),
            queue: message.queue,
            offset: message.offset,
            stored_at: message.stored_at,
            failures: message.reconsumed,
            properties: message.properties.iter().map(|(name, value)| (text(name), text(value))).collect(),
            body: match str::from_utf8(&body) {
                Ok(text) => Body::Text(text[..text.floor_char_boundary(room)].into()),
                Err(_) => Body::Binary(BASE64_STANDARD.encode(&body[..body.len().min(room)])),
            },
            body_bytes: body.len(),
            position: message.position,
        }
    }
}

impl Broker {
    /// Up to `limit` of the newest in `topic` that have `key` as their id, their offset id or a key. Oldest first.
    pub async fn find_messages(
        self: &Rc<Self>,
        reader: &Principal,
        (topic, key): (&str, &str),
        limit: usize,
    ) -> Result<Vec<Found>, Refusal> {
        let query = KeyQuery { key: key.into(), is_unique_key: false, times: 0..=Millis::MAX, limit };
        let mut records = self.find_by_key(topic, query).await?;
        if let Some(position) = offset_id::position(key).filter(|_| records.is_empty()) {
            // Every broker has a message at that position, sooner or later.
            let is_meant = |message: Message<'_>| {
                message.topic == topic.as_bytes()
                    && Shown::of("", &message, 0).offset_id.eq_ignore_ascii_case(key)
            };
            match self.message_at(position).await {
                Ok(record) if Message::decode_all(&record).all(is_meant) => records = record,
                Err(refusal) if refusal.reason != Reason::NoMessage => return Err(refusal),
                _ => {}
            }
        }
        reader.require_to_read_all(&records)?;
        let (mut found, mut room) = (Vec::new(), MAX_BODIES);
        for message in Message::decode_all(&records) {
            let message = Shown::of(&self.config.broker_name, &message, room.max(MIN_SHOWN));
            room = room.saturating_sub(message.body_bytes);
            found.push(Found {
                groups: self.fates(Position(message.position)).await?.into_iter().collect(),
                message,
            });
            self.host.pause().await;
        }
        Ok(found)
    }

    /// Up to `limit` of those that were stored last in `topic`, with the start of their bodies. Newest first.
    pub async fn newest_messages(
        self: &Rc<Self>,
        reader: &Principal,
        topic: &str,
        limit: usize,
    ) -> Result<Vec<Shown>, Refusal> {
        let places = Vec::from_iter(self.topic(topic)?.readable_queues());
        let list = async move |shard: &Shard, queues: Vec<QueueKey>| {
            let mut entries = Vec::new();
            for queue in queues {
                let bounds = shard.store.bounds(queue);
                let mut next = bounds.start.max(bounds.end.saturating_sub(limit as u64));
                while let located = shard.store.locate(queue, next, (bounds.end - next) as usize).await?
                    && !located.is_empty()
                {
                    next += located.len() as u64;
                    entries
                        .extend(located.iter().filter(|it| !it.is_lost()).map(|it| (it.time, it.position)));
                }
                keep_newest(&mut entries, limit);
            }
            store::Result::Ok(entries)
        };
        let mut entries =
            self.on_shards_of(places, list).await.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        keep_newest(&mut entries, limit);
        let mut newest = Vec::new();
        for (_, position) in entries {
            let record = self.message_at(position).await?;
            let readable = Message::decode_all(&record).filter(|it| reader.require_to_read(it).is_ok());
            newest.extend(readable.map(|message| Shown::of(&self.config.broker_name, &message, MIN_SHOWN)));
        }
        Ok(newest)
    }
}

fn keep_newest(entries: &mut Vec<(Millis, Position)>, limit: usize) {
    entries.sort_unstable_by(|one, other| other.cmp(one));
    entries.truncate(limit);
}
