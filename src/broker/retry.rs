//! Messages that a consumer failed: retried after a while, buried as dead letters, and sent back again.

use std::ops::Range;
use std::rc::Rc;

use super::catalog::{Group, delay_of_level, names};
use super::ledger::{Change, Seat};
use super::pull::MAX_ROOM;
use super::scan::Wants;
use super::shard::Shard;
use super::{Broker, Language, Meter, Principal, Refusal};
use crate::store::message::{MAX_PROPERTIES, Message};
use crate::store::properties::{self, Properties};
use crate::store::{Position, QueueKey, offset_id};

const RETRY_TOPIC: &str = "RETRY_TOPIC";
const ORIGIN_ID: &str = "ORIGIN_MESSAGE_ID";
/// Marks a copy that only a member whose filter wants it may get.
pub const SET_ASIDE: (&str, &[u8]) = ("__SET_ASIDE", b"true");
/// The broker's own place in a dead-letter queue, which is how far it has sent the letters back.
const REDRIVE: u32 = u32::MAX;

fn redrive_seat(group: &Group, letters: QueueKey) -> Seat {
    Seat { group: group.id, queue: QueueKey { queue: REDRIVE, ..letters } }
}

/// The topic that a retried message was sent to.
pub fn original_topic<'a>(message: &Message<'a>) -> &'a str {
    str::from_utf8(message.properties.get(RETRY_TOPIC).unwrap_or(message.topic)).unwrap_or_default()
}

pub fn was_set_aside(message: &Message<'_>) -> bool {
    message.properties.get(SET_ASIDE.0).is_some()
}

/// The properties of `message` with `added` ones in place of any namesakes, as far as they fit.
pub fn with_properties(message: &Message<'_>, added: &[(&str, &[u8])]) -> Vec<u8> {
    // These would have the copy wait, or be taken for delivered, all over again.
    let is_spent =
        |name: &[u8]| matches!(name, b"DELAY" | b"TRAN_MSG" | b"POP_CK") || name.starts_with(b"TIMER_");
    let is_replaced = |name: &[u8]| added.iter().any(|(other, _)| other.as_bytes() == name);
    let kept = message.properties.iter().filter(|(name, _)| !is_spent(name) && !is_replaced(name));
    let mut packed = Vec::new();
    for (name, value) in kept.chain(added.iter().map(|(name, value)| (name.as_bytes(), *value))) {
        if packed.len() + name.len() + value.len() + 2 <= MAX_PROPERTIES {
            properties::push(&mut packed, name, value);
        }
    }
    packed
}

/// Messages on their way to one of a group's own topics.
#[derive(Default)]
pub struct Copies(Vec<u8>);

impl Copies {
    /// The copy remembers where `original` was first stored, and keeps its position until it is stored.
    pub fn add(&mut self, topic: &str, original: &Message<'_>, reconsumed: u32, marks: &[(&str, &[u8])]) {
        let mut id = Vec::new();
        offset_id::write(&mut id, original.store_host, original.position);
        let source = if names::is_retry(original.topic) {
            original_topic(original).as_bytes()
        } else {
            original.topic
        };
        let origin = original.properties.get(ORIGIN_ID).unwrap_or(&id);
        let properties =
            with_properties(original, &[&[(RETRY_TOPIC, source)], marks, &[(ORIGIN_ID, origin)]].concat());
        Message { topic: topic.as_bytes(), reconsumed, properties: Properties(&properties), ..*original }
            .encode(&mut self.0);
    }

    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        Message::decode_all(&self.0)
    }
}

/// What a consumer says when it gives a message back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Failure {
    /// A delay level, or zero for the group's policy. A negative one asks for a dead letter.
    pub level: i32,
    /// In place of the group's.
    pub retry_limit: Option<u32>,
}

impl Broker {
    /// Takes back the message at `position`, which is a client's word and may be anything.
    pub async fn send_back(
        self: &Rc<Self>,
        (reader, group): (&Principal, &str),
        position: Position,
        failure: Failure,
    ) -> Result<(), Refusal> {
        let record = self.message_at(position).await?;
        reader.require_to_read_all(&record)?;
        let (group, message) =
            (self.ensure_group(group).await?, Message::decode(&mut &record[..]).expect("it was checked"));
        if let Ok(topic) = self.topic(original_topic(&message)) {
            self.meters.count(Meter::SentBack(topic.id, group.id), 1, record.len());
        }
        let is_dead = message.reconsumed >= failure.retry_limit.unwrap_or(group.settings.retry_limit);
        self.retry_or_bury(
            &group,
            Message { reconsumed: message.reconsumed.saturating_add(1), ..message },
            failure,
            is_dead,
        )
        .await
    }

    /// Takes a message that a client sent to its retry topic itself, having counted the failure already.
    /// Orderly consumers do so only to give up.
    pub async fn send_to_retry(
        self: &Rc<Self>,
        group: &str,
        draft: Message<'_>,
        failure: Failure,
    ) -> Result<(), Refusal> {
        let group = self.ensure_group(group).await?;
        let (topic, mut scratch, mut messages) = (self.retry_topic(&group.name).await?, Vec::new(), [draft]);
        let undelayed = with_properties(&draft, &[]);
        if draft.properties.0.len() <= MAX_PROPERTIES {
            messages[0].properties = Properties(&undelayed);
        }
        self.complete(&topic, &mut messages, &mut scratch)?;
        let is_dead = draft.reconsumed > failure.retry_limit.unwrap_or(group.settings.retry_limit);
        self.retry_or_bury(&group, messages[0], failure, is_dead || self.holds_any_lock(group.id).await).await
    }

