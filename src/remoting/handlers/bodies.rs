//! The pieces that several of RocketMQ's JSON bodies share, and their oddities.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::remoting::connection::Connection;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageQueue {
    #[serde(default)]
    pub broker_name: String,
    pub queue_id: i64,
    pub topic: String,
}

impl MessageQueue {
    pub fn here(connection: &Connection, topic: &str, queue_id: i64) -> Self {
        Self { broker_name: connection.broker.config.broker_name.clone(), queue_id, topic: topic.into() }
    }
}

/// Java and Go write an enum as its name, and C++ as its ordinal. C++ also writes long numbers as text.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Loose {
    Number(i64),
    Text(String),
}

impl Loose {
    pub fn is(&self, name: &str, ordinal: i64) -> bool {
        self.number() == Some(ordinal) || matches!(self, Self::Text(text) if text.eq_ignore_ascii_case(name))
    }

    pub fn number(&self) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => text.parse().ok(),
        }
    }
}

/// A map whose keys are objects. It is not JSON, but it is what clients read.
pub fn by_queue<'a>(connection: &Connection, entries: impl Iterator<Item = (&'a str, u32, Value)>) -> String {
    let entry = |(topic, queue, value): (_, u32, _)| {
        format!("{}:{value}", json!(MessageQueue::here(connection, topic, queue.into())))
    };
    format!("{{{}}}", entries.map(entry).collect::<Vec<_>>().join(","))
}

pub fn offset_table(connection: &Connection, topic: &str, offsets: &[(u32, u64)]) -> Vec<u8> {
    let table = by_queue(connection, offsets.iter().map(|&(queue, offset)| (topic, queue, offset.into())));
    format!(r#"{{"offsetTable":{table}}}"#).into()
}
