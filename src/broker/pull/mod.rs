//! Reading a queue from an offset, waiting if there is nothing yet.

mod backlog;
mod readers;
mod shelf;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
pub use readers::Readers;
use readers::{Admission, Visit};
pub use shelf::Shelves;

use super::catalog::{Group, Place, names};
use super::ledger::{Change, Seat};
use super::members::{Link, Roster};
use super::scan::{Room, Wants};
use super::shard::Shard;
use super::{Broker, Filter, Permission, Reason, Refusal};
use crate::store;

pub const MAX_ROOM: Room = Room { messages: 1024, bytes: 1 << 20 };
pub const MAX_WAIT: Duration = Duration::from_secs(60);
/// A pull that another member stands in the way of looks again this often.
const RECHECK: Duration = Duration::from_secs(1);

/// Where a pull's filter comes from.
#[derive(Clone)]
pub enum Selection {
    Given(Arc<Filter>),
    /// The member's last heartbeat, which must be at least this new.
    Subscribed {
        version: i64,
    },
}

#[derive(Clone)]
pub struct Pull<'a> {
    pub link: Link,
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: u32,
    /// `None` for one that is below zero, and so out of any range.
    pub offset: Option<u64>,
    /// The group's progress, which rides along.
    pub commit: Option<u64>,
    pub max_messages: usize,
    pub max_bytes: usize,
    pub selection: Selection,
    pub wait: Duration,
}

