//! Who may do what, and how fast. Each edge proves who is asking, and says what the request needs.

mod quota;
mod rights;
mod rules;
mod secret;
mod users;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use async_lock::Mutex;
use event_listener::Event;
use foldhash::HashMap;
pub use quota::Limited;
pub use rights::{Need, Principal, Right};
pub use rules::{Rule, Rules};
pub use secret::Secret;
pub use users::{User, UserEdit, UserSummary, check_user_name};

use super::{Broker, Reason, Refusal};

/// The user whose secret is given at the start, and is not stored.
pub const ADMIN: &str = "admin";

#[derive(Clone, Debug, Default)]
pub struct Admittance {
    pub admin_secret: Option<Secret>,
    /// Unsigned requests may publish and subscribe although there are users.
    pub allows_anonymous: bool,
}

/// One core's copy of the rules.
#[derive(Default)]
pub(super) struct Access {
    rules: RefCell<Arc<Rules>>,
    /// Copies, so that cores share no reference count.
    users: RefCell<HashMap<Box<[u8]>, Arc<User>>>,
    has_users: Cell<bool>,
    has_quotas: Cell<bool>,
    changed: Event,
    publishing: Mutex<()>,
}

impl Access {
    pub fn new(admittance: &Admittance) -> Self {
        let access = Self::default();
        access.adopt(Arc::default(), admittance);
        access
    }

    fn adopt(&self, rules: Arc<Rules>, admittance: &Admittance) {
        let admin = admittance.admin_secret.clone().map(|secret| (ADMIN, User::admin(secret)));
        let users = rules.users().map(|(name, user)| (name, user.clone())).chain(admin);
        self.users.replace(users.map(|(name, user)| (name.as_bytes().into(), Arc::new(user))).collect());
        self.has_users.set(!self.users.borrow().is_empty());
        self.has_quotas.set(!rules.quotas.is_empty());
        self.rules.replace(rules);
        self.changed.notify(usize::MAX);
    }
}

impl Broker {
    /// Until there is one, anybody may do anything.
    #[inline]
    pub fn has_users(&self) -> bool {
        self.access.has_users.get()
    }

    /// For a request that has been authenticated before. It sees what has been granted or revoked since.
    pub fn principal(&self, name: Option<&[u8]>) -> Principal {
        match name {
            _ if !self.has_users() => Principal::Unrestricted,
            None if self.config.admittance.allows_anonymous => Principal::Guest,
            None => Principal::Stranger,
            Some(name) => match self.access.users.borrow().get(name) {
                Some(user) if user.is_enabled => Principal::User(user.clone()),
                _ => Principal::Stranger,
            },
        }
    }

    /// Who is asking, if the request names a user and `is_proven` by that user's secret.
    pub fn authenticate(
        &self,
        name: Option<&[u8]>,
        is_proven: impl FnOnce(&Secret) -> bool,
    ) -> Result<Principal, Refusal> {
        match self.principal(name) {
            Principal::User(user) if is_proven(&user.secret) => Ok(Principal::User(user)),
            Principal::User(_) | Principal::Stranger if name.is_some() => {
                Err(Reason::Unauthorized.because("the user is unknown or disabled, or the secret is wrong"))
            }
            principal => Ok(principal),
        }
    }
}
