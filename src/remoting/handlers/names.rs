//! What tools ask of a name server beyond routes.

use std::rc::Rc;

use serde_json::json;

use super::Handled;
use crate::broker::names;
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::{request, response};
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;

const ORDERED_TOPICS: &str = "ORDER_TOPIC_CONFIG";

pub async fn topics(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (cluster, _turn) = (&connection.line.cluster, connection.line.bulk_turn().await?);
    let mut topics = cluster.topic_names();
    if request.head.code != request::TOPIC_NAMES {
        let replies = names::reply_topic(&connection.broker.config.cluster_name);
        topics.retain(|name| names::is_reserved(name) || name == names::TRACES || *name == replies);
    }
    connection.succeed_with_json(request.head, &json!({"topicList": topics}))
}

/// Tools keep one kind of value here: an ordered topic's queues on each broker. Routes do without it, as Apache's
/// do by default, so it is not stored but read off the route.
pub async fn value(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    if request.text("namespace")? != ORDERED_TOPICS {
        return Err(Fault::new(
            response::NO_PERMISSION,
            format!("pintle keeps no values but {ORDERED_TOPICS}"),
        ));
    } else if request.head.code != request::GET_VALUE {
        connection.succeed(request.head, Vec::new());
        return Ok(());
    }
    let shares = connection.line.cluster.route(request.text("key")?, connection.line.broker_address).await?;
    if shares.is_empty() {
        return Err(Fault::new(response::NOT_FOUND, "there is no such topic"));
    }
    let each =
        Vec::from_iter(shares.iter().map(|it| format!("{}:{}", it.broker.name, it.settings.write_queues)));
    connection
        .reply(request.head, response::SUCCESS, Vec::new(), |fields| fields.field("value", each.join(";")));
    Ok(())
}
