package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.junit.jupiter.api.Test;

/** Message groups, read by consumer groups that keep their order. */
class FifoTest extends Fixture {
    @Test
    void eachMessageGroupKeepsItsOrderAcrossTwoMembers() throws Exception {
        String topic = create("--type FIFO --fifo");
        Inbox inbox = new Inbox();
        push(topic, inbox);
        push(topic, inbox);
        List<String> keys = numbered("key-", 6);
        List<String> bodies = numbered("", 15);
        for (String body : bodies) {
            for (String key : keys) {
                send(message(topic, body).setMessageGroup(key));
            }
        }
        Map<String, List<MessageView>> got = inbox.await(90).messages().stream()
                .collect(Collectors.groupingBy(message -> message.getMessageGroup().orElseThrow()));
        keys.forEach(key -> assertEquals(bodies, bodies(got.get(key)), key));
    }

    @Test
    void theNextMessageWaitsForTheAcknowledgement() throws Exception {
        SimpleConsumer consumer = simple(topicHolding("", "first", "second"));
        MessageView first = consumer.receive(1, LONG_LEASE).get(0);
        assertEquals("first", body(first));
        assertNothingArrives(consumer);
        consumer.ack(first);
        assertEquals("second", body(receiveOne(consumer)));
    }

    @Test
    void anExpiredMessageComesBackBeforeTheNext() throws Exception {
        SimpleConsumer consumer = simple(topicHolding("", "first", "second"));
        consumer.changeInvisibleDuration(consumer.receive(1, LONG_LEASE).get(0), SECOND);
        // Apache adds later messages to the batch that expired.
        List<MessageView> again = receive(consumer, differs(2, 1), LONG_LEASE);
        if (again.size() == 1) {
            consumer.ack(again.get(0));
            again.add(receiveOne(consumer));
        }
        assertEquals(List.of("first", "second"), bodies(again));
        assertEquals(List.of(2, 1), again.stream().map(MessageView::getDeliveryAttempt).toList());
    }

    @Test
    void aFailingMessageHoldsUpTheNextUntilItIsADeadLetter() throws Exception {
        String topic = topicHolding("--retries 2 --backoff 200", "poison", "next");
        Inbox inbox = new Inbox(message -> body(message).equals("next"));
        push(topic, inbox);
        assertEquals(List.of("poison", "poison", "poison", "next"), inbox.await(4).bodies());
        assertEquals(List.of(1, 2, 3, 1), inbox.attempts());
        assertEquals("poison", body(deadLetter(topic)));
        send(message(topic, "next").setMessageGroup("key"));
        assertEquals("next", inbox.await(5).bodies().get(4));
    }

    @Test
    void aGroupThatIsNotFifoDoesNotWait() throws Exception {
        String topic = topicHolding("", "first", "second");
        SimpleConsumer consumer = simple(create(""), topic, FilterExpression.SUB_ALL, POLL);
        assertEquals(List.of("first"), bodies(consumer.receive(1, LONG_LEASE)));
        assertEquals("second", body(receiveOne(consumer)));
    }

    private String topicHolding(String options, String... bodies) throws Exception {
        String topic = create("--type FIFO --fifo " + options);
        for (String body : bodies) {
            send(message(topic, body).setMessageGroup("key"));
        }
        return topic;
    }
}
