//! An Apache broker's topics, and how far each group has read them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::Context;
use serde::Deserialize;

use crate::broker::names;
use crate::cli::admin::Remote;
use crate::remoting::codec::codes::request;
use crate::remoting::topic_table::{TopicConfig, TopicTable};

const SYSTEM_GROUPS: [&str; 9] = [
    "TOOLS_CONSUMER",
    "SCHEDULE_CONSUMER",
    "FILTERSRV_CONSUMER",
    "__MONITOR_CONSUMER",
    "SELF_TEST_C_GROUP",
    "CID_ONS-HTTP-PROXY",
    "CID_ONSAPI_PERMISSION",
    "CID_ONSAPI_OWNER",
    "CID_ONSAPI_PULL",
];
/// Beside those that pintle reserves too. The proxies share their clients through the last.
const SYSTEM_TOPICS: [&str; 3] = ["BenchmarkTest", "CHECKPOINT_TOPIC", "DefaultHeartBeatSyncerTopic"];

pub fn is_system_group(name: &str) -> bool {
    SYSTEM_GROUPS.contains(&name)
        || name.starts_with("CID_RMQ_SYS_")
        || name == "CID_DefaultHeartBeatSyncerTopic"
}

/// The next offset in each queue.
pub type Offsets = HashMap<i64, i64>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OffsetTable<Key: Ord, Value> {
    pub offset_table: BTreeMap<Key, Value>,
}

pub struct Inventory {
    pub table: TopicTable,
    /// By topic and group.
    offsets: BTreeMap<String, BTreeMap<String, Offsets>>,
    /// The topics that it has made for its own name and its cluster's.
    namesakes: [String; 3],
}

impl Inventory {
    pub async fn of(broker: &mut Remote, cluster: &str) -> anyhow::Result<Self> {
        let unreadable = format!("cannot list what {} has", broker.name);
        let table = broker.read(request::ALL_TOPICS).await.context(unreadable.clone())?;
        let stored: OffsetTable<String, Offsets> =
            broker.read(request::ALL_OFFSETS).await.context(unreadable)?;
        let mut offsets = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (key, queues) in stored.offset_table {
            if let Some((topic, group)) = key.split_once('@') {
                offsets.entry(topic.into()).or_default().insert(group.into(), queues);
            }
        }
        Ok(Self {
            table,
            offsets,
            namesakes: [broker.name.clone(), cluster.into(), names::reply_topic(cluster)],
        })
    }

    /// With the groups' retry and dead-letter topics.
    pub fn users_topics(&self) -> impl Iterator<Item = &TopicConfig> {
        self.table.topics.values().filter(|TopicConfig { topic_name: name, .. }| {
            !(names::is_reserved(name)
                || name.starts_with("RMQ_SYS_")
                || SYSTEM_TOPICS.contains(&name.as_str())
                || self.namesakes.contains(name)
                || names::group_of_own(name).is_some_and(is_system_group))
        })
    }

    /// The users' groups that have offsets in `topic`.
    pub fn readers(&self, topic: &str) -> impl Iterator<Item = (&String, &Offsets)> {
        self.offsets.get(topic).into_iter().flatten().filter(|(group, _)| !is_system_group(group))
    }

    pub fn offsets(&self, topic: &str, group: &str) -> Offsets {
        self.offsets.get(topic).and_then(|groups| groups.get(group)).cloned().unwrap_or_default()
    }

    /// The offsets that each queue holds. A topic that was given fewer queues keeps those that were read.
    pub async fn contents(&self, broker: &mut Remote, topic: &str) -> anyhow::Result<Contents> {
        let listed = self.table.topics.get(topic).map_or(1, |topic| topic.settings().queues());
        let read =
            self.readers(topic).flat_map(|(_, offsets)| offsets.keys()).max().map_or(0, |last| last + 1);
        Contents::of(broker, topic, listed.max(read.try_into().unwrap_or(0))).await
    }
}

/// By queue.
#[derive(PartialEq)]
pub struct Contents(Vec<Range<u64>>);

impl Contents {
    pub async fn of(broker: &mut Remote, topic: &str, queues: u32) -> anyhow::Result<Self> {
        Ok(Self(broker.client().await?.bounds(topic, queues).await?))
    }

    /// For each queue, what lies at or after its offset. A queue without one is unread.
    pub fn ahead_of<'a>(&'a self, offsets: &'a Offsets) -> impl Iterator<Item = Range<u64>> + 'a {
        (0..).zip(&self.0).map(|(queue, held)| {
            let next = offsets.get(&queue).map_or(0, |&offset| offset.max(0) as u64);
            next.max(held.start)..held.end
        })
    }

    pub fn unread(&self, offsets: &Offsets) -> u64 {
        self.ahead_of(offsets).map(|rest| rest.end.saturating_sub(rest.start)).sum()
    }
}
