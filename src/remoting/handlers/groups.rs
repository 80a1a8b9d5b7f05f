//! Administering groups.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Handled;
use super::group_attributes::GroupAttributes;
use super::guard::Require;
use crate::broker::{Backoff, Broker, Group, GroupSettings, Limited, Need};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::request;
use crate::remoting::connection::Connection;

/// RocketMQ's `SubscriptionGroupConfig`, as far as it has a meaning here.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
struct Config {
    group_name: String,
    consume_enable: bool,
    consume_broadcast_enable: bool,
    consume_message_orderly: bool,
    retry_max_times: u32,
    group_retry_policy: Policy,
    attributes: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
struct Policy {
    #[serde(rename = "type")]
    kind: PolicyKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    exponential_retry_policy: Option<Exponential>,
    #[serde(skip_serializing_if = "Option::is_none")]
    customized_retry_policy: Option<Customized>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
enum PolicyKind {
    #[default]
    Customized,
    Exponential,
}

#[derive(Deserialize, Serialize)]
struct Exponential {
    initial: u64,
    multiplier: u64,
    max: u64,
}

#[derive(Deserialize, Serialize)]
struct Customized {
    next: Vec<u64>,
}

impl Default for Config {
    fn default() -> Self {
        Self::of("", GroupSettings::default(), &GroupAttributes::default())
    }
}

impl Config {
    fn of(name: &str, settings: GroupSettings, attributes: &GroupAttributes) -> Self {
        let group_retry_policy = match settings.backoff {
            Backoff::Steps(next) => {
                Policy { customized_retry_policy: Some(Customized { next }), ..Policy::default() }
            }
            Backoff::Exponential { initial, multiplier, max } => Policy {
                kind: PolicyKind::Exponential,
                exponential_retry_policy: Some(Exponential { initial, multiplier, max }),
                customized_retry_policy: None,
            },
        };
        Self {
            group_name: name.into(),
            consume_enable: settings.may_consume,
            consume_broadcast_enable: settings.may_broadcast,
            consume_message_orderly: settings.is_ordered,
            retry_max_times: settings.retry_limit,
            group_retry_policy,
            attributes: Some(attributes.to_map()),
        }
    }

    fn settings(self, discards_dead_letters: bool) -> GroupSettings {
        let Policy { kind, exponential_retry_policy, customized_retry_policy } = self.group_retry_policy;
        let backoff = match (kind, exponential_retry_policy, customized_retry_policy) {
            (PolicyKind::Exponential, Some(Exponential { initial, multiplier, max }), _) => {
                Backoff::Exponential { initial, multiplier, max }
            }
            (PolicyKind::Customized, _, Some(Customized { next })) => Backoff::Steps(next),
            _ => Backoff::default(),
        };
        GroupSettings {
            may_consume: self.consume_enable,
            may_broadcast: self.consume_broadcast_enable,
            is_ordered: self.consume_message_orderly,
            retry_limit: self.retry_max_times,
            backoff,
            discards_dead_letters,
        }
    }
}

/// For the requests whose body names one group.
pub fn require(request: &Command<'_>, require: Require<'_>) -> Handled {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct Names {
        group_name: String,
        consumer_group: String,
        topic: String,
    }
    let Names { group_name, consumer_group, topic } = serde_json::from_slice(request.body())?;
    Ok(match request.head.code {
        request::ASSIGNMENT => {
            require(Need::Group(&consumer_group)).and_then(|()| require(Need::Subscribe(&topic)))
        }
        request::SET_CONSUME_MODE => require(Need::AdminGroup(&consumer_group)),
        _ => require(Need::AdminGroup(&group_name)),
    }?)
}

async fn put(broker: &Rc<Broker>, mut config: Config) -> Handled {
    let name = config.group_name.clone();
    // Attributes are changes to those in force, unlike everything else.
    let mut attributes =
        broker.group(&name).map(|group| GroupAttributes::of(broker, &group)).unwrap_or_default();
    config.attributes.take().iter().flatten().try_for_each(|(name, value)| attributes.change(name, value))?;
    broker.put_group(&name, config.settings(attributes.discards_dead_letters), attributes.lite).await?;
    Ok(broker.set_rate_limit(Limited::Group(broker.group(&name)?.id), attributes.rate_limit).await?)
}

pub async fn update(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    put(&connection.broker, serde_json::from_slice(request.body())?).await?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

pub async fn update_each(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        group_config_list: Vec<Config>,
    }
    for config in serde_json::from_slice::<Body>(request.body())?.group_config_list {
        put(&connection.broker, config).await?;
    }
    connection.succeed(request.head, Vec::new());
    Ok(())
}

fn config_of(broker: &Broker, group: &Group) -> Config {
    Config::of(&group.name, group.settings.clone(), &GroupAttributes::of(broker, group))
}

pub fn settings(connection: &Connection, request: &Command<'_>) -> Handled {
    connection.succeed_with_json(
        request.head,
        &config_of(&connection.broker, &*connection.broker.group(request.text("group")?)?),
    )
}

pub async fn all_settings(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (_turn, groups) = (connection.line.bulk_turn().await?, connection.broker.groups());
    let table =
        BTreeMap::from_iter(groups.iter().map(|group| (&group.name, config_of(&connection.broker, group))));
    connection.succeed_with_json(request.head, &BTreeMap::from([("subscriptionGroupTable", table)]))
}

pub async fn delete(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    connection.broker.delete_group(request.text("groupName")?).await?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

pub async fn set_mode(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    #[derive(Deserialize, PartialEq)]
    #[serde(rename_all = "UPPERCASE")]
    enum Mode {
        Pull,
        Pop,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        topic: String,
        consumer_group: String,
        mode: Mode,
    }
    let Body { topic, consumer_group, mode } = serde_json::from_slice(request.body())?;
    connection.broker.set_popping(&consumer_group, &topic, mode == Mode::Pop).await?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

pub async fn redrive(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let count = connection.broker.redrive(request.text("consumerGroup")?).await?;
    connection.succeed_with(request.head, "count", count);
    Ok(())
}
