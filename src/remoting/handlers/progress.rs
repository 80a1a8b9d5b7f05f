//! What queues hold and how far groups have read them, in the shapes that RocketMQ's tools read.

use std::rc::Rc;

use serde_json::json;

use super::Handled;
use super::bodies::{MessageQueue, by_queue};
use crate::broker::{Progress, QueueState, Reason, TopicProgress};
use crate::remoting::codec::Command;
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;

pub async fn topic(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (name, _turn) = (request.text("topic")?, connection.line.bulk_turn().await?);
    let report = connection.broker.topic_report(name).await?;
    let queues = report.queues.iter().map(|QueueState { queue, offsets, last_stored_at, .. }| {
        let time = last_stored_at.unwrap_or(0);
        (
            name,
            *queue,
            json!({"minOffset": offsets.start, "maxOffset": offsets.end, "lastUpdateTimestamp": time}),
        )
    });
    let (table, rate) = (by_queue(connection, queues), json!(report.received.messages.minute.per_second));
    connection
        .succeed_if_it_fits(request.head, format!(r#"{{"offsetTable":{table},"topicPutTps":{rate}}}"#).into())
}

/// Tools ask every broker about a group, also those that it has never been to.
async fn progress(
    connection: &Connection,
    group: &str,
    topics: &[&str],
) -> Result<Vec<TopicProgress>, Fault> {
    match connection.broker.progress(group, topics).await {
        Err(refusal) if refusal.reason == Reason::NoGroup => Ok(Vec::new()),
        outcome => Ok(outcome?),
    }
}

pub async fn group(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let named = request.optional_text("topicList")?.or(request.optional_text("topic")?);
    let (topics, _turn) =
        (Vec::from_iter(named.iter().flat_map(|it| it.split(';'))), connection.line.bulk_turn().await?);
    let topics = progress(connection, request.text("consumerGroup")?, &topics).await?;
    let offsets = |Progress { offsets, consumed, delivered, last_consumed_at, .. }: &Progress| {
        json!({
            "brokerOffset": offsets.end,
            "consumerOffset": consumed,
            "pullOffset": delivered,
            "lastTimestamp": last_consumed_at.unwrap_or(0),
        })
    };
    let queues =
        topics.iter().flat_map(|it| it.queues.iter().map(|queue| (&*it.topic, queue.queue, offsets(queue))));
    let rate = json!(topics.iter().fold(0.0, |sum, topic| sum + topic.delivered_per_second));
    let body = format!(r#"{{"consumeTps":{rate},"offsetTable":{}}}"#, by_queue(connection, queues));
    connection.succeed_if_it_fits(request.head, body.into())
}

pub async fn time_spans(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (topic, _turn) = (request.text("topic")?, connection.line.bulk_turn().await?);
    let held = connection.broker.topic_report(topic).await?.queues;
    let read = progress(connection, request.text("group")?, &[topic])
        .await?
        .pop()
        .map(|it| it.queues)
        .unwrap_or_default();
    let spans = held.iter().map(|state| {
        let (read, time) =
            (read.get(state.queue as usize), |time: Option<u64>| time.map_or(-1, |it| it as i64));
        let waiting_since = read.map_or(state.first_stored_at, |read| read.waiting_since);
        json!({
            "messageQueue": MessageQueue::here(connection, topic, state.queue.into()),
            "minTimeStamp": time(state.first_stored_at),
            "maxTimeStamp": time(state.last_stored_at),
            "consumeTimeStamp": time(read.and_then(|read| read.last_consumed_at).or(state.first_stored_at)),
            "delayTime": waiting_since.map_or(0, |since| connection.broker.host.now().saturating_sub(since)),
        })
    });
    connection.succeed_with_json(request.head, &json!({"consumeTimeSpanSet": spans.collect::<Vec<_>>()}))
}

pub async fn groups_of_topic(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (topic, _turn) = (request.text("topic")?, connection.line.bulk_turn().await?);
    let groups = connection.broker.groups_of(topic);
    connection.succeed_with_json(
        request.head,
        &json!({"groupList": Vec::from_iter(groups.iter().map(|it| &it.name))}),
    )
}

pub async fn topics_of_group(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (_turn, group) =
        (connection.line.bulk_turn().await?, connection.broker.group(request.text("group")?).ok());
    let topics = Vec::from_iter(group.iter().flat_map(|group| group.subscriptions.keys()));
    connection.succeed_with_json(
        request.head,
        &json!({"topicList": topics, "brokerAddr": connection.line.broker_address}),
    )
}
