//! Asking producers about the transactions that they have left open.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;

use super::{Transaction, TransactionKey};
use crate::broker::kind::PRODUCER_GROUP;
use crate::broker::ledger::{Change, Holder};
use crate::broker::shard::Shard;
use crate::broker::{Broker, retry};
use crate::runtime::{Bell, Millis};
use crate::store::message::Message;
use crate::store::properties::Properties;

const MAX_CHECKS: u32 = 15;
const CHECK_INTERVAL: Millis = 30_000;
/// A Java producer drops checks once 2,000 are waiting, so a flood of them is spread out.
const CHECKS_AT_ONCE: usize = 200;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(50);
/// How soon a producer's arrival, or a step of the clock, is noticed.
const MAX_SLEEP: Millis = 500;

#[derive(Default)]
pub struct Checks {
    schedule: RefCell<BTreeSet<(Millis, TransactionKey)>>,
    /// Most transactions end long before their check, and should not wake the checker.
    is_awake: Cell<bool>,
    added: Bell,
}

impl Checks {
    pub fn add(&self, at: Millis, key: TransactionKey) {
        self.schedule.borrow_mut().insert((at, key));
        if !self.is_awake.replace(true) {
            self.added.ring();
        }
    }

    pub fn remove(&self, at: Millis, key: TransactionKey) {
        self.schedule.borrow_mut().remove(&(at, key));
    }

    pub fn forget_all(&self) {
        self.schedule.take();
    }

    fn take_due(&self, now: Millis) -> Vec<TransactionKey> {
        let mut schedule = self.schedule.borrow_mut();
        schedule
            .extract_if(..(now + 1, TransactionKey(0, Default::default())), |_| true)
            .take(CHECKS_AT_ONCE)
            .map(|it| it.1)
            .collect()
    }
}

impl Transaction {
    pub fn is_exhausted(&self) -> bool {
        self.checks >= MAX_CHECKS
    }
}

/// The transactions that are due for a check, by the group that has no producer online.
type Orphans = BTreeMap<Vec<u8>, Vec<TransactionKey>>;

impl Broker {
    pub(in crate::broker) async fn check_back_forever(self: Rc<Self>, shard: Rc<Shard>) {
        let (checks, mut orphans, mut adopt_at) = (&shard.checks, Orphans::new(), Duration::ZERO);
        loop {
            if self.host.uptime() >= adopt_at {
                self.adopt_orphans(&shard, &mut orphans).await;
                adopt_at = self.host.uptime() + Duration::from_millis(MAX_SLEEP);
            }
            let next = checks.schedule.borrow().first().map(|&(at, _)| at.saturating_sub(self.host.now()));
            match next {
                Some(0) => {
                    self.check(&shard, checks.take_due(self.host.now()), &mut orphans).await;
                    self.host.sleep(BETWEEN_ROUNDS).await;
                }
                None if orphans.is_empty() && !checks.is_awake.replace(false) => checks.added.rung().await,
                _ => {
                    let wait = Duration::from_millis(next.unwrap_or(MAX_SLEEP).min(MAX_SLEEP));
                    checks.added.rung().or(self.host.sleep(wait)).await;
                }
            }
        }
    }

    async fn adopt_orphans(self: &Rc<Self>, shard: &Shard, orphans: &mut Orphans) {
        for (group, mut keys) in std::mem::take(orphans) {
            if self.has_producer(&group).await {
                let open = keys.into_iter().filter_map(|key| Some((shard.transaction(key)?.check_at, key)));
                open.for_each(|(at, key)| shard.checks.add(at, key));
                continue;
            }
            // Looking at a few each time keeps the list short without making a long one costly.
            keys.extract_if(..keys.len().min(CHECKS_AT_ONCE), |&mut key| shard.transaction(key).is_none())
                .count();
            orphans.extend((!keys.is_empty()).then_some((group, keys)));
        }
    }

    async fn check(self: &Rc<Self>, shard: &Shard, due: Vec<TransactionKey>, orphans: &mut Orphans) {
        // No producer may hear of a half message that a crash could take back.
        shard.store.commit().await;
        let mut asked = Vec::new();
        for key in due {
            let Some(transaction) = shard.transaction(key).filter(|it| !it.is_exhausted()) else { continue };
            let record = match shard.load_held(Holder::Transaction(key)).await {
                Ok(Some(record)) => record,
                Ok(None) => continue,
                Err(error) => {
                    tracing::error!("a transaction cannot be checked: {error}");
                    shard.checks.add(self.host.now() + CHECK_INTERVAL, key);
                    continue;
                }
            };
            let half = Message::decode(&mut &record[..]).expect("it was checked");
            let group = half.properties.get(PRODUCER_GROUP).unwrap_or_default();
            if orphans.contains_key(group)
                || !self.ask_a_producer(group, question(&half, transaction.checks + 1)).await
            {
                orphans.entry(group.into()).or_default().push(key);
                continue;
            }
            asked.push(key);
            if transaction.checks + 1 == MAX_CHECKS {
                let id = half.unique_key().escape_ascii();
                tracing::warn!(
                    "transaction {id} has had its last check; if it stays open, see `pintle transaction list`"
                );
            }
        }
        if !asked.is_empty() {
            let next = self.host.now() + CHECK_INTERVAL;
            asked
                .iter()
                .filter(|&&key| shard.transaction(key).is_some())
                .for_each(|&key| shard.checks.add(next, key));
            shard.store.change(Change::Checked(asked, next));
        }
    }
}

/// The half message as the producer is shown it.
fn question(half: &Message<'_>, number: u32) -> Vec<u8> {
    let number = number.to_string();
    let properties = retry::with_properties(
        half,
        &[("TRAN_MSG", b"true"), ("TRANSACTION_CHECK_TIMES", number.as_bytes())],
    );
    let mut record = Vec::new();
    Message { properties: Properties(&properties), ..*half }.encode(&mut record);
    record
}
