//! `pintle status`

use bytesize::ByteSize;

use super::output::{Verdict, rate};
use super::{Remote, Scope, plain, table, times};
use crate::broker::Overview;
use crate::remoting::codec::codes::request;
use crate::runtime::Percentiles;

pub async fn run(scope: Scope) -> anyhow::Result<()> {
    let ask = async |broker: &mut Remote| broker.read::<Overview>(request::OVERVIEW).await.map(Some);
    let outcome = scope.find_pintles().await?.on_each(ask).await;
    let is_well = outcome.done.iter().all(|(_, overview)| overview.alerts.is_empty());
    outcome.report("there is no broker", describe)?;
    if is_well { Ok(()) } else { Err(Verdict::Alert.into()) }
}

fn describe(brokers: Vec<(String, Overview)>) -> String {
    let latency = |Percentiles { count, p50, p99, .. }| match count {
        0 => "none yet".into(),
        _ => format!("p50 {:.2} ms, p99 {:.2} ms", p50 as f64 / 1000.0, p99 as f64 / 1000.0),
    };
    let describe = |(name, it): (String, Overview)| {
        let [received, delivered] = [it.received, it.delivered].map(|traffic| {
            let (now, bytes) =
                (rate(traffic.messages.minute.per_second), ByteSize(traffic.bytes.minute.per_second as u64));
            format!("{now} a second ({bytes}/s), {} in all", traffic.messages.total)
        });
        let disk = format!("{} free of {}", ByteSize(it.disk_free_bytes), ByteSize(it.disk_bytes));
        let oldest =
            it.earliest_stored_at.map(|time| format!(", since {}", times::show(time))).unwrap_or_default();
        let rows = [
            ("version", it.version),
            ("up", format!("{} on {} cores", times::since(it.started_at), it.cores)),
            ("topics", it.topics.to_string()),
            ("groups", it.groups.to_string()),
            ("received", received),
            ("delivered", delivered),
            ("sends", latency(it.send_micros)),
            ("flushes", latency(it.flush_micros)),
            ("pulls", latency(it.pull_micros)),
            ("stored", format!("{}{oldest}", ByteSize(it.stored_bytes))),
            ("disk", disk),
            ("pending timers", it.pending_timers.to_string()),
            ("open transactions", it.open_transactions.to_string()),
        ];
        let alerts = it.alerts.iter().map(|alert| format!("\nalert: {name}: {}", plain(alert)));
        table(["BROKER", &name], rows.map(|(label, value)| [label.into(), value]))
            + &alerts.collect::<String>()
    };
    brokers.into_iter().map(describe).collect::<Vec<_>>().join("\n\n")
}
