//! `pintle transaction`

use std::cell::RefCell;
use std::collections::BTreeSet;

use clap::{Args, Subcommand};

use super::{Remote, Scope, table, times};
use crate::broker::OpenTransaction;
use crate::remoting::client::{json_body, successful};
use crate::remoting::codec::codes::{request, response};
use crate::store::message::flag;

#[derive(Subcommand)]
pub enum Command {
    /// List the oldest open transactions, and how often a producer has been asked about each
    List(Scope),
    /// Deliver an open transaction's message
    Commit(Target),
    /// Drop an open transaction's message
    Rollback(Target),
}

#[derive(Args)]
pub struct Target {
    /// The transaction's id, which is its message's unique key
    id: String,

    /// Its topic, if the id is open in more than one
    #[arg(long)]
    topic: Option<String>,

    #[command(flatten)]
    scope: Scope,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::List(scope) => list(scope).await,
        Command::Commit(target) => target.decide(flag::COMMITTED, "committed").await,
        Command::Rollback(target) => target.decide(flag::ROLLED_BACK, "rolled back").await,
    }
}

impl Target {
    async fn decide(&self, verdict: u32, done: &str) -> anyhow::Result<()> {
        let fields = [
            ("transactionId", &*self.id),
            ("commitOrRollback", &verdict.to_string()),
            ("topic", self.topic.as_deref().unwrap_or_default()),
        ];
        // All but one broker will not have it open. Why matters only if none has.
        let reasons = RefCell::new(BTreeSet::new());
        let decide = async |broker: &mut Remote| {
            let reply = broker.call(request::DECIDE_TRANSACTION, &fields, &[]).await?;
            if matches!(reply.head.code, response::ILLEGAL_OPERATION | response::NO_TOPIC) {
                reasons.borrow_mut().insert(format!("on {}, {}", broker.name, reply.remark()));
                return Ok(None);
            }
            Ok(Some(successful(&reply).map(|_| done)?))
        };
        let outcome = self.scope.find_pintles().await?.on_each(decide).await;
        outcome.report(&Vec::from_iter(reasons.take()).join("; "), |_| done.into())
    }
}

#[derive(serde::Serialize)]
struct Open {
    oldest: Vec<OpenTransaction>,
    total: usize,
}

async fn list(scope: Scope) -> anyhow::Result<()> {
    let list = async |broker: &mut Remote| {
        let reply = broker.ask(request::OPEN_TRANSACTIONS, &[], &[]).await?;
        Ok(Some(Open { oldest: json_body(&reply)?, total: reply.number("total")? }))
    };
    scope.find_pintles().await?.on_each(list).await.report("there is no broker", describe)
}

fn describe(lists: Vec<(String, Open)>) -> String {
    let total: usize = lists.iter().map(|(_, open)| open.total).sum();
    if total == 0 {
        return "no transaction is open".into();
    }
    let mut listed: Vec<_> = lists.into_iter().flat_map(|(_, open)| open.oldest).collect();
    listed.sort_by_key(|transaction| transaction.stored_at);
    let more =
        if total > listed.len() { format!("\nand {} more", total - listed.len()) } else { String::new() };
    let row = |OpenTransaction { id, topic, producer_group, keys, stored_at, checks, is_exhausted }| {
        let checks = format!("{checks}{}", if is_exhausted { " (exhausted)" } else { "" });
        [id, topic, producer_group, keys, times::show(stored_at), checks]
    };
    table(["ID", "TOPIC", "PRODUCER GROUP", "KEYS", "SENT", "CHECKS"], listed.into_iter().map(row)) + &more
}
