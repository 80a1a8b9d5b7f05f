//! Request-reply: a responder's answer goes straight down the requester's connection.

use std::rc::Rc;

use super::{Broker, Reason, Refusal, retry};
use crate::store::message::{MAX_PROPERTIES, Message};
use crate::store::properties::Properties;

impl Broker {
    /// Returns when the requester has the reply. The caller then stores it, as any other message.
    pub async fn reply(self: &Rc<Self>, reply: Message<'_>) -> Result<(), Refusal> {
        super::send::check_body(reply.body)?;
        let requester =
            reply.properties.get("REPLY_TO_CLIENT").filter(|_| reply.properties.0.len() <= MAX_PROPERTIES);
        let requester = requester.ok_or_else(|| {
            Reason::BadMessage.because("a reply needs REPLY_TO_CLIENT and sound properties")
        })?;
        let (now, mut record) = (self.host.now(), Vec::new());
        let properties = retry::with_properties(&reply, &[("PUSH_REPLY_TIME", now.to_string().as_bytes())]);
        Message { stored_at: now, properties: Properties(&properties), ..reply }.encode(&mut record);
        if self.deliver_reply(requester.into(), record).await {
            return Ok(());
        }
        let requester = String::from_utf8_lossy(requester);
        Err(Reason::Undeliverable
            .because(format!("the requester {requester:?} is not online, or did not take the reply")))
    }
}
