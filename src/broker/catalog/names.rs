//! What topics, groups and brokers may be called.

use crate::broker::{Reason, Refusal};

/// Producers borrow the route of this topic for one that does not exist yet.
pub const AUTO_CREATE_TEMPLATE: &str = "TBW102";
/// Clients send their traces here.
pub const TRACES: &str = "RMQ_SYS_TRACE_TOPIC";
/// Every Apache broker publishes this topic, and no pintle can.
pub const SELF_TEST: &str = "SELF_TEST_TOPIC";
/// The group that RocketMQ's own tools read as. It stores no offsets.
pub const TOOLS: &str = "TOOLS_CONSUMER";
pub const MAX_LITE_TOPIC: usize = 64;
const RETRY_PREFIX: &str = "%RETRY%";
const DEAD_LETTER_PREFIX: &str = "%DLQ%";

/// RocketMQ keeps its own state under these, and its tools would misread anything else there.
const RESERVED: [&str; 7] = [
    AUTO_CREATE_TEMPLATE,
    "SCHEDULE_TOPIC_XXXX",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "TRANS_CHECK_MAX_TIME_TOPIC",
    SELF_TEST,
    "OFFSET_MOVED_EVENT",
];

pub fn is_reserved(topic: &str) -> bool {
    RESERVED.contains(&topic) || topic.starts_with("rmq_sys_")
}

pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

pub fn reply_topic(cluster: &str) -> String {
    format!("{cluster}_REPLY_TOPIC")
}

#[inline]
pub fn is_retry(topic: &[u8]) -> bool {
    topic.starts_with(RETRY_PREFIX.as_bytes())
}

pub fn group_of_retry(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRY_PREFIX)
}

/// The group whose retry or dead-letter topic this is.
pub fn group_of_own(topic: &str) -> Option<&str> {
    group_of_retry(topic).or_else(|| topic.strip_prefix(DEAD_LETTER_PREFIX))
}

pub fn is_dead_letters(topic: &str) -> bool {
    topic.starts_with(DEAD_LETTER_PREFIX)
}

pub fn check_group(name: &str) -> Result<(), Refusal> {
    check("a group name", name, 255 - RETRY_PREFIX.len(), "%|_-")
}

pub fn check_topic(name: &str) -> Result<(), Refusal> {
    let is_derived = group_of_own(name).is_some();
    check("a topic name", name, if is_derived { 255 } else { 127 }, "%|_-")
}

pub fn check_lite_topic(name: &str) -> Result<(), Refusal> {
    check("a lite topic's name", name, MAX_LITE_TOPIC, "_-")
        .map_err(|fault| Reason::BadLiteTopic.because(fault.remark))
}

pub fn check_broker(what: &str, name: &str) -> Result<(), Refusal> {
    check(what, name, 100, "._-")
}

pub fn check(what: &str, name: &str, max_len: usize, punctuation: &str) -> Result<(), Refusal> {
    let fault = if name.is_empty() || name.len() > max_len {
        format!("{what} must be 1 to {max_len} bytes long, not {}", name.len())
    } else if !name.chars().all(|letter| letter.is_ascii_alphanumeric() || punctuation.contains(letter)) {
        format!("{what} may have only letters, digits and {punctuation}, unlike {name:?}")
    } else {
        return Ok(());
    };
    Err(Reason::BadParameter.because(fault))
}
