//! A count, with enough of its past to give rates.

use derive_more::{Add, Sum};
use serde::{Deserialize, Serialize};

use crate::runtime::Millis;

const SLOTS: Millis = 6;
const SECOND: Millis = 1000;
/// Of one slot: for a minute, an hour, a day, and calendar days in UTC.
const WIDTHS: [Millis; 4] = [10 * SECOND, 600 * SECOND, 4 * 3600 * SECOND, 24 * 3600 * SECOND];

#[derive(Default)]
pub struct Series {
    total: u64,
    /// A ring for each width.
    slots: [[u64; SLOTS as usize]; WIDTHS.len()],
    latest: Millis,
}

/// It reaches back five to six sixths of the time that it is named after.
#[derive(Clone, Copy, Debug, Default, PartialEq, Add, Sum, Serialize, Deserialize)]
pub struct Window {
    pub count: u64,
    pub per_second: f64,
}

/// Counted since the broker's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Add, Sum, Serialize, Deserialize)]
pub struct Flow {
    pub total: u64,
    pub minute: Window,
    pub hour: Window,
    pub day: Window,
    pub today: u64,
    pub yesterday: u64,
}

impl Series {
    pub fn add(&mut self, count: u64, now: Millis) {
        let now = now.max(self.latest);
        for (ring, width) in self.slots.iter_mut().zip(WIDTHS) {
            let begun = (self.latest / width + 1..=now / width).take(ring.len());
            begun.for_each(|slot| ring[(slot % SLOTS) as usize] = 0);
            ring[(now / width % SLOTS) as usize] += count;
        }
        (self.total, self.latest) = (self.total + count, now);
    }

    pub fn flow(&mut self, started_at: Millis, now: Millis) -> Flow {
        self.add(0, now);
        let now = self.latest;
        let [minute, hour, day] = std::array::from_fn(|ring| {
            let (count, width) = (self.slots[ring].iter().sum(), WIDTHS[ring]);
            let covered = ((SLOTS - 1) * width + now % width).min(now.saturating_sub(started_at)).max(SECOND);
            Window { count, per_second: count as f64 * SECOND as f64 / covered as f64 }
        });
        let [today, yesterday] =
            [0, SLOTS - 1].map(|step| self.slots[3][((now / WIDTHS[3] + step) % SLOTS) as usize]);
        Flow { total: self.total, minute, hour, day, today, yesterday }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Millis = WIDTHS[3];

    #[test]
    fn a_steady_rate_reads_the_same_in_every_window_however_young() {
        let (mut series, start) = (Series::default(), 20_000 * DAY + 12_345);
        for second in 1..=2 * DAY / SECOND {
            let now = start + second * SECOND;
            series.add(7, now);
            let Flow { minute, hour, day, total, .. } = series.flow(start, now);
            assert!([minute, hour, day].iter().all(|it| (it.per_second - 7.0).abs() < 0.15), "at {second} s");
            assert_eq!(total, 7 * second);
        }
    }

    #[test]
    fn counts_leave_each_window_in_turn_and_survive_a_clock_that_steps_back() {
        let (mut series, start) = (Series::default(), 20_000 * DAY);
        series.add(3, start + SECOND);
        series.add(2, start - DAY);
        let mut after = |seconds| {
            let flow = series.flow(start, start + seconds * SECOND);
            [flow.minute.count, flow.hour.count, flow.day.count, flow.today, flow.yesterday, flow.total]
        };
        assert_eq!(after(59), [5, 5, 5, 5, 0, 5]);
        assert_eq!(after(60), [0, 5, 5, 5, 0, 5]);
        assert_eq!(after(3600), [0, 0, 5, 5, 0, 5]);
        assert_eq!(after(86_400), [0, 0, 0, 0, 5, 5]);
        assert_eq!(after(7 * 86_400), [0, 0, 0, 0, 0, 5]);
    }
}
