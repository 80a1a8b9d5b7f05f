package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.MessageQueueSelector;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

/** Each way to send, and the order and offsets that result. */
class SendsTest extends Fixture {
    @Test
    void synchronousSendsFillEveryQueueWithoutGaps() throws Exception {
        String topic = newTopic(4);
        Map<MessageQueue, List<String>> sent = new HashMap<>();
        for (String body : numbered(40)) {
            SendResult result = PRODUCER.send(message(topic, body));
            List<String> earlier = sent.computeIfAbsent(result.getMessageQueue(), queue -> new ArrayList<>());
            assertEquals(SendStatus.SEND_OK, result.getSendStatus());
            assertEquals(earlier.size(), result.getQueueOffset());
            earlier.add(body);
        }
        assertEquals(4, sent.size());
        for (var entry : sent.entrySet()) {
            assertEquals(entry.getValue(), bodies(read(entry.getKey(), entry.getValue().size())));
        }
    }

    @Test
    void asynchronousSendsLandWhereTheirRepliesSay() throws Exception {
        MessageQueue queue = newQueue();
        List<String> sent = numbered(200);
        List<CompletableFuture<SendResult>> replies = new ArrayList<>();
        for (String body : sent) {
            replies.add(sendAsync(message(queue.getTopic(), body)));
        }
        String[] byOffset = new String[sent.size()];
        for (int i = 0; i < sent.size(); i++) {
            SendResult result = replies.get(i).get(TIMEOUT_MILLIS, TimeUnit.MILLISECONDS);
            assertEquals(SendStatus.SEND_OK, result.getSendStatus());
            byOffset[(int) result.getQueueOffset()] = sent.get(i);
        }
        assertEquals(Arrays.asList(byOffset), bodies(read(queue, sent.size())));
    }

    @Test
    void oneWaySendsAreStored() throws Exception {
        MessageQueue queue = newQueue();
        List<String> sent = numbered(50);
        for (String body : sent) {
            PRODUCER.sendOneway(message(queue.getTopic(), body));
        }
        assertEquals(Set.copyOf(sent), Set.copyOf(bodies(read(queue, sent.size()))));
    }

    @Test
    void aBatchBecomesConsecutiveMessagesWithTheirOwnFields() throws Exception {
        MessageQueue queue = newQueue("earlier");
        List<Message> batch = new ArrayList<>();
        for (int i = 0; i < 50; i++) {
            batch.add(new Message(queue.getTopic(), "tag" + i, "key" + i, i, ("body" + i).getBytes(UTF_8), true));
        }
        SendResult result = PRODUCER.send(batch);
        assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        assertEquals(1, result.getQueueOffset());

        List<MessageExt> stored = read(queue, 51).subList(1, 51);
        assertEquals(bodies(batch), bodies(stored));
        for (int i = 0; i < 50; i++) {
            assertEquals("tag" + i, stored.get(i).getTags());
            assertEquals("key" + i, stored.get(i).getKeys());
            assertEquals(i, stored.get(i).getFlag());
        }
        assertEquals(List.of(result.getMsgId().split(",")), stored.stream().map(MessageExt::getMsgId).toList());
        assertEquals(List.of(result.getOffsetMsgId().split(",")),
                stored.stream().map(message -> ((MessageClientExt) message).getOffsetMsgId()).toList());
    }

    @Test
    void aSelectorKeepsEachKeysOrder() throws Exception {
        String topic = newTopic(3);
        MessageQueueSelector byKey = (queues, message, key) -> queues.get((Integer) key);
        for (String body : numbered(20)) {
            for (int key = 0; key < 3; key++) {
                assertEquals(queue(topic, key), PRODUCER.send(message(topic, body), byKey, key).getMessageQueue());
            }
        }
        for (int key = 0; key < 3; key++) {
            assertEquals(numbered(20), bodies(read(queue(topic, key), 20)));
        }
    }

    @Test
    void aNegativeQueueIdLetsTheBrokerChoose() throws Exception {
        String topic = newTopic(4);
        var reply = Request.send(topic, -1, "anywhere".getBytes(UTF_8)).expect(Codes.SUCCESS).getExtFields();
        assertEquals(List.of("anywhere"), bodies(read(queue(topic, Integer.parseInt(reply.get("queueId"))), 1)));
    }

    private static CompletableFuture<SendResult> sendAsync(Message message) throws Exception {
        CompletableFuture<SendResult> reply = new CompletableFuture<>();
        PRODUCER.send(message, new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                reply.complete(result);
            }

            @Override
            public void onException(Throwable error) {
                reply.completeExceptionally(error);
            }
        });
        return reply;
    }
}
