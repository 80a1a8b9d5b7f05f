//! Taking a shard's log from another node: from the master, or as a new master from those that have more.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;

use super::charter::{Epoch, NodeId};
use super::muster::PATIENCE;
use super::node::{Copy, Node, Purpose, REDIAL};
use super::shipping::{BEAT, Never, Piece, Want};
use super::wire::{self, Wire};
use crate::store::{Course, Error, Outline, Position};

/// Twice this much may be waiting for the disk, and then the master is left unread.
const STRIDE: usize = 4 << 20;
const BYTES_BETWEEN_PAUSES: usize = 256 << 10;
/// How long a new master waits to hear what another replica has.
const COMPARISON: Duration = Duration::from_millis(400);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(30);

/// What a new master has learnt of another replica's log.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum Comparison {
    /// It has committed records that this node cannot come by.
    Lost,
    Unknown,
    /// This node now has all that it has committed.
    Covered,
}

impl Node {
    pub(super) async fn follow_forever(self: &Rc<Self>, copy: &Copy) {
        let mut complained = (0, Duration::ZERO);
        loop {
            let (epoch, master) =
                self.until(|| self.master_to_follow().filter(|_| copy.convoy.borrow().is_none())).await;
            let intake = copy.intake.lock().await;
            let fault = match self.during((self.name(), epoch), self.follow(copy, master, epoch)).await {
                None => continue,
                Some(Ok(Course::Cut(end))) => return self.cut_back(copy, end).await,
                Some(Ok(Course::Seed)) => return self.seed(copy).await,
                Some(Ok(_)) => {
                    self.sleep(PATIENCE).await;
                    "this node has acknowledged records that the master lacks; it keeps them, and rejoins only with \
                     an empty --data-dir"
                        .into()
                }
                Some(Err(error)) => {
                    if error.kind() == io::ErrorKind::ConnectionRefused
                        && copy.vacant_epoch.replace(epoch) != epoch
                    {
                        crate::runtime::mailbox::run_on(&**self, 0, |node| node.desk.bell.ring());
                    }
                    error.to_string()
                }
            };
            drop(intake);
            if complained.0 != epoch || self.now() > complained.1 + COMPLAINT_INTERVAL {
                tracing::warn!("shard {} cannot follow {}: {fault}", copy.id, self.address_of(master));
                complained = (epoch, self.now());
            }
            self.during((self.name(), epoch), self.sleep(REDIAL)).await;
        }
    }

    pub(super) fn master_to_follow(&self) -> Option<(Epoch, NodeId)> {
        self.team()
            .and_then(|team| Some((team.epoch, team.master()?)))
            .filter(|&(_, master)| master != self.id)
    }

    pub(super) async fn ask_outline(
        &self,
        copy: &Copy,
        source: NodeId,
        of_master: bool,
    ) -> io::Result<(Wire, Outline)> {
        let mut wire = self.call(source, Purpose::Log(copy.id, self.epoch())).await?;
        let outline: Option<_> = self.within(PATIENCE, wire.ask(&Want::Outline { of_master })).await??;
        Ok((
            wire,
            outline.ok_or_else(|| io::Error::new(io::ErrorKind::ConnectionRefused, "it does not lead"))?,
        ))
    }

    /// Returns what must be done first, if the log cannot simply go on.
    async fn follow(&self, copy: &Copy, master: NodeId, epoch: Epoch) -> io::Result<Course> {
        let (store, (mut wire, outline)) = (&copy.store, self.ask_outline(copy, master, true).await?);
        copy.master_heard_at.set(Some(self.now()));
        copy.vacant_epoch.set(epoch - 1);
        match store.outline().course_to(&outline) {
            Course::Follow => wire::send(&wire.socket, &Want::AllAfter(store.head())).await?,
            other => return Ok(other),
        }
        let socket = wire.socket.clone();
        let confirm = async || {
            let extent = store.extent();
            copy.is_proven.update(|is_proven| is_proven || extent.written >= outline.end());
            if copy.master_heard_at.get().is_some_and(|heard_at| self.now() > heard_at + PATIENCE) {
                return Err(io::Error::other("it has gone silent"));
            }
            wire::send(&socket, &Want::Reached(extent)).await
        };
        let confirm_forever = async {
            let mut beat = self.sleep(BEAT);
            loop {
                let known = store.extent();
                confirm().await?;
                self.beating(&mut beat, store.grown_beyond(known), &confirm).await?;
            }
        };
        let take_forever = async {
            self.take(copy, &mut wire, Position(u64::MAX), &copy.master_heard_at).await?;
            unreachable!("no log is that long")
        };
        let Err(error): Never = take_forever.or(confirm_forever).await;
        copy.master_heard_at.update(|heard_at| heard_at.or(Some(self.now())));
        Err(error)
    }

    /// Appends pieces until the log reaches `end`.
    async fn take(
        &self,
        copy: &Copy,
        wire: &mut Wire,
        end: Position,
        heard_at: &Cell<Option<Duration>>,
    ) -> io::Result<()> {
        let (store, mut intake, mut taken, mut last_stride) = (&copy.store, None, 0, Position(0));
        while store.head() < end {
            let (Piece { segment, agreed }, bytes) = wire.next().await?;
            heard_at.set(Some(self.now()));
            intake = segment.map(|header| store.intake(header)).or(intake);
            let received =
                intake.as_mut().map_or(Ok(()), |intake| self.broker.receive(copy.id, intake, bytes));
            let before = taken;
            taken += bytes.len();
            match received {
                Ok(()) => store.set_others(agreed),
                Err(error @ Error::Unsound(position)) => {
                    wire::send(&wire.socket, &Want::Unsound(position.segment())).await?;
                    return Err(io::Error::other(error));
                }
                // The record is in the log by now, and has not been applied.
                Err(error) => self.outside.quit(error.to_string()).await,
            }
            if taken / STRIDE > before / STRIDE {
                heard_at.set(None);
                store.written(std::mem::replace(&mut last_stride, store.head())).await;
                heard_at.set(Some(self.now()));
            }
            if taken / BYTES_BETWEEN_PAUSES > before / BYTES_BETWEEN_PAUSES {
                self.broker.host.pause().await;
            }
        }
        Ok(())
    }

    /// Takes what `other` has beyond this node's log. So a replica that is running need never cut its own.
    pub(super) async fn gather(&self, copy: &Copy, other: NodeId) -> Comparison {
        let Ok(Ok((mut wire, theirs))) = self.within(COMPARISON, self.ask_outline(copy, other, false)).await
        else {
            return Comparison::Unknown;
        };
        let _intake = copy.intake.lock().await;
        let own = copy.store.outline();
        match (own.course_to(&theirs), theirs.course_to(&own)) {
            (Course::Follow, _) if theirs.end() > own.end() => {
                let heard_at = Cell::new(Some(self.now()));
                let take = async {
                    wire::send(&wire.socket, &Want::Bytes(copy.store.head()..theirs.end())).await?;
                    self.take(copy, &mut wire, theirs.end(), &heard_at).await
                };
                let watch = async {
                    while heard_at.get().is_none_or(|heard_at| self.now() < heard_at + COMPARISON) {
                        self.sleep(COMPARISON / 4).await;
                    }
                    Err(io::ErrorKind::TimedOut.into())
                };
                if take.or(watch).await.is_ok() { Comparison::Covered } else { Comparison::Unknown }
            }
            (Course::Seed, _) | (_, Course::Conflict) => Comparison::Lost,
            (Course::Cut(None), _) if theirs.safe > own.end() => Comparison::Lost,
            _ => Comparison::Covered,
        }
    }
}
