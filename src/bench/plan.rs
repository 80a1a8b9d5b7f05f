//! What a run is asked to do.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use bytesize::ByteSize;
use indicatif::HumanCount;

/// The producer group and the consumer group.
pub const GROUP: &str = "pintle-bench";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    /// Send for a time, of which the warm-up is not measured.
    Timed { warm_up: Duration, duration: Duration },
    /// Send this many messages.
    Count(u64),
    /// Send this many messages, and only then start the consumers.
    Drain(u64),
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub name_server: SocketAddr,
    pub topics: Vec<String>,
    /// In each topic.
    pub queues: u32,
    /// The bytes of a body.
    pub size: usize,
    /// The messages of a send.
    pub batch: u32,
    pub connections: u32,
    /// The sends in flight on each connection.
    pub window: u32,
    pub consumers: u32,
    /// The most messages that a pull asks for.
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

    /// Cores share nothing, so each needs a queue, a connection and, if there are any, a consumer.
    pub fn usable_cpus(&self) -> &[usize] {
        let needs = [self.total_queues(), self.connections as usize, self.consumers as usize];
        &self.cpus[..needs.into_iter().filter(|&count| count > 0).fold(self.cpus.len(), usize::min)]
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = |count: usize, noun: &str| {
            format!("{} {noun}{}", HumanCount(count as u64), if count == 1 { "" } else { "s" })
        };
        write!(out, "{} bodies", ByteSize(self.size as u64))?;
        if self.batch > 1 {
            write!(out, " in batches of {}", self.batch)?;
        }
        match &self.topics[..] {
            [topic] => write!(out, ", {} of {topic}", counted(self.total_queues(), "queue"))?,
            topics => write!(out, ", {} topics of {}", topics.len(), counted(self.queues as usize, "queue"))?,
        }
        write!(out, ", {} of {} in flight", counted(self.connections as usize, "connection"), self.window)?;
        write!(out, ", {}", counted(self.consumers as usize, "consumer"))?;
        self.rate.map_or(Ok(()), |rate| write!(out, ", {} a second", HumanCount(rate)))
    }
}
