//! Administering groups.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Handled;
use crate::broker::{Backoff, GroupSettings};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::response;
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;

/// `+dead.letters=discard` sets it, and `=keep` or `-dead.letters` undoes that.
const DEAD_LETTERS: &str = "dead.letters";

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
        Self::of("", GroupSettings::default())
    }
}

impl Config {
    fn of(name: &str, settings: GroupSettings) -> Self {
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
        let discarding = settings.discards_dead_letters.then(|| (DEAD_LETTERS.into(), "discard".into()));
        Self {
            group_name: name.into(),
            consume_enable: settings.may_consume,
            consume_broadcast_enable: settings.may_broadcast,
            consume_message_orderly: settings.is_ordered,
            retry_max_times: settings.retry_limit,
            group_retry_policy,
            attributes: Some(discarding.into_iter().collect()),
        }
    }

    /// Attributes are changes to those in force, unlike everything else.
    fn settings(self, discarded_before: bool) -> Result<GroupSettings, Fault> {
        let mut discards_dead_letters = discarded_before;
        for (name, value) in self.attributes.into_iter().flatten() {
            discards_dead_letters = match (
                name.trim_start_matches(['+', '-']),
                name.starts_with('-'),
                &*value,
            ) {
                (DEAD_LETTERS, true, _) | (DEAD_LETTERS, _, "keep") => false,
                (DEAD_LETTERS, _, "discard") => true,
                _ => {
                    let remark = format!(
                        "the only group attribute is +{DEAD_LETTERS}=keep or discard, not {name:?}={value:?}"
                    );
                    return Err(Fault::new(response::BAD_PARAMETER, remark));
                }
            };
        }
        let Policy { kind, exponential_retry_policy, customized_retry_policy } = self.group_retry_policy;
        let backoff = match (kind, exponential_retry_policy, customized_retry_policy) {
            (PolicyKind::Exponential, Some(Exponential { initial, multiplier, max }), _) => {
                Backoff::Exponential { initial, multiplier, max }
            }
            (PolicyKind::Customized, _, Some(Customized { next })) => Backoff::Steps(next),
            _ => Backoff::default(),
        };
        Ok(GroupSettings {
            may_consume: self.consume_enable,
            may_broadcast: self.consume_broadcast_enable,
            is_ordered: self.consume_message_orderly,
            retry_limit: self.retry_max_times,
            backoff,
            discards_dead_letters,
        })
    }
}

pub async fn update(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let config: Config = serde_json::from_slice(request.body())?;
    let (broker, name) = (&connection.broker, config.group_name.clone());
    let discarded_before = broker.group(&name).is_ok_and(|group| group.settings.discards_dead_letters);
    broker.put_group(&name, config.settings(discarded_before)?).await?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}

pub fn settings(connection: &Connection, request: &Command<'_>) -> Handled {
    let group = connection.broker.group(request.text("group")?)?;
    connection
        .succeed(request.head, json!(Config::of(&group.name, group.settings.clone())).to_string().into());
    Ok(())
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

pub async fn report(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let _turn = connection.bulk_turn().await?;
    let report = connection.broker.report(request.text("consumerGroup")?).await?;
    connection.succeed(request.head, json!(report).to_string().into());
    Ok(())
}
