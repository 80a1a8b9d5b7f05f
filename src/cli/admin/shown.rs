//! A stored message on one line.

use super::{plain, times};
use crate::broker::{Body, Shown};
use crate::store::properties::{KEYS, TAGS};

/// Of a body on a line. JSON has more.
const MAX_LETTERS: usize = 200;

pub fn short_body(message: &Shown) -> String {
    let (label, body) = match &message.body {
        Body::Text(text) => ("", text),
        Body::Binary(encoded) => ("base64:", encoded),
    };
    match body.char_indices().nth(MAX_LETTERS) {
        Some((end, _)) => format!("{label}{}…", &body[..end]),
        None => format!("{label}{body}"),
    }
}

pub fn line(message: &Shown) -> String {
    let Shown { broker, queue, offset, id, properties, stored_at, .. } = message;
    let labels = [("tag", TAGS), ("keys", KEYS)];
    let labels = labels.map(|(label, name)| properties.get(name).map(|it| format!("{label}={it}  ")));
    let (time, labels) = (times::show(*stored_at), labels.into_iter().flatten().collect::<String>());
    plain(&format!("{time}  {broker}/{queue}@{offset}  {id}  {labels}{}", short_body(message)))
}
