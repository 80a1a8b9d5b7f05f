package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

/** Queue locks, and the orderly consumers that rely on them. */
class OrderlyTest extends GroupFixture {
    @Test
    void aLockHasOneHolderUntilThatHolderReleasesIt() throws Exception {
        String topic = newTopic(3);
        Peer first = peer().join(topic);
        Peer second = peer().join(topic);
        assertEquals(List.of(0, 1), first.lock(topic, 0, 1));
        assertEquals(List.of(2), second.lock(topic, 0, 1, 2));
        second.unlock(topic, 0);
        assertEquals(List.of(), second.lock(topic, 0));
        assertEquals(List.of(0, 1), first.lock(topic, 0, 1, 2));
        first.unlock(topic, 0);
        assertEquals(List.of(0), second.lock(topic, 0, 1));
    }

    @Test
    void aLockBelongsToTheClientIdAndOutlivesItsConnection() throws Exception {
        String topic = newTopic(1);
        Peer holder = peer().join(topic);
        Peer rival = peer().join(topic);
        assertEquals(List.of(0), holder.lock(topic, 0));
        holder.disconnect();
        eventually(List.of(rival.clientId), rival::members);
        assertEquals(List.of(), rival.lock(topic, 0));
        assertEquals(List.of(0), peer(holder.clientId).lock(topic, 0));
    }

    @Test
    void groupsLockApart() throws Exception {
        String topic = newTopic(1);
        Peer stranger = new Peer(unique("group"), unique("client"));
        afterwards(stranger::disconnect);
        assertEquals(List.of(0), peer().lock(topic, 0));
        assertEquals(List.of(0), stranger.lock(topic, 0));
    }

    @Test
    @JsonOnly
    void oneQueueGivesGlobalOrderEvenAcrossAFailure() throws Exception {
        String topic = newTopic(1);
        Member member = member(topic).orderly()
                .handling(delivery -> !delivery.body().equals("message 20") || delivery.reconsumes() == 2).start();
        spread(topic, 1, null, numbered(50));
        List<String> expected = new ArrayList<>(numbered(50));
        expected.addAll(20, List.of("message 20", "message 20"));
        eventually(expected, member::bodies);
        assertEquals(List.of(), peer().lock(topic, 0));
    }

    @Test
    @JsonOnly
    void aShardingKeyKeepsItsMessagesInOrderOnOneMember() throws Exception {
        String topic = newTopic(4);
        Member first = member(topic).orderly().start();
        Member second = member(topic).orderly().start();
        awaitShares(4, first, second);
        List<String> sent = new ArrayList<>();
        for (int i = 0; i < 80; i++) {
            sent.add(i % 8 + ":" + i);
            PRODUCER.send(message(topic, sent.get(i)), new SelectMessageQueueByHash(), i % 8);
        }
        awaitOnce(sent, first, second);
        for (int key = 0; key < 8; key++) {
            Member owner = first.queues().contains(key % 4) ? first : second;
            assertEquals(withKey(key, sent), withKey(key, owner.bodies()));
        }
    }

    @Test
    @JsonOnly
    void givingUpMakesADeadLetterAndFreesTheQueue() throws Exception {
        MessageQueue queue = newQueue();
        Member member = member(queue.getTopic()).orderly().with(consumer -> consumer.setMaxReconsumeTimes(2))
                .handling(delivery -> delivery.body().equals("good")).start();
        eventually(true, () -> route(retryTopic) != null);
        SendResult bad = send(queue, null, "bad");
        send(queue, null, "good");
        eventually(List.of("bad", "bad", "bad", "good"), member::bodies);
        MessageExt dead = deadLetters(1).get(0);
        assertEquals(List.of("bad"), bodies(List.of(dead)));
        assertEquals(bad.getMsgId(), dead.getMsgId());
        assertEquals(queue.getTopic(), dead.getProperty(MessageConst.PROPERTY_RETRY_TOPIC));
        assertEquals(0, endOf(queue(retryTopic, 0)));
    }

    private static List<String> withKey(int key, List<String> bodies) {
        return bodies.stream().filter(body -> body.startsWith(key + ":")).toList();
    }
}
