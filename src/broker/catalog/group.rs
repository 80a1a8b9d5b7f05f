//! A consumer group: its settings, and what it has subscribed to.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::names;
use crate::broker::kind::MAX_DELAY;
use crate::broker::{Language, Reason, Refusal};
use crate::runtime::Millis;

/// RocketMQ's delay levels 1 to 18, in seconds.
const LEVELS: [Millis; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
/// The first retry waits for the third step of a list.
const STEPS_SKIPPED: usize = 2;
const MAX_STEPS: usize = 64;
const DEFAULT_LITE_QUOTA: u32 = 2000;
const MAX_LITE_QUOTA: u32 = 50_000;

pub fn delay_of_level(level: u32) -> Millis {
    LEVELS[(level as usize).clamp(1, LEVELS.len()) - 1] * 1000
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId(pub u32);

/// How long a failed message waits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Backoff {
    Steps(Vec<Millis>),
    Exponential { initial: Millis, multiplier: u64, max: Millis },
}

impl Default for Backoff {
    fn default() -> Self {
        Self::Steps(LEVELS.map(|seconds| seconds * 1000).into())
    }
}

impl Backoff {
    /// The wait before each retry, of which the last repeats, for a client that counts from the first step.
    pub fn steps(&self) -> Vec<Millis> {
        match self {
            Self::Steps(steps) => steps.clone(),
            Self::Exponential { .. } => (0..MAX_STEPS as u32).map(|earlier| self.delay(earlier)).collect(),
        }
    }

    pub fn delay(&self, earlier_retries: u32) -> Millis {
        match self {
            Self::Steps(steps) => steps[(earlier_retries as usize + STEPS_SKIPPED).min(steps.len() - 1)],
            Self::Exponential { initial, multiplier, max } => {
                initial.saturating_mul(multiplier.saturating_pow(earlier_retries)).min(*max)
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupSettings {
    pub may_consume: bool,
    pub may_broadcast: bool,
    pub is_ordered: bool,
    /// Deliveries after the first, before a message is a dead letter.
    pub retry_limit: u32,
    pub backoff: Backoff,
    pub discards_dead_letters: bool,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            may_consume: true,
            may_broadcast: true,
            is_ordered: false,
            retry_limit: 16,
            backoff: Backoff::default(),
            discards_dead_letters: false,
        }
    }
}

impl GroupSettings {
    pub(super) fn check(&self) -> Result<(), Refusal> {
        let is_sound = match &self.backoff {
            Backoff::Steps(steps) => {
                (1..=MAX_STEPS).contains(&steps.len()) && steps.iter().all(|&step| step <= MAX_DELAY)
            }
            Backoff::Exponential { multiplier, max, .. } => *multiplier > 0 && *max <= MAX_DELAY,
        };
        let remark = || {
            format!(
                "a retry policy has 1 to {MAX_STEPS} steps or a multiplier above 0, and waits at most a year"
            )
        };
        if is_sound { Ok(()) } else { Err(Reason::BadParameter.because(remark())) }
    }
}

/// A group's first subscription to a topic, which decides where it starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscribed {
    pub at: Millis,
    /// The queues that the topic had then.
    pub queues: u32,
    /// What the members last filtered by. After a restart this stands in until they are heard from.
    pub filters: BTreeSet<(Language, String)>,
}

/// How a group reads lite topics.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LiteSettings {
    /// The topic that they are in.
    pub topic: Option<String>,
    /// A member that subscribes to one takes it from the others.
    pub is_exclusive: bool,
    pub reads_all: bool,
    pub rewinds_on_takeover: bool,
    pub rewinds_on_unsubscribe: bool,
    /// How many each member may subscribe to.
    pub quota: Option<u32>,
}

impl LiteSettings {
    pub fn quota(&self) -> u32 {
        self.quota.unwrap_or(DEFAULT_LITE_QUOTA)
    }

    pub(super) fn check(&self) -> Result<(), Refusal> {
        if self.quota() > MAX_LITE_QUOTA {
            return Err(Reason::BadParameter
                .because(format!("a member's quota is at most {MAX_LITE_QUOTA} lite topics")));
        }
        self.topic.as_deref().map_or(Ok(()), names::check_topic)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub id: GroupId,
    pub name: String,
    pub settings: GroupSettings,
    /// By topic name, since a group may subscribe before the topic exists.
    pub subscriptions: BTreeMap<String, Subscribed>,
    /// The topics for which members that ask for an assignment are told to pop.
    pub popped_topics: BTreeSet<String>,
    pub lite: LiteSettings,
}

impl Group {
    pub fn reads_lite_topics_of(&self, topic: &str) -> bool {
        self.lite.topic.as_deref() == Some(topic)
    }

    pub(in crate::broker) fn require_consuming(&self, is_broadcast: bool) -> Result<(), Refusal> {
        let (may, verb) = match self.settings.may_consume {
            true if is_broadcast => (self.settings.may_broadcast, "broadcast"),
            may => (may, "consume"),
        };
        if may {
            Ok(())
        } else {
            Err(Reason::NoPermission.because(format!("group {} may not {verb}", self.name)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_follow_rocketmq() {
        assert_eq!(
            [0, 1, 2, 15, 16, u32::MAX].map(|n| Backoff::default().delay(n) / 1000),
            [10, 30, 60, 7200, 7200, 7200]
        );
        let doubling = Backoff::Exponential { initial: 5, multiplier: 2, max: 30 };
        assert_eq!([0, 1, 2, 3, 900].map(|n| doubling.delay(n)), [5, 10, 20, 30, 30]);
        assert_eq!([1, 3, 18, 99].map(|level| delay_of_level(level) / 1000), [1, 10, 7200, 7200]);
    }
}
