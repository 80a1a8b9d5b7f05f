//! Recalling a scheduled message.

use std::rc::Rc;

use super::Handled;
use crate::broker::REGION;
use crate::edge::recall;
use crate::remoting::codec::Command;
use crate::remoting::codec::codes::response;
use crate::remoting::connection::Connection;

pub async fn recall(connection: &Rc<Connection>, request: &Command<'_>) -> Handled {
    let handle = request.field("recallHandle").unwrap_or_default();
    let unique_key = recall::recall(&connection.line.cluster, request.text("topic")?, handle).await?;
    connection.reply(request.head, response::SUCCESS, Vec::new(), |fields| {
        fields.field("msgId", unique_key).field("MSG_REGION", REGION)
    });
    Ok(())
}
