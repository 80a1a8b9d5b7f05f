//! The timing of a drive that does one thing at a time, in the order asked.

use std::ops::Range;
use std::time::Duration;

use pintle::runtime::BLOCK;

#[derive(Clone, Default)]
pub struct Drive {
    pub bytes_per_second: f64,
    pub flush_time: Duration,
    pub seek_time: Duration,
    /// Whether the broker is told so.
    pub is_known_to_seek: bool,
    pub busy_until: Duration,
    /// The file and byte under its head.
    pub head: (usize, usize),
    pub last_flush_starts: Option<Duration>,
}

impl Drive {
    pub fn new(bytes_per_second: f64, flush_time: Duration, seek_time: Duration) -> Self {
        Self { bytes_per_second, flush_time, seek_time, ..Self::default() }
    }

    /// Returns when it is done.
    pub fn write(&mut self, now: Duration, file: usize, place: Range<usize>) -> Duration {
        let (last_file, last_end) = std::mem::replace(&mut self.head, (file, place.end));
        let seeks = last_file != file || last_end.abs_diff(place.start) > BLOCK;
        let time = self.seek_time * seeks.into()
            + Duration::from_secs_f64(place.len() as f64 / self.bytes_per_second);
        self.busy_until = self.busy_until.max(now) + time;
        self.busy_until
    }

    /// As in Linux, all who ask before a flush has started share it.
    pub fn flush(&mut self, now: Duration) -> Duration {
        let start = self.last_flush_starts.filter(|&start| start >= now).unwrap_or(self.busy_until.max(now));
        (self.last_flush_starts, self.busy_until) =
            (Some(start), self.busy_until.max(start + self.flush_time));
        start + self.flush_time
    }
}
