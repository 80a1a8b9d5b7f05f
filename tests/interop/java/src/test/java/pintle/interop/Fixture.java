package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.function.Executable;

/**
 * What every scenario starts from: a producer and a pull consumer that share one connection to the
 * broker, and names that no other scenario or run uses. Route and cluster types are held in {@code var},
 * because their packages differ between client versions.
 */
@SuppressWarnings("deprecation") // DefaultMQPullConsumer is the only consumer that shows each pull's result.
abstract class Fixture {
    static final String NAME_SERVER = System.getProperty("interop.nameServer");
    static final long TIMEOUT_MILLIS = 10_000;

    private static final boolean APACHE = "apache".equals(System.getProperty("interop.broker"));
    private static final String RUN = UUID.randomUUID().toString().substring(0, 8);
    private static final AtomicInteger NAMES = new AtomicInteger();

    static final DefaultMQProducer PRODUCER;
    static final DefaultMQPullConsumer CONSUMER;
    static final MQClientInstance CLIENT;
    static final MQClientAPIImpl API;
    static final String BROKER_NAME;
    static final String BROKER;

    private final List<Runnable> cleanups = new ArrayList<>();

    static {
        try {
            PRODUCER = startProducer(producer -> { });
            // By default a pull consumer marks its requests as a stream, and that gives it its own connection.
            CONSUMER = startConsumer(consumer -> consumer.setEnableStreamRequestType(false));
            CLIENT = PRODUCER.getDefaultMQProducerImpl().getmQClientFactory();
            API = CLIENT.getMQClientAPIImpl();
            await("a broker", () -> !API.getBrokerClusterInfo(TIMEOUT_MILLIS).getBrokerAddrTable().isEmpty());
            var broker = API.getBrokerClusterInfo(TIMEOUT_MILLIS).getBrokerAddrTable().values().iterator().next();
            BROKER_NAME = broker.getBrokerName();
            BROKER = broker.getBrokerAddrs().get(0L);
        } catch (Exception e) {
            throw new IllegalStateException("no cluster at " + NAME_SERVER, e);
        }
    }

    @AfterEach
    final void stopClients() {
        cleanups.forEach(Runnable::run);
    }

    /** Marks a place where pintle differs from Apache RocketMQ on purpose. */
    static <T> T differs(T apache, T pintle) {
        return APACHE ? apache : pintle;
    }

    static String unique(String prefix) {
        return prefix + "-" + RUN + "-" + NAMES.incrementAndGet();
    }

    final void afterwards(Runnable cleanup) {
        cleanups.add(cleanup);
    }

    /** A producer with its own settings, stopped after the scenario. */
    final DefaultMQProducer producer(Consumer<DefaultMQProducer> settings) throws MQClientException {
        DefaultMQProducer producer = startProducer(settings);
        cleanups.add(producer::shutdown);
        return producer;
    }

    /** A pull consumer with its own settings, stopped after the scenario. */
    final DefaultMQPullConsumer consumer(Consumer<DefaultMQPullConsumer> settings) throws MQClientException {
        DefaultMQPullConsumer consumer = startConsumer(settings);
        cleanups.add(consumer::shutdown);
        return consumer;
    }

    private static DefaultMQProducer startProducer(Consumer<DefaultMQProducer> settings) throws MQClientException {
        DefaultMQProducer producer = new DefaultMQProducer(unique("producers"));
        producer.setNamesrvAddr(NAME_SERVER);
        producer.setInstanceName(RUN);
        producer.setMqClientApiTimeout((int) TIMEOUT_MILLIS);
        producer.setSendMsgTimeout((int) TIMEOUT_MILLIS);
        // A retry would hide the failure that caused it.
        producer.setRetryTimesWhenSendFailed(0);
        producer.setRetryTimesWhenSendAsyncFailed(0);
        settings.accept(producer);
        producer.start();
        return producer;
    }

    private static DefaultMQPullConsumer startConsumer(Consumer<DefaultMQPullConsumer> settings)
            throws MQClientException {
        DefaultMQPullConsumer consumer = new DefaultMQPullConsumer(unique("consumers"));
        consumer.setNamesrvAddr(NAME_SERVER);
        consumer.setInstanceName(RUN);
        settings.accept(consumer);
        consumer.start();
        return consumer;
    }

    static String newTopic(int queues) throws Exception {
        String topic = unique("topic");
        putTopic(topic, queues, queues, Codes.READ | Codes.WRITE);
        return topic;
    }

    /** The only queue of a new topic, holding one untagged message per body. */
    static MessageQueue newQueue(String... bodies) throws Exception {
        MessageQueue queue = queue(newTopic(1), 0);
        for (String body : bodies) {
            send(queue, null, body);
        }
        awaitMaxOffset(queue, bodies.length);
        return queue;
    }

    /** Creates or updates a topic, and returns once the client has its new route. */
    static void putTopic(String topic, int readQueues, int writeQueues, int perm) throws Exception {
        API.createTopic(BROKER, "TBW102", new TopicConfig(topic, readQueues, writeQueues, perm), TIMEOUT_MILLIS);
        Route wanted = new Route(readQueues, writeQueues, perm);
        await(topic + " to have " + wanted, () -> wanted.equals(route(topic)));
        CLIENT.updateTopicRouteInfoFromNameServer(topic);
    }

    /** A new topic with attributes, which are written as in {@code mqadmin updateTopic -a}. */
    static String newTopic(int queues, String attributes) throws Exception {
        String topic = unique("topic");
        Request.createTopic(topic, queues, attributes).expect(Codes.SUCCESS);
        await(topic + " to have a route", () -> route(topic) != null);
        return topic;
    }

