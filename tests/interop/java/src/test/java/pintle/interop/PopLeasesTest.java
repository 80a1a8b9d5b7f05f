package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Popping, acknowledging and the invisible time. */
@JsonOnly
class PopLeasesTest extends PopFixture {
    @Test
    void popsCoverAllQueuesAndHideWhatTheyReturn() throws Exception {
        String topic = newTopic(4);
        spread(topic, 4, null, numbered(8));
        // Apache returns them in one reply; pintle returns what one shard has.
        assertEquals(numbered(8), sorted(bodies(pop(topic, 8, header -> { }))));
        assertEquals(List.of(), pop(topic));
    }

    @Test
    void aPopKeepsToItsQueueAndItsLimit() throws Exception {
        String topic = newTopic(2);
        spread(topic, 2, null, List.of("a", "b", "c", "d", "e", "f"));
        awaitMaxOffset(queue(topic, 1), 3);
        assertEquals(List.of("b", "d"), bodies(popAsync(topic, header -> {
            header.setQueueId(1);
            header.setMaxMsgNums(2);
        }).get()));
    }

    @ParameterizedTest
    @CsvSource(quoteCharacter = '`', value = {"TAG, red", "SQL92, TAGS = 'red'"})
    void aPopFilters(String type, String expression) throws Exception {
        MessageQueue queue = newQueue("untagged");
        send(queue, "blue", "blue");
        send(queue, "red", "red");
        assertEquals(List.of("red"), bodies(pop(queue.getTopic(), 1, header -> {
            header.setExpType(type);
            header.setExp(expression);
        })));
    }

    @Test
    void onlyTheUnacknowledgedMessageComesBack() throws Exception {
        String topic = newQueue("a", "b", "c").getTopic();
        List<MessageExt> first = pop(topic, 3, header -> header.setInvisibleTime(5_000));
        ack(first.get(0)).expect(Codes.SUCCESS);
        ack(first.get(2)).expect(Codes.SUCCESS);
        ack(first.get(2)).expect(Codes.SUCCESS);

        MessageExt again = pop(topic, 1, header -> { }).get(0);
        assertEquals(List.of(first.get(1).getMsgId(), topic, 1),
                List.of(again.getMsgId(), again.getTopic(), again.getReconsumeTimes()));
        assertEquals(differs("1", "0"), ExtraInfoUtil.getRetry(ExtraInfoUtil.split(handle(again))));
        ack(again).expect(Codes.SUCCESS);
        assertEquals(List.of(), pop(topic));
    }

    @Test
    void aBatchAckCoversJustItsMessages() throws Exception {
        String topic = newQueue("a", "b", "c", "d").getTopic();
        List<MessageExt> popped = pop(topic, 4, header -> header.setInvisibleTime(5_000));
        CompletableFuture<AckStatus> status = new CompletableFuture<>();
        API.batchAckMessageAsync(BROKER, TIMEOUT_MILLIS, new AckCallback() {
            @Override
            public void onSuccess(AckResult result) {
                status.complete(result.getStatus());
            }

            @Override
            public void onException(Throwable error) {
                status.completeExceptionally(error);
            }
        }, topic, group, Stream.of(0, 1, 3).map(i -> handle(popped.get(i))).toList());
        assertEquals(AckStatus.OK, status.get());
        assertEquals(List.of("c"), bodies(pop(topic, 1, header -> { })));
    }

    @Test
    void theInvisibleTimeCanGrowAndShrink() throws Exception {
        String topic = newQueue("shortened", "lengthened", "untouched").getTopic();
        MessageExt shortened = pop(topic, 1, header -> header.setMaxMsgNums(1)).get(0);
        MessageExt lengthened = pop(topic, 2, header -> header.setInvisibleTime(5_000)).get(0);
        assertEquals(LONG_MILLIS, change(lengthened, LONG_MILLIS).number("invisibleTime"));
        assertEquals(SHORT_MILLIS, change(shortened, SHORT_MILLIS).number("invisibleTime"));
        assertEquals(List.of("shortened", "untouched"), sorted(bodies(pop(topic, 2, header -> { }))));
        assertEquals(List.of(), pop(topic));
    }

    @Test
    void aChangeGivesANewHandle() throws Exception {
        String topic = newQueue("changed", "witness").getTopic();
        List<MessageExt> popped = pop(topic, 2, header -> { });
        MessageExt changed = popped.get(0);
        Map<String, String> lease = change(changed, 4_000).expect(Codes.SUCCESS).getExtFields();
        ack(changed).expect(differs(Codes.SUCCESS, Codes.NO_MESSAGE));
        ack(changed).with("extraInfo", ExtraInfoUtil.buildExtraInfo(0, Long.parseLong(lease.get("popTime")), 4_000,
                Integer.parseInt(lease.get("reviveQid")), topic, BROKER_NAME, 0, 0)).expect(Codes.SUCCESS);
        change(popped.get(1), 6_000).expect(Codes.SUCCESS);
        assertEquals(List.of("witness"), bodies(pop(topic, 1, header -> { })));
    }

