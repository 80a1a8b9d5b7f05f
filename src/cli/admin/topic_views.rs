//! `pintle topic list` and `show`

use std::collections::BTreeMap;
use std::time::Duration;

use super::output::rate;
use super::topic::missing;
use super::{Remote, Scope, table, times};
use crate::broker::{Permission, TopicReport, TopicSettings, TopicSummary, names};
use crate::remoting::codec::codes::{request, response};
use crate::runtime::Millis;

pub async fn list(scope: Scope, all: bool) -> anyhow::Result<()> {
    let mut cluster = scope.find_pintles().await?;
    let replies = names::reply_topic(&cluster.name);
    let is_own = |name: &str| names::group_of_own(name).is_some() || name == names::TRACES || name == replies;
    let list = async |broker: &mut Remote| {
        let mut topics: Vec<TopicSummary> = broker.read(request::TOPIC_SUMMARIES).await?;
        topics.retain(|topic| all || !is_own(&topic.name));
        Ok(Some(topics))
    };
    cluster.on_each(list).await.report("there is no broker", |brokers| {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for topic in brokers.into_iter().flat_map(|(_, topics)| topics) {
            by_name.entry(topic.name.clone()).or_default().push(topic);
        }
        let rows = by_name.into_iter().map(|(name, shares)| {
            [
                name,
                kind(&shares[0].settings),
                shares.len().to_string(),
                shares.iter().map(|it| u64::from(it.settings.queues())).sum::<u64>().to_string(),
                shares.iter().map(|it| it.messages).sum::<u64>().to_string(),
                rate(shares.iter().map(|it| it.received_per_second).sum()),
            ]
        });
        table(["TOPIC", "TYPE", "BROKERS", "QUEUES", "MESSAGES", "IN/S"], rows)
    })
}

fn kind(settings: &TopicSettings) -> String {
    format!("{:?}", settings.message_type).to_lowercase()
}

pub async fn show(topic: &str, scope: &Scope) -> anyhow::Result<()> {
    let ask = async |broker: &mut Remote| {
        broker.read_unless(response::NO_TOPIC, request::TOPIC_REPORT, &[("topic", topic)]).await
    };
    scope.find_pintles().await?.on_each(ask).await.report(&missing(topic), describe)
}

fn describe(brokers: Vec<(String, TopicReport)>) -> String {
    let period = |time: Option<Millis>, otherwise: &str| {
        time.map_or(otherwise.into(), |time| {
            humantime::format_duration(Duration::from_millis(time)).to_string()
        })
    };
    let settings =
        brokers.iter().map(|(broker, TopicReport { settings, policy, received, rate_limit, .. })| {
            let permission =
                match [Permission::READ, Permission::WRITE].map(|it| settings.permission.allows(it)) {
                    [true, true] => "read-write",
                    [true, false] => "read",
                    [false, true] => "write",
                    [false, false] => "none",
                };
            [
                broker.clone(),
                kind(settings),
                permission.into(),
                period(policy.retention, "the broker's"),
                period(policy.dedup_window, "none"),
                rate(received.messages.minute.per_second),
                rate_limit.map_or("none".into(), |limit| limit.to_string()),
            ]
        });
    let queues = brokers.iter().flat_map(|(broker, report)| {
        report.queues.iter().map(move |it| {
            let [first, last] =
                [it.first_stored_at, it.last_stored_at].map(|time| time.map(times::show).unwrap_or_default());
            [
                format!("{broker}/{}", it.queue),
                it.offsets.start.to_string(),
                it.offsets.end.to_string(),
                first,
                last,
            ]
        })
    });
    let settings =
        table(["BROKER", "TYPE", "PERMISSION", "RETENTION", "DEDUP WINDOW", "IN/S", "LIMIT/S"], settings);
    format!("{settings}\n\n{}", table(["QUEUE", "START", "END", "OLDEST", "NEWEST"], queues))
}
