//! How long something has taken, each time since the start.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

const LONGEST: Duration = Duration::from_secs(100);
const SIGNIFICANT_DIGITS: u8 = 2;

/// In microseconds.
#[derive(Clone, Debug)]
pub struct Timings(Histogram<u64>);

/// In microseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Percentiles {
    pub count: u64,
    pub p50: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

impl Default for Timings {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST.as_micros() as u64, SIGNIFICANT_DIGITS).expect("sound bounds"))
    }
}

impl Timings {
    /// A sample stands for `weight` events.
    #[inline]
    pub fn record(&mut self, time: Duration, weight: u64) {
        self.0.saturating_record_n(time.as_micros() as u64, weight);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("all have the same bounds");
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// How many lie up to each of the ascending `bounds` and beyond the one before, and then how many beyond all.
    pub fn bands(&self, bounds: &[Duration]) -> Vec<u64> {
        let up_to = bounds.iter().map(|bound| self.0.count_between(0, bound.as_micros() as u64));
        up_to
            .chain([self.count()])
            .scan(0, |quicker, count| Some(count - std::mem::replace(quicker, count)))
            .collect()
    }

    pub fn sum(&self) -> Duration {
        Duration::from_micros((self.0.mean() * self.count() as f64) as u64)
    }

    pub fn percentiles(&self) -> Percentiles {
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|quantile| self.0.value_at_quantile(quantile));
        Percentiles { count: self.count(), p50, p99, p999, max: self.0.max() }
    }
}
