package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.Test;

/** Finding messages by id and by key. Apache builds its index after it acknowledges, hence the waits. */
class QueriesTest extends GroupFixture {
    @Test
    @SuppressWarnings("deprecation") // 4.9 has nothing in its place.
    void byOffsetId() throws Exception {
        MessageQueue queue = newQueue("other");
        SendResult sent = send(queue, "tag", "wanted");
        MessageExt found = PRODUCER.viewMessage(queue.getTopic(), sent.getOffsetMsgId());
        assertEquals(List.of("wanted"), bodies(List.of(found)));
        assertEquals(List.of(sent.getMsgId(), queue.getTopic(), 1L, "tag"),
                List.of(found.getMsgId(), found.getTopic(), found.getQueueOffset(), found.getTags()));
    }

    @Test
    void byAMadeUpPosition() throws Exception {
        MessageExt real = read(newQueue("real"), 1).get(0);
        for (long position : new long[] {real.getCommitLogOffset() + 1, 1L << 50, Long.MAX_VALUE, -1}) {
            new Request(Codes.VIEW).with("topic", real.getTopic()).with("offset", position).expect(Codes.SYSTEM_ERROR);
        }
    }

    @Test
    void byUniqueKey() throws Exception {
        MessageQueue queue = newQueue("other");
        String id = send(queue, null, "wanted").getMsgId();
        awaitIndexed(queue);
        MessageExt found = CLIENT.getMQAdminImpl().queryMessageByUniqKey(queue.getTopic(), id);
        assertEquals(List.of("wanted"), bodies(List.of(found)));
        assertEquals(id, found.getMsgId());
    }

    @Test
    void byAnyOfSeveralKeysInAnyQueueOfOneTopic() throws Exception {
        String topic = newTopic(2);
        sendKeyed(newQueue(), "order-1");
        sendKeyed(queue(topic, 0), "order-1 客户");
        sendKeyed(queue(topic, 1), "order-1");
        sendKeyed(queue(topic, 1), "order-10");
        awaitIndexed(queue(topic, 1));
        assertEquals(List.of("order-1", "order-1 客户"), sorted(bodies(byKey(topic, "order-1"))));
        assertEquals(List.of("order-1 客户"), bodies(byKey(topic, "客户")));
        assertEquals(List.of(), byKey(topic, "order"));
    }

    @Test
    void eachMessageOfABatchHasItsOwnKeys() throws Exception {
        MessageQueue queue = newQueue();
        PRODUCER.send(List.of(keyed(queue, "first"), keyed(queue, "second")), queue);
        eventually(List.of("second"), () -> bodies(byKey(queue.getTopic(), "second")));
    }

    @Test
    void keysWithOneHashAreToldApart() throws Exception {
        MessageQueue queue = newQueue();
        sendKeyed(queue, "Aa");
        sendKeyed(queue, "BB");
        awaitIndexed(queue);
        // Raw, because the client would hide a false hit.
        RemotingCommand reply = new Request(Codes.QUERY).with("topic", queue.getTopic()).with("key", "Aa")
                .with("maxNum", 32).with("beginTimestamp", 0).with("endTimestamp", Long.MAX_VALUE)
                .expect(Codes.SUCCESS);
        assertEquals(differs(List.of("Aa", "BB"), List.of("Aa")), sorted(bodies(records(reply))));
    }

    @Test
    void aLimitKeepsTheNewest() throws Exception {
        MessageQueue queue = queueOf(spacedMessages(5, 2).get(0));
        awaitIndexed(queue);
        assertEquals(numbered(5).subList(3, 5),
                sorted(bodies(byKey(queue.getTopic(), "spaced", 2, 0, Long.MAX_VALUE))));
    }

    @Test
    void withinATimeRange() throws Exception {
        // Apache's index keeps whole seconds, counted from the start of its file.
        long precision = differs(1_000, 0);
        MessageExt middle = spacedMessages(3, precision + 5).get(1);
        awaitIndexed(queueOf(middle));
        long time = middle.getStoreTimestamp();
        assertEquals(List.of("message 1"), bodies(byKey(middle.getTopic(), "spaced", 32, time - precision, time)));
        assertEquals(List.of(), byKey(middle.getTopic(), "spaced", 32, 0, time - 60_000));
    }

    private static void awaitIndexed(MessageQueue queue) throws Exception {
        sendKeyed(queue, "last");
        eventually(1, () -> byKey(queue.getTopic(), "last").size());
    }

    private static void sendKeyed(MessageQueue queue, String keys) throws Exception {
        send(queue, keyed(queue, keys));
    }

    private static Message keyed(MessageQueue queue, String keys) {
        return new Message(queue.getTopic(), null, keys, keys.getBytes(UTF_8));
    }
}
