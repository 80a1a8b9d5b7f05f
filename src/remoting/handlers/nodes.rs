//! Seeing and changing the nodes of a cluster.

use std::rc::Rc;

use super::Handled;
use crate::cluster::{Node, Operation};
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::response;
use crate::remoting::connection::Connection;
use crate::remoting::fault::Fault;

fn node(connection: &Connection) -> Result<&Rc<Node>, Fault> {
    let alone = || {
        Fault::new(response::ILLEGAL_OPERATION, "this broker stands alone: it was started without --peers")
    };
    connection.line.cluster.node.as_ref().ok_or_else(alone)
}

pub async fn status(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    connection.succeed(request.head, serde_json::to_vec(&node(connection)?.status().await)?);
    Ok(())
}

pub async fn operate(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let operation: Operation = serde_json::from_value(request.text("operation")?.into())?;
    let done = node(connection)?.operate(operation, request.text("node")?).await;
    done.map_err(|remark| Fault::new(response::ILLEGAL_OPERATION, remark))?;
    connection.succeed(request.head, Vec::new());
    Ok(())
}
