//! `pintle migrate import`

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use clap::Args;
use serde::Deserialize;
use serde_json::Value;

use super::inventory::{Inventory, is_system_group};
use super::{Sides, say};
use crate::broker::{MessageType, Permission, names};
use crate::cli::admin::{Brokers, GroupConfig, GroupTable, Remote};
use crate::remoting::client::{Problem, successful};
use crate::remoting::codec::codes::{request, response};
use crate::remoting::codec::{Command, FrameWriter};
use crate::remoting::topic_table::TopicConfig;

/// Attributes that only tune how Apache delivers.
const TUNING: [&str; 2] = ["priority.factor", "lite.sub.client.max.event.cnt"];

#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    brokers: Brokers,

    /// Only from this old broker
    #[arg(long, value_name = "NAME")]
    from: Option<String>,

    /// Topics whose order matters, beside those that the old broker marks as ordered or FIFO
    #[arg(long, value_name = "TOPIC,...", value_delimiter = ',')]
    ordered: Vec<String>,
}

#[derive(Default, Deserialize)]
struct ConsumeModes {
    /// By topic and group. Each is the body of the request that sets it.
    #[serde(rename = "messageRequestModeMap")]
    modes: BTreeMap<String, BTreeMap<String, Value>>,
}

/// What one old broker has.
struct Source {
    name: String,
    inventory: Inventory,
    groups: GroupTable,
    modes: ConsumeModes,
}

impl Import {
    pub async fn run(self) -> anyhow::Result<()> {
        let Sides { cluster, old, mut new, .. } = Sides::find(&self.brokers, self.from.as_deref()).await?;
        let mut sources = Vec::new();
        for mut broker in old {
            let inventory = Inventory::of(&mut broker, &cluster).await?;
            let groups = broker.read(request::ALL_GROUPS).await?;
            let modes =
                broker.read_unless(response::UNKNOWN_REQUEST, request::ALL_CONSUME_MODES, &[]).await?;
            sources.push(Source { name: broker.name, inventory, groups, modes: modes.unwrap_or_default() });
        }
        let topics = || sources.iter().flat_map(|source| source.inventory.users_topics());
        // A misspelt name would let the real topic go unguarded.
        if let Some(name) = self.ordered.iter().find(|name| topics().all(|topic| topic.topic_name != **name))
        {
            bail!("--ordered names {name:?}, which no old broker has; nothing was imported");
        }
        let marked =
            topics().filter(|topic| topic.order || topic.settings().message_type == MessageType::Fifo);
        let ordered = marked.map(|topic| &topic.topic_name).chain(&self.ordered).collect();
        let mut left_behind = 0;
        for target in &mut new {
            for source in &sources {
                let failed = format!("cannot import to {}", target.name);
                let transfer = Transfer {
                    source,
                    target,
                    ordered: &ordered,
                    refused_groups: BTreeSet::new(),
                    left_behind: 0,
                };
                left_behind += transfer.run().await.context(failed)?;
            }
        }
        ensure!(
            left_behind == 0,
            "{left_behind} could not be carried over; deal with them, and import again"
        );
        Ok(())
    }
}

/// From one old broker to one of pintle's.
struct Transfer<'a> {
    source: &'a Source,
    target: &'a mut Remote,
    ordered: &'a BTreeSet<&'a String>,
    /// Storing an offset for one would create it with the default settings.
    refused_groups: BTreeSet<&'a String>,
    left_behind: usize,
}

