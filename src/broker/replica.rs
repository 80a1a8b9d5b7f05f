//! What replication needs of a broker: its logs, and a say in whether it takes sends.

use std::rc::Rc;

use super::Broker;
use super::ledger::{Change, Ledger};
use crate::runtime::Host;
use crate::store::{self, Folder, Form, Intake, Layout, ShardId, Store};

pub type Replica = Store<Ledger>;

impl Broker {
    pub fn form(&self) -> Form {
        self.layout.form()
    }

    /// The shards of this core.
    pub fn replicas(&self) -> impl Iterator<Item = (ShardId, &Rc<Replica>)> {
        self.own_shards().map(|shard| (shard.id, &shard.store))
    }

    /// Appends bytes of another node's log to a shard of this core.
    pub fn receive(&self, shard: ShardId, intake: &mut Intake, bytes: &[u8]) -> store::Result<()> {
        self.shard(shard).store.receive(intake, bytes, |change| {
            if let Change::Catalog(edit) = change {
                self.unpublished.add_received(edit.clone());
            }
        })
    }

    /// Makes this core's shards refuse sends, for this `reason`, or take them again.
    pub fn refuse_sends(&self, reason: Option<&'static str>) {
        self.own_shards().for_each(|shard| shard.refuses_sends.set(reason));
    }

    /// Leaves of a shard only what can be opened. Another replica must have the rest.
    pub async fn discard_damage(
        host: &dyn Host,
        directories: (&[Folder], &Layout),
        shard: ShardId,
    ) -> store::Result<()> {
        store::discard_damage::<Ledger>(host, directories, shard).await
    }
}
