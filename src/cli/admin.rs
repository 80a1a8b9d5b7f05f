//! Commands that ask a running broker something, or to do something.

use std::io::Write;
use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use clap::{Args, Subcommand};
use comfy_table::{Table, presets};

use crate::broker::{GroupReport, OpenTransaction};
use crate::remoting::client::{Client, resolve, successful};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::request;
use crate::runtime::cores::{self, Cpus};
use crate::runtime::preflight;
use crate::store::message::flag;

/// Sending back many dead letters takes as long as copying them.
const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Subcommand)]
pub enum GroupCommand {
    /// List a group's members and its lag, and warn of members that disagree and of queues that nobody reads
    Show(GroupArgs),
}

#[derive(Subcommand)]
pub enum TopicCommand {
    /// Delete all the messages in a topic's queues. Its timers and open transactions stay
    Purge {
        topic: String,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        server: Server,
    },
}

#[derive(Subcommand)]
pub enum DeadLettersCommand {
    /// Give a group its dead letters again, each with its retries afresh
    Redrive(GroupArgs),
}

#[derive(Subcommand)]
pub enum TransactionCommand {
    /// List the oldest open transactions, and how often a producer has been asked about each
    List(Server),
    /// Deliver an open transaction's message
    Commit(TransactionArgs),
    /// Drop an open transaction's message
    Rollback(TransactionArgs),
}

#[derive(Args)]
pub struct Server {
    /// The name server to ask
    #[arg(short, long, value_name = "HOST:PORT", default_value = "127.0.0.1:9876", value_parser = resolve)]
    name_server: SocketAddr,
}

#[derive(Args)]
pub struct GroupArgs {
    /// The consumer group
    group: String,

    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
pub struct TransactionArgs {
    /// The transaction's id, which is its message's unique key
    id: String,

    /// Its topic, if the id is open in more than one
    #[arg(long)]
    topic: Option<String>,

    #[command(flatten)]
    server: Server,
}

/// Ids and filters are users' text, which must not drive the terminal.
fn plain(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub fn group(GroupCommand::Show(arguments): GroupCommand) -> anyhow::Result<()> {
    let GroupReport { members, lag, warnings, expired_unread } =
        serde_json::from_slice(arguments.ask(request::GROUP_REPORT)?.body())?;
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["MEMBER", "TOPIC", "FILTER"]);
    for (member, filters) in &members {
        table.add_rows(filters.iter().map(|(topic, filter)| [plain(member), plain(topic), plain(filter)]));
    }
    let mut out = std::io::stdout();
    writeln!(out, "{}", if members.is_empty() { "no member is online".into() } else { table.trim_fmt() })?;
    lag.iter().try_for_each(|(topic, lag)| writeln!(out, "lag in {topic}: {lag} messages"))?;
    if expired_unread > 0 {
        writeln!(out, "expired before the group read them: {expired_unread} messages")?;
    }
    Ok(warnings.iter().try_for_each(|warning| writeln!(out, "warning: {}", plain(warning)))?)
}

pub fn topic(TopicCommand::Purge { topic, yes, server }: TopicCommand) -> anyhow::Result<()> {
    if !yes {
        eprint!("delete every message of {}, read or not? [y/N] ", plain(&topic));
        let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        anyhow::ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was deleted");
    }
    let count: u64 = server.ask(request::PURGE, vec![("topic", topic)])?.number("count")?;
    Ok(writeln!(std::io::stdout(), "messages deleted: {count}")?)
}

pub fn dead_letters(DeadLettersCommand::Redrive(arguments): DeadLettersCommand) -> anyhow::Result<()> {
    let count: u64 = arguments.ask(request::REDRIVE)?.number("count")?;
    Ok(writeln!(std::io::stdout(), "dead letters sent back: {count}")?)
}

pub fn transaction(command: TransactionCommand) -> anyhow::Result<()> {
    let (TransactionArgs { id, topic, server }, verdict, done) = match command {
        TransactionCommand::List(server) => return list_transactions(server),
        TransactionCommand::Commit(arguments) => (arguments, flag::COMMITTED, "committed"),
        TransactionCommand::Rollback(arguments) => (arguments, flag::ROLLED_BACK, "rolled back"),
    };
    let fields = [("transactionId", id), ("commitOrRollback", verdict.to_string())];
    server.ask(
        request::DECIDE_TRANSACTION,
        fields.into_iter().chain(topic.map(|it| ("topic", it))).collect(),
    )?;
    Ok(writeln!(std::io::stdout(), "{done}")?)
}

fn list_transactions(server: Server) -> anyhow::Result<()> {
    let reply = server.ask(request::OPEN_TRANSACTIONS, Vec::new())?;
    let (listed, total): (Vec<OpenTransaction>, usize) =
        (serde_json::from_slice(reply.body())?, reply.number("total")?);
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header([
        "ID",
        "TOPIC",
        "PRODUCER GROUP",
        "KEYS",
        "SENT",
        "CHECKS",
    ]);
    for OpenTransaction { id, topic, producer_group, keys, stored_at, checks, is_exhausted } in &listed {
        let sent = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(*stored_at));
        let checks = format!("{checks}{}", if *is_exhausted { " (exhausted)" } else { "" });
        table.add_row([id, topic, producer_group, keys, &sent.to_string(), &checks].map(|text| plain(text)));
    }
    let mut out = std::io::stdout();
    writeln!(out, "{}", if total == 0 { "no transaction is open".into() } else { table.trim_fmt() })?;
    if total > listed.len() {
        writeln!(out, "and {} more", total - listed.len())?;
    }
    Ok(())
}

impl GroupArgs {
    fn ask(self, code: i32) -> anyhow::Result<Command<'static>> {
        self.server.ask(code, vec![("consumerGroup", self.group)])
    }
}

impl Server {
    /// A name server is its broker too, so it takes the request itself.
    fn ask(self, code: i32, fields: Vec<(&'static str, String)>) -> anyhow::Result<Command<'static>> {
        preflight::check_kernel()?;
        let ask = async move || {
            let mut client = Client::connect(self.name_server, TIMEOUT).await?;
            let reply = client
                .call(code, |frame| {
                    fields.iter().fold(frame, |frame, (name, value)| frame.field(name, value)).finish(&[])
                })
                .await?;
            successful(&reply).map_err(|problem| client.error(problem))?;
            Ok(reply)
        };
        cores::start(Cpus::allowed().as_slice()[0], ask)?.join()?
    }
}
