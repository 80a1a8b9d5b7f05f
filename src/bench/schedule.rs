//! When each send is due.

use std::time::Duration;

use super::plan::{Extent, Plan};

/// A time on the clock that all cores share.
pub type Nanos = u64;

/// How long past the end of a run its overdue sends may still go out.
const GRACE: Nanos = 1_000_000_000;

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    /// Latency counts from here, so that a stalled broker is charged for the sends that it held back.
    pub due: Nanos,
    pub messages: u32,
}

/// One connection's share of a run. The run's sends are dealt to the connections in turn.
#[derive(Debug)]
pub struct Schedule {
    /// The place in the whole run of this connection's next message.
    next: u64,
    stride: u64,
    total: u64,
    batch: u32,
    spacing: Option<f64>,
    start: Nanos,
    end: Nanos,
}

impl Schedule {
    pub fn new(plan: &Plan, connection: u32, start: Nanos) -> Self {
        let (total, length) = match plan.extent {
            Extent::Timed(timing) => {
                let length = timing.length();
                (
                    plan.rate.map_or(u64::MAX, |rate| (length.as_secs_f64() * rate as f64).ceil() as u64),
                    length,
                )
            }
            Extent::Count(count) | Extent::Drain(count) | Extent::Query(count, _) => (count, Duration::MAX),
            Extent::Idle(_) => (0, Duration::ZERO),
        };
        Self {
            next: u64::from(connection) * u64::from(plan.batch),
            stride: u64::from(plan.connections) * u64::from(plan.batch),
            total,
            batch: plan.batch,
            spacing: plan.rate.map(|rate| 1e9 / rate as f64),
            start,
            end: start.saturating_add(nanos(length)).saturating_add(plan.rate.map_or(0, |_| GRACE)),
        }
    }

    /// When the next send is due, unless there are no more.
    pub fn next_due(&self, now: Nanos) -> Option<Nanos> {
        (self.next < self.total && now < self.end)
            .then(|| self.spacing.map_or(now, |spacing| self.start + (self.next as f64 * spacing) as Nanos))
    }

    /// Takes the next send, if its time has come.
    pub fn take(&mut self, now: Nanos) -> Option<Turn> {
        let due = self.next_due(now).filter(|&due| due <= now)?;
        let messages = (self.total - self.next).min(self.batch.into()) as u32;
        self.next += self.stride;
        Some(Turn { due, messages })
    }

    /// Calls for no send that is due after `end`.
    pub fn cut_short(&mut self, end: Nanos) {
        match self.spacing {
            Some(spacing) => {
                self.total = self.total.min((end.saturating_sub(self.start) as f64 / spacing).ceil() as u64);
                self.end = self.end.min(end + GRACE);
            }
            None => self.end = self.end.min(end),
        }
    }

    /// The sends that a fixed rate called for and that have not been taken.
    pub fn untaken(&self) -> u64 {
        self.spacing.map_or(0, |_| self.total.saturating_sub(self.next).div_ceil(self.stride))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::plan::{Reading, Sending, Timing};

    const SECOND: Nanos = 1_000_000_000;
    const ONE_SECOND: Extent =
        Extent::Timed(Timing { warm_up: Duration::ZERO, duration: Duration::from_secs(1) });

    /// For one of two connections that send batches of ten.
    fn schedule(connection: u32, extent: Extent, rate: Option<u64>) -> Schedule {
        let plan = Plan {
            name_server: ([127, 0, 0, 1], 0).into(),
            passport: Default::default(),
            grpc: None,
            topics: Vec::new(),
            attributes: String::new(),
            queues: 1,
            size: 64,
            batch: 10,
            keys: false,
            sending: Sending::Plain,
            connections: 2,
            window: 1,
            consumers: 0,
            reading: Reading::Pull,
            pull_batch: 32,
            extent,
            rate,
            cpus: vec![0],
            timeout: Duration::ZERO,
        };
        Schedule::new(&plan, connection, 0)
    }

    fn turns(mut schedule: Schedule, now: Nanos) -> Vec<(Nanos, u32)> {
        std::iter::from_fn(|| schedule.take(now)).map(|turn| (turn.due, turn.messages)).collect()
    }

    #[test]
    fn a_count_is_met_exactly() {
        assert_eq!(turns(schedule(0, Extent::Count(43), None), 7), [(7, 10), (7, 10), (7, 3)]);
        assert_eq!(turns(schedule(1, Extent::Count(43), None), 7), [(7, 10), (7, 10)]);
    }

    #[test]
    fn late_sends_keep_the_time_they_were_due() {
        let paced = || schedule(1, ONE_SECOND, Some(40));
        assert_eq!(turns(paced(), SECOND / 5), []);
        assert_eq!(turns(paced(), SECOND), [(SECOND / 4, 10), (3 * SECOND / 4, 10)]);
    }

    #[test]
    fn a_run_that_is_cut_short_still_owes_what_was_due() {
        let mut paced = schedule(1, ONE_SECOND, Some(40));
        paced.cut_short(SECOND / 2);
        assert_eq!(turns(paced, SECOND), [(SECOND / 4, 10)]);
    }

    #[test]
    fn a_timed_run_ends_even_if_it_is_behind() {
        assert_eq!(schedule(0, ONE_SECOND, None).next_due(SECOND), None);
        let behind = schedule(0, ONE_SECOND, Some(1000));
        assert_eq!((behind.next_due(SECOND + GRACE), behind.untaken()), (None, 50));
    }
}
