//! `pintle bench`: the options of the load generator, and where its report goes.

use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::{ArgGroup, Args, ValueEnum, value_parser};
use signal_hook::consts::SIGINT;

use super::admin::topic::topic_name;
use crate::bench::{
    self, Controls, Due, Extent, Filter, MAX_POP_BATCH, Plan, Reading, Report, STAMP_LEN, Sending, Timer,
    Timing, reply_only,
};
use crate::remoting::client::resolve;
use crate::runtime::cores::{self, Cpus};
use crate::runtime::net::Port;
use crate::runtime::{Millis, parse_duration, preflight};
use crate::store::message::MAX_BODY;

const MAX_QUEUES: i64 = 1 << 20;
const MAX_CONNECTIONS: i64 = 10_000;
const MAX_WINDOW: i64 = 1 << 16;
const MAX_MESSAGES: u64 = 1 << 48;
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
/// The options that go with neither timers nor transactions.
const NOT_DEFERRED: [&str; 4] = ["batch", "filter", "query", "idle"];
/// Apache holds every poll for at least 5 s.
const MIN_GRPC_TIMEOUT: Duration = Duration::from_secs(6);
const GRPC_PORT: u16 = 8081;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Protocol {
    Remoting,
    /// Plain sends of one message, and receives with an ack each
    Grpc,
}

#[derive(Args, Debug)]
#[command(group(ArgGroup::new("timer").conflicts_with_all(NOT_DEFERRED).conflicts_with("transactions")))]
pub struct BenchArgs {
    /// The name server, whose first broker takes the load
    #[arg(short, long, value_name = "HOST:PORT", env = "PINTLE_NAME_SERVER", default_value = "127.0.0.1:9876", value_parser = resolve)]
    name_server: SocketAddr,
    /// What the load speaks; topics are set up over remoting either way
    #[arg(long, value_name = "NAME", default_value = "remoting", ignore_case = true)]
    protocol: Protocol,
    /// Where gRPC is served [default: port 8081 of the name server's host]
    #[arg(long, value_name = "HOST:PORT", value_parser = resolve)]
    endpoint: Option<SocketAddr>,
    /// The topic, which is created or grown as needed [default: pintle-bench, or pintle-bench-grpc]
    #[arg(long, value_name = "NAME", value_parser = topic_name)]
    topic: Option<String>,
    /// How many topics; several are named NAME-0, NAME-1 and so on
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_QUEUES))]
    topics: u32,
    /// Attributes to give each topic, such as +dedup.window=10m
    #[arg(long, value_name = "LIST")]
    attributes: Option<String>,
    /// Queues in each topic
    #[arg(short, long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=MAX_QUEUES))]
    queues: u32,
    /// The size of a body
    #[arg(short, long, default_value = "1KiB", value_parser = size)]
    size: usize,
    /// Messages in each send
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    batch: u32,
    /// Give each message a business key of its own
    #[arg(long)]
    keys: bool,
    /// Schedule each message for this long after its send; without consumers, the run does not wait
    #[arg(long, value_name = "TIME", group = "timer", value_parser = time)]
    delay: Option<Duration>,
    /// Schedule all messages for one moment: a time from now, or one such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "WHEN", group = "timer", value_parser = moment)]
    deliver_at: Option<Millis>,
    /// Make each scheduled message due later by a random part of this time
    #[arg(long, value_name = "TIME", requires = "timer", value_parser = time)]
    spread: Option<Duration>,
    /// Send half messages and commit each; a transaction counts when its queue shows it
    #[arg(long, conflicts_with_all = NOT_DEFERRED)]
    transactions: bool,
    /// Connections that send
    #[arg(short, long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=MAX_CONNECTIONS))]
    connections: u32,
    /// Sends in flight on each connection
    #[arg(short, long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u32).range(1..=MAX_WINDOW))]
    window: u32,
    /// Connections that share the queues and pull; with 0, delivery is not checked
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(..=MAX_CONNECTIONS))]
    consumers: u32,
    /// Pop instead of pulling; a message counts when its ack succeeds
    #[arg(long, conflicts_with = "topics")]
    pop: bool,
    /// Drain with a filter that matches one message in a hundred; those passed over count too
    #[arg(long, value_name = "KIND", conflicts_with = "pop")]
    filter: Option<Filter>,
    /// The most messages that a pull or a pop asks for
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..=MAX_WINDOW))]
    pull_batch: u32,
    /// Send this many messages a second, and count latency from when each was due
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u64).range(1..=MAX_MESSAGES))]
    rate: Option<u64>,
    /// How long to measure; Ctrl-C ends the sending sooner
    #[arg(short, long, value_name = "TIME", default_value = "10s", value_parser = positive_time)]
    duration: Duration,
    /// How long to run before measuring
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = time)]
    warm_up: Duration,
    /// Send this many messages, instead of sending for a time
    #[arg(long, value_name = "N", conflicts_with_all = ["duration", "warm_up"])]
    #[arg(value_parser = value_parser!(u64).range(1..=MAX_MESSAGES))]
    count: Option<u64>,
    /// Build a backlog of this many messages, and then time the consumers that drain it
    #[arg(long, value_name = "N", conflicts_with_all = ["duration", "warm_up", "count"])]
    #[arg(value_parser = value_parser!(u64).range(1..=MAX_MESSAGES))]
    drain: Option<u64>,
    /// Wait for Enter before the drain, so that the broker can be restarted or its cache emptied
    #[arg(long, requires = "drain")]
    pause: bool,
    /// Store this many messages with keys, and then time queries for random ones, one at a time
    #[arg(long, value_name = "N", conflicts_with_all = ["count", "drain", "consumers", "pop", "filter", "pull_batch", "rate"])]
    #[arg(value_parser = value_parser!(u64).range(1..=MAX_MESSAGES))]
    query: Option<u64>,
    /// Send nothing, and keep a pull waiting on each queue, renewed after 15 s as a push consumer's is
    #[arg(long, conflicts_with_all = ["count", "drain", "query", "pop", "filter", "keys", "batch", "rate"])]
    idle: bool,
    /// The CPUs to run on, such as 2-3; each needs its own queue, connection and consumer [default: the last]
    #[arg(long, value_name = "LIST")]
    cpus: Option<Cpus>,
    /// Give up on a broker that is silent for this long; a message is lost after twice as long
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = positive_time)]
    timeout: Duration,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Write a file for each latency, such as send.hgrm, into this directory
    #[arg(long, value_name = "DIR")]
    hgrm: Option<PathBuf>,
    /// Write a page that plots latency by percentile
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Instead of making load, be a server that only replies
    #[arg(long, value_name = "ADDRESS", hide = true)]
    reply_only: Option<SocketAddr>,
    #[command(flatten)]
    identity: super::identity::Identity,
}

