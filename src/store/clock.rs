//! A shard's age. It counts only the time that the broker has run, so downtime and a wrong date age nothing.

use serde::{Deserialize, Serialize};

use super::Position;
use crate::runtime::Millis;

/// Ticks are thinned out so that none is further than this share of its age from the next.
const PRECISION: Millis = 32;
const LATEST: Millis = 1 << 53;

/// Oldest first: a running time, and where the log ended then.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Clock(Vec<(Millis, Position)>);

impl Clock {
    pub fn last_tick(&self) -> Millis {
        self.0.last().map_or(0, |&(running, _)| running)
    }

    /// The clock never goes back or overflows, whatever a record says.
    pub fn tick(&mut self, now: Millis, position: Position) {
        let now = now.min(LATEST).max(self.last_tick());
        self.0.push((now, position));
        let is_dense =
            |three: &[(Millis, Position)]| (three[2].0 - three[0].0) * PRECISION < now - three[2].0;
        if let Some(first) = self.0.windows(3).position(is_dense) {
            self.0.remove(first + 1);
        }
    }

    /// All before this position was written by the running time `time`.
    pub fn position_at(&self, time: Millis) -> Position {
        self.0.iter().rfind(|&&(running, _)| running <= time).map_or(Position(0), |&(_, position)| position)
    }

    /// A running time by which all before `position` was written.
    pub fn time_at(&self, position: Position) -> Option<Millis> {
        self.0.iter().find(|&&(_, ticked_at)| position <= ticked_at).map(|&(running, _)| running)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_never_goes_back() {
        let mut clock = Clock::default();
        [5, 9, 1, Millis::MAX, 2].into_iter().for_each(|now| clock.tick(now, Position(0)));
        assert_eq!(clock.last_tick(), LATEST);
    }

    #[test]
    fn it_stays_small_and_errs_only_towards_young() {
        let (mut clock, now) = (Clock::default(), 20_000);
        (1..=now).for_each(|tick| clock.tick(tick, Position(tick)));
        assert!(clock.0.len() < 600, "{}", clock.0.len());
        for age in [0, 1, 50, 700, 19_000] {
            let found = now - clock.position_at(now - age).0;
            assert!((age..=age + age / PRECISION).contains(&found), "{age}: {found}");
            assert!(clock.time_at(Position(now - age)).unwrap() >= now - age);
        }
    }
}
