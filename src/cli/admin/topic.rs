//! `pintle topic`

use std::time::Duration;

use anyhow::ensure;
use clap::{Args, Subcommand, ValueEnum};

use super::configs::RateLimit;
use super::{Cluster, Consent, Remote, Scope, times, topic_views};
use crate::broker::{Permission, TopicSettings, names};
use crate::remoting::codec::codes::{request, response};
use crate::remoting::topic_table::TopicConfig;
use crate::runtime::{Host, Machine};

const DEFAULT_QUEUES: u32 = 8;
const ROUTE_DELETIONS: usize = 4;
const REGISTRATION_TIME: Duration = Duration::from_millis(500);

#[derive(Subcommand)]
pub enum Command {
    /// List the topics, with their messages and rate
    List {
        /// Also the brokers' own, and the groups' retries and dead letters
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Show a topic's settings and queues
    Show(Target),
    /// Create a topic on every broker that lacks it
    Create {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change the settings that are given, on every broker that has the topic
    Update {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a topic and its messages from every broker
    Delete {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete all the messages in a topic's queues. Its timers and open transactions stay
    Purge {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Target {
    #[arg(value_parser = topic_name)]
    topic: String,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Args, Default, PartialEq)]
pub struct Settings {
    /// How many queues it has on each broker [at first: 8]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    queues: Option<i32>,

    /// The messages that it is meant for [at first: normal]
    #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
    #[arg(value_parser = ["normal", "fifo", "delay", "transaction", "priority", "lite", "mixed"])]
    message_type: Option<String>,

    /// What clients may do with it [at first: read-write]
    #[arg(long, ignore_case = true)]
    permission: Option<Access>,

    /// How long its messages are kept, such as 6h; none leaves that to the broker
    #[arg(long, value_name = "TIME", value_parser = period)]
    retention: Option<Period>,

    /// For how long a resend is stored only once, such as 10m, or none
    #[arg(long, value_name = "TIME", value_parser = period)]
    dedup_window: Option<Period>,

    /// How many messages a second each broker takes for it, or none
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<RateLimit>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Access {
    #[value(alias = "6")]
    ReadWrite,
    #[value(alias = "4")]
    Read,
    #[value(alias = "2")]
    Write,
    #[value(alias = "0")]
    None,
}

#[derive(Clone, Copy, PartialEq)]
struct Period(Option<Duration>);

pub fn topic_name(name: &str) -> Result<String, String> {
    names::check_topic(name).map(|()| name.into()).map_err(|refusal| refusal.remark)
}

fn period(text: &str) -> Result<Period, &'static str> {
    let time = (!text.trim().eq_ignore_ascii_case("none")).then(|| times::duration(text)).transpose();
    time.map(Period).map_err(|_| "give a time with its unit, such as 90s, 10m or 6h, or none")
}

impl Settings {
    async fn apply(&self, broker: &mut Remote, mut topic: TopicConfig) -> anyhow::Result<()> {
        if let Some(queues) = self.queues {
            (topic.read_queue_nums, topic.write_queue_nums) = (queues, queues);
        }
        topic.perm = self.permission.map_or(topic.perm, |access| {
            let permission = match access {
                Access::ReadWrite => Permission::READ_WRITE,
                Access::Read => Permission::READ,
                Access::Write => Permission::WRITE,
                Access::None => Permission::NONE,
            };
            permission.0.into()
        });
        let mut changes = Vec::from_iter(
            self.message_type.as_ref().map(|it| format!("+message.type={}", it.to_uppercase())),
        );
        for (name, period) in [("retention", self.retention), ("dedup.window", self.dedup_window)] {
            match period {
                Some(Period(Some(time))) => {
                    ensure!(!broker.is_apache, "Apache RocketMQ has no {name} for a topic");
                    changes.push(format!("+{name}={}ms", time.as_millis()));
                }
                Some(Period(None)) if topic.attributes.contains_key(name) => changes.push(format!("-{name}")),
                _ => {}
            }
        }
        if let Some((name, value)) = self.rate_limit.map(|limit| limit.change(broker)).transpose()? {
            changes.push(format!("{name}={value}"));
        }
        broker.put_topic(&topic, &changes).await
    }

    /// What these would cost a topic that is as `present`.
    fn loss(&self, present: &TopicConfig) -> Option<&'static str> {
        let kept = present.attributes.get("retention").and_then(|time| period(time).ok()?.0);
        if self.retention.and_then(|it| it.0).is_some_and(|time| kept.is_none_or(|kept| time < kept)) {
            Some("a shorter retention deletes older messages, read or not")
        } else if self.queues.is_some_and(|queues| queues < present.read_queue_nums) {
            Some("nobody can read what is in the queues that go")
        } else {
            None
        }
    }
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { all, scope } => topic_views::list(scope, all).await,
        Command::Show(Target { topic, scope }) => topic_views::show(&topic, &scope).await,
        Command::Create { target, settings } => target.create(settings).await,
        Command::Update { target, settings, consent } => target.update(settings, consent).await,
        Command::Delete { target, consent } => target.delete(consent).await,
        Command::Purge { target, consent } => target.purge(consent).await,
    }
}

impl Target {
    async fn create(&self, settings: Settings) -> anyhow::Result<()> {
        let create = async |broker: &mut Remote| {
            let None = broker.topic(&self.topic).await? else { return Ok(None) };
            let topic = TopicConfig::of(&self.topic, &TopicSettings::with_queues(DEFAULT_QUEUES));
            settings.apply(broker, topic).await.map(Some)
        };
        let exists = format!("the topic {} exists; change it with `pintle topic update`", self.topic);
        self.scope.find().await?.on_each(create).await.report_as("created", &exists)
    }

    async fn update(&self, settings: Settings, consent: Consent) -> anyhow::Result<()> {
        ensure!(settings != Settings::default(), "give a setting to change; see --help");
        let mut cluster = self.scope.find().await?;
        let present = cluster.on_each(async |broker| broker.topic(&self.topic).await).await.done;
        if let Some(loss) = present.iter().find_map(|(_, topic)| settings.loss(topic)) {
            consent.require(&format!("{loss}; change {}?", self.topic), "nothing was changed")?;
        }
        let update = async |broker: &mut Remote| {
            let Some(topic) = broker.topic(&self.topic).await? else { return Ok(None) };
            settings.apply(broker, topic).await.map(Some)
        };
        cluster.on_each(update).await.report_as("updated", &missing(&self.topic))
    }

    async fn delete(&self, consent: Consent) -> anyhow::Result<()> {
        let mut cluster = self.scope.find().await?;
        let question = format!("delete {} and its messages from {}?", self.topic, cluster.broker_names());
        consent.require(&question, "nothing was deleted")?;
        let outcome = cluster.on_each(async |broker| delete_from(broker, &self.topic).await).await;
        outcome.report_as("deleted", &missing(&self.topic))?;
        delete_routes(&mut cluster, &self.scope, std::slice::from_ref(&self.topic)).await
    }

    async fn purge(&self, consent: Consent) -> anyhow::Result<()> {
        let mut cluster = self.scope.find_pintles().await?;
        consent.require(
            &format!("delete every message of {}, read or not?", self.topic),
            "nothing was deleted",
        )?;
        let purge = async |broker: &mut Remote| {
            let fields = [("topic", &*self.topic)];
            let reply = broker.patiently().ask_unless(response::NO_TOPIC, request::PURGE, &fields).await?;
            Ok(reply.map(|reply| reply.number("count")).transpose()?)
        };
        cluster.on_each(purge).await.report_sum("messages deleted", &missing(&self.topic))
    }
}

pub(super) fn missing(topic: &str) -> String {
    format!("there is no topic {topic}")
}

pub(super) async fn delete_from(broker: &mut Remote, name: &str) -> anyhow::Result<Option<()>> {
    let Some(topic) = broker.topic(name).await? else { return Ok(None) };
    if broker.is_apache {
        // It tells its name servers of a change, but not of a deletion.
        broker.permit(&topic, Permission::NONE).await?;
    }
    broker.ask(request::DELETE_TOPIC, &[("topic", name)], &[]).await.map(|_| Some(()))
}

/// A name server can drop a topic only for a whole cluster. A registration that was under way brings it back.
pub(super) async fn delete_routes(
    cluster: &mut Cluster,
    scope: &Scope,
    topics: &[String],
) -> anyhow::Result<()> {
    if scope.broker.is_some() {
        return Ok(());
    }
    let Cluster { name, name_server, brokers, .. } = cluster;
    for _ in 0..ROUTE_DELETIONS {
        for topic in topics {
            name_server.ask(request::DELETE_ROUTE, &[("topic", topic), ("clusterName", name)], &[]).await?;
        }
        Machine.sleep(REGISTRATION_TIME).await;
        let routes = name_server.client().await?.routes(topics).await?;
        if routes.iter().all(|route| brokers.iter().all(|broker| route.on(&broker.name).is_none())) {
            return Ok(());
        }
    }
    eprintln!("the name server still has a route; a client may have created the topic again");
    Ok(())
}
