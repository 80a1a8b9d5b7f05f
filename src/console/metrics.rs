//! The broker's figures for Prometheus, under RocketMQ's names where it has them.

use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::broker::{Latencies, Overview, ReaderTally, Tallies};
use crate::cluster::Cluster;
use crate::runtime::{Timings, process};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// So many topics have series of their own, and as many pairs of a group and a topic.
const MAX_LABELLED: usize = 1000;
const BOUNDS_IN_MICROS: [u64; 16] = [
    50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 10_000_000,
];

#[derive(Debug)]
struct Snapshot {
    is_master: bool,
    overview: Overview,
    busy_times: Vec<Duration>,
    latencies: Latencies,
    tallies: Tallies,
}

pub async fn gather(cluster: &Cluster) -> String {
    let broker = &cluster.broker;
    let names = [("cluster", &broker.config.cluster_name), ("node_id", &broker.config.broker_name)];
    let mut registry =
        Registry::with_labels(names.into_iter().map(|(label, it)| (label.into(), it.clone().into())));
    registry.register_collector(Box::new(Snapshot {
        is_master: broker.is_in_office(),
        overview: cluster.overview().await,
        busy_times: broker.busy_times().await,
        latencies: broker.latencies().await,
        tallies: broker.tallies(MAX_LABELLED).await,
    }));
    let mut page = String::new();
    text::encode(&mut page, &registry).expect("a string takes any write");
    page
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let Self { overview: it, latencies, tallies, .. } = self;
        for (name, help, value) in [
            ("pintle_master", "Whether this node is its broker's master.", self.is_master.into()),
            ("pintle_alerts", "How many alerts pintle status shows.", it.alerts.len() as u64),
            ("pintle_start_time_seconds", "When the process started.", it.started_at / 1000),
            (
                "process_resident_memory_bytes",
                "The memory in use.",
                process::resident_bytes().unwrap_or(0) as u64,
            ),
            ("pintle_disk_size_bytes", "The size of the fullest disk.", it.disk_bytes),
            ("pintle_disk_free_bytes", "The free space of the fullest disk.", it.disk_free_bytes),
            ("rocketmq_storage_size", "The bytes in the logs and their indexes.", it.stored_bytes),
            ("rocketmq_topic_number", "Topics.", it.topics as u64),
            ("rocketmq_consumer_group_number", "Consumer groups.", it.groups as u64),
            ("rocketmq_timing_messages", "Timers that have yet to fire.", it.pending_timers as u64),
            ("rocketmq_half_messages", "Open transactions.", it.open_transactions as u64),
        ] {
            family(&mut out, (name, help, MetricType::Gauge), [([], value)].into_iter())?;
        }

        let mut busy =
            out.encode_descriptor("pintle_core_busy_seconds", "CPU time.", None, MetricType::Counter)?;
        for (core, time) in self.busy_times.iter().enumerate() {
            busy.encode_family(&[("core", core)])?
                .encode_counter::<NoLabelSet, _, u64>(&time.as_secs_f64(), None)?;
        }

        let topics = || tallies.topics.iter().map(|(topic, traffic)| ([("topic", &**topic)], traffic));
        let messages = topics().map(|(labels, traffic)| (labels, traffic.messages.total));
        family(&mut out, ("rocketmq_messages_in", "Messages received.", MetricType::Counter), messages)?;
        let bytes = topics().map(|(labels, traffic)| (labels, traffic.bytes.total));
        family(&mut out, ("rocketmq_throughput_in", "Their bytes, as stored.", MetricType::Counter), bytes)?;

        let mut by_reader = |name, help, kind, read: fn(&ReaderTally) -> u64| {
            let series = tallies.readers.iter();
            let series = series
                .map(|((group, topic), it)| ([("consumer_group", &**group), ("topic", topic)], read(it)));
            family(&mut out, (name, help, kind), series)
        };
        by_reader("rocketmq_messages_out", "Messages delivered.", MetricType::Counter, |it| {
            it.delivered.messages.total
        })?;
        by_reader("rocketmq_throughput_out", "Their bytes.", MetricType::Counter, |it| {
            it.delivered.bytes.total
        })?;
        if self.is_master {
            by_reader(
                "rocketmq_consumer_lag_messages",
                "Messages not yet consumed.",
                MetricType::Gauge,
                |it| it.lag,
            )?;
            by_reader("rocketmq_consumer_connections", "Members that subscribe.", MetricType::Gauge, |it| {
                it.members
            })?;
        }

        histogram(
            &mut out,
            "pintle_send_seconds",
            "From a send's arrival to its acknowledgement.",
            &latencies.send,
        )?;
        histogram(
            &mut out,
            "pintle_flush_seconds",
            "How long the disk takes to make a commit durable.",
            &latencies.flush,
        )?;
        histogram(
            &mut out,
            "pintle_pull_seconds",
            "Reading the messages of a pull or a pop.",
            &latencies.pull,
        )
    }
}

fn family<'a, const LABELS: usize>(
    out: &mut DescriptorEncoder<'_>,
    (name, help, kind): (&str, &str, MetricType),
    series: impl Iterator<Item = ([(&'a str, &'a str); LABELS], u64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, kind)?;
    for (labels, value) in series {
        match kind {
            _ if LABELS == 0 => family.encode_gauge(&value)?,
            MetricType::Counter => {
                family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)?
            }
            _ => family.encode_family(&labels)?.encode_gauge(&value)?,
        }
    }
    Ok(())
}

fn histogram(out: &mut DescriptorEncoder<'_>, name: &str, help: &str, timings: &Timings) -> fmt::Result {
    let bounds = BOUNDS_IN_MICROS.map(Duration::from_micros);
    let seconds = bounds.iter().map(Duration::as_secs_f64).chain([f64::INFINITY]);
    let buckets = Vec::from_iter(seconds.zip(timings.bands(&bounds)));
    let mut metric = out.encode_descriptor(name, help, None, MetricType::Histogram)?;
    metric.encode_histogram::<NoLabelSet>(timings.sum().as_secs_f64(), timings.count(), &buckets, None)
}
