package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A topic's read and write bits. */
@SuppressWarnings("deprecation")
class PermissionsTest extends Fixture {
    @ParameterizedTest
    @ValueSource(ints = {6, 4})
    void aReadableTopicServesPulls(int perm) throws Exception {
        assertEquals(List.of("stored"), bodies(read(queueWith(perm), 1)));
    }

    @ParameterizedTest
    @ValueSource(ints = {2, 0})
    void anUnreadableTopicRefusesPulls(int perm) throws Exception {
        MessageQueue queue = queueWith(perm);
        assertRefused(Codes.NO_PERMISSION, () -> CONSUMER.pull(queue, "*", 0, 32));
    }

    @ParameterizedTest
    @ValueSource(ints = {6, 2})
    void aWritableTopicTakesSends(int perm) throws Exception {
        MessageQueue queue = queueWith(perm);
        assertEquals(1, PRODUCER.send(message(queue.getTopic(), "more")).getQueueOffset());
    }

    @ParameterizedTest
    @ValueSource(ints = {4, 0})
    void anUnwritableTopicRefusesSends(int perm) throws Exception {
        MessageQueue queue = queueWith(perm);
        String topic = queue.getTopic();
        assertThrows(MQClientException.class, () -> PRODUCER.send(message(topic, "routed")));

        // Apache leaves this check to the client, so a producer with a stale route gets through.
        Request.send(topic, 0, "direct".getBytes(UTF_8)).expect(differs(Codes.SUCCESS, Codes.NO_PERMISSION));

        putTopic(topic, 1, 1, Codes.READ | Codes.WRITE);
        send(queue, null, "reopened");
        List<String> expected = differs(List.of("stored", "direct", "reopened"), List.of("stored", "reopened"));
        assertEquals(expected, bodies(read(queue, expected.size())));
    }

    private static MessageQueue queueWith(int perm) throws Exception {
        MessageQueue queue = newQueue("stored");
        putTopic(queue.getTopic(), 1, 1, perm);
        return queue;
    }
}
