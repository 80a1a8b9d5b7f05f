//! Routes and assignments. The broker picks the queue of each send and receive, so these only tell a
//! client where the broker is, and how many receives to keep open.

use std::net::IpAddr;

use super::draft::wire_type;
use super::{group_name, topic_name};
use crate::broker::{Permission, Reason, Refusal, TopicSettings};
use crate::cluster::{MASTER_ID, Share};
use crate::edge::Line;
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

/// Finds a topic of this broker, creating it if that is switched on.
#[inline]
pub async fn settings_of(line: &Line, name: &str) -> Result<TopicSettings, Fault> {
    if line.broker.topic(name).is_err_and(|refusal| refusal.reason == Reason::NoTopic) {
        Box::pin(shares_of(line, name)).await?;
    }
    Ok(line.broker.topic(name)?.settings.clone())
}

/// Finds a topic on any broker, creating it if that is switched on. A client asks for its route before all else.
async fn shares_of(line: &Line, name: &str) -> Result<Vec<Share>, Refusal> {
    let find = async || line.cluster.own_route(name, line.broker_address).await;
    let mut shares = find().await?;
    if shares.is_empty() {
        // Another client may have had it created meanwhile.
        let created = line.cluster.auto_create(name).await;
        shares = find().await?;
        created.or_else(|refusal| if shares.is_empty() { Err(refusal) } else { Ok(()) })?;
    }
    shares.retain(|share| share.broker.remoting.contains_key(&MASTER_ID));
    if shares.is_empty() { Err(line.cluster.no_master()) } else { Ok(shares) }
}

pub async fn route(call: &Call, request: RouteRequest) -> Result<RouteResponse, Fault> {
    let mut queues = Vec::new();
    for share in shares_of(&call.connection.line, topic_name(&request.topic)?).await? {
        let (template, settings) =
            (template(call, &request.topic, &request.endpoints, &share)?, &share.settings);
        queues.extend((0..settings.queues().min(MAX_LISTED)).map(|id| {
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
        }));
    }
    Ok(RouteResponse { status: Status::ok(), queues })
}

pub async fn assignment(call: &Call, request: AssignmentRequest) -> Result<AssignmentResponse, Fault> {
    let (line, group, topic) =
        (&call.connection.line, group_name(&request.group)?, topic_name(&request.topic)?);
    // An ordered consumer works through each assignment in turn, so it needs several to work on several queues.
    let (is_ordered, mut assignments) =
        (line.broker.group(group).is_ok_and(|group| group.settings.is_ordered), Vec::new());
    for share in shares_of(line, topic).await? {
        let (template, settings) =
            (template(call, &request.topic, &request.endpoints, &share)?, &share.settings);
        let ids = match settings.read_queues.min(MAX_LISTED) as i32 {
            queues if queues == 0 || !settings.permission.allows(Permission::READ) => continue,
            queues if is_ordered => 0..queues,
            _ => -1..0,
        };
        let assign = |id| Assignment {
            queue: MessageQueue { id, permission: permission::READ_WRITE, ..template.clone() },
        };
        assignments.extend(ids.map(assign));
    }
    if assignments.is_empty() {
        return Err(Fault::new(status::FORBIDDEN, format!("topic {topic} has no queue that can be read")));
    }
    Ok(AssignmentResponse { status: Status::ok(), assignments })
}

fn template(
    call: &Call,
    topic: &Resource,
    dialled: &Endpoints,
    Share { broker, settings }: &Share,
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
    // Every replica leads to the master, so a client that can try them all need not wait for a new route.
    let replicas = broker.grpc.iter().filter(|it| it.is_ipv4() == broker.grpc[0].is_ipv4());
    let replicas = replicas.take(if call.caller.dialect.fails_over() { MAX_ADDRESSES } else { 1 });
    let addresses: Vec<_> =
        replicas.map(|it| Address { host: it.ip().to_string(), port: it.port().into() }).collect();
    let listed = if addresses.is_empty() { dialled.clone() } else { Endpoints { scheme: 0, addresses } };
    let broker = Node { name: broker.name.clone(), endpoints: endpoints(call, listed)? };
    Ok(MessageQueue { topic: topic.clone(), broker, accepted_types, ..MessageQueue::default() })
}

/// What the client dialled reaches a broker that stands alone, through any NAT or port mapping.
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
