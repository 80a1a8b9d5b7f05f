//! Giving a shard's log to another node, byte for byte: to a follower, a new master, or one that mends its own.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::FutureExt;
use serde::{Deserialize, Serialize};

use super::charter::{Epoch, NodeId};
use super::muster::{Convoy, PATIENCE};
use super::node::{Copy, Node};
use super::wire::{self, Wire};
use crate::runtime::LocalFuture;
use crate::runtime::mailbox;
use crate::runtime::net::Socket;
use crate::store::{Extent, Next, Outline, Position, SegmentHeader, SegmentId, ShardId};

/// Each end of a stream says something at least this often.
pub const BEAT: Duration = Duration::from_millis(250);
const MAX_PIECE: usize = 1 << 20;
/// A log that has had a write waiting for this long fails its whole node.
const STALL: Duration = Duration::from_secs(5);

/// What the caller says.
#[derive(Serialize, Deserialize)]
pub enum Want {
    /// Answered with one, unless the caller asks for the master and this node will not be it.
    Outline {
        of_master: bool,
    },
    /// Answered with pieces.
    Bytes(Range<Position>),
    /// Answered with pieces for as long as the epoch lasts.
    AllAfter(Position),
    Reached(Extent),
    /// What came of this segment failed its checksum.
    Unsound(SegmentId),
}

/// Its payload goes on in the log.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    /// If the payload is of another segment than the last.
    pub segment: Option<SegmentHeader>,
    pub agreed: Extent,
}

impl Copy {
    pub fn is_stalled(&self, now: Duration) -> bool {
        let written = self.store.extent().written;
        if written == self.store.head() || written != self.last_progress.get().0 {
            self.last_progress.set((written, now));
        }
        now > self.last_progress.get().1 + STALL
    }

    /// Changes the convoy, if this node leads, and commits what that allows.
    pub fn revise_convoy<T>(&self, revise: impl FnOnce(&mut Convoy) -> T) -> Option<T> {
        let mut convoy = self.convoy.borrow_mut();
        let (_, convoy) = convoy.as_mut()?;
        let result = revise(convoy);
        self.store.set_others(convoy.others());
        Some(result)
    }

    pub fn leads_in(&self, epoch: Epoch) -> bool {
        self.convoy.borrow().as_ref().is_some_and(|(led, _)| *led == epoch)
    }
}

impl Node {
    pub(super) async fn serve_log(
        self: &Rc<Self>,
        shard: ShardId,
        (caller, epoch): (NodeId, Epoch),
        mut wire: Wire,
    ) -> io::Result<()> {
        // From then on this node takes nothing from an older master.
        self.catch_up_with(epoch).await?;
        let copy =
            self.copies.get(&shard).filter(|_| self.team().is_some()).ok_or(io::ErrorKind::NotFound)?;
        loop {
            match self.within(4 * PATIENCE, wire.next()).await??.0 {
                Want::Outline { of_master } => {
                    let is_known = || {
                        (!of_master || copy.leads_in(epoch) || self.spent_epoch.get() >= epoch).then_some(())
                    };
                    self.within(PATIENCE, self.until(is_known)).await?;
                    let serves = !of_master || (copy.leads_in(epoch) && !copy.is_stalled(self.now()));
                    wire::send(&wire.socket, &serves.then(|| copy.store.outline()) as &Option<Outline>)
                        .await?;
                }
                Want::Bytes(bytes) => self.ship(copy, &wire.socket, bytes).await?,
                Want::AllAfter(end) if copy.leads_in(epoch) => {
                    return self.lead(copy, (caller, epoch), end, wire).await;
                }
                Want::Unsound(segment) => copy.store.suspect(segment),
                Want::AllAfter(_) | Want::Reached(_) => return Ok(()),
            }
        }
    }

