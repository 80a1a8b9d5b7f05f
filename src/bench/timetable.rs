//! When each scheduled message is to be delivered. It follows from the stamp, so nothing is remembered.

use std::time::{Duration, SystemTime};

use super::payload::{Stamp, mix};
use super::role::clock;
use super::schedule::{Nanos, nanos};
use crate::runtime::Millis;

const NANOS_PER_MILLI: Nanos = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Due {
    /// Counted from when the send was due.
    After(Duration),
    At(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timer {
    pub due: Due,
    /// Each message is due later by a random part of this.
    pub spread: Duration,
}

#[derive(Clone, Copy)]
pub struct Timetable {
    timer: Timer,
    /// The wall clock when the run's clock showed zero.
    epoch: Nanos,
}

impl Timetable {
    pub fn new(timer: Timer) -> Self {
        // In this order, a pause between the two readings cannot make a delivery look early.
        let (now, wall) = (clock(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self { timer, epoch: nanos(wall).saturating_sub(now) }
    }

    /// What the broker is told.
    #[inline]
    pub fn wall_time(&self, stamp: Stamp) -> Millis {
        let chance = mix(mix(stamp.sequence) ^ u64::from(stamp.queue));
        self.unspread(stamp.due) + chance.checked_rem(self.timer.spread.as_millis() as u64).unwrap_or(0)
    }

    /// The same moment on the run's clock.
    #[inline]
    pub fn time(&self, stamp: Stamp) -> Nanos {
        self.on_clock(self.wall_time(stamp))
    }

    /// No message that is sent from `start` on is due before this.
    pub fn earliest(&self, start: Nanos) -> Nanos {
        self.on_clock(self.unspread(start))
    }

    fn unspread(&self, sent_at: Nanos) -> Millis {
        match self.timer.due {
            Due::After(delay) => (self.epoch + sent_at + nanos(delay)).div_ceil(NANOS_PER_MILLI),
            Due::At(time) => time,
        }
    }

    fn on_clock(&self, wall_time: Millis) -> Nanos {
        (wall_time * NANOS_PER_MILLI).saturating_sub(self.epoch)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Of messages sent at 7.5 ms by the wall clock.
    fn wall_times(due: Due, spread_millis: u64) -> Vec<Millis> {
        let timer = Timer { due, spread: Duration::from_millis(spread_millis) };
        let stamps = Stamp { due: 500_000, ..Stamp::default() }.batch(100);
        let times = stamps.map(|stamp| Timetable { timer, epoch: 7_000_000 }.wall_time(stamp));
        times.collect::<BTreeSet<_>>().into_iter().collect()
    }

    #[test]
    fn a_delay_is_never_cut_short_and_a_spread_is_filled() {
        assert_eq!(wall_times(Due::After(Duration::from_millis(10)), 0), [18]);
        assert_eq!(wall_times(Due::After(Duration::from_millis(10)), 3), [18, 19, 20]);
        assert_eq!(wall_times(Due::At(50), 0), [50]);
    }
}
