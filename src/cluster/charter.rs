//! All that the nodes agree on: who they are, and each broker's master and in-sync set. It does no I/O.
//!
//! Variants and fields are stored by name, so their names are part of the storage format.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::store::Form;

/// Drawn when a data directory first joins a cluster, so it names a disk and not a machine.
pub type NodeId = u64;
pub type Epoch = u64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Replica,
    /// It is waited for by nobody, has no vote, and is promoted only by an operator.
    AsyncFollower,
    /// It votes, and stores no messages.
    Witness,
}

/// A node, as it describes itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Of its cluster port, as `host:port`.
    pub address: String,
    pub remoting: SocketAddr,
    pub grpc: SocketAddr,
    pub broker: String,
    pub kind: Kind,
    /// It would rather have sends refused than acknowledged from one copy.
    pub is_never_alone: bool,
    /// Of the records that it had when it started, if any.
    pub stock: Option<Form>,
}

/// The replicas of one broker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Team {
    pub form: Form,
    /// Counts masters.
    pub epoch: Epoch,
    /// Counts every change, of the epoch too.
    pub version: u64,
    appointed: NodeId,
    /// Each of these has all that was ever acknowledged. It is never empty.
    pub in_sync: BTreeSet<NodeId>,
}

impl Team {
    pub fn master(&self) -> Option<NodeId> {
        self.in_sync.get(&self.appointed).copied()
    }

    fn appoint(&mut self, node: NodeId) {
        (self.appointed, self.epoch) = (node, self.epoch + 1);
    }
}

/// Each may arrive late or twice. Those with a `version` count only if the team still has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Motion {
    /// It takes the place of any other node at its address.
    Enrol(NodeId, Member),
    Remove(NodeId),
    /// The first master of a broker, whose shards all others take on.
    Found(NodeId, Form),
    /// By the master.
    Reseat {
        master: NodeId,
        version: u64,
        in_sync: BTreeSet<NodeId>,
    },
    /// `drops_old` is for a master that has failed, and a successor that is sure of its own log.
    Appoint {
        master: NodeId,
        version: u64,
        drops_old: bool,
    },
    /// The node has found its log damaged.
    Disqualify(NodeId),
    /// By an operator, who accepts the loss of whatever the node lacks.
    Impose {
        master: NodeId,
        version: u64,
    },
}

