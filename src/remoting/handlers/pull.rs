//! Pulls, and the bounds of a queue.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Handled;
use crate::broker::{Filter, Pull, Status};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::{pull_flag, request, response};
use crate::remoting::connection::Connection;

/// What RocketMQ gives a client that names no limit.
const DEFAULT_MAX_BYTES: usize = 256 << 10;

pub async fn pull(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (topic, queue, flags) =
        (request.text("topic")?, request.number("queueId")?, request.number::<u32>("sysFlag")?);
    connection.broker.topic(topic)?;
    let filter = if flags & pull_flag::HAS_SUBSCRIPTION != 0 {
        let expression = request.optional_text("subscription")?.unwrap_or_default();
        Arc::new(Filter::compile(request.optional_text("expressionType")?, expression)?)
    } else {
        let version = request.optional_number("subVersion")?.unwrap_or(0);
        connection.session.subscriptions.filter(request.text("consumerGroup")?, topic, version)?
    };
    let asked: i64 = request.number("queueOffset")?;
    let wait = if flags & pull_flag::MAY_WAIT != 0 && asked >= 0 {
        request.number("suspendTimeoutMillis")?
    } else {
        0
    };
    let max_bytes = request.optional_number::<i64>("maxMsgBytes")?.and_then(|bytes| bytes.try_into().ok());
    let pull = Pull {
        offset: asked.max(0) as u64,
        max_messages: request.number::<i32>("maxMsgNums")?.max(1) as usize,
        max_bytes: max_bytes.filter(|&bytes| bytes > 0).unwrap_or(DEFAULT_MAX_BYTES),
        filter,
        wait: Duration::from_millis(wait),
    };

    let mut pulled =
        connection.broker.pull(topic, queue, pull, async || connection.bulk_turn().await).await?;
    if asked < 0 {
        (pulled.status, pulled.next, pulled.records) = (Status::OutOfRange, pulled.bounds.start, Vec::new());
    }
    let code = match pulled.status {
        Status::Found => response::SUCCESS,
        Status::NothingNew => response::NO_NEW_MESSAGE,
        Status::NoMatch => response::NO_MATCH,
        Status::OutOfRange => response::OFFSET_MOVED,
    };
    connection.reply(request.head, code, pulled.records, |fields| {
        fields
            .number("nextBeginOffset", pulled.next)
            .number("minOffset", pulled.bounds.start)
            .number("maxOffset", pulled.bounds.end)
            .number("suggestWhichBrokerId", 0)
    });
    Ok(())
}

pub async fn bound(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    // A queue that does not exist yet is empty, as it is to RocketMQ.
    let bounds =
        connection.broker.bounds(request.text("topic")?, request.number("queueId")?).await.unwrap_or(0..0);
    let offset = if request.head.code == request::MIN_OFFSET { bounds.start } else { bounds.end };
    connection.reply(request.head, response::SUCCESS, Vec::new(), |fields| fields.number("offset", offset));
    Ok(())
}
