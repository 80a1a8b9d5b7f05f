//! `pintle migrate check`

use std::io::Write;

use anyhow::{Context, ensure};
use clap::Args;

use super::inventory::{Inventory, Offsets};
use super::parked::{self, Status};
use super::{Patience, Sides, say};
use crate::broker::{Permission, names};
use crate::cli::admin::{Brokers, Remote, table};
use crate::remoting::client::Route;
use crate::runtime::{Host, Machine};

/// Half messages whose producers never gave a verdict.
const GIVEN_UP: &str = "TRANS_CHECK_MAX_TIME_TOPIC";

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    brokers: Brokers,

    /// Only this old broker
    #[arg(long, value_name = "NAME")]
    from: Option<String>,

    /// Topics and groups, as this lists them, whose remains may be lost
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    abandon: Vec<String>,

    /// Let every group's dead letters be lost
    #[arg(long)]
    abandon_dead_letters: bool,

    #[command(flatten)]
    patience: Patience,
}

/// A reason to keep a broker.
#[derive(Default)]
pub struct Leftover {
    pub what: &'static str,
    pub count: Option<u64>,
    pub topic: String,
    pub group: String,
}

impl Leftover {
    pub fn of(what: &'static str, count: u64, topic: &str) -> Self {
        Self { what, count: Some(count), topic: topic.into(), group: String::new() }
    }

    pub fn uncounted(what: &'static str, topic: &str) -> Self {
        Self { what, topic: topic.into(), ..Self::default() }
    }
}

impl Check {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut sides = Sides::find(&self.brokers, self.from.as_deref()).await?;
        let log_ends = self.require_nothing_left(&mut sides).await?;
        // A message that moved from one place to another during the survey could have been missed in both.
        let refresh = self.patience.route_refresh;
        say(format!("nothing is left; watching {} for late sends", humantime::format_duration(refresh)));
        Machine.sleep(refresh).await;
        self.require_nothing_left(&mut sides).await?;
        for (broker, log_end) in sides.old.iter_mut().zip(log_ends) {
            let has_rested = Status::of(broker).await?.log_end()? == log_end;
            ensure!(has_rested, "{} has stored something meanwhile; check again", broker.name);
        }
        sides.old.iter().for_each(|broker| say(format!("{} can be removed", broker.name)));
        Ok(())
    }

    /// Returns where each old broker's log ended beforehand.
    async fn require_nothing_left(&self, sides: &mut Sides) -> anyhow::Result<Vec<u64>> {
        let (mut log_ends, mut rows) = (Vec::new(), Vec::new());
        let pintles: Vec<_> = sides.new.iter().map(|broker| &*broker.name).collect();
        for broker in &mut sides.old {
            let name = broker.name.clone();
            let survey = async {
                let status = Status::of(broker).await?;
                log_ends.push(status.log_end()?);
                let inventory = Inventory::of(broker, &sides.cluster).await?;
                let mut left = in_routes(&mut sides.name_server, &name, &pintles, &inventory).await?;
                left.extend(parked::leftovers(broker, &sides.cluster, &status, &inventory).await?);
                left.extend(in_queues(broker, &inventory).await?);
                anyhow::Ok(left)
            };
            let left = survey.await.with_context(|| format!("cannot check {name}"))?;
            rows.extend(left.into_iter().filter(|it| self.matters(it)).map(
                |Leftover { what, count, topic, group }| {
                    [
                        name.clone(),
                        what.into(),
                        count.map(|it| it.to_string()).unwrap_or_default(),
                        topic,
                        group,
                    ]
                },
            ));
        }
        if rows.is_empty() {
            return Ok(log_ends);
        }
        writeln!(std::io::stdout(), "{}", table(["BROKER", "LEFT", "COUNT", "TOPIC", "GROUP"], rows))?;
        anyhow::bail!("not everything has moved yet")
    }

    fn matters(&self, Leftover { count, topic, group, .. }: &Leftover) -> bool {
        let is_abandoned = self.abandon.iter().any(|name| !name.is_empty() && [topic, group].contains(&name))
            || self.abandon_dead_letters && names::is_dead_letters(topic);
        *count != Some(0) && !is_abandoned
    }
}

async fn in_routes(
    name_server: &mut Remote,
    old: &str,
    pintles: &[&str],
    inventory: &Inventory,
) -> anyhow::Result<Vec<Leftover>> {
    let topics = inventory.users_topics().map(|topic| &topic.topic_name);
    let topics: Vec<_> = topics.filter(|topic| names::group_of_own(topic).is_none()).collect();
    let routes = name_server.client().await?.routes(&topics).await?;
    let permission = |route: &Route, broker: &str| route.on(broker).map(|queues| Permission(queues.perm));
    let leftover = |(topic, route): (&String, Route)| {
        let on_old = permission(&route, old).unwrap_or(Permission::NONE);
        let on_pintle: Vec<_> = pintles.iter().filter_map(|broker| permission(&route, broker)).collect();
        let what = if on_pintle.is_empty() {
            "not imported"
        } else if on_old.allows(Permission::READ) && !on_pintle.iter().any(|it| it.allows(Permission::READ)) {
            "not cut over"
        } else if on_old.allows(Permission::WRITE)
            || route.fixed_queues.is_some_and(|it| it.contains(&format!("{old}:")))
        {
            "open for writes"
        } else {
            return None;
        };
        Some(Leftover::uncounted(what, topic))
    };
    Ok(topics.into_iter().zip(routes).filter_map(leftover).collect())
}

async fn in_queues(broker: &mut Remote, inventory: &Inventory) -> anyhow::Result<Vec<Leftover>> {
    let mut left = Vec::new();
    for topic in inventory.users_topics().map(|topic| &*topic.topic_name).chain([GIVEN_UP]) {
        let what = match topic {
            GIVEN_UP => "transactions given up",
            _ if names::is_dead_letters(topic) => "dead letters",
            _ if names::is_retry(topic.as_bytes()) => "retries",
            _ => "unread messages",
        };
        let contents = inventory.contents(broker, topic).await?;
        for (group, offsets) in inventory.readers(topic) {
            left.push(Leftover {
                group: group.clone(),
                ..Leftover::of(what, contents.unread(offsets), topic)
            });
        }
        if inventory.readers(topic).next().is_none() {
            let group = names::group_of_own(topic).unwrap_or_default().into();
            left.push(Leftover { group, ..Leftover::of(what, contents.unread(&Offsets::new()), topic) });
        }
    }
    Ok(left)
}
