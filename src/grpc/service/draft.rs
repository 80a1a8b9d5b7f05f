//! A message that a producer sends, checked and put as remoting would have it.

use bytes::Bytes;

use crate::broker::{LITE_TOPIC, MessageType, PRODUCER_GROUP};
use crate::grpc::codes::{encoding, message_type, status};
use crate::grpc::fault::Fault;
use crate::grpc::messages::{Message, Property, SystemProperties, Time};
use crate::runtime::Millis;
use crate::store::compression::read_within;
use crate::store::message::{MAX_BODY, flag};
use crate::store::properties::{self, KEYS, Properties, TAGS, UNIQUE_KEY};

pub const BORN_HOST: &str = "__BORNHOST";
pub const MESSAGE_GROUP: &str = "__SHARDINGKEY";
pub const TRACE_CONTEXT: &str = "TRACE_CONTEXT";
pub const DELIVER_AT: &str = "TIMER_DELIVER_MS";
pub const PRIORITY: &str = "_SYS_MSG_PRIORITY_";
pub const FIRST_CHECK_AFTER: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";

const MAX_USER_PROPERTIES: usize = 128;
/// Of the user's properties, tag and keys together.
const MAX_USER_BYTES: usize = 16 << 10;
const MAX_GROUP: usize = 63;
const MAX_ID: usize = 256;
const MAX_FIRST_CHECK_AFTER: Millis = 3_600_000;
const GZIP_MAGIC: &[u8] = &[0x1F, 0x8B];

/// None for a topic that takes every type.
pub fn wire_type(of: MessageType) -> Option<i32> {
    match of {
        MessageType::Normal => Some(message_type::NORMAL),
        MessageType::Fifo => Some(message_type::FIFO),
        MessageType::Delay => Some(message_type::DELAY),
        MessageType::Transaction => Some(message_type::TRANSACTION),
        MessageType::Lite => Some(message_type::LITE),
        MessageType::Priority => Some(message_type::PRIORITY),
        MessageType::Mixed => None,
    }
}

/// Whether RocketMQ keeps the property for itself, so that a gRPC client neither sets it nor sees it.
pub fn is_reserved(name: &str) -> bool {
    #[rustfmt::skip]
    return matches!(
        name,
        "TRACE_ON" | "MSG_REGION" | "KEYS" | "TAGS" | "WAIT" | "DELAY" | "RETRY_TOPIC" | "REAL_TOPIC" | "REAL_QID"
        | "TRAN_MSG" | "PGROUP" | "MIN_OFFSET" | "MAX_OFFSET" | "BUYER_ID" | "ORIGIN_MESSAGE_ID" | "TRANSFER_FLAG"
        | "CORRECTION_FLAG" | "MQ2_FLAG" | "RECONSUME_TIME" | "UNIQ_KEY" | "MAX_RECONSUME_TIMES"
        | "CONSUME_START_TIME" | "POP_CK" | "POP_CK_OFFSET" | "1ST_POP_TIME" | "TRAN_PREPARED_QUEUE_OFFSET"
        | "DUP_INFO" | "EXTEND_UNIQ_INFO" | "INSTANCE_ID" | "CORRELATION_ID" | "REPLY_TO_CLIENT" | "TTL"
        | "ARRIVE_TIME" | "PUSH_REPLY_TIME" | "CLUSTER" | "MSG_TYPE" | "INNER_MULTI_QUEUE_OFFSET" | "BORN_TIMESTAMP"
        | "DLQ_ORIGIN_TOPIC" | "DLQ_ORIGIN_MESSAGE_ID" | "__CRC32#" | "__SET_ASIDE" | "TIMER_DELAY_MS"
        | "TIMER_DELAY_SEC" | "TIMER_ENQUEUE_MS" | "TIMER_DEQUEUE_MS" | "TIMER_ROLL_TIMES" | "TIMER_OUT_MS"
        | "TIMER_DEL_UNIQKEY" | "TIMER_DELAY_LEVEL" | BORN_HOST | DELIVER_AT | LITE_TOPIC
    );
}

pub struct Draft {
    pub properties: Vec<u8>,
    pub body: Bytes,
    pub system_flags: u32,
    pub message_type: MessageType,
}

impl Draft {
    pub fn of(message: &Message) -> Result<Self, Fault> {
        check(message)?;
        let properties = pack(message)?;
        let message_type = MessageType::of(Properties(&properties));
        if message.system.lite_topic.is_some() && message_type != MessageType::Lite {
            let remark = "a message for a lite topic can have no group, time, priority or transaction";
            return Err(Fault::new(status::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, remark));
        }
        let (body, system_flags) = match message.system.body_encoding {
            // Remoting clients cannot read gzip. Anything else under that label is zlib, which they can.
            encoding::GZIP if message.body.starts_with(GZIP_MAGIC) => {
                let plain = read_within(flate2::bufread::MultiGzDecoder::new(&message.body[..]), MAX_BODY);
                let unreadable = || {
                    Fault::new(
                        status::MESSAGE_CORRUPTED,
                        format!("the body is not gzip of up to {MAX_BODY} bytes"),
                    )
                };
                (plain.ok_or_else(unreadable)?.into(), 0)
            }
            encoding::GZIP => (message.body.clone(), flag::COMPRESSED),
            _ => (message.body.clone(), 0),
        };
        match body.len() {
            0 => Err(Fault::new(status::MESSAGE_BODY_EMPTY, "the body is empty")),
            1..=MAX_BODY => Ok(Self { properties, body, system_flags, message_type }),
            len => Err(Fault::new(
                status::MESSAGE_BODY_TOO_LARGE,
                format!("a body of {len} bytes is over the limit of {MAX_BODY}"),
            )),
        }
    }
}

