//! `pintle group list`, `show` and `lag`

use std::collections::BTreeMap;

use super::group::Target;
use super::output::rate;
use super::{Remote, Scope, plain, table, times};
use crate::broker::{GroupReport, GroupSummary, TopicProgress};
use crate::remoting::codec::codes::{request, response};

pub async fn list(scope: Scope) -> anyhow::Result<()> {
    let list = async |broker: &mut Remote| {
        broker.read::<Vec<GroupSummary>>(request::GROUP_SUMMARIES).await.map(Some)
    };
    scope.find_pintles().await?.on_each(list).await.report("there is no broker", |brokers| {
        let mut sums = BTreeMap::<_, (usize, u64, f64)>::new();
        for group in brokers.into_iter().flat_map(|(_, groups)| groups) {
            let (members, lag, rate) = sums.entry(group.name).or_default();
            // A member is one on every broker.
            (*members, *lag, *rate) =
                (group.members.max(*members), *lag + group.lag, *rate + group.delivered_per_second);
        }
        let rows = sums
            .into_iter()
            .map(|(name, (members, lag, out))| [name, members.to_string(), lag.to_string(), rate(out)]);
        table(["GROUP", "MEMBERS", "LAG", "OUT/S"], rows)
    })
}

pub async fn lag(target: Target) -> anyhow::Result<()> {
    let ask = async |broker: &mut Remote| {
        broker
            .read_unless::<Vec<TopicProgress>>(response::NO_GROUP, request::PROGRESS, &target.fields())
            .await
    };
    target.scope.find_pintles().await?.on_each(ask).await.report(&target.missing(), |brokers| {
        let topics =
            brokers.iter().flat_map(|(broker, topics)| topics.iter().map(move |topic| (broker, topic)));
        let rows = topics.flat_map(|(broker, TopicProgress { topic, queues, .. })| {
            queues.iter().map(move |it| {
                [
                    topic.clone(),
                    format!("{broker}/{}", it.queue),
                    it.consumed.to_string(),
                    it.offsets.end.to_string(),
                    it.offsets.end.saturating_sub(it.consumed).to_string(),
                    it.waiting_since.map(times::since).unwrap_or_default(),
                    it.reader.clone().unwrap_or_default(),
                ]
            })
        });
        table(["TOPIC", "QUEUE", "CONSUMED", "END", "LAG", "OLDEST WAITS", "READER"], rows)
    })
}

pub async fn show(target: Target) -> anyhow::Result<()> {
    let report = async |broker: &mut Remote| target.report_from(broker).await;
    target.scope.find_pintles().await?.on_each(report).await.report(&target.missing(), describe)
}

fn describe(reports: Vec<(String, GroupReport)>) -> String {
    // Members may share a client id, and each is a member on every broker.
    let mut members = Vec::new();
    let (mut lag, mut expired, mut dead, mut warnings) = (BTreeMap::<_, u64>::new(), 0, 0, Vec::new());
    for (broker, report) in &reports {
        let unseen: Vec<_> = report.members.iter().filter(|member| !members.contains(member)).collect();
        members.extend(unseen);
        report.lag.iter().for_each(|(topic, count)| *lag.entry(topic).or_default() += count);
        (expired, dead) = (expired + report.expired_unread, dead + report.dead_letters.clone().count());
        let place = if reports.len() > 1 { format!(" from {broker}") } else { String::new() };
        warnings.extend(report.warnings.iter().map(|warning| format!("warning{place}: {}", plain(warning))));
    }
    let rows = members.iter().flat_map(|(member, filters)| {
        filters.iter().map(move |(topic, filter)| [member, topic, filter].map(String::clone))
    });
    let mut lines = vec![if members.is_empty() {
        "no member is online".into()
    } else {
        table(["MEMBER", "TOPIC", "FILTER"], rows)
    }];
    lines.extend(lag.iter().map(|(topic, count)| format!("lag in {topic}: {count} messages")));
    lines.extend((expired > 0).then(|| format!("expired before the group read them: {expired} messages")));
    let limits = reports.iter().filter_map(|(broker, report)| Some((broker, report.rate_limit?)));
    lines.extend(limits.map(|(broker, limit)| format!("limit on {broker}: {limit} messages a second")));
    lines.extend((dead > 0).then(|| format!("dead letters: {dead}")));
    [lines, warnings].concat().join("\n")
}
