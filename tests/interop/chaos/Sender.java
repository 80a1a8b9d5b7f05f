import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.concurrent.locks.LockSupport;

/** Sends numbered messages, one at a time. */
final class Sender extends Thread {
    interface Send {
        /** Returns the broker, queue and offset, or nothing if the client is not told them. */
        List<Object> to(byte[] body) throws Exception;
    }

    private static final long PAUSE_NANOS = 25_000_000;

    private final Send send;
    private volatile boolean isFinishing;

    Sender(String name, Send send) {
        super(name);
        this.send = send;
    }

    @Override
    public void run() {
        for (long number = 0; !isFinishing; number++) {
            String id = getName() + "#" + number;
            long began = System.currentTimeMillis();
            try {
                Journal.sent(getName(), id, began, "", send.to((id + " ").repeat(4).getBytes(UTF_8)));
            } catch (Exception e) {
                Journal.sent(getName(), id, began, e.toString(), List.of());
            }
            LockSupport.parkNanos(PAUSE_NANOS);
        }
    }

    void finish() throws InterruptedException {
        isFinishing = true;
        join();
    }
}
