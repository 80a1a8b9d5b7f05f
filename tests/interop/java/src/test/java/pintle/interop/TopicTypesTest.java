package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The topic attribute {@code message.type}, which is reported but not enforced. */
class TopicTypesTest extends Fixture {
    @ParameterizedTest
    @ValueSource(strings = {"NORMAL", "FIFO", "DELAY", "TRANSACTION", "PRIORITY"})
    void aTopicOfAnyTypeTakesAnyMessage(String type) throws Exception {
        String topic = newTopic(1, "+message.type=" + type);
        assertEquals(type, attributes(topic).get("message.type"));
        MessageQueue queue = queue(topic, 0);
        send(queue, null, "plain");
        send(queue, with(message(topic, "ordered"), "__SHARDINGKEY", "key"));
        assertHoldsOnly(queue, "plain", "ordered");
    }

    @Test
    void aTopicMayBeMixed() throws Exception {
        Request.createTopic(unique("topic"), 1, "+message.type=MIXED")
                .expect(differs(Codes.BAD_PARAMETER, Codes.SUCCESS));
    }

    @Test
    void anUnknownTypeIsRefused() throws Exception {
        String topic = unique("topic");
        Request.createTopic(topic, 1, "+message.type=URGENT").expect(differs(Codes.SYSTEM_ERROR, Codes.BAD_PARAMETER));
        assertNull(route(topic));
    }
}
