//! The clients that are online. The first core keeps the register, and gives every core each group's roster.

mod assignment;
mod report;
mod roster;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use assignment::{Assignment, Strategy};
use foldhash::HashMap;
use futures_util::future::join_all;
pub use report::GroupReport;
pub use roster::{Member, Roster, StartFrom, Subscription};

use super::catalog::{Group, names};
use super::{Broker, Reason, Refusal};
use crate::runtime::{Bell, LocalFuture};
use crate::store::message::Message;

const REGISTER_CORE: usize = 0;
/// Clients send a heartbeat every 30 s.
const SILENT_FOR: Duration = Duration::from_secs(120);
/// How long after a start it may take until every client has been heard from again.
const REGROUPING: Duration = Duration::from_secs(40);
/// A client that has just joined learns the route of its retry topic during its first rebalance, and
/// would not use it until the next, 20 s later.
const SECOND_NOTICE_AFTER: Duration = Duration::from_secs(1);
const MAX_CLIENT_ID: usize = 1024;

/// How the broker reaches a client, whatever protocol it speaks.
pub trait Client {
    fn members_changed(&self, group: &str);
    /// For a member that keeps its own offsets.
    fn rewind(&self, group: &str, topic: &str, offsets: &[(u32, u64)]);
    /// Hands over the reply to a request, and says whether the client took it.
    fn deliver_reply(self: Rc<Self>, reply: &Message<'_>) -> LocalFuture<'static, bool>;
    fn disconnect(&self);
}

/// Names a connection, on any core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    core: usize,
    number: u64,
}

/// What every core knows.
#[derive(Default)]
pub struct Members {
    clients: RefCell<HashMap<Link, Rc<dyn Client>>>,
    links_made: Cell<u64>,
    rosters: RefCell<HashMap<String, Arc<Roster>>>,
    nobody: Arc<Roster>,
    /// First core only.
    register: RefCell<HashMap<Link, Registration>>,
    registered: Bell,
}

struct Registration {
    client_id: String,
    heard_at: Duration,
    groups: BTreeSet<String>,
}

pub fn check_client_id(id: &str) -> Result<(), Refusal> {
    let remark = || format!("a client id must be 1 to {MAX_CLIENT_ID} bytes long, not {}", id.len());
    if (1..=MAX_CLIENT_ID).contains(&id.len()) { Ok(()) } else { Err(Reason::BadParameter.because(remark())) }
}

impl Broker {
    pub fn new_link(&self) -> Link {
        Link {
            core: self.outbox.core(),
            number: self.members.links_made.replace(self.members.links_made.get() + 1),
        }
    }

    pub fn roster(&self, group: &str) -> Arc<Roster> {
        self.members.rosters.borrow().get(group).unwrap_or(&self.members.nobody).clone()
    }

    /// Notes that a client is alive, and a member of exactly the `groups` given. Every core knows so
    /// when this returns.
    pub async fn heartbeat(
        self: &Rc<Self>,
        (link, client): (Link, Rc<dyn Client>),
        client_id: String,
        groups: HashMap<String, Member>,
    ) -> Result<(), Refusal> {
        check_client_id(&client_id)?;
        groups.keys().try_for_each(|group| names::check_group(group))?;
        groups
            .values()
            .flat_map(|member| member.subscriptions.keys())
            .try_for_each(|topic| names::check_topic(topic))?;
        self.members.clients.borrow_mut().insert(link, client);
        self.on_core(REGISTER_CORE, async move |broker| {
            let names: BTreeSet<_> = groups.keys().cloned().collect();
            let registration =
                Registration { client_id, heard_at: broker.host.uptime(), groups: names.clone() };
            let before = broker.members.register.borrow_mut().insert(link, registration);
            broker.members.registered.ring();
            let left =
                before.into_iter().flat_map(|before| before.groups).filter(|group| !names.contains(group));
            let seats = left
                .map(|group| (group, None))
                .chain(groups.into_iter().map(|(group, member)| (group, Some(member))));
            broker.reseat(link, seats.collect()).await
        })
        .await
    }

    pub async fn leave_group(self: &Rc<Self>, link: Link, group: String) -> Result<(), Refusal> {
        self.on_core(REGISTER_CORE, async move |broker| broker.reseat(link, vec![(group, None)]).await).await
    }

    /// Call this when a connection has ended.
    pub async fn depart(self: &Rc<Self>, link: Link) {
        if self.members.clients.borrow_mut().remove(&link).is_none() {
            return;
        }
        self.on_core(REGISTER_CORE, async move |broker| {
            let registration = broker.members.register.borrow_mut().remove(&link);
            let seats = registration.into_iter().flat_map(|it| it.groups).map(|group| (group, None));
            // It can fail only for a group that was deleted meanwhile.
            let _ = broker.reseat(link, seats.collect()).await;
        })
        .await;
    }

