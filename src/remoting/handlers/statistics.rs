//! The broker's figures and settings, under the names that RocketMQ's tools, dashboard and exporter know.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;

use super::Handled;
use crate::broker::{Flow, Meter, Window};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::{VERSION, response};
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;
use crate::store::Flush;
use crate::store::message::MAX_BODY;

/// Tools fail without these, but they count things that do not exist here.
const WITHOUT_COUNTERPART: [&str; 20] = [
    "commitLogMinOffset",
    "dispatchBehindBytes",
    "dispatchMaxBuffer",
    "pageCacheLockTimeMills",
    "pullThreadPoolQueueCapacity",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "pullThreadPoolQueueSize",
    "queryThreadPoolQueueCapacity",
    "queryThreadPoolQueueHeadWaitTimeMills",
    "queryThreadPoolQueueSize",
    "remainHowManyDataToFlush",
    "remainTransientStoreBufferNumbs",
    "sendThreadPoolQueueCapacity",
    "sendThreadPoolQueueHeadWaitTimeMills",
    "sendThreadPoolQueueSize",
    "timerDequeueTps",
    "timerEnqueueTps",
    "timerOffsetBehind",
    "timerReadBehind",
    "getMissTps",
];

pub async fn status(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (it, now) = (connection.broker.overview().await, connection.broker.host.now());
    let (put, got) = (it.received.messages, it.delivered.messages);
    let rates =
        |Flow { minute, hour, .. }| format!("{0:.2} {0:.2} {1:.2}", minute.per_second, hour.per_second);
    let (millis, gibibytes) =
        (|micros: u64| micros as f64 / 1000.0, |bytes: u64| bytes as f64 / f64::from(1 << 30));
    let disk_ratio = 1.0 - it.disk_free_bytes as f64 / it.disk_bytes.max(1) as f64;
    let capacity = format!(
        "Total : {:.1} GiB, Free : {:.1} GiB.",
        gibibytes(it.disk_bytes),
        gibibytes(it.disk_free_bytes)
    );
    let uptime = humantime::format_duration(Duration::from_secs(now.saturating_sub(it.started_at) / 1000));
    let figures = json!({
        "bootTimestamp": it.started_at,
        "brokerActive": true,
        "brokerVersion": VERSION,
        "brokerVersionDesc": "V5_5_0",
        "commitLogDirCapacity": capacity,
        "commitLogDiskRatio": disk_ratio,
        "commitLogMaxOffset": it.stored_bytes,
        "consumeQueueDiskRatio": disk_ratio,
        "earliestMessageTimeStamp": it.earliest_stored_at.unwrap_or(now),
        "getFoundTps": rates(got),
        "getMessageEntireTimeMax": it.pull_micros.max / 1000,
        "getTotalTps": rates(got),
        "getTransferedTps": rates(got),
        "getTransferredTps": rates(got),
        "msgGetTotalTodayMorning": got.total - got.today,
        "msgGetTotalTodayNow": got.total,
        "msgGetTotalYesterdayMorning": got.total - got.today - got.yesterday,
        "msgPutTotalTodayMorning": put.total - put.today,
        "msgPutTotalTodayNow": put.total,
        "msgPutTotalYesterdayMorning": put.total - put.today - put.yesterday,
        "pintleVersion": it.version,
        "putLatency99": millis(it.send_micros.p99),
        "putLatency999": millis(it.send_micros.p999),
        "putMessageAverageSize": it.received.bytes.total as f64 / put.total.max(1) as f64,
        "putMessageDistributeTime": send_times(connection).await,
        "putMessageEntireTimeMax": it.send_micros.max / 1000,
        "putMessageSizeTotal": it.received.bytes.total,
        "putMessageTimesTotal": put.total,
        "putTps": rates(put),
        "runtime": uptime.to_string(),
        "startAcceptSendRequestTimeStamp": it.started_at,
        "timerCongestNum": it.pending_timers,
    });
    let figures = figures.as_object().into_iter().flatten();
    let figures = figures
        .map(|(name, value)| (&**name, value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
    let table = BTreeMap::from_iter(figures.chain(WITHOUT_COUNTERPART.map(|name| (name, "0".into()))));
    connection.succeed_with_json(request.head, &json!({"table": table}))
}

/// The exporter reads each count as 32 bits, and wants every one of these labels.
async fn send_times(connection: &Connection) -> String {
    const LABELS: &str =
        "<=0ms 0~10ms 10~50ms 50~100ms 100~200ms 200~500ms 500ms~1s 1~2s 2~3s 3~4s 4~5s 5~10s 10s~";
    let bounds = [1, 10, 50, 100, 200, 500, 1000, 2000, 3000, 4000, 5000, 10_000].map(Duration::from_millis);
    let bands = LABELS.split(' ').zip(connection.broker.latencies().await.send.bands(&bounds));
    Vec::from_iter(bands.map(|(label, count)| format!("[{label}]:{}", count.min(i32::MAX as u64)))).join(" ")
}

pub async fn meter(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let (broker, name, key) = (&connection.broker, request.text("statsName")?, request.text("statsKey")?);
    let (topic, group) = key.split_once('@').unwrap_or((key, ""));
    let (topic, group) = (broker.topic(topic).map(|it| it.id).ok(), broker.group(group).map(|it| it.id).ok());
    let meter = match (name, topic, group) {
        ("BROKER_PUT_NUMS", ..) => Meter::AllReceived,
        ("BROKER_GET_NUMS", ..) => Meter::AllDelivered,
        ("TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE", Some(topic), _) => Meter::Received(topic),
        ("GROUP_GET_NUMS" | "GROUP_GET_SIZE", Some(topic), Some(group)) => Meter::Delivered(topic, group),
        ("SNDBCK_PUT_NUMS", Some(topic), Some(group)) => Meter::SentBack(topic, group),
        _ => {
            return Err(Fault::new(
                response::SYSTEM_ERROR,
                format!("there is no count {name:.40} of {key:.512}"),
            ));
        }
    };
    let traffic = broker.traffic(meter).await;
    let Flow { minute, hour, day, .. } =
        if name.ends_with("SIZE") { traffic.bytes } else { traffic.messages };
    let item = |Window { count, per_second }| json!({"sum": count, "tps": per_second});
    let body = json!({"statsMinute": item(minute), "statsHour": item(hour), "statsDay": item(day)});
    connection.succeed_with_json(request.head, &body)
}

fn settings_of(connection: &Connection) -> [String; 13] {
    let (config, address) = (&connection.broker.config, connection.line.broker_address);
    [
        "autoCreateSubscriptionGroup=true".into(),
        format!("autoCreateTopicEnable={}", config.auto_create_topics),
        format!("brokerClusterName={}", config.cluster_name),
        format!("brokerIP1={}", address.ip()),
        "brokerId=0".into(),
        format!("brokerName={}", config.broker_name),
        format!("brokerRole={}", if config.is_replica { "SYNC_MASTER" } else { "ASYNC_MASTER" }),
        "enablePropertyFilter=true".into(),
        format!("fileReservedTime={}", config.retention.age.div_ceil(3_600_000)),
        format!("flushDiskType={}", if config.flush == Flush::Sync { "SYNC_FLUSH" } else { "ASYNC_FLUSH" }),
        format!("listenPort={}", address.port()),
        format!("maxMessageSize={MAX_BODY}"),
        "traceTopicEnable=true".into(),
    ]
}

pub fn settings(connection: &Connection, request: &Command<'_>) -> Handled {
    let version = json!({"counter": 0, "timestamp": connection.broker.started_at()}).to_string();
    let body = settings_of(connection).join("\n").into();
    connection.reply(request.head, response::SUCCESS, body, |fields| fields.field("version", version));
    Ok(())
}

/// Succeeds only in confirming what is so already.
pub fn change_settings(connection: &Connection, request: &Command<'_>) -> Handled {
    let (present, wanted) = (settings_of(connection), String::from_utf8_lossy(request.body()));
    if wanted.lines().any(|line| !line.is_empty() && !present.iter().any(|it| it == line)) {
        let remark =
            "pintle takes its settings only as it starts; change its flags or its file, and restart it";
        return Err(Fault::new(response::NO_PERMISSION, remark));
    }
    connection.succeed(request.head, Vec::new());
    Ok(())
}
