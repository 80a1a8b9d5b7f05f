package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Bad requests get RocketMQ's code and store nothing. */
@SuppressWarnings("deprecation")
class BadInputTest extends Fixture {
    /** Apache trips over some bad messages and reports its exception, with a code that producers retry. */
    private static final int MALFORMED = differs(Codes.SYSTEM_ERROR, Codes.BAD_MESSAGE);

    private MessageQueue queue;
    private String topic;

    @BeforeEach
    void createQueue() throws Exception {
        queue = newQueue();
        topic = queue.getTopic();
    }

    @AfterEach
    void nothingWasStored() throws Exception {
        assertEquals(0, send(queue, null, "good").getQueueOffset());
        assertEquals(List.of("good"), bodies(read(queue, 1)));
    }

    @Test
    void aBodyOverTheLimit() throws Exception {
        DefaultMQProducer producer = producer(settings -> {
            settings.setMaxMessageSize(2 * Codes.MAX_BODY);
            settings.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        });
        assertRefused(Codes.BAD_MESSAGE, () -> producer.send(new Message(topic, new byte[Codes.MAX_BODY + 1]), queue));
    }

    @Test
    void anEmptyBody() throws Exception {
        Request.send(topic, 0, new byte[0]).expect(MALFORMED);
    }

    /** The limit is in bytes: the second value has only 11,000 characters. */
    @ParameterizedTest
    @CsvSource({"v, 32768", "值, 11000", "v, 70000"})
    void oversizedProperties(String character, int count) {
        Message message = message(topic, "body");
        message.putUserProperty("large", character.repeat(count));
        assertRefused(Codes.BAD_MESSAGE, () -> PRODUCER.send(message, queue));
    }

    @Test
    void anEmptyBatch() throws Exception {
        Request.batch(queue, new byte[0]).expect(MALFORMED);
    }

    @Test
    void aBatchOverTheLimit() throws Exception {
        Message large = new Message(topic, new byte[Codes.MAX_BODY / 2]);
        Request.batch(queue, MessageDecoder.encodeMessages(List.of(large, large))).expect(MALFORMED);
    }

    @Test
    void aBatchCutAnywhereInItsSecondMessage() throws Exception {
        Message message = new Message(topic, "tag", "body".getBytes(UTF_8));
        byte[] whole = MessageDecoder.encodeMessages(List.of(message, message));
        for (int length = whole.length / 2 + 1; length < whole.length; length++) {
            Request.batch(queue, Arrays.copyOf(whole, length)).expect(MALFORMED);
        }
    }

    static Stream<String> badTopicNames() {
        return Stream.of("with space", "with.dot", "with/slash", "主题", "x".repeat(128));
    }

    @ParameterizedTest
    @MethodSource("badTopicNames")
    void aBadTopicName(String name) throws Exception {
        Request.send(name, 0, new byte[1]).expect(Codes.BAD_PARAMETER);
        Request.createTopic(name).expect(Codes.BAD_PARAMETER);
        assertNull(route(name));
    }

    @ParameterizedTest
    @ValueSource(strings = {"TBW102", "SCHEDULE_TOPIC_XXXX", "rmq_sys_anything"})
    void creatingASystemTopic(String name) throws Exception {
        Route before = route(name);
        Request.createTopic(name).expect(Codes.BAD_PARAMETER);
        assertEquals(before, route(name));
    }

    @ParameterizedTest
    @ValueSource(strings = {"SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC"})
    void sendingToAProtectedTopic(String name) throws Exception {
        Request.send(name, 0, new byte[1]).expect(Codes.NO_PERMISSION);
    }

    @ParameterizedTest
    @ValueSource(ints = {1, 65_536, Integer.MAX_VALUE})
    void sendingToAQueueThatIsNotThere(int id) {
        assertRefused(Codes.BAD_PARAMETER, () -> PRODUCER.send(message(topic, "body"), queue(topic, id)));
    }

    @ParameterizedTest
    @ValueSource(ints = {-1, 1, 65_536})
    void pullingFromAQueueThatIsNotThere(int id) {
        assertRefused(Codes.BAD_PARAMETER, () -> CONSUMER.pull(queue(topic, id), "*", 0, 32));
    }

    @Test
    void aTagExpressionWithoutTags() throws Exception {
        Request.pull(topic, 0, 0).with("subscription", "||").expect(Codes.BAD_SUBSCRIPTION);
    }
}
