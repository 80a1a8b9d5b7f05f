//! `pintle migrate cut-over`. The topic's permissions are all its state, so it can go on from any step.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;

use super::inventory::{Contents, Inventory};
use super::{Patience, Sides, say};
use crate::broker::{Permission, names};
use crate::cli::admin::topic::topic_name;
use crate::cli::admin::{Brokers, Remote};
use crate::remoting::client::Route;
use crate::remoting::topic_table::TopicConfig;
use crate::runtime::{Host, Machine};

const POLL: Duration = Duration::from_millis(500);
/// Covers a send that has chosen its queue and is being retried.
const MIN_STILLNESS: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct CutOver {
    #[arg(value_parser = topic_name)]
    topic: String,

    #[command(flatten)]
    brokers: Brokers,

    /// The pintle broker that takes the topic, if there are several
    #[arg(long, value_name = "NAME")]
    to: Option<String>,

    /// Groups that are not waited for, and lose what they have not read
    #[arg(long, value_name = "GROUP,...", value_delimiter = ',')]
    abandon: Vec<String>,

    #[command(flatten)]
    patience: Patience,
}

/// A broker that has the topic.
struct Holder {
    broker: Remote,
    topic: TopicConfig,
}

impl Holder {
    async fn among(brokers: Vec<Remote>, topic: &str) -> anyhow::Result<Vec<Self>> {
        let mut holders = Vec::new();
        for mut broker in brokers {
            let found = broker.topic(topic).await.with_context(|| format!("cannot ask {}", broker.name))?;
            holders.extend(found.map(|topic| Self { broker, topic }));
        }
        Ok(holders)
    }

    fn permission(&self) -> Permission {
        self.topic.settings().permission
    }

    async fn set(&mut self, access: Permission, is_allowed: bool) -> anyhow::Result<()> {
        let (permission, name) = (self.permission().with(access, is_allowed), self.broker.name.clone());
        if permission != self.permission() {
            self.broker
                .permit(&self.topic, permission)
                .await
                .with_context(|| format!("cannot change {name}"))?;
            self.topic.perm = permission.0.into();
            let (verb, what) = (
                if is_allowed { "opened" } else { "closed" },
                if access == Permission::READ { "reads" } else { "writes" },
            );
            say(format!("{verb} {name} for {what}"));
        }
        Ok(())
    }
}

impl CutOver {
    pub async fn run(self) -> anyhow::Result<()> {
        let Sides { cluster, mut name_server, old, new } = Sides::find(&self.brokers, None).await?;
        let (topic, mut old) = (&self.topic, Holder::among(old, &self.topic).await?);
        ensure!(!old.is_empty(), "no old broker has a topic {topic}");
        let mut new = self.destination(Holder::among(new, topic).await?)?;
        if !new.permission().allows(Permission::WRITE) {
            ensure!(
                self.route(&mut name_server).await?.fixed_queues.is_none(),
                "the name server fixes the queues of {topic}, so producers would not move; first run \
                 `mqadmin deleteKvConfig -s ORDER_TOPIC_CONFIG -k {topic}`"
            );
            // Or else its readers would not wait for the old queues.
            new.set(Permission::READ, false).await?;
            for holder in &mut old {
                holder.set(Permission::WRITE, false).await?;
            }
            self.outwait_producers(&mut name_server, &mut old).await?;
            new.set(Permission::WRITE, true).await?;
        } else if let Some(open) = old.iter().find(|holder| holder.permission().allows(Permission::WRITE)) {
            bail!(
                "both {} and {} take sends to {topic}, so it has no order to keep",
                open.broker.name,
                new.broker.name
            );
        }
        self.outwait_consumers(&cluster, &mut old).await?;
        new.set(Permission::READ, true).await?;
        for holder in &mut old {
            holder.set(Permission::READ, false).await?;
        }
        say(format!("{topic} has moved to {}", new.broker.name));
        Ok(())
    }

