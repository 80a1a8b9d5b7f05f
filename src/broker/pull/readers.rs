//! Who is reading each queue.
//!
//! Members that differ in their topics, or share a client id, cannot be told how to divide the queues, and
//! each takes more than its share. The broker then lets one of them at a time have each queue.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::broker::ledger::Seat;
use crate::broker::members::{Link, Roster};
use crate::broker::shard::Shard;

/// How long a reader keeps its queue after its pull could have ended.
const GRACE: Duration = Duration::from_secs(5);

/// A pull by a member that shares the queues.
pub struct Visit {
    pub roster: Arc<Roster>,
    pub is_retry: bool,
    pub wait: Duration,
}

pub enum Admission {
    Granted,
    Occupied,
    /// Another member has read on to this offset meanwhile.
    Behind(u64),
}

struct Reader {
    link: Link,
    active_until: Duration,
    /// Members that were kept out, whose offsets are therefore stale.
    sidelined: Vec<Link>,
}

#[derive(Default)]
pub struct Readers(RefCell<HashMap<Seat, Reader>>);

impl Readers {
    pub fn reader(&self, seat: Seat, now: Duration) -> Option<Link> {
        self.0.borrow().get(&seat).filter(|reader| reader.active_until > now).map(|reader| reader.link)
    }

    pub fn is_sidelined(&self, seat: Seat, link: Link) -> bool {
        self.0.borrow().get(&seat).is_some_and(|reader| reader.sidelined.contains(&link))
    }

    pub fn retain(&self, keep: impl Fn(&Seat) -> bool) {
        self.0.borrow_mut().retain(|seat, _| keep(seat));
    }
}

impl Shard {
    pub(super) fn admit(&self, seat: Seat, link: Link, offset: u64, visit: &Visit) -> Admission {
        let (mut readers, now) = (self.readers.0.borrow_mut(), self.host.uptime());
        let reader = readers.entry(seat).or_insert(Reader { link, active_until: now, sidelined: Vec::new() });
        if reader.link != link {
            let stored = self.stored_offset(seat);
            let is_contested = visit.roster.is_split && visit.roster.member(reader.link).is_some();
            // An idle retry queue goes round, since each member may be owed messages that only it wants.
            let is_given_up = visit.is_retry && stored.unwrap_or(0) >= self.store.bounds(seat.queue).end;
            let was_sidelined = reader.sidelined.contains(&link);
            reader.sidelined.retain(|&other| other != link && visit.roster.member(other).is_some());

            if is_contested && reader.active_until > now && !is_given_up {
                reader.sidelined.push(link);
                return Admission::Occupied;
            } else if let Some(stored) = stored.filter(|&stored| was_sidelined && stored > offset) {
                return Admission::Behind(stored);
            }
            reader.sidelined.extend(is_contested.then_some(reader.link));
        }
        (reader.link, reader.active_until) = (link, now + visit.wait + GRACE);
        Admission::Granted
    }
}
