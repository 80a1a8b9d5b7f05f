//! Taking up the work of a master, and laying it down.
//!
//! A broker that stands alone takes office as it starts. A replica does when it is promoted, and may leave it to
//! another and take it again. Out of office it appends nothing.

use std::cell::Cell;
use std::rc::Rc;

use event_listener::Event;
use futures_lite::FutureExt;
use futures_util::future::join_all;

use super::{Broker, names};

#[derive(Default)]
pub struct Office {
    is_held: Cell<bool>,
    /// Requests that this core is serving, other than sends.
    engagements: Cell<usize>,
    changed: Event,
    ended: Event,
}

/// While a request has this, the broker does not finish leaving office.
pub struct Engagement(Rc<Broker>);

impl Drop for Engagement {
    fn drop(&mut self) {
        self.0.office.engagements.update(|count| count - 1);
    }
}

impl Broker {
    /// Only then may a request be begun that could change anything.
    #[inline]
    pub fn is_in_office(&self) -> bool {
        self.office.is_held.get()
    }

    #[inline]
    pub fn engage(self: &Rc<Self>) -> Engagement {
        self.office.engagements.update(|count| count + 1);
        Engagement(self.clone())
    }

    pub async fn until_in_office_is(&self, wanted: bool) {
        while self.is_in_office() != wanted {
            self.office.changed.listen().await;
        }
    }

    fn hold_office(&self, is_held: bool) {
        self.office.is_held.set(is_held);
        self.office.changed.notify(usize::MAX);
    }

    /// For work of the broker's own, which is dropped where it stands when the broker leaves office.
    pub(super) fn spawn_duty(&self, duty: impl Future<Output = ()> + 'static) {
        self.spawn(self.office.ended.listen().or(duty));
    }

    /// Call this on the first core, once every log leads and is committed. All cores serve when it returns.
    pub async fn take_office(self: &Rc<Self>) {
        self.publish_catalog().await;
        self.on_every_core(async |broker| {
            broker.started_at.set(broker.host.uptime());
            broker.first_new_group.set(super::GroupId(broker.catalog.borrow().next_id()));
            for shard in broker.own_shards() {
                shard.renewals.start_afresh(broker.host.uptime());
                broker.resume_transactions(shard);
                shard.forget_borrowers();
                broker.spawn_duty(broker.clone().fire_timers_forever(shard.clone()));
                broker.spawn_duty(broker.clone().check_back_forever(shard.clone()));
                broker.spawn_duty(broker.clone().expire_forever(shard.clone()));
                broker.spawn_duty(broker.clone().recollect_claims(shard.clone()));
            }
        })
        .await;
        for built_in in [names::TRACES, &names::reply_topic(&self.config.cluster_name)] {
            if let Err(refusal) = self.ensure_topic(built_in).await {
                tracing::warn!("there is no topic {built_in}: {refusal}");
            }
        }
        self.on_every_core(async |broker| broker.hold_office(true)).await;
    }

    /// Answers the requests that were begun. When it returns, every log follows and is safe to its end.
    pub async fn leave_office(self: &Rc<Self>) {
        self.on_every_core(async |broker| {
            broker.hold_office(false);
            broker.own_shards().for_each(|shard| shard.store.wake_all());
            broker.lobby.call_all();
            while broker.office.engagements.get() > 0 || !broker.sends.are_answered() {
                broker.host.sleep(std::time::Duration::from_millis(1)).await;
            }
        })
        .await;
        self.on_every_core(async |broker| {
            broker.office.ended.notify(usize::MAX);
            broker.members.forget_all();
            for shard in broker.own_shards() {
                shard.write_gathered();
                shard.store.follow();
                shard.forget_clients();
            }
            join_all(broker.own_shards().map(|shard| shard.store.flush())).await;
        })
        .await;
        self.on_every_core(async |broker| broker.dedup.start_afresh()).await;
    }
}
