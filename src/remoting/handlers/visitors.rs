//! What Apache's brokers, and the tools that manage them, ask of a name server.

use serde_json::json;

use super::Handled;
use crate::broker::{Permission, TopicSettings, names};
use crate::cluster::MASTER_ID;
use crate::cluster::visitors::{Identity, Registration};
use crate::remoting::client::Route;
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::{request, response};
use crate::remoting::connection::Connection;
use crate::remoting::fastjson::{self, with_bare_ids};
use crate::remoting::fault::Fault;
use crate::remoting::topic_table::{TopicTable, checksum, read_version};
use crate::runtime::net::is_host_and_port;

pub fn register(connection: &Connection, request: &Command<'_>) -> Handled {
    let identity = Identity {
        cluster: request.text("clusterName")?,
        name: request.text("brokerName")?,
        id: request.number("brokerId")?,
        address: address(request, "brokerAddr")?,
    };
    names::check_broker("a cluster's name", identity.cluster)?;
    names::check_broker("a broker's name", identity.name)?;
    if connection.line.cluster.has_broker(identity.name) {
        let remark = format!("pintle itself is called {}; give one of them another name", identity.name);
        return Err(Fault::new(response::NO_PERMISSION, remark));
    }
    let TopicTable { topics, version, .. } = table(request)?;
    // No client can ask for the others.
    let topics = topics.into_iter().filter(|(name, _)| names::check_topic(name).is_ok());
    let registration = Registration {
        identity,
        replication_address: address(request, "haServerAddr")?,
        version,
        topics: topics.map(|(name, config)| (name, config.settings())).collect(),
    };
    let mut visitors = connection.line.cluster.visitors();
    let master = visitors.register(registration, connection.link, connection.broker.host.uptime())?;
    connection.reply(request.head, response::SUCCESS, Vec::new(), |fields| match master {
        Some(master) if identity.id != MASTER_ID => {
            fields.field("masterAddr", &master.address).field("haServerAddr", &master.replication_address)
        }
        _ => fields,
    });
    Ok(())
}

fn address<'a>(request: &'a Command<'_>, field: &'static str) -> Result<&'a str, Fault> {
    let bad = || Fault::new(response::BAD_PARAMETER, format!("the field {field} is not a host and a port"));
    Some(request.text(field)?).filter(|text| is_host_and_port(text)).ok_or_else(bad)
}

fn table(request: &Command<'_>) -> Result<TopicTable, Fault> {
    let (body, bad) = (request.body(), |remark| Fault::new(response::BAD_PARAMETER, remark));
    if request.optional_number::<u32>("bodyCrc32")?.is_some_and(|sum| sum != 0 && sum != checksum(body)) {
        Err(bad("the body does not match its checksum"))
    } else if !body.starts_with(b"{") {
        // Apache's brokers say that it is not compressed even when it is.
        TopicTable::from_compressed_registration(body)
            .ok_or_else(|| bad("the compressed body is damaged or too large"))
    } else {
        Ok(TopicTable::from_registration(body)?)
    }
}

pub fn unregister(connection: &Connection, request: &Command<'_>) -> Handled {
    connection.line.cluster.visitors().unregister(request.text("brokerName")?, request.text("brokerAddr")?);
    connection.succeed(request.head, Vec::new());
    Ok(())
}

/// A heartbeat, which may also ask whether the broker has to register again.
pub fn hear(connection: &Connection, request: &Command<'_>) -> Handled {
    let (name, address) = (request.text("brokerName")?, request.text("brokerAddr")?);
    let known = connection.line.cluster.visitors().hear(name, address, connection.broker.host.uptime());
    if request.head.code == request::BROKER_HEARTBEAT {
        connection.succeed(request.head, Vec::new());
    } else {
        let has_changed = known != Some(read_version(request.body())?);
        connection.reply(request.head, response::SUCCESS, Vec::new(), |fields| {
            fields.field("changed", has_changed.to_string())
        });
    }
    Ok(())
}

pub fn replicas(connection: &Connection, request: &Command<'_>) -> Handled {
    let (cluster, name) = (request.text("clusterName")?, request.text("brokerName")?);
    names::check_broker("a cluster's name", cluster)?;
    names::check_broker("a broker's name", name)?;
    let brokers = connection.line.cluster.visitors().brokers(connection.broker.host.uptime());
    let addresses = brokers.into_iter().find(|it| it.name == name).map(|it| it.remoting).unwrap_or_default();
    let group =
        json!({"brokerMemberGroup": {"brokerAddrs": addresses, "brokerName": name, "cluster": cluster}});
    connection.succeed(request.head, with_bare_ids(&group));
    Ok(())
}

pub fn add_route(connection: &Connection, request: &Command<'_>) -> Handled {
    let topic = request.text("topic")?;
    names::check_topic(topic)?;
    for queues in fastjson::read::<Route>(request.body())?.brokers {
        let settings = TopicSettings {
            write_queues: queues.write_queue_nums,
            permission: Permission(queues.perm),
            ..TopicSettings::with_queues(queues.read_queue_nums)
        };
        connection.line.cluster.visitors().put_topic(&queues.broker_name, topic, settings)?;
    }
    connection.succeed(request.head, Vec::new());
    Ok(())
}

/// pintle's own routes go with their topics.
pub fn delete_route(connection: &Connection, request: &Command<'_>) -> Handled {
    connection
        .line
        .cluster
        .visitors()
        .remove_topic(request.text("topic")?, request.optional_text("clusterName")?);
    connection.succeed(request.head, Vec::new());
    Ok(())
}

pub fn set_writable(connection: &Connection, request: &Command<'_>) -> Handled {
    let is_writable = request.head.code == request::ALLOW_WRITES;
    let count = connection.line.cluster.visitors().set_writable(request.text("brokerName")?, is_writable)?;
    connection.succeed_with(
        request.head,
        if is_writable { "addTopicCount" } else { "wipeTopicCount" },
        count,
    );
    Ok(())
}
