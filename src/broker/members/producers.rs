//! The producers that can be asked about transactions. Each core knows only those that are connected to it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;

use super::{Client, Introduction, Link};
use crate::broker::{Broker, names};
use crate::store::message::Message;

const MAX_GROUPS_PER_LINK: usize = 10_000;

#[derive(Default)]
pub struct Producers {
    by_group: HashMap<Vec<u8>, BTreeMap<u64, Rc<dyn Client>>>,
    by_link: HashMap<Link, BTreeSet<Vec<u8>>>,
}

impl Producers {
    fn remove(&mut self, link: Link, group: &[u8]) {
        self.by_link.entry(link).and_modify(|groups| _ = groups.remove(group));
        let is_last =
            |clients: &mut BTreeMap<_, _>| clients.remove(&link.number).is_some() && clients.is_empty();
        if self.by_group.get_mut(group).is_some_and(is_last) {
            self.by_group.remove(group);
        }
    }

    pub fn introduce(&self, wanted: Option<&str>) -> Vec<(String, Introduction)> {
        let groups =
            self.by_group.iter().filter(|(group, _)| wanted.is_none_or(|it| it.as_bytes() == *group));
        let each = groups.flat_map(|(group, clients)| clients.values().map(move |client| (group, client)));
        each.map(|(group, client)| (String::from_utf8_lossy(group).into(), client.introduce())).collect()
    }

    pub fn remove_all(&mut self, link: Link) {
        self.by_link.remove(&link).into_iter().flatten().for_each(|group| self.remove(link, &group));
    }
}

impl Broker {
    /// It counts until it is removed, or its link departs.
    pub fn add_producer(&self, link: Link, client: &Rc<impl Client + 'static>, group: &[u8]) {
        let producers = &mut *self.members.producers.borrow_mut();
        let groups = producers.by_link.entry(link).or_default();
        let is_sound = || str::from_utf8(group).is_ok_and(|group| names::check_group(group).is_ok());
        if !groups.contains(group) && groups.len() < MAX_GROUPS_PER_LINK && is_sound() {
            groups.insert(group.into());
            producers.by_group.entry(group.into()).or_default().insert(link.number, client.clone());
        }
    }

    pub fn remove_producer(&self, link: Link, group: &[u8]) {
        self.members.producers.borrow_mut().remove(link, group);
    }

    pub(in crate::broker) async fn has_producer(self: &Rc<Self>, group: &[u8]) -> bool {
        let group = group.to_vec();
        let has =
            async move |broker: &Rc<Self>| broker.members.producers.borrow().by_group.contains_key(&group);
        self.on_every_core(has).await.contains(&true)
    }

    /// Says whether some producer of `group` is being shown `half`, which is in RocketMQ's layout. It is
    /// drawn by lot, so that one that never answers does not use up all the checks.
    pub(in crate::broker) async fn ask_a_producer(self: &Rc<Self>, group: &[u8], half: Vec<u8>) -> bool {
        let (question, cores, lot) =
            (std::sync::Arc::new((group.to_vec(), half)), self.outbox.cores(), self.host.random());
        for core in (0..cores).cycle().skip(lot as usize % cores).take(cores) {
            let question = question.clone();
            let ask = async move |broker: &Rc<Self>| {
                let (producers, (group, half)) = (broker.members.producers.borrow(), &*question);
                let Some((clients, half)) =
                    producers.by_group.get(group).zip(Message::decode(&mut &half[..]))
                else {
                    return false;
                };
                let mut in_turn =
                    clients.values().cycle().skip((lot >> 32) as usize % clients.len()).take(clients.len());
                in_turn.any(|client| client.check_transaction(&half))
            };
            if self.on_core(core, ask).await {
                return true;
            }
        }
        false
    }
}
