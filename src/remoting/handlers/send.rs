//! Sends, with long field names or with letters: single, batched, sent back, and in reply.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;

use super::guard::Require;
use super::{Handled, in_task};
use crate::broker::{
    Acknowledge, Engagement, Failure, MessageType, Need, PRODUCER_GROUP, REGION, Reason, Receipt, Refusal,
    Topic, names, original_topic,
};
use crate::edge::{Hold, recall};
use crate::remoting::codec::batch::Item;
use crate::remoting::codec::codes::response;
use crate::remoting::codec::{BadField, Command, Encoding, Head, parse_number};
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;
use crate::store::message::{MAX_BODY, Message, flag};
use crate::store::properties::Properties;
use crate::store::{Position, offset_id};

/// Sends that wait, in order, for their topic to be created.
#[derive(Default)]
pub struct Parked(RefCell<HashMap<Vec<u8>, Vec<Held>>>);

type Held = (Command<'static>, Hold);

#[derive(Default)]
struct Fields<'a> {
    topic: &'a [u8],
    template: &'a [u8],
    template_queues: &'a [u8],
    queue: Option<i32>,
    system_flags: i32,
    born_at: i64,
    user_flag: i32,
    properties: &'a [u8],
    reconsumed: u32,
    retry_limit: &'a [u8],
    is_batch: bool,
}

impl<'a> Fields<'a> {
    #[inline]
    fn read(request: &'a Command<'_>) -> Result<Self, BadField> {
        fn number<N: TryFrom<i64>>(name: &'static str, value: &[u8]) -> Result<N, BadField> {
            parse_number(value).ok_or(BadField::NotANumber(name))
        }
        let mut fields = Self::default();
        for (name, value) in request.fields() {
            match name {
                b"b" | b"topic" => fields.topic = value,
                b"c" | b"defaultTopic" => fields.template = value,
                b"d" | b"defaultTopicQueueNums" => fields.template_queues = value,
                b"e" | b"queueId" => fields.queue = Some(number("queueId", value)?),
                b"f" | b"sysFlag" => fields.system_flags = number("sysFlag", value)?,
                b"g" | b"bornTimestamp" => fields.born_at = number("bornTimestamp", value)?,
                b"h" | b"flag" => fields.user_flag = number("flag", value)?,
                b"i" | b"properties" => fields.properties = value,
                b"j" | b"reconsumeTimes" => fields.reconsumed = number("reconsumeTimes", value)?,
                b"l" | b"maxReconsumeTimes" => fields.retry_limit = value,
                // C++ writes its booleans as numbers.
                b"m" | b"batch" => fields.is_batch = value == b"1" || value.eq_ignore_ascii_case(b"true"),
                _ => {}
            }
        }
        Ok(fields)
    }

