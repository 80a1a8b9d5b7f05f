//! A remoting client for tools and tests. It runs on a core and needs no task of its own.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::FutureExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::codec::codes::{request, response};
use super::codec::{BadField, Command, Encoding, Frame, FrameWriter, Framer, Head, Malformed};
use super::{fastjson, signature};
use crate::broker::{Secret, names};
use crate::cluster::MASTER_ID;
use crate::edge::Passport;
use crate::runtime::net::{Stream, preferred_address};
use crate::runtime::{Host, Machine};

const READ_BUFFER: usize = 256 << 10;
/// Well under the length of Apache's request queues, which refuse what does not fit.
pub const MAX_PIPELINED: usize = 256;
const READ_AND_WRITE: u32 = 6;

#[derive(Debug, thiserror::Error)]
#[error("{server} {problem}")]
pub struct Error {
    pub server: SocketAddr,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot be reached: {0}")]
    Unreachable(io::Error),
    #[error("closed the connection")]
    Closed,
    #[error("broke the connection: {0}")]
    Broken(io::Error),
    #[error("did not answer within {0:?}")]
    Silent(Duration),
    #[error("sent an unreadable reply: {0}")]
    Unreadable(String),
    #[error("refused with code {code}: {remark}")]
    Refused { code: i32, remark: String },
}

impl From<Malformed> for Problem {
    fn from(cause: Malformed) -> Self {
        Self::unreadable(cause)
    }
}

impl From<BadField> for Problem {
    fn from(cause: BadField) -> Self {
        Self::unreadable(cause)
    }
}

impl Problem {
    pub fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string())
    }

    pub fn refused(reply: &Command<'_>) -> Self {
        let remark = reply.remark().lines().next().unwrap_or_default().to_owned();
        Self::Refused { code: reply.head.code, remark }
    }
}

/// The first address of `host:port`, IPv4 if it has one.
pub fn resolve(host_and_port: &str) -> io::Result<SocketAddr> {
    preferred_address(host_and_port)
}

/// Stands for a request whose reply has not been collected.
#[must_use]
pub struct Ticket(i32);

pub struct Client {
    stream: Stream,
    timeout: Duration,
    framer: Framer,
    input: Vec<u8>,
    user: Option<(String, Secret)>,
    /// The frames that are yet to be signed, if there is a user.
    unsigned: Vec<u8>,
    output: Vec<u8>,
    written: usize,
    last_opaque: i32,
    uncollected: HashMap<i32, Command<'static>>,
}

