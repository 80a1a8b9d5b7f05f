//! What a message's properties ask of the broker: a time, a priority, an order or a transaction.

use serde::{Deserialize, Serialize};

use super::catalog::delay_of_level;
use super::{Reason, Refusal};
use crate::runtime::Millis;
use crate::store::properties::Properties;

pub const MAX_DELAY: Millis = 366 * 24 * 3600 * 1000;
const LEVEL: &str = "DELAY";
/// When a timer was due. A message that has it has waited already, and does not wait again if it is sent on.
pub const DUE: &str = "TIMER_OUT_MS";
const PRIORITY: &str = "_SYS_MSG_PRIORITY_";
/// In order of precedence, each with its unit, and whether it counts from now.
const TIMERS: [(&str, i64, bool); 3] =
    [("TIMER_DELAY_SEC", 1000, true), ("TIMER_DELAY_MS", 1, true), ("TIMER_DELIVER_MS", 1, false)];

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
}

impl MessageType {
    pub fn of(properties: Properties<'_>) -> Self {
        if properties.get("TRAN_MSG").is_some_and(|value| value.eq_ignore_ascii_case(b"true")) {
            Self::Transaction
        } else if names_a_time(properties) {
            Self::Delay
        } else if properties.get("__SHARDINGKEY").is_some() {
            Self::Fifo
        } else if properties.get(PRIORITY).is_some() {
            Self::Priority
        } else {
            Self::Normal
        }
    }
}

fn names_a_time(properties: Properties<'_>) -> bool {
    properties.get(LEVEL).is_some_and(|level| level != b"0")
        || TIMERS.iter().any(|(name, ..)| properties.get(name).is_some())
}

/// Whether a property of this name can make [`Handling`] anything but the default.
#[inline]
pub fn affects_handling(name: &[u8]) -> bool {
    matches!(name, b"DELAY" | b"TRAN_MSG" | b"_SYS_MSG_PRIORITY_") || name.starts_with(b"TIMER_")
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Handling {
    #[default]
    Now,
    Prioritised(u32),
    /// It waits for a delay level, and cannot be recalled.
    Delayed(Millis),
    Timed(Millis),
}

impl Handling {
    pub fn of(properties: Properties<'_>, now: Millis) -> Result<Self, Refusal> {
        let refuse = |remark| Err(Reason::BadMessage.because(remark));
        match MessageType::of(properties) {
            // Delivering either as an ordinary message would be worse than refusing it.
            MessageType::Transaction => refuse("this broker does not take transactional messages"),
            _ if properties.get("TIMER_DEL_UNIQKEY").is_some() => {
                refuse("cancel a timer by its recall handle")
            }
            MessageType::Delay => Self::of_time(properties, now),
            MessageType::Priority => {
                let priority = number(properties, PRIORITY)?.filter(|&priority| priority >= 0);
                Ok(priority
                    .map_or(Self::Now, |priority| Self::Prioritised(priority.try_into().unwrap_or(u32::MAX))))
            }
            _ => Ok(Self::Now),
        }
    }

    fn of_time(properties: Properties<'_>, now: Millis) -> Result<Self, Refusal> {
        if let Some(level @ 1..) = number(properties, LEVEL)? {
            return Ok(Self::Delayed(now + delay_of_level(level.try_into().unwrap_or(u32::MAX))));
        }
        for (name, unit, is_relative) in TIMERS.into_iter().filter(|_| properties.get(DUE).is_none()) {
            let Some(value) = number(properties, name)? else { continue };
            let wait = i128::from(value) * i128::from(unit) - if is_relative { 0 } else { now.into() };
            return match wait {
                ..=0 => Ok(Self::Now),
                wait if wait <= MAX_DELAY.into() => Ok(Self::Timed(now + wait as Millis)),
                _ => Err(Reason::BadMessage.because(format!("{name}={value} is more than 366 days ahead"))),
            };
        }
        Ok(Self::Now)
    }

    pub fn due(self) -> Option<Millis> {
        match self {
            Self::Delayed(due) | Self::Timed(due) => Some(due),
            Self::Now | Self::Prioritised(_) => None,
        }
    }
}

fn number(properties: Properties<'_>, name: &str) -> Result<Option<i64>, Refusal> {
    let Some(text) = properties.get(name).map(String::from_utf8_lossy) else { return Ok(None) };
    let remark = |_| {
        Reason::BadMessage.because(format!("{name} must be a whole number of up to 64 bits, not {text:?}"))
    };
    text.parse().map(Some).map_err(remark)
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
            ("TIMER_DELAY_SEC=1 TRAN_MSG=true", "transactional"),
            ("TIMER_DELAY_SEC=1 TIMER_DEL_UNIQKEY=k", "recall handle"),
        ] {
            assert!(handling(properties).unwrap_err().contains(cause), "{properties}");
        }
    }
}
