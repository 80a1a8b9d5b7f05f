//! Limits on the messages a second that a topic takes, or a group is given. Clients are paced, and refused only
//! what would wait too long.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Rule;
use crate::broker::catalog::GroupId;
use crate::broker::{Acknowledge, Broker, Reason, Receipt, Refusal};
use crate::store::TopicId;

const MAX_WAIT: Duration = Duration::from_secs(1);
/// A client that has fallen behind its rate may catch up by this much at once. A delivery has no more than that.
const BURST: Duration = Duration::from_millis(100);
const MAX_QUOTAS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limited {
    Topic(TopicId),
    Group(GroupId),
}

/// All cores share it, as a client may be on any.
#[derive(Debug, Serialize, Deserialize)]
pub struct Quota {
    rate: u32,
    /// The uptime, in nanoseconds, by which all that has passed is paid for.
    #[serde(skip)]
    paid_at: AtomicU64,
}

impl Quota {
    pub(super) fn new(rate: u32) -> Self {
        Self { rate, paid_at: AtomicU64::new(0) }
    }

    /// How long the next message must wait.
    fn wait(&self, now: Duration) -> Result<Duration, Refusal> {
        let wait = Duration::from_nanos(self.paid_at.load(Relaxed)).saturating_sub(now);
        let remark = || format!("the quota of {} messages a second is over a second behind", self.rate);
        if wait <= MAX_WAIT { Ok(wait) } else { Err(Reason::OverQuota.because(remark())) }
    }

    fn charge(&self, messages: usize, now: Duration) {
        self.paid_at.fetch_max(now.saturating_sub(BURST).as_nanos() as u64, Relaxed);
        self.paid_at.fetch_add((messages as u64 * 1_000_000_000).div_ceil(self.rate.into()), Relaxed);
    }
}

/// The send is stored at once, which keeps its order, and only its acknowledgement waits.
struct Paced {
    broker: Rc<Broker>,
    sender: Rc<dyn Acknowledge>,
    until: Duration,
}

impl Acknowledge for Paced {
    fn acknowledge(&self, tag: u64, outcome: Result<Receipt<'_>, Refusal>) {
        let Ok(Receipt { queue, first_offset, positions, unique_key, recall }) = outcome else {
            return self.sender.acknowledge(tag, outcome);
        };
        let (positions, unique_key) = (positions.to_vec(), unique_key.to_vec());
        let (sender, recall) = (self.sender.clone(), recall.map(|(topic, due)| (topic.to_owned(), due)));
        let turn = self.broker.host.sleep(self.until.saturating_sub(self.broker.host.uptime()));
        self.broker.spawn(async move {
            turn.await;
            let (positions, unique_key) = (&positions[..], &unique_key[..]);
            let recall = recall.as_ref().map(|(topic, due)| (&**topic, *due));
            sender.acknowledge(tag, Ok(Receipt { queue, first_offset, positions, unique_key, recall }));
        });
    }
}

impl Broker {
    #[inline]
    fn quota(&self, limited: Limited) -> Option<Arc<Quota>> {
        self.access.has_quotas.get().then(|| self.access.rules.borrow().quotas.get(&limited).cloned())?
    }

    pub fn rate_limit(&self, limited: Limited) -> Option<u32> {
        self.quota(limited).map(|quota| quota.rate)
    }

    pub async fn set_rate_limit(self: &Rc<Self>, limited: Limited, rate: Option<u32>) -> Result<(), Refusal> {
        if self.rate_limit(limited) == rate {
            return Ok(());
        }
        self.make_rule(move |_, rules| {
            let is_new = rate.is_some() && !rules.quotas.contains_key(&limited);
            if rate == Some(0) || (is_new && rules.quotas.len() >= MAX_QUOTAS) {
                let remark =
                    format!("a quota is at least 1 a second, and a broker has at most {MAX_QUOTAS} quotas");
                return Err(Reason::BadParameter.because(remark));
            }
            Ok(Some(Rule::Quota(limited, rate)))
        })
        .await
    }

    /// Gives the `sender` back, or one that tells it later.
    #[inline]
    pub(in crate::broker) fn pace_send(
        self: &Rc<Self>,
        topic: TopicId,
        messages: usize,
        sender: Rc<dyn Acknowledge>,
    ) -> Result<Rc<dyn Acknowledge>, Refusal> {
        let Some(quota) = self.quota(Limited::Topic(topic)) else { return Ok(sender) };
        let now = self.host.uptime();
        let wait = quota.wait(now)?;
        quota.charge(messages, now);
        Ok(if wait.is_zero() {
            sender
        } else {
            Rc::new(Paced { broker: self.clone(), sender, until: now + wait })
        })
    }

    /// Waits until the group may be given more, and returns how many of the `wanted` messages.
    pub(in crate::broker) async fn pace_delivery(
        &self,
        group: GroupId,
        wanted: usize,
    ) -> Result<usize, Refusal> {
        let Some(quota) = self.quota(Limited::Group(group)) else { return Ok(wanted) };
        // Another member may come first each time, so the waiting has an end too.
        let give_up = self.host.uptime() + MAX_WAIT;
        while let wait = quota.wait(self.host.uptime())?
            && !wait.is_zero()
            && self.host.uptime() < give_up
        {
            self.host.sleep(wait).await;
        }
        Ok(wanted.min((f64::from(quota.rate) * BURST.as_secs_f64()).ceil() as usize))
    }

    pub(in crate::broker) fn charge_delivery(&self, group: GroupId, messages: usize) {
        self.quota(Limited::Group(group)).into_iter().for_each(|it| it.charge(messages, self.host.uptime()));
    }
}
