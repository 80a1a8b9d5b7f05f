package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.netty.channel.ChannelHandlerContext;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.netty.NettyRequestProcessor;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;

/** A group member driven request by request, on its own connection, that shows what the broker sends to it. */
final class Peer implements NettyRequestProcessor {
    final String clientId;

    private final String group;
    private final NettyRemotingClient connection = new NettyRemotingClient(new NettyClientConfig());
    private final BlockingQueue<RemotingCommand> notices = new LinkedBlockingQueue<>();

    Peer(String group, String clientId) {
        this.group = group;
        this.clientId = clientId;
        connection.registerProcessor(Codes.MEMBERS_CHANGED, this, null);
        connection.start();
    }

    Peer join(String topic) throws Exception {
        return join(topic, "CONSUME_FROM_LAST_OFFSET");
    }

    Peer join(String topic, String from) throws Exception {
        call(new Request(Codes.HEARTBEAT).json("""
                {`clientID`:`%s`,`producerDataSet`:[],`consumerDataSet`:[{`groupName`:`%s`,
                `consumeType`:`CONSUME_PASSIVELY`,`messageModel`:`CLUSTERING`,`consumeFromWhere`:`%s`,
                `subscriptionDataSet`:[{`topic`:`%s`,`subString`:`*`,`subVersion`:1,`expressionType`:`TAG`}]}]}""",
                clientId, group, from, topic));
        return this;
    }

    void leave() throws Exception {
        call(new Request(Codes.UNREGISTER).with("clientID", clientId).with("consumerGroup", group));
    }

    /** Closes the connection without a goodbye. */
    void disconnect() {
        connection.shutdown();
    }

    List<String> members() throws Exception {
        RemotingCommand reply = call(new Request(Codes.MEMBERS).with("consumerGroup", group));
        return ((List<?>) GroupFixture.json(reply).get("consumerIdList")).stream().map(String::valueOf).sorted()
                .toList();
    }

    /** Asks for the locks and returns the ids of the queues granted. */
    List<Integer> lock(String topic, int... queueIds) throws Exception {
        return ((List<?>) GroupFixture.json(locking(Codes.LOCK, topic, queueIds)).get("lockOKMQSet")).stream()
                .map(queue -> (Integer) ((Map<?, ?>) queue).get("queueId")).sorted().toList();
    }

    void unlock(String topic, int... queueIds) throws Exception {
        locking(Codes.UNLOCK, topic, queueIds);
    }

    /** Requires that {@code change} makes the broker tell this member to rebalance. */
    void expectNotice(Callable<?> change) throws Exception {
        // Lets notices of earlier changes arrive, so that none passes for the one awaited.
        RemotingCommand notice;
        do {
            notice = notices.poll(500, TimeUnit.MILLISECONDS);
        } while (notice != null);
        change.call();
        notice = notices.poll(Fixture.TIMEOUT_MILLIS, TimeUnit.MILLISECONDS);
        assertNotNull(notice, "no notice came");
        assertEquals(group, notice.getExtFields().get("consumerGroup"));
        assertTrue(notice.isOnewayRPC());
    }

    Request own(Request request) {
        return request.over(connection);
    }

    private RemotingCommand call(Request request) throws Exception {
        return own(request).expect(Codes.SUCCESS);
    }

    private RemotingCommand locking(int code, String topic, int... queueIds) throws Exception {
        String queues = IntStream.of(queueIds)
                .mapToObj(id -> RemotingSerializable.toJson(Fixture.queue(topic, id), false))
                .collect(Collectors.joining(","));
        return call(new Request(code).json("{`consumerGroup`:`%s`,`clientId`:`%s`,`mqSet`:[%s]}",
                group, clientId, queues));
    }

    @Override
    public RemotingCommand processRequest(ChannelHandlerContext context, RemotingCommand request) {
        notices.add(request);
        return null;
    }

    @Override
    public boolean rejectRequest() {
        return false;
    }
}
