//! What a request needs, what a user has, and the one check between them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::User;
use crate::broker::{Reason, Refusal, names, original_topic};
use crate::store::message::Message;

/// Each text is a name, or the start of one and a `*`. The order of the variants is part of the storage format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    Admin,
    /// Figures, settings and members, but nothing of a message.
    Watch,
    Publish(String),
    Subscribe(String),
    AdminTopic(String),
    Group(String),
    AdminGroup(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need<'a> {
    Nothing,
    AnyUser,
    Watch,
    Admin,
    SeeTopic(&'a str),
    /// To publish or to subscribe.
    UseTopic(&'a str),
    Publish(&'a str),
    Subscribe(&'a str),
    AdminTopic(&'a str),
    SeeGroup(&'a str),
    Group(&'a str),
    AdminGroup(&'a str),
}

#[derive(Clone, Debug)]
pub enum Principal {
    /// There are no users, or the broker itself is acting.
    Unrestricted,
    /// Unsigned, where that is allowed.
    Guest,
    Stranger,
    User(Arc<User>),
}

impl Right {
    pub fn check(&self) -> Result<(), Refusal> {
        let (pattern, check): (_, fn(&str) -> _) = match self {
            Self::Admin | Self::Watch => return Ok(()),
            Self::Publish(it) | Self::Subscribe(it) | Self::AdminTopic(it) => (it, names::check_topic),
            Self::Group(it) | Self::AdminGroup(it) => (it, names::check_group),
        };
        let fault = match pattern.strip_suffix('*').unwrap_or(pattern) {
            _ if pattern == "*" => return Ok(()),
            name if names::group_of_own(name).is_some() => {
                "a retry or dead-letter topic goes with the right to its group".into()
            }
            name => match check(name) {
                Ok(()) => return Ok(()),
                Err(refusal) => format!("a pattern is a name, which may end in *, and {refusal}"),
            },
        };
        Err(Reason::BadParameter.because(fault))
    }

    fn meets(&self, need: Need<'_>) -> bool {
        use Need::*;
        let (pattern, name) = match (self, need) {
            (Self::Admin, _) | (Self::Watch, Watch | SeeTopic(_) | SeeGroup(_)) => return true,
            (Self::Publish(it), SeeTopic(name) | UseTopic(name) | Publish(name))
            | (Self::Subscribe(it), SeeTopic(name) | UseTopic(name) | Subscribe(name))
            | (Self::AdminTopic(it), SeeTopic(name) | UseTopic(name) | Publish(name) | Subscribe(name))
            | (Self::AdminTopic(it), AdminTopic(name))
            | (Self::Group(it), SeeGroup(name) | Group(name))
            | (Self::AdminGroup(it), SeeGroup(name) | Group(name) | AdminGroup(name)) => (it, name),
            _ => return false,
        };
        pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
    }
}

impl Need<'_> {
    /// A group's retry and dead-letter topics go with the group, whatever pattern their names match.
    fn with_own_topics_as_groups(self) -> Self {
        use Need::*;
        let (topic, instead): (_, fn(_) -> Self) = match self {
            SeeTopic(topic) => (topic, SeeGroup),
            Publish(topic) if names::is_dead_letters(topic) => (topic, AdminGroup),
            UseTopic(topic) | Publish(topic) | Subscribe(topic) => (topic, Group),
            AdminTopic(topic) => (topic, AdminGroup),
            _ => return self,
        };
        names::group_of_own(topic).map_or(self, instead)
    }
}

impl fmt::Display for Need<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (deed, name) = match *self {
            Self::Nothing | Self::AnyUser => return out.write_str("use this broker"),
            Self::Watch => return out.write_str("watch the whole broker"),
            Self::Admin => return out.write_str("administer the broker"),
            Self::SeeTopic(name) => ("see topic", name),
            Self::UseTopic(name) => ("publish or subscribe to topic", name),
            Self::Publish(name) => ("publish to topic", name),
            Self::Subscribe(name) => ("subscribe to topic", name),
            Self::AdminTopic(name) => ("administer topic", name),
            Self::SeeGroup(name) => ("see group", name),
            Self::Group(name) => ("consume in group", name),
            Self::AdminGroup(name) => ("administer group", name),
        };
        write!(out, "{deed} {}", name[..name.floor_char_boundary(255)].escape_debug())
    }
}

impl Principal {
    pub fn may(&self, need: Need<'_>) -> bool {
        match (self, need.with_own_topics_as_groups()) {
            (Self::Unrestricted, _) | (_, Need::Nothing) | (Self::User(_), Need::AnyUser) => true,
            (Self::User(user), need) => user.rights.iter().any(|right| right.meets(need)),
            (Self::Guest, Need::Watch | Need::Admin | Need::AdminTopic(_) | Need::AdminGroup(_)) => false,
            (Self::Guest, _) => true,
            (Self::Stranger, _) => false,
        }
    }

    #[inline]
    pub fn require(&self, need: Need<'_>) -> Result<(), Refusal> {
        if self.may(need) {
            return Ok(());
        }
        Err(Reason::Unauthorized.because(match self {
            Self::User(_) => format!("this user may not {}", need.with_own_topics_as_groups()),
            _ => format!("the broker has users, and it takes one to {need}"),
        }))
    }

    /// For a message that was found by other means than its topic's name, or is a copy of another topic's.
    pub fn require_to_read(&self, message: &Message<'_>) -> Result<(), Refusal> {
        let topic = str::from_utf8(message.topic).unwrap_or_default();
        let origin = if names::group_of_own(topic).is_some() { original_topic(message) } else { topic };
        let unnamed = "this user may not subscribe to the topic that the message was sent to";
        let may_read = self.may(Need::Subscribe(topic)) && self.may(Need::Subscribe(origin));
        if may_read { Ok(()) } else { Err(Reason::Unauthorized.because(unnamed)) }
    }

    /// `records` are in RocketMQ's layout, end to end.
    pub fn require_to_read_all(&self, records: &[u8]) -> Result<(), Refusal> {
        if matches!(self, Self::Unrestricted) {
            return Ok(());
        }
        Message::decode_all(records).try_for_each(|message| self.require_to_read(&message))
    }

    /// A producer group's name is anybody's to use, so it gives no right to a half message.
    pub fn may_decide(&self, half: &Message<'_>) -> bool {
        self.may(Need::Publish(str::from_utf8(half.topic).unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::Secret;

    #[test]
    fn each_right_meets_only_its_own_needs() {
        use Need::*;
        let needs = [
            Watch,
            Admin,
            SeeTopic("ab"),
            UseTopic("ab"),
            Publish("ab"),
            Subscribe("ab"),
            AdminTopic("ab"),
            SeeGroup("ab"),
            Group("ab"),
            AdminGroup("ab"),
            Subscribe("%RETRY%ab"),
            Publish("%DLQ%ab"),
        ];
        let met = |principal: Principal| {
            String::from_iter(needs.map(|it| if principal.may(it) { 'x' } else { '.' }))
        };
        for (right, expected) in [
            (Right::Admin, "xxxxxxxxxxxx"),
            (Right::Watch, "x.x....x...."),
            (Right::Publish("ab".into()), "..xxx......."),
            (Right::Publish("a".into()), "............"),
            (Right::Publish("abc*".into()), "............"),
            (Right::Subscribe("*".into()), "..xx.x......"),
            (Right::AdminTopic("*".into()), "..xxxxx....."),
            (Right::Group("a*".into()), ".......xx.x."),
            (Right::AdminGroup("ab*".into()), ".......xxxxx"),
        ] {
            let user = User { rights: [right.clone()].into(), ..User::admin(Secret::random()) };
            assert_eq!(met(Principal::User(user.into())), expected, "{right:?}");
        }
        assert_eq!([met(Principal::Guest), met(Principal::Stranger)], ["..xxxx.xx.x.", "............"]);
    }
}
