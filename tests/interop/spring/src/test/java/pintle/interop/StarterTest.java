package pintle.interop;

import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.COMMIT;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.ROLLBACK;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.UNKNOWN;
import static org.awaitility.Awaitility.await;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.test.context.DynamicPropertyRegistry;
import org.springframework.test.context.DynamicPropertySource;

/** The template and annotated listeners of the Spring Boot starter. */
@SpringBootTest(properties = {"rocketmq.producer.group=${run}", "rocketmq.producer.send-message-timeout=10000"})
class StarterTest {
    private static final String RUN = "spring-" + UUID.randomUUID().toString().substring(0, 8);
    private static final Duration PATIENCE = Duration.ofSeconds(100);
    private static final boolean APACHE = "apache".equals(System.getProperty("interop.broker"));

    @Autowired
    private RocketMQTemplate template;

    /** Runs before the listeners start, so that they find their topics. */
    @DynamicPropertySource
    @SuppressWarnings("deprecation") // The starter brings no other way to create a topic.
    static void createTopics(DynamicPropertyRegistry properties) throws Exception {
        properties.add("run", () -> RUN);
        DefaultMQProducer admin = new DefaultMQProducer(RUN);
        admin.setNamesrvAddr(System.getProperty("rocketmq.name-server"));
        admin.start();
        try {
            for (String name : Application.TOPICS) {
                admin.createTopic("TBW102", topic(name), 4, Map.of());
                await().atMost(PATIENCE).ignoreException(MQClientException.class)
                        .until(() -> admin.fetchPublishMessageQueues(topic(name)).size() == 4);
            }
        } finally {
            admin.shutdown();
        }
    }

    @Test
    void objectsReachAConcurrentListener(@Autowired Application.Orders listener) {
        List<Application.Order> orders = IntStream.range(0, 10).mapToObj(i -> new Application.Order("货", i)).toList();
        for (Application.Order order : orders) {
            assertEquals(SendStatus.SEND_OK, template.syncSend(topic("orders"), order).getSendStatus());
        }
        eventually(orders,
                () -> listener.received.stream().sorted(Comparator.comparing(Application.Order::amount)).toList());
    }

    @Test
    void anOrderlyListenerGetsEachKeyInOrder(@Autowired Application.Ordered listener) {
        List<String> sent = IntStream.range(0, 60).mapToObj(i -> i % 3 + ":" + i).toList();
        sent.forEach(body -> template.syncSendOrderly(topic("ordered"), body, key(body)));
        eventually(byKey(sent), () -> byKey(listener.received));
    }

    @Test
    void eachBroadcastListenerGetsEverything(@Autowired Application.FirstReader first,
            @Autowired Application.SecondReader second) {
        List<String> news = List.of("a", "b", "c", "d");
        news.forEach(body -> template.convertAndSend(topic("news"), body));
        eventually(news, () -> first.received.stream().sorted().toList());
        eventually(news, () -> second.received.stream().sorted().toList());
    }

    /** One queue, read in order and ending in a message that both want, shows that nothing else is to come. */
    @Test
    void selectorsFilterByTagAndBySql(@Autowired Application.ByTag byTag, @Autowired Application.BySql bySql) {
        List<String> colours = List.of("blue", "red", "red", "blue", "green");
        for (int weight = 0; weight < colours.size(); weight++) {
            String colour = colours.get(weight);
            template.syncSendOrderly(topic("colours") + ":" + colour,
                    MessageBuilder.withPayload(colour + weight).setHeader("weight", weight).build(), "one queue");
        }
        eventually(List.of("red1", "red2", "green4"), () -> byTag.received);
        eventually(List.of("blue3", "green4"), () -> bySql.received);
    }

    @Test
    void anExceptionBringsTheMessageBack(@Autowired Application.Flaky listener) {
        String id = template.syncSend(topic("flaky"), "again").getMsgId();
        eventually(Stream.of(0, 1, 2).map(count -> List.of(topic("flaky"), id, count)).toList(),
                () -> listener.received.stream()
                        .map(message -> List.of(message.getTopic(), message.getMsgId(), message.getReconsumeTimes()))
                        .toList());
    }

    /** With a callback: the blocking form of this starter's client, 5.3.2, gives up once the request is stored. */
    @Test
    void sendAndReceiveGetsTheListenersAnswer() throws Exception {
        CompletableFuture<Application.Order> answer = new CompletableFuture<>();
        template.sendAndReceive(topic("questions"), new Application.Order("a", 21),
                new RocketMQLocalRequestCallback<Application.Order>() {
                    @Override
                    public void onSuccess(Application.Order reply) {
                        answer.complete(reply);
                    }

                    @Override
                    public void onException(Throwable error) {
                        answer.completeExceptionally(error);
                    }
                }, PATIENCE.toMillis());
        assertEquals(new Application.Order("a", 42), answer.get(PATIENCE.toSeconds(), TimeUnit.SECONDS));
    }

    @Test
    void delayLevelsAndTimersWait(@Autowired Application.Reminders listener) {
        String topic = topic("reminders");
        long start = System.currentTimeMillis();
        template.syncSend(topic, MessageBuilder.withPayload("level").build(), PATIENCE.toMillis(), 1);
        template.syncSendDelayTimeSeconds(topic, "seconds", 2);
        template.syncSendDelayTimeMills(topic, "milliseconds", 2_000);
        template.syncSendDeliverTimeMills(topic, "instant", start + 2_000);
        eventually(Set.of("level", "seconds", "milliseconds", "instant"), listener.storedAtMillis::keySet);
        // Apache rounds a timer down to its second.
        listener.storedAtMillis.forEach((body, storedAt) ->
                assertTrue(storedAt - start >= (APACHE || body.equals("level") ? 1_000 : 2_000), body + " came early"));
    }

    @Test
    void onlyCommittedTransactionsReachTheListener(@Autowired Application.Payments listener,
            @Autowired Application.Ledger ledger) {
        transact("rolled back", ROLLBACK, COMMIT);
        transact("committed", COMMIT, COMMIT);
        transact("rolled back late", UNKNOWN, ROLLBACK);
        transact("committed late", UNKNOWN, COMMIT);
        eventually(List.of("committed late", "rolled back late"), () -> ledger.checked.stream().sorted().toList());
        eventually(List.of("committed", "committed late"), () -> listener.received.stream().sorted().toList());
    }

    private void transact(String body, RocketMQLocalTransactionState atOnce,
            RocketMQLocalTransactionState whenChecked) {
        var message = MessageBuilder.withPayload(body).setHeader("whenChecked", whenChecked.name())
                .setHeader("CHECK_IMMUNITY_TIME_IN_SECONDS", 3).build();
        assertEquals(SendStatus.SEND_OK,
                template.sendMessageInTransaction(topic("payments"), message, atOnce).getSendStatus());
    }

    private static String topic(String name) {
        return RUN + "-" + name;
    }

    private static String key(String body) {
        return body.substring(0, body.indexOf(':'));
    }

    private static Map<String, List<String>> byKey(List<String> bodies) {
        return bodies.stream().collect(Collectors.groupingBy(StarterTest::key));
    }

    private static void eventually(Object expected, Supplier<?> actual) {
        await().atMost(PATIENCE).untilAsserted(() -> assertEquals(expected, actual.get()));
    }
}
