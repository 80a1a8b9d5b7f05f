package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

/** Send-back, back-off and dead letters. */
class RetriesTest extends GroupFixture {
    @Test
    @JsonOnly
    void theFirstRetryWaitsTenSecondsAndIsTheSameMessage() throws Exception {
        MessageQueue queue = newQueue();
        Message message = new Message(queue.getTopic(), "tag", "key", "flaky".getBytes(UTF_8));
        message.putUserProperty("colour", "red");
        SendResult sent = send(queue, message);
        Member member = member(queue.getTopic()).tags("tag").handling(delivery -> delivery.reconsumes() > 0).start();
        eventually(List.of(0, 1), () -> member.attempts("flaky"));

        List<Member.Delivery> deliveries = member.deliveries();
        long waited = TimeUnit.NANOSECONDS.toMillis(deliveries.get(1).nanos() - deliveries.get(0).nanos());
        assertTrue(waited >= 9_900, "waited " + waited + " ms");
        MessageExt again = deliveries.get(1).message();
        assertEquals(List.of(queue.getTopic(), sent.getMsgId(), sent.getOffsetMsgId(), "tag", "key", "red"),
                List.of(again.getTopic(), again.getMsgId(), MessageAccessor.getOriginMessageId(again),
                        again.getTags(), again.getKeys(), again.getUserProperty("colour")));
        assertEquals(deliveries.get(0).message().getBornTimestamp(), again.getBornTimestamp());
    }

    @Test
    @JsonOnly
    void atTheLimitThereIsOneDeadLetter() throws Exception {
        MessageQueue queue = newQueue("good");
        SendResult sent = send(queue, null, "bad");
        Member member = member(queue.getTopic()).with(consumer -> consumer.setMaxReconsumeTimes(2))
                .retryingAfterOneSecond().handling(delivery -> delivery.body().equals("good")).start();
        eventually(2L, () -> storedOffset(queue(retryTopic, 0)));
        MessageExt dead = deadLetters(1).get(0);
        assertEquals(List.of(0, 1, 2), member.attempts("bad"));
        assertEquals(List.of(0), member.attempts("good"));
        assertEquals(List.of(sent.getMsgId(), sent.getOffsetMsgId(), queue.getTopic(), 3),
                List.of(dead.getMsgId(), MessageAccessor.getOriginMessageId(dead),
                        dead.getProperty(MessageConst.PROPERTY_RETRY_TOPIC), dead.getReconsumeTimes()));
        awaitOnce(List.of("bad"), member(new DefaultMQPushConsumer(unique("group")), deadLetterTopic).start());
    }

    @Test
    @JsonOnly
    void aRetryPassesTheSqlFilterAndKeepsItsCompressedBody() throws Exception {
        MessageQueue queue = newQueue();
        String body = "compressible ".repeat(1_000);
        send(queue, "red", body);
        Member member = member(queue.getTopic()).sql("TAGS = 'red'").retryingAfterOneSecond()
                .handling(delivery -> delivery.reconsumes() > 0).start();
        eventually(List.of(0, 1), () -> member.attempts(body));
    }

    @Test
    void aNegativeLevelSkipsTheRetries() throws Exception {
        kill("hopeless");
        assertEquals(List.of("hopeless"), bodies(deadLetters(1)));
        assertEquals(new Route(1, 1, Codes.READ | Codes.WRITE), route(deadLetterTopic));
        assertEquals(0, endOf(queue(retryTopic, 0)));
    }

    @Test
    void aDelayedSendToTheRetryTopicArrivesLater() throws Exception {
        peer().join(newTopic(1));
        eventually(true, () -> route(retryTopic) != null);
        long start = System.currentTimeMillis();
        Request.send(retryTopic, 0, "again".getBytes(UTF_8)).with("i", "DELAY\u00011").with("j", 1).with("l", 16)
                .expect(Codes.SUCCESS);
        MessageExt copy = read(queue(retryTopic, 0), 1).get(0);
        assertEquals(List.of("again"), bodies(List.of(copy)));
        assertEquals(1, copy.getReconsumeTimes());
        assertTrue(copy.getStoreTimestamp() - start >= 990, "stored " + (copy.getStoreTimestamp() - start) + " ms on");
    }

    @Test
    void aMadeUpPositionIsRefused() throws Exception {
        MessageExt message = read(newQueue("real"), 1).get(0);
        long real = message.getCommitLogOffset();
        for (long position : new long[] {real + 1, real + (1L << 40), Long.MAX_VALUE, -1}) {
            sendBack(message, -1).with("offset", position).expect(Codes.SYSTEM_ERROR);
        }
        assertEquals(0, endOf(queue(deadLetterTopic, 0)));
    }

    @Test
    @PintleOnly
    void aGroupMayDiscardItsDeadLetters() throws Exception {
        putGroup(",`attributes`:{`+dead.letters`:`discard`}");
        kill("discarded");
        putGroup(",`attributes`:{`-dead.letters`:``}");
        kill("kept");
        assertEquals(List.of("kept"), bodies(deadLetters(1)));
    }

    @Test
    @JsonOnly
    @PintleOnly
    void deadLettersCanBeSentBackToTheirGroup() throws Exception {
        String topic = newQueue("a", "b").getTopic();
        AtomicBoolean repaired = new AtomicBoolean();
        Member member = member(topic).with(consumer -> consumer.setMaxReconsumeTimes(0))
                .handling(delivery -> repaired.get()).start();
        deadLetters(2);
        repaired.set(true);
        assertEquals(2, resendDeadLetters());
        awaitOnce(List.of("a", "a", "b", "b"), member);
        assertEquals(topic, member.deliveries().get(3).message().getTopic());
        assertEquals(0, resendDeadLetters());
    }

    private long resendDeadLetters() throws Exception {
        return new Request(Codes.RESEND_DEAD_LETTERS).with("consumerGroup", group).number("count");
    }

    private void kill(String body) throws Exception {
        sendBack(read(newQueue(body), 1).get(0), -1).expect(Codes.SUCCESS);
    }
}
