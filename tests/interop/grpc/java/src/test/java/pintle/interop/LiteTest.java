package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import apache.rocketmq.v2.Code;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.LitePushConsumer;
import org.apache.rocketmq.client.apis.consumer.OffsetOption;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;

/** Lite topics: ordered queues under a parent topic, to which each client subscribes for itself. */
class LiteTest extends Fixture {
    private final Inbox inbox = new Inbox();
    private String parent;

    @Test
    void eachClientGetsOnlyItsOwnLiteTopicsInOrder() throws Exception {
        createParent("");
        Inbox other = new Inbox();
        LitePushConsumer both = lite(inbox);
        both.subscribeLite("a");
        both.subscribeLite("b");
        lite(other).subscribeLite("c");
        for (int i = 0; i < 10; i++) {
            for (String name : List.of("nobody", "a", "b", "c")) {
                sendTo(name, name + i);
            }
        }
        assertEquals(numbered("c", 10), other.await(10).bodies());
        Map<String, List<String>> got = inbox.await(20).messages().stream().collect(Collectors.groupingBy(
                message -> message.getLiteTopic().orElseThrow(),
                Collectors.mapping(Fixture::body, Collectors.toList())));
        assertEquals(Map.of("a", numbered("a", 10), "b", numbered("b", 10)), got);
        assertEquals(parent, inbox.messages().get(0).getTopic());
    }

    static Stream<Arguments> starts() {
        return Stream.of(Arguments.of(null, "0 1 2 3 new"), Arguments.of(OffsetOption.LAST_OFFSET, "0 1 2 3 new"),
                Arguments.of(OffsetOption.MIN_OFFSET, "0 1 2 3 new"), Arguments.of(OffsetOption.MAX_OFFSET, "new"),
                Arguments.of(OffsetOption.ofOffset(1), "1 2 3 new"),
                // Apache counts back from the group's offset, and a new group has none.
                Arguments.of(OffsetOption.ofTailN(2), differs("0 1 2 3 new", "2 3 new")));
    }

    @ParameterizedTest
    @MethodSource("starts")
    void aSubscriptionStartsWhereItIsTold(OffsetOption start, String expected) throws Exception {
        createParent("");
        sendTo("a", "0", "1", "2", "3");
        assertStartsAt(start, expected);
    }

    @Test
    @PintleOnly
    void aSubscriptionStartsAtATime() throws Exception {
        createParent("");
        sendTo("a", "before");
        Thread.sleep(20);
        long time = System.currentTimeMillis();
        Thread.sleep(20);
        sendTo("a", "after");
        assertStartsAt(OffsetOption.ofTimestamp(time), "after new");
    }

    @Test
    void unsubscribingStopsDeliveryAndSubscribingResumesIt() throws Exception {
        createParent("");
        LitePushConsumer consumer = lite(inbox);
        consumer.subscribeLite("a");
        consumer.subscribeLite("b");
        sendTo("a", "before");
        inbox.await(1);
        Thread.sleep(1000); // The client does not say when it has acknowledged.
        consumer.unsubscribeLite("a");
        sendTo("a", "meanwhile");
        sendTo("b", "marker");
        assertEquals(List.of("before", "marker"), inbox.await(2).bodies());
        consumer.subscribeLite("a");
        assertEquals("meanwhile", inbox.await(3).bodies().get(2));
    }

    @Test
    void anExclusiveSubscriptionIsTakenOver() throws Exception {
        createParent("--lite sub.model=Exclusive");
        Inbox loserInbox = new Inbox();
        LitePushConsumer loser = lite(loserInbox);
        loser.subscribeLite("a");
        loser.subscribeLite("b");
        lite(inbox).subscribeLite("a");
        await(() -> "the loser to be told", () -> loser.getLiteTopicSet().equals(Set.of("b")));
        sendTo("a", "0", "1", "2");
        sendTo("b", "kept");
        assertEquals(numbered("", 3), inbox.await(3).bodies());
        assertEquals(List.of("kept"), loserInbox.await(1).bodies());
    }

    @Test
    void membersThatShareASubscriptionGetEachMessageOnce() throws Exception {
        createParent("");
        lite(inbox).subscribeLite("a");
        lite(inbox).subscribeLite("a");
        sendTo("a", numbered("", 20).toArray(String[]::new));
        assertEquals(numbered("", 20), inbox.await(20).bodies());
    }

    @Test
    void aWildcardGroupGetsEveryLiteTopic() throws Exception {
        createParent("--lite sub.wildcard=true");
        lite(inbox);
        sendTo("a", "first");
        sendTo("b", "second");
        assertBodiesInAnyOrder(List.of("first", "second"), inbox.await(2).messages());
    }

    /** Apache delivers the dead letter to the lite topic again. */
    @Test
    @PintleOnly
    void aFailingMessageHoldsUpItsLiteTopicUntilItIsADeadLetter() throws Exception {
        createParent("--retries 1 --backoff 200");
        Inbox picky = new Inbox(message -> body(message).equals("next"));
        lite(picky).subscribeLite("a");
        sendTo("a", "poison", "next");
        assertEquals(List.of("poison", "poison", "next"), picky.await(3).bodies());
        assertEquals("poison", body(deadLetter(parent)));
    }

    @Test
    void theGroupsQuotaLimitsSubscriptions() throws Exception {
        createParent("--lite sub.client.quota=1");
        LitePushConsumer consumer = lite(inbox);
        consumer.subscribeLite("a");
        assertRefused(Code.LITE_SUBSCRIPTION_QUOTA_EXCEEDED, () -> consumer.subscribeLite("b"));
    }

    @Test
    void aBadNameIsRefused() throws Exception {
        createParent("");
        assertRefused(Code.ILLEGAL_LITE_TOPIC, () -> sendTo("a$b", "x"));
        assertRefused(Code.ILLEGAL_LITE_TOPIC, () -> sendTo("a".repeat(65), "x"));
    }

    @Test
    void anOrdinaryConsumerOfTheParentGetsEveryLiteTopic() throws Exception {
        createParent("");
        sendTo("a", "first");
        sendTo("b", "second");
        SimpleConsumer consumer = simple(create(""), parent, FilterExpression.SUB_ALL, POLL);
        assertBodiesInAnyOrder(List.of("first", "second"), receive(consumer, 2, LONG_LEASE));
    }

    private void assertStartsAt(OffsetOption start, String bodies) throws Exception {
        LitePushConsumer consumer = lite(inbox);
        Thread.sleep(differs(1000, 0)); // Apache acknowledges a message before it indexes it.
        consumer.subscribeLite("a", start);
        sendTo("a", "new");
        await(() -> "the last message, with " + inbox.bodies(), () -> inbox.bodies().contains("new"));
        assertEquals(bodies, String.join(" ", inbox.bodies()));
    }

    private void createParent(String options) throws Exception {
        parent = create("--type LITE --fifo " + options);
    }

    private LitePushConsumer lite(Inbox listener) throws ClientException {
        return closedAfterwards(CLIENTS.newLitePushConsumerBuilder().setClientConfiguration(settings.build())
                .setConsumerGroup(parent).bindTopic(parent).setMessageListener(listener).build());
    }

    private void sendTo(String liteTopic, String... bodies) throws ClientException {
        for (String body : bodies) {
            send(message(parent, body).setLiteTopic(liteTopic));
        }
    }
}
