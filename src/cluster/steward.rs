//! Deciding, on the first core, what this node is to be: it founds its broker, watches the master, and claims
//! the place of one that has failed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::FutureExt;

use super::bulletins::Health;
use super::charter::{Epoch, Kind, Motion, NodeId, Team};
use super::muster::PATIENCE;
use super::node::Node;
use crate::runtime::Bell;
use crate::runtime::mailbox::on_every_core;

const TICK: Duration = Duration::from_millis(100);
/// Claims come this far apart, so that the first usually stands alone.
const STAGGER: Duration = Duration::from_millis(100);
/// A replica that has to compare its log first lets those go ahead that need not.
const HANDICAP: Duration = Duration::from_millis(400);

/// To whom, or to any, and who waits for the outcome.
pub type HandOver = (Option<NodeId>, oneshot::Sender<Result<(), String>>);

/// What the first core keeps.
#[derive(Default)]
pub struct Desk {
    /// Cuts a tick short.
    pub bell: Bell,
    pub hand_over: RefCell<Option<HandOver>>,
    pub hand_over_wanted: Bell,
    /// While this node leads.
    pub health: RefCell<Option<Health>>,
    /// When each node last asked for a bulletin.
    pub seen_at: RefCell<BTreeMap<NodeId, Duration>>,
    /// When clients may last have been told that this node is the master.
    pub left_office_at: Cell<Option<Duration>>,
    pub is_stopping: Cell<bool>,
}

/// What the shards know of the master, and of themselves.
#[derive(Clone, Copy)]
struct Sighting {
    heard_at: Duration,
    is_vacant: bool,
    is_proven: bool,
    is_stalled: bool,
}

impl Node {
    pub(super) async fn tick(&self) {
        self.desk.bell.rung().or(self.sleep(TICK)).await;
    }

    pub(super) async fn steward_forever(self: &Rc<Self>) {
        self.await_founding().await;
        loop {
            let team = self.until(|| self.team()).await;
            if team.master() == Some(self.id) && team.epoch > self.spent_epoch.get() {
                self.serve_term(team.epoch).await;
            } else {
                self.during((self.name(), team.epoch), self.watch_master(team.epoch)).await;
            }
        }
    }

    async fn await_founding(&self) {
        let mut has_complained = false;
        loop {
            let charter = self.charter();
            let holds = charter.holders(self.name()).any(|(id, _)| id == self.id);
            match charter.teams.get(self.name()) {
                Some(team) if holds && team.form != self.broker.form() => {
                    tracing::info!("restarting, to take on the shards of {}", self.name());
                    self.outside.restart().await;
                }
                Some(_) if charter.nodes.contains_key(&self.id) => return,
                None if holds && charter.nodes.len() >= self.shared.peers => {
                    let stocked: Vec<_> =
                        charter.holders(self.name()).filter(|(_, it)| it.stock.is_some()).collect();
                    let replicas = charter.holders(self.name()).filter(|(_, it)| it.kind == Kind::Replica);
                    let founder = stocked.first().copied().or(replicas.min_by_key(|(_, it)| &it.address));
                    if stocked.len() > 1 && !std::mem::replace(&mut has_complained, true) {
                        let (one, other) = (&stocked[0].1.address, &stocked[1].1.address);
                        tracing::error!(
                            "{one} and {other} both have data for {}; empty all --data-dirs but one",
                            self.name()
                        );
                    } else if stocked.len() <= 1 && founder.is_some_and(|(id, _)| id == self.id) {
                        let _ = self.outside.propose(Motion::Found(self.id, self.broker.form())).await;
                    }
                }
                _ => {}
            }
            self.tick().await;
        }
    }

    async fn sight(self: &Rc<Self>, epoch: Epoch) -> Sighting {
        let look = async move |node: &Rc<Self>| {
            let sight = |copy: &super::node::Copy| Sighting {
                heard_at: copy.master_heard_at.get().unwrap_or(node.now()),
                is_vacant: copy.vacant_epoch.get() == epoch,
                is_proven: copy.is_proven.get(),
                is_stalled: copy.is_stalled(node.now()),
            };
            node.copies.values().map(sight).collect::<Vec<_>>()
        };
        let merge = |one: Sighting, other: Sighting| Sighting {
            heard_at: one.heard_at.min(other.heard_at),
            is_vacant: one.is_vacant || other.is_vacant,
            is_proven: one.is_proven && other.is_proven,
            is_stalled: one.is_stalled || other.is_stalled,
        };
        on_every_core(self, look).await.into_iter().flatten().reduce(merge).expect("there are shards")
    }

    pub(super) async fn is_proven(self: &Rc<Self>) -> bool {
        self.sight(0).await.is_proven
    }

    async fn watch_master(self: &Rc<Self>, epoch: Epoch) {
        let (mut watched_since, mut failed_at) = (self.now(), None);
        loop {
            let before = self.now();
            self.tick().await;
            let (sighting, now) = (self.sight(epoch).await, self.now());
            if now > before + 5 * TICK {
                // This node was not listening, so the silence may be its own.
                watched_since = now;
            }
            let Some(team) = self.team() else { continue };
            let has_failed = sighting.is_vacant
                || team.master().is_none_or(|master| master == self.id)
                || now > sighting.heard_at.max(watched_since) + PATIENCE;
            failed_at = failed_at.or(Some(now)).filter(|_| has_failed);

            let rank = team.in_sync.iter().filter(|&&id| Some(id) != team.master() && id < self.id).count();
            let delay = STAGGER * rank as u32 + if sighting.is_proven { Duration::ZERO } else { HANDICAP };
            if failed_at.is_some_and(|failed_at| now >= failed_at + delay)
                && team.in_sync.contains(&self.id)
                && !(sighting.is_stalled || self.desk.is_stopping.get())
                && (sighting.is_proven || self.can_compare(&team).await)
            {
                let claim =
                    Motion::Appoint { master: self.id, version: team.version, drops_old: sighting.is_proven };
                // The charter tells the outcome.
                let _ = self.outside.propose(claim).await;
            }
        }
    }

    /// Whether there is another member to compare logs with, or no other at all.
    async fn can_compare(&self, team: &Team) -> bool {
        let others = team.in_sync.iter().filter(|&&other| other != self.id);
        let asked =
            others.map(|&other| self.within(HANDICAP, self.ask_outline(&self.copies[&0], other, false)));
        let answers = futures_util::future::join_all(asked).await;
        answers.is_empty() || answers.iter().any(|answer| matches!(answer, Ok(Ok(_))))
    }
}
