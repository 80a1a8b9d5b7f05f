package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.message.MessageQueueAssignment;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.junit.jupiter.api.Test;

/** The push consumer when the broker assigns the queues. */
@JsonOnly
class PopConsumerTest extends PopFixture {
    @Test
    void theBrokerDividesTheQueuesUntilTheModeIsPop() throws Exception {
        String topic = newTopic(4);
        List<String> clients = sorted(List.of(peer().join(topic).clientId, peer().join(topic).clientId));
        eventually(List.of("PULL 0", "PULL 1"), () -> assignment(topic, clients.get(0)));
        assertEquals(List.of("PULL 2", "PULL 3"), assignment(topic, clients.get(1)));
        usePop(topic);
        for (String client : clients) {
            assertEquals(List.of("POP -1"), assignment(topic, client));
        }
    }

    @Test
    void withoutTheModeItPullsWhatItIsAssigned() throws Exception {
        String topic = newTopic(2);
        Member member = assigned(topic).start();
        spread(topic, 2, null, numbered(6));
        awaitOnce(numbered(6), member);
        assertEquals(List.of(0, 1), member.queues());
    }

    @Test
    void moreConsumersThanQueuesAllGetWork() throws Exception {
        MessageQueue queue = newQueue();
        usePop(queue.getTopic());
        Member[] members = new Member[3];
        for (int i = 0; i < members.length; i++) {
            members[i] = assigned(queue.getTopic()).start();
        }
        AtomicInteger sent = new AtomicInteger();
        eventually(true, () -> {
            send(queue, null, "message " + sent.getAndIncrement());
            return Stream.of(members).noneMatch(member -> member.bodies().isEmpty());
        });
        awaitOnce(numbered(sent.get()), members);
    }

    @Test
    void aFailedMessageComesBackAndHoldsUpNothing() throws Exception {
        String topic = newQueue("flaky", "good").getTopic();
        usePop(topic);
        Member member = assigned(topic)
                .handling(delivery -> delivery.body().equals("good") || delivery.reconsumes() > 0).start();
        awaitOnce(List.of("flaky", "good", "flaky"), member);
        assertEquals(List.of(0, 1), member.attempts("flaky"));
        MessageExt last = member.deliveries().get(2).message();
        assertEquals(List.of(topic, 1), List.of(last.getTopic(), last.getReconsumeTimes()));
    }

    @Test
    @PintleOnly
    void aMessageIsLeftForTheMemberWhoseFilterWantsIt() throws Exception {
        String topic = newTopic(1);
        usePop(topic);
        Member red = assigned(topic).tags("red").start();
        Member blue = assigned(topic).tags("blue").start();
        eventually(2, () -> API.getConsumerIdListByGroup(BROKER, group, TIMEOUT_MILLIS).size());
        for (int i = 0; i < 10; i++) {
            send(queue(topic, 0), i % 2 == 0 ? "red" : "blue", Integer.toString(i));
        }
        awaitOnce(List.of("0", "2", "4", "6", "8"), red);
        awaitOnce(List.of("1", "3", "5", "7", "9"), blue);
    }

    private Member assigned(String topic) {
        return member(topic).with(consumer -> consumer.setClientRebalance(false));
    }

    private List<String> assignment(String topic, String client) throws Exception {
        Set<MessageQueueAssignment> assignments =
                API.queryAssignment(BROKER, topic, group, client, "AVG", MessageModel.CLUSTERING, TIMEOUT_MILLIS);
        return Stream.ofNullable(assignments).flatMap(Set::stream)
                .map(assignment -> assignment.getMode() + " " + assignment.getMessageQueue().getQueueId()).sorted()
                .toList();
    }
}
