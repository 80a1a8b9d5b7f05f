//! A topic's attributes, which is how RocketMQ's tools carry every setting beyond queues and permission.

use std::time::Duration;

use serde_json::{Value, json};

use crate::broker::{Broker, Limited, MessageType, Policy, Topic};
use crate::remoting::codec::codes::response;
use crate::remoting::fault::Fault;
use crate::runtime::{Millis, parse_duration};

const KNOWN: &str = "message.type (NORMAL, FIFO, DELAY, TRANSACTION, PRIORITY, LITE or MIXED), \
    retention and dedup.window (such as 10m), rate.limit (messages a second), and lite.topic.expiration (in minutes)";
const MINUTE: Millis = 60_000;

#[derive(Default)]
pub struct Attributes {
    pub message_type: MessageType,
    pub policy: Policy,
    pub rate_limit: Option<u32>,
}

impl Attributes {
    pub fn of(broker: &Broker, topic: &Topic) -> Self {
        Self {
            rate_limit: broker.rate_limit(Limited::Topic(topic.id)),
            message_type: topic.settings.message_type,
            policy: topic.policy,
        }
    }

    /// Changes come as `+name=value,-name`.
    pub fn change(&mut self, changes: &str) -> Result<(), Fault> {
        changes.split(',').map(str::trim).filter(|change| !change.is_empty()).try_for_each(|change| {
            let (name, value) = change.split_once('=').unwrap_or((change, ""));
            self.set(name.trim(), value.trim()).ok_or_else(|| {
                Fault::new(
                    response::BAD_PARAMETER,
                    format!("a topic's attributes are {KNOWN}, unlike {change:?}"),
                )
            })
        })
    }

    fn set(&mut self, name: &str, value: &str) -> Option<()> {
        let duration = || parse_duration(value).ok()?.as_millis().try_into().ok();
        match (name, value) {
            ("-message.type", _) | ("+message.type", "UNSPECIFIED") => {
                self.message_type = MessageType::default()
            }
            ("+message.type", _) => {
                self.message_type = serde_json::from_value(value.to_uppercase().into()).ok()?
            }
            ("-rate.limit", _) => self.rate_limit = None,
            ("+rate.limit", rate) => self.rate_limit = Some(rate.parse().ok().filter(|&rate| rate > 0)?),
            ("-dedup.window", _) => self.policy.dedup_window = None,
            ("+dedup.window", _) => self.policy.dedup_window = Some(duration()?),
            ("-retention" | "-reserve.time", _) | ("+reserve.time", "-1") => self.policy.retention = None,
            ("+retention", _) => self.policy.retention = Some(duration()?),
            ("+reserve.time", hours) => {
                self.policy.retention = Some(hours.parse::<Millis>().ok()?.checked_mul(3_600_000)?)
            }
            ("-lite.topic.expiration", _) | ("+lite.topic.expiration", "-1" | "0") => {
                self.policy.lite_expiry = None
            }
            ("+lite.topic.expiration", minutes) => {
                self.policy.lite_expiry = Some(Millis::from(minutes.parse::<u32>().ok()?) * MINUTE)
            }
            // RocketMQ's defaults, which are how every topic is here.
            ("+queue.type", "SimpleCQ") | ("+cleanup.policy", "DELETE") => {}
            _ => return None,
        }
        Some(())
    }

    pub fn to_json(&self) -> Value {
        let text = |millis: Millis| humantime::format_duration(Duration::from_millis(millis)).to_string();
        let mut attributes = json!({"message.type": self.message_type});
        for (name, millis) in
            [("dedup.window", self.policy.dedup_window), ("retention", self.policy.retention)]
        {
            millis.into_iter().for_each(|millis| attributes[name] = text(millis).into());
        }
        self.rate_limit.into_iter().for_each(|rate| attributes["rate.limit"] = rate.to_string().into());
        if let Some(expiry) = self.policy.lite_expiry {
            attributes["lite.topic.expiration"] = (expiry / MINUTE).to_string().into();
        }
        attributes
    }
}
