//! Ids for messages that arrive without one, laid out as the Java client's are: it reads the time back.

use std::io::Write;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::runtime::{Host, Millis};

pub struct UniqueKeys {
    /// Ten bytes that stand for this core in this run.
    origin: (u64, u16),
    month: std::ops::Range<Millis>,
    counter: u16,
}

impl UniqueKeys {
    pub fn new(host: &dyn Host) -> Self {
        Self { origin: (host.random(), host.random() as u16), month: 0..0, counter: 0 }
    }

    pub fn next(&mut self, now: Millis) -> [u8; 32] {
        if !self.month.contains(&now) {
            self.month = local_month(now).unwrap_or(now..now + 1);
        }
        self.counter = self.counter.wrapping_add(1);
        let (mut key, (high, low), into_month) = ([0; 32], self.origin, now - self.month.start);
        write!(&mut key[..], "{high:016X}{low:04X}{into_month:08X}{:04X}", self.counter)
            .expect("it is 32 digits");
        key
    }
}

fn local_month(now: Millis) -> Option<std::ops::Range<Millis>> {
    let now = Timestamp::from_millisecond(now as i64).ok()?.to_zoned_datetime(TimeZone::system());
    let start = now.first_of_month().ok()?.start_of_day().ok()?;
    let end = now.last_of_month().ok()?.tomorrow().ok()?.start_of_day().ok()?;
    Some(start.timestamp().as_millisecond().try_into().ok()?..end.timestamp().as_millisecond() as Millis)
}