    static Map<?, ?> attributes(String topic) throws Exception {
        RemotingCommand reply = new Request(Codes.GET_TOPIC).with("topic", topic).expect(Codes.SUCCESS);
        return (Map<?, ?>) GroupFixture.json(reply).get("attributes");
    }

    record Route(int readQueues, int writeQueues, int perm) { }

    /** What the name server says of a topic, or null if it knows none by that name. */
    static Route route(String topic) throws Exception {
        try {
            var queues = API.getTopicRouteInfoFromNameServer(topic, TIMEOUT_MILLIS).getQueueDatas().get(0);
            return new Route(queues.getReadQueueNums(), queues.getWriteQueueNums(), queues.getPerm());
        } catch (MQClientException e) {
            if (e.getResponseCode() == Codes.NO_TOPIC) {
                return null;
            }
            throw e;
        }
    }

    static MessageQueue queue(String topic, int id) {
        return new MessageQueue(topic, BROKER_NAME, id);
    }

    static Message message(String topic, String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    /** Sets a property by name, as the client keeps some to itself and only newer ones have setters for others. */
    static Message with(Message message, String property, Object value) {
        MessageAccessor.putProperty(message, property, value.toString());
        return message;
    }

    static SendResult send(MessageQueue queue, String tag, String body) throws Exception {
        return send(queue, new Message(queue.getTopic(), tag, body.getBytes(UTF_8)));
    }

    static SendResult send(MessageQueue queue, Message message) throws Exception {
        SendResult result = PRODUCER.send(message, queue);
        assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    /** Reads a queue that must hold exactly {@code count} messages, at offsets from 0 without a gap. */
    static List<MessageExt> read(MessageQueue queue, int count) throws Exception {
        awaitMaxOffset(queue, count);
        List<MessageExt> messages = new ArrayList<>();
        while (messages.size() < count) {
            PullResult result = CONSUMER.pull(queue, "*", messages.size(), 32);
            assertEquals(PullStatus.FOUND, result.getPullStatus());
            assertFalse(result.getMsgFoundList().isEmpty(), "the client could not decode the reply");
            messages.addAll(result.getMsgFoundList());
            assertEquals(messages.size(), result.getNextBeginOffset());
        }
        assertEquals(LongStream.range(0, count).boxed().toList(),
                messages.stream().map(MessageExt::getQueueOffset).toList());
        return messages;
    }

    /** Requires exactly these bodies. A last message flushes out any that Apache has stored but not indexed. */
    static void assertHoldsOnly(MessageQueue queue, String... bodies) throws Exception {
        awaitMaxOffset(queue, bodies.length);
        assertEquals(bodies.length, send(queue, null, "the end").getQueueOffset(), "messages in " + queue);
        assertEquals(List.of(bodies), bodies(read(queue, bodies.length + 1)).subList(0, bodies.length));
    }

    /** What the broker lets through an SQL92 filter, from the start of a queue to its end. */
    static List<MessageExt> select(MessageQueue queue, String expression) throws Exception {
        List<MessageExt> selected = new ArrayList<>();
        long end = CONSUMER.maxOffset(queue);
        for (long offset = 0; offset < end;) {
            RemotingCommand reply = Request.sqlPull(queue, offset, expression).call(BROKER);
            if (reply.getCode() != Codes.NO_MATCH) {
                assertEquals(Codes.SUCCESS, reply.getCode(), reply.getRemark());
                selected.addAll(records(reply));
            }
            long next = Long.parseLong(reply.getExtFields().get("nextBeginOffset"));
            assertTrue(next > offset, "the pull did not advance");
            offset = next;
        }
        return selected;
    }

    static List<MessageExt> byKey(String topic, String key) throws Exception {
        return byKey(topic, key, 32, 0, Long.MAX_VALUE);
    }

    static List<MessageExt> byKey(String topic, String key, int limit, long from, long to) throws Exception {
        try {
            return PRODUCER.queryMessage(topic, key, limit, from, to).getMessageList();
        } catch (MQClientException e) {
            if (e.getResponseCode() == Codes.NO_MESSAGE) {
                return List.of();
            }
            throw e;
        }
    }

    static List<MessageExt> records(RemotingCommand reply) {
        return MessageDecoder.decodes(ByteBuffer.wrap(reply.getBody()));
    }

    static List<String> bodies(List<? extends Message> messages) {
        return messages.stream().map(message -> new String(message.getBody(), UTF_8)).toList();
    }

    static List<String> numbered(int count) {
        return IntStream.range(0, count).mapToObj(i -> "message " + i).toList();
    }

    static void assertPull(PullResult result, PullStatus status, long next, long min, long max) {
        assertEquals(List.of(status, next, min, max),
                List.of(result.getPullStatus(), result.getNextBeginOffset(), result.getMinOffset(),
                        result.getMaxOffset()),
                "status and next, min and max offsets");
    }

    static void assertRefused(int code, Executable request) {
        MQBrokerException refusal = assertThrows(MQBrokerException.class, request);
        assertEquals(code, refusal.getResponseCode(), refusal.getErrorMessage());
    }

    /** Apache acknowledges a message before it indexes it, so a read may lag behind a send. */
    static void awaitMaxOffset(MessageQueue queue, long offset) throws Exception {
        await(queue + " to reach offset " + offset, () -> CONSUMER.maxOffset(queue) >= offset);
        assertEquals(offset, CONSUMER.maxOffset(queue));
    }

    static void await(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(TIMEOUT_MILLIS);
        while (!condition.call()) {
            assertTrue(System.nanoTime() - deadline < 0, "gave up waiting for " + what);
            Thread.sleep(10);
        }
    }
}
