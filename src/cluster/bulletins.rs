//! How every node learns each broker's topics, users and health: it keeps a question open at that broker's master.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::rc::Rc;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use foldhash::HashMap;
use futures_lite::FutureExt;
use serde::{Deserialize, Serialize};

use super::charter::{Epoch, NodeId};
use super::muster::PATIENCE;
use super::node::{Node, Purpose, REDIAL};
use super::shipping::Never;
use super::wire::{self, Wire};
use crate::broker::{Listing, Rules, TopicSettings};

/// A master that has no news answers after this long.
const INTERVAL: Duration = Duration::from_millis(250);
/// The first answer lists every topic.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);

/// A broker as its master sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Health {
    pub takes_sends: bool,
    /// In bytes, for the followers that are connected.
    pub lags: BTreeMap<NodeId, u64>,
    /// The nodes that it hears from, of any broker.
    pub reachable: BTreeSet<NodeId>,
}

#[derive(Serialize, Deserialize)]
struct Bulletin {
    listing: Listing,
    health: Health,
    auto_creates: bool,
    /// If they have changed.
    rules: Option<Arc<Rules>>,
}

/// What the last bulletins of one broker said.
#[derive(Default)]
pub struct News {
    pub topics: HashMap<String, TopicSettings>,
    pub auto_creates: bool,
    health: Health,
    /// Of the master that sent them, while its connection lasts.
    epoch: Option<Epoch>,
    pub heard_at: Duration,
}

impl News {
    /// None unless the master of `epoch` is being heard.
    pub fn health(&self, epoch: Epoch, now: Duration) -> Option<&Health> {
        (self.epoch == Some(epoch) && now < self.heard_at + PATIENCE).then_some(&self.health)
    }
}

/// By broker name.
pub type Directory = BTreeMap<String, News>;

impl Node {
    pub(super) fn directory(&self) -> MutexGuard<'_, Directory> {
        self.shared.directory.lock().expect("a panic ends the process")
    }

    pub(super) async fn read_bulletins_forever(self: &Rc<Self>) {
        loop {
            let unread =
                || self.charter().teams.keys().find(|name| !self.directory().contains_key(*name)).cloned();
            let name = self.until(unread).await;
            self.directory().insert(name.clone(), News { heard_at: self.now(), ..News::default() });
            self.spawn(async move |node| {
                while let Some(team) = node.charter().teams.get(&name) {
                    let read = async {
                        if let Some(master) = team.master() {
                            let _ = node.read_bulletins(&name, master, team.epoch).await;
                        }
                        node.directory().entry(name.clone()).or_default().epoch = None;
                        node.sleep(REDIAL).await;
                    };
                    node.during((&name, team.epoch), read).await;
                }
                node.directory().remove(&name);
            });
        }
    }

    async fn read_bulletins(self: &Rc<Self>, name: &str, master: NodeId, epoch: Epoch) -> Never {
        let (mut wire, mut since) = (self.call(master, Purpose::Bulletins(epoch)).await?, None);
        let mut unlearnt = None;
        loop {
            let patience = if since.is_none() { FIRST_PATIENCE } else { PATIENCE };
            let Bulletin { listing, health, auto_creates, rules } =
                self.within(patience, wire.ask(&since)).await??;
            since = Some(listing.version);
            match rules {
                Some(rules) if name != self.name() => unlearnt = Some(rules),
                Some(rules) if master != self.id => self.broker.adopt_rules(rules).await,
                _ => {}
            }
            if let Some(rules) = unlearnt.take_if(|_| self.broker.is_in_office()) {
                self.spawn(async move |node| node.broker.learn_users(&rules).await);
            }
            let mut directory = self.directory();
            let news = directory.entry(name.into()).or_default();
            if listing.is_whole {
                news.topics.clear();
            }
            for (topic, settings) in listing.topics {
                match settings {
                    Some(settings) => news.topics.insert(topic, settings),
                    None => news.topics.remove(&topic),
                };
            }
            (news.health, news.auto_creates, news.epoch, news.heard_at) =
                (health, auto_creates, Some(epoch), self.now());
        }
    }

    pub(super) async fn serve_bulletins(
        &self,
        (caller, epoch): (NodeId, Epoch),
        mut wire: Wire,
    ) -> io::Result<()> {
        let copy = &self.copies[&0];
        self.within(PATIENCE, self.until(|| copy.leads_in(epoch).then_some(()))).await?;
        // Most new masters take office at once, and only then is their list of topics complete.
        let _ = self.within(INTERVAL, self.broker.until_in_office_is(true)).await;
        let mut told = Arc::default();
        while copy.leads_in(epoch) {
            let (since, _) = self.within(FIRST_PATIENCE, wire.next::<Option<u64>>()).await??;
            self.desk.seen_at.borrow_mut().insert(caller, self.now());
            if let Some(version) = since {
                self.broker
                    .relisted(version)
                    .or(self.broker.rules_after(&told))
                    .or(self.sleep(INTERVAL))
                    .await;
            }
            self.desk.seen_at.borrow_mut().retain(|_, &mut seen_at| self.now() < seen_at + PATIENCE);
            let reachable = self.desk.seen_at.borrow().keys().copied().collect();
            let health = Health { reachable, ..self.desk.health.borrow().clone().unwrap_or_default() };
            let (listing, auto_creates) = (self.broker.listing(since), self.broker.config.auto_create_topics);
            let before = std::mem::replace(&mut told, self.broker.rules());
            let rules = (!Arc::ptr_eq(&before, &told)).then(|| told.clone());
            wire::send(&wire.socket, &Bulletin { listing, health, auto_creates, rules }).await?;
        }
        Ok(())
    }
}
