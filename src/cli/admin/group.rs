//! `pintle group`

use anyhow::ensure;
use clap::{Args, Subcommand};

use super::configs::RateLimit;
use super::{Consent, GroupConfig, Remote, Scope, group_views, rewind, topic};
use crate::broker::{GroupReport, names};
use crate::remoting::codec::codes::{request, response};

#[derive(Subcommand)]
pub enum Command {
    /// List the groups, with their members, lag and rate
    List(Scope),
    /// List a group's members and its lag, and warn of members that disagree and of queues that nobody reads
    Show(Target),
    /// Show how far a group has read each queue
    Lag(Target),
    /// Move a group, online or not, back or forward to a time
    #[command(
        after_help = "Examples:\n  pintle group rewind billing --to -1h --preview\n  pintle group rewind billing --topic orders --to '2026-03-01 14:30'\n  pintle group rewind billing --to now --yes"
    )]
    Rewind(rewind::Command),
    /// Create a group on every broker that lacks it
    Create {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change the settings that are given, on every broker that has the group
    Update {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete a group from every broker, with its offsets, retries and dead letters
    Delete {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Target {
    /// The consumer group
    #[arg(value_parser = group_name)]
    pub(super) group: String,
    #[command(flatten)]
    pub(super) scope: Scope,
}

#[derive(Args, Default, PartialEq)]
pub struct Settings {
    /// Whether gRPC consumers get each message group in order [at first: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    ordered: Option<bool>,

    /// How often a failed message is delivered again before it is a dead letter [at first: 16]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(0..))]
    retry_limit: Option<i32>,

    /// How many messages a second each broker gives it, or none
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<RateLimit>,
}

fn group_name(name: &str) -> Result<String, String> {
    names::check_group(name).map(|()| name.into()).map_err(|refusal| refusal.remark)
}

impl Settings {
    async fn apply(&self, broker: &mut Remote, mut group: GroupConfig) -> anyhow::Result<()> {
        group.settings.extend(self.ordered.map(|it| ("consumeMessageOrderly".into(), it.into())));
        group.settings.extend(self.retry_limit.map(|it| ("retryMaxTimes".into(), it.into())));
        group.attributes =
            self.rate_limit.map(|limit| limit.change(broker)).transpose()?.into_iter().collect();
        broker.change_group(&group).await
    }
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::List(scope) => group_views::list(scope).await,
        Command::Show(target) => group_views::show(target).await,
        Command::Lag(target) => group_views::lag(target).await,
        Command::Rewind(command) => rewind::run(command).await,
        Command::Create { target, settings } => target.create(settings).await,
        Command::Update { target, settings } => target.update(settings).await,
        Command::Delete { target, consent } => target.delete(consent).await,
    }
}

impl Target {
    pub(super) fn fields(&self) -> [(&'static str, &str); 1] {
        [("consumerGroup", &self.group)]
    }

    pub(super) async fn report_from(&self, broker: &mut Remote) -> anyhow::Result<Option<GroupReport>> {
        broker.read_unless(response::NO_GROUP, request::GROUP_REPORT, &self.fields()).await
    }

    async fn create(&self, settings: Settings) -> anyhow::Result<()> {
        let create = async |broker: &mut Remote| {
            let None = broker.group(&self.group).await? else { return Ok(None) };
            let group = GroupConfig { group_name: self.group.clone(), ..GroupConfig::default() };
            settings.apply(broker, group).await.map(Some)
        };
        let exists = format!("the group {} exists; change it with `pintle group update`", self.group);
        self.scope.find().await?.on_each(create).await.report_as("created", &exists)
    }

    async fn update(&self, settings: Settings) -> anyhow::Result<()> {
        ensure!(settings != Settings::default(), "give a setting to change; see --help");
        let update = async |broker: &mut Remote| {
            let Some(group) = broker.group(&self.group).await? else { return Ok(None) };
            settings.apply(broker, group).await.map(Some)
        };
        self.scope.find().await?.on_each(update).await.report_as("updated", &self.missing())
    }

    async fn delete(&self, consent: Consent) -> anyhow::Result<()> {
        let (mut cluster, group) = (self.scope.find().await?, &*self.group);
        let question = format!(
            "delete {group} with its offsets, retries and dead letters from {}?",
            cluster.broker_names()
        );
        consent.require(&question, "nothing was deleted")?;
        let own_topics = [names::retry_topic(group), names::dead_letter_topic(group)];
        let delete = async |broker: &mut Remote| {
            let Some(_) = broker.group(group).await? else { return Ok(None) };
            if broker.is_apache {
                for name in &own_topics {
                    topic::delete_from(broker, name).await?;
                }
            }
            broker
                .ask(request::DELETE_GROUP, &[("groupName", group), ("cleanOffset", "true")], &[])
                .await
                .map(Some)
        };
        cluster.on_each(delete).await.report_as("deleted", &self.missing())?;
        topic::delete_routes(&mut cluster, &self.scope, &own_topics).await
    }

    pub(super) fn missing(&self) -> String {
        format!("there is no group {}", self.group)
    }
}
