//! POP: the broker lends out messages from any queue, and takes back those that are not acknowledged.
//!
//! A message is delivered again from where it lies. There is no retry topic, so no two groups' retries can mix.

mod counter;
mod leases;
mod lending;
mod lobby;
mod returns;

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use counter::{Counter, Party, Reader};
use futures_lite::FutureExt;
use futures_lite::future::poll_once;
pub use leases::{Extension, Receipts};
pub use lending::MAX_LEASES;
use lending::{Claim, Loan};
pub use lobby::Lobby;

use super::filter::fingerprint;
use super::pull::{MAX_ROOM, MAX_WAIT};
use super::scan::Wants;
use super::shard::Shard;
use super::{Broker, Filter, Link, Permission, Reason, Refusal, names};
use crate::runtime::Millis;

/// How far past its wait a pop may go on through messages that it does not want.
const OVERTIME: Duration = Duration::from_secs(1);
const MAX_INVISIBLE: Millis = 12 * 3600 * 1000;
/// One pop in so many looks at the group's retries first, so that a backlog does not starve them.
const RETRIES_FIRST: u64 = 16;

pub struct Pop<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    /// Any, if none is given.
    pub queue: Option<u32>,
    pub max_messages: usize,
    pub invisible: Millis,
    pub filter: Arc<Filter>,
    pub wait: Duration,
    pub starts_at_first: bool,
    pub is_ordered: bool,
    /// An ordered pop that repeats this gets the same messages again.
    pub attempt_id: Option<&'a [u8]>,
    /// The messages come back when this departs, however long they have left.
    pub borrower: Option<Link>,
    /// Given by a client that leaves all to the broker: it reads no retry topic, gives up on no message,
    /// and gets its lite topics if its group is bound to this topic.
    pub client_id: Option<&'a str>,
}

#[derive(Default)]
pub struct Popped {
    /// With a queue and an offset, this is the receipt for a message.
    pub token: Millis,
    /// Messages in RocketMQ's layout, end to end, those of each queue together.
    pub records: Vec<u8>,
    /// About how many more could be had.
    pub remaining: u64,
    /// They are from the group's retry topic, and so are their receipts.
    pub are_retries: bool,
}

fn check_invisible(invisible: Millis) -> Result<(), Refusal> {
    let remark = || format!("an invisible time of {invisible} ms is over the limit of 12 hours");
    if invisible <= MAX_INVISIBLE { Ok(()) } else { Err(Reason::BadInvisibleTime.because(remark())) }
}

impl Broker {
    /// Each attempt first waits for a `turn`, by which the caller bounds the replies that it must hold.
    /// Once the client has `abandoned` the pop, nothing stays on lease for it.
    pub async fn pop<Turn>(
        self: &Rc<Self>,
        mut pop: Pop<'_>,
        turn: impl AsyncFn() -> Result<Turn, Refusal>,
        abandoned: impl Future<Output = ()>,
    ) -> Result<Popped, Refusal> {
        check_invisible(pop.invisible)?;
        let (topic, deadline) = (self.topic(pop.topic)?.id, self.host.uptime() + pop.wait.min(MAX_WAIT));
        let group = self.subscribe(pop.group, pop.topic, None).await?.id;
        let (mut place, mut abandoned) = (None, pin!(abandoned));
        loop {
            pop.max_messages = self.pace_delivery(group, pop.max_messages).await?;
            let held = match poll_once(turn()).await {
                Some(held) => held?,
                None => {
                    // A client that is slow to read must not hold up the line.
                    place = None;
                    let give_up = async {
                        abandoned.as_mut().await;
                        Err(Refusal::client_has_left())
                    };
                    turn().or(give_up).await?
                }
            };
            let claim = self.claim(&pop)?;
            // In line before it looks, it cannot miss what comes in between.
            let place = place.get_or_insert_with(|| {
                self.lobby.enter((topic, claim.party), (pop.queue, pop.filter.fingerprint))
            });
            let (popped, retry_at) = self.attempt(&pop, claim).await?;
            drop(held);
            if poll_once(abandoned.as_mut()).await.is_some() {
                self.undo_loan(
                    (pop.group, pop.topic),
                    &popped,
                    Extension { invisible: 0, is_uncounted: true },
                )
                .await;
                return Err(Refusal::client_has_left());
            }

            let deadline = if self.is_in_office() { deadline } else { Duration::ZERO };
            let time_left = deadline.saturating_sub(self.host.uptime());
            if popped.records.is_empty() && retry_at == 0 && self.host.uptime() < deadline + OVERTIME {
                self.host.pause().await;
            } else if !popped.records.is_empty() || time_left.is_zero() {
                return Ok(popped);
            } else {
                let until_retry = Duration::from_millis(retry_at.saturating_sub(self.host.now()).max(1));
                let wait = async {
                    place.called.rung().or(self.host.sleep(time_left.min(until_retry))).await;
                    Ok(())
                };
                let give_up = async {
                    abandoned.as_mut().await;
                    Err(Refusal::client_has_left())
                };
                give_up.or(wait).await?;
            }
        }
    }

