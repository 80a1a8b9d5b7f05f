//! Look-ups that change nothing.

use std::rc::Rc;

use super::Handled;
use crate::broker::{KeyQuery, Reason, Refusal};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::{request, response};
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;
use crate::runtime::Millis;
use crate::store::Position;

/// A queue that does not exist yet is empty, as it is to RocketMQ.
fn or_empty<T: Default>(outcome: Result<T, Refusal>) -> Result<T, Refusal> {
    outcome
        .or_else(|refusal| if refusal.reason == Reason::Internal { Err(refusal) } else { Ok(T::default()) })
}

fn time(request: &Command<'_>, name: &'static str) -> Result<Millis, Fault> {
    Ok(request.number::<i64>(name)?.max(0) as Millis)
}

pub async fn bound(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let bounds =
        or_empty(connection.broker.bounds(request.text("topic")?, request.number("queueId")?).await)?;
    let offset = if request.head.code == request::MIN_OFFSET { bounds.start } else { bounds.end };
    connection.succeed_with(request.head, "offset", offset);
    Ok(())
}

pub async fn offset_at_time(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (topic, queue, time) =
        (request.text("topic")?, request.number("queueId")?, time(request, "timestamp")?);
    // The upper boundary is the last message stored by then.
    let is_upper =
        u64::from(request.field("boundaryType").is_some_and(|kind| kind.eq_ignore_ascii_case(b"upper")));
    let offset = or_empty(connection.broker.offset_at(topic, queue, time + is_upper).await)?;
    connection.succeed_with(request.head, "offset", offset.saturating_sub(is_upper));
    Ok(())
}

pub async fn earliest_time(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let time =
        or_empty(connection.broker.earliest_time(request.text("topic")?, request.number("queueId")?).await)?;
    connection.succeed_with(request.head, "timestamp", time.map_or(-1, |time| time as i64));
    Ok(())
}

pub async fn by_position(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (position, _turn) =
        (Position(request.number::<i64>("offset")? as u64), connection.line.bulk_turn().await?);
    let record = connection.broker.message_at(position).await?;
    connection.principal(request).require_to_read_all(&record)?;
    connection.succeed(request.head, record);
    Ok(())
}

pub async fn by_key(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let query = KeyQuery {
        key: request.field("key").unwrap_or_default().into(),
        is_unique_key: request.is_true("_UNIQUE_KEY_QUERY") || request.field("indexType") == Some(b"U"),
        times: time(request, "beginTimestamp")?..=time(request, "endTimestamp")?,
        limit: request.number::<i32>("maxNum")?.max(1) as usize,
    };
    let _turn = connection.line.bulk_turn().await?;
    let records = or_empty(connection.broker.find_by_key(request.text("topic")?, query).await)?;
    if records.is_empty() {
        return Err(Fault::new(response::NOT_FOUND, "no message has this key in this time range"));
    }
    connection.principal(request).require_to_read_all(&records)?;
    // The index is never behind.
    connection.reply(request.head, response::SUCCESS, records, |fields| {
        fields
            .number("indexLastUpdateTimestamp", connection.broker.host.now())
            .number("indexLastUpdatePhyoffset", 0)
    });
    Ok(())
}
