//! POP, and the receipt handles that clients build from its replies.

use std::rc::Rc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use super::Handled;
use super::guard::Require;
use crate::broker::{Extension, Language, Need, Pop, Popped, Receipts};
use crate::remoting::codec::codes::response;
use crate::remoting::codec::{Command, parse_number};
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;
use crate::store::message::Message;

/// The "revive queue" in a handle, which tells a client only whether the pop was ordered.
const ORDERED: u32 = 999;
const MAX_BITS_PER_ACK: usize = 1 << 16;

pub async fn pop(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let language = Language::named(request.optional_text("expType")?)?;
    let (is_ordered, invisible) = (request.is_true("order"), request.number("invisibleTime")?);
    let pop = Pop {
        group: request.text("consumerGroup")?,
        topic: request.text("topic")?,
        queue: request.number::<i32>("queueId")?.try_into().ok(),
        max_messages: request.number("maxMsgNums")?,
        invisible,
        filter: connection.broker.filter(language, request.optional_text("exp")?.unwrap_or_default())?,
        wait: Duration::from_millis(request.optional_number::<i64>("pollTime")?.unwrap_or(0).max(0) as u64),
        starts_at_first: request.optional_number("initMode")? == Some(0),
        is_ordered,
        attempt_id: request.field("attemptId"),
        borrower: None,
        client_id: None,
    };
    let Popped { token, records, remaining, .. } = connection
        .broker
        .pop(pop, async || connection.line.bulk_turn().await, connection.line.closed())
        .await?;
    connection.principal(request).require_to_read_all(&records)?;

    let places: Vec<_> =
        Message::decode_all(&records).map(|message| (message.queue, message.offset)).collect();
    let code = if places.is_empty() { response::NOTHING_TO_POP } else { response::SUCCESS };
    connection.reply(request.head, code, records, |fields| {
        fields
            .number("popTime", token)
            .number("invisibleTime", invisible)
            .number("reviveQid", if is_ordered { ORDERED } else { 0 })
            .number("restNum", remaining)
            .plain_field("startOffsetInfo", |out| write_offsets(out, &places, 1))
            .plain_field("msgOffsetInfo", |out| write_offsets(out, &places, usize::MAX))
    });
    Ok(())
}

/// For each queue: the mark that says "not a retry topic", the queue, and up to `limit` offsets.
fn write_offsets(out: &mut Vec<u8>, places: &[(u32, u64)], limit: usize) {
    let mut digits = itoa::Buffer::new();
    for (turn, queue) in places.chunk_by(|a, b| a.0 == b.0).enumerate() {
        out.extend_from_slice(if turn == 0 { b"0 " } else { b";0 " });
        out.extend_from_slice(digits.format(queue[0].0).as_bytes());
        for (turn, (_, offset)) in queue.iter().take(limit).enumerate() {
            out.push(if turn == 0 { b' ' } else { b',' });
            out.extend_from_slice(digits.format(*offset).as_bytes());
        }
    }
}

/// The pop time is the second of a handle's fields, and the only one that the request does not repeat.
fn receipts<'a>(request: &'a Command<'_>) -> Result<Receipts<'a>, Fault> {
    let token = request
        .field("extraInfo")
        .and_then(|handle| parse_number(handle.split(|&byte| byte == b' ').nth(1)?));
    Ok(Receipts {
        group: request.text("consumerGroup")?,
        topic: request.text("topic")?,
        queue: request.number("queueId")?,
        token: token.ok_or_else(|| Fault::new(response::NO_LEASE, "extraInfo is not a receipt handle"))?,
    })
}

pub async fn acknowledge(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    connection.broker.acknowledge_popped(receipts(request)?, vec![request.number("offset")?]).await?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

#[derive(Deserialize)]
struct Batch {
    acks: Vec<Ack>,
}

#[derive(Deserialize)]
struct Ack {
    #[serde(rename = "c", alias = "consumerGroup")]
    group: String,
    #[serde(rename = "t", alias = "topic")]
    topic: String,
    #[serde(rename = "q", alias = "queueId")]
    queue: u32,
    #[serde(rename = "so", alias = "startOffset")]
    first: u64,
    #[serde(rename = "pt", alias = "popTime")]
    token: u64,
    #[serde(rename = "b", alias = "bitSet")]
    bits: String,
}

pub fn require_for_batch(request: &Command<'_>, require: Require<'_>) -> Handled {
    let Batch { acks } = serde_json::from_slice(request.body())?;
    Ok(acks
        .iter()
        .flat_map(|ack| [Need::Group(&ack.group), Need::Subscribe(&ack.topic)])
        .try_for_each(require)?)
}

pub async fn acknowledge_batch(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let Batch { acks } = serde_json::from_slice(request.body())?;
    let acknowledge = async |Ack { group, topic, queue, first, token, bits }: Ack| {
        let bits = BASE64_STANDARD
            .decode(bits)
            .map_err(|error| Fault::new(response::BAD_PARAMETER, format!("bad bit set: {error}")))?;
        let bytes = bits.iter().zip((0..).step_by(8)).filter(|(byte, _)| **byte != 0);
        let set = bytes
            .flat_map(|(byte, at)| (0..8).filter(move |bit| byte >> bit & 1 != 0).map(move |bit| at + bit));
        let offsets = set.take(MAX_BITS_PER_ACK).map(|bit| first.saturating_add(bit)).collect();
        Ok::<_, Fault>(
            connection
                .broker
                .acknowledge_popped(Receipts { group: &group, topic: &topic, queue, token }, offsets)
                .await?,
        )
    };
    // Each is tried, and the first that failed is reported.
    futures_util::future::join_all(acks.into_iter().map(&acknowledge))
        .await
        .into_iter()
        .collect::<Handled>()?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

pub async fn change_invisible(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (invisible, handle) = (request.number("invisibleTime")?, request.text("extraInfo")?);
    let outcome = connection
        .broker
        .extend_lease(
            receipts(request)?,
            request.number("offset")?,
            Extension { invisible, is_uncounted: request.is_true("suspend") },
        )
        .await;
    let (code, token) = match outcome.map_err(Fault::from) {
        Ok(token) => (response::SUCCESS, token),
        // The Java client reads the fields before it looks at the code.
        Err(Fault { code: response::NO_LEASE, .. }) => (response::NO_LEASE, 0),
        Err(fault) => return Err(fault),
    };
    let revive_queue = handle.split(' ').nth(3).and_then(|queue| queue.parse::<u32>().ok()).unwrap_or(0);
    connection.reply(request.head, code, Vec::new(), |fields| {
        fields.number("popTime", token).number("invisibleTime", invisible).number("reviveQid", revive_queue)
    });
    Ok(())
}
