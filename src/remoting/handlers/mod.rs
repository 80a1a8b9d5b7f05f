//! From a request code to the broker operation that serves it. Both ports take every request.

mod clients;
mod pull;
mod send;
mod topics;

use std::rc::Rc;

use super::codec::Command;
use super::codec::codes::{request, response};
use super::connection::Connection;
use super::fault::Fault;

/// A handler replies itself, unless it fails.
type Handled = Result<(), Fault>;

/// What the handlers remember about a connection.
#[derive(Default)]
pub struct Session {
    subscriptions: clients::Subscriptions,
    parked_sends: send::Parked,
}

/// Never waits, so that no request holds up the next.
#[inline]
pub fn dispatch(connection: &Rc<Connection>, command: Command<'_>) {
    let head = command.head;
    let handled = match head.code {
        // The broker makes no request that has a reply.
        _ if head.is_reply() => Ok(()),
        request::SEND | request::SEND_COMPACT | request::SEND_BATCH => send::send(connection, command),
        request::PULL | request::LITE_PULL => in_task(connection, command, pull::pull),
        request::MIN_OFFSET | request::MAX_OFFSET => in_task(connection, command, pull::bound),
        request::UPDATE_TOPIC => in_task(connection, command, topics::update),
        request::ROUTE => topics::route(connection, &command),
        request::CLUSTER_INFO => topics::cluster(connection, &command),
        request::HEARTBEAT => clients::heartbeat(connection, &command),
        request::UNREGISTER_CLIENT => clients::unregister(connection, &command),
        code => Err(Fault::new(response::UNKNOWN_REQUEST, format!("request type {code} not supported"))),
    };
    if let Err(fault) = handled {
        connection.refuse(head, fault);
    }
}

fn in_task(
    connection: &Rc<Connection>,
    command: Command<'_>,
    handler: impl AsyncFnOnce(&Rc<Connection>, &Command<'static>) -> Handled + 'static,
) -> Handled {
    let (command, client) = (connection.hold(command)?, connection.clone());
    connection.broker.spawn(async move {
        if let Err(fault) = handler(&client, &command).await {
            client.refuse(command.head, fault);
        }
        client.release(command);
    });
    Ok(())
}
