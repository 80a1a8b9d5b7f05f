//! Recall handles, which clients decode to find the broker. One from either protocol is good on the other.

use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;

use crate::broker::{Broker, Reason, Refusal};
use crate::runtime::Millis;

fn prefix(broker: &Broker, topic: &str) -> String {
    format!("v1 {topic} {} ", broker.config.broker_name)
}

pub fn handle(broker: &Broker, topic: &str, due: Millis, unique_key: &[u8]) -> String {
    BASE64_URL_SAFE.encode([format!("{}{due} ", prefix(broker, topic)).as_bytes(), unique_key].concat())
}

/// Returns the unique key of the message that was recalled.
pub async fn recall(broker: &Rc<Broker>, topic: &str, handle: &[u8]) -> Result<Vec<u8>, Refusal> {
    broker.topic(topic)?;
    let handle = BASE64_URL_SAFE.decode(handle).unwrap_or_default();
    let parts = handle.strip_prefix(prefix(broker, topic).as_bytes()).and_then(|rest| {
        let space = rest.iter().position(|&byte| byte == b' ')?;
        Some((str::from_utf8(&rest[..space]).ok()?.parse().ok()?, &rest[space + 1..]))
    });
    let foreign =
        || Reason::CannotRecall.because("the recall handle is malformed, or is another topic's or broker's");
    let (due, unique_key) = parts.ok_or_else(foreign)?;
    broker.recall(topic, due, unique_key).await.map(|()| unique_key.into())
}
