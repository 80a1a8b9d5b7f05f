//! The numbers of the protocol's enumerations, and the paths of its methods.

pub mod status {
    pub const OK: i32 = 20000;
    pub const MULTIPLE_RESULTS: i32 = 30000;
    pub const BAD_REQUEST: i32 = 40000;
    pub const ILLEGAL_TOPIC: i32 = 40002;
    pub const ILLEGAL_CONSUMER_GROUP: i32 = 40003;
    pub const ILLEGAL_MESSAGE_TAG: i32 = 40004;
    pub const ILLEGAL_MESSAGE_KEY: i32 = 40005;
    pub const ILLEGAL_MESSAGE_GROUP: i32 = 40006;
    pub const ILLEGAL_MESSAGE_PROPERTY_KEY: i32 = 40007;
    pub const INVALID_TRANSACTION_ID: i32 = 40008;
    pub const ILLEGAL_MESSAGE_ID: i32 = 40009;
    pub const ILLEGAL_FILTER_EXPRESSION: i32 = 40010;
    pub const ILLEGAL_INVISIBLE_TIME: i32 = 40011;
    pub const ILLEGAL_DELIVERY_TIME: i32 = 40012;
    pub const INVALID_RECEIPT_HANDLE: i32 = 40013;
    pub const MESSAGE_PROPERTY_CONFLICT_WITH_TYPE: i32 = 40014;
    pub const MESSAGE_CORRUPTED: i32 = 40016;
    pub const CLIENT_ID_REQUIRED: i32 = 40017;
    pub const ILLEGAL_POLLING_TIME: i32 = 40018;
    pub const ILLEGAL_OFFSET: i32 = 40019;
    pub const ILLEGAL_LITE_TOPIC: i32 = 40020;
    pub const UNAUTHORIZED: i32 = 40100;
    pub const FORBIDDEN: i32 = 40300;
    pub const MESSAGE_NOT_FOUND: i32 = 40401;
    pub const TOPIC_NOT_FOUND: i32 = 40402;
    pub const CONSUMER_GROUP_NOT_FOUND: i32 = 40403;
    pub const PAYLOAD_TOO_LARGE: i32 = 41300;
    pub const MESSAGE_BODY_TOO_LARGE: i32 = 41301;
    pub const MESSAGE_BODY_EMPTY: i32 = 41302;
    pub const TOO_MANY_REQUESTS: i32 = 42900;
    pub const LITE_TOPIC_QUOTA_EXCEEDED: i32 = 42901;
    pub const LITE_SUBSCRIPTION_QUOTA_EXCEEDED: i32 = 42902;
    pub const MESSAGE_PROPERTIES_TOO_LARGE: i32 = 43101;
    pub const INTERNAL_SERVER_ERROR: i32 = 50001;
}

/// gRPC's own, for a call that ends without a response.
pub mod transport {
    pub const OK: &str = "0";
    pub const INVALID_ARGUMENT: &str = "3";
    pub const PERMISSION_DENIED: &str = "7";
    pub const UNIMPLEMENTED: &str = "12";
    pub const UNAVAILABLE: &str = "14";
}

pub mod message_type {
    pub const NORMAL: i32 = 1;
    pub const FIFO: i32 = 2;
    pub const DELAY: i32 = 3;
    pub const TRANSACTION: i32 = 4;
    pub const LITE: i32 = 5;
    pub const PRIORITY: i32 = 6;
}

pub mod client_type {
    pub const PRODUCER: i32 = 1;
    pub const PUSH_CONSUMER: i32 = 2;
    pub const SIMPLE_CONSUMER: i32 = 3;
    pub const LITE_PUSH_CONSUMER: i32 = 5;
    pub const LITE_SIMPLE_CONSUMER: i32 = 6;
}

pub mod permission {
    pub const NONE: i32 = 1;
    pub const READ: i32 = 2;
    pub const WRITE: i32 = 3;
    pub const READ_WRITE: i32 = 4;
}

pub mod scheme {
    pub const IPV4: i32 = 1;
    pub const IPV6: i32 = 2;
    pub const DOMAIN_NAME: i32 = 3;
}

pub mod filter {
    pub const TAG: i32 = 1;
    pub const SQL: i32 = 2;
}

pub mod digest {
    pub const CRC32: i32 = 1;
    pub const MD5: i32 = 2;
}

pub mod encoding {
    pub const IDENTITY: i32 = 1;
    pub const GZIP: i32 = 2;
}

pub mod resolution {
    pub const COMMIT: i32 = 1;
    pub const ROLLBACK: i32 = 2;
}

pub mod lite {
    pub const ADD: i32 = 0;
    pub const REMOVE: i32 = 1;
    pub const REPLACE: i32 = 2;
    pub const REMOVE_ALL: i32 = 3;
    pub const FROM_FIRST: i32 = 1;
    pub const FROM_END: i32 = 2;
}

pub mod method {
    macro_rules! paths {
        ($($name:ident = $method:literal,)*) => {
            $(pub const $name: &str = concat!("/apache.rocketmq.v2.MessagingService/", $method);)*
        };
    }
    paths! {
        ROUTE = "QueryRoute",
        ASSIGNMENT = "QueryAssignment",
        HEARTBEAT = "Heartbeat",
        TELEMETRY = "Telemetry",
        TERMINATION = "NotifyClientTermination",
        SEND = "SendMessage",
        END_TRANSACTION = "EndTransaction",
        RECALL = "RecallMessage",
        RECEIVE = "ReceiveMessage",
        ACK = "AckMessage",
        CHANGE_INVISIBLE = "ChangeInvisibleDuration",
        FORWARD = "ForwardMessageToDeadLetterQueue",
        SYNC_LITE = "SyncLiteSubscription",
    }
}
