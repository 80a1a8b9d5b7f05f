//! Percentile distributions in the text format that HdrHistogram's plotting tools read.

use super::{Latency, Report};

const STEPS_PER_HALVING: u32 = 5;
const NANOS_PER_MILLI: f64 = 1e6;

impl Report {
    /// A file name and its text for each latency, in milliseconds.
    pub fn hgrm_files(&self) -> impl Iterator<Item = (String, String)> {
        self.latencies().map(|(name, latency)| (format!("{name}.hgrm"), distribution(latency)))
    }
}

fn distribution(Latency(histogram): &Latency) -> String {
    let mut text =
        format!("{:>12} {:>14} {:>10} {:>14}\n\n", "Value", "Percentile", "TotalCount", "1/(1-Percentile)");
    let mut count = 0;
    for step in histogram.iter_quantiles(STEPS_PER_HALVING) {
        count += step.count_since_last_iteration();
        let (value, quantile) =
            (step.value_iterated_to() as f64 / NANOS_PER_MILLI, step.quantile_iterated_to());
        let rarity = if quantile < 1.0 { format!(" {:14.2}", 1.0 / (1.0 - quantile)) } else { String::new() };
        text += &format!("{value:12.3} {quantile:14.12} {count:10}{rarity}\n");
    }
    let [mean, deviation, max] =
        [histogram.mean(), histogram.stdev(), histogram.max() as f64].map(|nanos| nanos / NANOS_PER_MILLI);
    text += &format!("#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]\n");
    text + &format!("#[Max     = {max:12.3}, Total count    = {count:12}]\n")
}
