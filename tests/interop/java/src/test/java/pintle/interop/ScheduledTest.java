package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

/** Delay levels and timers. Properties are set by name, as only newer clients have setters for them. */
class ScheduledTest extends Fixture {
    private static Message scheduled(MessageQueue queue, String property, Object value) {
        Message message = message(queue.getTopic(), property);
        MessageAccessor.putProperty(message, property, value.toString());
        return message;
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
    void aTimeThatCannotBeKeptIsRefused() throws Exception {
        MessageQueue queue = newQueue();
        for (Object value : List.of("soon", 400L * 24 * 3600)) {
            assertRefused(Codes.BAD_MESSAGE, () -> PRODUCER.send(scheduled(queue, "TIMER_DELAY_SEC", value), queue));
        }
        awaitMaxOffset(queue, 0);
    }
}