    /// Puts a client into groups or takes it out, and tells whom it concerns.
    async fn reseat(
        self: &Rc<Self>,
        link: Link,
        seats: Vec<(String, Option<Member>)>,
    ) -> Result<(), Refusal> {
        // This core's rosters change before the first wait, so that they follow the order of the requests.
        let mut to_notify = Vec::new();
        let groups: Vec<_> = seats.iter().map(|(group, _)| group.clone()).collect();
        let revised = seats.into_iter().filter_map(|(group, member)| {
            let before = self.roster(&group);
            let roster = Arc::new(before.with(link, member, self.host.uptime())?);
            if !roster.has_same_readers_as(&before) {
                to_notify.push(group.clone());
            }
            for warning in roster.warnings().difference(&before.warnings()) {
                tracing::warn!("group {group}: {warning}");
            }
            Some((group, roster))
        });
        let revised: Vec<_> = revised.collect();
        if !revised.is_empty() {
            self.on_every_core(async move |broker| broker.members.adopt(revised)).await;
        }
        join_all(groups.iter().map(|group| self.note_subscriptions(group)))
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
        if !to_notify.is_empty() {
            let broker = self.clone();
            self.spawn(async move {
                broker.notify_members(to_notify.clone()).await;
                broker.host.sleep(SECOND_NOTICE_AFTER).await;
                broker.notify_members(to_notify).await;
            });
        }
        Ok(())
    }

    /// Makes durable what the start rule and a restart need to know of a group's members.
    async fn note_subscriptions(self: &Rc<Self>, group: &str) -> Result<(), Refusal> {
        let roster = self.roster(group);
        if roster.members.is_empty() {
            return Ok(());
        }
        let before = self.ensure_group(group).await?;
        self.retry_topic(group).await?;
        let noted = roster.filters.iter().map(|(topic, filters)| {
            let mut filters: BTreeSet<_> =
                filters.iter().map(|it| (it.language, it.expression.clone())).collect();
            if self.is_regrouping(&before) {
                filters.extend(before.subscriptions.get(topic).into_iter().flat_map(|it| it.filters.clone()));
            }
            self.subscribe(group, topic, Some(filters))
        });
        join_all(noted).await.into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    /// Whether members from before the start may yet be online without having said so.
    pub(super) fn is_regrouping(&self, group: &Group) -> bool {
        group.id < self.first_new_group.get() && self.host.uptime() < self.started_at + REGROUPING
    }

    async fn notify_members(self: &Rc<Self>, groups: Vec<String>) {
        self.on_every_core(async move |broker| {
            for group in &groups {
                broker.with_local_members(group, |_, client| client.members_changed(group));
            }
        })
        .await;
    }

    pub(super) async fn rewind_broadcast_members(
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

    fn with_local_members(&self, group: &str, visit: impl Fn(&Member, &dyn Client)) {
        let clients = self.members.clients.borrow();
        for (link, member) in &self.roster(group).members {
            clients.get(link).into_iter().for_each(|client| visit(member, &**client));
        }
    }

    /// Hands a reply, in RocketMQ's layout, to the client that made the request.
    pub(super) async fn deliver_reply(self: &Rc<Self>, client_id: Vec<u8>, reply: Vec<u8>) -> bool {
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

    /// Ends the connections of clients that have gone silent, after which they depart as any other.
    pub(super) async fn expire_silent_forever(self: Rc<Self>) {
        loop {
            let heard_at = self
                .members
                .register
                .borrow()
                .iter()
                .map(|(&link, it)| (link, it.heard_at))
                .min_by_key(|it| it.1);
            let Some((link, heard_at)) = heard_at else {
                self.members.registered.rung().await;
                continue;
            };
            match (heard_at + SILENT_FOR).checked_sub(self.host.uptime()).filter(|left| !left.is_zero()) {
                Some(left) => self.host.sleep(left).await,
                None => {
                    self.on_core(link.core, async move |broker| {
                        broker
                            .members
                            .clients
                            .borrow()
                            .get(&link)
                            .into_iter()
                            .for_each(|client| client.disconnect());
                        broker.depart(link).await;
                    })
                    .await;
                    self.host.pause().await;
                }
            }
        }
    }
}

impl Members {
    fn adopt(&self, revised: Vec<(String, Arc<Roster>)>) {
        let mut rosters = self.rosters.borrow_mut();
        for (group, roster) in revised {
            if roster.members.is_empty() {
                rosters.remove(&group);
            } else {
                rosters.insert(group, roster);
            }
        }
    }
}
