package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;

/** What scenarios with consumer groups add. They spend their time waiting, so they run side by side. */
@Execution(ExecutionMode.CONCURRENT)
@Timeout(240)
abstract class GroupFixture extends Fixture {
    /** Covers a queue lock left by a dead client, which is the longest wait that any scenario has. */
    private static final long PATIENCE_SECONDS = 100;
    static final long NO_OFFSET = -1;

    final String group = unique("group");
    final String retryTopic = "%RETRY%" + group;
    final String deadLetterTopic = "%DLQ%" + group;

    /** A push consumer of this scenario's group, yet to be started. */
    final Member member(String topic) {
        return member(new DefaultMQPushConsumer(group), topic);
    }

    final Member member(DefaultMQPushConsumer consumer, String topic) {
        afterwards(consumer::shutdown);
        return new Member(consumer, topic);
    }

    final Peer peer() {
        return peer(unique("client"));
    }

    final Peer peer(String clientId) {
        Peer peer = new Peer(group, clientId);
        afterwards(peer::disconnect);
        return peer;
    }

    /** Gives a client its own id and connection, as if it were a process, and shortens its timers. */
    static <T extends ClientConfig> T separate(T client) {
        client.setNamesrvAddr(NAME_SERVER);
        client.setInstanceName(unique("instance"));
        client.setMqClientApiTimeout((int) TIMEOUT_MILLIS);
        client.setPollNameServerInterval(1_000);
        client.setPersistConsumerOffsetInterval(500);
        return client;
    }

    /** Creates or updates the group; {@code settings} are JSON members, each with a leading comma. */
    final void putGroup(String settings) throws Exception {
        new Request(Codes.PUT_GROUP).json("{`groupName`:`%s`" + settings + "}", group).expect(Codes.SUCCESS);
    }

    final Request request(int code, MessageQueue queue) {
        return new Request(code).with("consumerGroup", group).about(queue);
    }

    final Request commit(MessageQueue queue, long offset) {
        return request(Codes.COMMIT, queue).with("commitOffset", offset);
    }

    final Request pull(MessageQueue queue, long offset) {
        return Request.pull(queue.getTopic(), queue.getQueueId(), offset).with("consumerGroup", group);
    }

    final Request sendBack(MessageExt message, int delayLevel) {
        return new Request(Codes.SEND_BACK).with("group", group).with("offset", message.getCommitLogOffset())
                .with("originTopic", message.getTopic()).with("originMsgId", message.getMsgId())
                .with("delayLevel", delayLevel).with("maxReconsumeTimes", 16).with("unitMode", false);
    }

    final long storedOffset(MessageQueue queue) throws Exception {
        RemotingCommand reply = request(Codes.STORED_OFFSET, queue).with("setZeroIfNotFound", false).call(BROKER);
        if (reply.getCode() == Codes.NOT_FOUND) {
            return NO_OFFSET;
        }
        assertEquals(Codes.SUCCESS, reply.getCode(), reply.getRemark());
        return Long.parseLong(reply.getExtFields().get("offset"));
    }

    /** The group's dead letters, of which there must come to be exactly {@code count}. */
    final List<MessageExt> deadLetters(int count) throws Exception {
        MessageQueue queue = queue(deadLetterTopic, 0);
        eventually((long) count, () -> endOf(queue));
        eventually(true, () -> route(deadLetterTopic) != null);
        return read(queue, count);
    }

    /** A queue's end, whether or not its topic has a route. */
    static long endOf(MessageQueue queue) throws Exception {
        return API.getMaxOffset(BROKER, queue, TIMEOUT_MILLIS);
    }

    /** Deals the bodies out to the first {@code queues} queues in turn. */
    static void spread(String topic, int queues, String tag, List<String> bodies) throws Exception {
        for (int i = 0; i < bodies.size(); i++) {
            send(queue(topic, i % queues), tag, bodies.get(i));
        }
    }

    /** A new queue of numbered messages, no two stored within {@code millis} of each other. */
    static List<MessageExt> spacedMessages(int count, long millis) throws Exception {
        MessageQueue queue = newQueue();
        for (String body : numbered(count)) {
            send(queue, new Message(queue.getTopic(), null, "spaced", body.getBytes(UTF_8)));
            Thread.sleep(millis);
        }
        return read(queue, count);
    }

    static MessageQueue queueOf(MessageExt message) {
        return queue(message.getTopic(), message.getQueueId());
    }

    static Map<?, ?> json(RemotingCommand reply) {
        return RemotingSerializable.decode(reply.getBody(), Map.class);
    }

    static <T extends Comparable<T>> List<T> sorted(Collection<T> values) {
        return values.stream().sorted().toList();
    }

    static <T> void eventually(T expected, Callable<T> actual) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS);
        T seen = actual.call();
        while (!Objects.equals(expected, seen) && System.nanoTime() - deadline < 0) {
            Thread.sleep(100);
            seen = actual.call();
        }
        assertEquals(expected, seen);
    }

    /** Waits until the members between them have had these bodies, each once, and nothing else. */
    static void awaitOnce(List<String> bodies, Member... members) throws Exception {
        eventually(sorted(bodies), () -> sorted(received(members)));
    }

    /** As {@link #awaitOnce}, for when a queue changes hands and messages may come twice. */
    static void awaitAtLeastOnce(List<String> bodies, Member... members) throws Exception {
        eventually(new TreeSet<>(bodies), () -> new TreeSet<>(received(members)));
    }

    private static List<String> received(Member... members) {
        return Stream.of(members).flatMap(member -> member.bodies().stream()).toList();
    }

    /** Waits until the members hold equal shares of the queues. */
    static void awaitShares(int queues, Member... members) throws Exception {
        eventually(Collections.nCopies(members.length, queues / members.length),
                () -> Stream.of(members).map(member -> member.queues().size()).toList());
        eventually(IntStream.range(0, queues).boxed().toList(),
                () -> Stream.of(members).flatMap(member -> member.queues().stream()).sorted().toList());
    }
}
