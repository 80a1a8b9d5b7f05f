//! Who makes a call, and what each request needs. A request that does not say cannot be read.

use http::HeaderValue;

use super::codes::client_type;
use super::messages::*;
use crate::broker::{Broker, Need, Principal, Refusal};

/// What a call's headers say of its user.
#[derive(Clone)]
pub struct Credentials {
    pub authorization: Option<HeaderValue>,
    /// It is all that is signed. Clients write it in any time zone, so its age cannot be told.
    pub date_time: Option<HeaderValue>,
}

impl Credentials {
    fn part(&self, name: &str) -> Option<&str> {
        let mut parts = self.authorization.as_ref()?.to_str().ok()?.split([' ', ',']);
        parts.find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn user(&self) -> Option<&[u8]> {
        self.part("Credential")?.split('/').next().filter(|name| !name.is_empty()).map(str::as_bytes)
    }

    pub fn authenticate(&self, broker: &Broker) -> Result<Principal, Refusal> {
        broker.authenticate(self.user(), |secret| {
            let signature =
                self.part("Signature").and_then(|hex| const_hex::decode_to_array::<_, 20>(hex).ok());
            signature
                .zip(self.date_time.as_ref())
                .is_some_and(|(it, time)| secret.has_signed([time.as_bytes()], &it))
        })
    }
}

pub trait Guarded {
    fn needs(&self) -> impl IntoIterator<Item = Need<'_>>;
}

macro_rules! needs {
    ($($request:ty: |$it:ident| $needs:expr;)*) => {$(
        impl Guarded for $request {
            fn needs(&self) -> impl IntoIterator<Item = Need<'_>> {
                let $it = self;
                $needs
            }
        }
    )*};
}

fn reading<'a>(group: &'a Resource, topic: &'a Resource) -> [Need<'a>; 2] {
    [Need::Group(&group.name), Need::Subscribe(&topic.name)]
}

needs! {
    RouteRequest: |it| [Need::UseTopic(&it.topic.name)];
    SendRequest: |it| it.messages.iter().map(|message| Need::Publish(&message.topic.name));
    EndTransactionRequest: |it| [Need::Publish(&it.topic.name)];
    RecallRequest: |it| [Need::Publish(&it.topic.name)];
    AssignmentRequest: |it| reading(&it.group, &it.topic);
    ReceiveRequest: |it| reading(&it.group, &it.queue.topic);
    AckRequest: |it| reading(&it.group, &it.topic);
    ChangeInvisibleRequest: |it| reading(&it.group, &it.topic);
    ForwardRequest: |it| reading(&it.group, &it.topic);
    SyncLiteRequest: |it| reading(&it.group, &it.topic);
    HeartbeatRequest: |it| it.consumer_group().map(|group| Need::Group(&group.name));
    TerminationRequest: |_it| [];
    // The opening of a stream.
    (): |_it| [];
    Settings: |it| {
        let published = it.publishing.iter().flat_map(|it| &it.topics).map(|topic| Need::Publish(&topic.name));
        published.chain(it.subscription.iter().flat_map(|it| {
            let topics = it.subscriptions.iter().map(|entry| Need::Subscribe(&entry.topic.name));
            topics.chain([Need::Group(&it.group.name)])
        }))
    };
}

impl HeartbeatRequest {
    pub fn consumer_group(&self) -> Option<&Resource> {
        Some(&self.group).filter(|group| self.client_type != client_type::PRODUCER && !group.name.is_empty())
    }
}
