package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

/** The lite pull consumer. */
@JsonOnly
@SuppressWarnings("deprecation") // 4.9 has only commitSync.
class LitePullTest extends GroupFixture {
    @Test
    void subscribingReadsEveryQueueAndCommitsByItself() throws Exception {
        String topic = newTopic(2);
        spread(topic, 2, "wanted", numbered(6));
        spread(topic, 2, "other", List.of("x", "y"));
        spread(topic, 2, "wanted", numbered(8).subList(6, 8));
        DefaultLitePullConsumer consumer = lite();
        consumer.subscribe(topic, "wanted");
        consumer.start();
        assertEquals(numbered(8), sorted(poll(consumer, 8)));
        eventually(List.of(5L, 5L), () -> {
            assertEquals(List.of(), consumer.poll(10));
            return List.of(storedOffset(queue(topic, 0)), storedOffset(queue(topic, 1)));
        });
    }

    @Test
    void assigningReadsOnlyThoseQueues() throws Exception {
        String topic = newTopic(2);
        spread(topic, 2, null, List.of("a", "b", "c", "d"));
        assertEquals(List.of("b", "d"), poll(assigned(queue(topic, 1)), 2));
    }

    @Test
    void seekingMovesBothWays() throws Exception {
        MessageQueue queue = newQueue("a", "b", "c", "d");
        DefaultLitePullConsumer consumer = lite();
        consumer.assign(List.of(queue));
        // A seek interrupts the pull in progress, and the client may then lose the seek.
        consumer.pause(List.of(queue));
        consumer.start();
        consumer.seek(queue, 2);
        consumer.resume(List.of(queue));
        assertEquals(List.of("c", "d"), poll(consumer, 2));
        consumer.seekToBegin(queue);
        assertEquals(List.of("a", "b", "c", "d"), poll(consumer, 4));
        assertThrows(MQClientException.class, () -> consumer.seek(queue, 5));
    }

    @Test
    void onlyWhatWasCommittedIsSkippedAfterARestart() throws Exception {
        MessageQueue queue = newQueue("a", "b");
        DefaultLitePullConsumer before = assigned(queue);
        assertEquals(List.of("a", "b"), poll(before, 2));
        before.commitSync();
        eventually(2L, () -> storedOffset(queue));
        send(queue, null, "c");
        assertEquals(List.of("c"), poll(before, 1));
        before.shutdown();
        assertEquals(List.of("c"), poll(assigned(queue), 1));
    }

    private DefaultLitePullConsumer lite() {
        DefaultLitePullConsumer consumer = separate(new DefaultLitePullConsumer(group));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPullThreadNums(2);
        afterwards(consumer::shutdown);
        return consumer;
    }

    private DefaultLitePullConsumer assigned(MessageQueue queue) throws Exception {
        DefaultLitePullConsumer consumer = lite();
        consumer.setAutoCommit(false);
        consumer.assign(List.of(queue));
        consumer.start();
        return consumer;
    }

    private static List<String> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
        List<String> polled = new ArrayList<>();
        eventually(count, () -> {
            polled.addAll(bodies(consumer.poll(100)));
            return polled.size();
        });
        return polled;
    }
}
