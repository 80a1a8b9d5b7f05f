package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import apache.rocketmq.v2.Code;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.junit.jupiter.api.Test;

/** Long polls, leases and acknowledgements. */
class SimpleConsumerTest extends Fixture {
    @Test
    void aWaitingPollIsAnsweredWhenAMessageArrives() throws Exception {
        String topic = create("");
        SimpleConsumer consumer = simple(topic, topic, FilterExpression.SUB_ALL, Duration.ofSeconds(20));
        send(message(topic, "first"));
        receiveOne(consumer);
        CompletableFuture<List<MessageView>> poll = consumer.receiveAsync(32, LONG_LEASE);
        assertThrows(TimeoutException.class, () -> poll.get(1, TimeUnit.SECONDS));
        send(message(topic, "second"));
        assertEquals(List.of("second"), bodies(poll.get(10, TimeUnit.SECONDS)));
    }

    @Test
    void anEmptyPollLastsItsTime() throws Exception {
        SimpleConsumer consumer = simple(create(""));
        long start = System.nanoTime();
        assertNothingArrives(consumer);
        assertAtLeast(POLL.minusMillis(500), since(start));
    }

    @Test
    void aPollReturnsNoMoreThanAskedFor() throws Exception {
        String topic = create("--queues 1");
        sendEach(topic, numbered("", 40));
        receive(simple(create(""), topic, FilterExpression.SUB_ALL, POLL), 40, LONG_LEASE);
        SimpleConsumer consumer = simple(topic);
        assertEquals(numbered("", 3), bodies(consumer.receive(3, LONG_LEASE)));
        assertEquals(differs(32, 37), consumer.receive(100, LONG_LEASE).size());
    }

    @Test
    void onlyAnUnacknowledgedMessageComesBack() throws Exception {
        String topic = create("--queues 1");
        send(message(topic, "done"));
        SimpleConsumer consumer = simple(topic);
        consumer.ack(receive(consumer, 1, SHORT_LEASE.multipliedBy(2)).get(0));
        send(message(topic, "dropped").setTag("tag").setKeys("key").addProperty("colour", "red"));
        long start = System.nanoTime();
        MessageView first = receive(consumer, 1, SHORT_LEASE.multipliedBy(2)).get(0);

        MessageView again = receiveOne(consumer);
        assertAtLeast(SHORT_LEASE.multipliedBy(2).minus(differs(SECOND.multipliedBy(2), Duration.ZERO)), since(start));
        assertEquals(List.of(first.getMessageId(), topic, "dropped", Optional.of("tag"), List.of("key"), "red", 2),
                List.of(again.getMessageId(), again.getTopic(), body(again), again.getTag(),
                        List.copyOf(again.getKeys()), again.getProperties().get("colour"), again.getDeliveryAttempt()));
        assertNothingArrives(consumer);
    }

    @Test
    void aLeaseCanBeShortenedAndEachDeliveryIsCounted() throws Exception {
        String topic = create("");
        send(message(topic, "again"));
        SimpleConsumer consumer = simple(topic);
        for (int attempt = 1; attempt <= 3; attempt++) {
            MessageView got = receiveOne(consumer);
            assertEquals(attempt, got.getDeliveryAttempt());
            consumer.changeInvisibleDuration(got, SECOND);
        }
    }

    @Test
    void aLeaseCanBeExtendedAndThenAcknowledged() throws Exception {
        String topic = create("");
        send(message(topic, "slow"));
        SimpleConsumer consumer = simple(topic);
        MessageView got = receive(consumer, 1, SHORT_LEASE.multipliedBy(2)).get(0);
        long start = System.nanoTime();
        consumer.changeInvisibleDuration(got, LONG_LEASE);
        while (since(start).compareTo(SHORT_LEASE.multipliedBy(3)) < 0) {
            assertNothingArrives(consumer);
        }
        consumer.ackAsync(got).get();
    }

    @Test
    void anExpiredLeaseCannotBeAcknowledgedOrChanged() throws Exception {
        String topic = create("");
        send(message(topic, "late"));
        SimpleConsumer consumer = simple(topic);
        MessageView stale = receive(consumer, 1, SHORT_LEASE).get(0);
        MessageView current = receiveOne(consumer);
        Thread.sleep(differs(2000, 0)); // Apache may redeliver a little before the lease ends.
        assertRefused(Code.INVALID_RECEIPT_HANDLE, () -> consumer.ack(stale));
        assertRefused(Code.INVALID_RECEIPT_HANDLE, () -> consumer.changeInvisibleDuration(stale, SECOND));
        consumer.ack(current);
    }

    @Test
    void aMessageOutOfAttemptsBecomesADeadLetter() throws Exception {
        String topic = create("--retries 1");
        send(message(topic, "poison").setTag("tag"));
        SimpleConsumer consumer = simple(topic, topic, FilterExpression.SUB_ALL, Duration.ofSeconds(20));
        consumer.changeInvisibleDuration(receiveOne(consumer), SECOND);
        consumer.changeInvisibleDuration(receiveOne(consumer), SECOND);
        // Apache moves a message only when a poll finds it.
        CompletableFuture<List<MessageView>> poll = consumer.receiveAsync(32, LONG_LEASE);
        MessageView letter = deadLetter(topic);
        assertEquals(List.of("poison", Optional.of("tag")), List.of(body(letter), letter.getTag()));
        assertEquals(List.of(), poll.getNow(List.of()));
    }

    @Test
    void oneConsumerReadsTwoTopics() throws Exception {
        String first = create("");
        String second = create("");
        send(message(first, "first"));
        send(message(second, "second"));
        SimpleConsumer consumer = simple(first).subscribe(second, FilterExpression.SUB_ALL);
        assertBodiesInAnyOrder(List.of("first", "second"), receive(consumer, 2, LONG_LEASE));
    }

    @Test
    void aLeaseIsAtMostTwelveHours() throws Exception {
        String topic = create("");
        send(message(topic, "held"));
        SimpleConsumer consumer = simple(topic);
        Duration tooLong = Duration.ofHours(13);
        assertRefused(Code.ILLEGAL_INVISIBLE_TIME, () -> consumer.receive(1, tooLong));
        MessageView got = receive(consumer, 1, Duration.ofHours(12)).get(0);
        assertRefused(Code.ILLEGAL_INVISIBLE_TIME, () -> consumer.changeInvisibleDuration(got, tooLong));
    }
}
