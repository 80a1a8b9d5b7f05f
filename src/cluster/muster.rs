//! A master's rules for whom to wait for, and whom to propose for the in-sync set. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::charter::{Charter, NodeId};
use crate::store::{Extent, Position};

/// A follower that is silent or behind for this long has failed, and so has a silent master. Clients wait 3 s.
pub const PATIENCE: Duration = Duration::from_millis(1500);
/// A follower that is behind by less than this is worth waiting for.
const NEAR: Duration = Duration::from_millis(300);

/// How a follower is doing, worst first. On all shards together, it does as on its worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Failed,
    /// It has yet to fail, or to prove itself.
    Behind,
    Near,
    /// It has all that is committed.
    Level,
}

struct Progress {
    /// None once its stream has ended.
    stream: Option<u64>,
    extent: Extent,
    heard_at: Duration,
    /// How far the master was written, and when.
    target: (Position, Duration),
    is_near: bool,
}

/// The followers of one shard, in one epoch.
pub struct Convoy {
    began_at: Duration,
    /// Where the log ended then. An earlier master may have committed any of it.
    floor: Position,
    /// None while there are too few to commit anything.
    awaited: Option<BTreeSet<NodeId>>,
    followers: BTreeMap<NodeId, Progress>,
    streams: u64,
}

impl Convoy {
    pub fn new(floor: Position, now: Duration) -> Self {
        Self { began_at: now, floor, awaited: None, followers: BTreeMap::new(), streams: 0 }
    }

    /// Returns the number of the stream, which takes the place of any earlier one.
    pub fn join(&mut self, node: NodeId, written: Position, now: Duration) -> u64 {
        self.streams += 1;
        let (stream, extent) = (Some(self.streams), Extent::default());
        self.followers
            .insert(node, Progress { stream, extent, heard_at: now, target: (written, now), is_near: false });
        self.streams
    }

    fn progress(&mut self, (node, stream): (NodeId, u64)) -> Option<&mut Progress> {
        self.followers.get_mut(&node).filter(|progress| progress.stream == Some(stream))
    }

    /// Says whether the stream still counts. One that was held up on its way can take the place of a newer.
    pub fn confirm(&mut self, follower: (NodeId, u64), extent: Extent, now: Duration) -> bool {
        self.progress(follower).map(|progress| (progress.extent, progress.heard_at) = (extent, now)).is_some()
    }

    pub fn leave(&mut self, follower: (NodeId, u64)) {
        self.progress(follower).into_iter().for_each(|progress| progress.stream = None);
    }

    pub fn wait_for(&mut self, awaited: Option<BTreeSet<NodeId>>) {
        self.awaited = awaited;
    }

    /// How far all who are waited for reach.
    pub fn others(&self) -> Extent {
        let Some(awaited) = &self.awaited else { return Extent::default() };
        let extent = |node| self.followers.get(node).map_or(Extent::default(), |progress| progress.extent);
        awaited.iter().map(extent).fold(Extent::ENDLESS, Extent::min)
    }

    pub fn written_by(&self, node: NodeId) -> Option<Position> {
        self.followers.get(&node).filter(|it| it.stream.is_some()).map(|progress| progress.extent.written)
    }

    /// The master's log is `written` that far, and `agreed` that far. A slow disk of its own fails nobody.
    pub fn judge(&mut self, node: NodeId, written: Position, agreed: Extent, now: Duration) -> Standing {
        let Some(progress) = self.followers.get_mut(&node) else {
            return if now < self.began_at + PATIENCE { Standing::Behind } else { Standing::Failed };
        };
        let (target, since) = progress.target;
        if progress.extent.written >= target {
            (progress.target, progress.is_near) = ((written, now), now < since + NEAR);
        }
        let Extent { written, durable } = progress.extent;
        if progress.stream.is_none() || now > progress.heard_at.min(progress.target.1) + PATIENCE {
            Standing::Failed
        } else if !progress.is_near || now > progress.target.1 + NEAR {
            Standing::Behind
        } else if written >= agreed.written && durable >= agreed.durable.max(self.floor) {
            Standing::Level
        } else {
            Standing::Near
        }
    }
}

/// The in-sync set, and the changes to it that are under way.
#[derive(Default)]
pub struct Muster {
    version: u64,
    /// In any motion on this version. Each may yet be carried, so all are waited for until the version is gone.
    proposed: BTreeSet<NodeId>,
    /// Waited for, so that they can become level.
    candidates: BTreeSet<NodeId>,
}

#[derive(Debug, PartialEq)]
pub struct Review {
    pub proposal: Option<BTreeSet<NodeId>>,
    /// Whether enough members are well for the minimum.
    pub is_enough: bool,
    /// Whether a member that has failed holds up all commits.
    pub is_held_up: bool,
}

impl Muster {
    /// Whom a commit must wait for, or none while the set is under its minimum.
    pub fn awaited(&mut self, charter: &Charter, broker: &str) -> Option<BTreeSet<NodeId>> {
        let team = &charter.teams[broker];
        if std::mem::replace(&mut self.version, team.version) != team.version {
            self.proposed.clear();
        }
        let all = team.in_sync.iter().chain(&self.proposed).chain(&self.candidates);
        (team.in_sync.len() >= charter.minimum(broker))
            .then(|| all.copied().filter(|&it| Some(it) != team.master()).collect())
    }

