//! The numbers of the remoting protocol.

/// RocketMQ's ordinal for 5.5.0, the release whose behaviour we follow.
pub const VERSION: i32 = 513;

/// RocketMQ's names for the languages of clients, by their numbers.
pub const LANGUAGES: [&str; 14] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS",
    "RUST", "NODE_JS",
];

pub mod request {
    pub const SEND: i32 = 10;
    pub const PULL: i32 = 11;
    pub const QUERY_BY_KEY: i32 = 12;
    pub const QUERY_OFFSET: i32 = 14;
    pub const COMMIT_OFFSET: i32 = 15;
    pub const UPDATE_TOPIC: i32 = 17;
    pub const OFFSET_AT_TIME: i32 = 29;
    pub const MAX_OFFSET: i32 = 30;
    pub const MIN_OFFSET: i32 = 31;
    pub const EARLIEST_TIME: i32 = 32;
    pub const VIEW_MESSAGE: i32 = 33;
    pub const HEARTBEAT: i32 = 34;
    pub const UNREGISTER_CLIENT: i32 = 35;
    pub const SEND_BACK: i32 = 36;
    pub const END_TRANSACTION: i32 = 37;
    pub const MEMBERS: i32 = 38;
    pub const LOCK: i32 = 41;
    pub const UNLOCK: i32 = 42;
    pub const CHECK_FILTER: i32 = 46;
    pub const REGISTER_BROKER: i32 = 103;
    pub const UNREGISTER_BROKER: i32 = 104;
    pub const ROUTE: i32 = 105;
    pub const CLUSTER_INFO: i32 = 106;
    pub const UPDATE_GROUP: i32 = 200;
    pub const FORBID_WRITES: i32 = 205;
    pub const TOPIC_NAMES: i32 = 206;
    pub const DELETE_GROUP: i32 = 207;
    pub const DELETE_TOPIC: i32 = 215;
    pub const DELETE_ROUTE: i32 = 216;
    pub const ADD_ROUTE: i32 = 217;
    pub const REWIND: i32 = 222;
    pub const SEND_COMPACT: i32 = 310;
    pub const SEND_BATCH: i32 = 320;
    pub const COMPARE_VERSION: i32 = 322;
    pub const REPLY: i32 = 324;
    pub const REPLY_COMPACT: i32 = 325;
    pub const ALLOW_WRITES: i32 = 327;
    pub const TOPIC_SETTINGS: i32 = 351;
    pub const GROUP_SETTINGS: i32 = 352;
    pub const LITE_PULL: i32 = 361;
    pub const RECALL: i32 = 370;
    pub const ASSIGNMENT: i32 = 400;
    pub const SET_CONSUME_MODE: i32 = 401;
    pub const BROKER_REPLICAS: i32 = 901;
    pub const BROKER_HEARTBEAT: i32 = 904;
    pub const POP: i32 = 200_050;
    pub const ACK: i32 = 200_051;
    pub const CHANGE_INVISIBLE: i32 = 200_053;
    pub const BATCH_ACK: i32 = 200_151;

    // From the broker to a client.
    pub const CHECK_TRANSACTION: i32 = 39;
    pub const MEMBERS_CHANGED: i32 = 40;
    pub const REWIND_CLIENT: i32 = 220;
    pub const DELIVER_REPLY: i32 = 326;