pub fn run(args: BenchArgs) -> anyhow::Result<ExitCode> {
    preflight::check_kernel()?;
    let plan = args.plan()?;
    if let Some(address) = args.reply_only {
        let port = Port::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        println!("listening on {}\nready", port.address()?);
        cores::start(plan.usable_cpus()[0], || reply_only::serve(port))?.join()??;
        return Ok(ExitCode::SUCCESS);
    }
    let interrupted = Arc::new(AtomicBool::new(false));
    if let Extent::Timed(_) = plan.extent {
        // In this order, it takes a second signal to end the process.
        signal_hook::flag::register_conditional_default(SIGINT, interrupted.clone())?;
        signal_hook::flag::register(SIGINT, interrupted.clone())?;
    }
    let before_reading = if args.pause { await_enter } else { || Ok(()) };
    let report = bench::run(plan, Controls { interrupted, before_reading })?;
    args.publish(&report)?;
    Ok(if report.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn await_enter() -> io::Result<()> {
    writeln!(io::stderr(), "The backlog is stored. Press Enter to drain it.")?;
    io::stdin().read_line(&mut String::new()).map(drop)
}

impl BenchArgs {
    fn plan(&self) -> anyhow::Result<Plan> {
        let queues = i64::from(self.topics) * i64::from(self.queues);
        ensure!(queues <= MAX_QUEUES, "--topics times --queues may be at most {MAX_QUEUES}");
        let keys = self.keys || self.query.is_some();
        let largest_batch = (MAX_BODY / (self.size + bench::batch_overhead(keys, self.filter))).max(1);
        ensure!(
            self.batch as usize <= largest_batch,
            "at this --size, --batch may be at most {largest_batch}"
        );
        for (option, given) in [("--drain", self.drain.is_some()), ("--pop", self.pop), ("--idle", self.idle)]
        {
            ensure!(!given || self.consumers > 0, "{option} needs at least one consumer");
        }
        let grpc = self.grpc()?;
        let topic = self.topic.as_deref().unwrap_or(if grpc.is_some() {
            "pintle-bench-grpc"
        } else {
            "pintle-bench"
        });
        Ok(Plan {
            name_server: self.name_server,
            passport: self.identity.passport()?,
            grpc,
            topics: match self.topics {
                1 => vec![topic.into()],
                topics => (0..topics).map(|number| format!("{topic}-{number}")).collect(),
            },
            attributes: self.attributes.clone().unwrap_or_default(),
            queues: self.queues,
            size: self.size,
            batch: self.batch,
            keys,
            sending: self.sending(),
            connections: self.connections,
            window: self.window,
            consumers: self.consumers,
            reading: self.reading()?,
            pull_batch: self.pull_batch,
            extent: self.extent(),
            rate: self.rate,
            cpus: match &self.cpus {
                Some(cpus) => cpus.as_slice().to_vec(),
                None => Cpus::allowed().as_slice().last().copied().into_iter().collect(),
            },
            timeout: self.timeout,
        })
    }

    fn grpc(&self) -> anyhow::Result<Option<SocketAddr>> {
        if self.protocol == Protocol::Remoting {
            ensure!(self.endpoint.is_none(), "--endpoint needs --protocol grpc");
            return Ok(None);
        }
        let is_plain = self.sending() == Sending::Plain && self.batch == 1 && self.topics == 1;
        ensure!(
            is_plain && self.filter.is_none() && self.query.is_none() && !self.idle,
            "--protocol grpc sends plain messages one by one to one topic, and has no --filter, --query or --idle"
        );
        ensure!(
            self.consumers == 0 || self.timeout >= MIN_GRPC_TIMEOUT,
            "with --protocol grpc, --timeout must be at least {MIN_GRPC_TIMEOUT:?}"
        );
        Ok(Some(self.endpoint.unwrap_or(SocketAddr::new(self.name_server.ip(), GRPC_PORT))))
    }

    fn sending(&self) -> Sending {
        match self.delay.map(Due::After).or(self.deliver_at.map(Due::At)) {
            Some(due) => Sending::Scheduled(Timer { due, spread: self.spread.unwrap_or_default() }),
            None if self.transactions => Sending::Transactions,
            None => Sending::Plain,
        }
    }

    fn extent(&self) -> Extent {
        let timing = Timing { warm_up: self.warm_up, duration: self.duration };
        match (self.count, self.drain, self.query) {
            (Some(count), ..) => Extent::Count(count),
            (_, Some(count), _) => Extent::Drain(count),
            (.., Some(count)) => Extent::Query(count, timing),
            _ if self.idle => Extent::Idle(timing),
            _ => Extent::Timed(timing),
        }
    }

    fn reading(&self) -> anyhow::Result<Reading> {
        if let Some(filter) = self.filter {
            // Live, the last misses would be passed over only when a waiting pull timed out.
            ensure!(self.drain.is_some(), "--filter needs --drain");
            return Ok(Reading::Filtered(filter));
        }
        if !self.pop && (self.protocol == Protocol::Remoting || self.consumers == 0) {
            return Ok(Reading::Pull);
        }
        ensure!(
            self.pull_batch <= MAX_POP_BATCH,
            "with --pop or gRPC, --pull-batch may be at most {MAX_POP_BATCH}"
        );
        let is_one_cpu = self.cpus.as_ref().is_none_or(|cpus| cpus.as_slice().len() == 1);
        ensure!(
            is_one_cpu,
            "--pop and gRPC consumers run on one CPU, because a pop may return any queue's messages"
        );
        Ok(Reading::Pop)
    }

    fn publish(&self, report: &Report) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string_pretty(report)? + "\n" } else { report.to_string() };
        io::stdout().write_all(text.as_bytes())?;
        if let Some(directory) = &self.hgrm {
            report.hgrm_files().try_for_each(|(name, text)| save(&directory.join(name), &text))?;
        }
        self.html.iter().try_for_each(|path| save(path, &report.html()))
    }
}

