//! Subscriptions to lite topics.

use super::{done, group_name, topic_name};
use crate::broker::{LiteEdit, LiteStart, LiteSubscription};
use crate::grpc::call::Call;
use crate::grpc::codes::{lite, status};
use crate::grpc::fault::Fault;
use crate::grpc::messages::{self, Outcome, SyncLiteRequest};

pub async fn sync(call: &Call, request: SyncLiteRequest) -> Result<Outcome, Fault> {
    let (group, topic) = (group_name(&request.group)?, topic_name(&request.topic)?);
    let (edit, names) = match request.action {
        lite::ADD => {
            (LiteEdit::Add(request.start.map(start).transpose()?.flatten()), &request.lite_topics[..])
        }
        lite::REMOVE => (LiteEdit::Remove, &request.lite_topics[..]),
        lite::REPLACE => (LiteEdit::Replace, &request.lite_topics[..]),
        lite::REMOVE_ALL => (LiteEdit::Replace, &[][..]),
        other => return Err(Fault::new(status::BAD_REQUEST, format!("action {other} is unknown"))),
    };
    let session = call.connection.session(&call.caller)?;
    let _in_order = session.changing_lite_topics.lock().await;
    // The register is how a notice of a takeover finds the client.
    session.announce().await?;
    let subscription = LiteSubscription { group, topic, client_id: &session.id, link: session.link };
    call.connection.broker.edit_lite_subscription(subscription, edit, names).await?;
    done()
}

fn start(
    messages::LiteStart { policy, offset, last, time }: messages::LiteStart,
) -> Result<Option<LiteStart>, Fault> {
    let (number, start): (_, fn(u64) -> LiteStart) = match (policy, offset, last, time) {
        (Some(lite::FROM_FIRST), ..) => (0, LiteStart::Offset),
        (Some(lite::FROM_END), ..) => (0, LiteStart::Last),
        (_, Some(offset), ..) => (offset, LiteStart::Offset),
        (_, _, Some(count), _) => (count, LiteStart::Last),
        (.., Some(time)) => (time, LiteStart::Time),
        _ => return Ok(None),
    };
    let negative = |_| Fault::new(status::ILLEGAL_OFFSET, format!("a start is 0 or more, not {number}"));
    Ok(Some(start(number.try_into().map_err(negative)?)))
}
