package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.messaging.Message;
import org.springframework.stereotype.Component;

/** An application with one listener of each kind. The property {@code run} makes its names unique. */
@SpringBootApplication
class Application {
    static final List<String> TOPICS =
            List.of("orders", "ordered", "news", "colours", "flaky", "questions", "reminders", "payments");

    record Order(String sku, int amount) { }

    abstract static class Listener implements RocketMQPushConsumerLifecycleListener {
        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            // From the last offset, a send could slip in between the consumer's start and its first pull.
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            consumer.setPollNameServerInterval(1_000);
        }
    }

    /** Keeps the texts it is given. It cannot be generic: the starter reads the type from the method. */
    abstract static class Recorder extends Listener implements RocketMQListener<String> {
        final List<String> received = new CopyOnWriteArrayList<>();

        @Override
        public void onMessage(String text) {
            received.add(text);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${run}-orders", consumerGroup = "${run}-orders")
    static class Orders extends Listener implements RocketMQListener<Order> {
        final List<Order> received = new CopyOnWriteArrayList<>();

        @Override
        public void onMessage(Order order) {
            received.add(order);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${run}-ordered", consumerGroup = "${run}-ordered",
            consumeMode = ConsumeMode.ORDERLY)
    static class Ordered extends Recorder { }

    @Component
    @RocketMQMessageListener(topic = "${run}-news", consumerGroup = "${run}-news",
            messageModel = MessageModel.BROADCASTING, instanceName = "first")
    static class FirstReader extends Recorder { }

    @Component
    @RocketMQMessageListener(topic = "${run}-news", consumerGroup = "${run}-news",
            messageModel = MessageModel.BROADCASTING, instanceName = "second")
    static class SecondReader extends Recorder { }

    @Component
    @RocketMQMessageListener(topic = "${run}-colours", consumerGroup = "${run}-tags",
            selectorExpression = "red || green", consumeMode = ConsumeMode.ORDERLY)
    static class ByTag extends Recorder { }

    @Component
    @RocketMQMessageListener(topic = "${run}-colours", consumerGroup = "${run}-sql", selectorType = SelectorType.SQL92,
            selectorExpression = "weight > 1 AND TAGS <> 'red'", consumeMode = ConsumeMode.ORDERLY)
    static class BySql extends Recorder { }

    @Component
    @RocketMQMessageListener(topic = "${run}-flaky", consumerGroup = "${run}-flaky", delayLevelWhenNextConsume = 1,
            instanceName = "flaky")
    static class Flaky extends Listener implements RocketMQListener<MessageExt> {
        final List<MessageExt> received = new CopyOnWriteArrayList<>();

        @Override
        public void onMessage(MessageExt message) {
            received.add(message);
            if (message.getReconsumeTimes() < 2) {
                throw new IllegalStateException("failing on purpose");
            }
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${run}-questions", consumerGroup = "${run}-questions")
    static class Responder extends Listener implements RocketMQReplyListener<Order, Order> {
        @Override
        public Order onMessage(Order order) {
            return new Order(order.sku(), 2 * order.amount());
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${run}-reminders", consumerGroup = "${run}-reminders")
    static class Reminders extends Listener implements RocketMQListener<MessageExt> {
        final Map<String, Long> storedAtMillis = new ConcurrentHashMap<>();

        @Override
        public void onMessage(MessageExt message) {
            storedAtMillis.put(new String(message.getBody(), UTF_8), message.getStoreTimestamp());
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${run}-payments", consumerGroup = "${run}-payments")
    static class Payments extends Recorder { }

    /** Gives the sender's argument as its verdict, and a header's value when it is checked. */
    @RocketMQTransactionListener
    static class Ledger implements RocketMQLocalTransactionListener {
        final List<String> checked = new CopyOnWriteArrayList<>();

        @Override
        @SuppressWarnings("rawtypes") // As the starter declares it.
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object verdict) {
            return (RocketMQLocalTransactionState) verdict;
        }

        @Override
        @SuppressWarnings("rawtypes")
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            checked.add(new String((byte[]) message.getPayload(), UTF_8));
            return RocketMQLocalTransactionState.valueOf(message.getHeaders().get("whenChecked", String.class));
        }
    }
}
