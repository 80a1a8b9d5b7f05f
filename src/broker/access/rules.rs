//! Users and quotas as the first shard's log has them, and how cores and other nodes learn of them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::quota::Quota;
use super::{Limited, User};
use crate::broker::catalog::SHARD;
use crate::broker::ledger::Change;
use crate::broker::{Broker, Reason, Refusal};
use crate::runtime::Millis;

/// Of two brokers' accounts of one name, the later holds. So a deleted user leaves one too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub(super) changed_at: Millis,
    pub(super) user: Option<User>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Rule {
    Account(String, Box<Account>),
    /// In messages a second.
    Quota(Limited, Option<u32>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rules {
    pub(super) accounts: BTreeMap<String, Account>,
    pub(in crate::broker) quotas: BTreeMap<Limited, Arc<Quota>>,
}

impl Rules {
    pub(in crate::broker) fn apply(&mut self, rule: Rule) {
        match rule {
            Rule::Account(name, account) => _ = self.accounts.insert(name, *account),
            Rule::Quota(limited, Some(rate)) => _ = self.quotas.insert(limited, Arc::new(Quota::new(rate))),
            Rule::Quota(limited, None) => _ = self.quotas.remove(&limited),
        }
    }

    pub(super) fn users(&self) -> impl Iterator<Item = (&str, &User)> {
        self.accounts.iter().filter_map(|(name, account)| Some((&**name, account.user.as_ref()?)))
    }
}

impl Broker {
    pub fn rules(&self) -> Arc<Rules> {
        self.access.rules.borrow().clone()
    }

    /// Returns when they are no longer the `known` ones.
    pub async fn rules_after(&self, known: &Arc<Rules>) {
        while Arc::ptr_eq(&self.rules(), known) {
            self.access.changed.listen().await;
        }
    }

    /// Logs the rule that `decide` makes, if any. It is durable, and known on every core, when this returns.
    pub(super) async fn make_rule(
        self: &Rc<Self>,
        decide: impl FnOnce(&Self, &Rules) -> Result<Option<Rule>, Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        self.on_shard(SHARD, async move |broker, shard| {
            if let Some(remark) = shard.refuses_sends.get() {
                return Err(Reason::Unavailable.because(remark));
            }
            let rule = decide(broker, &shard.store.ledger().rules)?;
            broker.log_rules(rule).await;
            Ok(())
        })
        .await
    }

    /// Takes from another broker's rules what it knows better of users. Call this on the first core.
    pub async fn learn_users(self: &Rc<Self>, theirs: &Rules) {
        if !self.is_in_office() {
            return;
        }
        let is_later = |(name, account): &(&String, &Account)| {
            let own = &self.shard(SHARD).store.ledger().rules.accounts;
            own.get(*name).is_none_or(|known| known.changed_at < account.changed_at)
        };
        let later = theirs.accounts.iter().filter(is_later);
        let news = Vec::from_iter(later.map(|(name, it)| Rule::Account(name.clone(), it.clone().into())));
        if !news.is_empty() {
            let _engagement = self.engage();
            self.log_rules(news).await;
        }
    }

    async fn log_rules(self: &Rc<Self>, rules: impl IntoIterator<Item = Rule>) {
        let store = &self.shard(SHARD).store;
        rules.into_iter().for_each(|rule| store.change(Change::Rule(rule)));
        let _in_order = self.access.publishing.lock().await;
        let rules = Arc::new(store.ledger().rules.clone());
        store.flush().await;
        self.adopt_rules(rules).await;
    }

    /// Gives every core these. A node that is not the master has them from the master, as its log may be far behind.
    pub async fn adopt_rules(self: &Rc<Self>, rules: Arc<Rules>) {
        self.on_every_core(async move |broker| broker.access.adopt(rules, &broker.config.admittance)).await;
    }
}
