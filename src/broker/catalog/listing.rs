//! What routes say of this broker's topics, and how that has changed.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};

use event_listener::Event;
use serde::{Deserialize, Serialize};

use super::{Edit, TopicSettings};
use crate::broker::Broker;

/// Whoever is further behind than this is given the whole list again.
const CHANGES_KEPT: usize = 4096;

/// The topics that were changed last.
#[derive(Default)]
pub struct Journal {
    names: RefCell<VecDeque<String>>,
    /// Counts changes.
    version: Cell<u64>,
    changed: Event,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    pub version: u64,
    /// Topics that it does not name are gone, rather than unchanged.
    pub is_whole: bool,
    /// Without settings, one has been deleted.
    pub topics: Vec<(String, Option<TopicSettings>)>,
}

impl Journal {
    pub(super) fn note(&self, edit: &Edit) {
        let changed = match edit {
            Edit::PutTopic(topic) => std::slice::from_ref(&topic.name),
            Edit::Delete { topics, .. } => topics,
            Edit::PutGroup(_) | Edit::SkipIds(_) => return,
        };
        let mut names = self.names.borrow_mut();
        names.extend(changed.iter().cloned());
        let excess = names.len().saturating_sub(CHANGES_KEPT);
        names.drain(..excess);
        self.version.update(|version| version + changed.len() as u64);
        self.changed.notify(usize::MAX);
    }

    /// Any topic may have changed.
    pub(super) fn start_afresh(&self) {
        self.names.take();
        self.version.update(|version| version + 1);
        self.changed.notify(usize::MAX);
    }
}

impl Broker {
    /// What has changed `since` the version of an earlier listing from this core, or else every topic.
    pub fn listing(&self, since: Option<u64>) -> Listing {
        let (catalog, names) = (self.catalog.borrow(), self.journal.names.borrow());
        let version = self.journal.version.get();
        let unchanged = since.and_then(|since| names.len().checked_sub(version.checked_sub(since)? as usize));
        let listed: BTreeSet<_> = match unchanged {
            Some(unchanged) => names.range(unchanged..).collect(),
            None => catalog.topics().map(|topic| &topic.name).collect(),
        };
        let entry = |name: &String| (name.clone(), catalog.topic(name).map(|topic| topic.settings.clone()));
        Listing { version, is_whole: unchanged.is_none(), topics: listed.into_iter().map(entry).collect() }
    }

    /// Returns once a listing would be newer than `version`.
    pub async fn relisted(&self, version: u64) {
        while self.journal.version.get() == version {
            self.journal.changed.listen().await;
        }
    }
}