    async fn lead(
        self: &Rc<Self>,
        copy: &Copy,
        (caller, epoch): (NodeId, Epoch),
        end: Position,
        mut wire: Wire,
    ) -> io::Result<()> {
        let join = |convoy: &mut Convoy| convoy.join(caller, copy.store.extent().written, self.now());
        let (follower, socket) = ((caller, copy.revise_convoy(join).expect("it leads")), wire.socket.clone());
        let heard_at = std::cell::Cell::new(self.now());
        let listen = async {
            loop {
                match wire.next().await?.0 {
                    Want::Reached(extent) => {
                        heard_at.set(self.now());
                        let confirm = |convoy: &mut Convoy| convoy.confirm(follower, extent, heard_at.get());
                        if copy.revise_convoy(confirm) != Some(true) {
                            return Ok(());
                        }
                    }
                    Want::Unsound(segment) => copy.store.suspect(segment),
                    _ => return Ok(()),
                }
            }
        };
        let end_of_term = self.until(|| (!copy.leads_in(epoch)).then_some(Ok(())));
        let watch = async {
            while self.now() < heard_at.get() + 4 * PATIENCE && !copy.is_stalled(self.now()) {
                self.sleep(BEAT).await;
            }
            Ok(())
        };
        let outcome =
            end_of_term.or(listen).or(self.ship(copy, &socket, end..Position(u64::MAX))).or(watch).await;
        if copy.leads_in(epoch) {
            copy.revise_convoy(|convoy| convoy.leave(follower));
            mailbox::run_on(&**self, 0, |node| node.desk.bell.ring());
        }
        outcome
    }

    /// A commit goes out as its write to this node's own disk begins.
    async fn ship(
        &self,
        copy: &Copy,
        socket: &Rc<dyn Socket>,
        Range { start: mut sent, end }: Range<Position>,
    ) -> io::Result<()> {
        let (store, mut beat, mut last_segment) = (&copy.store, self.sleep(BEAT), None);
        while sent < end {
            let Next::Bytes(header, mut bytes) = store.after(sent, MAX_PIECE).map_err(io::Error::other)?
            else {
                let say_nothing =
                    async || wire::send(socket, &Piece { segment: None, agreed: store.agreed() }).await;
                self.beating(&mut beat, store.submitted_beyond(sent), say_nothing).await?;
                continue;
            };
            bytes.end = bytes.end.min(end).max(bytes.start);
            let segment = (last_segment.replace(header) != Some(header)).then_some(header);
            let len = bytes.end.offset() - bytes.start.offset();
            let head = wire::head(&Piece { segment, agreed: store.agreed() }, len);
            sent = bytes.end;
            let unsent = match store.with_recent(&bytes, |payload| send_at_once(socket, &head, payload)) {
                Some(unsent) => unsent?,
                None => [head, store.read_old(bytes).await.map_err(io::Error::other)?].concat(),
            };
            socket.write_all(&unsent).await?;
            if len > MAX_PIECE / 4 {
                self.broker.host.pause().await;
            }
        }
        Ok(())
    }

    /// Waits for `work`, and calls `on_beat` each time the `beat` runs out meanwhile.
    pub(super) async fn beating(
        &self,
        beat: &mut LocalFuture<'static, ()>,
        work: impl Future<Output = ()>,
        on_beat: impl AsyncFn() -> io::Result<()>,
    ) -> io::Result<()> {
        let mut work = pin!(work);
        loop {
            let is_done = async {
                work.as_mut().await;
                true
            };
            let is_due = async {
                beat.as_mut().await;
                false
            };
            if is_done.or(is_due).await {
                return Ok(());
            }
            *beat = self.sleep(BEAT);
            on_beat().await?;
        }
    }
}

/// Returns a copy of what the socket did not take, since the log's memory may be reused before it does.
fn send_at_once(socket: &Rc<dyn Socket>, head: &[u8], payload: &[u8]) -> io::Result<Vec<u8>> {
    let slices = [IoSlice::new(head), IoSlice::new(payload)];
    let slices = &slices[..1 + usize::from(!payload.is_empty())];
    let taken = match socket.poll_write_vectored(&mut Context::from_waker(Waker::noop()), slices) {
        Poll::Ready(taken) => taken?,
        Poll::Pending => 0,
    };
    Ok([&head[taken.min(head.len())..], &payload[taken.saturating_sub(head.len())..]].concat())
}

pub type Never = io::Result<Infallible>;
