//! Routes and assignments. The broker picks the queue of each send and receive, so these only tell a
//! client where the broker is, and how many receives to keep open.

use std::net::IpAddr;
use std::rc::Rc;

use super::draft::wire_type;
use super::{group_name, topic_name};
use crate::broker::{Broker, MessageType, Permission, Reason, TopicSettings};
use crate::grpc::call::Call;
use crate::grpc::codes::{message_type, permission, scheme, status};
use crate::grpc::fault::Fault;
use crate::grpc::messages::{
    Address, Assignment, AssignmentRequest, AssignmentResponse, Endpoints, MessageQueue, Node, Resource,
    RouteRequest, RouteResponse, Status,
};

const MAX_LISTED: u32 = 128;
const MAX_ADDRESSES: usize = 32;
const MAX_HOST: usize = 255;

/// Finds a topic, creating it if that is switched on. A client asks for its route before anything else.
pub async fn settings_of(broker: &Rc<Broker>, name: &str) -> Result<TopicSettings, Fault> {
    if broker.topic(name).is_err_and(|refusal| refusal.reason == Reason::NoTopic) {
        Box::pin(broker.auto_create_topic(name, Some(u32::MAX), MessageType::Mixed)).await?;
    }
    Ok(broker.topic(name)?.settings.clone())
}

pub async fn route(call: &Call, request: RouteRequest) -> Result<RouteResponse, Fault> {
    let settings = settings_of(&call.connection.broker, topic_name(&request.topic)?).await?;
    let template = template(call, request.topic, request.endpoints, &settings)?;
    let listed = settings.queues().min(MAX_LISTED);
    let queue = |id| {
        let may = |wanted, queues| settings.permission.allows(wanted) && id < queues;
        let permission = match (
            may(Permission::READ, settings.read_queues),
            may(Permission::WRITE, settings.write_queues),
        ) {
            (true, true) => permission::READ_WRITE,
            (true, false) => permission::READ,
            (false, true) => permission::WRITE,
            (false, false) => permission::NONE,
        };
        MessageQueue { id: id as i32, permission, ..template.clone() }
    };
    Ok(RouteResponse { status: Status::ok(), queues: (0..listed).map(queue).collect() })
}

pub async fn assignment(call: &Call, request: AssignmentRequest) -> Result<AssignmentResponse, Fault> {
    let (broker, group, topic) =
        (&call.connection.broker, group_name(&request.group)?, topic_name(&request.topic)?);
    let settings = settings_of(broker, topic).await?;
    if !settings.permission.allows(Permission::READ) || settings.read_queues == 0 {
        return Err(Fault::new(status::FORBIDDEN, format!("topic {topic} has no queue that can be read")));
    }
    // An ordered consumer works through each assignment in turn, so it needs several to work on several queues.
    let is_ordered = broker.group(group).is_ok_and(|group| group.settings.is_ordered);
    let ids = if is_ordered { 0..settings.read_queues.min(MAX_LISTED) as i32 } else { -1..0 };
    let template = template(call, request.topic, request.endpoints, &settings)?;
    let assign = |id| Assignment {
        queue: MessageQueue { id, permission: permission::READ_WRITE, ..template.clone() },
    };
    Ok(AssignmentResponse { status: Status::ok(), assignments: ids.map(assign).collect() })
}

fn template(
    call: &Call,
    topic: Resource,
    dialled: Endpoints,
    settings: &TopicSettings,
) -> Result<MessageQueue, Fault> {
    let accepted_types = match wire_type(settings.message_type) {
        Some(only) => vec![only],
        None => (message_type::NORMAL..=message_type::PRIORITY)
            .filter(|&it| call.caller.dialect.can_be_offered(it))
            .collect(),
    };
    if topic.namespace.len() > MAX_HOST {
        return Err(Fault::new(
            status::ILLEGAL_TOPIC,
            format!("a namespace is at most {MAX_HOST} bytes long"),
        ));
    }
    let broker = Node {
        name: call.connection.broker.config.broker_name.clone(),
        endpoints: endpoints(call, dialled)?,
    };
    Ok(MessageQueue { topic, broker, accepted_types, ..MessageQueue::default() })
}

/// What the client dialled reaches the broker, through any NAT or port mapping.
fn endpoints(call: &Call, Endpoints { scheme, mut addresses }: Endpoints) -> Result<Endpoints, Fault> {
    if addresses.len() > MAX_ADDRESSES || addresses.iter().any(|address| address.host.len() > MAX_HOST) {
        let remark =
            format!("an endpoint has at most {MAX_ADDRESSES} addresses, of up to {MAX_HOST} bytes each");
        return Err(Fault::new(status::BAD_REQUEST, remark));
    } else if addresses.is_empty() {
        let line = &call.connection.line;
        addresses.push(Address {
            host: line.broker_address.ip().to_string(),
            port: line.stream.local().port().into(),
        });
    }
    let scheme = match addresses[0].host.parse() {
        _ if scheme != 0 => scheme,
        Ok(IpAddr::V4(_)) => scheme::IPV4,
        Ok(IpAddr::V6(_)) => scheme::IPV6,
        Err(_) => scheme::DOMAIN_NAME,
    };
    Ok(Endpoints { scheme, addresses })
}
