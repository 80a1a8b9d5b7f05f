//! What topics, groups and brokers may be called.

use super::{Reason, Refusal};

/// Producers borrow the route of this topic for one that does not exist yet.
pub const AUTO_CREATE_TEMPLATE: &str = "TBW102";
pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";

/// RocketMQ keeps its own state under these, and its tools would misread anything else there.
const RESERVED: [&str; 7] = [
    AUTO_CREATE_TEMPLATE,
    "SCHEDULE_TOPIC_XXXX",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "TRANS_CHECK_MAX_TIME_TOPIC",
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];

pub fn is_reserved(topic: &str) -> bool {
    RESERVED.contains(&topic) || topic.starts_with("rmq_sys_")
}

pub fn check_topic(name: &str) -> Result<(), Refusal> {
    let is_derived = name.starts_with(RETRY_PREFIX) || name.starts_with(DEAD_LETTER_PREFIX);
    check("a topic name", name, if is_derived { 255 } else { 127 }, "%|_-")
}

pub fn check_broker(what: &str, name: &str) -> Result<(), Refusal> {
    check(what, name, 100, "._-")
}

fn check(what: &str, name: &str, max_len: usize, punctuation: &str) -> Result<(), Refusal> {
    let fault = if name.is_empty() || name.len() > max_len {
        format!("{what} must be 1 to {max_len} bytes long, not {}", name.len())
    } else if !name.chars().all(|letter| letter.is_ascii_alphanumeric() || punctuation.contains(letter)) {
        format!("{what} may have only letters, digits and {punctuation}, unlike {name:?}")
    } else {
        return Ok(());
    };
    Err(Reason::BadParameter.because(fault))
}
