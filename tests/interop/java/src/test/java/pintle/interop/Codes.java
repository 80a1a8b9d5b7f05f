package pintle.interop;

/** Wire constants. The client's own live in packages that differ between versions. */
final class Codes {
    static final int PULL = 11;
    static final int CREATE_TOPIC = 17;
    static final int HEARTBEAT = 34;
    static final int UNREGISTER = 35;
    static final int ROUTE = 105;
    static final int SEND = 310;
    static final int SEND_BATCH = 320;

    static final int SUCCESS = 0;
    static final int SYSTEM_ERROR = 1;
    static final int UNKNOWN_REQUEST = 3;
    static final int BAD_MESSAGE = 13;
    static final int NO_PERMISSION = 16;
    static final int NO_TOPIC = 17;
    static final int OFFSET_MOVED = 21;
    static final int BAD_SUBSCRIPTION = 23;
    static final int BAD_PARAMETER = 29;

    static final int READ = 4;
    static final int WRITE = 2;
    static final int INHERIT = 1;

    static final int MAX_BODY = 4 << 20;

    private Codes() { }
}
