//! Routes, the cluster's make-up, and administering topics.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::json;

use super::Handled;
use super::attributes::Attributes;
use crate::broker::{Broker, Limited, Permission, Topic, TopicSettings};
use crate::cluster::{Share, Whereabouts};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::response;
use crate::remoting::connection::Connection;
use crate::remoting::fastjson::with_bare_ids;
use crate::remoting::fault::Fault;
use crate::remoting::topic_table::TopicConfig;

/// From this version on, Java reads routes as standard JSON.
const STANDARD_JSON_SINCE: i32 = 401;

pub async fn route(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (topic, line) = (request.text("topic")?, &connection.line);
    let hosts = match line.cluster.route(topic, line.broker_address).await {
        Ok(hosts) => hosts,
        Err(refusal) => {
            // Only a closed connection makes a client try its next name server.
            connection.refuse(request.head, refusal.into());
            line.flushed().await;
            line.close();
            return Ok(());
        }
    };
    if hosts.is_empty() {
        // Applications search their logs for RocketMQ's wording.
        let remark = format!("No topic route info in name server for the topic: {topic:.255}");
        return Err(Fault::new(response::NO_TOPIC, remark));
    }
    let queue_data = |Share { broker, settings }: &Share| {
        json!({
            "brokerName": broker.name,
            "perm": settings.permission.0,
            "readQueueNums": settings.read_queues,
            "topicSysFlag": 0,
            "writeQueueNums": settings.write_queues,
        })
    };
    let route = json!({
        "brokerDatas": hosts.iter().map(|share| broker_data(&share.broker)).collect::<Vec<_>>(),
        "filterServerTable": {},
        "queueDatas": hosts.iter().map(queue_data).collect::<Vec<_>>(),
    });
    let is_standard =
        request.head.version >= STANDARD_JSON_SINCE || request.is_true("acceptStandardJsonOnly");
    connection
        .succeed(request.head, if is_standard { route.to_string().into() } else { with_bare_ids(&route) });
    Ok(())
}

pub async fn cluster(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (mut brokers, mut clusters) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for broker in connection.line.cluster.brokers(connection.line.broker_address).await {
        brokers.insert(broker.name.clone(), broker_data(&broker));
        clusters.entry(broker.cluster).or_default().push(broker.name);
    }
    let cluster = json!({"brokerAddrTable": brokers, "clusterAddrTable": clusters});
    connection.succeed(request.head, with_bare_ids(&cluster));
    Ok(())
}

fn broker_data(broker: &Whereabouts) -> serde_json::Value {
    json!({
        "brokerAddrs": broker.remoting,
        "brokerName": broker.name,
        "cluster": broker.cluster,
        "enableActingMaster": false,
    })
}

async fn put(broker: &Rc<Broker>, name: &str, settings: TopicSettings, changes: &str) -> Handled {
    let mut attributes = broker.topic(name).map(|topic| Attributes::of(broker, &topic)).unwrap_or_default();
    attributes.change(changes)?;
    let settings = TopicSettings { message_type: attributes.message_type, ..settings };
    broker.put_topic(name, settings, attributes.policy).await?;
    let id = broker.topic(name)?.id;
    Ok(broker.set_rate_limit(Limited::Topic(id), attributes.rate_limit).await?)
}

pub async fn update(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let settings = TopicSettings {
        write_queues: request.number("writeQueueNums")?,
        permission: Permission(request.number("perm")?),
        ..TopicSettings::with_queues(request.number("readQueueNums")?)
    };
    let (name, changes) = (request.optional_text("topic")?, request.optional_text("attributes")?);
    put(&connection.broker, name.unwrap_or_default(), settings, changes.unwrap_or_default()).await?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

pub async fn update_each(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        topic_config_list: Vec<TopicConfig>,
    }
    for config in serde_json::from_slice::<Body>(request.body())?.topic_config_list {
        let changes = Vec::from_iter(config.attributes.iter().map(|(name, value)| format!("{name}={value}")));
        put(&connection.broker, &config.topic_name, config.settings(), &changes.join(",")).await?;
    }
    connection.succeed(request.head, Vec::new());
    Ok(())
}

fn config_of(broker: &Broker, topic: &Topic) -> serde_json::Value {
    json!({
        "attributes": Attributes::of(broker, topic).to_json(),
        "perm": topic.settings.permission.0,
        "readQueueNums": topic.settings.read_queues,
        "topicName": topic.name,
        "writeQueueNums": topic.settings.write_queues,
    })
}

pub fn settings(connection: &Connection, request: &Command<'_>) -> Handled {
    connection.succeed_with_json(
        request.head,
        &config_of(&connection.broker, &*connection.broker.topic(request.text("topic")?)?),
    )
}

pub async fn all_settings(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (_turn, topics) = (connection.line.bulk_turn().await?, connection.broker.topics());
    let table =
        BTreeMap::from_iter(topics.iter().map(|topic| (&topic.name, config_of(&connection.broker, topic))));
    connection.succeed_with_json(request.head, &BTreeMap::from([("topicConfigTable", table)]))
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