    /// Several brokers cannot open at once. A producer that saw only some would map its keys to other queues.
    fn destination(&self, mut holders: Vec<Holder>) -> anyhow::Result<Holder> {
        let (topic, is_open) = (&self.topic, |holder: &Holder| holder.permission().allows(Permission::WRITE));
        if holders.iter().any(is_open) {
            holders.retain(is_open);
            ensure!(holders.len() == 1, "several pintle brokers take sends to {topic} already");
            let name = &holders[0].broker.name;
            ensure!(self.to.as_ref().is_none_or(|to| to == name), "{topic} is going to {name} already");
        }
        holders.retain(|holder| self.to.as_ref().is_none_or(|to| *to == holder.broker.name));
        ensure!(holders.len() <= 1, "several pintle brokers have {topic}; choose one with --to");
        let called = self.to.as_ref().map(|name| format!(" called {name}")).unwrap_or_default();
        holders.pop().with_context(|| {
            format!("no pintle broker{called} has {topic}; run `pintle migrate import` first")
        })
    }

    async fn route(&self, name_server: &mut Remote) -> anyhow::Result<Route> {
        Ok(name_server.client().await?.routes(&[&self.topic]).await?.remove(0))
    }

    /// Apache stores a send whatever the topic's permission, so only fresh routes stop producers.
    async fn outwait_producers(&self, name_server: &mut Remote, old: &mut [Holder]) -> anyhow::Result<()> {
        let refresh = self.patience.route_refresh;
        say(format!(
            "sends fail from now on; waiting {} for routes to run out",
            humantime::format_duration(refresh)
        ));
        while self
            .route(name_server)
            .await?
            .brokers
            .iter()
            .any(|it| Permission(it.perm).allows(Permission::WRITE))
        {
            say("the name server still lists writable queues");
            Machine.sleep(refresh.max(POLL) / 6).await;
        }
        Machine.sleep(refresh).await;
        let mut before = self.contents(old).await?;
        loop {
            Machine.sleep(MIN_STILLNESS.max(refresh / 6)).await;
            let now = self.contents(old).await?;
            if now == before {
                return Ok(());
            }
            say("a producer still sends to the old queues");
            before = now;
        }
    }

    async fn contents(&self, old: &mut [Holder]) -> anyhow::Result<Vec<Contents>> {
        let mut contents = Vec::new();
        for Holder { broker, topic } in old {
            contents.push(Contents::of(broker, &self.topic, topic.settings().queues()).await?);
        }
        Ok(contents)
    }

    async fn outwait_consumers(&self, cluster: &str, old: &mut [Holder]) -> anyhow::Result<()> {
        for holder in old {
            let mut told = Vec::new();
            while let behind @ [_, ..] = &self.groups_behind(cluster, &mut holder.broker).await?[..] {
                let (name, groups) = (&holder.broker.name, behind.join(", "));
                ensure!(
                    holder.permission().allows(Permission::READ),
                    "{name} is closed for reads, and holds messages for {groups}"
                );
                if told != behind {
                    say(format!("waiting for {groups} to read the rest on {name}"));
                    told = behind.to_vec();
                }
                Machine.sleep(POLL).await;
            }
        }
        Ok(())
    }

    async fn groups_behind(&self, cluster: &str, broker: &mut Remote) -> anyhow::Result<Vec<String>> {
        let (inventory, mut behind) = (Inventory::of(broker, cluster).await?, Vec::new());
        let contents = inventory.contents(broker, &self.topic).await?;
        for (group, offsets) in inventory.readers(&self.topic).filter(|it| !self.abandon.contains(it.0)) {
            let mut unread = contents.unread(offsets);
            // A group that pops gets its retries only while it may read the topic.
            for separator in ['_', '+'] {
                let retries = names::retry_topic(&format!("{group}{separator}{}", self.topic));
                if inventory.table.topics.contains_key(&retries) {
                    unread += inventory
                        .contents(broker, &retries)
                        .await?
                        .unread(&inventory.offsets(&retries, group));
                }
            }
            behind.extend((unread > 0).then(|| group.clone()));
        }
        Ok(behind)
    }
}
