//! The numbers of the remoting protocol.

/// RocketMQ's ordinal for 5.5.0, the release whose behaviour we follow.
pub const VERSION: i32 = 513;

pub mod request {
    pub const SEND: i32 = 10;
    pub const PULL: i32 = 11;
    pub const UPDATE_TOPIC: i32 = 17;
    pub const MAX_OFFSET: i32 = 30;
    pub const MIN_OFFSET: i32 = 31;
    pub const HEARTBEAT: i32 = 34;
    pub const UNREGISTER_CLIENT: i32 = 35;
    pub const ROUTE: i32 = 105;
    pub const CLUSTER_INFO: i32 = 106;
    pub const SEND_COMPACT: i32 = 310;
    pub const SEND_BATCH: i32 = 320;
    pub const LITE_PULL: i32 = 361;
}

pub mod response {
    pub const SUCCESS: i32 = 0;
    pub const SYSTEM_ERROR: i32 = 1;
    pub const BUSY: i32 = 2;
    pub const UNKNOWN_REQUEST: i32 = 3;
    pub const BAD_MESSAGE: i32 = 13;
    pub const UNAVAILABLE: i32 = 14;
    pub const NO_PERMISSION: i32 = 16;
    pub const NO_TOPIC: i32 = 17;
    pub const NO_NEW_MESSAGE: i32 = 19;
    pub const NO_MATCH: i32 = 20;
    pub const OFFSET_MOVED: i32 = 21;
    pub const BAD_FILTER: i32 = 23;
    pub const NO_SUBSCRIPTION: i32 = 24;
    pub const STALE_SUBSCRIPTION: i32 = 25;
    pub const BAD_PARAMETER: i32 = 29;
    pub const FLOW_CONTROL: i32 = 215;
}

/// The bits of a pull's `sysFlag`.
pub mod pull_flag {
    pub const COMMIT_OFFSET: u32 = 1;
    pub const MAY_WAIT: u32 = 2;
    pub const HAS_SUBSCRIPTION: u32 = 4;
}
