//! From a method to the broker operation that serves it.

pub mod delivery;
mod draft;
mod leases;
mod lite;
mod receive;
mod routes;
mod send;
mod telemetry;

use std::sync::Arc;

use prost::Message;
pub use send::Sends;

use super::call::Call;
use super::codes::{filter, method, status, transport};
use super::fault::Fault;
use super::guard::Guarded;
use super::messages::{self, Outcome, Resource, Status};
use crate::broker::{Broker, Filter, Language, names};
use crate::runtime::LocalFuture;

pub fn serve(path: &str, call: Call) -> LocalFuture<'static, ()> {
    match path {
        method::SEND => Box::pin(send::send(call)),
        method::ACK => unary(call, leases::acknowledge),
        method::RECEIVE => Box::pin(receive::receive(call)),
        method::CHANGE_INVISIBLE => unary(call, leases::change_invisible),
        method::FORWARD => unary(call, leases::forward),
        method::END_TRANSACTION => unary(call, send::end_transaction),
        method::RECALL => unary(call, send::recall),
        method::SYNC_LITE => unary(call, lite::sync),
        method::ROUTE => unary(call, routes::route),
        method::ASSIGNMENT => unary(call, routes::assignment),
        method::TELEMETRY => Box::pin(telemetry::telemetry(call)),
        method::HEARTBEAT => unary(call, telemetry::heartbeat),
        method::TERMINATION => unary(call, telemetry::terminate),
        _ => {
            call.reply.fail(transport::UNIMPLEMENTED, &format!("the method {path:.200} is not served"));
            Box::pin(async {})
        }
    }
}

fn unary<Request: Message + Default + Guarded, Response: Message>(
    mut call: Call,
    handler: impl AsyncFnOnce(&Call, Request) -> Result<Response, Fault> + 'static,
) -> LocalFuture<'static, ()> {
    Box::pin(async move {
        let handled = async {
            let (request, _hold) = call.request(false).await?;
            handler(&call, request).await
        };
        match handled.await {
            Ok(response) => call.reply.answer(&response),
            Err(fault) => refuse(call, fault),
        }
    })
}

/// Every response has its status in the same field.
fn refuse(call: Call, fault: Fault) {
    call.reply.answer(&Outcome { status: fault.told_in(call.caller.dialect) });
}

fn done() -> Result<Outcome, Fault> {
    Ok(Outcome { status: Status::ok() })
}

/// Namespaces play no part in names, as in RocketMQ.
fn topic_name(Resource { name, .. }: &Resource) -> Result<&str, Fault> {
    names::check_topic(name).map_err(|fault| Fault::new(status::ILLEGAL_TOPIC, fault.remark))?;
    if names::is_reserved(name) {
        return Err(Fault::new(status::ILLEGAL_TOPIC, format!("the topic name {name} is reserved")));
    }
    Ok(name)
}

fn group_name(Resource { name, .. }: &Resource) -> Result<&str, Fault> {
    names::check_group(name)
        .map(|()| &**name)
        .map_err(|fault| Fault::new(status::ILLEGAL_CONSUMER_GROUP, fault.remark))
}

fn compile(
    broker: &Broker,
    messages::Filter { language, expression }: &messages::Filter,
) -> Result<Arc<Filter>, Fault> {
    let language = match *language {
        filter::SQL => Language::Sql,
        0 | filter::TAG => Language::Tags,
        other => {
            return Err(Fault::new(
                status::ILLEGAL_FILTER_EXPRESSION,
                format!("filter type {other} is unknown"),
            ));
        }
    };
    Ok(broker.filter(language, expression)?)
}
