//! The clients that are online. The first core keeps the register, and gives every core each group's roster.

mod assignment;
mod introductions;
mod notices;
mod producers;
mod register;
mod report;
mod roster;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use assignment::{Assignment, Strategy};
use foldhash::{HashMap, HashSet};
pub use introductions::{Inquiry, Introduction};
pub use report::GroupReport;
pub use roster::{Member, Roster, StartFrom, Subscription};

use super::catalog::Group;
use super::{Broker, Reason, Refusal};
use crate::runtime::{Bell, LocalFuture};
use crate::store::message::Message;

const REGISTER_CORE: usize = 0;
/// How long after a start it may take until every client has been heard from again.
const REGROUPING: Duration = Duration::from_secs(40);
const MAX_CLIENT_ID: usize = 1024;

/// How the broker reaches a client, whatever protocol it speaks.
pub trait Client {
    fn introduce(&self) -> Introduction;
    /// Gives the answer of this member of the group, or why there is none.
    fn inquire(
        self: Rc<Self>,
        _group: &str,
        _inquiry: Inquiry,
    ) -> LocalFuture<'static, Result<Vec<u8>, String>> {
        Box::pin(async { Err("only a remoting client can be asked this".into()) })
    }
    /// For a member that divides queues with the others.
    fn members_changed(&self, _group: &str) {}
    /// For a member that keeps its own offsets.
    fn rewind(&self, _group: &str, _topic: &str, _offsets: &[(u32, u64)]) {}
    /// Another member has taken over a lite topic.
    fn lite_topic_lost(&self, _name: &str) {}
    /// Hands over the reply to a request, and says whether the client took it.
    fn deliver_reply(self: Rc<Self>, _reply: &Message<'_>) -> LocalFuture<'static, bool> {
        Box::pin(async { false })
    }
    /// Asks a producer for its verdict on a half message, and says whether the question is on its way.
    fn check_transaction(&self, half: &Message<'_>) -> bool;
    fn disconnect(&self);
}

/// Names a connection, on any core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(Default))]
pub struct Link {
    core: usize,
    number: u64,
    /// Another node passes on what the client says, which may also have a link of its own.
    is_forwarded: bool,
}

/// What every core knows.
#[derive(Default)]
pub struct Members {
    clients: RefCell<HashMap<Link, Rc<dyn Client>>>,
    links_made: Cell<u64>,
    /// The links that may have leases which end with them.
    borrowers: RefCell<HashSet<Link>>,
    producers: RefCell<producers::Producers>,
    rosters: RefCell<HashMap<String, Arc<Roster>>>,
    nobody: Arc<Roster>,
    /// First core only.
    register: RefCell<HashMap<Link, Registration>>,
    registered: Bell,
}

impl Members {
    pub fn forget_all(&self) {
        let Self { clients, borrowers, producers, rosters, register, .. } = self;
        drop((clients.take(), borrowers.take(), producers.take(), rosters.take(), register.take()));
    }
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
    pub fn new_link(&self, is_forwarded: bool) -> Link {
        Link {
            is_forwarded,
            core: self.outbox.core(),
            number: self.members.links_made.replace(self.members.links_made.get() + 1),
        }
    }

    /// What stands for `link`, which is of this core, in a lease.
    pub(super) fn note_borrower(&self, link: Link) -> NonZero<u64> {
        self.members.borrowers.borrow_mut().insert(link);
        self.borrower_id(link)
    }

    fn borrower_id(&self, Link { core, number, .. }: Link) -> NonZero<u64> {
        NonZero::<u64>::MIN.saturating_add(number * self.outbox.cores() as u64 + core as u64)
    }

    pub fn roster(&self, group: &str) -> Arc<Roster> {
        self.members.rosters.borrow().get(group).unwrap_or(&self.members.nobody).clone()
    }

    /// Whether members from before the start may yet be online without having said so.
    pub(super) fn is_regrouping(&self, group: &Group) -> bool {
        group.id < self.first_new_group.get() && self.host.uptime() < self.started_at.get() + REGROUPING
    }
}
