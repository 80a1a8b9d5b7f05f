//! pintle's own questions, whose answers are the broker's own types as JSON.

use std::rc::Rc;

use super::Handled;
use crate::remoting::codec::Command;
use crate::remoting::connection::Connection;

pub async fn overview(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    connection.succeed_with_json(request.head, &connection.line.cluster.overview().await)
}

pub async fn topics(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let _turn = connection.line.bulk_turn().await?;
    connection.succeed_with_json(request.head, &connection.broker.topic_summaries().await)
}

pub async fn topic(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let _turn = connection.line.bulk_turn().await?;
    connection.succeed_with_json(request.head, &connection.broker.topic_report(request.text("topic")?).await?)
}

pub async fn groups(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let _turn = connection.line.bulk_turn().await?;
    connection.succeed_with_json(request.head, &connection.broker.group_summaries().await)
}

pub async fn group(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let _turn = connection.line.bulk_turn().await?;
    connection
        .succeed_with_json(request.head, &connection.broker.report(request.text("consumerGroup")?).await?)
}

pub async fn progress(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (topic, _turn) = (request.optional_text("topic")?, connection.line.bulk_turn().await?);
    let progress = connection.broker.progress(request.text("consumerGroup")?, topic.as_slice()).await?;
    connection.succeed_with_json(request.head, &progress)
}

pub async fn rewind(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (group, topic) = (request.text("consumerGroup")?, request.optional_text("topic")?);
    let (time, _turn) = (request.number("timestamp")?, connection.line.bulk_turn().await?);
    connection.succeed_with_json(request.head, &connection.broker.preview_rewind(group, topic, time).await?)
}

pub async fn messages(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (wanted, limit) = ((request.text("topic")?, request.text("key")?), request.number("maxNum")?);
    let (_turn, reader) = (connection.line.bulk_turn().await?, connection.principal(request));
    connection
        .succeed_with_json(request.head, &connection.broker.find_messages(&reader, wanted, limit).await?)
}

pub async fn timers(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (topic, _turn) = (request.optional_text("topic")?, connection.line.bulk_turn().await?);
    connection.succeed_with_json(request.head, &connection.broker.pending_timers(topic).await?)
}
