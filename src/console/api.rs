//! What the page asks for, as JSON. Each call is an operation that the command line has too.

use std::time::Duration;

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::reply::{Fault, JSON, Response, respond};
use super::sending;
use crate::broker::{Effect, Need, Principal, Target, names};
use crate::cluster::Cluster;
use crate::edge::Line;
use crate::runtime::{Millis, process};

const ROWS_PER_PAGE: usize = 100;
const MESSAGES_PER_PAGE: usize = 20;
/// Of a latency histogram. Each is wider than the last by a fourth of a doubling, from 16 µs to about 14 s.
const BANDS: u32 = 80;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    pub broker: Option<String>,
    topic: String,
    group: String,
    key: String,
    time: Option<Millis>,
    /// A part of the names that are to be listed.
    filter: String,
    sort: Sort,
    page: usize,
}

/// Figures go from the highest.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Sort {
    #[default]
    Name,
    Count,
    Rate,
}

pub struct Call<'a> {
    pub line: &'a Line,
    pub principal: Principal,
    pub query: Query,
}

fn answer(value: impl Serialize) -> Result<Response, Fault> {
    Ok(respond(StatusCode::OK, JSON, serde_json::to_vec(&value).expect("every key is text")))
}

/// What needs no master.
pub async fn on_any_node(
    cluster: &Cluster,
    principal: &Principal,
    name: &str,
) -> Option<Result<Response, Fault>> {
    let config = &cluster.broker.config;
    Some(match (name, &cluster.node) {
        ("session", _) => answer(json!({
            "cluster": config.cluster_name,
            "broker": config.broker_name,
            "brokers": cluster.broker_names(),
            "has_users": cluster.broker.has_users(),
            "may_watch": principal.may(Need::Watch),
        })),
        ("cluster", node) => match (principal.require(Need::Watch), node) {
            (Err(refusal), _) => Err(refusal.into()),
            (Ok(()), Some(node)) => answer(node.status().await.brokers),
            (Ok(()), None) => answer(()),
        },
        _ => return None,
    })
}

