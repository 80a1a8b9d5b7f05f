//! A receive is a pop of all a topic's queues, whichever one it names, with a streamed reply.

use std::time::Duration;

use bytes::Bytes;
use futures_lite::FutureExt;

use super::leases::Handle;
use super::telemetry::{POLL_TIME, is_lite};
use super::{compile, delivery, group_name, refuse, topic_name};
use crate::broker::{Extension, Pop, Popped};
use crate::grpc::call::{Call, Caller};
use crate::grpc::codes::status;
use crate::grpc::fault::Fault;
use crate::grpc::framing;
use crate::grpc::messages::{ReceiveRequest, ReceiveResponse, Status, Time};
use crate::runtime::Millis;
use crate::store::message::Message;

/// How long a push consumer that stays online may take over a message.
const RENEWED_FOR: Millis = 3 * 3600 * 1000;
const RESENT_AFTER: Millis = 1000;
/// A poll ends this much before its call's deadline, or a fifth of a short one.
const MARGIN: Duration = Duration::from_secs(1);
/// Compressed bodies can grow a thousandfold, so a reply beyond this is made only as fast as it is read.
const PARCEL: usize = 2 << 20;

pub async fn receive(mut call: Call) {
    let popped = async {
        let (request, hold) = call.request(true).await?;
        Ok((pop(&mut call, &request).await?, request, hold))
    };
    match popped.await {
        Ok((popped, request, _hold)) => deliver(call, popped, request).await,
        Err(fault) => refuse(call, fault),
    }
}

async fn pop(call: &mut Call, request: &ReceiveRequest) -> Result<Popped, Fault> {
    let Call { connection, caller, reply, .. } = call;
    let (broker, group, topic) =
        (&connection.broker, group_name(&request.group)?, topic_name(&request.queue.topic)?);
    let invisible = match request.invisible.as_ref().and_then(Time::millis) {
        _ if request.auto_renew => RENEWED_FOR,
        Some(invisible @ 1..) => invisible,
        _ => {
            return Err(Fault::new(
                status::ILLEGAL_INVISIBLE_TIME,
                "the invisible time must be more than zero",
            ));
        }
    };
    let Ok(max_messages @ 1..) = usize::try_from(request.batch_size) else {
        return Err(Fault::new(
            status::BAD_REQUEST,
            format!("the batch size is 1 or more, not {}", request.batch_size),
        ));
    };
    let (deadline, filter, session) = (
        broker.host.uptime() + wait(caller, request)?,
        compile(broker, &request.filter)?,
        connection.session(caller)?,
    );
    broker.topic(topic)?;
    match session.kind.get().map(is_lite) {
        Some(true) => _ = broker.bind_lite(group, topic).await?,
        Some(false) if broker.group(group).is_ok_and(|group| group.reads_lite_topics_of(topic)) => {
            let remark = format!(
                "group {group} reads the lite topics of {topic}, so its members must be lite consumers"
            );
            return Err(Fault::new(status::ILLEGAL_CONSUMER_GROUP, remark));
        }
        _ => {}
    }
    session.subscribe(group, topic, &filter).await?;
    let pop = Pop {
        group,
        topic,
        queue: None,
        max_messages,
        invisible,
        filter,
        wait: deadline.saturating_sub(broker.host.uptime()),
        starts_at_first: false,
        is_ordered: false,
        attempt_id: request.attempt_id.as_deref().filter(|id| !id.is_empty()).map(str::as_bytes),
        borrower: request.auto_renew.then_some(session.link),
        client_id: Some(&session.id),
    };
    let turn = async || {
        let turn = connection.line.bulk_turn().await?;
        session.require_alive().map(|()| turn)
    };
    let popped = broker.pop(pop, turn, reply.cancelled().or(session.ended())).await?;
    broker.principal(caller.credentials.user()).require_to_read_all(&popped.records)?;
    if popped.records.is_empty() {
        Err(Fault::new(status::MESSAGE_NOT_FOUND, "no new message"))
    } else {
        Ok(popped)
    }
}

fn wait(caller: &Caller, request: &ReceiveRequest) -> Result<Duration, Fault> {
    let negative = || Fault::new(status::ILLEGAL_POLLING_TIME, "the polling time is negative");
    let wanted = request.poll_time.as_ref().map_or(Some(POLL_TIME), Time::millis).ok_or_else(negative)?;
    let limit = caller.patience().map_or(Duration::MAX, |patience| patience - MARGIN.min(patience / 5));
    Ok(Duration::from_millis(wanted).min(limit))
}

async fn deliver(Call { connection, caller, mut reply, .. }: Call, popped: Popped, request: ReceiveRequest) {
    let (&Popped { token, are_retries, .. }, topic, broker) =
        (&popped, &request.queue.topic, &connection.broker);
    let (mut parcel, records) =
        (Vec::with_capacity(popped.records.len() * 5 / 4), Bytes::from(popped.records));
    framing::put(&mut parcel, &ReceiveResponse { status: Some(Status::ok()), ..ReceiveResponse::default() });
    for stored in Message::decode_all(&records) {
        if parcel.len() >= PARCEL {
            if !reply.send(std::mem::take(&mut parcel)) {
                break;
            }
            broker.host.pause().await;
            connection.line.room_to_reply().await;
        }
        let mut message = delivery::of(&stored, &topic.name, caller.dialect, |body| records.slice_ref(body));
        let handle = Handle { token, queue: stored.queue, offset: stored.offset, is_retry: are_retries };
        message.topic.namespace.clone_from(&topic.namespace);
        (message.system.receipt_handle, message.system.invisible) =
            (Some(handle.to_string()), request.invisible.clone());
        framing::put(&mut parcel, &ReceiveResponse { message: Some(message), ..ReceiveResponse::default() });
    }
    let delivered_at = Some(Time::of(broker.host.now()));
    framing::put(&mut parcel, &ReceiveResponse { delivered_at, ..ReceiveResponse::default() });
    if !reply.finish_with(parcel).await {
        // Clients act only on a whole reply. It counts as an attempt, since the message may be too large for them.
        let (lost, again) = (
            Popped { records: records.into(), ..popped },
            Extension { invisible: RESENT_AFTER, is_uncounted: false },
        );
        Box::pin(broker.undo_loan((&request.group.name, &topic.name), &lost, again)).await;
    }
}
