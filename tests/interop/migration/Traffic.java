package pintle.migration;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Predicate;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;

/** Applications that run throughout the move, and what they have seen. */
final class Traffic {
    static final String PLAIN = "plain";
    static final String ORDERS = "orders";
    private static final int KEYS = 7;
    private static final int REFRESH_MILLIS = 500;

    final DefaultMQProducer producer = configured(new DefaultMQProducer("senders"));
    final Set<String> acknowledged = ConcurrentHashMap.newKeySet();
    final Set<String> received = ConcurrentHashMap.newKeySet();
    final Queue<String> faults = new ConcurrentLinkedQueue<>();
    volatile boolean oldOrdersArePaused;
    volatile boolean failsSome = true;

    private final Map<String, Integer> storedByPlace = new ConcurrentHashMap<>();
    private final Map<Integer, Integer> lastByKey = new ConcurrentHashMap<>();
    private final ScheduledExecutorService senders = Executors.newScheduledThreadPool(2);
    private int nextPlain;
    private int nextOrder;

    static <T extends ClientConfig> T configured(T client) {
        client.setNamesrvAddr(Operator.NAME_SERVER);
        client.setPollNameServerInterval(REFRESH_MILLIS);
        client.setHeartbeatBrokerInterval(REFRESH_MILLIS);
        client.setPersistConsumerOffsetInterval(REFRESH_MILLIS);
        System.setProperty("rocketmq.client.rebalance.waitInterval", String.valueOf(REFRESH_MILLIS));
        return client;
    }

    static Message message(String topic, String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    /** Not yet started. A body that {@code takes} refuses is retried. */
    static DefaultMQPushConsumer consumer(String group, String topic, Predicate<String> takes)
            throws MQClientException {
        DefaultMQPushConsumer consumer = configured(new DefaultMQPushConsumer(group));
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) ->
                takes.test(new String(messages.get(0).getBody(), UTF_8))
                        ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER);
        return consumer;
    }

    void start() throws MQClientException {
        Set<String> failed = ConcurrentHashMap.newKeySet();
        consumer("readers", PLAIN, body -> {
            boolean fails = failsSome && body.endsWith("00") && failed.add(body);
            if (!fails) {
                received.add(body);
            }
            return !fails;
        }).start();
        DefaultMQPushConsumer orderly = configured(new DefaultMQPushConsumer("clerks"));
        orderly.subscribe(ORDERS, "*");
        orderly.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            while (oldOrdersArePaused && context.getMessageQueue().getBrokerName().equals(Move.OLD)) {
                LockSupport.parkNanos(10_000_000);
            }
            takeOrder(new String(messages.get(0).getBody(), UTF_8));
            return ConsumeOrderlyStatus.SUCCESS;
        });
        orderly.start();
        producer.start();
        senders.scheduleWithFixedDelay(this::sendPlain, 0, 4, TimeUnit.MILLISECONDS);
        senders.scheduleWithFixedDelay(this::sendOrder, 0, 8, TimeUnit.MILLISECONDS);
    }

    void stopSending() throws InterruptedException {
        senders.shutdown();
        Operator.require(senders.awaitTermination(10, TimeUnit.SECONDS), "the senders stopped");
    }

    int stored(String topic, String broker) {
        return storedByPlace.getOrDefault(topic + " on " + broker, 0);
    }

    @Override
    public String toString() {
        return storedByPlace.toString();
    }

    private void sendPlain() {
        String body = PLAIN + nextPlain++;
        if (!send(body, () -> producer.send(message(PLAIN, body)))) {
            faults.add("the send of " + body + " failed");
        }
    }

    /** These fail during the cut-over, and each is repeated until it is stored. */
    private void sendOrder() {
        String body = String.valueOf(nextOrder);
        if (send(body, () -> producer.send(message(ORDERS, body), new SelectMessageQueueByHash(), nextOrder % KEYS))) {
            nextOrder++;
        }
    }

    private boolean send(String body, Callable<SendResult> send) {
        try {
            var queue = send.call().getMessageQueue();
            storedByPlace.merge(queue.getTopic() + " on " + queue.getBrokerName(), 1, Integer::sum);
            acknowledged.add(body);
            return true;
        } catch (Exception refused) {
            return false;
        }
    }

    /** A message may come again, but none may overtake one with the same key. */
    private void takeOrder(String body) {
        int number = Integer.parseInt(body);
        if (number > lastByKey.getOrDefault(number % KEYS, number % KEYS - KEYS) + KEYS) {
            faults.add("order " + number + " overtook order " + (number - KEYS));
        }
        lastByKey.merge(number % KEYS, number, Math::max);
        received.add(body);
    }
}
