package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Delay levels and timers. */
@Execution(ExecutionMode.CONCURRENT)
class ScheduledTest extends Fixture {
    private static Message scheduled(MessageQueue queue, String property, Object value) {
        return with(message(queue.getTopic(), property), property, value);
    }

    @Test
    void everySpellingWaitsAndKeepsItsId() throws Exception {
        MessageQueue queue = newQueue();
        long start = System.currentTimeMillis();
        List<Message> messages = List.of(scheduled(queue, "DELAY", 1), scheduled(queue, "TIMER_DELAY_MS", 2000),
                scheduled(queue, "TIMER_DELAY_SEC", 2), scheduled(queue, "TIMER_DELIVER_MS", start + 2000));
        for (Message message : messages) {
            SendResult sent = send(queue, message);
            assertEquals(message.getProperty("UNIQ_KEY"), sent.getMsgId());
        }
        for (MessageExt fired : read(queue, messages.size())) {
            Message original = messages.stream().filter(it -> it.getProperty("UNIQ_KEY").equals(fired.getMsgId()))
                    .findAny().orElseThrow();
            // Apache rounds a time down to its second.
            long least = original == messages.get(0) ? 1000 : differs(1000, 2000);
            assertTrue(fired.getStoreTimestamp() - start >= least, bodies(List.of(fired)) + " came early");
            assertEquals(bodies(List.of(original)), bodies(List.of(fired)));
        }
    }

    @Test
    void timersFireInTheOrderOfTheirTimes() throws Exception {
        MessageQueue queue = newQueue();
        long start = System.currentTimeMillis();
        for (int seconds : List.of(6, 4, 5)) {
            send(queue, with(message(queue.getTopic(), seconds + " s"), "TIMER_DELIVER_MS", start + 1000L * seconds));
        }
        assertEquals(List.of("4 s", "5 s", "6 s"), bodies(read(queue, 3)));
    }

    @Test
    void aPastTimeMeansNow() throws Exception {
        MessageQueue queue = newQueue();
        send(queue, scheduled(queue, "TIMER_DELIVER_MS", 1));
        assertHoldsOnly(queue, "TIMER_DELIVER_MS");
    }

    @Test
    void aLevelOutranksATimer() throws Exception {
        MessageQueue queue = newQueue();
        send(queue, with(scheduled(queue, "DELAY", 1), "TIMER_DELAY_SEC", 3600));
        assertHoldsOnly(queue, "DELAY");
    }

    @Test
    void aTimerMayBeAYearAhead() throws Exception {
        MessageQueue queue = newQueue();
        Request.send(queue, scheduled(queue, "TIMER_DELAY_SEC", TimeUnit.DAYS.toSeconds(365)))
                .expect(differs(Codes.BAD_MESSAGE, Codes.SUCCESS));
        assertHoldsOnly(queue);
    }

    @ParameterizedTest
    @CsvSource({"TIMER_DELAY_SEC, soon", "TIMER_DELAY_MS, 1.5", "TIMER_DELIVER_MS, 99999999999999999999",
        "TIMER_DELAY_SEC, 34560000", "TIMER_DELIVER_MS, 9223372036854775807"})
    void aTimeThatCannotBeKeptIsRefused(String property, String value) throws Exception {
        MessageQueue queue = newQueue();
        assertRefused(Codes.BAD_MESSAGE, () -> PRODUCER.send(scheduled(queue, property, value), queue));
        assertHoldsOnly(queue);
    }

    /** Apache's sum wraps round to a time in the past. */
    @ParameterizedTest
    @ValueSource(strings = {"TIMER_DELAY_SEC", "TIMER_DELAY_MS"})
    void aDelayThatOverflowsIsRefused(String property) throws Exception {
        MessageQueue queue = newQueue();
        Request.send(queue, scheduled(queue, property, Long.MAX_VALUE))
                .expect(differs(Codes.SUCCESS, Codes.BAD_MESSAGE));
        assertHoldsOnly(queue, differs(new String[] {property}, new String[0]));
    }

    /** Apache ignores the times and delivers at once. */
    @ParameterizedTest
    @ValueSource(strings = {"DELAY", "TIMER_DELAY_SEC"})
    void aBatchOfScheduledMessagesIsRefused(String property) throws Exception {
        MessageQueue queue = newQueue();
        Message message = scheduled(queue, property, 3600);
        Request.batch(queue, MessageDecoder.encodeMessages(List.of(message, message)))
                .expect(differs(Codes.SUCCESS, Codes.BAD_MESSAGE));
        assertHoldsOnly(queue, differs(new String[] {property, property}, new String[0]));
    }

    @Test
    void aBatchWithADelayOfItsOwnIsRefused() throws Exception {
        MessageQueue queue = newQueue();
        Request.batch(queue, MessageDecoder.encodeMessages(List.of(message(queue.getTopic(), "batched"))))
                .with("i", MessageDecoder.messageProperties2String(Map.of("DELAY", "3"))).expect(Codes.BAD_MESSAGE);
        assertHoldsOnly(queue);
    }

    @Test
    void aMessageCancelsTheTimerThatItNames() throws Exception {
        MessageQueue queue = newQueue();
        String topic = queue.getTopic();
        long due = System.currentTimeMillis() + 5000;
        String cancelled = send(queue, with(message(topic, "cancelled"), "TIMER_DELIVER_MS", due)).getMsgId();
        send(queue, with(message(topic, "kept"), "TIMER_DELIVER_MS", due));
        send(queue, with(scheduled(queue, "TIMER_DEL_UNIQKEY", cancelled), "TIMER_DELIVER_MS", due));
        send(queue, with(message(topic, "later"), "TIMER_DELIVER_MS", due + 1000));
        assertHoldsOnly(queue, "kept", "later");
    }

    /** A delay from now cannot name the target's millisecond. */
    @Test
    void aCancellationNeedsTheTargetsOwnTime() throws Exception {
        MessageQueue queue = newQueue();
        String target = send(queue, scheduled(queue, "TIMER_DELAY_SEC", 3600)).getMsgId();
        Request.send(queue, with(scheduled(queue, "TIMER_DEL_UNIQKEY", target), "TIMER_DELAY_SEC", 3600))
                .expect(differs(Codes.SUCCESS, Codes.BAD_MESSAGE));
        assertHoldsOnly(queue);
    }
}
