//! Throughput and latency.

use std::ops::Range;

use hdrhistogram::Histogram;

use super::schedule::Nanos;

const LONGEST: Nanos = 3600 * 1_000_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;

#[derive(Debug)]
pub struct Meter {
    /// Counts the warm-up too.
    pub total: u64,
    /// Events before the start are warm-up. The end moves on with the last event.
    pub period: Range<Nanos>,
    /// One value for each message in the period.
    pub latency: Histogram<u64>,
}

impl Default for Meter {
    fn default() -> Self {
        let latency = Histogram::new_with_max(LONGEST, SIGNIFICANT_DIGITS).expect("the bounds are valid");
        Self { total: 0, period: 0..0, latency }
    }
}

impl Meter {
    #[inline]
    pub fn record(&mut self, now: Nanos, due: Nanos, messages: u32) {
        self.total += u64::from(messages);
        if now >= self.period.start {
            self.period.end = self.period.end.max(now);
            self.latency.saturating_record_n(now.saturating_sub(due), messages.into());
        }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.total += other.total;
        self.period = self.period.start.min(other.period.start)..self.period.end.max(other.period.end);
        self.latency += other.latency;
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_out_the_warm_up_and_waits_for_stragglers() {
        let mut meter = Meter { period: 100..200, ..Meter::default() };
        meter.record(99, 0, 1);
        meter.record(150, 140, 2);
        meter.record(250, 190, 1);
        assert_eq!((meter.total, meter.period), (4, 100..250));
        assert_eq!((meter.latency.len(), meter.latency.min(), meter.latency.max()), (3, 10, 60));
    }
}
