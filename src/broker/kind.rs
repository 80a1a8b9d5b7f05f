//! What a message's properties ask of the broker: a time, a priority, an order, a lite topic or a transaction.

use serde::{Deserialize, Serialize};

use super::catalog::{delay_of_level, names};
use super::{Reason, Refusal};
use crate::runtime::Millis;
use crate::store::message::Message;
use crate::store::properties::Properties;
use crate::store::stored_size;

pub const MAX_DELAY: Millis = 366 * 24 * 3600 * 1000;
/// When a timer was due. A message that has it has waited already, and does not wait again if it is sent on.
pub const DUE: &str = "TIMER_OUT_MS";
pub const CANCELS: &str = "TIMER_DEL_UNIQKEY";
pub const PRODUCER_GROUP: &str = "PGROUP";
/// When a producer is first asked about a transaction, unless the message names a time.
const FIRST_CHECK_AFTER: Millis = 6000;

/// Of a message, or of the messages that a topic is meant for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum MessageType {
    #[default]
    Normal,
    Fifo,
    Delay,
    Transaction,
    Priority,
    /// Topics only.
    Mixed,
    Lite,
}

impl MessageType {
    pub fn of(properties: Properties<'_>) -> Self {
        Wishes::of(properties).message_type()
    }
}

/// A property's name and value.
type Wish<'a> = Option<(&'a [u8], &'a [u8])>;

/// The properties that decide a message's type and handling.
#[derive(Default)]
struct Wishes<'a> {
    is_transaction: bool,
    producer_group: &'a [u8],
    immunity: Wish<'a>,
    level: Wish<'a>,
    seconds: Wish<'a>,
    milliseconds: Wish<'a>,
    instant: Wish<'a>,
    has_waited: bool,
    cancels: bool,
    is_ordered: bool,
    priority: Wish<'a>,
    is_lite: bool,
}

impl<'a> Wishes<'a> {
    fn of(properties: Properties<'a>) -> Self {
        let mut wishes = Self::default();
        for wish @ (name, value) in properties.iter() {
            match name {
                b"TRAN_MSG" => wishes.is_transaction = value.eq_ignore_ascii_case(b"true"),
                b"PGROUP" => wishes.producer_group = value,
                b"CHECK_IMMUNITY_TIME_IN_SECONDS" => wishes.immunity = Some(wish),
                b"DELAY" => wishes.level = Some(wish).filter(|_| value != b"0"),
                b"TIMER_DELAY_SEC" => wishes.seconds = Some(wish),
                b"TIMER_DELAY_MS" => wishes.milliseconds = Some(wish),
                b"TIMER_DELIVER_MS" => wishes.instant = Some(wish),
                b"TIMER_OUT_MS" => wishes.has_waited = true,
                b"TIMER_DEL_UNIQKEY" => wishes.cancels = true,
                b"__SHARDINGKEY" => wishes.is_ordered = true,
                b"_SYS_MSG_PRIORITY_" => wishes.priority = Some(wish),
                b"__LITE_TOPIC" => wishes.is_lite = true,
                _ => {}
            }
        }
        wishes
    }

    fn names_a_time(&self) -> bool {
        self.level.or(self.seconds).or(self.milliseconds).or(self.instant).is_some()
    }

    fn message_type(&self) -> MessageType {
        if self.is_transaction {
            MessageType::Transaction
        } else if self.names_a_time() {
            MessageType::Delay
        } else if self.is_ordered {
            MessageType::Fifo
        } else if self.priority.is_some() {
            MessageType::Priority
        } else if self.is_lite {
            MessageType::Lite
        } else {
            MessageType::Normal
        }
    }
}