impl std::fmt::Display for Motion {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{self:?}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Rejection {
    /// It may yet be carried.
    #[error("a majority of the voting nodes cannot be reached")]
    NoQuorum,
    #[error("the broker's master or in-sync set has changed meanwhile")]
    Outdated,
    #[error(
        "this node has been removed from the cluster, or replaced; to add it again, empty its --data-dir"
    )]
    Removed,
    #[error("this node joined as {0}; to change that, remove it from the cluster and empty its --data-dir")]
    Recast(String),
    #[error(
        "the node at {0} has the only in-sync copy of its broker; start it with its data, or give up what it alone \
         has with `pintle cluster promote`"
    )]
    LastCopy(String),
    #[error(
        "this node holds the messages of another broker than {0}; give it an empty --data-dir, or another --broker-name"
    )]
    OtherBroker(String),
    #[error("the node at {0} is a master; hand over to another first")]
    IsMaster(String),
    #[error("the node at {0} is not in sync")]
    NotInSync(String),
    #[error("the node at {0} is a witness, and has no messages")]
    IsWitness(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charter {
    pub nodes: BTreeMap<NodeId, Member>,
    /// By broker name.
    pub teams: BTreeMap<String, Team>,
    /// Raft must never see one of these again.
    pub removed: BTreeSet<NodeId>,
    /// What each node is called in routes while it is a follower.
    numbers: BTreeMap<NodeId, u64>,
}

impl Charter {
    /// The nodes that store a broker's messages.
    pub fn holders<'a>(&'a self, broker: &'a str) -> impl Iterator<Item = (NodeId, &'a Member)> {
        let holds = move |(_, it): &(NodeId, &Member)| it.broker == broker && it.kind != Kind::Witness;
        self.nodes.iter().map(|(&id, member)| (id, member)).filter(holds)
    }

    pub fn replicas<'a>(&'a self, broker: &'a str) -> impl Iterator<Item = NodeId> {
        self.holders(broker).filter(|(_, member)| member.kind == Kind::Replica).map(|(id, _)| id)
    }

    /// How many copies an acknowledgement needs at least.
    pub fn minimum(&self, broker: &str) -> usize {
        let insists = self.holders(broker).any(|(_, member)| member.is_never_alone);
        if insists || self.replicas(broker).count() >= 3 { 2 } else { 1 }
    }

    pub fn master_of(&self, broker: &str) -> Option<(Epoch, NodeId)> {
        self.teams.get(broker).and_then(|team| Some((team.epoch, team.master()?)))
    }

    pub fn number_of(&self, node: NodeId) -> u64 {
        self.numbers[&node]
    }

    /// A motion that is rejected changes nothing.
    pub fn apply(&mut self, motion: Motion) -> Result<(), Rejection> {
        match motion {
            Motion::Enrol(node, member) => self.enrol(node, member),
            Motion::Remove(node) => self.remove(node),
            Motion::Found(node, form) => {
                let broker = self.member(node)?.broker.clone();
                let team = Team { form, epoch: 1, version: 1, appointed: node, in_sync: [node].into() };
                self.teams.entry(broker).or_insert(team);
                Ok(())
            }
            Motion::Reseat { master, version, in_sync } => {
                let broker = &self.member(master)?.broker;
                let are_replicas =
                    in_sync.iter().all(|&id| id == master || self.replicas(broker).any(|it| it == id));
                self.amend(master, Some(version), |team, minimum| {
                    let is_enough = in_sync.len() >= minimum.min(team.in_sync.len());
                    if team.master() != Some(master)
                        || !in_sync.contains(&master)
                        || !are_replicas
                        || !is_enough
                    {
                        return Err(Rejection::Outdated);
                    }
                    team.in_sync = in_sync;
                    Ok(())
                })
            }
            Motion::Appoint { master, version, drops_old } => {
                let not_in_sync = Rejection::NotInSync(self.member(master)?.address.clone());
                self.amend(master, Some(version), |team, minimum| {
                    team.in_sync.get(&master).ok_or(not_in_sync)?;
                    // The set stays at its minimum, so that no acknowledgement ever rests on one disk.
                    if drops_old && team.appointed != master && team.in_sync.len() > minimum {
                        team.in_sync.remove(&team.appointed);
                    }
                    team.appoint(master);
                    Ok(())
                })
            }
            Motion::Disqualify(node) => self.unseat(node),
            Motion::Impose { master, version } => match self.member(master)? {
                Member { kind: Kind::Witness, address, .. } => Err(Rejection::IsWitness(address.clone())),
                _ => self.amend(master, Some(version), |team, _| {
                    team.in_sync = [master].into();
                    team.appoint(master);
                    Ok(())
                }),
            },
        }
    }

    fn member(&self, node: NodeId) -> Result<&Member, Rejection> {
        self.nodes.get(&node).ok_or(Rejection::Removed)
    }

    /// Changes the team of `node`. `change` is given its minimum too.
    fn amend(
        &mut self,
        node: NodeId,
        version: Option<u64>,
        change: impl FnOnce(&mut Team, usize) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let broker = self.member(node)?.broker.clone();
        let minimum = self.minimum(&broker);
        let team =
            self.teams.get_mut(&broker).filter(|team| version.is_none_or(|version| version == team.version));
        let team = team.ok_or(Rejection::Outdated)?;
        change(team, minimum)?;
        team.version += 1;
        Ok(())
    }

    /// This also outdates any motion to seat the node that is on its way.
    fn unseat(&mut self, node: NodeId) -> Result<(), Rejection> {
        let Member { broker, address, .. } = self.member(node)?.clone();
        if !self.teams.contains_key(&broker) {
            return Ok(());
        }
        self.amend(node, None, |team, _| {
            if team.in_sync == [node].into() {
                return Err(Rejection::LastCopy(address));
            }
            team.in_sync.remove(&node);
            Ok(())
        })
    }

    fn enrol(&mut self, node: NodeId, member: Member) -> Result<(), Rejection> {
        if self.removed.contains(&node) {
            return Err(Rejection::Removed);
        }
        if let Some(Member { broker, kind, .. }) = self.nodes.get(&node) {
            let is_witness = *kind == Kind::Witness;
            if *broker != member.broker || is_witness != (member.kind == Kind::Witness) {
                return Err(Rejection::Recast(format!(
                    "a {} of {broker}",
                    if is_witness { "witness" } else { "replica" }
                )));
            }
        }
        if self.teams.get(&member.broker).zip(member.stock).is_some_and(|(team, stock)| team.form != stock) {
            return Err(Rejection::OtherBroker(member.broker));
        }
        let displaced = self.nodes.iter().find(|&(&id, other)| id != node && other.address == member.address);
        if let Some((&displaced, _)) = displaced {
            self.unseat(displaced)?;
            self.strike_off(displaced);
        }
        if !self.numbers.contains_key(&node) {
            let is_free =
                |number: &u64| self.holders(&member.broker).all(|(id, _)| self.numbers[&id] != *number);
            self.numbers.insert(node, (1..).find(is_free).expect("there are few nodes"));
        }
        self.nodes.insert(node, member);
        Ok(())
    }

    fn remove(&mut self, node: NodeId) -> Result<(), Rejection> {
        let Ok(Member { broker, address, .. }) = self.member(node).cloned() else { return Ok(()) };
        if self.holders(&broker).map(|(id, _)| id).eq([node]) {
            self.teams.remove(&broker);
        } else if self.master_of(&broker).is_some_and(|(_, master)| master == node) {
            return Err(Rejection::IsMaster(address));
        }
        self.unseat(node)?;
        self.strike_off(node);
        Ok(())
    }

    fn strike_off(&mut self, node: NodeId) {
        self.nodes.remove(&node);
        self.numbers.remove(&node);
        self.removed.insert(node);
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn member(host: u8, kind: Kind) -> Member {
        let (remoting, broker) = (SocketAddr::from(([127, 0, 0, host], 1)), "a".into());
        Member {
            address: format!("n{host}"),
            remoting,
            grpc: remoting,
            broker,
            kind,
            is_never_alone: false,
            stock: None,
        }
    }

    /// Nodes from 1, of which the first is master and all replicas are in sync.
    pub fn charter(kinds: &[Kind]) -> Charter {
        let mut charter = Charter::default();
        for (host, &kind) in (1..).zip(kinds) {
            charter.apply(Motion::Enrol(host.into(), member(host, kind))).unwrap();
        }
        charter.apply(Motion::Found(1, Form { identity: 7, shards: 1 })).unwrap();
        let in_sync = charter.replicas("a").collect();
        charter.apply(Motion::Reseat { master: 1, version: 1, in_sync }).unwrap();
        charter
    }

    fn seats(charter: &Charter) -> (Option<NodeId>, Vec<NodeId>) {
        (charter.teams["a"].master(), charter.teams["a"].in_sync.iter().copied().collect())
    }

    #[test]
    fn only_the_first_of_two_rival_motions_counts_and_the_set_keeps_its_minimum() {
        let mut charter = charter(&[Kind::Replica; 3]);
        let appoint = |master, version| Motion::Appoint { master, version, drops_old: true };
        let reseat = |master, version, in_sync: &[NodeId]| Motion::Reseat {
            master,
            version,
            in_sync: in_sync.iter().copied().collect(),
        };
        assert_eq!(charter.apply(reseat(1, 2, &[1])), Err(Rejection::Outdated));
        assert_eq!(charter.apply(appoint(2, 2)), Ok(()));
        assert_eq!(charter.apply(reseat(1, 2, &[1, 3])), Err(Rejection::Outdated));
        assert_eq!(charter.apply(reseat(1, 3, &[1, 3])), Err(Rejection::Outdated));
        assert_eq!(charter.apply(appoint(1, 3)), Err(Rejection::NotInSync("n1".into())));
        assert_eq!(charter.apply(appoint(3, 3)), Ok(()));
        assert_eq!((seats(&charter), charter.teams["a"].epoch), ((Some(3), vec![2, 3]), 3));
    }

    #[test]
    fn a_new_disk_takes_the_place_of_a_lost_one_but_never_of_the_last() {
        let mut charter = charter(&[Kind::Replica, Kind::Replica, Kind::Witness, Kind::AsyncFollower]);
        assert_eq!((charter.minimum("a"), seats(&charter)), (1, (Some(1), vec![1, 2])));
        assert_eq!(charter.apply(Motion::Remove(1)), Err(Rejection::IsMaster("n1".into())));
        assert_eq!(charter.apply(Motion::Enrol(9, member(1, Kind::Replica))), Ok(()));
        assert_eq!((seats(&charter), charter.number_of(9)), ((None, vec![2]), 1));
        assert_eq!(charter.apply(Motion::Enrol(1, member(1, Kind::Replica))), Err(Rejection::Removed));
        let before = charter.clone();
        for motion in [Motion::Enrol(8, member(2, Kind::Replica)), Motion::Disqualify(2), Motion::Remove(2)] {
            assert_eq!(charter.apply(motion), Err(Rejection::LastCopy("n2".into())));
        }
        assert!(matches!(
            charter.apply(Motion::Enrol(3, member(3, Kind::Replica))),
            Err(Rejection::Recast(_))
        ));
        assert_eq!(
            charter.apply(Motion::Impose { master: 3, version: 3 }),
            Err(Rejection::IsWitness("n3".into()))
        );
        assert_eq!(charter, before);
        assert_eq!(charter.apply(Motion::Impose { master: 4, version: 3 }), Ok(()));
        assert_eq!(seats(&charter), (Some(4), vec![4]));
    }
}
