//! Recall handles, which clients decode to find the broker, and recalls.

use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;

use super::Handled;
use crate::broker::{REGION, Reason};
use crate::remoting::codec::codes::response;
use crate::remoting::codec::{Command, parse_number};
use crate::remoting::connection::Connection;
use crate::runtime::Millis;

pub fn handle(connection: &Connection, topic: &str, due: Millis, unique_key: &[u8]) -> String {
    let broker = &connection.broker.config.broker_name;
    BASE64_URL_SAFE.encode([format!("v1 {topic} {broker} {due} ").as_bytes(), unique_key].concat())
}

pub async fn recall(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (broker, topic) = (&connection.broker, request.text("topic")?);
    broker.topic(topic)?;
    let handle =
        BASE64_URL_SAFE.decode(request.field("recallHandle").unwrap_or_default()).unwrap_or_default();
    let ours = handle.strip_prefix(format!("v1 {topic} {} ", broker.config.broker_name).as_bytes());
    let parts = ours.and_then(|rest| {
        let space = rest.iter().position(|&byte| byte == b' ')?;
        Some((parse_number(&rest[..space])?, &rest[space + 1..]))
    });
    let foreign =
        || Reason::CannotRecall.because("the recall handle is malformed, or is another topic's or broker's");
    let (due, unique_key) = parts.ok_or_else(foreign)?;
    broker.recall(topic, due, unique_key).await?;
    connection.reply(request.head, response::SUCCESS, Vec::new(), |fields| {
        fields.field("msgId", unique_key).field("MSG_REGION", REGION)
    });
    Ok(())
}
