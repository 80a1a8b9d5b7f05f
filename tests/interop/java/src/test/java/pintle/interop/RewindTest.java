package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Moving a group to a time or an offset. */
class RewindTest extends GroupFixture {
    private static final long THE_END = -1;

    @Test
    void byTimeEveryQueueMovesBothWays() throws Exception {
        String topic = newTopic(2);
        putGroup("");
        spread(topic, 2, null, numbered(3));
        Thread.sleep(5);
        spread(topic, 2, null, numbered(4));
        long time = read(queue(topic, 0), 4).get(2).getStoreTimestamp();
        awaitMaxOffset(queue(topic, 1), 3);
        Map<Long, List<Long>> offsetsByTime = new TreeMap<>(
                Map.of(THE_END, List.of(4L, 3L), 0L, List.of(0L, 0L), time, List.of(2L, 1L)));
        for (var step : offsetsByTime.entrySet()) {
            List<Long> offsets = step.getValue();
            assertEquals(Map.of(queue(topic, 0), offsets.get(0), queue(topic, 1), offsets.get(1)),
                    toTime(topic, step.getKey()));
            assertEquals(offsets, List.of(storedOffset(queue(topic, 0)), storedOffset(queue(topic, 1))));
        }
    }

    @Test
    void theNextPullIsSentToTheTarget() throws Exception {
        MessageQueue queue = newQueue("a", "b", "c");
        peer().join(queue.getTopic());
        toOffset(queue, 1).expect(Codes.SUCCESS);
        // A commit that was already on its way must not undo the rewind.
        commit(queue, 3).expect(Codes.SUCCESS);
        assertEquals(1, storedOffset(queue));
        assertEquals("1", pull(queue, 3).expect(Codes.OFFSET_MOVED).getExtFields().get("nextBeginOffset"));
        pull(queue, 1).expect(Codes.SUCCESS);
    }

    @Test
    void whatDoesNotExistIsRefused() throws Exception {
        MessageQueue queue = newQueue("a", "b");
        toOffset(queue, 0).expect(Codes.NO_GROUP);
        putGroup("");
        commit(queue, 1).expect(Codes.SUCCESS);
        toOffset(queue(unique("absent"), 0), 0).expect(Codes.NO_TOPIC);
        toOffset(queue, 100).expect(differs(Codes.SYSTEM_ERROR, Codes.BAD_PARAMETER));
        toOffset(queue, -2).expect(differs(Codes.SYSTEM_ERROR, Codes.BAD_PARAMETER));
        assertEquals(1, storedOffset(queue));
    }

    @ParameterizedTest
    @ValueSource(longs = {0, 3})
    @JsonOnly
    void anOfflineGroupResumesAtTheTarget(long committed) throws Exception {
        MessageQueue queue = newQueue("a", "b", "c");
        putGroup("");
        commit(queue, committed).expect(Codes.SUCCESS);
        toOffset(queue, 1).expect(Codes.SUCCESS);
        Member member = member(queue.getTopic()).start();
        eventually(3L, () -> storedOffset(queue));
        awaitAtLeastOnce(List.of("b", "c"), member);
    }

    @Test
    @JsonOnly
    void anOnlineGroupGoesBack() throws Exception {
        readsAgainFromTheSecondMessage(Function.identity());
    }

    @Test
    @JsonOnly
    @PintleOnly
    void aBroadcastingGroupGoesBack() throws Exception {
        readsAgainFromTheSecondMessage(Member::broadcasting);
    }

    @Test
    @JsonOnly
    void anOnlineGroupSkipsItsBacklog() throws Exception {
        MessageQueue queue = newQueue(numbered(10).toArray(String[]::new));
        CompletableFuture<Boolean> released = new CompletableFuture<>();
        afterwards(() -> released.complete(true));
        // Stuck on the first message, the consumer fetches one more and then stops pulling.
        Member member = member(queue.getTopic()).handling(delivery -> released.join()).with(consumer -> {
            consumer.setPullBatchSize(1);
            consumer.setPullThresholdForQueue(1);
        }).start();
        awaitOnce(numbered(2), member);
        toOffset(queue, 8).expect(Codes.SUCCESS);
        released.complete(true);
        awaitAtLeastOnce(List.of("message 0", "message 1", "message 8", "message 9"), member);
    }

    private void readsAgainFromTheSecondMessage(Function<Member, Member> kind) throws Exception {
        MessageExt second = spacedMessages(3, 5).get(1);
        Member member = kind.apply(member(second.getTopic())).start();
        awaitOnce(numbered(3), member);
        assertEquals(Map.of(queueOf(second), 1L), toTime(second.getTopic(), second.getStoreTimestamp()));
        awaitOnce(List.of("message 0", "message 1", "message 2", "message 1", "message 2"), member);
    }

    private Map<MessageQueue, Long> toTime(String topic, long time) throws Exception {
        return API.invokeBrokerToResetOffset(BROKER, topic, group, time, true, TIMEOUT_MILLIS);
    }

    private Request toOffset(MessageQueue queue, long offset) {
        return new Request(Codes.REWIND).about(queue).with("group", group).with("timestamp", 0).with("isForce", true)
                .with("offset", offset);
    }
}