fn save(path: &Path, text: &str) -> anyhow::Result<()> {
    let saved = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    saved.with_context(|| format!("cannot write {}", path.display()))
}

fn size(text: &str) -> anyhow::Result<usize> {
    let size = text.parse::<ByteSize>().ok().map(|size| size.as_u64() as usize);
    size.filter(|size| (STAMP_LEN..=MAX_BODY).contains(size))
        .with_context(|| format!("give a size from {STAMP_LEN} B to {}", ByteSize(MAX_BODY as u64)))
}

fn time(text: &str) -> anyhow::Result<Duration> {
    let time = parse_duration(text)?;
    ensure!(time <= LONGEST, "it may be at most a year");
    Ok(time)
}

fn moment(text: &str) -> anyhow::Result<Millis> {
    let now = SystemTime::now();
    let moment = humantime::parse_rfc3339(text).or_else(|_| time(text).map(|ahead| now + ahead))?;
    let is_near = moment.duration_since(now).is_ok_and(|ahead| ahead <= LONGEST);
    ensure!(is_near, "it must be within the next year");
    Ok(moment.duration_since(UNIX_EPOCH)?.as_millis() as Millis)
}

fn positive_time(text: &str) -> anyhow::Result<Duration> {
    Some(time(text)?).filter(|time| !time.is_zero()).context("it must be more than zero")
}
