//! How much one core has on its way to the disk: as much as the disk takes in a fraction of a second.

use std::cell::Cell;
use std::time::Duration;

use event_listener::Event;

use super::{Broker, Reason, Refusal};
use crate::runtime::Host;

/// Clients give up after 3 s, and make three attempts in that time.
pub const MAX_SEND_WAIT: Duration = Duration::from_secs(1);
const TARGET_WAIT: Duration = Duration::from_millis(400);
const MIN_IN_FLIGHT: usize = 256 << 10;
const FIRST_IN_FLIGHT: usize = 4 << 20;
/// More in flight than this would only wait longer for the disk.
const MAX_IN_FLIGHT: usize = 32 << 20;

/// One send at a time is timed.
#[derive(Clone, Copy)]
pub struct Probe {
    slot: u32,
    taken_at: Duration,
    /// With its own.
    bytes_ahead: usize,
}

pub struct Admission {
    bytes: Cell<usize>,
    limit: Cell<usize>,
    max: usize,
    probe: Cell<Option<Probe>>,
    relieved: Event,
}

impl Admission {
    pub fn new(memory: usize) -> Self {
        let max = memory.clamp(MIN_IN_FLIGHT, MAX_IN_FLIGHT);
        let limit = Cell::new(max.min(FIRST_IN_FLIGHT));
        Self { bytes: Cell::new(0), limit, max, probe: Cell::new(None), relieved: Event::new() }
    }

    #[inline]
    pub fn take(&self, slot: u32, size: usize, host: &dyn Host) {
        self.bytes.update(|bytes| bytes + size);
        if self.probe.get().is_none() {
            self.probe.set(Some(Probe { slot, taken_at: host.uptime(), bytes_ahead: self.bytes.get() }));
        }
    }

    #[inline]
    pub fn give_back(&self, slot: u32, size: usize, host: &dyn Host) {
        let before = self.bytes.replace(self.bytes.get() - size);
        if let Some(probe) = self.end_probe(slot) {
            let (wait, limit) =
                ((host.uptime() - probe.taken_at).max(Duration::from_micros(1)), self.limit.get());
            let in_target = (probe.bytes_ahead as f64 * TARGET_WAIT.div_duration_f64(wait)) as usize;
            // A quick send with little ahead of it shows no limit.
            let limit = if wait > TARGET_WAIT { in_target } else { in_target.clamp(limit, 2 * limit) };
            self.limit.set(limit.clamp(MIN_IN_FLIGHT, self.max));
            self.relieved.notify(usize::MAX);
        } else if (before - size..before).contains(&self.limit.get()) {
            self.relieved.notify(usize::MAX);
        }
    }

    /// Also for a send that waits for something other than the disk.
    #[inline]
    pub(super) fn end_probe(&self, slot: u32) -> Option<Probe> {
        self.probe.get().filter(|probe| probe.slot == slot).inspect(|_| self.probe.set(None))
    }
}

impl Broker {
    fn wait_so_far(&self) -> Duration {
        self.admission.probe.get().map_or(Duration::ZERO, |probe| self.host.uptime() - probe.taken_at)
    }

    /// While there is none, an edge should leave sends unread.
    pub fn has_room_to_send(&self) -> bool {
        self.admission.bytes.get() <= self.admission.limit.get() && self.wait_so_far() <= TARGET_WAIT
    }

    /// Says whether there was room by the uptime `deadline`. It does not wait for a disk that has stalled.
    pub async fn room_to_send(&self, deadline: Duration) -> bool {
        if !self.has_room_to_send() && self.wait_so_far() < MAX_SEND_WAIT {
            let relieved = async {
                while !self.has_room_to_send() {
                    self.admission.relieved.listen().await;
                }
            };
            futures_lite::future::or(relieved, self.host.sleep(deadline.saturating_sub(self.host.uptime())))
                .await;
        }
        self.has_room_to_send()
    }

    /// For a send that has waited for as long as it may.
    pub fn require_room_to_send(&self) -> Result<(), Refusal> {
        let late = if self.config.is_replica { "the disk or a replica" } else { "the disk" };
        let remark =
            || format!("{late} is over a second behind, so the message was not stored; send more slowly");
        if self.has_room_to_send() { Ok(()) } else { Err(Reason::Unavailable.because(remark())) }
    }
}
