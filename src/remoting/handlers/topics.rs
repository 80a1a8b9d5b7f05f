//! Routes, the cluster's make-up, and administering topics.

use std::rc::Rc;

use serde_json::json;

use super::Handled;
use super::attributes::Attributes;
use crate::broker::{Permission, TopicSettings};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::response;
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;

/// From this version on, Java reads routes as standard JSON.
const STANDARD_JSON_SINCE: i32 = 401;

pub fn route(connection: &Connection, request: &Command<'_>) -> Handled {
    let (broker, topic) = (&connection.broker, request.text("topic")?);
    let settings = broker.route(topic).ok_or_else(|| {
        // Applications search their logs for RocketMQ's wording.
        Fault::new(
            response::NO_TOPIC,
            format!("No topic route info in name server for the topic: {topic:.255}"),
        )
    })?;
    let route = json!({
        "brokerDatas": [broker_data(connection)],
        "filterServerTable": {},
        "queueDatas": [{
            "brokerName": broker.config.broker_name,
            "perm": settings.permission.0,
            "readQueueNums": settings.read_queues,
            "topicSysFlag": 0,
            "writeQueueNums": settings.write_queues,
        }],
    });
    let is_standard =
        request.head.version >= STANDARD_JSON_SINCE || request.is_true("acceptStandardJsonOnly");
    connection
        .succeed(request.head, if is_standard { route.to_string().into() } else { with_bare_ids(&route) });
    Ok(())
}

pub fn cluster(connection: &Connection, request: &Command<'_>) -> Handled {
    let config = &connection.broker.config;
    let cluster = json!({
        "brokerAddrTable": {&config.broker_name: broker_data(connection)},
        "clusterAddrTable": {&config.cluster_name: [config.broker_name]},
    });
    connection.succeed(request.head, with_bare_ids(&cluster));
    Ok(())
}

fn broker_data(connection: &Connection) -> serde_json::Value {
    json!({
        "brokerAddrs": {"0": connection.line.broker_address},
        "brokerName": connection.broker.config.broker_name,
        "cluster": connection.broker.config.cluster_name,
        "enableActingMaster": false,
    })
}

/// Writes broker ids as fastjson does, without quotes.
fn with_bare_ids(body: &serde_json::Value) -> Vec<u8> {
    body.to_string().replace(r#""brokerAddrs":{"0":"#, r#""brokerAddrs":{0:"#).into()
}

pub async fn update(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let name = request.optional_text("topic")?.unwrap_or_default();
    let mut attributes =
        connection.broker.topic(name).map(|topic| Attributes::of(&topic)).unwrap_or_default();
    attributes.change(request.optional_text("attributes")?.unwrap_or_default())?;
    let settings = TopicSettings {
        message_type: attributes.message_type,
        read_queues: request.number("readQueueNums")?,
        write_queues: request.number("writeQueueNums")?,
        permission: Permission(request.number("perm")?),
    };
    connection.broker.put_topic(name, settings, attributes.policy).await?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

pub fn settings(connection: &Connection, request: &Command<'_>) -> Handled {
    let topic = connection.broker.topic(request.text("topic")?)?;
    let config = json!({
        "attributes": Attributes::of(&topic).to_json(),
        "perm": topic.settings.permission.0,
        "readQueueNums": topic.settings.read_queues,
        "topicName": topic.name,
        "writeQueueNums": topic.settings.write_queues,
    });
    connection.succeed(request.head, config.to_string().into());
    Ok(())
}

pub async fn delete(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    connection.broker.delete_topic(request.text("topic")?).await?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

pub async fn purge(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let count = connection.broker.purge(request.text("topic")?).await?;
    connection.succeed_with(request.head, "count", count);
    Ok(())
}
