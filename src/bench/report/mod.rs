//! The outcome of a run. Serialized, it is the output of `--json`.

mod hgrm;
mod html;
mod text;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Serialize, Serializer};

use super::books::{Books, Refusals};
use super::ledger::{Evidence, Faults};
use super::meter::Meter;
use super::plan::{Extent, Plan, Reading, Sending};
use super::schedule::Nanos;
use crate::remoting::client::Master;
use crate::runtime::{Host, Machine, Millis};

const QUANTILES: [(&str, f64); 6] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("p99.99", 0.9999), ("max", 1.0)];

#[derive(Serialize)]
pub struct Report {
    workload: String,
    broker: SocketAddr,
    /// Absent for an idle run.
    send: Option<Flow>,
    /// Scheduled or committed messages that the queues grew by, from when the first was due or sent.
    visible: Option<Flow>,
    /// Whether the latency of a delivery is its lateness.
    #[serde(skip)]
    is_scheduled: bool,
    /// Absent without consumers, and then delivery was not checked.
    delivery: Option<Flow>,
    /// The part of the delivery that a filter left out.
    passed_over: u64,
    /// Its messages are queries.
    query: Option<Flow>,
    /// Clients drop these, so they are no fault.
    false_hits: u64,
    /// Its messages are the pulls of an idle run that came back, and its latency is their wait.
    wait: Option<Flow>,
    faults: Faults,
    /// By reply code.
    refusals: BTreeMap<i32, Refusals>,
    stored_out_of_order: u64,
    unsent: u64,
    scheduled_too_late: u64,
    check_backs: u64,
}

/// Sends, deliveries or answers.
#[derive(Serialize)]
struct Flow {
    messages_with_warm_up: u64,
    messages: u64,
    /// By the wall clock, so that other measurements can be laid beside this one.
    started_at_ms: Millis,
    seconds: f64,
    messages_per_second: f64,
    bytes_per_second: f64,
    /// Absent for a drain, where it would only tell how long the backlog took to build.
    latency_us: Option<Latency>,
}

struct Latency(Histogram<u64>);

impl Report {
    pub(super) fn new(plan: &Plan, broker: &Master, books: Vec<Books>) -> Self {
        let consumed = plan.checks_delivery();
        let evidence = match (consumed, plan.watches_queues()) {
            (true, _) => Evidence::Deliveries,
            (false, true) => Evidence::Length,
            (false, false) => Evidence::Acknowledgements,
        };
        let ledgers = || books.iter().flat_map(|books| &books.queues).map(|queue| &queue.ledger);
        let mut faults: Faults = ledgers().map(|ledger| ledger.verdict(evidence)).sum();
        if plan.reading == Reading::Pop {
            // Pops in flight together promise no order.
            faults.reordered = 0;
        }
        let stored_out_of_order = ledgers().map(|ledger| ledger.stored_out_of_order()).sum();
        let sum = |count: fn(&Books) -> u64| books.iter().map(count).sum();
        let (unsent, passed_over, false_hits) =
            (sum(|of| of.unsent), sum(|of| of.passed_over), sum(|of| of.false_hits));
        let (scheduled_too_late, check_backs) = (sum(|of| of.scheduled_too_late), sum(|of| of.check_backs));
        let mut refusals = BTreeMap::new();
        for (&code, more) in books.iter().flat_map(|books| &books.refusals) {
            refusals.entry(code).or_insert_with(|| Refusals { requests: 0, ..more.clone() }).requests +=
                more.requests;
        }
        let (sends, appearances, deliveries, answers): (_, _, _, Vec<_>) =
            books.into_iter().map(|of| (of.sends, of.appearances, of.deliveries, of.answers)).collect();
        let is_drain = matches!(plan.extent, Extent::Drain(_));
        let (query, wait) = match plan.extent {
            Extent::Query(..) => (Some(Flow::new(answers, plan.size, true)), None),
            Extent::Idle(_) => (None, Some(Flow::new(answers, 0, true))),
            Extent::Timed(_) | Extent::Count(_) | Extent::Drain(_) => (None, None),
        };
        Self {
            workload: plan.to_string(),
            broker: broker.address,
            send: wait.is_none().then(|| Flow::new(sends, plan.size, true)),
            visible: plan.watches_queues().then(|| Flow::new(appearances, plan.size, false)),
            is_scheduled: matches!(plan.sending, Sending::Scheduled(_)),
            delivery: consumed.then(|| Flow::new(deliveries, plan.size, !is_drain)),
            passed_over,
            query,
            false_hits,
            wait,
            faults,
            refusals,
            stored_out_of_order,
            unsent,
            scheduled_too_late,
            check_backs,
        }
    }

    /// Whether the broker took messages, and did nothing wrong with them.
    pub fn passed(&self) -> bool {
        self.send.as_ref().is_none_or(|send| send.messages_with_warm_up > 0) && !self.faults.any()
    }

    /// The latencies that were measured, by name.
    fn latencies(&self) -> impl Iterator<Item = (&'static str, &Latency)> {
        let flows = [
            ("send", &self.send),
            (if self.is_scheduled { "lateness" } else { "end-to-end" }, &self.delivery),
            ("query", &self.query),
            ("wait", &self.wait),
        ];
        flows.into_iter().filter_map(|(name, flow)| Some((name, flow.as_ref()?.latency_us.as_ref()?)))
    }
}

impl Flow {
    fn new(meters: Vec<Meter>, size: usize, with_latency: bool) -> Self {
        let Meter { total, period, latency } = meters.into_iter().reduce(Meter::merge).unwrap_or_default();
        let (messages, seconds) =
            (latency.len(), Duration::from_nanos(period.end - period.start).as_secs_f64());
        let messages_per_second = if messages == 0 { 0.0 } else { messages as f64 / seconds };
        let since_start = Machine.uptime().saturating_sub(Duration::from_nanos(period.start));
        Self {
            messages_with_warm_up: total,
            messages,
            started_at_ms: Machine.now().saturating_sub(since_start.as_millis() as Millis),
            seconds,
            messages_per_second,
            bytes_per_second: messages_per_second * size as f64,
            latency_us: (with_latency && messages > 0).then_some(Latency(latency)),
        }
    }
}

impl Latency {
    fn at(&self, quantile: f64) -> Nanos {
        self.0.value_at_quantile(quantile)
    }
}

impl Serialize for Latency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(QUANTILES.map(|(name, quantile)| (name, self.at(quantile) as f64 / 1e3)))
    }
}
