//! A stored message as the commands print it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::{plain, times};
use crate::runtime::Millis;
use crate::store::message::Message;
use crate::store::offset_id;
use crate::store::properties::{KEYS, TAGS};

/// Of a body on a line. JSON has all of it.
const MAX_LETTERS: usize = 200;

#[derive(Serialize)]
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
    #[serde(skip)]
    pub position: u64,
}

#[derive(Serialize)]
pub enum Body {
    #[serde(rename = "body")]
    Text(String),
    #[serde(rename = "body_base64")]
    Binary(String),
}

impl Shown {
    pub fn of(broker: &str, message: &Message<'_>) -> Self {
        let (text, mut id) = (|bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned(), Vec::new());
        offset_id::write(&mut id, message.store_host, message.position);
        let body = String::from_utf8(message.plain_body().unwrap_or(message.body.into()).into_owned());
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
            body: body
                .map_or_else(|binary| Body::Binary(BASE64_STANDARD.encode(binary.as_bytes())), Body::Text),
            position: message.position,
        }
    }

    pub fn short_body(&self) -> String {
        let (label, body) = match &self.body {
            Body::Text(text) => ("", text),
            Body::Binary(encoded) => ("base64:", encoded),
        };
        match body.char_indices().nth(MAX_LETTERS) {
            Some((end, _)) => format!("{label}{}…", &body[..end]),
            None => format!("{label}{body}"),
        }
    }

    pub fn line(&self) -> String {
        let labels = [("tag", TAGS), ("keys", KEYS)];
        let labels =
            labels.map(|(label, name)| self.properties.get(name).map(|it| format!("{label}={it}  ")));
        let (time, labels) = (times::show(self.stored_at), labels.into_iter().flatten().collect::<String>());
        let Self { broker, queue, offset, id, .. } = self;
        plain(&format!("{time}  {broker}/{queue}@{offset}  {id}  {labels}{}", self.short_body()))
    }
}