/// Whether a property of this name can make [`Handling`] anything but the default.
#[inline]
pub fn affects_handling(name: &[u8]) -> bool {
    matches!(name, b"DELAY" | b"TRAN_MSG" | b"_SYS_MSG_PRIORITY_" | b"__LITE_TOPIC")
        || name.starts_with(b"TIMER_")
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Handling {
    #[default]
    Now,
    Prioritised(u32),
    /// It is copied to the queue of its lite topic.
    Lite,
    /// It waits for a delay level, and cannot be recalled.
    Delayed(Millis),
    Timed(Millis),
    /// It is not stored, and recalls a timer that is due then.
    Cancelling(Millis),
    /// It waits for a verdict, and its producer is first asked for one then.
    Half(Millis),
}

impl Handling {
    pub fn of(properties: Properties<'_>, now: Millis) -> Result<Self, Refusal> {
        let wishes = Wishes::of(properties);
        match wishes.message_type() {
            MessageType::Transaction => Self::of_transaction(&wishes, now),
            _ if wishes.cancels => match number(wishes.instant)?.and_then(|due| due.try_into().ok()) {
                Some(due) => Ok(Self::Cancelling(due)),
                None => {
                    refuse(format!("{CANCELS} needs its target's TIMER_DELIVER_MS; or use the recall handle"))
                }
            },
            MessageType::Delay => Self::of_time(&wishes, now),
            MessageType::Priority => Ok(match number(wishes.priority)? {
                Some(priority @ 0..) => Self::Prioritised(priority.try_into().unwrap_or(u32::MAX)),
                _ => Self::Now,
            }),
            MessageType::Lite => Ok(Self::Lite),
            _ => Ok(Self::Now),
        }
    }

    fn of_transaction(wishes: &Wishes<'_>, now: Millis) -> Result<Self, Refusal> {
        if wishes.names_a_time() {
            return refuse("a transaction cannot be scheduled".into());
        } else if let Err(fault) = names::check_group(&String::from_utf8_lossy(wishes.producer_group)) {
            return refuse(format!("a transaction names its producer group in {PRODUCER_GROUP}: {fault}"));
        }
        Ok(Self::Half(match number(wishes.immunity)? {
            Some(seconds @ 0..) => now + (seconds as Millis).saturating_mul(1000).min(MAX_DELAY),
            _ => now + FIRST_CHECK_AFTER,
        }))
    }

    fn of_time(wishes: &Wishes<'_>, now: Millis) -> Result<Self, Refusal> {
        if let Some(level @ 1..) = number(wishes.level)? {
            return Ok(Self::Delayed(now + delay_of_level(level.try_into().unwrap_or(u32::MAX))));
        }
        let spellings = [(wishes.seconds, 1000, 0), (wishes.milliseconds, 1, 0), (wishes.instant, 1, now)];
        for (wish, unit, elapsed) in spellings.into_iter().filter(|_| !wishes.has_waited) {
            let Some((value, (name, _))) = number(wish)?.zip(wish) else { continue };
            return match i128::from(value) * unit - i128::from(elapsed) {
                ..=0 => Ok(Self::Now),
                wait if wait <= MAX_DELAY.into() => Ok(Self::Timed(now + wait as Millis)),
                _ => Err(Reason::BadTime
                    .because(format!("{}={value} is more than 366 days ahead", name.escape_ascii()))),
            };
        }
        Ok(Self::Now)
    }

    pub fn due(self) -> Option<Millis> {
        if let Self::Delayed(due) | Self::Timed(due) = self { Some(due) } else { None }
    }

    pub fn is_half(self) -> bool {
        matches!(self, Self::Half(_))
    }

    pub fn is_immediate(self) -> bool {
        matches!(self, Self::Now | Self::Prioritised(_) | Self::Lite)
    }

    #[inline]
    pub fn stored_size(self, messages: &[Message<'_>]) -> usize {
        messages.iter().map(stored_size).sum::<usize>() * if self == Self::Lite { 2 } else { 1 }
    }
}

fn refuse<T>(remark: String) -> Result<T, Refusal> {
    Err(Reason::BadMessage.because(remark))
}

fn number(wish: Wish<'_>) -> Result<Option<i64>, Refusal> {
    let Some((name, text)) = wish.map(|(name, value)| (name.escape_ascii(), String::from_utf8_lossy(value)))
    else {
        return Ok(None);
    };
    text.parse()
        .map(Some)
        .or_else(|_| refuse(format!("{name} must be a whole number of up to 64 bits, not {text:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Millis = 1_000_000;

    fn handling(properties: &str) -> Result<Handling, String> {
        let packed = properties.replace('=', "\u{1}").replace(' ', "\u{2}");
        assert!(Properties(packed.as_bytes()).iter().any(|(name, _)| affects_handling(name)));
        Handling::of(Properties(packed.as_bytes()), NOW).map_err(|refusal| refusal.remark)
    }

    #[test]
    fn every_spelling_of_a_time_is_read_in_rocketmqs_order() {
        for (properties, expected) in [
            ("DELAY=3 TIMER_DELAY_SEC=1", Handling::Delayed(NOW + 10_000)),
            ("DELAY=99999999999", Handling::Delayed(NOW + 7_200_000)),
            ("DELAY=0 TIMER_DELIVER_MS=1 TIMER_DELAY_MS=2 TIMER_DELAY_SEC=3", Handling::Timed(NOW + 3000)),
            ("TIMER_DELIVER_MS=1 TIMER_DELAY_MS=2", Handling::Timed(NOW + 2)),
            ("TIMER_DELIVER_MS=1000001", Handling::Timed(NOW + 1)),
            ("TIMER_DELAY_SEC=31622400", Handling::Timed(NOW + MAX_DELAY)),
            ("TIMER_DELIVER_MS=1000000", Handling::Now),
            ("TIMER_DELAY_SEC=-9223372036854775808", Handling::Now),
            ("DELAY=-1", Handling::Now),
            ("TIMER_DELAY_SEC=5 TIMER_OUT_MS=7", Handling::Now),
            ("_SYS_MSG_PRIORITY_=4 TRAN_MSG=false", Handling::Prioritised(4)),
            ("_SYS_MSG_PRIORITY_=4 __SHARDINGKEY=k", Handling::Now),
            ("_SYS_MSG_PRIORITY_=-1", Handling::Now),
            ("TIMER_DELIVER_MS=5 TIMER_DEL_UNIQKEY=k", Handling::Cancelling(5)),
            ("TRAN_MSG=true PGROUP=p DELAY=0", Handling::Half(NOW + 6000)),
            ("TRAN_MSG=true PGROUP=p CHECK_IMMUNITY_TIME_IN_SECONDS=60", Handling::Half(NOW + 60_000)),
            ("TRAN_MSG=true PGROUP=p CHECK_IMMUNITY_TIME_IN_SECONDS=-1", Handling::Half(NOW + 6000)),
        ] {
            assert_eq!(handling(properties), Ok(expected), "{properties}");
        }
    }

    #[test]
    fn a_time_that_cannot_be_kept_is_refused() {
        for (properties, cause) in [
            ("DELAY=soon", r#"DELAY must be a whole number of up to 64 bits, not "soon""#),
            ("TIMER_DELAY_MS=1.5", "whole number"),
            ("TIMER_DELIVER_MS=99999999999999999999", "whole number"),
            ("TIMER_DELAY_SEC=31622401", "366 days"),
            ("TIMER_DELAY_SEC=9223372036854775807", "366 days"),
            ("TIMER_DELAY_SEC=1 TRAN_MSG=true PGROUP=p", "cannot be scheduled"),
            ("DELAY=2 TRAN_MSG=true PGROUP=p", "cannot be scheduled"),
            ("TRAN_MSG=true", "PGROUP"),
            ("TRAN_MSG=true PGROUP=p CHECK_IMMUNITY_TIME_IN_SECONDS=x", "whole number"),
            ("TIMER_DELAY_SEC=1 TIMER_DEL_UNIQKEY=k", "recall handle"),
        ] {
            assert!(handling(properties).unwrap_err().contains(cause), "{properties}");
        }
    }
}