    @Test
    void aStaleHandle() throws Exception {
        String topic = newQueue("a").getTopic();
        MessageExt stale = pop(topic, 1, PopFixture::briefly).get(0);
        pop(topic, 1, header -> { });
        ack(stale).expect(differs(Codes.SUCCESS, Codes.NO_MESSAGE));
        change(stale, LONG_MILLIS).expect(differs(Codes.SUCCESS, Codes.NO_MESSAGE));
    }

    @Test
    void aMadeUpHandleAcknowledgesNothing() throws Exception {
        String topic = newQueue("a").getTopic();
        MessageExt message = pop(topic, 1, PopFixture::briefly).get(0);
        ack(message).with("offset", 100).expect(Codes.NO_MESSAGE);
        change(message, LONG_MILLIS).with("offset", 100).expect(Codes.NO_MESSAGE);
        ack(message).with("extraInfo", ExtraInfoUtil.buildExtraInfo(0, 12_345, 1_000, 0, topic, BROKER_NAME, 0, 0))
                .expect(differs(Codes.SUCCESS, Codes.NO_MESSAGE));
        ack(message).with("extraInfo", "nonsense").expect(differs(Codes.SYSTEM_ERROR, Codes.NO_MESSAGE));
        assertEquals(List.of("a"), bodies(pop(topic, 1, header -> { })));
    }

    @Test
    void aWaitingPopWakesForASendToAnyQueue() throws Exception {
        String topic = newTopic(4);
        for (int id = 0; id < 4; id++) {
            CompletableFuture<List<MessageExt>> waiting = popAsync(topic, header -> header.setPollTime(60_000));
            assertThrows(TimeoutException.class, () -> waiting.get(300, TimeUnit.MILLISECONDS));
            send(queue(topic, id), null, "wake " + id);
            assertEquals(List.of("wake " + id), bodies(waiting.get(TIMEOUT_MILLIS, TimeUnit.MILLISECONDS)));
        }
    }

    @Test
    void aWaitingPopWakesForAnExpiredLease() throws Exception {
        String topic = newQueue("a").getTopic();
        pop(topic, 1, PopFixture::briefly);
        assertEquals(List.of("a"),
                bodies(popAsync(topic, header -> header.setPollTime(90_000)).get(60, TimeUnit.SECONDS)));
    }

    @Test
    void aWaitingPopEndsEmpty() throws Exception {
        assertEquals(List.of(), popAsync(newTopic(1), header -> header.setPollTime(500)).get());
    }

    @Test
    void anOrderedPopHoldsTheQueueUntilItsMessagesAreAcknowledged() throws Exception {
        String topic = newQueue("a", "b", "c").getTopic();
        List<MessageExt> batch = pop(topic, 2, ordered(LONG_MILLIS));
        assertEquals(List.of("a", "b"), bodies(batch));
        for (MessageExt message : batch) {
            assertEquals(List.of(), popAsync(topic, ordered(LONG_MILLIS)).get());
            ack(message).expect(Codes.SUCCESS);
        }
        assertEquals(List.of("c"), bodies(pop(topic, 1, ordered(LONG_MILLIS))));
    }

    @Test
    void anOrderedPopRepeatsInOrder() throws Exception {
        String topic = newQueue("a", "b", "c").getTopic();
        pop(topic, 2, ordered(SHORT_MILLIS));
        List<MessageExt> again = pop(topic, 2, ordered(LONG_MILLIS));
        assertEquals(List.of("a", "b"), bodies(again));
        assertEquals(List.of(1, 1), again.stream().map(MessageExt::getReconsumeTimes).toList());
    }

    @Test
    void aGroupThatIsSwitchedOffCannotPop() throws Exception {
        String topic = newQueue("a").getTopic();
        putGroup(",`consumeEnable`:false");
        Throwable refusal = assertThrows(Exception.class, () -> pop(topic)).getCause();
        assertEquals(Codes.NO_PERMISSION, ((MQBrokerException) refusal).getResponseCode());
    }

    @Test
    @PintleOnly
    void theBrokerMakesADeadLetterAtTheLimit() throws Exception {
        String topic = newQueue("bad").getTopic();
        putGroup(",`retryMaxTimes`:2");
        for (int count = 0; count <= 2; count++) {
            assertEquals(count, pop(topic, 1, header -> header.setInvisibleTime(300)).get(0).getReconsumeTimes());
        }
        eventually(1L, () -> {
            assertEquals(List.of(), pop(topic));
            return endOf(queue(deadLetterTopic, 0));
        });
        MessageExt dead = deadLetters(1).get(0);
        assertEquals(List.of("bad"), bodies(List.of(dead)));
        assertEquals(topic, dead.getProperty(MessageConst.PROPERTY_RETRY_TOPIC));
    }

    private static Consumer<PopMessageRequestHeader> ordered(long invisibleMillis) {
        return header -> {
            header.setOrder(true);
            header.setMaxMsgNums(2);
            header.setInvisibleTime(invisibleMillis);
        };
    }
}
