//! Commands that ask a running broker something, or to do something.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use clap::{Args, Subcommand};
use comfy_table::{Table, presets};

use crate::broker::GroupReport;
use crate::remoting::client::{Client, resolve, successful};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::request;
use crate::runtime::cores::{self, Cpus};
use crate::runtime::preflight;

/// Sending back many dead letters takes as long as copying them.
const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Subcommand)]
pub enum GroupCommand {
    /// List a group's members, and warn of members that disagree and of queues that nobody reads
    Show(GroupArgs),
}

#[derive(Subcommand)]
pub enum DeadLettersCommand {
    /// Give a group its dead letters again, each with its retries afresh
    Redrive(GroupArgs),
}

#[derive(Args)]
pub struct GroupArgs {
    /// The consumer group
    group: String,

    /// The name server to ask
    #[arg(short, long, value_name = "HOST:PORT", default_value = "127.0.0.1:9876", value_parser = resolve)]
    name_server: SocketAddr,
}

pub fn group(GroupCommand::Show(arguments): GroupCommand) -> anyhow::Result<()> {
    let GroupReport { members, warnings } =
        serde_json::from_slice(ask(arguments, request::GROUP_REPORT)?.body())?;
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["MEMBER", "TOPIC", "FILTER"]);
    // Ids and filters are users' text, which must not drive the terminal.
    let plain = |text: &str| text.replace(char::is_control, "\u{fffd}");
    for (member, filters) in &members {
        table.add_rows(filters.iter().map(|(topic, filter)| [plain(member), plain(topic), plain(filter)]));
    }
    let mut out = std::io::stdout();
    writeln!(out, "{}", if members.is_empty() { "no member is online".into() } else { table.trim_fmt() })?;
    Ok(warnings.iter().try_for_each(|warning| writeln!(out, "warning: {}", plain(warning)))?)
}

pub fn dead_letters(DeadLettersCommand::Redrive(arguments): DeadLettersCommand) -> anyhow::Result<()> {
    let count: u64 = ask(arguments, request::REDRIVE)?.number("count")?;
    Ok(writeln!(std::io::stdout(), "dead letters sent back: {count}")?)
}

/// A name server is its broker too, so it takes the request itself.
fn ask(GroupArgs { group, name_server }: GroupArgs, code: i32) -> anyhow::Result<Command<'static>> {
    preflight::check_kernel()?;
    let ask = async move || {
        let mut client = Client::connect(name_server, TIMEOUT).await?;
        let reply = client.call(code, |frame| frame.field("consumerGroup", group).finish(&[])).await?;
        successful(&reply).map_err(|problem| client.error(problem))?;
        Ok(reply)
    };
    cores::start(Cpus::allowed().as_slice()[0], ask)?.join()?
}
