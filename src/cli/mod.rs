//! Flags, configuration, and the wiring of each command.

mod admin;
mod bench;
mod config;
mod control;
mod directories;
mod doctor;
mod identity;
mod logging;
mod migrate;
mod peers;
mod security;
mod serve;
mod settings;
mod store;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// A thread-per-core message broker for Apache RocketMQ clients
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker and its name server
    ///
    /// Every setting can also be given as a PINTLE_ variable, or as a key in the --config file.
    /// A flag wins over a variable, and a variable over the file.
    Serve(Box<settings::Settings>),
    /// Check that this host is fit to serve with the given settings, and time its disks
    ///
    /// It is safe beside a running broker. Exits with a failure if a check fails, but not for a warning.
    Doctor(Box<doctor::DoctorArgs>),
    /// Convert Apache RocketMQ's broker.conf, or list the settings
    #[command(subcommand)]
    Config(config::command::Command),
    /// Print a script that makes a shell complete pintle's commands and flags
    Completions { shell: clap_complete::Shell },
    /// Measure a broker, pintle or Apache RocketMQ, and check what it delivers
    ///
    /// Exits with a failure if a message is lost, duplicated, reordered or damaged.
    Bench(Box<bench::BenchArgs>),
    /// Check, print, repair or back up what a broker has stored
    #[command(subcommand)]
    Store(store::StoreCommand),
    /// Show each broker's rates, latencies and disk, and what needs attention
    ///
    /// Exits with 4 if there is an alert.
    Status(admin::Scope),
    /// Send one message
    #[command(
        after_help = "Examples:\n  pintle send orders hello\n  pintle send orders --tag paid --key order-17 --property region=eu < order.json"
    )]
    Send(admin::send::Command),
    /// Print a topic's newest messages, without moving any group
    #[command(after_help = "Examples:\n  pintle tail orders --count 3\n  pintle tail orders --follow --json")]
    Tail(admin::tail::Command),
    /// Find a message, and see what has become of it in each group
    #[command(after_help = "Example:\n  pintle message orders order-17")]
    Message(admin::message::Command),
    /// List the scheduled messages and retries that are due soonest
    Timers(admin::timers::Command),
    /// Deal with topics
    #[command(
        subcommand,
        after_help = "Examples:\n  pintle topic create orders --queues 16 --dedup-window 10m\n  pintle topic show orders"
    )]
    Topic(admin::topic::Command),
    /// Deal with consumer groups
    #[command(subcommand, after_help = "Examples:\n  pintle group list\n  pintle group lag billing")]
    Group(admin::group::Command),
    /// Deal with messages that a group has given up on
    #[command(subcommand)]
    DeadLetters(admin::dead_letters::Command),
    /// See the transactions that wait for a verdict, and give one
    #[command(subcommand)]
    Transaction(admin::transaction::Command),
    /// Deal with users and their rights
    #[command(
        subcommand,
        after_help = "Examples:\n  pintle user create shop --publish 'orders-*' > shop.secret\n  pintle user grant billing --subscribe orders --group billing"
    )]
    User(admin::user::Command),
    /// See the nodes of a cluster, and change them
    #[command(subcommand)]
    Cluster(admin::cluster::Command),
    /// Move a live cluster from Apache RocketMQ to pintle
    #[command(subcommand)]
    Migrate(migrate::Command),
}

pub fn run() -> ExitCode {
    let outcome = parse().inspect(start_log).and_then(|command| match command {
        Command::Status(scope) => administer(scope, admin::status::run),
        Command::Send(command) => administer(command, admin::send::run),
        Command::Tail(command) => administer(command, admin::tail::run),
        Command::Message(command) => administer(command, admin::message::run),
        Command::Timers(command) => administer(command, admin::timers::run),
        Command::Topic(command) => administer(command, admin::topic::run),
        Command::Group(command) => administer(command, admin::group::run),
        Command::DeadLetters(command) => administer(command, admin::dead_letters::run),
        Command::Transaction(command) => administer(command, admin::transaction::run),
        Command::User(command) => administer(command, admin::user::run),
        Command::Cluster(command) => administer(command, admin::cluster::run),
        Command::Migrate(command) => administer(command, migrate::run),
        Command::Store(command) => store::run(command),
        Command::Serve(settings) => serve::run(*settings).map(|()| ExitCode::SUCCESS),
        Command::Doctor(args) => doctor::run(*args),
        Command::Config(command) => config::command::run(command).map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => print_completions(shell).map(|()| ExitCode::SUCCESS),
        Command::Bench(args) => bench::run(*args),
    });
    outcome.unwrap_or_else(|error| {
        report(error);
        ExitCode::FAILURE
    })
}

fn start_log(command: &Command) {
    match command {
        Command::Serve(settings) => logging::start(settings.log_format),
        _ => logging::start(logging::Format::Text),
    }
}

fn administer<C: Send + 'static>(
    command: C,
    run: impl AsyncFnOnce(C) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<ExitCode> {
    admin::exit_code(admin::on_a_core(async move || run(command).await))
}

fn parse() -> anyhow::Result<Command> {
    const WITH_SETTINGS: [&str; 2] = ["serve", "doctor"];
    let cli =
        WITH_SETTINGS.iter().fold(Cli::command(), |cli, it| cli.mut_subcommand(it, config::with_variables));
    let mut matches = cli.clone().get_matches();
    if let Some((name, given)) = matches.subcommand().filter(|(name, _)| WITH_SETTINGS.contains(name))
        && let Some(file) = config::file_named_in(given)
    {
        let command = config::with_file(cli.find_subcommand(name).expect("it matched").clone(), &file)?;
        matches = cli.mut_subcommand(name, |_| command).get_matches();
    }
    Ok(Cli::from_arg_matches(&matches)?.command)
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "pintle", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

fn report(error: impl Into<anyhow::Error>) {
    eprintln!("error: {:#}", error.into());
}

/// Stops the process at once, so that nothing further is acknowledged.
fn fail(error: impl Into<anyhow::Error>) -> ! {
    report(error);
    std::process::exit(1)
}
