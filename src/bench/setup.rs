//! Finds the broker, and makes the topics ready.

use anyhow::Context;

use super::books::Queue;
use super::ledger::Ledger;
use super::plan::Plan;
use crate::remoting::client::{Client, Master};

/// Creates or grows the topics on the name server's first broker. Topics never shrink.
pub async fn prepare(plan: &Plan) -> anyhow::Result<(Master, Vec<Queue>)> {
    let mut names = Client::connect(plan.name_server, plan.timeout)
        .await
        .context("no name server; start `pintle serve`, or name one with --name-server")?;
    let master = names.masters().await?.into_iter().next();
    let master = master.with_context(|| format!("the name server {} knows no broker", plan.name_server))?;
    let mut broker = Client::connect(master.address, plan.timeout).await.context("no broker")?;

    for (topic, route) in plan.topics.iter().zip(names.routes(&plan.topics).await?) {
        let queues = route.brokers.iter().find(|queues| queues.broker_name == master.name);
        let (read, write) = queues.map_or((0, 0), |queues| (queues.read_queue_nums, queues.write_queue_nums));
        if read.min(write) < plan.queues {
            let created = broker.create_topic(topic, plan.queues.max(read).max(write)).await;
            created.with_context(|| format!("cannot create the topic {topic}"))?;
        }
    }

    let places = (0..plan.topics.len()).flat_map(|topic| (0..plan.queues).map(move |id| (topic, id)));
    let offsets = broker.max_offsets(places.clone().map(|(topic, id)| (&*plan.topics[topic], id))).await?;
    let queues = places.zip(offsets).zip(0..).map(|(((topic, id), first_offset), number)| Queue {
        number,
        topic,
        id,
        first_offset,
        ledger: Ledger::new(first_offset),
    });
    Ok((master, queues.collect()))
}
