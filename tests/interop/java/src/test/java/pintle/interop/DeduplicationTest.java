package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A message object keeps its unique key, so sending it again is what a producer's retry does. */
@Execution(ExecutionMode.CONCURRENT)
class DeduplicationTest extends Fixture {
    private static final String WINDOW = "+dedup.window=10m";
    private static final int QUEUES = 4;

    @Test
    void withoutAWindowAResendIsStoredAgain() throws Exception {
        MessageQueue queue = newQueue();
        Message message = message(queue.getTopic(), "twice");
        assertEquals(send(queue, message).getMsgId(), send(queue, message).getMsgId());
        assertHoldsOnly(queue, "twice", "twice");
    }

    @Test
    void onlyPintleHasTheAttribute() throws Exception {
        Request.createTopic(unique("topic"), 1, WINDOW).expect(differs(Codes.SYSTEM_ERROR, Codes.SUCCESS));
    }

    @Test
    @PintleOnly
    void aResendToAnyQueueGetsTheFirstResult() throws Exception {
        String topic = newTopic(QUEUES, WINDOW);
        send(queue(topic, 1), null, "same body");
        Message message = message(topic, "same body");
        Placement first = Placement.of(send(queue(topic, 1), message));
        assertEquals(List.of(1, 1L), List.of(first.queueId(), first.queueOffset()));
        for (int id = 0; id < QUEUES; id++) {
            assertEquals(first, Placement.of(send(queue(topic, id), message)));
        }
        assertHoldsOnly(queue(topic, 1), "same body", "same body");
        assertEmpty(topic, 0, 2, 3);
    }

    @Test
    @PintleOnly
    void resendsThatRaceAreStoredOnce() throws Exception {
        String topic = newTopic(QUEUES, WINDOW);
        int messages = 20;
        for (String body : numbered(messages)) {
            String key = unique("key");
            List<Outcome> outcomes = new ArrayList<>();
            for (int id = 0; id < QUEUES; id++) {
                Outcome outcome = new Outcome();
                outcomes.add(outcome);
                PRODUCER.send(with(message(topic, body), "UNIQ_KEY", key), queue(topic, id), outcome);
            }
            Set<Placement> placements = outcomes.stream().map(Outcome::placement).collect(Collectors.toSet());
            assertEquals(1, placements.size(), placements.toString());
        }
        long stored = 0;
        for (int id = 0; id < QUEUES; id++) {
            stored += GroupFixture.endOf(queue(topic, id));
        }
        assertEquals(messages, stored);
    }

    @Test
    @PintleOnly
    void eachTopicHasItsOwnKeys() throws Exception {
        String key = unique("key");
        for (String topic : List.of(newTopic(1, WINDOW), newTopic(1, WINDOW))) {
            send(queue(topic, 0), with(message(topic, "one each"), "UNIQ_KEY", key));
            assertHoldsOnly(queue(topic, 0), "one each");
        }
    }

    @Test
    @PintleOnly
    void aResentBatchGetsTheFirstResult() throws Exception {
        String topic = newTopic(2, WINDOW);
        List<Message> batch = Stream.of("a", "b", "c").map(body -> message(topic, body)).toList();
        Placement first = Placement.of(PRODUCER.send(batch, queue(topic, 0)));
        assertEquals(first, Placement.of(PRODUCER.send(batch, queue(topic, 1))));
        assertHoldsOnly(queue(topic, 0), "a", "b", "c");
        assertEmpty(topic, 1);
    }

    @Test
    @PintleOnly
    void aBatchIsCheckedMessageByMessage() throws Exception {
        String topic = newTopic(1, WINDOW);
        MessageQueue queue = queue(topic, 0);
        Message known = message(topic, "known");
        Message fresh = message(topic, "fresh");
        String knownId = send(queue, known).getOffsetMsgId();
        SendResult batch = PRODUCER.send(List.of(fresh, known, fresh), queue);
        String freshId = send(queue, fresh).getOffsetMsgId();
        assertEquals(String.join(",", freshId, knownId, freshId), batch.getOffsetMsgId());
        assertHoldsOnly(queue, "known", "fresh");
    }

    @ParameterizedTest
    @ValueSource(strings = {"DELAY", "TIMER_DELAY_SEC"})
    @PintleOnly
    void aScheduledMessageFiresOnce(String property) throws Exception {
        String topic = newTopic(1, WINDOW);
        MessageQueue queue = queue(topic, 0);
        Message message = with(message(topic, "once"), property, 1);
        Placement first = Placement.of(send(queue, message));
        assertEquals(first, Placement.of(send(queue, message)));
        awaitMaxOffset(queue, 1);
        assertEquals(first, Placement.of(send(queue, message)), "after it fired");
        send(queue, with(message(topic, "later"), property, 1));
        assertHoldsOnly(queue, "once", "later");
    }

    @Test
    @PintleOnly
    void theWindowIsReportedAndCanBeTurnedOff() throws Exception {
        String topic = newTopic(1, WINDOW);
        assertEquals("10m", attributes(topic).get("dedup.window"));
        Message message = message(topic, "twice");
        send(queue(topic, 0), message);
        Request.createTopic(topic, 1, "-dedup.window").expect(Codes.SUCCESS);
        assertNull(attributes(topic).get("dedup.window"));
        send(queue(topic, 0), message);
        assertHoldsOnly(queue(topic, 0), "twice", "twice");
    }

    @ParameterizedTest
    @ValueSource(strings = {"soon", "-1m", "99999999999999999999m"})
    @PintleOnly
    void aBadWindowIsRefused(String window) throws Exception {
        String topic = unique("topic");
        Request.createTopic(topic, 1, "+dedup.window=" + window).expect(Codes.BAD_PARAMETER);
        assertNull(route(topic));
    }

    private static void assertEmpty(String topic, int... queueIds) throws Exception {
        for (int id : queueIds) {
            assertHoldsOnly(queue(topic, id));
        }
    }

    private static final class Outcome implements SendCallback {
        private final CompletableFuture<SendResult> result = new CompletableFuture<>();

        @Override
        public void onSuccess(SendResult sent) {
            result.complete(sent);
        }

        @Override
        public void onException(Throwable error) {
            result.completeExceptionally(error);
        }

        Placement placement() {
            return Placement.of(result.join());
        }
    }
}
