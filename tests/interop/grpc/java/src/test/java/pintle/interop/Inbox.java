package pintle.interop;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.message.MessageView;

/** A listener that remembers each delivery. */
final class Inbox implements MessageListener {
    /** The attempt is copied, because a retry in the client changes it in the message. */
    record Delivery(MessageView message, int attempt, long nanos) { }

    private final List<Delivery> deliveries = new CopyOnWriteArrayList<>();
    private final Predicate<MessageView> succeeds;

    Inbox() {
        this(message -> true);
    }

    Inbox(Predicate<MessageView> succeeds) {
        this.succeeds = succeeds;
    }

    @Override
    public ConsumeResult consume(MessageView message) {
        deliveries.add(new Delivery(message, message.getDeliveryAttempt(), System.nanoTime()));
        return succeeds.test(message) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    }

    List<MessageView> messages() {
        return deliveries.stream().map(Delivery::message).toList();
    }

    List<String> bodies() {
        return Fixture.bodies(messages());
    }

    List<Integer> attempts() {
        return deliveries.stream().map(Delivery::attempt).toList();
    }

    Duration pauseAfter(int delivery) {
        return Duration.ofNanos(deliveries.get(delivery + 1).nanos() - deliveries.get(delivery).nanos());
    }

    Inbox await(int count) throws Exception {
        Fixture.await(() -> count + " deliveries, with " + bodies(), () -> deliveries.size() >= count);
        return this;
    }
}
