package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.nio.ByteBuffer;
import java.util.List;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;
import org.junit.jupiter.api.Test;

/** Header encodings, and requests that concern a connection and not a topic. */
class ConnectionsTest extends Fixture {
    private static final int UNASSIGNED_CODE = 9999;

    /** Every scenario runs once per encoding; this fails if the client stops obeying the switch. */
    @Test
    void theClientUsesTheEncodingOfThisRun() {
        ByteBuffer frame = RemotingCommand.createRequestCommand(Codes.ROUTE, null).encode();
        assertEquals(SerializeType.valueOf(System.getProperty("rocketmq.serialize.type")).getCode(), frame.get(4));
    }

    @Test
    void oneConnectionMayMixEncodings() throws Exception {
        MessageQueue queue = newQueue();
        List<SerializeType> encodings = List.of(SerializeType.JSON, SerializeType.ROCKETMQ, SerializeType.JSON);
        for (SerializeType encoding : encodings) {
            Request.send(queue.getTopic(), 0, new byte[1]).with("i", "编码\u0001" + encoding).encoding(encoding)
                    .expect(Codes.SUCCESS);
        }
        assertEquals(List.of("JSON", "ROCKETMQ", "JSON"),
                read(queue, 3).stream().map(message -> message.getUserProperty("编码")).toList());
    }

    @Test
    void anUnknownRequestLeavesTheConnectionOpen() throws Exception {
        MessageQueue queue = newQueue("before");
        new Request(UNASSIGNED_CODE).body(new byte[100]).expect(Codes.UNKNOWN_REQUEST);
        send(queue, null, "after");
        // The client reconnects silently; that would show as another source port.
        List<MessageExt> stored = read(queue, 2);
        assertEquals(stored.get(0).getBornHost(), stored.get(1).getBornHost());
    }

    @Test
    void theNameServerAlsoRefusesAnUnknownRequest() throws Exception {
        new Request(UNASSIGNED_CODE).expect(NAME_SERVER, Codes.UNKNOWN_REQUEST);
        new Request(Codes.ROUTE).with("topic", "TBW102").expect(NAME_SERVER, Codes.SUCCESS);
    }

    @Test
    void aProducerSaysHelloAndGoodbye() throws Exception {
        String client = unique("client");
        String group = unique("producers");
        String heartbeat = """
                {"clientID":"%s","producerDataSet":[{"groupName":"%s"}],"consumerDataSet":[]}"""
                .formatted(client, group);
        new Request(Codes.HEARTBEAT).body(heartbeat.getBytes(UTF_8)).expect(Codes.SUCCESS);
        new Request(Codes.UNREGISTER).with("clientID", client).with("producerGroup", group).expect(Codes.SUCCESS);
    }
}
