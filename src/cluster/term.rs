//! A node's term as master: gathering the logs, keeping the in-sync set, and handing over.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_util::future::join_all;

use super::bulletins::Health;
use super::charter::{Charter, Epoch, Motion, NodeId, Rejection};
use super::following::Comparison;
use super::muster::{Convoy, Muster, PATIENCE, Review, Standing};
use super::node::{Copy, Node};
use super::steward::HandOver;
use crate::runtime::mailbox::on_every_core;

/// A request that takes longer, such as one whose client does not read, is not worth holding up all others.
const DRAINING: Duration = Duration::from_secs(2);
const TOO_FEW: &str = "too few replicas are in sync, so nothing was stored";
const HELD_UP: &str =
    "a replica has failed and no majority of the nodes can be reached, so nothing was stored";

impl Node {
    /// Returns only with every log following, and nothing in it that a later master could lack.
    pub(super) async fn serve_term(self: &Rc<Self>, epoch: Epoch) {
        let is_fit = !self.desk.is_stopping.get()
            && self.during((self.name(), epoch), self.gather_logs()).await == Some(true);
        if is_fit {
            on_every_core(self, async move |node| node.begin_term(epoch).await).await;
            let standings = Cell::default();
            let serve = self.hold_office(&standings).or(self.keep_set_forever(epoch, &standings));
            let deposed = self
                .until(|| (self.charter().master_of(self.name()) != Some((epoch, self.id))).then_some(None));
            let Some((successor, outcome)) = deposed.or(serve).await else {
                // Its logs may end in what no other has, and its memory follows from those.
                tracing::warn!(
                    "this node is no longer the master of {}, and restarts as a follower",
                    self.name()
                );
                return self.outside.restart().await;
            };
            self.desk.left_office_at.set(Some(self.now()));
            let _ =
                outcome.send(self.appoint(successor, epoch).await.map_err(|rejection| rejection.to_string()));
        }
        self.desk.health.take();
        on_every_core(self, async move |node| {
            for copy in node.copies.values().filter(|copy| copy.convoy.take().is_some()) {
                copy.store.set_others(copy.store.agreed());
            }
            node.spent_epoch.set(epoch);
            node.changed.notify(usize::MAX);
        })
        .await;
    }

    /// Says whether this node now has all that was ever committed.
    async fn gather_logs(self: &Rc<Self>) -> bool {
        let members = self.team().map(|team| team.in_sync).unwrap_or_default();
        let compare = async |other: NodeId| {
            let gather = async move |node: &Rc<Self>| {
                join_all(node.copies.values().map(|copy| node.gather(copy, other))).await
            };
            on_every_core(self, gather).await.into_iter().flatten().min().expect("there are shards")
        };
        let comparisons = join_all(members.into_iter().filter(|&other| other != self.id).map(compare)).await;
        if comparisons.contains(&Comparison::Lost) {
            tracing::error!(
                "another replica has acknowledged records that this one has lost, so it cannot be master"
            );
            let _ = self.outside.propose(Motion::Disqualify(self.id)).await;
            return false;
        }
        comparisons.is_empty() || comparisons.contains(&Comparison::Covered) || self.is_proven().await
    }

    async fn begin_term(&self, epoch: Epoch) {
        for copy in self.copies.values() {
            let _intake = copy.intake.lock().await;
            copy.convoy.replace(Some((epoch, Convoy::new(copy.store.head(), self.now()))));
            copy.store.lead(self.broker.form().identity);
            copy.is_proven.set(true);
        }
        self.changed.notify(usize::MAX);
    }

    /// Returns when this node has left office in favour of another, or none if it could not do so in time.
    async fn hold_office(self: &Rc<Self>, standings: &Cell<BTreeMap<NodeId, Standing>>) -> Option<Successor> {
        // A consumer may have read to the end of these logs, under the last master.
        on_every_core(self, async |node| {
            _ = join_all(node.copies.values().map(|copy| copy.store.flush())).await
        })
        .await;
        self.broker.take_office().await;
        tracing::info!("this node is the master of {}, in epoch {}", self.name(), self.epoch());
        loop {
            self.desk.hand_over_wanted.rung().await;
            let Some((wanted, outcome)): Option<HandOver> = self.desk.hand_over.take() else { continue };
            match self.choose_successor(wanted, standings.take()).await {
                Ok(successor) => {
                    tracing::info!("handing {} over to {}", self.name(), self.address_of(successor));
                    return self
                        .within(DRAINING, self.broker.leave_office())
                        .await
                        .ok()
                        .map(|()| (successor, outcome));
                }
                Err(fault) => drop(outcome.send(Err(fault))),
            }
        }
    }

    async fn choose_successor(
        &self,
        wanted: Option<NodeId>,
        standings: BTreeMap<NodeId, Standing>,
    ) -> Result<NodeId, String> {
        let in_sync = self.team().map(|team| team.in_sync).unwrap_or_default();
        let is_fit = |node: &NodeId| {
            standings.get(node) > Some(&Standing::Failed) && wanted.is_none_or(|it| it == *node)
        };
        let successor = in_sync.into_iter().filter(is_fit).max_by_key(|node| standings[node]).ok_or_else(
            || match wanted {
                Some(node) => Rejection::NotInSync(self.address_of(node)).to_string(),
                None => "no other replica is in sync".into(),
            },
        )?;
        // A motion that changes nothing shows that there is a majority, before any client is held up.
        self.outside
            .propose(Motion::Found(self.id, self.broker.form()))
            .await
            .map_err(|it| it.to_string())?;
        Ok(successor)
    }

