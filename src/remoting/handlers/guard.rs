//! The check that every request passes before it is served. A code that is not listed here takes an admin.

use super::{clients, groups, pop, send};
use crate::broker::{Need, Principal, Refusal, names};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::request;
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;
use crate::remoting::signature;

/// For a request whose needs are in its body.
pub type Require<'a> = &'a dyn Fn(Need<'_>) -> Result<(), Refusal>;

impl Connection {
    #[inline]
    pub(in crate::remoting) fn guard(&self, request: &Command<'_>) -> Result<(), Fault> {
        if self.broker.has_users() { self.check(request) } else { Ok(()) }
    }

    fn check(&self, request: &Command<'_>) -> Result<(), Fault> {
        // Name servers are open in RocketMQ, so not every client signs what it asks of one.
        if request.head.code == request::ROUTE {
            return Ok(());
        }
        let user = request.field(signature::USER);
        let note = |refusal: &Refusal| self.line.note_denial(user, refusal);
        let principal = self
            .broker
            .authenticate(user, |secret| signature::is_signed(request, secret))
            .inspect_err(note)?;
        let require = |need: Need<'_>| principal.require(need).inspect_err(note);
        require(Need::AnyUser)?;
        require_needs(request, &require)?;
        self.session.note_user(user);
        Ok(())
    }

    /// Of a request that has passed the check.
    pub(super) fn principal(&self, request: &Command<'_>) -> Principal {
        self.broker.principal(self.broker.has_users().then(|| request.field(signature::USER)).flatten())
    }
}

fn require_needs(command: &Command<'_>, require: Require<'_>) -> Result<(), Fault> {
    use Need::*;
    use request::*;
    // What is not named matches only a right to all names.
    let text = |name| command.field(name).and_then(|it| str::from_utf8(it).ok()).unwrap_or_default();
    let (topic, group) = (|| text("topic"), || text("consumerGroup"));
    let needs: &[_] = match widen(command.head.code) {
        SEND | SEND_COMPACT | SEND_BATCH | REPLY | REPLY_COMPACT => return send::require(command, require),
        HEARTBEAT => return clients::require_for_heartbeat(command, require),
        LOCK | UNLOCK => return clients::require_for_locks(command, require),
        ASSIGNMENT | SET_CONSUME_MODE | UPDATE_GROUP => return groups::require(command, require),
        BATCH_ACK => return pop::require_for_batch(command, require),

        // The group's name is a convention of tools, and a pull that commits nothing moves no group.
        PULL if group() == names::TOOLS && command.number::<u64>("commitOffset") == Ok(0) => {
            &[Subscribe(topic())]
        }
        PULL | LITE_PULL | POP | ACK | CHANGE_INVISIBLE | COMMIT_OFFSET | QUERY_OFFSET => {
            &[Group(group()), Subscribe(topic())]
        }
        RECALL => &[Publish(topic())],
        QUERY_BY_KEY | FIND_MESSAGES => &[Subscribe(topic())],
        PENDING_TIMERS if !topic().is_empty() => &[AdminTopic(topic())],

        // These find a message by its position or id, and are checked again against its topic.
        SEND_BACK => &[Group(text("group"))],
        VIEW_MESSAGE | END_TRANSACTION => &[],

        CLUSTER_INFO | CHECK_FILTER | UNREGISTER_CLIENT => &[],
        MIN_OFFSET | MAX_OFFSET | OFFSET_AT_TIME | EARLIEST_TIME | TOPIC_SETTINGS | TOPIC_OFFSETS
        | TOPIC_REPORT | GROUPS_OF_TOPIC => &[SeeTopic(topic())],
        MEMBERS | CONSUMERS | GROUP_OFFSETS | GROUP_REPORT | PROGRESS | REWIND_PREVIEW => {
            &[SeeGroup(group())]
        }
        GROUP_SETTINGS | TOPICS_OF_GROUP | SUBSCRIPTION | TIME_SPANS => &[SeeGroup(text("group"))],
        TOPIC_NAMES
        | SYSTEM_TOPIC_NAMES
        | BROKER_SYSTEM_TOPIC_NAMES
        | ALL_TOPICS
        | ALL_GROUPS
        | GET_VALUE
        | BROKER_SETTINGS
        | BROKER_STATUS
        | METER
        | PRODUCERS
        | ALL_PRODUCERS
        | NODE_STATUS
        | OVERVIEW
        | TOPIC_SUMMARIES
        | GROUP_SUMMARIES => &[Watch],

        UPDATE_TOPIC | DELETE_TOPIC | DELETE_ROUTE | PURGE => &[AdminTopic(topic())],
        DELETE_GROUP => &[AdminGroup(text("groupName"))],
        REWIND => &[AdminGroup(text("group"))],
        REDRIVE | CONSUMER_STATE => &[AdminGroup(group())],
        _ => &[Admin],
    };
    Ok(needs.iter().copied().try_for_each(require)?)
}
