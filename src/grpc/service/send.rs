//! What producers call: sends, verdicts and recalls.

use std::cell::RefCell;
use std::rc::Rc;

use slab::Slab;
use smallvec::SmallVec;

use super::draft::{Draft, given};
use super::{done, refuse, routes, topic_name};
use crate::broker::{Acknowledge, Errand, MessageType, Outcome, Receipt, Refusal};
use crate::edge::recall;
use crate::grpc::call::Call;
use crate::grpc::codes::{resolution, status};
use crate::grpc::connection::Connection;
use crate::grpc::dialect::Dialect;
use crate::grpc::fault::Fault;
use crate::grpc::framing::MAX_MESSAGE;
use crate::grpc::messages::{
    self, EndTransactionRequest, RecallRequest, RecallResponse, SendRequest, SendResponse, SendResult,
    Status, Time,
};
use crate::grpc::placement::consistent_hash;
use crate::grpc::reply::Reply;
use crate::store::message::Message;
use crate::store::properties::Properties;

struct Pending {
    reply: Reply,
    dialect: Dialect,
    ids: SmallVec<[String; 1]>,
    is_transaction: bool,
}

/// The sends of a connection that the broker has yet to answer.
#[derive(Default)]
pub struct Sends(RefCell<Slab<Pending>>);

type Drafts = SmallVec<[Draft; 1]>;

pub async fn send(mut call: Call) {
    let (mut messages, drafts) = match prepare(&mut call).await {
        Ok(prepared) => prepared,
        Err(fault) => return refuse(call, fault),
    };
    let Call { connection, caller, reply, .. } = call;
    let ids = messages.iter_mut().map(|message| std::mem::take(&mut message.system.message_id)).collect();
    let is_transaction = drafts[0].message_type == MessageType::Transaction;
    let slot = connection.sends.0.borrow_mut().insert(Pending {
        reply,
        dialect: caller.dialect,
        ids,
        is_transaction,
    });
    if let Err(refusal) = hand_over(&connection, &messages, &drafts, slot as u64) {
        connection.acknowledge(slot as u64, Err(refusal));
    }
}

async fn prepare(call: &mut Call) -> Result<(Vec<messages::Message>, Drafts), Fault> {
    let (SendRequest { messages }, _hold) = call.request(true).await?;
    call.connection.line.admit_send()?;
    let corrupted = |remark| Fault::new(status::MESSAGE_CORRUPTED, remark);
    let first = messages.first().ok_or_else(|| corrupted("the request has no message"))?;
    let topic = topic_name(&first.topic)?;
    if messages.iter().any(|message| message.topic.name != topic) {
        return Err(corrupted("the messages of a batch must be for one topic"));
    } else if messages
        .iter()
        .any(|message| given(&message.system.message_group) != given(&first.system.message_group))
    {
        return Err(Fault::new(
            status::ILLEGAL_MESSAGE_GROUP,
            "the messages of a batch must be of one group",
        ));
    }
    let (mut drafts, mut plain_bytes) = (Drafts::new(), 0);
    for message in &messages {
        drafts.push(Draft::of(message)?);
        plain_bytes += drafts[drafts.len() - 1].body.len();
        if plain_bytes > MAX_MESSAGE {
            return Err(Fault::new(status::PAYLOAD_TOO_LARGE, "the batch is too large when decompressed"));
        }
    }

    let settings = routes::settings_of(&call.connection.line, topic).await?;
    let accepted = settings.message_type;
    if let Some(other) =
        drafts.iter().find(|draft| accepted != MessageType::Mixed && draft.message_type != accepted)
    {
        let remark =
            format!("topic {topic} takes {accepted:?} messages, and this one is {:?}", other.message_type);
        return Err(Fault::new(status::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, remark));
    } else if settings.write_queues == 0 {
        return Err(Fault::new(status::FORBIDDEN, format!("topic {topic} has no queue that can be written")));
    } else if drafts[0].message_type == MessageType::Transaction {
        call.connection.session(&call.caller)?.produce(topic);
    }
    Ok((messages, drafts))
}

fn hand_over(
    connection: &Rc<Connection>,
    messages: &[messages::Message],
    drafts: &[Draft],
    tag: u64,
) -> Result<(), Refusal> {
    let (Connection { broker, line, .. }, first) = (&**connection, &messages[0]);
    let stored = messages.iter().zip(drafts).map(|(message, draft)| Message {
        system_flags: draft.system_flags,
        born_at: message.system.born_at.as_ref().and_then(Time::millis).unwrap_or_else(|| broker.host.now()),
        born_host: line.stream.peer(),
        store_host: line.broker_address,
        body: &draft.body,
        properties: Properties(&draft.properties),
        ..Message::default()
    });
    let topic = broker.topic(&first.topic.name)?;
    let queue =
        given(&first.system.message_group).map(|group| consistent_hash(group, topic.settings.write_queues));
    broker.send(&topic, queue, &stored.collect::<SmallVec<[_; 1]>>(), connection.clone(), tag)
}

impl Acknowledge for Connection {
    fn acknowledge(&self, tag: u64, outcome: Result<Receipt<'_>, Refusal>) {
        let Pending { reply, dialect, ids, is_transaction } = self.sends.0.borrow_mut().remove(tag as usize);
        let receipt = match outcome {
            Ok(receipt) => receipt,
            Err(refusal) => {
                return reply.answer(&messages::Outcome { status: Fault::from(refusal).told_in(dialect) });
            }
        };
        let result = |(message_id, offset): (String, u64)| SendResult {
            status: Status::ok(),
            transaction_id: if is_transaction { message_id.clone() } else { String::new() },
            recall_handle: receipt
                .recall
                .map(|(topic, due)| recall::handle(&self.broker, topic, due, receipt.unique_key))
                .unwrap_or_default(),
            offset: offset as i64,
            message_id,
        };
        let entries = ids.into_iter().zip(receipt.first_offset..).map(result).collect();
        reply.answer(&SendResponse { status: Status::ok(), entries });
    }
}

pub async fn end_transaction(
    call: &Call,
    request: EndTransactionRequest,
) -> Result<messages::Outcome, Fault> {
    let (topic, id) = (topic_name(&request.topic)?, request.transaction_id.as_bytes());
    let outcome = match request.resolution {
        _ if id.trim_ascii().is_empty() => {
            return Err(Fault::new(status::INVALID_TRANSACTION_ID, "the transaction id is blank"));
        }
        resolution::COMMIT => Outcome::Committed,
        resolution::ROLLBACK => Outcome::RolledBack,
        _ => return done(),
    };
    // Some clients give every verdict to the node that they were pointed at.
    let errand = Errand::Decide { topic: topic.into(), id: id.into(), outcome };
    call.connection.line.cluster.run_somewhere(topic, &errand).await?;
    done()
}

pub async fn recall(call: &Call, request: RecallRequest) -> Result<RecallResponse, Fault> {
    let id = recall::recall(
        &call.connection.line.cluster,
        topic_name(&request.topic)?,
        request.recall_handle.as_bytes(),
    )
    .await?;
    Ok(RecallResponse { status: Status::ok(), message_id: String::from_utf8_lossy(&id).into() })
}
