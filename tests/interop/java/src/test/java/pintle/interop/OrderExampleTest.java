package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.Test;
import shop.OrderTimeouts;

/** Runs the order timeout of docs/examples.md. It needs a 5.x client. */
@JsonOnly
class OrderExampleTest extends GroupFixture {
    @Test
    void onlyTheUnpaidOrderTimesOut() throws Exception {
        String topic = newTopic(1);
        Duration limit = Duration.ofSeconds(5);
        List<String> expired = new CopyOnWriteArrayList<>();
        try (OrderTimeouts timeouts = new OrderTimeouts(NAME_SERVER, topic, expired::add)) {
            assertTrue(timeouts.recall(timeouts.schedule("paid", limit)));
            long start = System.currentTimeMillis();
            String unpaid = timeouts.schedule("unpaid", limit);
            eventually(List.of("unpaid"), () -> expired);
            // Apache rounds a time down to its second.
            assertTrue(System.currentTimeMillis() - start >= limit.toMillis() - differs(1_000, 0), "it came early");
            assertEquals(1, endOf(queue(topic, 0)));
            Thread.sleep(differs(1_000, 0));
            assertFalse(timeouts.recall(unpaid));
        }
    }
}
