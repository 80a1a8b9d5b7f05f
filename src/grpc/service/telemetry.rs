//! A client's comings and goings: its settings, its heartbeats and its farewell.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_lite::FutureExt;

use super::{compile, done, group_name, topic_name};
use crate::broker::{LiteSettings, Reason, names};
use crate::grpc::call::{Call, Caller, Requests};
use crate::grpc::codes::{client_type, status, transport};
use crate::grpc::connection::Connection;
use crate::grpc::dialect::Dialect;
use crate::grpc::fault::Fault;
use crate::grpc::framing;
use crate::grpc::messages::{
    Exponential, HeartbeatRequest, Metric, Outcome, Publishing, RetryPolicy, Settings, Subscribing,
    TelemetryCommand, TerminationRequest, Time,
};
use crate::grpc::session::{Session, subscription};
use crate::runtime::Millis;
use crate::store::message::MAX_BODY;

const RECEIVE_BATCH_SIZE: i32 = 32;
pub const POLL_TIME: Millis = 20_000;

pub async fn telemetry(call: Call) {
    let joined = call.admit().and_then(|()| {
        call.caller.guard(&call.connection.line, &())?;
        Ok((call.connection.session(&call.caller)?, call.connection.line.hold(0, true)?))
    });
    let Call { connection, caller, mut requests, mut reply } = call;
    let (session, _hold) = match joined {
        Ok(joined) => joined,
        Err(fault) => return reply.fail(transport_code(&fault), &fault.remark),
    };
    // Rust waits for the headers before it says anything.
    reply.open();
    let number = session.open_telemetry(reply);
    let outcome = converse(&connection, &session, &caller, &mut requests).await;
    match (session.take_telemetry(number), outcome) {
        (Some(reply), Ok(())) => reply.finish(),
        (Some(reply), Err(fault)) => reply.fail(transport_code(&fault), &fault.remark),
        (None, _) => {}
    }
}

fn transport_code(fault: &Fault) -> &'static str {
    match fault.code {
        status::TOO_MANY_REQUESTS => transport::UNAVAILABLE,
        status::UNAUTHORIZED => transport::PERMISSION_DENIED,
        _ => transport::INVALID_ARGUMENT,
    }
}

async fn converse(
    connection: &Connection,
    session: &Rc<Session>,
    caller: &Caller,
    requests: &mut Requests,
) -> Result<(), Fault> {
    let succeeded = async || {
        connection.broker.until_in_office_is(false).await;
        Err(Reason::Unavailable.because("the broker has a new master").into())
    };
    while let Some(bytes) = succeeded().or(requests.next()).await? {
        let _hold = connection.line.hold(bytes.len(), false)?;
        let Some(mut settings) = framing::decode::<TelemetryCommand>(bytes)?.settings else { continue };
        caller.guard(&connection.line, &settings)?;
        session.kind.set(settings.client_type);
        settings.retry_policy = Some(match &mut settings {
            Settings { publishing: Some(publishing), .. } => adopt_producer(session, publishing)?,
            Settings { subscription: Some(subscribing), .. } => {
                adopt_consumer(connection, session, caller.dialect, subscribing).await?
            }
            _ => {
                return Err(Fault::new(status::BAD_REQUEST, "settings must be a producer's or a consumer's"));
            }
        });
        session.announce().await?;
        settings.metric = Metric { is_on: false };
        session.tell(TelemetryCommand { settings: Some(settings), ..TelemetryCommand::default() });
    }
    Ok(())
}

fn adopt_producer(session: &Rc<Session>, publishing: &mut Publishing) -> Result<RetryPolicy, Fault> {
    publishing.topics.iter().try_for_each(|topic| topic_name(topic).map(|topic| session.produce(topic)))?;
    (publishing.max_body_size, publishing.validates_message_type) = (MAX_BODY as i32, true);
    let exponential = Some(Exponential { initial: Time::of(10), max: Time::of(1000), multiplier: 2.0 });
    Ok(RetryPolicy { max_attempts: 3, exponential, customized: None })
}

async fn adopt_consumer(
    Connection { broker, .. }: &Connection,
    session: &Session,
    dialect: Dialect,
    subscribing: &mut Subscribing,
) -> Result<RetryPolicy, Fault> {
    let (group, mut subscriptions) = (group_name(&subscribing.group)?, BTreeMap::new());
    for entry in &subscribing.subscriptions {
        subscriptions
            .insert(topic_name(&entry.topic)?.to_owned(), subscription(compile(broker, &entry.filter)?));
    }
    if session.kind.get().is_some_and(is_lite) {
        for topic in subscriptions.keys() {
            broker.bind_lite(group, topic).await?;
        }
    }
    session.revise_subscriptions(group, |all| *all = subscriptions)?;

    let (settings, lite): (_, LiteSettings) =
        broker.group(group).map(|it| (it.settings.clone(), it.lite.clone())).unwrap_or_default();
    subscribing.is_fifo = Some(settings.is_ordered);
    subscribing.receive_batch_size = Some(RECEIVE_BATCH_SIZE);
    subscribing.poll_time = Some(Time::of(POLL_TIME));
    subscribing.lite_subscription_quota = Some(lite.quota() as i32);
    subscribing.max_lite_topic_size = Some(names::MAX_LITE_TOPIC as i32);
    Ok(dialect.retry_policy(&settings))
}

pub fn is_lite(kind: i32) -> bool {
    matches!(kind, client_type::LITE_PUSH_CONSUMER | client_type::LITE_SIMPLE_CONSUMER)
}

pub async fn heartbeat(call: &Call, request: HeartbeatRequest) -> Result<Outcome, Fault> {
    let session = call.connection.session(&call.caller)?;
    session.kind.update(|kind| Some(request.client_type).filter(|&kind| kind != 0).or(kind));
    if let Some(group) = request.consumer_group() {
        session.revise_subscriptions(group_name(group)?, |_| {})?;
    }
    session.announce().await?;
    done()
}

pub async fn terminate(call: &Call, _: TerminationRequest) -> Result<Outcome, Fault> {
    call.connection.take_session(call.caller.id()?).into_iter().for_each(|session| session.end());
    done()
}
