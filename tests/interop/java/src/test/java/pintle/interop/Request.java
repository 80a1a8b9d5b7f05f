package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** A request built field by field, for input that the client would refuse to send. */
final class Request {
    private final RemotingCommand command;

    Request(int code) {
        command = RemotingCommand.createRequestCommand(code, null);
    }

    static Request send(String topic, int queueId, byte[] body) {
        return send(Codes.SEND, topic, queueId, body);
    }

    static Request batch(MessageQueue queue, byte[] body) {
        return send(Codes.SEND_BATCH, queue.getTopic(), queue.getQueueId(), body).with("m", true);
    }

    private static Request send(int code, String topic, int queueId, byte[] body) {
        return new Request(code).body(body).with("a", "raw-producers").with("b", topic).with("c", "TBW102")
                .with("d", 4).with("e", queueId).with("f", 0).with("g", System.currentTimeMillis()).with("h", 0);
    }

    static Request pull(String topic, int queueId, long offset) {
        int subscriptionInRequest = 4;
        return new Request(Codes.PULL).with("consumerGroup", "raw-consumers").with("topic", topic)
                .with("queueId", queueId).with("queueOffset", offset).with("maxMsgNums", 32)
                .with("sysFlag", subscriptionInRequest).with("commitOffset", 0).with("suspendTimeoutMillis", 0)
                .with("subscription", "*").with("subVersion", 0).with("expressionType", "TAG");
    }

    static Request createTopic(String topic) {
        return new Request(Codes.CREATE_TOPIC).with("topic", topic).with("defaultTopic", "TBW102")
                .with("readQueueNums", 1).with("writeQueueNums", 1).with("perm", Codes.READ | Codes.WRITE)
                .with("topicFilterType", "SINGLE_TAG").with("topicSysFlag", 0).with("order", false);
    }

    Request with(String field, Object value) {
        command.addExtField(field, value.toString());
        return this;
    }

    Request body(byte[] body) {
        command.setBody(body);
        return this;
    }

    Request encoding(SerializeType encoding) {
        command.setSerializeTypeCurrentRPC(encoding);
        return this;
    }

    /** Sends this to the broker and requires the reply to have the given code. */
    RemotingCommand expect(int code) throws Exception {
        return expect(Fixture.BROKER, code);
    }

    RemotingCommand expect(String server, int code) throws Exception {
        RemotingCommand reply = Fixture.API.getRemotingClient().invokeSync(server, command, Fixture.TIMEOUT_MILLIS);
        assertEquals(code, reply.getCode(), reply.getRemark());
        return reply;
    }
}
