//! Creating, changing and deleting users.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::rules::Account;
use super::{ADMIN, Right, Rule, Rules, Secret};
use crate::broker::{Broker, Reason, Refusal, names};

/// Deleted ones count too, until their names are used again.
const MAX_ACCOUNTS: usize = 10_000;
const MAX_RIGHTS_EACH: usize = 256;
const MAX_RIGHTS_IN_ALL: usize = 50_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    #[serde(serialize_with = "Secret::unless_for_people")]
    pub secret: Secret,
    pub is_enabled: bool,
    pub rights: BTreeSet<Right>,
}

/// All that is ever told of a user.
#[derive(Debug, Serialize, Deserialize)]
pub struct UserSummary {
    pub name: String,
    pub is_enabled: bool,
    pub rights: BTreeSet<Right>,
}

/// What is not given stays as it is.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UserEdit {
    pub secret: Option<Secret>,
    pub is_enabled: Option<bool>,
    /// These go before the others are granted.
    pub revoked: BTreeSet<Right>,
    pub granted: BTreeSet<Right>,
}

pub fn check_user_name(name: &str) -> Result<(), Refusal> {
    names::check("a user's name", name, 64, "._-@")
}

impl User {
    pub(super) fn admin(secret: Secret) -> Self {
        Self { secret, is_enabled: true, rights: [Right::Admin].into() }
    }

    fn can_administer(&self) -> bool {
        self.is_enabled && self.rights.contains(&Right::Admin)
    }
}

impl UserEdit {
    fn apply(self, mut user: User) -> Result<User, Refusal> {
        self.secret.iter().try_for_each(Secret::check)?;
        self.granted.iter().try_for_each(Right::check)?;
        user.rights.retain(|right| !self.revoked.contains(right));
        user.rights.extend(self.granted);
        let (secret, is_enabled) =
            (self.secret.unwrap_or(user.secret), self.is_enabled.unwrap_or(user.is_enabled));
        Ok(User { secret, is_enabled, ..user })
    }
}

impl Broker {
    /// In the order of their names.
    pub fn users(&self) -> Vec<UserSummary> {
        let users = self.access.users.borrow();
        let mut all = Vec::from_iter(users.iter().map(|(name, user)| UserSummary {
            name: String::from_utf8_lossy(name).into(),
            is_enabled: user.is_enabled,
            rights: user.rights.clone(),
        }));
        all.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        all
    }

    /// Repeating this succeeds, since tools ask each broker, and one may have learnt of the user from another.
    pub async fn create_user(self: &Rc<Self>, name: &str, edit: UserEdit) -> Result<(), Refusal> {
        let secret =
            edit.secret.clone().ok_or_else(|| Reason::BadParameter.because("a user needs a secret"))?;
        let user = edit.apply(User { secret, is_enabled: true, rights: BTreeSet::new() })?;
        self.revise_user(name, |name, present| match present {
            Some(other) if other != user => {
                Err(Reason::BadParameter.because(format!("the user {name} exists")))
            }
            _ => Ok(Some(user)),
        })
        .await
    }

    pub async fn update_user(self: &Rc<Self>, name: &str, edit: UserEdit) -> Result<(), Refusal> {
        self.revise_user(name, |name, present| {
            edit.apply(present.ok_or_else(|| Reason::NoUser.because(format!("there is no user {name}")))?)
                .map(Some)
        })
        .await
    }

    /// Deleting what is not there succeeds.
    pub async fn delete_user(self: &Rc<Self>, name: &str) -> Result<(), Refusal> {
        self.revise_user(name, |_, _| Ok(None)).await
    }

    async fn revise_user(
        self: &Rc<Self>,
        name: &str,
        revise: impl FnOnce(&str, Option<User>) -> Result<Option<User>, Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        check_user_name(name)?;
        let has_own_admin = self.config.admittance.admin_secret.is_some();
        if has_own_admin && name == ADMIN {
            return Err(
                Reason::BadParameter.because(format!("the user {ADMIN} comes from --admin-secret-file"))
            );
        }
        let name = name.to_owned();
        self.make_rule(move |broker, rules| {
            let account = rules.accounts.get(&name);
            let present = account.and_then(|account| account.user.as_ref());
            let user = revise(&name, present.cloned())?;
            if user.as_ref() == present {
                return Ok(None);
            }
            rules.check_with(&name, user.as_ref(), has_own_admin)?;
            match &user {
                Some(User { is_enabled, rights, .. }) => {
                    tracing::info!(user = name, is_enabled, ?rights, "a user is set")
                }
                None => tracing::info!(user = name, "a user is deleted"),
            }
            let changed_at = broker.host.now().max(account.map_or(0, |before| before.changed_at + 1));
            Ok(Some(Rule::Account(name, Account { changed_at, user }.into())))
        })
        .await
    }
}

impl Rules {
    /// Whether they would be sound with `user` in the place of `name`.
    fn check_with(&self, name: &str, user: Option<&User>, has_own_admin: bool) -> Result<(), Refusal> {
        let all = || self.users().filter(|(other, _)| *other != name).map(|(_, other)| other).chain(user);
        let fault = if !has_own_admin && all().next().is_some() && !all().any(User::can_administer) {
            "no user would be able to administer the broker; make an admin first".into()
        } else if !self.accounts.contains_key(name) && self.accounts.len() >= MAX_ACCOUNTS {
            format!("a broker remembers at most {MAX_ACCOUNTS} users' names; use a deleted one again")
        } else if user.is_some_and(|user| user.rights.len() > MAX_RIGHTS_EACH)
            || all().map(|user| user.rights.len()).sum::<usize>() > MAX_RIGHTS_IN_ALL
        {
            format!(
                "a user has at most {MAX_RIGHTS_EACH} rights, and all together {MAX_RIGHTS_IN_ALL}; use patterns"
            )
        } else {
            return Ok(());
        };
        Err(Reason::BadParameter.because(fault))
    }
}