impl Client {
    /// `timeout` bounds the wait for each reply.
    pub async fn connect(server: SocketAddr, passport: &Passport, timeout: Duration) -> Result<Self, Error> {
        let unreachable = |cause| Error { server, problem: Problem::Unreachable(cause) };
        Ok(Self {
            stream: passport.connect(server, None).await.map_err(unreachable)?,
            user: passport.user.clone(),
            unsigned: Vec::new(),
            timeout,
            framer: Framer::default(),
            input: vec![0; READ_BUFFER],
            output: Vec::new(),
            written: 0,
            last_opaque: 0,
            uncollected: HashMap::new(),
        })
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn local(&self) -> SocketAddr {
        self.stream.local()
    }

    pub fn error(&self, problem: Problem) -> Error {
        Error { server: self.stream.peer(), problem }
    }

    /// Sends the request that `write` finishes, and returns the reply whatever its code.
    pub async fn call(
        &mut self,
        code: i32,
        write: impl FnOnce(FrameWriter<'_>),
    ) -> Result<Command<'static>, Error> {
        let ticket = self.submit(code, write);
        self.collect(ticket).await
    }

    /// Pipelines one request for each of `items`, and returns what `read` makes of the replies, in order.
    pub async fn call_each<Item, T>(
        &mut self,
        code: i32,
        items: impl IntoIterator<Item = Item>,
        write: impl Fn(FrameWriter<'_>, Item),
        read: impl Fn(&Command<'_>) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Error> {
        let (mut items, mut tickets, mut results) = (items.into_iter(), VecDeque::new(), Vec::new());
        loop {
            for item in items.by_ref().take(MAX_PIPELINED - tickets.len()) {
                tickets.push_back(self.submit(code, |frame| write(frame, item)));
            }
            let Some(ticket) = tickets.pop_front() else { return Ok(results) };
            let reply = self.collect(ticket).await?;
            results.push(read(&reply).map_err(|problem| self.error(problem))?);
        }
    }

    /// Queues a request, which goes out as soon as the client waits for anything.
    pub fn submit(&mut self, code: i32, write: impl FnOnce(FrameWriter<'_>)) -> Ticket {
        self.last_opaque = self.last_opaque.wrapping_add(1);
        let head = Head::request(Encoding::Json, code, self.last_opaque);
        write(FrameWriter::new(self.output(), head));
        Ticket(self.last_opaque)
    }

    pub async fn collect(&mut self, Ticket(opaque): Ticket) -> Result<Command<'static>, Error> {
        let mut deadline = Machine.sleep(self.timeout);
        let mut arrived = Vec::new();
        loop {
            if let Some(reply) = self.uncollected.remove(&opaque) {
                return Ok(reply);
            }
            let silent = self.error(Problem::Silent(self.timeout));
            let expiry = async {
                deadline.as_mut().await;
                Err(silent)
            };
            let keep = |frame: Frame<'_>| {
                arrived.extend(decode_reply(frame)?.map(Command::into_owned));
                Ok(())
            };
            expiry.or(self.exchange(keep)).await?;
            self.uncollected.extend(arrived.drain(..).map(|reply| (reply.head.opaque, reply)));
        }
    }

    /// The frames to send, for a caller that numbers its own requests and uses [`Self::exchange`].
    pub fn output(&mut self) -> &mut Vec<u8> {
        if self.user.is_some() { &mut self.unsigned } else { &mut self.output }
    }

    /// Waits until the output has gone or input has come, and passes each frame to `handle`.
    /// It has no timeout, and may be dropped at any point without loss.
    pub async fn exchange(
        &mut self,
        handle: impl FnMut(Frame<'_>) -> Result<(), Problem>,
    ) -> Result<(), Error> {
        let read = poll_fn(|context| self.poll_transfer(context)).await.map_err(|cause| self.error(cause))?;
        self.framer.feed_undecoded(&mut self.input[..read], handle).map_err(|problem| self.error(problem))?;
        if read == READ_BUFFER {
            // The next read would not wait either, and other connections need their turn.
            Machine.pause().await;
        }
        Ok(())
    }

    /// Gives the number of bytes read, which is zero if all that happened is that the output has gone.
    fn poll_transfer(&mut self, context: &mut Context<'_>) -> Poll<Result<usize, Problem>> {
        if let Some((user, secret)) = &self.user {
            let sign = |request: Command<'_>| signature::sign(&request, (user, secret), &mut self.output);
            Framer::default().feed(&mut self.unsigned, sign)?;
            self.unsigned.clear();
        }
        let had_output = !self.output.is_empty();
        while !self.output.is_empty()
            && let Poll::Ready(written) = self.stream.poll_write(context, &self.output[self.written..])
        {
            self.written += written.map_err(Problem::Broken)?;
            // Moving the rest costs no more than what was written, and keeps a busy buffer from growing.
            if 2 * self.written >= self.output.len() {
                self.output.drain(..std::mem::take(&mut self.written));
            }
        }
        match self.stream.poll_read(context, &mut self.input) {
            Poll::Ready(Ok(0)) => Poll::Ready(Err(Problem::Closed)),
            Poll::Pending if had_output && self.output.is_empty() => Poll::Ready(Ok(0)),
            read => read.map_err(Problem::Broken),
        }
    }

    /// Asks a name server for the brokers that take writes, in the order of their names.
    pub async fn masters(&mut self) -> Result<Vec<Master>, Error> {
        let reply = self.call(request::CLUSTER_INFO, |frame| frame.finish(&[])).await?;
        let masters = json_body::<Cluster>(&reply).and_then(Cluster::masters);
        masters.map_err(|problem| self.error(problem))
    }

    /// Asks a name server which of its brokers are Apache's.
    pub async fn apache_brokers(&mut self) -> Result<Vec<String>, Error> {
        let routes = self.routes(&[names::SELF_TEST]).await?;
        Ok(routes.into_iter().flat_map(|route| route.brokers).map(|queues| queues.broker_name).collect())
    }

    /// Asks a name server where each of `topics` lives. An unknown topic has an empty route.
    pub async fn routes(&mut self, topics: &[impl AsRef<str>]) -> Result<Vec<Route>, Error> {
        let read = |reply: &Command<'_>| match reply.head.code {
            response::NO_TOPIC => Ok(Route::default()),
            _ => json_body(reply),
        };
        let write = |frame: FrameWriter<'_>, topic: &str| frame.field("topic", topic).finish(&[]);
        self.call_each(request::ROUTE, topics.iter().map(AsRef::as_ref), write, read).await
    }

    /// Asks a broker to create a topic, or to change how many queues it has.
    /// `attributes` are changes, such as `+key=value,-key`.
    pub async fn create_topic(&mut self, topic: &str, queues: u32, attributes: &str) -> Result<(), Error> {
        let write = |frame: FrameWriter<'_>| {
            frame
                .field("topic", topic)
                .field("defaultTopic", "TBW102")
                .number("readQueueNums", queues)
                .number("writeQueueNums", queues)
                .number("perm", READ_AND_WRITE)
                .field("topicFilterType", "SINGLE_TAG")
                .number("topicSysFlag", 0)
                .field("order", "false")
                .field("attributes", attributes)
                .finish(&[]);
        };
        let reply = self.call(request::UPDATE_TOPIC, write).await?;
        successful(&reply).map(drop).map_err(|problem| self.error(problem))
    }

    /// Asks a broker for the offsets that each of a topic's first `queues` holds.
    pub async fn bounds(&mut self, topic: &str, queues: u32) -> Result<Vec<Range<u64>>, Error> {
        let write = |frame: FrameWriter<'_>, queue: u32| {
            frame.field("topic", topic).number("queueId", queue).finish(&[])
        };
        // A queue that has never had a message may be said to start at -1.
        let read = |reply: &Command<'_>| Ok(successful(reply)?.number::<i64>("offset")?.max(0) as u64);
        let starts = self.call_each(request::MIN_OFFSET, 0..queues, write, read).await?;
        let ends = self.call_each(request::MAX_OFFSET, 0..queues, write, read).await?;
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
    }