impl Call<'_> {
    fn need(&self, name: &str) -> Need<'_> {
        let Query { topic, group, .. } = &self.query;
        match name {
            // Each lists only what the user may see.
            "topics" | "groups" => Need::AnyUser,
            "overview" => Need::Watch,
            "topic" => Need::SeeTopic(topic),
            "group" | "rewind-preview" => Need::SeeGroup(group),
            "messages" => Need::Subscribe(topic),
            "send" => Need::Publish(topic),
            "timers" => Need::AdminTopic(topic),
            "rewind" | "redrive" => Need::AdminGroup(group),
            _ => Need::Admin,
        }
    }

    pub async fn answer(&self, method: &Method, name: &str, body: &[u8]) -> Result<Response, Fault> {
        self.principal.require(self.need(name))?;
        let (broker, Query { topic, group, key, .. }) = (&self.line.broker, &self.query);
        let _turn = if method == Method::GET { Some(self.line.bulk_turn().await?) } else { None };
        match (method.as_str(), name) {
            ("GET", "overview") => self.overview().await,
            ("GET", "topics") => {
                let mut topics = broker.topic_summaries().await;
                // A group's own are reached through the group, or by asking for them.
                let is_wanted =
                    |name: &str| names::group_of_own(name).is_none() || self.query.filter.contains('%');
                topics.retain(|it| is_wanted(&it.name) && self.principal.may(Need::SeeTopic(&it.name)));
                self.page(topics, |it| (&it.name, it.messages, it.received_per_second))
            }
            ("GET", "groups") => {
                let mut groups = broker.group_summaries().await;
                groups.retain(|it| self.principal.may(Need::SeeGroup(&it.name)));
                self.page(groups, |it| (&it.name, it.lag, it.delivered_per_second))
            }
            ("GET", "topic") => {
                let (mut report, groups) = (broker.topic_report(topic).await?, broker.groups_of(topic));
                let queues = self.cut(&mut report.queues);
                answer(
                    json!({"report": report, "queues": queues, "groups": Vec::from_iter(groups.iter().map(|it| &it.name))}),
                )
            }
            ("GET", "group") => {
                let (report, mut topics) = (broker.report(group).await?, broker.progress(group, &[]).await?);
                let queues = topics.iter_mut().map(|topic| self.cut(&mut topic.queues)).max().unwrap_or(0);
                answer(json!({"report": report, "topics": topics, "queues": queues}))
            }
            ("GET", "messages") if key.is_empty() => {
                answer(broker.newest_messages(&self.principal, topic, MESSAGES_PER_PAGE).await?)
            }
            ("GET", "messages") => {
                answer(broker.find_messages(&self.principal, (topic, key), MESSAGES_PER_PAGE).await?)
            }
            ("GET", "timers") => answer(broker.pending_timers(Some(topic)).await?),
            ("GET", "transactions") => answer(broker.open_transactions().await?.0),
            ("GET", "rewind-preview") => answer(self.preview_rewind().await?.0),
            ("POST", "rewind") => {
                let (effects, time) = self.preview_rewind().await?;
                for effect in &effects {
                    broker.rewind(group, &effect.topic, None, Target::Time(time)).await?;
                }
                answer(effects)
            }
            ("POST", "redrive") => answer(broker.redrive(group).await?),
            ("POST", "send") => answer(
                sending::send(self.line, topic, serde_json::from_slice(body).map_err(Fault::bad)?).await?,
            ),
            _ => Err(Fault(StatusCode::NOT_FOUND, "there is no such call".into())),
        }
    }

    async fn overview(&self) -> Result<Response, Fault> {
        let bounds = Vec::from_iter(
            (0..BANDS).map(|band| Duration::from_micros(16).mul_f64((f64::from(band) / 4.0).exp2())),
        );
        let (broker, latencies) = (&self.line.broker, self.line.broker.latencies().await);
        let millis = |time: &Duration| time.as_secs_f64() * 1000.0;
        answer(json!({
            "now": broker.host.now(),
            "overview": self.line.cluster.overview().await,
            "busy_millis": Vec::from_iter(broker.busy_times().await.iter().map(millis)),
            "memory_bytes": process::resident_bytes().ok(),
            "memory_budget": broker.config.memory,
            "bounds_millis": Vec::from_iter(bounds.iter().map(millis)),
            "bands": {
                "send": latencies.send.bands(&bounds),
                "flush": latencies.flush.bands(&bounds),
                "pull": latencies.pull.bands(&bounds),
            },
        }))
    }

    async fn preview_rewind(&self) -> Result<(Vec<Effect>, Millis), Fault> {
        let Query { group, topic, time, .. } = &self.query;
        let (time, topic) =
            (time.ok_or(Fault::bad("a rewind needs a time"))?, Some(&**topic).filter(|it| !it.is_empty()));
        Ok((self.line.broker.preview_rewind(group, topic, time).await?, time))
    }

    /// `columns` gives a row's name, count and rate. The rows come in the order of their names.
    fn page<Row: Serialize>(
        &self,
        mut rows: Vec<Row>,
        columns: fn(&Row) -> (&str, u64, f64),
    ) -> Result<Response, Fault> {
        let filter = self.query.filter.trim().to_ascii_lowercase();
        rows.retain(|row| columns(row).0.to_ascii_lowercase().contains(&filter));
        match self.query.sort {
            Sort::Name => {}
            Sort::Count => rows.sort_by_key(|row| std::cmp::Reverse(columns(row).1)),
            Sort::Rate => rows.sort_by(|one, other| columns(other).2.total_cmp(&columns(one).2)),
        }
        let total = self.cut(&mut rows);
        answer(json!({"rows": rows, "total": total}))
    }

    /// Leaves the page that was asked for, and returns how many there were.
    fn cut<Row>(&self, rows: &mut Vec<Row>) -> usize {
        let total = rows.len();
        rows.drain(..self.query.page.saturating_mul(ROWS_PER_PAGE).min(total));
        rows.truncate(ROWS_PER_PAGE);
        total
    }
}
