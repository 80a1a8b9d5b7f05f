//! Who is online, and passing a tool's question on to one consumer.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};

use super::Handled;
use crate::broker::{Inquiry, Introduction, Language, StartFrom, Subscription};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::{request, response};
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;
use crate::store::offset_id;

fn connection_data(Introduction { client_id, address, language, version }: &Introduction) -> Value {
    json!({"clientId": client_id, "clientAddr": address, "language": language, "version": version})
}

fn subscription_data(topic: &str, Subscription { filter, version }: &Subscription) -> Value {
    json!({
        "topic": topic,
        "expressionType": if filter.language == Language::Sql { "SQL92" } else { "TAG" },
        "subString": filter.expression,
        "subVersion": version,
        "tagsSet": Vec::from_iter(filter.wanted_tags()),
    })
}

pub async fn consumers(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (group, _turn) = (request.text("consumerGroup")?, connection.line.bulk_turn().await?);
    let consumers = connection.broker.consumers(group).await;
    let Some((_, any)) = consumers.first() else {
        // Tools look for these last words.
        return Err(Fault::new(response::NOT_ONLINE, format!("the group {group:.255} is not online")));
    };
    let subscriptions = consumers.iter().flat_map(|(_, member)| &member.subscriptions);
    let body = json!({
        "connectionSet": Vec::from_iter(consumers.iter().map(|(client, _)| connection_data(client))),
        "consumeFromWhere": match any.start_from {
            StartFrom::Last => "CONSUME_FROM_LAST_OFFSET",
            StartFrom::First => "CONSUME_FROM_FIRST_OFFSET",
            StartFrom::Time => "CONSUME_FROM_TIMESTAMP",
        },
        "consumeType": if any.is_pushed { "CONSUME_PASSIVELY" } else { "CONSUME_ACTIVELY" },
        "messageModel": if any.is_broadcast { "BROADCASTING" } else { "CLUSTERING" },
        "subscriptionTable": BTreeMap::from_iter(subscriptions.map(|(topic, it)| (topic, subscription_data(topic, it)))),
    });
    connection.succeed_with_json(request.head, &body)
}

pub async fn subscription(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (group, topic, _turn) =
        (request.text("group")?, request.text("topic")?, connection.line.bulk_turn().await?);
    let roster = connection.broker.roster(group);
    let found = roster.members.iter().find_map(|(_, member)| member.subscriptions.get(topic));
    let body = json!({"group": group, "topic": topic, "subscriptionData": found.map(|it| subscription_data(topic, it))});
    connection.succeed_with_json(request.head, &body)
}

pub async fn producers(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (group, _turn) = (request.text("producerGroup")?, connection.line.bulk_turn().await?);
    let nobody =
        || Fault::new(response::SYSTEM_ERROR, format!("no producer of group {group:.255} is online"));
    let producers = connection.broker.producers(Some(group)).await.remove(group).ok_or_else(nobody)?;
    connection.succeed_with_json(
        request.head,
        &json!({"connectionSet": Vec::from_iter(producers.iter().map(connection_data))}),
    )
}

pub async fn all_producers(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let describe = |Introduction { client_id, address, language, version }| json!({"clientId": client_id, "remoteIP": address, "language": language, "version": version});
    let _turn = connection.line.bulk_turn().await?;
    let groups = connection.broker.producers(None).await.into_iter();
    let groups =
        groups.map(|(group, producers)| (group, Vec::from_iter(producers.into_iter().map(describe))));
    connection.succeed_with_json(request.head, &json!({"data": BTreeMap::from_iter(groups)}))
}

pub async fn inquire(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (group, client_id) = (request.text("consumerGroup")?, request.text("clientId")?);
    // Not a bulk turn: those are shared, and the consumer may be slow to answer.
    let _turn = connection.copies.acquire().await;
    let inquiry = if request.head.code == request::CONSUME_DIRECTLY {
        let bad = || Fault::new(response::BAD_PARAMETER, "the field msgId is not an offset id");
        let position = offset_id::position(request.text("msgId")?).ok_or_else(bad)?;
        Inquiry::Consume(connection.broker.message_at(position).await?)
    } else {
        Inquiry::State { with_threads: request.is_true("jstackEnable") }
    };
    connection.succeed_if_it_fits(request.head, connection.broker.inquire(group, client_id, inquiry).await?)
}