    async fn retry_or_bury(
        self: &Rc<Self>,
        group: &Group,
        message: Message<'_>,
        failure: Failure,
        is_dead: bool,
    ) -> Result<(), Refusal> {
        let delay = match u32::try_from(failure.level) {
            Ok(0) if !is_dead => group.settings.backoff.delay(message.reconsumed.saturating_sub(1)),
            Ok(level) if !is_dead => delay_of_level(level),
            _ => return self.bury(group, &[message]).await,
        };
        let (topic, mut copies) = (self.retry_topic(&group.name).await?, Copies::default());
        copies.add(&topic.name, &message, message.reconsumed, &[]);
        let (place, due) = (topic.first_queue(), self.host.now() + delay);
        self.on_shard(place.shard, async move |_, shard| {
            copies.messages().for_each(|copy| drop(shard.schedule(place.key, due, &copy)));
            // The consumer now moves its offset on, and that may be in another shard's log.
            shard.store.flush().await;
        })
        .await;
        Ok(())
    }

    /// Makes dead letters, durably. Burying a stored message a second time adds nothing.
    pub(super) async fn bury(
        self: &Rc<Self>,
        group: &Group,
        messages: &[Message<'_>],
    ) -> Result<(), Refusal> {
        if group.settings.discards_dead_letters {
            return Ok(());
        }
        let (topic, mut copies) =
            (self.ensure_topic(&names::dead_letter_topic(&group.name)).await?, Copies::default());
        messages.iter().for_each(|message| copies.add(&topic.name, message, message.reconsumed, &[]));
        let (place, group) = (topic.first_queue(), group.id);
        self.on_shard(place.shard, async move |_, shard| {
            let is_new =
                |copy: &Message<'_>| !shard.store.ledger().buried.contains(&(group, Position(copy.position)));
            let letters: Vec<_> = copies.messages().filter(is_new).map(|copy| (place.key, copy)).collect();
            // A message that was never stored has no position.
            let origins =
                letters.iter().map(|(_, copy)| Position(copy.position)).filter(|origin| origin.0 != 0);
            shard.store.change_with(&letters, Change::Bury(group, origins.collect()));
            shard.store.flush().await;
        })
        .await;
        Ok(())
    }

    /// The offsets of those that have not been sent back.
    pub(super) async fn dead_letters(self: &Rc<Self>, group: &Group) -> Range<u64> {
        let place_of = |topic| self.topic(topic).map(|topic| topic.first_queue());
        let Ok(letters) = place_of(names::dead_letter_topic(&group.name)) else { return 0..0 };
        let (seat, mut sent_back) = (redrive_seat(group, letters.key), None);
        if let Ok(retries) = place_of(names::retry_topic(&group.name)) {
            sent_back = self.on_shard(retries.shard, async move |_, shard| shard.stored_offset(seat)).await;
        }
        let held = self.on_shard(letters.shard, async move |_, shard| shard.store.bounds(letters.key)).await;
        sent_back.unwrap_or(0).clamp(held.start, held.end)..held.end
    }

    /// Gives a group its dead letters again, each once and with its retries afresh. Returns how many.
    pub async fn redrive(self: &Rc<Self>, group: &str) -> Result<u64, Refusal> {
        let group = self.group(group)?;
        let Ok(letters) = self.topic(names::dead_letter_topic(&group.name)).map(|topic| topic.first_queue())
        else {
            return Ok(0);
        };
        let (retries, everything) =
            (self.retry_topic(&group.name).await?, Wants::alone(self.filter(Language::Tags, "*")?));
        // The progress is kept beside the retries, so that each step is atomic.
        let (place, progress) = (retries.first_queue(), redrive_seat(&group, letters.key));
        let end =
            self.on_shard(letters.shard, async move |_, shard| shard.store.bounds(letters.key).end).await;
        let mut count = 0;
        loop {
            let done = self.on_shard(place.shard, async move |_, shard| shard.stored_offset(progress)).await;
            let (everything, retries) = (everything.clone(), retries.clone());
            let read = async move |_: &Rc<Self>, shard: &Rc<Shard>| {
                let bounds = shard.store.bounds(letters.key);
                let unsent = done.unwrap_or(0).max(bounds.start)..end.min(bounds.end);
                if unsent.is_empty() {
                    Ok(None)
                } else {
                    shard.scan(letters.key, unsent, MAX_ROOM, &everything, false).await.map(Some)
                }
            };
            let Some(scanned) = self.on_shard(letters.shard, read).await? else {
                let id = group.id;
                self.on_every_core(async move |broker| broker.lobby.call_group(id)).await;
                return Ok(count);
            };
            let store = async move |_: &Rc<Self>, shard: &Rc<Shard>| {
                if shard.stored_offset(progress) != done {
                    return 0;
                }
                let fresh =
                    |letter| (place.key, Message { topic: retries.name.as_bytes(), reconsumed: 0, ..letter });
                let moves: Vec<_> = Message::decode_all(&scanned.taken).map(fresh).collect();
                shard.store.change_with(&moves, Change::Offsets(vec![(progress, scanned.next)]));
                shard.store.commit().await;
                moves.len() as u64
            };
            count += self.on_shard(place.shard, store).await;
        }
    }
}
