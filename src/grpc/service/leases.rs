//! Receipt handles, and what consumers do with them.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use futures_util::future::join_all;

use super::{done, group_name, topic_name};
use crate::broker::{Broker, Extension, Reason, Receipts, Refusal, names};
use crate::grpc::call::Call;
use crate::grpc::codes::status;
use crate::grpc::fault::Fault;
use crate::grpc::messages::{
    Ack, AckRequest, AckResponse, AckResult, ChangeInvisibleRequest, ChangeInvisibleResponse, ForwardRequest,
    Outcome, Resource, Status,
};
use crate::runtime::Millis;

const MAX_ACKS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle {
    pub token: Millis,
    pub queue: u32,
    pub offset: u64,
    /// The queue is that of the group's retry topic.
    pub is_retry: bool,
}

impl fmt::Display for Handle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {} {} {}", self.token, self.queue, self.offset, u8::from(self.is_retry))
    }
}

impl Handle {
    fn parse(text: &str) -> Result<Self, Fault> {
        let mut numbers = text.split(' ').map(|number| number.parse::<u64>().ok());
        let mut parse = || {
            let (token, queue, offset) =
                (numbers.next()??, numbers.next()??.try_into().ok()?, numbers.next()??);
            let is_retry = numbers.next()?? == 1;
            numbers.next().is_none().then_some(Self { token, queue, offset, is_retry })
        };
        parse().ok_or_else(|| {
            Fault::new(status::INVALID_RECEIPT_HANDLE, format!("{text:?} is not a receipt handle"))
        })
    }
}

/// A request's group and topic.
#[derive(Clone, Copy)]
struct Scope<'a>(&'a str, &'a str);

impl<'a> Scope<'a> {
    fn of(group: &'a Resource, topic: &'a Resource) -> Result<Self, Fault> {
        Ok(Self(group_name(group)?, topic_name(topic)?))
    }

    /// Push consumers repeat a failed call for ever, unless they are told that the handle is bad. So that is
    /// what they hear of a topic, queue or group that is gone.
    async fn with_receipts<T>(
        self,
        Handle { token, queue, is_retry, .. }: Handle,
        act: impl AsyncFnOnce(Receipts<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Fault> {
        let (Self(group, topic), retry_topic) = (self, is_retry.then(|| names::retry_topic(self.0)));
        act(Receipts { group, topic: retry_topic.as_deref().unwrap_or(topic), queue, token }).await.map_err(
            |refusal| match refusal.reason {
                Reason::NoTopic | Reason::NoGroup | Reason::BadParameter => {
                    Reason::NoLease.because(refusal.remark).into()
                }
                _ => refusal.into(),
            },
        )
    }
}

async fn acknowledge_one(broker: &Rc<Broker>, scope: Scope<'_>, entry: &Ack) -> Result<(), Fault> {
    let handle = Handle::parse(&entry.receipt_handle)?;
    scope
        .with_receipts(handle, async |receipts| {
            broker.acknowledge_popped(receipts, vec![handle.offset]).await
        })
        .await
}

/// Messages that were lent together take one record. Only a failure needs a closer look.
async fn acknowledge_many(broker: &Rc<Broker>, scope: Scope<'_>, entries: &[Ack]) -> Vec<Result<(), Fault>> {
    let handles: Result<Vec<_>, _> =
        entries.iter().map(|entry| Handle::parse(&entry.receipt_handle)).collect();
    let mut loans = BTreeMap::<_, Vec<_>>::new();
    handles
        .iter()
        .flatten()
        .for_each(|&it| loans.entry(Handle { offset: 0, ..it }).or_default().push(it.offset));
    let together = loans.into_iter().map(|(loan, offsets)| {
        scope.with_receipts(loan, async |receipts| broker.acknowledge_popped(receipts, offsets).await)
    });
    if join_all(together).await.iter().all(Result::is_ok) && handles.is_ok() {
        return vec![Ok(()); entries.len()];
    }
    join_all(entries.iter().map(|entry| acknowledge_one(broker, scope, entry))).await
}

pub async fn acknowledge(call: &Call, request: AckRequest) -> Result<AckResponse, Fault> {
    let (scope, broker) = (Scope::of(&request.group, &request.topic)?, &call.connection.broker);
    let outcomes = match &request.entries[..] {
        [only] => vec![acknowledge_one(broker, scope, only).await],
        entries if (1..=MAX_ACKS).contains(&entries.len()) => {
            Box::pin(acknowledge_many(broker, scope, entries)).await
        }
        entries => {
            return Err(Fault::new(
                status::BAD_REQUEST,
                format!("an ack has 1 to {MAX_ACKS} entries, not {}", entries.len()),
            ));
        }
    };
    let result = |(Ack { message_id, receipt_handle }, outcome): (Ack, Result<(), Fault>)| AckResult {
        message_id,
        receipt_handle,
        status: outcome.map_or_else(|fault| fault.told_in(call.caller.dialect), |()| Status::ok()),
    };
    let entries: Vec<_> = request.entries.into_iter().zip(outcomes).map(result).collect();
    let status = if entries.iter().all(|entry| entry.status.code == entries[0].status.code) {
        entries[0].status.clone()
    } else {
        Status { code: status::MULTIPLE_RESULTS, message: "each entry has its own status".into() }
    };
    Ok(AckResponse { status, entries })
}

pub async fn change_invisible(
    call: &Call,
    request: ChangeInvisibleRequest,
) -> Result<ChangeInvisibleResponse, Fault> {
    let (scope, handle) =
        (Scope::of(&request.group, &request.topic)?, Handle::parse(&request.receipt_handle)?);
    let negative = || Fault::new(status::ILLEGAL_INVISIBLE_TIME, "the invisible time is negative");
    let extension = Extension {
        invisible: request.invisible.millis().ok_or_else(negative)?,
        is_uncounted: request.suspend,
    };
    let broker = &call.connection.broker;
    let token = scope
        .with_receipts(handle, async |receipts| broker.extend_lease(receipts, handle.offset, extension).await)
        .await?;
    Ok(ChangeInvisibleResponse {
        status: Status::ok(),
        receipt_handle: Handle { token, ..handle }.to_string(),
    })
}

pub async fn forward(call: &Call, request: ForwardRequest) -> Result<Outcome, Fault> {
    let (scope, handle) =
        (Scope::of(&request.group, &request.topic)?, Handle::parse(&request.receipt_handle)?);
    scope
        .with_receipts(handle, async |receipts| {
            call.connection.broker.bury_popped(receipts, handle.offset).await
        })
        .await?;
    done()
}
