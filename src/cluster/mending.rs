//! Putting a replica's files right with the help of the others.

use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::charter::{Motion, NodeId, Rejection};
use super::muster::PATIENCE;
use super::node::{Copy, Node, Outside, Purpose, REDIAL};
use super::shipping::{Piece, Want};
use super::wire::{self, Wire};
use crate::broker::{Broker, core_of};
use crate::runtime::Host;
use crate::store::{self, Error, Folder, Layout, Outline, Position, SegmentHeader};

const SCRUB_INTERVAL: Duration = Duration::from_hours(7 * 24);
/// For each core.
const SCRUBBED_PER_SECOND: f64 = 64e6;
/// Lets the shards that need the same find that out too.
const BEFORE_RESTART: Duration = Duration::from_millis(100);

impl Node {
    /// Runs `repair`, which leaves files that the running store knows nothing of, and restarts after the last such.
    async fn restart_after(&self, repair: impl Future<Output = ()>) {
        self.shared.repairs.fetch_add(1, Ordering::SeqCst);
        repair.await;
        self.sleep(BEFORE_RESTART).await;
        if self.shared.repairs.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.outside.restart().await;
        }
        std::future::pending().await
    }

    pub(super) async fn cut_back(&self, copy: &Copy, end: Option<Position>) {
        match end {
            Some(end) => tracing::info!(
                "cutting shard {} back to {end:?}: what follows was never acknowledged",
                copy.id
            ),
            None => tracing::info!("emptying shard {}: the master has nothing in common with it", copy.id),
        }
        self.restart_after(async {
            if let Err(error) = copy.store.cut_back(self.broker.form().identity, end).await {
                self.outside.quit(error.to_string()).await;
            }
        })
        .await;
    }

    /// Copies the master's files to an empty shard, since its log can no longer be replayed from the start.
    pub(super) async fn seed(&self, copy: &Copy) {
        tracing::info!("copying the segments of shard {} from the master", copy.id);
        let mut held = Outline::default();
        self.restart_after(async {
            while let Err(error) = self.copy_missing(copy, &mut held).await {
                tracing::warn!("the copying of shard {} starts again: {error}", copy.id);
                self.sleep(4 * REDIAL).await;
            }
        })
        .await;
    }

    /// On success the files are the master's log as it was at one moment.
    async fn copy_missing(&self, copy: &Copy, held: &mut Outline) -> io::Result<()> {
        let (_, master) = self.until(|| self.master_to_follow()).await;
        let (mut wire, outline) = self.ask_outline(copy, master, true).await?;
        held.segments.retain(|segment| outline.has(segment));
        for &segment in &outline.segments[held.segments.len()..] {
            self.copy_segment(copy, &mut wire, segment).await?;
            held.segments.push(segment);
        }
        let is_kept = |id| outline.segments.binary_search_by_key(&id, |(header, _)| header.id).is_ok();
        copy.store.keep_copies(is_kept).await.map_err(io::Error::other)
    }

    async fn copy_segment(
        &self,
        copy: &Copy,
        wire: &mut Wire,
        (header, end): (SegmentHeader, Position),
    ) -> io::Result<()> {
        let mut file = copy.store.begin_copy(header).await.map_err(io::Error::other)?;
        wire::send(&wire.socket, &Want::Bytes(header.start()..end)).await?;
        while file.end() < end {
            let (_, bytes) = self.within(4 * PATIENCE, wire.next::<Piece>()).await??;
            if let Err(error) = file.add(bytes).await {
                if let Error::Unsound(_) = error {
                    wire::send(&wire.socket, &Want::Unsound(header.id)).await?;
                }
                return Err(io::Error::other(error));
            }
        }
        copy.store.finish_copy(file).await.map_err(io::Error::other)
    }

    /// Reads every closed segment after each start and then weekly, so that damage is found while it is on one disk.
    pub(super) async fn scrub_forever(&self) {
        loop {
            for copy in self.copies.values() {
                let mut outline = copy.store.outline();
                outline.segments.pop_if(|_| outline.is_open);
                for (header, end) in outline.segments.into_iter().rev() {
                    if copy.store.check((header, end)).await.is_err() {
                        copy.store.suspect(header.id);
                    }
                    self.sleep(Duration::from_secs_f64(end.offset() as f64 / SCRUBBED_PER_SECOND)).await;
                }
            }
            self.sleep(SCRUB_INTERVAL).await;
        }
    }

    pub(super) async fn mend_forever(self: &Rc<Self>, copy: &Copy) {
        loop {
            let id = copy.store.next_suspect().await;
            let fault = match copy.store.settled(id).await {
                Some(segment) if self.shared.repairs.load(Ordering::SeqCst) == 0 => {
                    self.mend(copy, segment).await.err()
                }
                _ => None,
            };
            copy.store.clear(id);
            if let Some(fault) = fault {
                tracing::error!("{fault}; no other replica has given a sound copy so far");
                self.spawn({
                    let shard = copy.id;
                    async move |node| {
                        node.sleep(2 * PATIENCE).await;
                        node.copies[&shard].store.suspect(id);
                    }
                });
            }
        }
    }

    async fn mend(&self, copy: &Copy, segment: (SegmentHeader, Position)) -> store::Result<()> {
        let Err(fault) = copy.store.check(segment).await else { return Ok(()) };
        let others: Vec<NodeId> = self.charter().holders(self.name()).map(|(id, _)| id).collect();
        for other in others.into_iter().filter(|&other| other != self.id) {
            if let Ok((mut wire, outline)) = self.ask_outline(copy, other, false).await
                && outline.has(&segment)
                && self.copy_segment(copy, &mut wire, segment).await.is_ok()
            {
                tracing::warn!("{fault}; it has been replaced with the copy of {}", self.address_of(other));
                return copy.store.check(segment).await;
            }
        }
        Err(fault)
    }

    /// For a node whose `core`, of `cores`, cannot open its shards. It leaves the in-sync set, waits until another
    /// node is serving as master, discards what is damaged, and restarts. It returns only if it has the last copy.
    pub async fn recover_from(
        damage: Error,
        (host, outside): (&dyn Host, &dyn Outside),
        (broker, directories): (&str, (&[Folder], &Layout)),
        (core, cores): (usize, usize),
    ) -> Error {
        if !damage.is_damage() || !outside.charter().teams.contains_key(broker) {
            return damage;
        }
        tracing::error!("{damage}; waiting for a master from which to copy it again");
        while let Err(rejection) = outside.propose(Motion::Disqualify(outside.id())).await {
            if rejection != Rejection::NoQuorum {
                return damage;
            }
        }
        while !is_served_by_another(host, outside, broker).await {
            host.sleep(4 * REDIAL).await;
        }
        for &shard in directories.1.homes.keys().filter(|&&shard| core_of(shard, cores) == core) {
            if let Err(error) = Broker::discard_damage(host, directories, shard).await {
                return error;
            }
        }
        outside.restart().await;
        damage
    }
}

async fn is_served_by_another(host: &dyn Host, outside: &dyn Outside, broker: &str) -> bool {
    let ask = async {
        let (epoch, master) =
            outside.charter().master_of(broker).filter(|&(_, master)| master != outside.id())?;
        let mut wire = Wire::new(outside.dial(master, Purpose::Log(0, epoch)).await.ok()?);
        wire.ask::<Option<Outline>>(&Want::Outline { of_master: true }).await.ok()?
    };
    let give_up = async {
        host.sleep(PATIENCE).await;
        None
    };
    futures_lite::future::or(ask, give_up).await.is_some()
}
