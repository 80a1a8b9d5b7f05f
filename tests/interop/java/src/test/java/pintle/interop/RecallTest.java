package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.util.Base64;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;

/** Recall handles, which need a 5.x client. */
@Execution(ExecutionMode.CONCURRENT)
class RecallTest extends Fixture {
    private static Message timer(String topic, String body) {
        Message timer = message(topic, body);
        timer.setDelayTimeSec(5);
        return timer;
    }

    private static Request recall(String topic, String handle) {
        return new Request(Codes.RECALL).with("producerGroup", "shop").with("topic", topic)
                .with("recallHandle", handle);
    }

    @Test
    void aHandleCancelsItsTimerUntilThatIsDue() throws Exception {
        MessageQueue queue = newQueue();
        String topic = queue.getTopic();
        SendResult recalled = PRODUCER.send(timer(topic, "recalled"));
        assertEquals(recalled.getMsgId(), PRODUCER.recallMessage(topic, recalled.getRecallHandle()));
        PRODUCER.send(timer(topic, "kept"));
        assertHoldsOnly(queue, "kept");
        await("the handle to be overdue",
                () -> recall(topic, recalled.getRecallHandle()).call(BROKER).getCode() == Codes.ILLEGAL_OPERATION);
    }

    @Test
    void aForeignOrMalformedHandleCancelsNothing() throws Exception {
        MessageQueue queue = newQueue();
        String topic = queue.getTopic();
        String otherTopic = newTopic(1);
        String handle = PRODUCER.send(timer(topic, "kept")).getRecallHandle();
        String text = new String(Base64.getUrlDecoder().decode(handle), UTF_8);
        recall(otherTopic, handle).expect(Codes.ILLEGAL_OPERATION);
        for (String bad : List.of(text.replace(BROKER_NAME, "elsewhere"), text.replace("v1 ", "v9 "), "v1 " + topic)) {
            recall(topic, Base64.getUrlEncoder().encodeToString(bad.getBytes(UTF_8))).expect(Codes.ILLEGAL_OPERATION);
        }
        recall(topic, "not Base64!").expect(Codes.ILLEGAL_OPERATION);
        assertHoldsOnly(queue, "kept");
    }

    @Test
    void aDelayLevelGetsNoHandle() throws Exception {
        assertNull(PRODUCER.send(with(message(newTopic(1), "level"), "DELAY", 1)).getRecallHandle());
    }

    @Test
    @PintleOnly
    void aResentTimerHasTheFirstHandle() throws Exception {
        String topic = newTopic(2, "+dedup.window=10m");
        Message resent = timer(topic, "recalled");
        String handle = send(queue(topic, 0), resent).getRecallHandle();
        assertNotNull(handle);
        // A second timer would be due later, and so have another handle.
        Thread.sleep(5);
        assertEquals(handle, send(queue(topic, 1), resent).getRecallHandle());
        PRODUCER.recallMessage(topic, handle);
        for (int id = 0; id < 2; id++) {
            send(queue(topic, id), timer(topic, "kept"));
        }
        assertHoldsOnly(queue(topic, 0), "kept");
        assertHoldsOnly(queue(topic, 1), "kept");
    }
}
