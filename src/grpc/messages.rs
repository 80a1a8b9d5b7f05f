//! The messages of `apache.rocketmq.v2`, as far as they are used. Only numbers and types go on the wire,
//! so a `oneof` is a set of optional fields here, a `map` a list of entries, and an enumeration a number.

use std::time::Duration;

use bytes::Bytes;

use crate::runtime::Millis;

macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty = ($($wire:tt)*),)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {$(
            #[prost($($wire)*)]
            pub $field: $type,
        )*}
    )*};
}

messages! {
    /// Both `google.protobuf.Duration` and `Timestamp`.
    Time {
        seconds: i64 = (int64, tag = 1),
        nanos: i32 = (int32, tag = 2),
    }
    Status {
        code: i32 = (int32, tag = 1),
        message: String = (string, tag = 2),
    }
    /// The start of every response, and all of one that reports a failure.
    Outcome {
        status: Status = (message, required, tag = 1),
    }
    Resource {
        namespace: String = (string, tag = 1),
        name: String = (string, tag = 2),
    }
    Address {
        host: String = (string, tag = 1),
        port: i32 = (int32, tag = 2),
    }
    Endpoints {
        scheme: i32 = (int32, tag = 1),
        addresses: Vec<Address> = (message, repeated, tag = 2),
    }
    Node {
        name: String = (string, tag = 1),
        endpoints: Endpoints = (message, required, tag = 3),
    }
    MessageQueue {
        topic: Resource = (message, required, tag = 1),
        id: i32 = (int32, tag = 2),
        permission: i32 = (int32, tag = 3),
        broker: Node = (message, required, tag = 4),
        accepted_types: Vec<i32> = (int32, repeated, tag = 5),
    }
    Filter {
        language: i32 = (int32, tag = 1),
        expression: String = (string, tag = 2),
    }

    Message {
        topic: Resource = (message, required, tag = 1),
        user_properties: Vec<Property> = (message, repeated, tag = 2),
        system: SystemProperties = (message, required, tag = 3),
        body: Bytes = (bytes = "bytes", tag = 4),
    }
    Property {
        name: String = (string, tag = 1),
        value: String = (string, tag = 2),
    }
    SystemProperties {
        tag: Option<String> = (string, optional, tag = 1),
        keys: Vec<String> = (string, repeated, tag = 2),
        message_id: String = (string, tag = 3),
        body_digest: Option<Digest> = (message, optional, tag = 4),
        body_encoding: i32 = (int32, tag = 5),
        message_type: i32 = (int32, tag = 6),
        born_at: Option<Time> = (message, optional, tag = 7),
        born_host: String = (string, tag = 8),
        stored_at: Option<Time> = (message, optional, tag = 9),
        store_host: String = (string, tag = 10),
        due_at: Option<Time> = (message, optional, tag = 11),
        receipt_handle: Option<String> = (string, optional, tag = 12),
        queue_id: i32 = (int32, tag = 13),
        queue_offset: Option<i64> = (int64, optional, tag = 14),
        invisible: Option<Time> = (message, optional, tag = 15),
        delivery_attempt: Option<i32> = (int32, optional, tag = 16),
        message_group: Option<String> = (string, optional, tag = 17),
        trace_context: Option<String> = (string, optional, tag = 18),
        first_check_after: Option<Time> = (message, optional, tag = 19),
        dead_letter_origin: Option<Origin> = (message, optional, tag = 20),
        lite_topic: Option<String> = (string, optional, tag = 21),
        priority: Option<i32> = (int32, optional, tag = 22),
    }
    Digest {
        algorithm: i32 = (int32, tag = 1),
        checksum: String = (string, tag = 2),
    }
    Origin {
        topic: String = (string, tag = 1),
        message_id: String = (string, tag = 2),
    }

    Settings {
        client_type: Option<i32> = (int32, optional, tag = 1),
        access_point: Option<Endpoints> = (message, optional, tag = 2),
        retry_policy: Option<RetryPolicy> = (message, optional, tag = 3),
        request_timeout: Option<Time> = (message, optional, tag = 4),
        publishing: Option<Publishing> = (message, optional, tag = 5),
        subscription: Option<Subscribing> = (message, optional, tag = 6),
        user_agent: Option<Bytes> = (bytes = "bytes", optional, tag = 7),
        metric: Metric = (message, required, tag = 8),
    }
    Metric {
        is_on: bool = (bool, tag = 1),
    }
    Publishing {
        topics: Vec<Resource> = (message, repeated, tag = 1),
        max_body_size: i32 = (int32, tag = 2),
        validates_message_type: bool = (bool, tag = 3),
    }
    Subscribing {
        group: Resource = (message, required, tag = 1),
        subscriptions: Vec<Subscription> = (message, repeated, tag = 2),
        is_fifo: Option<bool> = (bool, optional, tag = 3),
        receive_batch_size: Option<i32> = (int32, optional, tag = 4),
        poll_time: Option<Time> = (message, optional, tag = 5),
        lite_subscription_quota: Option<i32> = (int32, optional, tag = 6),
        max_lite_topic_size: Option<i32> = (int32, optional, tag = 7),
    }
    Subscription {
        topic: Resource = (message, required, tag = 1),
        filter: Filter = (message, required, tag = 2),
    }
    RetryPolicy {
        max_attempts: i32 = (int32, tag = 1),
        exponential: Option<Exponential> = (message, optional, tag = 2),
        customized: Option<Customized> = (message, optional, tag = 3),
    }
    Exponential {
        initial: Time = (message, required, tag = 1),
        max: Time = (message, required, tag = 2),
        multiplier: f32 = (float, tag = 3),
    }
    Customized {
        steps: Vec<Time> = (message, repeated, tag = 1),
    }
    TelemetryCommand {
        status: Option<Status> = (message, optional, tag = 1),
        settings: Option<Settings> = (message, optional, tag = 2),
        recover_transaction: Option<RecoverTransaction> = (message, optional, tag = 5),
        unsubscribe_lite: Option<UnsubscribeLite> = (message, optional, tag = 9),
    }
    RecoverTransaction {
        message: Message = (message, required, tag = 1),
        transaction_id: String = (string, tag = 2),
    }
    UnsubscribeLite {
        lite_topic: String = (string, tag = 1),
    }
    HeartbeatRequest {
        group: Resource = (message, required, tag = 1),
        client_type: i32 = (int32, tag = 2),
    }
    TerminationRequest {
        group: Resource = (message, required, tag = 1),
    }

    RouteRequest {
        topic: Resource = (message, required, tag = 1),
        endpoints: Endpoints = (message, required, tag = 2),
    }
    RouteResponse {
        status: Status = (message, required, tag = 1),
        queues: Vec<MessageQueue> = (message, repeated, tag = 2),
    }
    AssignmentRequest {
        topic: Resource = (message, required, tag = 1),
        group: Resource = (message, required, tag = 2),
        endpoints: Endpoints = (message, required, tag = 3),
    }
    AssignmentResponse {
        status: Status = (message, required, tag = 1),
        assignments: Vec<Assignment> = (message, repeated, tag = 2),
    }
    Assignment {
        queue: MessageQueue = (message, required, tag = 1),
    }

    SendRequest {
        messages: Vec<Message> = (message, repeated, tag = 1),
    }
    SendResponse {
        status: Status = (message, required, tag = 1),
        entries: Vec<SendResult> = (message, repeated, tag = 2),
    }
    SendResult {
        status: Status = (message, required, tag = 1),
        message_id: String = (string, tag = 2),
        transaction_id: String = (string, tag = 3),
        offset: i64 = (int64, tag = 4),
        recall_handle: String = (string, tag = 5),
    }
    EndTransactionRequest {
        topic: Resource = (message, required, tag = 1),
        message_id: String = (string, tag = 2),
        transaction_id: String = (string, tag = 3),
        resolution: i32 = (int32, tag = 4),
    }
    RecallRequest {
        topic: Resource = (message, required, tag = 1),
        recall_handle: String = (string, tag = 2),
    }
    RecallResponse {
        status: Status = (message, required, tag = 1),
        message_id: String = (string, tag = 2),
    }

    ReceiveRequest {
        group: Resource = (message, required, tag = 1),
        queue: MessageQueue = (message, required, tag = 2),
        filter: Filter = (message, required, tag = 3),
        batch_size: i32 = (int32, tag = 4),
        invisible: Option<Time> = (message, optional, tag = 5),
        auto_renew: bool = (bool, tag = 6),
        poll_time: Option<Time> = (message, optional, tag = 7),
        attempt_id: Option<String> = (string, optional, tag = 8),
    }
    ReceiveResponse {
        status: Option<Status> = (message, optional, tag = 1),
        message: Option<Message> = (message, optional, tag = 2),
        delivered_at: Option<Time> = (message, optional, tag = 3),
    }
    AckRequest {
        group: Resource = (message, required, tag = 1),
        topic: Resource = (message, required, tag = 2),
        entries: Vec<Ack> = (message, repeated, tag = 3),
    }
    Ack {
        message_id: String = (string, tag = 1),
        receipt_handle: String = (string, tag = 2),
    }
    AckResponse {
        status: Status = (message, required, tag = 1),
        entries: Vec<AckResult> = (message, repeated, tag = 2),
    }
    AckResult {
        message_id: String = (string, tag = 1),
        receipt_handle: String = (string, tag = 2),
        status: Status = (message, required, tag = 3),
    }
    ChangeInvisibleRequest {
        group: Resource = (message, required, tag = 1),
        topic: Resource = (message, required, tag = 2),
        receipt_handle: String = (string, tag = 3),
        invisible: Time = (message, required, tag = 4),
        suspend: bool = (bool, tag = 7),
    }
    ChangeInvisibleResponse {
        status: Status = (message, required, tag = 1),
        receipt_handle: String = (string, tag = 2),
    }
    ForwardRequest {
        group: Resource = (message, required, tag = 1),
        topic: Resource = (message, required, tag = 2),
        receipt_handle: String = (string, tag = 3),
    }
    SyncLiteRequest {
        action: i32 = (int32, tag = 1),
        topic: Resource = (message, required, tag = 2),
        group: Resource = (message, required, tag = 3),
        lite_topics: Vec<String> = (string, repeated, tag = 4),
        start: Option<LiteStart> = (message, optional, tag = 6),
    }
    LiteStart {
        policy: Option<i32> = (int32, optional, tag = 1),
        offset: Option<i64> = (int64, optional, tag = 2),
        last: Option<i64> = (int64, optional, tag = 3),
        time: Option<i64> = (int64, optional, tag = 4),
    }
}

impl Time {
    /// None if it is negative.
    pub fn millis(&self) -> Option<Millis> {
        let millis = i128::from(self.seconds) * 1000 + i128::from(self.nanos / 1_000_000);
        (millis >= 0).then(|| millis.min(i64::MAX.into()) as Millis)
    }

    pub fn of(millis: Millis) -> Self {
        let time = Duration::from_millis(millis);
        Self { seconds: time.as_secs() as i64, nanos: time.subsec_nanos() as i32 }
    }
}

impl Resource {
    pub fn named(name: impl Into<String>) -> Self {
        Self { namespace: String::new(), name: name.into() }
    }
}
