package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apache.rocketmq.v2.Code;
import java.io.Closeable;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.function.Executable;

/** What every scenario starts from. A name from {@link #create} is both a topic and a consumer group. */
abstract class Fixture {
    static final ClientServiceProvider CLIENTS = ClientServiceProvider.loadService();
    static final String ENDPOINT = System.getenv("INTEROP_GRPC");
    static final Duration PATIENCE = Duration.ofSeconds(60);
    static final Duration SECOND = Duration.ofSeconds(1);
    /** A lease that outlasts any scenario. */
    static final Duration LONG_LEASE = Duration.ofMinutes(10);
    /** Apache allows nothing shorter than these. */
    static final Duration SHORT_LEASE = Duration.ofSeconds(differs(10, 2));
    static final Duration POLL = Duration.ofSeconds(differs(5, 1));

    /** The client's default timeout of 3 s is too short for a machine that runs every scenario at once. */
    ClientConfigurationBuilder settings = ClientConfiguration.newBuilder().setEndpoints(ENDPOINT)
            .setCredentialProvider(new StaticSessionCredentialsProvider("apps", "their secret"))
            .setRequestTimeout(Duration.ofSeconds(20));

    private final List<Closeable> clients = new CopyOnWriteArrayList<>();
    private Producer sender;

    /** A push consumer takes a whole long poll to close, so nothing waits for it. */
    @AfterEach
    final void closeClients() {
        for (Closeable client : clients) {
            Thread closer = new Thread(new FutureTask<>(() -> {
                client.close();
                return client;
            }));
            closer.setDaemon(true);
            closer.start();
        }
    }

    final <T extends Closeable> T closedAfterwards(T client) {
        clients.add(client);
        return client;
    }

    /** Marks a place where pintle differs from Apache RocketMQ on purpose. */
    static <T> T differs(T apache, T pintle) {
        return "apache".equals(System.getenv("INTEROP_BROKER")) ? apache : pintle;
    }

    /** Runs a command that must succeed, and returns what it printed. */
    static String run(String... command) throws Exception {
        Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes(), UTF_8).strip();
        assertEquals(0, process.waitFor(), output);
        return output;
    }

    /** Takes the options of {@code stage create}. */
    static String create(String options) throws Exception {
        return run(("stage create " + options).split(" "));
    }

    static MessageBuilder message(String topic, String body) {
        return CLIENTS.newMessageBuilder().setTopic(topic).setBody(body.getBytes(UTF_8));
    }

    final Producer producer() throws ClientException {
        if (sender == null) {
            // A retry would hide the failure that caused it.
            sender = closedAfterwards(CLIENTS.newProducerBuilder().setClientConfiguration(settings.build())
                    .setMaxAttempts(1).build());
        }
        return sender;
    }

    final SendReceipt send(MessageBuilder message) throws ClientException {
        return producer().send(message.build());
    }

    final void sendEach(String topic, List<String> bodies) throws ClientException {
        for (String body : bodies) {
            send(message(topic, body));
        }
    }

    final SimpleConsumer simple(String name) throws ClientException {
        return simple(name, name, FilterExpression.SUB_ALL, POLL);
    }

    final SimpleConsumer simple(String group, String topic, FilterExpression filter, Duration poll)
            throws ClientException {
        return closedAfterwards(CLIENTS.newSimpleConsumerBuilder().setClientConfiguration(settings.build())
                .setConsumerGroup(group).setSubscriptionExpressions(new HashMap<>(Map.of(topic, filter)))
                .setAwaitDuration(poll).build());
    }

    final PushConsumer push(String name, MessageListener listener) throws ClientException {
        return push(name, FilterExpression.SUB_ALL, listener);
    }

    final PushConsumer push(String name, FilterExpression filter, MessageListener listener) throws ClientException {
        return closedAfterwards(CLIENTS.newPushConsumerBuilder().setClientConfiguration(settings.build())
                .setConsumerGroup(name).setSubscriptionExpressions(new HashMap<>(Map.of(name, filter)))
                .setMessageListener(listener).build());
    }

    /** Receives until it has {@code count} messages, and acknowledges none. */
    static List<MessageView> receive(SimpleConsumer consumer, int count, Duration lease) throws Exception {
        List<MessageView> received = new ArrayList<>();
        await(() -> count + " messages, with " + received, () -> {
            received.addAll(consumer.receive(32, lease));
            return received.size() >= count;
        });
        assertEquals(count, received.size(), received::toString);
        return received;
    }

    static MessageView receiveOne(SimpleConsumer consumer) throws Exception {
        return receive(consumer, 1, LONG_LEASE).get(0);
    }

    final MessageView deadLetter(String group) throws Exception {
        return receiveOne(simple(create(""), run("stage", "dead-letters", group), FilterExpression.SUB_ALL, POLL));
    }

    static void assertNothingArrives(SimpleConsumer consumer) throws ClientException {
        assertEquals(List.of(), bodies(consumer.receive(32, LONG_LEASE)));
    }

    static void assertBodiesInAnyOrder(List<String> expected, List<MessageView> messages) {
        assertEquals(expected.stream().sorted().toList(), bodies(messages).stream().sorted().toList());
    }

    /** The client puts the status only in the text of its exceptions. */
    static void assertRefused(Code code, Executable call) {
        Throwable refusal = assertThrows(Exception.class, call);
        while (!(refusal instanceof ClientException) && refusal.getCause() != null) {
            refusal = refusal.getCause();
        }
        assertTrue(refusal.toString().contains("response-code=" + code.getNumber()), code + " but " + refusal);
    }

    static String body(MessageView message) {
        return UTF_8.decode(message.getBody()).toString();
    }

    static List<String> bodies(List<MessageView> messages) {
        return messages.stream().map(Fixture::body).toList();
    }

    static List<String> numbered(String prefix, int count) {
        return IntStream.range(0, count).mapToObj(i -> prefix + i).toList();
    }

    static void await(Supplier<String> what, Callable<Boolean> condition) throws Exception {
        long start = System.nanoTime();
        while (!condition.call()) {
            assertTrue(since(start).compareTo(PATIENCE) < 0, () -> "gave up waiting for " + what.get());
            Thread.sleep(50);
        }
    }

    static Duration since(long nanos) {
        return Duration.ofNanos(System.nanoTime() - nanos);
    }

    /** Allows for clocks that count whole milliseconds. */
    static void assertAtLeast(Duration least, Duration actual) {
        assertTrue(actual.plusMillis(5).compareTo(least) >= 0, actual + " is less than " + least);
    }
}