    /// Every shard must have taken on what [`Self::awaited`] last gave before it judged the `standings`.
    pub fn review(
        &mut self,
        charter: &Charter,
        broker: &str,
        standings: &BTreeMap<NodeId, Standing>,
    ) -> Review {
        let (team, minimum) = (&charter.teams[broker], charter.minimum(broker));
        let standing = |node: &NodeId| standings.get(node).copied().unwrap_or(Standing::Failed);
        let is_well = |node: &NodeId| {
            Some(*node) == team.master()
                || (standing(node) > Standing::Failed && charter.replicas(broker).any(|it| it == *node))
        };
        let (mut wanted, failed): (BTreeSet<_>, BTreeSet<_>) =
            team.in_sync.iter().copied().partition(is_well);
        wanted
            .extend(self.candidates.iter().filter(|node| is_well(node) && standing(node) == Standing::Level));
        let is_enough = wanted.len() >= minimum;
        wanted.extend(failed.iter().take(minimum.saturating_sub(wanted.len())));

        let outsiders = charter.replicas(broker).filter(|node| !team.in_sync.contains(node));
        self.candidates = outsiders.filter(|node| standing(node) >= Standing::Near).collect();
        // A motion that changes nothing still outdates those before it.
        let is_due = wanted != team.in_sync || !self.proposed.is_subset(&team.in_sync);
        self.proposed.extend(&wanted);
        Review { proposal: is_due.then_some(wanted), is_enough, is_held_up: !failed.is_empty() }
    }
}

#[cfg(test)]
mod tests {
    use Standing::*;

    use super::super::charter::tests::charter;
    use super::super::charter::{Kind, Motion};
    use super::*;

    fn set(nodes: &[NodeId]) -> Option<BTreeSet<NodeId>> {
        Some(nodes.iter().copied().collect())
    }

    /// Whom it waits for, and what it then proposes.
    fn round(
        muster: &mut Muster,
        charter: &Charter,
        [second, third]: [Standing; 2],
    ) -> [Option<BTreeSet<NodeId>>; 2] {
        [
            muster.awaited(charter, "a"),
            muster.review(charter, "a", &[(2, second), (3, third)].into()).proposal,
        ]
    }

    #[test]
    fn it_waits_for_a_newcomer_first_and_for_the_union_until_the_change_is_settled() {
        let (mut charter, mut muster) = (charter(&[Kind::Replica; 3]), Muster::default());
        let carry = |charter: &mut Charter, in_sync: &[NodeId]| {
            let (version, in_sync) = (charter.teams["a"].version, set(in_sync).unwrap());
            charter.apply(Motion::Reseat { master: 1, version, in_sync }).unwrap();
        };
        assert_eq!(round(&mut muster, &charter, [Level, Failed]), [set(&[2, 3]), set(&[1, 2])]);
        assert_eq!(round(&mut muster, &charter, [Level, Failed])[0], set(&[2, 3]));
        carry(&mut charter, &[1, 2]);
        assert_eq!(round(&mut muster, &charter, [Failed, Behind]), [set(&[2]), None]);
        assert_eq!(round(&mut muster, &charter, [Level, Level]), [set(&[2]), None]);
        assert_eq!(round(&mut muster, &charter, [Level, Level]), [set(&[2, 3]), set(&[1, 2, 3])]);
        // That motion may still be carried, so it takes another to be rid of the newcomer.
        assert_eq!(round(&mut muster, &charter, [Level, Failed]), [set(&[2, 3]), set(&[1, 2])]);
        assert_eq!(round(&mut muster, &charter, [Level, Failed])[0], set(&[2, 3]));
        carry(&mut charter, &[1, 2]);
        assert_eq!(round(&mut muster, &charter, [Level, Failed]), [set(&[2]), None]);
        charter.apply(Motion::Disqualify(2)).unwrap();
        assert_eq!(round(&mut muster, &charter, [Failed, Failed]), [None, None]);
    }

    #[test]
    fn a_follower_is_level_only_with_all_that_an_earlier_master_could_have_committed() {
        let (at, time) = (Position, Duration::from_millis);
        let mut convoy = Convoy::new(at(500), time(0));
        let follower = (2, convoy.join(2, at(400), time(0)));
        let judge = |convoy: &mut Convoy, now| convoy.judge(2, at(600), Extent::at(at(100)), time(now));
        assert_eq!(judge(&mut convoy, 50), Behind);
        convoy.confirm(follower, Extent::at(at(450)), time(100));
        assert_eq!(judge(&mut convoy, 100), Near);
        convoy.confirm(follower, Extent::at(at(500)), time(200));
        assert_eq!([200, 500, 1601].map(|now| judge(&mut convoy, now)), [Level, Behind, Failed]);

        convoy.wait_for(set(&[2]));
        convoy.join(2, at(600), time(2000));
        assert!(!convoy.confirm(follower, Extent::at(at(600)), time(2000)));
        assert_eq!(convoy.others(), Extent::default());
    }
}
