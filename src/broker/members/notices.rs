//! Reaching clients unasked, on whichever cores hold their connections.

use std::rc::Rc;
use std::sync::Arc;

use super::{Client, Link, Member, REGISTER_CORE};
use crate::broker::Broker;
use crate::store::message::Message;

impl Broker {
    pub(super) async fn notify_members(self: &Rc<Self>, groups: Vec<String>) {
        self.on_every_core(async move |broker| {
            for group in &groups {
                broker.with_local_members(group, |_, client| client.members_changed(group));
            }
        })
        .await;
    }

    pub(in crate::broker) async fn rewind_broadcast_members(
        self: &Rc<Self>,
        group: &str,
        topic: &str,
        offsets: &[(u32, u64)],
    ) {
        let (group, topic, offsets) = (group.to_owned(), topic.to_owned(), offsets.to_vec());
        self.on_every_core(async move |broker| {
            broker.with_local_members(&group, |member, client| {
                if member.is_broadcast {
                    client.rewind(&group, &topic, &offsets);
                }
            });
        })
        .await;
    }

    pub(in crate::broker) fn notify_lite_lost(&self, link: Link, name: Arc<str>) {
        self.run_on(link.core, move |broker| {
            broker.with_client(link, |client| client.lite_topic_lost(&name));
        });
    }

    /// Does nothing unless the client is connected to this core.
    pub(super) fn with_client(&self, link: Link, visit: impl FnOnce(&dyn Client)) {
        if let Some(client) = self.members.clients.borrow().get(&link) {
            visit(&**client);
        }
    }

    fn with_local_members(&self, group: &str, visit: impl Fn(&Member, &dyn Client)) {
        for (link, member) in &self.roster(group).members {
            self.with_client(*link, |client| visit(member, client));
        }
    }

    /// Hands a reply, in RocketMQ's layout, to the client that made the request.
    pub(in crate::broker) async fn deliver_reply(
        self: &Rc<Self>,
        client_id: Vec<u8>,
        reply: Vec<u8>,
    ) -> bool {
        let find = async move |broker: &Rc<Self>| {
            let register = broker.members.register.borrow();
            let links =
                register.iter().filter(|(_, registration)| registration.client_id.as_bytes() == client_id);
            links.max_by_key(|(_, registration)| registration.heard_at).map(|(&link, _)| link)
        };
        let Some(link) = self.on_core(REGISTER_CORE, find).await else { return false };
        self.on_core(link.core, async move |broker| {
            let client = broker.members.clients.borrow().get(&link).cloned();
            match client.zip(Message::decode(&mut &reply[..])) {
                Some((client, reply)) => client.deliver_reply(&reply).await,
                None => false,
            }
        })
        .await
    }
}
