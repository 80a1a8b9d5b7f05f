//! Heartbeats, which say what a client subscribes to.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;

use super::Handled;
use crate::broker::{Filter, Refusal};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::response;
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heartbeat {
    consumer_data_set: Option<Vec<ConsumerData>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConsumerData {
    group_name: String,
    subscription_data_set: Option<Vec<SubscriptionData>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubscriptionData {
    topic: String,
    sub_string: Option<String>,
    expression_type: Option<String>,
    /// C++ writes it as a string.
    #[serde(default)]
    sub_version: serde_json::Value,
}

struct Subscription {
    version: i64,
    filter: Result<Arc<Filter>, Refusal>,
}

/// By group and topic, as of the client's last heartbeat.
#[derive(Default)]
pub struct Subscriptions(RefCell<HashMap<String, HashMap<String, Subscription>>>);

impl Subscriptions {
    /// The filter for a pull that carries only the `version` of its subscription.
    pub fn filter(&self, group: &str, topic: &str, version: i64) -> Result<Arc<Filter>, Fault> {
        match self.0.borrow().get(group).and_then(|topics| topics.get(topic)) {
            None => Err(Fault::new(response::NO_SUBSCRIPTION, "no heartbeat has named this group and topic")),
            Some(known) if known.version < version => {
                Err(Fault::new(response::STALE_SUBSCRIPTION, "the last heartbeat had an older subscription"))
            }
            Some(known) => Ok(known.filter.clone()?),
        }
    }
}

pub fn heartbeat(connection: &Connection, request: &Command<'_>) -> Handled {
    let heartbeat: Heartbeat = serde_json::from_slice(request.body())?;
    let subscription = |data: SubscriptionData| {
        let version =
            data.sub_version.as_i64().or_else(|| data.sub_version.as_str()?.parse().ok()).unwrap_or(0);
        let filter = Filter::compile(data.expression_type.as_deref(), &data.sub_string.unwrap_or_default());
        (data.topic, Subscription { version, filter: filter.map(Arc::new) })
    };
    let groups = heartbeat.consumer_data_set.into_iter().flatten().map(|consumer| {
        (
            consumer.group_name,
            consumer.subscription_data_set.into_iter().flatten().map(subscription).collect(),
        )
    });
    connection.session.subscriptions.0.replace(groups.collect());
    connection.succeed(request.head, Vec::new());
    Ok(())
}

pub fn unregister(connection: &Connection, request: &Command<'_>) -> Handled {
    if let Some(group) = request.optional_text("consumerGroup")? {
        connection.session.subscriptions.0.borrow_mut().remove(group);
    }
    connection.succeed(request.head, Vec::new());
    Ok(())
}
