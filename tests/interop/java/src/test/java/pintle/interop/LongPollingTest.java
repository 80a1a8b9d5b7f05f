package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullCallback;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Isolated;

/** Pulls that wait at the broker. */
@Isolated("measures time")
@SuppressWarnings("deprecation")
class LongPollingTest extends Fixture {
    /** Far below the 20 s that a pull waits, so a pass means that the send woke it. */
    private static final long WAKE_MILLIS = 3_000;

    @Test
    void aSendWakesEveryPullWaitingOnItsQueue() throws Exception {
        MessageQueue queue = newQueue("old");
        List<CompletableFuture<PullResult>> pulls = List.of(waitingPull(queue, 1), waitingPull(queue, 1));
        send(queue, null, "new");
        for (CompletableFuture<PullResult> pull : pulls) {
            PullResult result = pull.get(WAKE_MILLIS, TimeUnit.MILLISECONDS);
            assertPull(result, PullStatus.FOUND, 2, 0, 2);
            assertEquals(List.of("new"), bodies(result.getMsgFoundList()));
        }
    }

    @Test
    void aPullDoesNotWaitForWhatIsThere() throws Exception {
        assertPull(pullAsync(newQueue("a"), 0).get(WAKE_MILLIS, TimeUnit.MILLISECONDS), PullStatus.FOUND, 1, 0, 1);
    }

    @Test
    void withoutASendThePullEndsAfterItsWait() throws Exception {
        MessageQueue queue = newQueue("old");
        DefaultMQPullConsumer consumer = consumer(settings -> settings.setBrokerSuspendMaxTimeMillis(500));
        long start = System.nanoTime();
        PullResult result = consumer.pullBlockIfNotFound(queue, "*", 1, 32);
        long waited = TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - start);
        assertPull(result, PullStatus.NO_NEW_MSG, 1, 0, 1);
        // Apache looks for expired pulls only every 5 s.
        assertTrue(waited >= 480 && waited < differs(8_000, 3_000), "waited " + waited + " ms");
    }

    @Test
    void aWaitingPullDoesNotHoldUpItsConnection() throws Exception {
        assertSame(CLIENT, CONSUMER.getDefaultMQPullConsumerImpl().getRebalanceImpl().getmQClientFactory());
        String topic = newTopic(2);
        CompletableFuture<PullResult> pull = waitingPull(queue(topic, 0), 0);
        for (String body : numbered(20)) {
            send(queue(topic, 1), null, body);
        }
        assertEquals(numbered(20), bodies(read(queue(topic, 1), 20)));
        assertFalse(pull.isDone(), "sends to another queue ended the pull");

        send(queue(topic, 0), null, "wake");
        assertPull(pull.get(WAKE_MILLIS, TimeUnit.MILLISECONDS), PullStatus.FOUND, 1, 0, 1);
    }

    private static CompletableFuture<PullResult> waitingPull(MessageQueue queue, long offset) throws Exception {
        CompletableFuture<PullResult> pull = pullAsync(queue, offset);
        assertThrows(TimeoutException.class, () -> pull.get(300, TimeUnit.MILLISECONDS));
        return pull;
    }

    private static CompletableFuture<PullResult> pullAsync(MessageQueue queue, long offset) throws Exception {
        CompletableFuture<PullResult> reply = new CompletableFuture<>();
        CONSUMER.pullBlockIfNotFound(queue, "*", offset, 32, new PullCallback() {
            @Override
            public void onSuccess(PullResult result) {
                reply.complete(result);
            }

            @Override
            public void onException(Throwable error) {
                reply.completeExceptionally(error);
            }
        });
        return reply;
    }
}
