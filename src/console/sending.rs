//! A test message from the page.

use std::cell::Cell;
use std::rc::Rc;

use futures_channel::oneshot;
use serde::{Deserialize, Serialize};

use crate::broker::{Acknowledge, Reason, Receipt, Refusal, names};
use crate::edge::Line;
use crate::store::message::Message;
use crate::store::properties::{self, KEYS, Properties, TAGS};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Draft {
    body: String,
    tag: String,
    /// With spaces between them.
    keys: String,
}

#[derive(Serialize)]
pub struct Sent {
    id: String,
    queue: u32,
}

struct Sender(Cell<Option<oneshot::Sender<Result<Sent, Refusal>>>>);

impl Acknowledge for Sender {
    fn acknowledge(&self, _: u64, outcome: Result<Receipt<'_>, Refusal>) {
        let sent =
            outcome.map(|it| Sent { id: String::from_utf8_lossy(it.unique_key).into(), queue: it.queue });
        self.0.take().map(|waiting| waiting.send(sent));
    }
}

pub async fn send(line: &Line, topic: &str, Draft { body, tag, keys }: Draft) -> Result<Sent, Refusal> {
    if names::group_of_own(topic).is_some() {
        return Err(Reason::BadParameter.because("a retry or dead-letter topic takes no test message"));
    }
    let (broker, mut packed) = (&line.broker, Vec::new());
    for (name, value) in
        [(TAGS, tag.trim()), (KEYS, keys.trim())].into_iter().filter(|(_, it)| !it.is_empty())
    {
        // Control characters divide properties from each other.
        if value.contains(char::is_control) {
            return Err(Reason::BadMessage.because("a tag or a key cannot have a control character"));
        }
        properties::push(&mut packed, name, value);
    }
    let message = Message {
        born_at: broker.host.now(),
        born_host: line.stream.peer(),
        store_host: line.broker_address,
        body: body.as_bytes(),
        properties: Properties(&packed),
        ..Message::default()
    };
    let (waiting, outcome) = oneshot::channel();
    broker.require_room_to_send()?;
    broker.send(&**broker.topic(topic)?, None, &[message], Rc::new(Sender(Cell::new(Some(waiting)))), 0)?;
    outcome.await.expect("every send is answered")
}
