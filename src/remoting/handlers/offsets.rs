//! A group's stored offsets.

use std::rc::Rc;

use super::Handled;
use super::bodies::offset_table;
use crate::broker::Target;
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::response;
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;
use crate::runtime::Millis;

pub async fn query(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (group, topic, queue) =
        (request.text("consumerGroup")?, request.text("topic")?, request.number("queueId")?);
    let offset = if request.field("setZeroIfNotFound") == Some(b"false") {
        connection.broker.stored_offset(group, topic, queue).await?
    } else {
        connection.broker.resume_at(connection.link, group, topic, queue).await?
    };
    let offset =
        offset.ok_or_else(|| Fault::new(response::NOT_FOUND, "the group has no offset in this queue"))?;
    connection.succeed_with(request.head, "offset", offset);
    Ok(())
}

pub async fn commit(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let place = (request.text("consumerGroup")?, request.text("topic")?, request.number("queueId")?);
    let (offset, is_awaited) = (request.number("commitOffset")?, !request.head.is_one_way());
    connection.broker.commit_offset(connection.link, place, offset, is_awaited).await?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

pub async fn rewind(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    // Throughout, -1 stands for "none".
    let queue = request.optional_number::<i32>("queueId")?.and_then(|queue| queue.try_into().ok());
    let target = match request.optional_number::<i64>("offset")? {
        None | Some(-1) => {
            Target::Time(request.number::<i64>("timestamp")?.try_into().unwrap_or(Millis::MAX))
        }
        Some(_) => Target::Offset(request.number("offset")?),
    };
    let (topic, _turn) = (request.text("topic")?, connection.line.bulk_turn().await?);
    let offsets = connection.broker.rewind(request.text("group")?, topic, queue, target).await?;
    connection.succeed(request.head, offset_table(connection, topic, &offsets));
    Ok(())
}
