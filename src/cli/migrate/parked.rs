//! The messages that an Apache broker keeps in its own topics, to deliver later.

use std::collections::HashMap;

use anyhow::Context;
use serde::Deserialize;

use super::check::Leftover;
use super::inventory::{Contents, Inventory, OffsetTable};
use crate::cli::admin::Remote;
use crate::remoting::client::Problem;
use crate::remoting::codec::codes::{pull_flag, request, response};
use crate::store::message::Message;

const DELAYED: &str = "SCHEDULE_TOPIC_XXXX";
const TIMERS: &str = "rmq_sys_wheel_timer";
const HALVES: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
/// With each of these settings, some of that state is where no request shows it.
const OPAQUE: [(&str, &str); 4] = [
    ("timerRocksDBEnable", "timers that cannot be counted"),
    ("transRocksDBEnable", "half messages that cannot be counted"),
    ("popConsumerKVServiceEnable", "popped messages that cannot be counted"),
    ("enablePopBufferMerge", "popped messages that cannot be counted"),
];

#[derive(Deserialize)]
pub struct Status {
    table: HashMap<String, String>,
}

impl Status {
    pub async fn of(broker: &mut Remote) -> anyhow::Result<Self> {
        broker.read(request::BROKER_STATUS).await
    }

    pub fn log_end(&self) -> anyhow::Result<u64> {
        self.count("commitLogMaxOffset").context("the broker does not say where its log ends")
    }

    fn count(&self, name: &str) -> Option<u64> {
        Some(self.table.get(name)?.parse::<i64>().ok()?.max(0) as u64)
    }
}

pub async fn leftovers(
    broker: &mut Remote,
    cluster: &str,
    status: &Status,
    inventory: &Inventory,
) -> anyhow::Result<Vec<Leftover>> {
    let reply = broker.ask(request::BROKER_SETTINGS, &[], &[]).await?;
    let text = String::from_utf8_lossy(reply.body());
    let settings: HashMap<_, _> = text.lines().filter_map(|line| line.split_once('=')).collect();
    let levels = settings.get("messageDelayLevel").context("the broker names no delay levels")?;
    let delayed = delayed(broker, levels.split_whitespace().count() as u32).await?;

    // A pop leaves a timer, which comes due in this topic and there is matched with its acknowledgements.
    let pops = format!("rmq_sys_REVIVE_LOG_{cluster}");
    let waiting: u64 =
        ["timerCongestNum", "timerOffsetBehind"].iter().filter_map(|it| status.count(it)).sum();
    let waiting_pops = if waiting == 0 { 0 } else { timers_for(broker, &pops).await?.min(waiting) };
    let due_pops = unsettled_pops(broker, &pops, inventory).await?;

    let halves =
        inventory.contents(broker, HALVES).await?.unread(&inventory.offsets(HALVES, "CID_RMQ_SYS_TRANS"));
    let mut left = vec![
        Leftover::of("delayed messages and retries", delayed, DELAYED),
        Leftover::of("timers", waiting - waiting_pops, TIMERS),
        Leftover::of("pops and their acknowledgements", waiting_pops + due_pops, &pops),
        Leftover::of("half messages", halves, HALVES),
        Leftover::of("bytes not yet indexed", status.count("dispatchBehindBytes").unwrap_or(0), ""),
    ];
    let opaque = OPAQUE.iter().filter(|(name, _)| settings.get(name).is_some_and(|it| it.trim() == "true"));
    left.extend(opaque.map(|(name, what)| Leftover::uncounted(what, name)));
    Ok(left)
}

/// Each level has a queue.
async fn delayed(broker: &mut Remote, levels: u32) -> anyhow::Result<u64> {
    let delivered: OffsetTable<i64, i64> = broker.read(request::DELAY_OFFSETS).await?;
    let by_queue = delivered.offset_table.into_iter().map(|(level, offset)| (level - 1, offset)).collect();
    Ok(Contents::of(broker, DELAYED, levels).await?.unread(&by_queue))
}

async fn timers_for(broker: &mut Remote, topic: &str) -> anyhow::Result<u64> {
    let counts: serde_json::Value = broker.read(request::TIMER_COUNTS).await?;
    Ok(counts["timingCount"][topic]["count"].as_u64().unwrap_or(0))
}

/// The stored offset is that of the last pop that was settled. Acknowledgements stay beyond it for good.
async fn unsettled_pops(broker: &mut Remote, topic: &str, inventory: &Inventory) -> anyhow::Result<u64> {
    let mut offsets = inventory.offsets(topic, "CID_RMQ_SYS_REVIVE_GROUP");
    offsets.values_mut().for_each(|offset| *offset += 1);
    let (contents, mut count) = (inventory.contents(broker, topic).await?, 0);
    for (queue, mut rest) in contents.ahead_of(&offsets).enumerate() {
        while !rest.is_empty() {
            let fields = [
                ("consumerGroup", "TOOLS_CONSUMER"),
                ("topic", topic),
                ("queueId", &queue.to_string()),
                ("queueOffset", &rest.start.to_string()),
                ("maxMsgNums", "32"),
                ("sysFlag", &pull_flag::HAS_SUBSCRIPTION.to_string()),
                ("subscription", "ck"),
                ("expressionType", "TAG"),
                ("subVersion", "0"),
                ("commitOffset", "0"),
                ("suspendTimeoutMillis", "0"),
            ];
            let reply = broker.call(request::PULL, &fields, &[]).await?;
            match (reply.head.code, reply.number("nextBeginOffset")) {
                (response::SUCCESS | response::NO_MATCH | response::OFFSET_MOVED, Ok(next))
                    if next > rest.start =>
                {
                    rest.start = next
                }
                _ => return Err(Problem::refused(&reply)).with_context(|| format!("cannot read {topic}")),
            }
            count += Message::decode_all(reply.body()).count() as u64;
        }
    }
    Ok(count)
}