    /// Asks a broker for the offset that the next message of each topic and queue will get.
    pub async fn max_offsets(
        &mut self,
        queues: impl IntoIterator<Item = (&str, u32)>,
    ) -> Result<Vec<u64>, Error> {
        let write = |frame: FrameWriter<'_>, (topic, queue): (&str, u32)| {
            frame.field("topic", topic).number("queueId", queue).finish(&[]);
        };
        let read = |reply: &Command<'_>| Ok(successful(reply)?.number("offset")?);
        self.call_each(request::MAX_OFFSET, queues, write, read).await
    }
}

/// Gives `None` for a request of the broker's own.
pub fn decode_reply(frame: Frame<'_>) -> Result<Option<Command<'_>>, Problem> {
    Ok(Some(frame.decode()?).filter(|command| command.head.is_reply()))
}

pub fn successful<'a, 'b>(reply: &'a Command<'b>) -> Result<&'a Command<'b>, Problem> {
    if reply.head.code == response::SUCCESS { Ok(reply) } else { Err(Problem::refused(reply)) }
}

pub fn json_body<T: DeserializeOwned>(reply: &Command<'_>) -> Result<T, Problem> {
    fastjson::read(successful(reply)?.body()).map_err(Problem::unreadable)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Master {
    pub name: String,
    pub address: SocketAddr,
}

#[derive(Debug, Default, Deserialize)]
pub struct Route {
    #[serde(rename = "queueDatas")]
    pub brokers: Vec<BrokerQueues>,
    /// If it is set, producers take their queues from this and heed no permission.
    #[serde(rename = "orderTopicConf")]
    pub fixed_queues: Option<String>,
}

impl Route {
    pub fn on(&self, broker: &str) -> Option<&BrokerQueues> {
        self.brokers.iter().find(|queues| queues.broker_name == broker)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerQueues {
    pub broker_name: String,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u8,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub broker_addr_table: BTreeMap<String, Replicas>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replicas {
    #[serde(default)]
    pub cluster: String,
    pub broker_addrs: HashMap<u64, String>,
}

impl Cluster {
    fn masters(self) -> Result<Vec<Master>, Problem> {
        let masters = self.broker_addr_table.into_iter().filter_map(|(name, replicas)| {
            let address = resolve(replicas.broker_addrs.get(&MASTER_ID)?).map_err(Problem::unreadable);
            Some(address.map(|address| Master { name, address }))
        });
        masters.collect()
    }
}
