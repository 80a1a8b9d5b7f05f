//! Who is connected, as tools show it, and what they ask of one consumer.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;

use super::{Client, Member};
use crate::broker::{Broker, Reason, Refusal};

#[derive(Clone, Debug)]
pub struct Introduction {
    /// Empty until the client has said.
    pub client_id: String,
    pub address: SocketAddr,
    /// By RocketMQ's name for it.
    pub language: &'static str,
    /// RocketMQ's ordinal of the client's release.
    pub version: i32,
}

pub enum Inquiry {
    /// Its queues, offsets and rates, and perhaps its threads.
    State { with_threads: bool },
    /// To handle a message, which is in RocketMQ's layout, out of turn.
    Consume(Vec<u8>),
}

impl Broker {
    pub async fn consumers(self: &Rc<Self>, group: &str) -> Vec<(Introduction, Member)> {
        let group = group.to_owned();
        let introduce = async move |broker: &Rc<Self>| {
            let (roster, clients) = (broker.roster(&group), broker.members.clients.borrow());
            let local = roster.members.iter().filter_map(|(link, member)| Some((clients.get(link)?, member)));
            local.map(|(client, member)| (client.introduce(), Member::clone(member))).collect::<Vec<_>>()
        };
        self.on_every_core(introduce).await.concat()
    }

    /// By group: the one that is `wanted`, or all.
    pub async fn producers(self: &Rc<Self>, wanted: Option<&str>) -> BTreeMap<String, Vec<Introduction>> {
        let wanted = wanted.map(str::to_owned);
        let introduce =
            async move |broker: &Rc<Self>| broker.members.producers.borrow().introduce(wanted.as_deref());
        let mut by_group = BTreeMap::<_, Vec<_>>::new();
        for (group, producer) in self.on_every_core(introduce).await.into_iter().flatten() {
            by_group.entry(group).or_default().push(producer);
        }
        by_group
    }

    /// Returns the member's answer as it gave it.
    pub async fn inquire(
        self: &Rc<Self>,
        group: &str,
        client_id: &str,
        inquiry: Inquiry,
    ) -> Result<Vec<u8>, Refusal> {
        let remark = format!("no member {client_id:.255} of group {group:.255} is online");
        let offline = Reason::Undeliverable.because(remark);
        let link = self.roster(group).members.iter().find(|(_, it)| it.client_id == client_id).map(|it| it.0);
        let (Some(link), group) = (link, group.to_owned()) else { return Err(offline) };
        self.on_core(link.core, async move |broker| {
            let client: Rc<dyn Client> =
                broker.members.clients.borrow().get(&link).cloned().ok_or(offline)?;
            client.inquire(&group, inquiry).await.map_err(|remark| Reason::Undeliverable.because(remark))
        })
        .await
    }
}
