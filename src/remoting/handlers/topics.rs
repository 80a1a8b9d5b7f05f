//! Routes, the cluster's make-up, and administering topics.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::json;

use super::Handled;
use super::attributes::Attributes;
use crate::broker::{Permission, TopicSettings, names};
use crate::cluster::visitors::{MASTER_ID, Visitor};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::response;
use crate::remoting::connection::Connection;
use crate::remoting::fastjson::with_bare_ids;
use crate::remoting::fault::Fault;

/// From this version on, Java reads routes as standard JSON.
const STANDARD_JSON_SINCE: i32 = 401;

pub fn route(connection: &Connection, request: &Command<'_>) -> Handled {
    let topic = request.text("topic")?;
    let hosts = hosts(connection, topic);
    if hosts.is_empty() {
        // Applications search their logs for RocketMQ's wording.
        let remark = format!("No topic route info in name server for the topic: {topic:.255}");
        return Err(Fault::new(response::NO_TOPIC, remark));
    }
    let queue_data = |(broker, settings): &(Visitor, TopicSettings)| {
        json!({
            "brokerName": broker.name,
            "perm": settings.permission.0,
            "readQueueNums": settings.read_queues,
            "topicSysFlag": 0,
            "writeQueueNums": settings.write_queues,
        })
    };
    let route = json!({
        "brokerDatas": hosts.iter().map(|(broker, _)| broker_data(broker)).collect::<Vec<_>>(),
        "filterServerTable": {},
        "queueDatas": hosts.iter().map(queue_data).collect::<Vec<_>>(),
    });
    let is_standard =
        request.head.version >= STANDARD_JSON_SINCE || request.is_true("acceptStandardJsonOnly");
    connection
        .succeed(request.head, if is_standard { route.to_string().into() } else { with_bare_ids(&route) });
    Ok(())
}

/// The brokers that have `topic`, as far as this name server knows.
pub fn hosts(connection: &Connection, topic: &str) -> Vec<(Visitor, TopicSettings)> {
    let now = connection.broker.host.uptime();
    let mut hosts = connection.visitors().hosts_of(topic, now);
    if topic != names::AUTO_CREATE_TEMPLATE || !connection.visitors().forbid_auto_creation(now) {
        hosts.extend(connection.broker.route(topic).map(|settings| (this_broker(connection), settings)));
    }
    hosts
}

pub fn cluster(connection: &Connection, request: &Command<'_>) -> Handled {
    let visitors = connection.visitors().brokers(connection.broker.host.uptime());
    let (mut brokers, mut clusters) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for broker in visitors.into_iter().chain([this_broker(connection)]) {
        brokers.insert(broker.name.clone(), broker_data(&broker));
        clusters.entry(broker.cluster).or_default().push(broker.name);
    }
    let cluster = json!({"brokerAddrTable": brokers, "clusterAddrTable": clusters});
    connection.succeed(request.head, with_bare_ids(&cluster));
    Ok(())
}

fn this_broker(connection: &Connection) -> Visitor {
    let config = &connection.broker.config;
    let addresses = [(MASTER_ID, connection.line.broker_address.to_string())].into();
    Visitor { cluster: config.cluster_name.clone(), name: config.broker_name.clone(), addresses }
}

fn broker_data(broker: &Visitor) -> serde_json::Value {
    json!({
        "brokerAddrs": broker.addresses,
        "brokerName": broker.name,
        "cluster": broker.cluster,
        "enableActingMaster": false,
    })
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
