//! A client's changes to the set of lite topics that it reads.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashSet;
use futures_util::future::join_all;

use crate::broker::catalog::{Group, LiteSettings, Topic};
use crate::broker::pop::{Party, Reader};
use crate::broker::shard::Shard;
use crate::broker::{Broker, Link, Reason, Refusal, Target};
use crate::runtime::Millis;
use crate::store::{ShardId, TopicId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LiteEdit {
    /// Without a start, the group goes on from where it was, or from the first message.
    Add(Option<LiteStart>),
    Remove,
    Replace,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LiteStart {
    Offset(u64),
    /// So many messages before the end.
    Last(u64),
    Time(Millis),
}

pub struct LiteSubscription<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub client_id: &'a str,
    pub link: Link,
}

/// An edit as a shard gets it.
#[derive(Clone, Copy)]
struct Request {
    topic: TopicId,
    party: Party,
    link: Link,
    edit: LiteEdit,
}

impl Broker {
    /// Makes `group` one that reads the lite topics of `topic`, and no others. That is stored, so that no
    /// member is ever taken for a reader of the whole topic.
    pub async fn bind_lite(self: &Rc<Self>, group: &str, topic: &str) -> Result<Arc<Group>, Refusal> {
        if !self.topic(topic)?.has_lite_topics() {
            return Err(Reason::BadLiteTopic.because(format!("topic {topic} is neither LITE nor MIXED")));
        }
        let group = match self.group(group) {
            Ok(group) if group.lite.topic.is_some() => group,
            _ => {
                let topic = topic.to_owned();
                self.revise_group(group, move |group| _ = group.lite.topic.get_or_insert(topic)).await?
            }
        };
        match group.lite.topic.as_deref().filter(|&bound| bound != topic) {
            Some(bound) => Err(Reason::NoPermission
                .because(format!("group {} reads the lite topics of {bound}", group.name))),
            None => Ok(group),
        }
    }

    pub async fn edit_lite_subscription(
        self: &Rc<Self>,
        LiteSubscription { group, topic, client_id, link }: LiteSubscription<'_>,
        edit: LiteEdit,
        names: &[String],
    ) -> Result<(), Refusal> {
        let (group, topic) = (self.bind_lite(group, topic).await?, self.topic(topic)?.clone());
        if group.lite.reads_all {
            let remark = || format!("group {} reads every lite topic, and subscribes to none", group.name);
            return if matches!(edit, LiteEdit::Add(_)) {
                Err(Reason::NoPermission.because(remark()))
            } else {
                Ok(())
            };
        }
        let mut by_shard = BTreeMap::<_, HashSet<Arc<str>>>::new();
        if edit == LiteEdit::Replace {
            by_shard.extend(topic.shards().map(|shard| (shard, HashSet::default())));
        }
        for name in names {
            by_shard.entry(topic.lite_home(name)?.shard).or_default().insert(name.as_str().into());
        }
        let request = Request {
            topic: topic.id,
            party: Party { reader: Reader::subscriber(client_id), group: group.id },
            link,
            edit,
        };
        self.require_quota(&group, &topic, request, &by_shard).await?;
        let apply = |(shard, names)| {
            let group = group.clone();
            self.on_shard(shard, async move |broker, shard| {
                broker.edit_at(shard, request, &group.lite, names).await
            })
        };
        join_all(by_shard.into_iter().map(apply)).await.into_iter().collect()
    }

    async fn require_quota(
        self: &Rc<Self>,
        group: &Group,
        topic: &Topic,
        Request { topic: id, party, edit, .. }: Request,
        names: &BTreeMap<ShardId, HashSet<Arc<str>>>,
    ) -> Result<(), Refusal> {
        let count_at = |shard| {
            let names = names.get(&shard).cloned().unwrap_or_default();
            self.on_shard(shard, async move |_, shard| {
                let is_new = |name: &&Arc<str>| !shard.subscribers_to(id, name).contains(&party);
                shard.subscription_count(id, party) + names.iter().filter(is_new).count()
            })
        };
        let count: usize = match edit {
            LiteEdit::Add(_) => join_all(topic.shards().map(count_at)).await.into_iter().sum(),
            LiteEdit::Replace => names.values().map(HashSet::len).sum(),
            LiteEdit::Remove => 0,
        };
        let quota = group.lite.quota();
        let remark = || format!("a member of group {} subscribes to at most {quota} lite topics", group.name);
        if count <= quota as usize { Ok(()) } else { Err(Reason::TooManySubscriptions.because(remark())) }
    }

    async fn edit_at(
        self: &Rc<Self>,
        shard: &Shard,
        Request { topic, party, link, edit }: Request,
        settings: &LiteSettings,
        names: HashSet<Arc<str>>,
    ) -> Result<(), Refusal> {
        shard.hear_from(topic, party, Some(link))?;
        // From here on the store notes which queues wake.
        self.take_stock(shard, topic);
        if edit == LiteEdit::Replace {
            let before = shard.subscribed_names(topic, party);
            before.difference(&names).for_each(|name| _ = shard.remove_subscription(topic, party, name));
        }
        for name in names {
            let rivals = || {
                let is_rival =
                    |other: &Party| settings.is_exclusive && other.group == party.group && *other != party;
                shard.subscribers_to(topic, &name).into_iter().filter(is_rival).collect::<Vec<_>>()
            };
            let from_first = |wanted: bool| wanted.then_some(LiteStart::Offset(0));
            let start = match edit {
                LiteEdit::Remove => from_first(
                    shard.remove_subscription(topic, party, &name) && settings.rewinds_on_unsubscribe,
                ),
                // It has yet to hear that it has lost this one.
                LiteEdit::Replace if !rivals().is_empty() => {
                    self.notify_lite_lost(link, name.clone());
                    continue;
                }
                LiteEdit::Replace => None,
                LiteEdit::Add(start) => {
                    start.or(from_first(!rivals().is_empty() && settings.rewinds_on_takeover))
                }
            };
            if let Some((start, queue)) = start.zip(shard.lite_queue(topic, &name)) {
                let bounds = shard.store.bounds(queue);
                let target = match start {
                    LiteStart::Offset(offset) => Target::Offset(offset.clamp(bounds.start, bounds.end)),
                    LiteStart::Last(count) => {
                        Target::Offset(bounds.end.saturating_sub(count).max(bounds.start))
                    }
                    LiteStart::Time(time) => Target::Time(time),
                };
                shard.rewind(party.group, vec![queue], target).await?;
            }
            if edit != LiteEdit::Remove {
                shard.add_subscription(topic, party, &name)?;
                for rival in rivals() {
                    shard.remove_subscription(topic, rival, &name);
                    shard
                        .link_of(topic, rival)
                        .into_iter()
                        .for_each(|link| self.notify_lite_lost(link, name.clone()));
                }
            }
        }
        self.take_stock(shard, topic);
        Ok(())
    }
}
