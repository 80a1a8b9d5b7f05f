//! Verdicts, from producers and from operators, and the list of open transactions.

use std::rc::Rc;

use super::Handled;
use crate::broker::{Decision, Outcome};
use crate::remoting::codec::codes::{request, response};
use crate::remoting::codec::{Command, parse_number};
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;
use crate::store::Position;
use crate::store::message::flag;

pub async fn end(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let verdict = request.number("commitOrRollback")?;
    if ![0, flag::COMMITTED, flag::ROLLED_BACK].contains(&verdict) {
        let remark = format!("commitOrRollback is 8 (commit), 12 (rollback) or 0 (unknown), not {verdict}");
        return Err(Fault::new(response::BAD_PARAMETER, remark));
    }
    if let Some(outcome) = Outcome::of_flags(verdict) {
        let given = |name| request.field(name).filter(|value| !value.is_empty());
        let is_operator = request.head.code == request::DECIDE_TRANSACTION;
        let decision = Decision {
            giver: &connection.principal(request),
            outcome,
            id: given("transactionId").or_else(|| given("msgId")).unwrap_or_default(),
            position: given("commitLogOffset").and_then(parse_number).map(Position),
            topic: request.optional_text("topic")?.filter(|topic| !topic.is_empty()),
            producer_group: if is_operator { None } else { Some(request.text("producerGroup")?.as_bytes()) },
        };
        connection.broker.decide(decision).await?;
    }
    connection.succeed(request.head, Vec::new());
    Ok(())
}

pub async fn list(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let _turn = connection.line.bulk_turn().await?;
    let (listed, total) = connection.broker.open_transactions().await?;
    connection.reply(request.head, response::SUCCESS, serde_json::to_vec(&listed)?, |fields| {
        fields.number("total", total)
    });
    Ok(())
}