    /// Returns the first loan that any shard makes, or when it is worth trying again.
    async fn attempt(self: &Rc<Self>, pop: &Pop<'_>, claim: Claim) -> Result<(Popped, Millis), Refusal> {
        let mut claims =
            [Some((claim.clone(), false)), self.claim_on_retries(pop, claim).map(|claim| (claim, true))];
        if self.host.random().is_multiple_of(RETRIES_FIRST) {
            claims.reverse();
        }
        let mut retry_at = Millis::MAX;
        for (claim, are_retries) in claims.into_iter().flatten() {
            for (shard, queue) in claim.stops(self.host.random())? {
                let (topic, group, begun) = (claim.topic.id, claim.group.id, self.host.uptime());
                let (claim, token) = (Claim { queue, ..claim.clone() }, self.host.now());
                let lend =
                    async move |broker: &Rc<Self>, shard: &Rc<Shard>| broker.lend(shard, &claim, token).await;
                let Loan { records, remaining, retry_at: there } = self.on_shard(shard, lend).await?;
                if !records.is_empty() {
                    self.note_delivery(topic, group, &records, begun);
                    return Ok((Popped { token, records, remaining, are_retries }, there));
                }
                retry_at = retry_at.min(there);
            }
        }
        Ok((Popped { token: self.host.now(), ..Popped::default() }, retry_at))
    }

    fn claim(&self, pop: &Pop<'_>) -> Result<Claim, Refusal> {
        let (topic, group) = (self.topic(pop.topic)?.clone(), self.group(pop.group)?);
        topic.require(Permission::READ)?;
        group.require_consuming(false)?;
        let reader = match pop.client_id.filter(|_| group.reads_lite_topics_of(pop.topic)) {
            Some(_) if group.lite.reads_all => Reader::AllLite,
            Some(client_id) => Reader::subscriber(client_id),
            None => Reader::Ordinary,
        };
        let is_ordered = pop.is_ordered || group.settings.is_ordered || reader != Reader::Ordinary;
        Ok(Claim {
            party: Party { reader, group: group.id },
            wants: self.wants(&group, &self.roster(pop.group), pop.topic, pop.filter.clone()),
            fingerprint: pop.filter.fingerprint,
            ordered_attempt: is_ordered.then(|| pop.attempt_id.map_or(0, fingerprint)),
            max_messages: pop.max_messages.clamp(1, MAX_ROOM.messages),
            queue: pop.queue,
            invisible: pop.invisible,
            borrower: pop.borrower.map(|link| self.note_borrower(link)),
            client_drops_old: pop.client_id.is_none(),
            starts_at_first: pop.starts_at_first,
            core: self.outbox.core(),
            topic,
            group,
        })
    }

    /// The retry topic has the dead letters that were sent back, and what members that pull have failed.
    fn claim_on_retries(&self, pop: &Pop<'_>, claim: Claim) -> Option<Claim> {
        pop.client_id
            .filter(|_| claim.party.reader == Reader::Ordinary && !names::is_retry(pop.topic.as_bytes()))?;
        Some(Claim {
            topic: self.topic(names::retry_topic(pop.group)).ok()?.clone(),
            wants: Wants::RetriesOf { topic: claim.topic.clone(), own: pop.filter.clone() },
            fingerprint: fingerprint((claim.topic.id, claim.fingerprint)),
            ordered_attempt: None,
            queue: None,
            ..claim
        })
    }
}