/// The stored form separates properties by control characters.
fn has_control(text: &str) -> bool {
    text.bytes().fold(false, |found, byte| found | byte.is_ascii_control())
}

fn require_text(text: &str, what: &str, code: i32) -> Result<(), Fault> {
    if text.trim().is_empty() || has_control(text) {
        return Err(Fault::new(
            code,
            format!("{what} must not be blank or have control characters, as {text:?} does"),
        ));
    }
    Ok(())
}

fn check(Message { user_properties, system, .. }: &Message) -> Result<(), Fault> {
    let lengths = user_properties.iter().map(|it| it.name.len() + it.value.len());
    let len: usize = lengths.chain(system.keys.iter().chain(&system.tag).map(String::len)).sum();
    if user_properties.len() > MAX_USER_PROPERTIES || len > MAX_USER_BYTES {
        let remark = format!(
            "{} properties, which with the tag and keys take {len} bytes, are over the limit of {MAX_USER_PROPERTIES} and {MAX_USER_BYTES}",
            user_properties.len()
        );
        return Err(Fault::new(status::MESSAGE_PROPERTIES_TOO_LARGE, remark));
    }
    for Property { name, value } in user_properties {
        require_text(name, "a property's name", status::ILLEGAL_MESSAGE_PROPERTY_KEY)?;
        if is_reserved(name) || has_control(value) {
            let fault =
                if is_reserved(name) { "is reserved" } else { "has a control character in its value" };
            return Err(Fault::new(
                status::ILLEGAL_MESSAGE_PROPERTY_KEY,
                format!("the property {name:?} {fault}"),
            ));
        }
    }
    if let Some(tag) = given(&system.tag) {
        require_text(tag, "a tag", status::ILLEGAL_MESSAGE_TAG)?;
        if tag.contains('|') {
            return Err(Fault::new(
                status::ILLEGAL_MESSAGE_TAG,
                format!("a tag must not have a |, as {tag:?} does"),
            ));
        }
    }
    system.keys.iter().try_for_each(|key| require_text(key, "a key", status::ILLEGAL_MESSAGE_KEY))?;
    for (text, what, max, code) in [
        (Some(&*system.message_id), "a message id", MAX_ID, status::ILLEGAL_MESSAGE_ID),
        (given(&system.message_group), "a message group", MAX_GROUP, status::ILLEGAL_MESSAGE_GROUP),
        (system.lite_topic.as_deref(), "a lite topic", MAX_USER_BYTES, status::ILLEGAL_LITE_TOPIC),
        (given(&system.trace_context), "a trace context", MAX_USER_BYTES / 4, status::BAD_REQUEST),
        (
            Some(&*system.born_host).filter(|host| !host.is_empty()),
            "a born host",
            MAX_ID,
            status::BAD_REQUEST,
        ),
    ] {
        let Some(text) = text else { continue };
        require_text(text, what, code)?;
        if text.len() > max {
            return Err(Fault::new(
                code,
                format!("{what} of {} bytes is over the limit of {max}", text.len()),
            ));
        }
    }
    Ok(())
}

/// Some clients set a field to nothing instead of leaving it out.
pub fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

fn pack(Message { topic, user_properties, system, .. }: &Message) -> Result<Vec<u8>, Fault> {
    let SystemProperties {
        tag, keys, message_id, born_host, message_group, trace_context, lite_topic, ..
    } = system;
    let mut packed = Vec::with_capacity(256);
    let mut put = |name: &str, value: &str| {
        if !value.is_empty() {
            properties::push(&mut packed, name, value);
        }
    };
    user_properties.iter().for_each(|Property { name, value }| put(name, value));
    put(UNIQUE_KEY, message_id);
    put(KEYS, &keys.join(" "));
    put(BORN_HOST, born_host);
    for (name, value) in [
        (TAGS, tag),
        (MESSAGE_GROUP, message_group),
        (TRACE_CONTEXT, trace_context),
        (LITE_TOPIC, lite_topic),
    ] {
        put(name, value.as_deref().unwrap_or_default());
    }
    let mut digits = itoa::Buffer::new();
    if let Some(due) = &system.due_at {
        let never_early = Time { nanos: due.nanos.saturating_add(999_999), ..*due };
        put(DELIVER_AT, digits.format(never_early.millis().unwrap_or(0)));
    }
    match system.priority {
        Some(priority @ 0..) => put(PRIORITY, digits.format(priority)),
        Some(priority) => {
            return Err(Fault::new(status::BAD_REQUEST, format!("a priority is 0 or more, not {priority}")));
        }
        None => {}
    }
    if system.message_type == message_type::TRANSACTION {
        put("TRAN_MSG", "true");
        put(PRODUCER_GROUP, &topic.name);
        match system.first_check_after.as_ref().map(Time::millis) {
            Some(Some(wait @ ..=MAX_FIRST_CHECK_AFTER)) => {
                put(FIRST_CHECK_AFTER, digits.format(wait.div_ceil(1000)))
            }
            Some(_) => {
                return Err(Fault::new(
                    status::BAD_REQUEST,
                    "an orphaned transaction is recovered after 0 to 1 hour",
                ));
            }
            None => {}
        }
    }
    Ok(packed)
}
