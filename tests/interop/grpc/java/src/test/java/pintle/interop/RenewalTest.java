package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;

/** The longest scenario by far, so it starts first. */
@Order(0)
class RenewalTest extends Fixture {
    private static final Duration PAST_THE_FIRST_LEASE = Duration.ofSeconds(63);

    @Test
    void aPushConsumerKeepsAMessageForAsLongAsItWorksOnIt() throws Exception {
        String topic = create("--type FIFO --fifo --queues 1");
        send(message(topic, "slow").setMessageGroup("key"));
        CompletableFuture<Boolean> finished = new CompletableFuture<>();
        Inbox inbox = new Inbox(message -> finished.join());
        push(topic, inbox);
        inbox.await(1);
        send(message(topic, "next").setMessageGroup("key"));
        Thread.sleep(PAST_THE_FIRST_LEASE.toMillis());
        assertEquals(List.of("slow"), inbox.bodies());
        // The next message comes only if the handle of a minute ago still acknowledges.
        finished.complete(true);
        assertEquals(List.of("slow", "next"), inbox.await(2).bodies());
    }
}
