//! The file in which a node keeps who it is, its vote, Raft's log and the charter. They are so small, and change
//! so seldom, that it is simply written whole.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Context;
use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Types;
use crate::cluster::charter::{Charter, NodeId};
use crate::store::envelope::{self, Magic};

const NAME: &str = "cluster";
const MAGIC: Magic = b"PNTLclus";

/// The result of the log up to some entry.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Applied {
    pub last: Option<LogIdOf<Types>>,
    pub membership: StoredMembershipOf<Types>,
    pub charter: Arc<Charter>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Contents {
    node: NodeId,
    /// The node that founded it.
    pub cluster: Option<NodeId>,
    pub vote: Option<VoteOf<Types>>,
    pub purged: Option<LogIdOf<Types>>,
    pub log: BTreeMap<u64, EntryOf<Types>>,
    pub applied: Applied,
    pub snapshot: Option<Applied>,
}

struct Inner {
    path: PathBuf,
    contents: Mutex<Contents>,
    saving: tokio::sync::Mutex<()>,
    /// The charter in the file. A node acts on no other, so that a restart never takes it back.
    saved: watch::Sender<Arc<Charter>>,
}

#[derive(Clone)]
pub struct Papers(Arc<Inner>);

impl Papers {
    /// The file, if one of a node's data directories has it.
    pub fn find(directories: &[PathBuf]) -> Option<PathBuf> {
        directories.iter().map(|directory| directory.join(NAME)).find(|path| path.exists())
    }

    /// Without a file, this is a new node.
    pub fn open(directories: &[PathBuf]) -> anyhow::Result<Self> {
        let (path, contents) = match Self::find(directories) {
            Some(path) => {
                let advice = || {
                    format!("cannot use {}; without that file this node joins as a new one", path.display())
                };
                (path.clone(), read(&path).with_context(advice)?)
            }
            None => (directories[0].join(NAME), Contents { node: fastrand::u64(1..), ..Contents::default() }),
        };
        let (saved, saving) = (watch::Sender::new(contents.applied.charter.clone()), Default::default());
        Ok(Self(Arc::new(Inner { path, contents: Mutex::new(contents), saving, saved })))
    }

    pub fn node(&self) -> NodeId {
        self.contents().node
    }

    pub fn charter(&self) -> Arc<Charter> {
        self.0.saved.borrow().clone()
    }

    pub(super) async fn charter_after(&self, known: Arc<Charter>) {
        let _ = self.0.saved.subscribe().wait_for(|charter| !Arc::ptr_eq(charter, &known)).await;
    }

    pub(super) fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.contents.lock().expect("a panic ends the process")
    }

    /// Makes the contents durable as they are by now.
    pub(super) async fn save(&self) -> io::Result<()> {
        let (_alone, path) = (self.0.saving.lock().await, self.0.path.clone());
        let (text, charter) = {
            let contents = self.contents();
            (serde_json::to_string(&*contents)?, contents.applied.charter.clone())
        };
        let failed =
            |error: io::Error| io::Error::other(format!("cannot write {}: {error}", self.0.path.display()));
        tokio::task::spawn_blocking(move || write(&path, &envelope::wrap(MAGIC, &text)))
            .await?
            .map_err(failed)?;
        self.0
            .saved
            .send_if_modified(|saved| !Arc::ptr_eq(&std::mem::replace(saved, charter.clone()), &charter));
        Ok(())
    }
}

fn read(path: &Path) -> anyhow::Result<Contents> {
    Ok(serde_json::from_str(&envelope::unwrap::<String>(MAGIC, &fs::read(path)?, path)?)?)
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let staged = path.with_added_extension("tmp");
    let mut file = File::create(&staged)?;
    file.write_all(bytes).and_then(|()| file.sync_all())?;
    fs::rename(staged, path)?;
    File::open(path.parent().expect("it is in a directory"))?.sync_all()
}
