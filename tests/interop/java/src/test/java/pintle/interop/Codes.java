package pintle.interop;

/** Wire constants. The client's own live in packages that differ between versions. */
final class Codes {
    static final int PULL = 11;
    static final int QUERY = 12;
    static final int STORED_OFFSET = 14;
    static final int COMMIT = 15;
    static final int CREATE_TOPIC = 17;
    static final int SEARCH_OFFSET = 29;
    static final int EARLIEST_TIME = 32;
    static final int VIEW = 33;
    static final int HEARTBEAT = 34;
    static final int UNREGISTER = 35;
    static final int SEND_BACK = 36;
    static final int END_TRANSACTION = 37;
    static final int MEMBERS = 38;
    static final int MEMBERS_CHANGED = 40;
    static final int LOCK = 41;
    static final int UNLOCK = 42;
    static final int CHECK_FILTER = 46;
    static final int ROUTE = 105;
    static final int PUT_GROUP = 200;
    static final int DELETE_GROUP = 207;
    static final int DELETE_TOPIC = 215;
    static final int DELETE_ROUTE = 216;
    static final int REWIND = 222;
    static final int SEND = 310;
    static final int SEND_BATCH = 320;
    static final int SEND_REPLY = 325;
    static final int GET_TOPIC = 351;
    static final int GET_GROUP = 352;
    static final int RECALL = 370;
    static final int RESEND_DEAD_LETTERS = 28_001;
    static final int ACK = 200_051;
    static final int CHANGE_INVISIBLE = 200_053;

    static final int SUCCESS = 0;
    static final int SYSTEM_ERROR = 1;
    static final int UNKNOWN_REQUEST = 3;
    static final int BAD_MESSAGE = 13;
    static final int NO_PERMISSION = 16;
    static final int NO_TOPIC = 17;
    static final int NO_MATCH = 20;
    static final int OFFSET_MOVED = 21;
    static final int NOT_FOUND = 22;
    static final int BAD_SUBSCRIPTION = 23;
    static final int NO_GROUP = 26;
    static final int BAD_PARAMETER = 29;
    static final int NO_MESSAGE = 208;
    static final int ILLEGAL_OPERATION = 604;

    static final int READ = 4;
    static final int WRITE = 2;
    static final int INHERIT = 1;

    static final int NO_VERDICT = 0;
    static final int COMMITTED = 8;
    static final int ROLLED_BACK = 12;

    static final int MAX_BODY = 4 << 20;

    private Codes() { }
}