impl Transfer<'_> {
    /// Returns how many things could not be carried over.
    async fn run(mut self) -> anyhow::Result<usize> {
        let (source, mut groups, mut topics) = (self.source, 0, 0);
        // Groups come first, since a topic brings their members here.
        for (name, group) in source.groups.groups.iter().filter(|(name, _)| !is_system_group(name)) {
            let copied = self.copy_group(group).await;
            match self.unless_refused(&format!("group {name}"), copied)? {
                Some(is_new) => groups += usize::from(is_new),
                None => drop(self.refused_groups.insert(name)),
            }
        }
        for topic in
            source.inventory.users_topics().filter(|it| names::group_of_own(&it.topic_name).is_none())
        {
            let copied = self.copy_topic(topic).await;
            let is_new = self.unless_refused(&format!("topic {}", topic.topic_name), copied)?;
            topics += usize::from(is_new == Some(true));
        }
        say(format!("{} to {}: {topics} new topics, {groups} new groups", source.name, self.target.name));
        Ok(self.left_behind)
    }

    /// A refusal concerns one thing, and any other failure all that would follow.
    fn unless_refused<T>(&mut self, what: &str, result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
        let Some(Problem::Refused { remark, .. }) = result.as_ref().err().and_then(|it| it.downcast_ref())
        else {
            return result.map(Some);
        };
        self.leave_behind(what, remark);
        Ok(None)
    }

    fn leave_behind(&mut self, what: &str, reason: &str) {
        say(format!("not carried over to {}: {what}: {reason}", self.target.name));
        self.left_behind += 1;
    }

    /// Says whether it is new there.
    async fn copy_group(&mut self, group: &GroupConfig) -> anyhow::Result<bool> {
        let name = &group.group_name;
        for topic in self.source.groups.bans.get(name).into_iter().flat_map(BTreeMap::keys) {
            self.leave_behind(&format!("the ban on {name} reading {topic}"), "pintle has no such bans");
        }
        let is_new = self.target.group(name).await?.is_none();
        if is_new {
            let mut group = group.clone();
            for (attribute, _) in group.attributes.extract_if(.., |name, _| TUNING.contains(&name.as_str())) {
                say(format!("group {name} loses its {attribute}, which has no meaning in pintle"));
            }
            self.target.put_group(group).await?;
        }
        for mode in self.source.modes.modes.values().filter_map(|groups| groups.get(name)) {
            if mode["mode"] == "POP" {
                self.target.ask(request::SET_CONSUME_MODE, &[], &serde_json::to_vec(mode)?).await?;
            }
        }
        Ok(is_new)
    }

    /// Says whether it is new there.
    async fn copy_topic(&mut self, topic: &TopicConfig) -> anyhow::Result<bool> {
        let (name, old) = (&topic.topic_name, topic.settings().permission);
        let (present, is_ordered) = (self.target.topic(name).await?, self.ordered.contains(name));
        let what = format!("topic {name}");
        match &present {
            None if self.source.inventory.table.static_topics.contains_key(name) => {
                self.leave_behind(&what, "pintle has no static topics");
                return Ok(false);
            }
            None => {
                let permission = if is_ordered { Permission::NONE } else { old };
                let attributes: Vec<_> =
                    topic.attributes.iter().map(|(name, it)| format!("+{name}={it}")).collect();
                self.target
                    .put_topic(&TopicConfig { perm: permission.0.into(), ..topic.clone() }, &attributes)
                    .await?;
                if is_ordered {
                    say(format!("{name} is ordered, and closed on {} until its cut-over", self.target.name));
                }
            }
            Some(new)
                if is_ordered
                    && [old, new.settings().permission].iter().all(|it| it.allows(Permission::WRITE)) =>
            {
                self.leave_behind(&format!("the order of {what}"), "both brokers take its sends already");
            }
            Some(_) => {}
        }
        let queues = present.as_ref().unwrap_or(topic).settings().queues();
        for (group, _) in self.source.inventory.readers(name) {
            if self.source.groups.groups.contains_key(group) && !self.refused_groups.contains(group) {
                self.start_at_zero(group, name, queues).await?;
            }
        }
        Ok(present.is_none())
    }

    /// Otherwise a group could start at the end of a queue, and skip what came before it noticed the queue.
    async fn start_at_zero(&mut self, group: &str, topic: &str, queues: u32) -> anyhow::Result<()> {
        fn seat<'a>(frame: FrameWriter<'a>, group: &str, topic: &str, queue: u32) -> FrameWriter<'a> {
            frame.field("consumerGroup", group).field("topic", topic).number("queueId", queue)
        }
        let query = |frame: FrameWriter<'_>, queue| {
            seat(frame, group, topic, queue).field("setZeroIfNotFound", "false").finish(&[])
        };
        let is_unset = |reply: &Command<'_>| match reply.head.code {
            response::NOT_FOUND => Ok(true),
            _ => successful(reply).map(|_| false),
        };
        let client = self.target.client().await?;
        let unset = client.call_each(request::QUERY_OFFSET, 0..queues, query, is_unset).await?;
        let unset = (0..queues).filter(|&queue| unset[queue as usize]);
        let commit = |frame: FrameWriter<'_>, queue| {
            seat(frame, group, topic, queue).number("commitOffset", 0).finish(&[])
        };
        client.call_each(request::COMMIT_OFFSET, unset, commit, |reply| successful(reply).map(drop)).await?;
        Ok(())
    }
}
