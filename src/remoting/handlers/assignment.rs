//! Dividing a topic among a group's members. A client asks any one broker for its share of them all.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::json;

use super::Handled;
use super::bodies::MessageQueue;
use crate::broker::{Assignment, Permission, Strategy};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::response;
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;

/// Other brokers may claim any number.
const MAX_QUEUES: u32 = 1 << 21;

pub async fn assign(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        topic: String,
        consumer_group: String,
        client_id: String,
        strategy_name: Option<String>,
    }
    let Body { topic, consumer_group, client_id, strategy_name } = serde_json::from_slice(request.body())?;
    let strategy =
        if strategy_name.as_deref() == Some("AVG_BY_CIRCLE") { Strategy::Dealt } else { Strategy::Runs };
    let brokers = readable_queues(connection, &topic).await?;
    let total = brokers.values().fold(0, |sum: u32, &queues| sum.saturating_add(queues));
    if total > MAX_QUEUES {
        return Err(Fault::new(
            response::BAD_PARAMETER,
            format!("at most {MAX_QUEUES} queues can be divided"),
        ));
    }
    let _turn = connection.line.bulk_turn().await?;
    let (mode, queues): (_, Vec<_>) =
        match connection.broker.assignment(&consumer_group, (&topic, total), &client_id, strategy) {
            Assignment::PopAll => ("POP", brokers.keys().map(|broker| (broker, -1)).collect()),
            Assignment::Pull(places) => {
                let all =
                    brokers.iter().flat_map(|(broker, &count)| (0..count.into()).map(move |id| (broker, id)));
                let own = (0..).zip(all).filter(|(place, _)| places.binary_search(place).is_ok());
                ("PULL", own.map(|(_, queue)| queue).collect())
            }
        };
    let assign = |(broker, queue_id): (&String, i64)| {
        let queue = MessageQueue { broker_name: broker.clone(), queue_id, topic: topic.clone() };
        json!({"messageQueue": queue, "mode": mode})
    };
    let assignments: Vec<_> = queues.into_iter().map(assign).collect();
    connection.succeed(request.head, json!({"messageQueueAssignments": assignments}).to_string().into());
    Ok(())
}

/// How many each broker has, in the order in which Apache's brokers divide them.
async fn readable_queues(connection: &Connection, topic: &str) -> Result<BTreeMap<String, u32>, Fault> {
    // An answer with only some brokers would make the client drop the others.
    let unknown = || Fault::new(response::UNAVAILABLE, "no name server says which brokers have the topic");
    let joined = connection.lookout.route(topic).await.ok_or_else(unknown)?.brokers.into_iter();
    let mut brokers: BTreeMap<_, _> =
        joined.map(|it| (it.broker_name, (Permission(it.perm), it.read_queue_nums))).collect();
    let known = connection.line.cluster.route(topic, connection.line.broker_address).await?.into_iter();
    brokers.extend(known.map(|it| (it.broker.name, (it.settings.permission, it.settings.read_queues))));
    brokers.retain(|_, (permission, queues)| permission.allows(Permission::READ) && *queues > 0);
    Ok(brokers.into_iter().map(|(name, (_, queues))| (name, queues)).collect())
}
