//! A whole broker at a glance.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::broker::{Broker, Meter, Traffic};
use crate::runtime::{Millis, Percentiles, Timings, process};

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub version: String,
    pub started_at: Millis,
    pub cores: usize,
    pub topics: usize,
    pub groups: usize,
    pub received: Traffic,
    pub delivered: Traffic,
    pub send_micros: Percentiles,
    pub flush_micros: Percentiles,
    pub pull_micros: Percentiles,
    pub stored_bytes: u64,
    /// Of the disk that is fullest.
    pub disk_bytes: u64,
    pub disk_free_bytes: u64,
    pub earliest_stored_at: Option<Millis>,
    pub pending_timers: usize,
    pub open_transactions: usize,
    /// What needs an operator.
    pub alerts: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Latencies {
    pub send: Timings,
    pub flush: Timings,
    pub pull: Timings,
}

impl Broker {
    /// Returns once every core has answered.
    pub async fn call_roll(self: &Rc<Self>) {
        self.on_every_core(async |_| ()).await;
    }

    /// Of each core, since the start.
    pub async fn busy_times(self: &Rc<Self>) -> Vec<Duration> {
        self.on_every_core(async |_| process::busy_time()).await
    }

    pub async fn latencies(self: &Rc<Self>) -> Latencies {
        let gather = async |broker: &Rc<Self>| {
            let mut flush = Timings::default();
            broker.own_shards().for_each(|shard| flush.merge(&shard.store.flush_times()));
            Latencies {
                send: broker.meters.sends.borrow().clone(),
                flush,
                pull: broker.meters.pulls.borrow().clone(),
            }
        };
        let mut all = Latencies::default();
        for Latencies { send, flush, pull } in self.on_every_core(gather).await {
            all.send.merge(&send);
            all.flush.merge(&flush);
            all.pull.merge(&pull);
        }
        all
    }

    pub async fn overview(self: &Rc<Self>) -> Overview {
        let Latencies { send, flush, pull } = self.latencies().await;
        let readings = self.readings(Some(vec![Meter::AllReceived, Meter::AllDelivered])).await;
        let (topics, groups) = self.catalog.borrow().sizes();
        let mut overview = Overview {
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.meters.started_at,
            cores: self.outbox.cores(),
            topics,
            groups,
            received: readings.of(Meter::AllReceived),
            delivered: readings.of(Meter::AllDelivered),
            send_micros: send.percentiles(),
            flush_micros: flush.percentiles(),
            pull_micros: pull.percentiles(),
            stored_bytes: 0,
            disk_bytes: 0,
            disk_free_bytes: 0,
            earliest_stored_at: None,
            pending_timers: 0,
            open_transactions: 0,
            alerts: BTreeSet::new(),
        };
        let (mut disks, mut exhausted) = (BTreeMap::new(), 0);
        for id in self.shard_ids() {
            let (stock, transactions, unanswered, refusal) = self
                .on_shard(id, async |_, shard| {
                    let open = &shard.store.ledger().transactions;
                    let unanswered = open.values().filter(|it| it.is_exhausted()).count();
                    (shard.store.stock(), open.len(), unanswered, shard.reason_to_refuse())
                })
                .await;
            disks.insert(self.layout.homes[&id], stock.disk);
            overview.stored_bytes += stock.bytes;
            overview.earliest_stored_at = overview.earliest_stored_at.into_iter().chain(stock.earliest).min();
            overview.pending_timers += stock.timers;
            overview.open_transactions += transactions;
            overview.alerts.extend(refusal.map(|remark| format!("sends are refused: {remark}")));
            exhausted += unanswered;
        }
        if let Some(disk) =
            disks.values().min_by_key(|disk| u128::from(disk.free) * 1000 / u128::from(disk.total.max(1)))
        {
            (overview.disk_bytes, overview.disk_free_bytes) = (disk.total, disk.free);
        }
        let undecided =
            || format!("open transactions that no producer will be asked about again: {exhausted}");
        overview.alerts.extend((exhausted > 0).then(undecided));
        overview
    }
}
