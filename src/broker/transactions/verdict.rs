//! Commits and rollbacks. A transaction is open only until the first, so no later one can change anything.

use std::cell::RefCell;
use std::rc::Rc;

use event_listener::Event;
use foldhash::HashSet;

use super::{TransactionKey, id_hash};
use crate::broker::kind::PRODUCER_GROUP;
use crate::broker::ledger::{Change, Holder};
use crate::broker::shard::Shard;
use crate::broker::{Broker, Principal, Reason, Refusal, dedup};
use crate::store::message::{Message, flag};
use crate::store::properties::{self, Properties, UNIQUE_KEY};
use crate::store::{Position, ShardId, TopicId};

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Outcome {
    Committed,
    RolledBack,
}

impl Outcome {
    pub fn of_flags(flags: u32) -> Option<Self> {
        match flags & flag::TRANSACTION {
            flag::COMMITTED => Some(Self::Committed),
            flag::ROLLED_BACK => Some(Self::RolledBack),
            _ => None,
        }
    }
}

/// A verdict, with whatever its giver says of the transaction. The id or the position is enough.
#[derive(Clone, Copy)]
pub struct Decision<'a> {
    pub giver: &'a Principal,
    pub outcome: Outcome,
    pub id: &'a [u8],
    /// Some clients cut it to 32 bits.
    pub position: Option<Position>,
    pub topic: Option<&'a str>,
    /// It must be the half message's. An operator names none.
    pub producer_group: Option<&'a [u8]>,
}

/// The ids that this core is carrying a verdict for. A second one waits, and so cannot overtake the first.
#[derive(Default)]
pub struct Deciding {
    ids: RefCell<HashSet<u64>>,
    ended: Event,
}

/// A verdict as a shard gets it.
#[derive(Clone)]
struct Ruling {
    giver: Principal,
    outcome: Outcome,
    id: u64,
    position: Option<Position>,
    topic: Option<TopicId>,
    producer_group: Option<u64>,
}

impl Broker {
    /// The verdict is committed when this returns. Repeating one succeeds while the first is remembered.
    pub async fn decide(self: &Rc<Self>, decision: Decision<'_>) -> Result<(), Refusal> {
        let id = id_hash(decision.id);
        while !decision.id.is_empty() && !self.deciding.ids.borrow_mut().insert(id) {
            self.deciding.ended.listen().await;
        }
        let decided = self.find_and_decide(decision, id).await;
        self.deciding.ids.borrow_mut().remove(&id);
        self.deciding.ended.notify(usize::MAX);
        decided
    }

    async fn find_and_decide(self: &Rc<Self>, decision: Decision<'_>, id: u64) -> Result<(), Refusal> {
        let position = decision.position.filter(|position| self.has_shard(position.shard()));
        let (outcome, producer_group) = (decision.outcome, decision.producer_group.map(id_hash));
        let ruling =
            Ruling { giver: decision.giver.clone(), outcome, id, position, topic: None, producer_group };
        match position {
            Some(position) if self.rule(position.shard(), ruling.clone()).await? => Ok(()),
            _ => Box::pin(self.search_and_decide(decision, ruling)).await,
        }
    }

    /// For a verdict whose id and position do not together name an open transaction.
    async fn search_and_decide(
        self: &Rc<Self>,
        decision: Decision<'_>,
        mut ruling: Ruling,
    ) -> Result<(), Refusal> {
        let (mut id, mut parked) = (decision.id, None);
        if let Some(position) = ruling.position.take() {
            parked = self
                .on_shard(position.shard(), async move |_, shard| shard.store.parked_at(position).await)
                .await?;
        }
        let half =
            parked.as_ref().and_then(|(topic, record)| Some((*topic, Message::decode(&mut &record[..])?)));
        // A position that was cut can be that of some other half message.
        if let Some((topic, half)) = half.filter(|(_, half)| id.is_empty() || id == half.unique_key()) {
            (id, ruling.id, ruling.topic) = (half.unique_key(), id_hash(half.unique_key()), Some(topic));
        } else if let Some(topic) = decision.topic {
            ruling.topic = Some(self.topic(topic)?.id);
        }
        for shard in self.shard_ids() {
            if self.rule(shard, ruling.clone()).await? {
                return Ok(());
            }
        }
        let earlier = match ruling.topic {
            Some(topic) => self.earlier(topic, id, true).await?.and_then(|earlier| earlier.outcome),
            None => None,
        };
        let state = match earlier {
            Some(outcome) if outcome == ruling.outcome => return Ok(()),
            Some(Outcome::Committed) => "was committed, and the first verdict is final",
            Some(Outcome::RolledBack) => "was rolled back, and the first verdict is final",
            None => "is unknown, or has been decided already",
        };
        Err(Reason::NotOpen.because(format!("transaction {:.100?} {state}", String::from_utf8_lossy(id))))
    }

    /// Says whether `shard` had the transaction open.
    async fn rule(self: &Rc<Self>, shard: ShardId, ruling: Ruling) -> Result<bool, Refusal> {
        self.on_shard(shard, async move |broker, shard| {
            let key = ruling.position.map(|position| TransactionKey(ruling.id, position)).or_else(|| {
                let open = shard.open_with_hash(ruling.id).into_iter();
                open.filter(|(_, it)| ruling.topic.is_none_or(|topic| topic == it.topic()))
                    .map(|(key, _)| key)
                    .next()
            });
            let Some((key, transaction)) = key.and_then(|key| Some((key, shard.transaction(key)?))) else {
                return Ok(false);
            };
            let Some(record) = shard.load_held(Holder::Transaction(key)).await? else { return Ok(false) };
            let half = Message::decode(&mut &record[..]).expect("it was checked");
            let group = half.properties.get(PRODUCER_GROUP).unwrap_or_default();
            if !ruling.giver.may_decide(&half) {
                return Err(
                    Reason::Unauthorized.because("this user may not publish to the transaction's topic")
                );
            } else if ruling.producer_group.is_some_and(|given| given != id_hash(group)) {
                return Err(Reason::NoPermission.because("the transaction is another producer group's"));
            } else if !shard.end(key, &half, ruling.outcome) {
                return Ok(false);
            }
            shard.store.commit().await;
            let window = broker
                .catalog
                .borrow()
                .topic_by_id(transaction.topic())
                .and_then(|it| dedup::window(it, true));
            broker.release(transaction.claim, window);
            Ok(true)
        })
        .await
    }
}

impl Shard {
    /// Says whether the transaction was still open.
    fn end(&self, key: TransactionKey, half: &Message<'_>, outcome: Outcome) -> bool {
        let Some(transaction) = self.transaction(key) else { return false };
        self.checks.remove(transaction.check_at, key);
        let flagged = |verdict| Message {
            system_flags: half.system_flags & !flag::TRANSACTION | verdict,
            half_position: half.position,
            ..*half
        };
        if outcome == Outcome::Committed {
            self.store.change_with(&[(transaction.queue, flagged(flag::COMMITTED))], Change::Decide(key));
        } else {
            // The mark is what a late resend finds.
            let mut id = Vec::new();
            properties::push(&mut id, UNIQUE_KEY, half.unique_key());
            let (stored_at, properties) = (self.host.now(), Properties(&id));
            let mark = Message { stored_at, body: &[], properties, ..flagged(flag::ROLLED_BACK) };
            self.store.park(transaction.topic(), &mark, |_| Change::Decide(key));
        }
        true
    }
}