    async fn appoint(&self, successor: NodeId, epoch: Epoch) -> Result<(), Rejection> {
        let propose = async {
            loop {
                let version = self.team().map_or(0, |team| team.version);
                match self
                    .outside
                    .propose(Motion::Appoint { master: successor, version, drops_old: false })
                    .await
                {
                    Ok(()) => std::future::pending().await,
                    Err(Rejection::Outdated | Rejection::NoQuorum) => self.tick().await,
                    Err(rejection) => return rejection,
                }
            }
        };
        match self.within(PATIENCE, self.during((self.name(), epoch), propose)).await {
            Ok(None)
                if self.charter().master_of(self.name()).is_some_and(|(_, master)| master == successor) =>
            {
                Ok(())
            }
            Ok(rejection) => Err(rejection.unwrap_or(Rejection::Outdated)),
            Err(_) => Err(Rejection::NoQuorum),
        }
    }

    async fn keep_set_forever(
        self: &Rc<Self>,
        epoch: Epoch,
        last_standings: &Cell<BTreeMap<NodeId, Standing>>,
    ) -> Option<Successor> {
        let (mut muster, is_proposing) = (Muster::default(), Rc::new(Cell::new(false)));
        let (mut refusal, mut held_up_since, mut last_set) = (None, None, BTreeSet::new());
        loop {
            let charter = self.charter();
            if charter.master_of(self.name()) != Some((epoch, self.id)) {
                return None;
            }
            let (standings, lags) =
                self.survey(&charter, muster.awaited(&charter, self.name()), refusal).await;
            let Review { proposal, is_enough, is_held_up } = muster.review(&charter, self.name(), &standings);
            let team = &charter.teams[self.name()];
            if let Some(in_sync) = proposal.filter(|_| !is_proposing.replace(true)) {
                let (motion, is_proposing) = (
                    Motion::Reseat { master: self.id, version: team.version, in_sync },
                    is_proposing.clone(),
                );
                self.spawn(async move |node| {
                    // The charter tells the outcome.
                    let _ = node.outside.propose(motion).await;
                    is_proposing.set(false);
                });
            }
            held_up_since = held_up_since.or(Some(self.now())).filter(|_| is_held_up);
            let before = std::mem::replace(
                &mut refusal,
                match held_up_since {
                    _ if !is_enough || team.in_sync.len() < charter.minimum(self.name()) => Some(TOO_FEW),
                    Some(since) if self.now() > since + PATIENCE => Some(HELD_UP),
                    _ => None,
                },
            );
            if before != refusal {
                self.desk.bell.ring();
            }
            if std::mem::replace(&mut last_set, team.in_sync.clone()) != team.in_sync {
                self.log_set(&charter);
            }
            let takes_sends = refusal.is_none() && self.broker.is_in_office();
            self.desk.health.replace(Some(Health { takes_sends, lags, reachable: BTreeSet::new() }));
            last_standings.set(standings);
            self.tick().await;
        }
    }

    fn log_set(&self, charter: &Charter) {
        let in_sync = &charter.teams[self.name()].in_sync;
        let addresses = in_sync.iter().map(|&node| self.address_of(node)).collect::<Vec<_>>().join(", ");
        if in_sync.len() < charter.replicas(self.name()).count() {
            tracing::warn!("of the replicas of {}, only these are in sync: {addresses}", self.name());
        } else {
            tracing::info!("all replicas of {} are in sync: {addresses}", self.name());
        }
    }

    /// Has every shard wait for the `awaited`, and then tell how each follower is doing, and how far behind it is.
    async fn survey(
        self: &Rc<Self>,
        charter: &Charter,
        awaited: Option<BTreeSet<NodeId>>,
        refusal: Option<&'static str>,
    ) -> (BTreeMap<NodeId, Standing>, BTreeMap<NodeId, u64>) {
        let followers: Vec<_> =
            charter.holders(self.name()).map(|(id, _)| id).filter(|&id| id != self.id).collect();
        let look = async move |node: &Rc<Self>| {
            node.broker.refuse_sends(refusal.or(awaited.is_none().then_some(TOO_FEW)));
            let judge = |copy: &Copy| {
                copy.revise_convoy(|convoy| convoy.wait_for(awaited.clone()));
                let (store, now) = (&copy.store, node.now());
                copy.revise_convoy(|convoy| {
                    let judge = |&id: &NodeId| {
                        let lag = convoy.written_by(id).map(|written| store.bytes_after(written));
                        (id, convoy.judge(id, store.extent().written, store.agreed(), now), lag)
                    };
                    followers.iter().map(judge).collect::<Vec<_>>()
                })
            };
            node.copies.values().filter_map(judge).flatten().collect::<Vec<_>>()
        };
        let (mut standings, mut lags) = (BTreeMap::new(), BTreeMap::new());
        for (node, standing, lag) in on_every_core(self, look).await.into_iter().flatten() {
            standings.entry(node).and_modify(|worst| *worst = standing.min(*worst)).or_insert(standing);
            lag.into_iter().for_each(|lag| *lags.entry(node).or_default() += lag);
        }
        (standings, lags)
    }
}

type Successor = (NodeId, futures_channel::oneshot::Sender<Result<(), String>>);