    #[inline]
    fn message(&self, connection: &Connection, body: &'a [u8]) -> Message<'a> {
        Message {
            topic: self.topic,
            user_flag: self.user_flag as u32,
            system_flags: self.system_flags as u32,
            born_at: self.born_at as u64,
            born_host: connection.line.stream.peer(),
            store_host: connection.line.broker_address,
            reconsumed: self.reconsumed,
            body,
            properties: Properties(self.properties),
            ..Message::default()
        }
    }
}

/// A consumer may put in its retry topic only what it could have been given.
pub fn require(request: &Command<'_>, require: Require<'_>) -> Handled {
    let Fields { topic, properties, .. } = Fields::read(request)?;
    require(Need::Publish(&String::from_utf8_lossy(topic)))?;
    if names::is_retry(topic) {
        require(Need::Subscribe(original_topic(&Message {
            topic,
            properties: Properties(properties),
            ..Message::default()
        })))?;
    }
    Ok(())
}

#[inline]
pub fn send(connection: &Rc<Connection>, request: Command<'_>) -> Handled {
    let fields = Fields::read(&request)?;
    if names::is_retry(fields.topic) {
        return in_task(connection, request, send_to_retry);
    }
    connection.line.admit_send()?;
    // Once one send is parked, later ones must not overtake it, even if the topic has appeared.
    if !connection.session.parked_sends.0.borrow().contains_key(fields.topic) {
        match connection.broker.topic(fields.topic) {
            Ok(topic) => return send_to(connection, &topic, &fields, &request),
            Err(refusal) if refusal.reason != Reason::NoTopic => return Err(refusal.into()),
            Err(_) => {}
        }
    }
    let queues = parse_number(fields.template_queues)
        .filter(|_| fields.template == names::AUTO_CREATE_TEMPLATE.as_bytes());
    park(connection, fields.topic.to_vec(), queues, request)
}

#[cold]
fn park(connection: &Rc<Connection>, topic: Vec<u8>, queues: Option<u32>, request: Command<'_>) -> Handled {
    let hold = connection.line.hold(request.size(), true)?;
    let mut parked = connection.session.parked_sends.0.borrow_mut();
    let waiting = parked.entry(topic.clone()).or_default();
    waiting.push((request.into_owned(), hold));
    if waiting.len() == 1 {
        connection.broker.spawn(create_and_send(
            connection.clone(),
            topic,
            queues,
            connection.broker.engage(),
        ));
    }
    Ok(())
}

async fn create_and_send(
    connection: Rc<Connection>,
    topic: Vec<u8>,
    queues: Option<u32>,
    _engagement: Engagement,
) {
    let created = connection
        .broker
        .auto_create_topic(&String::from_utf8_lossy(&topic), queues, MessageType::Normal)
        .await;
    let parked = connection.session.parked_sends.0.borrow_mut().remove(&topic);
    for (request, _hold) in parked.into_iter().flatten() {
        let send = || {
            created.clone()?;
            send_to(&connection, &**connection.broker.topic(&topic)?, &Fields::read(&request)?, &request)
        };
        if let Err(fault) = send() {
            connection.refuse(request.head, fault);
        }
    }
}

#[inline]
fn send_to(
    connection: &Rc<Connection>,
    topic: &Topic,
    fields: &Fields<'_>,
    request: &Command<'_>,
) -> Handled {
    let queue = u32::try_from(fields.queue.ok_or(BadField::Missing("queueId"))?).ok();
    let message = fields.message(connection, request.body());
    // Java's first heartbeat may be 30 s away, and a check-back sooner. A link that has ended must not return.
    if fields.system_flags as u32 & flag::TRANSACTION == flag::HALF && connection.line.is_open() {
        let group = message.properties.get(PRODUCER_GROUP).unwrap_or_default();
        connection.broker.add_producer(connection.link, connection, group);
    }
    let messages: &[_] = if fields.is_batch { &unpack(message)? } else { &[message] };
    Ok(connection.broker.send(topic, queue, messages, connection.clone(), pack(request.head))?)
}

fn unpack(batch: Message<'_>) -> Result<Vec<Message<'_>>, Fault> {
    let refuse = |remark| Fault::new(response::BAD_MESSAGE, remark);
    if batch.body.len() > MAX_BODY {
        return Err(refuse(format!("a batch of {} bytes is over the limit of {MAX_BODY}", batch.body.len())));
    }
    if matches!(MessageType::of(batch.properties), MessageType::Delay | MessageType::Transaction) {
        return Err(refuse("a batch cannot be scheduled or transactional".into()));
    }
    let (mut rest, mut messages) = (batch.body, Vec::new());
    while !rest.is_empty() {
        let Item { user_flag, body, properties } = Item::decode(&mut rest).ok_or_else(|| {
            refuse(format!("message {} of the batch is cut or malformed", messages.len() + 1))
        })?;
        messages.push(Message { user_flag, body, properties, ..batch });
    }
    Ok(messages)
}

pub async fn send_back(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let failure = Failure {
        level: request.optional_number("delayLevel")?.unwrap_or(0),
        retry_limit: request.field("maxReconsumeTimes").and_then(parse_number),
    };
    let (position, _turn) =
        (Position(request.number::<i64>("offset")? as u64), connection.copies.acquire().await);
    connection
        .broker
        .send_back((&connection.principal(request), request.text("group")?), position, failure)
        .await?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

/// What clients do when a send-back fails, and when an orderly consumer gives up.
async fn send_to_retry(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let fields = Fields::read(request)?;
    if fields.is_batch {
        return Err(Fault::new(response::BAD_MESSAGE, "a retry topic takes no batches"));
    }
    let (message, topic) =
        (fields.message(connection, request.body()), String::from_utf8_lossy(fields.topic));
    let level = message.properties.get("DELAY").and_then(parse_number).unwrap_or(0);
    let failure = Failure { level, retry_limit: parse_number(fields.retry_limit) };
    connection
        .broker
        .send_to_retry(names::group_of_retry(&topic).unwrap_or_default(), message, failure)
        .await?;
    // The message has no place in a queue until it is due.
    let unique_key = message.unique_key();
    connection.acknowledge(
        pack(request.head),
        Ok(Receipt { queue: 0, first_offset: 0, positions: &[Position(0)], unique_key, recall: None }),
    );
    Ok(())
}

pub async fn reply(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let fields = Fields::read(request)?;
    connection.broker.topic(fields.topic)?;
    connection.broker.reply(fields.message(connection, request.body())).await?;
    send_to(connection, &**connection.broker.topic(fields.topic)?, &fields, request)
}

/// All that a reply needs of its request fits in the send's tag.
fn pack(head: Head) -> u64 {
    u64::from(head.opaque as u32) << 2 | u64::from(head.is_one_way()) << 1 | head.encoding as u64
}

fn unpack_head(tag: u64) -> Head {
    let encoding = if tag & 1 == 0 { Encoding::Json } else { Encoding::Binary };
    let head = Head::request(encoding, 0, (tag >> 2) as i32);
    if tag & 2 == 0 { head } else { head.one_way() }
}

impl Acknowledge for Connection {
    fn acknowledge(&self, tag: u64, outcome: Result<Receipt<'_>, Refusal>) {
        let receipt = match outcome {
            Ok(receipt) => receipt,
            Err(refusal) => return self.refuse(unpack_head(tag), refusal.into()),
        };
        let ids = |out: &mut Vec<u8>| {
            for position in receipt.positions {
                offset_id::write(out, self.line.broker_address, position.0);
                out.push(b',');
            }
            out.pop();
        };
        self.reply(unpack_head(tag), response::SUCCESS, Vec::new(), |mut fields| {
            if let Some((topic, due)) = receipt.recall {
                fields = fields
                    .field("recallHandle", recall::handle(&self.broker, topic, due, receipt.unique_key));
            }
            fields
                .plain_field("msgId", ids)
                .number("queueId", receipt.queue)
                .number("queueOffset", receipt.first_offset)
                .field("transactionId", receipt.unique_key)
                .plain_field("MSG_REGION", |out| out.extend_from_slice(REGION.as_bytes()))
                .plain_field("TRACE_ON", |out| out.extend_from_slice(b"true"))
        });
    }
}