    // Of tools.
    pub const UPDATE_TOPICS: i32 = 18;
    pub const ALL_TOPICS: i32 = 21;
    pub const CHANGE_BROKER_SETTINGS: i32 = 25;
    pub const BROKER_SETTINGS: i32 = 26;
    pub const BROKER_STATUS: i32 = 28;
    pub const PUT_VALUE: i32 = 100;
    pub const GET_VALUE: i32 = 101;
    pub const DELETE_VALUE: i32 = 102;
    pub const ALL_GROUPS: i32 = 201;
    pub const TOPIC_OFFSETS: i32 = 202;
    pub const CONSUMERS: i32 = 203;
    pub const PRODUCERS: i32 = 204;
    pub const GROUP_OFFSETS: i32 = 208;
    pub const UPDATE_GROUPS: i32 = 225;
    pub const GROUPS_OF_TOPIC: i32 = 300;
    pub const TIME_SPANS: i32 = 303;
    pub const SYSTEM_TOPIC_NAMES: i32 = 304;
    pub const BROKER_SYSTEM_TOPIC_NAMES: i32 = 305;
    pub const METER: i32 = 315;
    pub const ALL_PRODUCERS: i32 = 328;
    pub const TOPICS_OF_GROUP: i32 = 343;
    pub const SUBSCRIPTION: i32 = 345;
    pub const CREATE_USER: i32 = 3001;
    pub const UPDATE_USER: i32 = 3002;
    pub const DELETE_USER: i32 = 3003;
    pub const GET_USER: i32 = 3004;
    pub const LIST_USERS: i32 = 3005;
    pub const CREATE_ACL: i32 = 3006;
    pub const UPDATE_ACL: i32 = 3007;
    pub const DELETE_ACL: i32 = 3008;
    pub const GET_ACL: i32 = 3009;
    pub const LIST_ACLS: i32 = 3010;

    // From a tool, through the broker, to a consumer.
    pub const CONSUMER_STATE: i32 = 307;
    pub const CONSUME_DIRECTLY: i32 = 309;

    // Asked only of Apache's brokers.
    pub const ALL_OFFSETS: i32 = 43;
    pub const DELAY_OFFSETS: i32 = 45;
    pub const TIMER_COUNTS: i32 = 61;
    pub const ALL_CONSUME_MODES: i32 = 402;

    // pintle's own.
    pub const REDRIVE: i32 = 28_001;
    pub const GROUP_REPORT: i32 = 28_002;
    pub const OPEN_TRANSACTIONS: i32 = 28_003;
    pub const DECIDE_TRANSACTION: i32 = 28_004;
    pub const PURGE: i32 = 28_005;
    pub const NODE_STATUS: i32 = 28_006;
    pub const NODE_OPERATION: i32 = 28_007;
    pub const OVERVIEW: i32 = 28_008;
    pub const TOPIC_SUMMARIES: i32 = 28_009;
    pub const TOPIC_REPORT: i32 = 28_010;
    pub const GROUP_SUMMARIES: i32 = 28_011;
    pub const PROGRESS: i32 = 28_012;
    pub const FIND_MESSAGES: i32 = 28_013;
    pub const PENDING_TIMERS: i32 = 28_014;
    pub const REWIND_PREVIEW: i32 = 28_015;
    pub const USERS: i32 = 28_016;
    pub const ADD_USER: i32 = 28_017;
    pub const EDIT_USER: i32 = 28_018;

    /// Whether the request may wait for messages.
    pub fn may_linger(code: i32) -> bool {
        matches!(widen(code), PULL | LITE_PULL | POP)
    }

    /// Restores a code that a binary header has cut to sixteen bits.
    pub fn widen(code: i32) -> i32 {
        [POP, ACK, CHANGE_INVISIBLE, BATCH_ACK]
            .into_iter()
            .find(|&wide| i32::from(wide as i16) == code)
            .unwrap_or(code)
    }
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
    pub const NOT_FOUND: i32 = 22;
    pub const BAD_FILTER: i32 = 23;
    pub const NO_SUBSCRIPTION: i32 = 24;
    pub const STALE_SUBSCRIPTION: i32 = 25;
    pub const NO_GROUP: i32 = 26;
    pub const BAD_PARAMETER: i32 = 29;
    pub const NOT_ONLINE: i32 = 206;
    pub const NO_LEASE: i32 = 208;
    pub const TOO_MANY_WAITING: i32 = 209;
    pub const NOTHING_TO_POP: i32 = 210;
    pub const FLOW_CONTROL: i32 = 215;
    pub const ILLEGAL_OPERATION: i32 = 604;
}

/// The bits of a pull's `sysFlag`.
pub mod pull_flag {
    pub const COMMIT_OFFSET: u32 = 1;
    pub const MAY_WAIT: u32 = 2;
    pub const HAS_SUBSCRIPTION: u32 = 4;
}
