//! What a run is asked to do.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use humantime::{format_duration, format_rfc3339_millis};
use indicatif::HumanCount;

use super::filter::Filter;
use super::schedule::{Nanos, nanos};
use super::timetable::{Due, Timer};
use crate::edge::Passport;

/// The group of clients who leave nothing with the broker.
const GROUP: &str = "pintle-bench";
/// How long a push consumer lets a pull wait.
const PUSH_CONSUMER_WAIT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// Not measured.
    pub warm_up: Duration,
    pub duration: Duration,
}

impl Timing {
    pub fn length(self) -> Duration {
        self.warm_up + self.duration
    }

    pub fn period(self, start: Nanos) -> Range<Nanos> {
        start + nanos(self.warm_up)..start + nanos(self.length())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    /// Send for a time.
    Timed(Timing),
    /// Send this many messages.
    Count(u64),
    /// Send this many messages, and only then start the consumers.
    Drain(u64),
    /// Send this many messages, and then look them up by key for a time.
    Query(u64, Timing),
    /// Send nothing, and keep a pull waiting on each queue for a time.
    Idle(Timing),
}

/// What producers send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sending {
    Plain,
    Scheduled(Timer),
    /// A half message, and its commit as soon as that is acknowledged.
    Transactions,
}

impl Sending {
    /// Whether a message gets its offset only after its acknowledgement.
    pub fn is_deferred(self) -> bool {
        self != Self::Plain
    }
}

/// How consumers get their messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Pull,
    Filtered(Filter),
    Pop,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub name_server: SocketAddr,
    pub passport: Passport,
    /// Where the load goes if it is to speak gRPC.
    pub grpc: Option<SocketAddr>,
    pub topics: Vec<String>,
    /// Changes to each topic's attributes, such as `+key=value`.
    pub attributes: String,
    /// In each topic.
    pub queues: u32,
    /// The bytes of a body.
    pub size: usize,
    /// The messages of a send.
    pub batch: u32,
    /// Whether each message has a business key.
    pub keys: bool,
    pub sending: Sending,
    pub connections: u32,
    /// The sends in flight on each connection.
    pub window: u32,
    pub consumers: u32,
    pub reading: Reading,
    /// The most messages that a pull or a pop asks for.
    pub pull_batch: u32,
    pub extent: Extent,
    /// Messages a second. Without it, a send goes out whenever the window has room.
    pub rate: Option<u64>,
    pub cpus: Vec<usize>,
    /// How long the broker may stay silent, or keep a message from its consumer.
    pub timeout: Duration,
}

impl Plan {
    pub fn total_queues(&self) -> usize {
        self.topics.len() * self.queues as usize
    }

    pub fn filter(&self) -> Option<Filter> {
        match self.reading {
            Reading::Filtered(filter) => Some(filter),
            Reading::Pull | Reading::Pop => None,
        }
    }

    /// A group whose subscription or progress the broker keeps serves one run only.
    pub fn consumer_group(&self, run: u32) -> String {
        if self.reading == Reading::Pull { GROUP.into() } else { group_of(run) }
    }

    /// A run must not be asked about the transactions of another.
    pub fn producer_group(&self, run: u32) -> String {
        if self.sending == Sending::Transactions { group_of(run) } else { GROUP.into() }
    }

    /// Whether the run waits for deferred messages to appear. Timers that no one reads are left pending.
    pub fn watches_queues(&self) -> bool {
        match self.sending {
            Sending::Plain => false,
            Sending::Scheduled(_) => self.consumers > 0,
            Sending::Transactions => true,
        }
    }

    /// Whether every message that consumers want must reach one.
    pub fn checks_delivery(&self) -> bool {
        self.consumers > 0 && !matches!(self.extent, Extent::Query(..) | Extent::Idle(_))
    }

    /// How long the broker may hold a pull or a pop, and how long it may be silent.
    pub fn wait_and_timeout(&self) -> (Duration, Duration) {
        match self.extent {
            Extent::Idle(_) => (PUSH_CONSUMER_WAIT, PUSH_CONSUMER_WAIT + self.timeout),
            _ => (self.timeout / 4, self.timeout),
        }
    }

    /// Cores share nothing, so each needs a queue, a connection and, if there are any, a consumer.
    pub fn usable_cpus(&self) -> &[usize] {
        let needs = [self.total_queues(), self.connections as usize, self.consumers as usize];
        &self.cpus[..needs.into_iter().filter(|&count| count > 0).fold(self.cpus.len(), usize::min)]
    }
}

fn group_of(run: u32) -> String {
    format!("{GROUP}-{run:08x}")
}

impl fmt::Display for Sending {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Timer { due, spread } = match *self {
            Self::Plain => return Ok(()),
            Self::Transactions => return write!(out, " in transactions"),
            Self::Scheduled(timer) => timer,
        };
        match due {
            Due::After(delay) => write!(out, " due after {}", format_duration(delay))?,
            Due::At(time) => {
                write!(out, " due at {}", format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time)))?;
            }
        }
        if spread.is_zero() { Ok(()) } else { write!(out, " or up to {} later", format_duration(spread)) }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = |count: usize, noun: &str| {
            format!("{} {noun}{}", HumanCount(count as u64), if count == 1 { "" } else { "s" })
        };
        let consumers = counted(self.consumers as usize, "consumer");
        if let Extent::Idle(_) = self.extent {
            return write!(out, "{}, {consumers}", counted(self.total_queues(), "waiting pull"));
        }
        write!(out, "{} bodies{}", ByteSize(self.size as u64), if self.keys { " with keys" } else { "" })?;
        write!(out, "{}{}", self.sending, if self.grpc.is_some() { " over gRPC" } else { "" })?;
        if self.batch > 1 {
            write!(out, " in batches of {}", self.batch)?;
        }
        match &self.topics[..] {
            [topic] => write!(out, ", {} of {topic}", counted(self.total_queues(), "queue"))?,
            topics => write!(out, ", {} topics of {}", topics.len(), counted(self.queues as usize, "queue"))?,
        }
        write!(out, ", {} of {} in flight", counted(self.connections as usize, "connection"), self.window)?;
        match (self.extent, self.reading) {
            (Extent::Query(..), _) => write!(out, ", then one query at a time")?,
            (_, Reading::Pull) => write!(out, ", {consumers}")?,
            (_, Reading::Filtered(filter)) => write!(out, ", {consumers} of `{}`", filter.expression())?,
            (_, Reading::Pop) => write!(out, ", {consumers} by pop and ack")?,
        }
        self.rate.map_or(Ok(()), |rate| write!(out, ", {} a second", HumanCount(rate)))
    }
}