impl Pull<'_> {
    fn room(&self) -> Room {
        Room {
            messages: self.max_messages.clamp(1, MAX_ROOM.messages),
            bytes: self.max_bytes.min(MAX_ROOM.bytes),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Found,
    NothingNew,
    /// Messages were passed over, and the filter wanted none.
    NoMatch,
    /// The offset is out of range, or the group has been moved.
    Moved,
}

pub struct Pulled {
    pub status: Status,
    /// Where the next pull should start.
    pub next: u64,
    pub bounds: Range<u64>,
    /// Messages in RocketMQ's layout, end to end.
    pub records: Vec<u8>,
    /// The next pull will read from the disk, and a follower could serve it.
    pub is_backlog: bool,
}

/// One attempt, as the queue's shard gets it.
struct Read {
    link: Link,
    seat: Seat,
    offset: Option<u64>,
    commit: Option<u64>,
    room: Room,
    wants: Wants,
    is_ordered: bool,
    /// For a member that shares the queues.
    visit: Option<Visit>,
    is_broadcast: bool,
    suits_follower: bool,
}

struct Attempt {
    pulled: Pulled,
    set_aside: Vec<u8>,
    /// Something other than a new message must happen before the pull can get on.
    is_held_up: bool,
}

impl Broker {
    /// Each read first waits for a `turn`, by which the caller bounds the replies that it must hold.
    pub async fn pull<Turn>(
        self: &Rc<Self>,
        mut pull: Pull<'_>,
        turn: impl AsyncFn() -> Result<Turn, Refusal>,
    ) -> Result<Pulled, Refusal> {
        pull.wait = pull.wait.min(MAX_WAIT);
        let (from, deadline) = (pull.offset, self.host.uptime() + pull.wait);
        let mut has_waited = false;
        self.topic(pull.topic)?;
        let id = self.ensure_group(pull.group).await?.id;
        loop {
            pull.max_messages = self.pace_delivery(id, pull.max_messages).await?;
            let held = turn().await?;
            let group = self.group(pull.group)?;
            let (shard, read) = self.plan_read(&pull, &group)?;
            let (seat, follows_rewinds, begun) = (read.seat, !read.is_broadcast, self.host.uptime());
            let Attempt { mut pulled, set_aside, is_held_up } =
                self.on_shard(shard, async |_, shard| shard.read(read).await).await?;
            if !set_aside.is_empty() {
                // It must be safe elsewhere before the reader is told to move past it.
                Box::pin(self.set_aside(&group, set_aside)).await?;
            }
            drop(held);
            self.note_delivery(seat.queue.topic, seat.group, &pulled.records, begun);

            if pulled.status == Status::NothingNew && Some(pulled.next) > from {
                pulled.status = Status::NoMatch;
            }
            // Arrivals that the filter does not want are no reason to end a wait.
            let waits =
                pulled.status == Status::NothingNew || (pulled.status == Status::NoMatch && has_waited);
            let left = deadline.saturating_sub(self.host.uptime());
            if !waits
                || left.is_zero()
                || !self.is_in_office()
                || (pulled.next < pulled.bounds.end && !is_held_up)
            {
                return Ok(pulled);
            }
            (pull.offset, pull.commit, has_waited) = (Some(pulled.next), None, true);
            if is_held_up {
                self.host.sleep(left.min(RECHECK)).await;
                continue;
            }
            self.on_shard(shard, async move |broker, shard| {
                let is_rewound = follows_rewinds && shard.rewound_to(seat).is_some();
                if shard.store.bounds(seat.queue).end <= pulled.next && !is_rewound && broker.is_in_office() {
                    shard.store.watch(seat.queue).or(shard.host.sleep(left)).await;
                }
            })
            .await;
        }
    }

    fn plan_read(&self, pull: &Pull<'_>, group: &Group) -> Result<(store::ShardId, Read), Refusal> {
        let (topic, roster) = (self.topic(pull.topic)?, self.roster(pull.group));
        topic.require(Permission::READ)?;
        let Place { shard, key } = topic.place(pull.queue, topic.settings.read_queues)?;
        let member = roster.member(pull.link);
        let is_broadcast = member.is_some_and(|member| member.is_broadcast);
        group.require_consuming(is_broadcast)?;

        let own = self.selected_filter(pull, group, &roster)?;
        let is_retry = names::group_of_retry(pull.topic) == Some(pull.group);
        let sharer = member.filter(|member| !is_broadcast && member.subscriptions.contains_key(pull.topic));
        let wants = match sharer {
            Some(reader) if is_retry => Wants::Retries { reader: reader.clone(), roster: roster.clone() },
            Some(reader) if reader.subscriptions[pull.topic].version == 0 => Wants::alone(own),
            None if member.is_some() || !self.is_regrouping(group) => Wants::alone(own),
            _ => self.wants(group, &roster, pull.topic, own),
        };
        let (room, suits_follower) =
            (pull.room(), self.config.is_replica && !is_retry && roster.is_of_one_mind(pull.topic));
        let visit = sharer.map(|_| Visit { roster: roster.clone(), is_retry, wait: pull.wait });
        let (seat, is_ordered) = (Seat { group: group.id, queue: key }, group.settings.is_ordered);
        let Pull { link, offset, commit, .. } = *pull;
        Ok((
            shard,
            Read { link, seat, offset, commit, room, wants, is_ordered, visit, is_broadcast, suits_follower },
        ))
    }

    fn selected_filter(
        &self,
        pull: &Pull<'_>,
        group: &Group,
        roster: &Roster,
    ) -> Result<Arc<Filter>, Refusal> {
        let version = match &pull.selection {
            Selection::Given(filter) => return Ok(filter.clone()),
            Selection::Subscribed { version } => *version,
        };
        if let Some(known) = roster.member(pull.link).and_then(|member| member.subscriptions.get(pull.topic))
        {
            let stale = || Reason::StaleSubscription.because("the last heartbeat had an older subscription");
            return if known.version < version { Err(stale()) } else { Ok(known.filter.clone()) };
        }
        // A client that has reconnected may not send its next heartbeat for 30 s. If its group had only one
        // filter before the restart, that must be its filter too.
        let may_be_returning = self.is_regrouping(group) && roster.member(pull.link).is_none();
        let remembered = may_be_returning.then(|| self.sole_filter(group, pull.topic)).flatten();
        remembered
            .ok_or_else(|| Reason::NoSubscription.because("no heartbeat has named this group and topic"))
    }
}

impl Shard {
    fn rewound_to(&self, seat: Seat) -> Option<u64> {
        self.store.ledger().cursors.get(&seat).filter(|cursor| cursor.is_rewound).map(|cursor| cursor.next)
    }

    async fn read(&self, read: Read) -> store::Result<Attempt> {
        let Read { link, seat, offset, room, ref wants, .. } = read;
        let without_messages = |status, next, is_held_up| {
            let pulled = Pulled {
                status,
                next,
                bounds: self.store.bounds(seat.queue),
                records: Vec::new(),
                is_backlog: false,
            };
            Ok(Attempt { pulled, set_aside: Vec::new(), is_held_up })
        };
        let Some(offset) = offset else {
            return without_messages(Status::Moved, self.store.bounds(seat.queue).start, false);
        };
        match read.visit.map_or(Admission::Granted, |visit| self.admit(seat, link, offset, &visit)) {
            Admission::Granted => {}
            Admission::Occupied => return without_messages(Status::NothingNew, offset, true),
            Admission::Behind(stored) => return without_messages(Status::Moved, stored, false),
        }
        match self.rewound_to(seat).filter(|_| !read.is_broadcast) {
            Some(target) if target != offset => return without_messages(Status::Moved, target, false),
            Some(_) => self.store.change(Change::Resume(seat)),
            // The pull itself deals with an offset that is out of range.
            None => drop(read.commit.map(|commit| self.gather(link, seat, commit))),
        }
        if let Wants::Retries { reader, .. } = wants {
            Box::pin(self.unshelve(seat, reader, wants)).await?;
        }

        let bounds = self.store.bounds(seat.queue);
        match offset.clamp(bounds.start, bounds.end) {
            // The reader may come from a newer master.
            nearest if nearest < offset && self.refuses_sends.get().is_some() => {
                return without_messages(Status::NothingNew, offset, true);
            }
            nearest if nearest != offset => return without_messages(Status::Moved, nearest, false),
            _ if offset == bounds.end => return without_messages(Status::NothingNew, offset, false),
            _ => {}
        }
        let is_ordered =
            !matches!(wants, Wants::Retries { .. }) && (read.is_ordered || self.is_read_in_order(seat));
        let scanned = self.scan(seat.queue, offset..bounds.end, room, wants, is_ordered).await?;
        let status = match scanned.next {
            _ if !scanned.taken.is_empty() => Status::Found,
            next if next > offset => Status::NoMatch,
            _ => Status::NothingNew,
        };
        let pulled = Pulled {
            status,
            next: scanned.next,
            bounds: self.store.bounds(seat.queue),
            records: scanned.taken,
            is_backlog: read.suits_follower && self.store.is_cold(seat.queue, scanned.next).await?,
        };
        Ok(Attempt { pulled, set_aside: scanned.set_aside, is_held_up: scanned.is_held_up })
    }
}
