//! The report as the terminal shows it.

use std::fmt::{self, Display, Formatter};
use std::iter::once;
use std::time::Duration;

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;

use super::{Latency, QUANTILES, Report};
use crate::bench::ledger::Faults;
use crate::bench::schedule::Nanos;

const BAR_WIDTH: f64 = 24.0;

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "Broker {}: {}\n\n{}\n", self.broker, self.workload, self.throughput())?;
        if self.latencies().next().is_some() {
            writeln!(out, "{}\n\n{}\n", self.percentiles(), self.histograms())?;
        }
        self.notes().chain(once(self.verdict())).try_for_each(|line| writeln!(out, "{line}"))
    }
}

impl Report {
    fn throughput(&self) -> String {
        let delivered = if self.passed_over > 0 { "filtered" } else { "delivered" };
        let flows = [
            ("sent", &self.send),
            (if self.is_scheduled { "fired" } else { "committed" }, &self.visible),
            (delivered, &self.delivery),
            ("queried", &self.query),
            ("pulls renewed", &self.wait),
        ];
        let rows =
            flows.into_iter().filter_map(|(name, flow)| Some((name, flow.as_ref()?))).map(|(name, flow)| {
                vec![
                    name.to_owned(),
                    HumanCount(flow.messages_per_second.round() as u64).to_string(),
                    ByteSize(flow.bytes_per_second as u64).to_string(),
                    HumanCount(flow.messages).to_string(),
                    format!("{:.2}", flow.seconds),
                ]
            });
        table(["Throughput", "messages/s", "bytes/s", "messages", "seconds"], rows)
    }

    fn percentiles(&self) -> String {
        let rows = self.latencies().map(|(name, latency)| {
            once(name.to_owned()).chain(QUANTILES.map(|(_, quantile)| time(latency.at(quantile)))).collect()
        });
        table(once("Latency").chain(QUANTILES.map(|(name, _)| name)), rows)
    }

    /// Side by side, with one row for each step of 1, 2, 5, 10 and so on.
    fn histograms(&self) -> String {
        let fastest = self.latencies().map(|(_, latency)| latency.0.min()).min().unwrap_or_default();
        let slowest = self.latencies().map(|(_, latency)| latency.0.max()).max().unwrap_or_default();
        let steps = (3..14).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let buckets = once(0).chain(steps.clone()).zip(steps);
        let rows = buckets.filter(|&(low, high)| fastest < high && low <= slowest).map(|(low, high)| {
            let bars = self
                .latencies()
                .map(|(_, latency)| bar(latency.share_below(high) - latency.share_below(low)));
            once(format!("< {:?}", Duration::from_nanos(high))).chain(bars).collect()
        });
        table(once("Histogram").chain(self.latencies().map(|(name, _)| name)), rows)
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let refusals = self.refusals.iter().map(|(code, refusals)| {
            (refusals.requests, format!("requests were refused with code {code}: {}", refusals.first_remark))
        });
        let others = [
            (self.passed_over, "messages were passed over by the filter, and count towards its rate."),
            (self.scheduled_too_late, "messages were due before their sends were acknowledged."),
            (self.check_backs, "check-backs were answered with a commit."),
            (self.false_hits, "messages came back from a query for another key."),
            (
                self.unsent,
                "sends were due but never went out: the rate was too high, and latency is understated.",
            ),
            (
                self.stored_out_of_order,
                "or more sends were stored ahead of an earlier one of their connection.",
            ),
        ];
        let notes = refusals.chain(others.map(|(count, note)| (count, note.to_owned())));
        notes.filter(|&(count, _)| count > 0).map(|(count, note)| format!("{} {note}", HumanCount(count)))
    }

    fn verdict(&self) -> String {
        let Faults {
            lost,
            duplicated,
            reordered,
            damaged,
            unwanted,
            early,
            reused_offsets,
            mismatched_queues,
        } = self.faults;
        let faults = [
            (lost, "lost"),
            (duplicated, "duplicated"),
            (reordered, "reordered"),
            (damaged, "damaged"),
            (unwanted, "delivered against the filter"),
            (early, "early"),
            (reused_offsets, "acknowledged with an offset already in use"),
            (mismatched_queues, "queues delivered at other offsets than they acknowledged"),
        ];
        let found = faults.iter().filter(|(count, _)| *count > 0);
        let found: Vec<_> = found.map(|(count, fault)| format!("{} {fault}", HumanCount(*count))).collect();
        match (&self.delivery, &self.query) {
            _ if self.faults.any() => format!("FAILED: {}.", found.join(", ")),
            _ if !self.passed() => "FAILED: the broker took no message.".into(),
            _ if self.wait.is_some() => "Nothing was sent, and a pull was kept on each queue.".into(),
            (Some(delivery), _) => format!(
                "All {} messages were delivered: none lost, duplicated or damaged.",
                HumanCount(delivery.messages_with_warm_up - self.passed_over)
            ),
            (_, Some(query)) => {
                format!(
                    "All {} queries found their message, once and intact.",
                    HumanCount(query.messages_with_warm_up)
                )
            }
            _ if self.visible.is_some() => {
                "Each queue grew by as many messages as were committed. No consumer checked them.".into()
            }
            (None, None) => "Delivery was not checked, as there were no consumers.".into(),
        }
    }
}

impl Latency {
    fn share_below(&self, limit: Nanos) -> f64 {
        limit.checked_sub(1).map_or(0.0, |highest| self.0.quantile_below(highest))
    }
}

/// The first column is names, and the others are figures.
fn table<'a>(header: impl IntoIterator<Item = &'a str>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.into_iter().collect::<Vec<_>>()).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

/// With three significant digits.
fn time(nanos: Nanos) -> String {
    let decimals = 2 - nanos.max(1).ilog10() as usize % 3;
    format!("{:.decimals$?}", Duration::from_nanos(nanos))
}

fn bar(share: f64) -> String {
    let (blocks, width) = ((share * BAR_WIDTH).round() as usize, BAR_WIDTH as usize);
    match share {
        ..=0.0 => String::new(),
        _ if blocks == 0 => format!("{:width$} {:6.2}%", "▏", share * 100.0),
        _ => format!("{:width$} {:6.2}%", "█".repeat(blocks), share * 100.0),
    }
}
