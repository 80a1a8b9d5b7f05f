//! A stored message as a gRPC client is shown it, whichever protocol it came by.

use std::borrow::Cow;

use bytes::Bytes;

use super::draft::{self, is_reserved, wire_type};
use crate::broker::{DUE, LITE_TOPIC, MessageType, names, original_topic};
use crate::grpc::codes::encoding;
use crate::grpc::dialect::Dialect;
use crate::grpc::messages::{Message, Origin, Property, Resource, SystemProperties, Time};
use crate::store::properties::{KEYS, TAGS, UNIQUE_KEY};
use crate::store::{message, offset_id};

/// The end of the year 9999. Java throws on a later timestamp, and a producer can claim any.
const MAX_TIME: u64 = 253_402_300_799_000;

/// Not every client reads every compression, so bodies go out plain. One that cannot be read goes as it is.
/// `share` saves a copy of a body that needs no change.
pub fn of(
    stored: &message::Message<'_>,
    topic: &str,
    dialect: Dialect,
    share: impl Fn(&[u8]) -> Bytes,
) -> Message {
    let (body, body_encoding) = match stored.plain_body() {
        Some(Cow::Borrowed(plain)) => (share(plain), encoding::IDENTITY),
        Some(Cow::Owned(plain)) => (plain.into(), encoding::IDENTITY),
        None => (share(stored.body), encoding::GZIP),
    };
    let mut system = SystemProperties {
        body_digest: Some(dialect.digest(&body)),
        body_encoding,
        born_at: Some(Time::of(stored.born_at.min(MAX_TIME))),
        stored_at: Some(Time::of(stored.stored_at)),
        store_host: stored.store_host.to_string(),
        queue_id: stored.queue as i32,
        queue_offset: Some(stored.offset as i64),
        delivery_attempt: Some(stored.reconsumed.saturating_add(1).try_into().unwrap_or(i32::MAX)),
        ..SystemProperties::default()
    };
    let mut user_properties = Vec::new();
    for (name, value) in stored.properties.iter() {
        let (name, value) = (text(name), text(value));
        let time = |unit: u64| Some(Time::of(value.parse::<u64>().ok()?.saturating_mul(unit).min(MAX_TIME)));
        match &*name {
            UNIQUE_KEY => system.message_id = value.into(),
            TAGS => system.tag = Some(value.into()),
            KEYS => system.keys = value.split(' ').filter(|key| !key.is_empty()).map(String::from).collect(),
            draft::BORN_HOST => system.born_host = value.into(),
            draft::MESSAGE_GROUP => system.message_group = Some(value.into()),
            draft::TRACE_CONTEXT => system.trace_context = Some(value.into()),
            draft::DELIVER_AT | DUE => system.due_at = time(1),
            draft::FIRST_CHECK_AFTER => system.first_check_after = time(1000),
            draft::PRIORITY => system.priority = value.parse().ok(),
            LITE_TOPIC => system.lite_topic = Some(value.into()),
            name if is_reserved(name) => {}
            _ => user_properties.push(Property { name: name.into(), value: value.into() }),
        }
    }
    // A delay level is not stored, but the time that it came to is.
    let message_type =
        if system.due_at.is_some() { MessageType::Delay } else { MessageType::of(stored.properties) };
    system.message_type = wire_type(message_type).unwrap_or_default();
    if system.born_host.is_empty() {
        system.born_host = stored.born_host.ip().to_string();
    }
    if system.message_id.is_empty() {
        let mut id = Vec::new();
        offset_id::write(&mut id, stored.store_host, stored.position);
        system.message_id = String::from_utf8_lossy(&id).into();
    }
    if names::is_dead_letters(topic) {
        system.dead_letter_origin =
            Some(Origin { topic: original_topic(stored).into(), message_id: system.message_id.clone() });
    }
    Message { topic: Resource::named(topic), user_properties, system, body }
}

/// A client would fail the whole response over one byte that is not UTF-8.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
