//! Reading and writing the settings of topics and groups, on pintle and on Apache alike.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::str::FromStr;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Remote;
use crate::broker::{Permission, names};
use crate::remoting::codec::codes::{request, response};
use crate::remoting::topic_table::{TopicConfig, TopicTable};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupConfig {
    pub group_name: String,
    #[serde(default)]
    pub attributes: BTreeMap<String, String>,
    /// An update replaces all of these, so those that are not understood here must go back too.
    #[serde(flatten)]
    pub settings: Map<String, Value>,
}

#[derive(Deserialize)]
pub struct GroupTable {
    #[serde(rename = "subscriptionGroupTable")]
    pub groups: BTreeMap<String, GroupConfig>,
    /// The topics that each group is kept from reading.
    #[serde(rename = "forbiddenTable", default)]
    pub bans: BTreeMap<String, BTreeMap<String, IgnoredAny>>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct RateLimit(Option<NonZeroU32>);

impl FromStr for RateLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rate = (!text.trim().eq_ignore_ascii_case("none")).then(|| text.trim().parse());
        rate.transpose().map(Self).map_err(|_| "give a number of messages from 1 on, or none")
    }
}

impl RateLimit {
    /// As a change to an attribute, and its value.
    pub fn change(self, broker: &Remote) -> anyhow::Result<(String, String)> {
        anyhow::ensure!(!broker.is_apache, "Apache RocketMQ has no rate limit");
        Ok(self.0.map_or(("-rate.limit".into(), String::new()), |it| ("+rate.limit".into(), it.to_string())))
    }
}

impl Remote {
    pub async fn topic(&mut self, name: &str) -> anyhow::Result<Option<TopicConfig>> {
        if self.is_apache {
            // Before version 5 it cannot be asked for one.
            return Ok(self.read::<TopicTable>(request::ALL_TOPICS).await?.topics.remove(name));
        }
        self.read_unless(response::NO_TOPIC, request::TOPIC_SETTINGS, &[("topic", name)]).await
    }

    /// Leaves the topic's attributes alone, but for `changes` such as `+name=value` and `-name`.
    pub async fn put_topic(&mut self, topic: &TopicConfig, changes: &[String]) -> anyhow::Result<()> {
        let fields = [
            ("topic", &*topic.topic_name),
            ("defaultTopic", names::AUTO_CREATE_TEMPLATE),
            ("readQueueNums", &topic.read_queue_nums.to_string()),
            ("writeQueueNums", &topic.write_queue_nums.to_string()),
            ("perm", &topic.perm.to_string()),
            ("topicFilterType", topic.topic_filter_type.as_deref().unwrap_or("SINGLE_TAG")),
            ("topicSysFlag", &topic.topic_sys_flag.to_string()),
            ("order", &topic.order.to_string()),
            ("attributes", &changes.join(",")),
        ];
        self.ask(request::UPDATE_TOPIC, &fields, &[]).await.map(drop)
    }

    pub async fn permit(&mut self, topic: &TopicConfig, permission: Permission) -> anyhow::Result<()> {
        self.put_topic(&TopicConfig { perm: permission.0.into(), ..topic.clone() }, &[]).await
    }

    pub async fn group(&mut self, name: &str) -> anyhow::Result<Option<GroupConfig>> {
        if self.is_apache {
            // Asking it for one would create that.
            return Ok(self.read::<GroupTable>(request::ALL_GROUPS).await?.groups.remove(name));
        }
        self.read_unless(response::NO_GROUP, request::GROUP_SETTINGS, &[("group", name)]).await
    }

    /// Sets the attributes that `group` has, and leaves others alone.
    pub async fn put_group(&mut self, mut group: GroupConfig) -> anyhow::Result<()> {
        group.attributes = group.attributes.into_iter().map(|(name, it)| (format!("+{name}"), it)).collect();
        self.change_group(&group).await
    }

    /// The attributes of `group` are changes, such as `+name` and `-name`.
    pub async fn change_group(&mut self, group: &GroupConfig) -> anyhow::Result<()> {
        self.ask(request::UPDATE_GROUP, &[], &serde_json::to_vec(group)?).await.map(drop)
    }
}
