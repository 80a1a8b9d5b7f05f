//! A page that plots latency by percentile, and needs nothing but itself.

use std::ops::Range;
use std::time::Duration;

use html_escape::encode_text;

use super::Report;

/// The plot's edges within the picture of `page.html`.
const ACROSS: Range<f64> = 70.0..860.0;
const UP: Range<f64> = 400.0..40.0;
/// Each is ten times as rare as the one before.
const PERCENTILES: [&str; 6] = ["0%", "90%", "99%", "99.9%", "99.99%", "99.999%"];
const POINTS_PER_PERCENTILE: usize = 40;

impl Report {
    pub fn html(&self) -> String {
        format!(
            include_str!("page.html"),
            workload = encode_text(&self.workload),
            plot = self.plot(),
            text = encode_text(&self.to_string())
        )
    }

    /// Both axes are logarithmic.
    fn plot(&self) -> String {
        let power_of = |nanos: u64| nanos.max(1).ilog10();
        let lowest = self.latencies().map(|(_, latency)| power_of(latency.0.min())).min().unwrap_or(3);
        let highest = self.latencies().map(|(_, latency)| power_of(latency.0.max())).max().unwrap_or(3) + 1;
        let last = PERCENTILES.len() - 1;
        let x = |nines: f64| along(ACROSS, nines / last as f64);
        let y = |nanos: u64| {
            along(UP, ((nanos.max(1) as f64).log10() - f64::from(lowest)) / f64::from(highest - lowest))
        };

        let mut shapes = Vec::new();
        for (nines, label) in PERCENTILES.iter().enumerate() {
            let (x, Range { start: bottom, end: top }) = (x(nines as f64), UP);
            shapes.push(format!(r#"<path class="grid" d="M{x},{top}V{bottom}"/>"#));
            shapes.push(format!(r#"<text x="{x}" y="{bottom}" dy="22" text-anchor="middle">{label}</text>"#));
        }
        for nanos in (lowest..=highest).map(|power| 10u64.pow(power)) {
            let (y, label, Range { start: left, end: right }) =
                (y(nanos), Duration::from_nanos(nanos), ACROSS);
            shapes.push(format!(r#"<path class="grid" d="M{left},{y}H{right}"/>"#));
            shapes.push(format!(
                r#"<text x="{left}" y="{y}" dx="-8" dy="5" text-anchor="end">{label:?}</text>"#
            ));
        }
        for (place, (name, latency)) in self.latencies().enumerate() {
            let steps =
                (0..=last * POINTS_PER_PERCENTILE).map(|step| step as f64 / POINTS_PER_PERCENTILE as f64);
            let point = |nines| format!("{},{} ", x(nines), y(latency.at(1.0 - 0.1f64.powf(nines))));
            let (points, legend) = (steps.map(point).collect::<String>(), x(place as f64 / 2.0));
            shapes.push(format!(r#"<polyline class="{name}" points="{points}"/>"#));
            shapes.push(format!(r#"<text class="{name}" x="{legend}" y="24">━ {name}</text>"#));
        }
        shapes.join("\n")
    }
}

fn along(edges: Range<f64>, share: f64) -> f64 {
    ((edges.start + share * (edges.end - edges.start)) * 10.0).round() / 10.0
}
