//! A topic: its settings, and which shard holds each of its queues.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::broker::{MessageType, Reason, Refusal};
use crate::runtime::Millis;
use crate::store::{QueueKey, ShardId, TopicId};

pub const MAX_QUEUES: u32 = 1 << 20;
const DEDUP_WINDOWS: RangeInclusive<Millis> = 1000..=24 * 3600 * 1000;

/// RocketMQ's permission bits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permission(pub u8);

impl Permission {
    pub const NONE: Self = Self(0);
    pub const READ: Self = Self(4);
    pub const WRITE: Self = Self(2);
    pub const READ_WRITE: Self = Self(6);
    /// With the bit that lets producers create topics from this one.
    pub const ALL: Self = Self(7);

    pub fn allows(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }

    pub fn with(self, bits: Self, is_allowed: bool) -> Self {
        Self(if is_allowed { self.0 | bits.0 } else { self.0 & !bits.0 })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicSettings {
    pub read_queues: u32,
    pub write_queues: u32,
    pub permission: Permission,
    pub message_type: MessageType,
}

impl TopicSettings {
    pub fn with_queues(queues: u32) -> Self {
        Self {
            read_queues: queues,
            write_queues: queues,
            permission: Permission::READ_WRITE,
            message_type: MessageType::Normal,
        }
    }

    pub fn queues(&self) -> u32 {
        self.read_queues.max(self.write_queues)
    }

    pub(super) fn check(&self) -> Result<(), Refusal> {
        let fault = if !(1..=MAX_QUEUES).contains(&self.queues()) {
            format!("a topic has 1 to {MAX_QUEUES} queues, not {}", self.queues())
        } else if self.permission.0 > Permission::ALL.0 {
            format!(
                "permission {} is unknown; use 6 (read and write), 4 (read), 2 (write) or 0",
                self.permission.0
            )
        } else {
            return Ok(());
        };
        Err(Reason::BadParameter.because(fault))
    }
}

/// How long a topic remembers things.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// For this long a resend with the same unique key is not stored again.
    pub dedup_window: Option<Millis>,
    /// No longer than the broker's.
    pub retention: Option<Millis>,
    /// A lite topic that has had no message for this long is deleted, read or not.
    pub lite_expiry: Option<Millis>,
}

impl Policy {
    pub(super) fn check(&self, longest_retention: Millis) -> Result<(), Refusal> {
        if self.dedup_window.is_some_and(|window| !DEDUP_WINDOWS.contains(&window)) {
            return Err(Reason::BadParameter.because("a de-duplication window is from 1 s to 24 h"));
        } else if self.retention.is_some_and(|age| !(1000..=longest_retention).contains(&age)) {
            let longest = humantime::format_duration(Duration::from_millis(longest_retention));
            return Err(Reason::BadParameter
                .because(format!("a topic's retention is from 1s to the broker's, {longest}")));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    pub created_at: Millis,
    pub settings: TopicSettings,
    /// The shard of each queue that the topic has ever had.
    pub(in crate::broker) placement: Vec<ShardId>,
    pub policy: Policy,
    /// How many queues it was created with.
    pub(in crate::broker) first_queues: u32,
}

/// A queue, and where it lives.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub shard: ShardId,
    pub key: QueueKey,
}

impl Topic {
    #[inline]
    pub(in crate::broker) fn require(&self, wanted: Permission) -> Result<(), Refusal> {
        if self.settings.permission.allows(wanted) {
            return Ok(());
        }
        let (verb, has) =
            (if wanted == Permission::READ { "read" } else { "written" }, self.settings.permission.0);
        Err(Reason::NoPermission
            .because(format!("topic {} cannot be {verb}: its permission is {has}", self.name)))
    }

    /// Finds a queue even if the topic has since been given fewer.
    pub(in crate::broker) fn any_queue(&self, queue: u32) -> Result<Place, Refusal> {
        self.place(queue, self.placement.len() as u32)
    }

    pub(in crate::broker) fn first_queue(&self) -> Place {
        self.any_queue(0).expect("a topic has a queue")
    }

    pub(in crate::broker) fn readable_queues(&self) -> impl DoubleEndedIterator<Item = Place> {
        (0..self.settings.read_queues).filter_map(|queue| self.any_queue(queue).ok())
    }

    /// The shards that hold any of its queues.
    pub(in crate::broker) fn shards(&self) -> impl Iterator<Item = ShardId> {
        // A vectorised search for each shard is far quicker than one pass over a million queues.
        let (first, last) =
            self.placement.iter().fold((ShardId::MAX, 0), |(first, last), &it| (first.min(it), last.max(it)));
        (first..=last).filter(|shard| self.placement.contains(shard))
    }

    /// Finds `queue` among the first `count`.
    #[inline]
    pub(in crate::broker) fn place(&self, queue: u32, count: u32) -> Result<Place, Refusal> {
        match self.placement.get(queue as usize).filter(|_| queue < count) {
            Some(&shard) => Ok(Place { shard, key: QueueKey { topic: self.id, queue } }),
            None => Err(Reason::BadParameter
                .because(format!("topic {} has {count} queues and no queue {queue}", self.name))),
        }
    }
}
