//! A group's attributes: what becomes of its dead letters, its quota, and how it reads lite topics.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use crate::broker::{Broker, Group, Limited, LiteSettings};
use crate::remoting::codec::codes::response;
use crate::remoting::fault::Fault;

const DEAD_LETTERS: &str = "dead.letters";
const RATE_LIMIT: &str = "rate.limit";
const TOPIC: &str = "lite.bind.topic";
const MODEL: &str = "lite.sub.model";
const WILDCARD: &str = "lite.sub.wildcard";
const QUOTA: &str = "lite.sub.client.quota";
const REWIND_ON_TAKEOVER: &str = "lite.sub.reset.offset.exclusive";
const REWIND_ON_UNSUBSCRIBE: &str = "lite.sub.reset.offset.unsubscribe";

#[derive(Default)]
pub struct GroupAttributes {
    pub discards_dead_letters: bool,
    pub rate_limit: Option<u32>,
    pub lite: LiteSettings,
}

impl GroupAttributes {
    pub fn of(broker: &Broker, group: &Group) -> Self {
        Self {
            rate_limit: broker.rate_limit(Limited::Group(group.id)),
            discards_dead_letters: group.settings.discards_dead_letters,
            lite: group.lite.clone(),
        }
    }

    /// `+name` sets an attribute, and `-name` puts it back to its default.
    pub fn change(&mut self, name: &str, value: &str) -> Result<(), Fault> {
        let wanted = (!name.starts_with('-')).then_some(value.trim());
        self.set(name.trim_start_matches(['+', '-']), wanted).ok_or_else(|| {
            let remark = format!(
                "a group's attributes are {DEAD_LETTERS} (keep or discard), {RATE_LIMIT} (messages a second), {TOPIC}, \
                 {MODEL} (Shared or Exclusive), {QUOTA}, and {WILDCARD}, {REWIND_ON_TAKEOVER} and \
                 {REWIND_ON_UNSUBSCRIBE} (true or false), unlike {name:?}={value:?}"
            );
            Fault::new(response::BAD_PARAMETER, remark)
        })
    }

    fn set(&mut self, name: &str, value: Option<&str>) -> Option<()> {
        let switch = |off: &str, on: &str| {
            let is = |word: &str| value.unwrap_or(off).eq_ignore_ascii_case(word);
            (is(off) || is(on)).then(|| is(on))
        };
        match name {
            DEAD_LETTERS => self.discards_dead_letters = switch("keep", "discard")?,
            RATE_LIMIT => {
                self.rate_limit = value.map(str::parse::<NonZeroU32>).transpose().ok()?.map(u32::from)
            }
            TOPIC => self.lite.topic = value.map(String::from),
            MODEL => self.lite.is_exclusive = switch("Shared", "Exclusive")?,
            WILDCARD => self.lite.reads_all = switch("false", "true")?,
            QUOTA => {
                self.lite.quota = value.filter(|&quota| quota != "-1").map(str::parse).transpose().ok()?
            }
            REWIND_ON_TAKEOVER => self.lite.rewinds_on_takeover = switch("false", "true")?,
            REWIND_ON_UNSUBSCRIBE => self.lite.rewinds_on_unsubscribe = switch("false", "true")?,
            _ => return None,
        }
        Some(())
    }

    /// Those that are not at their default.
    pub fn to_map(&self) -> BTreeMap<String, String> {
        let on = |is_on: bool, word: &str| is_on.then(|| word.to_owned());
        let attributes = [
            (DEAD_LETTERS, on(self.discards_dead_letters, "discard")),
            (RATE_LIMIT, self.rate_limit.map(|rate| rate.to_string())),
            (TOPIC, self.lite.topic.clone()),
            (MODEL, on(self.lite.is_exclusive, "Exclusive")),
            (WILDCARD, on(self.lite.reads_all, "true")),
            (QUOTA, self.lite.quota.map(|quota| quota.to_string())),
            (REWIND_ON_TAKEOVER, on(self.lite.rewinds_on_takeover, "true")),
            (REWIND_ON_UNSUBSCRIBE, on(self.lite.rewinds_on_unsubscribe, "true")),
        ];
        attributes.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }
}
