package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RemotingClient;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** A request built field by field, for input that the client would refuse to send. */
final class Request {
    private final RemotingCommand command;
    private RemotingClient connection = Fixture.API.getRemotingClient();

    Request(int code) {
        command = RemotingCommand.createRequestCommand(code, null);
    }

    static Request send(String topic, int queueId, byte[] body) {
        return send(Codes.SEND, topic, queueId, body);
    }

    static Request send(MessageQueue queue, Message message) {
        MessageClientIDSetter.setUniqID(message);
        return send(queue.getTopic(), queue.getQueueId(), message.getBody())
                .with("i", MessageDecoder.messageProperties2String(message.getProperties()));
    }

    static Request batch(MessageQueue queue, byte[] body) {
        return send(Codes.SEND_BATCH, queue.getTopic(), queue.getQueueId(), body).with("m", true);
    }

    static Request send(int code, String topic, int queueId, byte[] body) {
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

    static Request sqlPull(MessageQueue queue, long offset, String expression) {
        return pull(queue.getTopic(), queue.getQueueId(), offset).with("expressionType", "SQL92")
                .with("subscription", expression);
    }

    static Request createTopic(String topic) {
        return new Request(Codes.CREATE_TOPIC).with("topic", topic).with("defaultTopic", "TBW102")
                .with("readQueueNums", 1).with("writeQueueNums", 1).with("perm", Codes.READ | Codes.WRITE)
                .with("topicFilterType", "SINGLE_TAG").with("topicSysFlag", 0).with("order", false);
    }

    static Request createTopic(String topic, int queues, String attributes) {
        return createTopic(topic).with("readQueueNums", queues).with("writeQueueNums", queues)
                .with("attributes", attributes);
    }

    Request with(String field, Object value) {
        command.addExtField(field, value.toString());
        return this;
    }

    Request body(byte[] body) {
        command.setBody(body);
        return this;
    }

    Request about(MessageQueue queue) {
        return with("topic", queue.getTopic()).with("queueId", queue.getQueueId());
    }

    /** A body from a template in which a backtick stands for a double quote. */
    Request json(String template, Object... values) {
        return body(template.replace('`', '"').formatted(values).getBytes(UTF_8));
    }

    Request over(RemotingClient other) {
        connection = other;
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
        RemotingCommand reply = call(server);
        assertEquals(code, reply.getCode(), reply.getRemark());
        return reply;
    }

    /** A numeric field of the reply, which must be a success. */
    long number(String field) throws Exception {
        return Long.parseLong(expect(Codes.SUCCESS).getExtFields().get(field));
    }

    void oneWay() throws Exception {
        connection.invokeOneway(Fixture.BROKER, command, Fixture.TIMEOUT_MILLIS);
    }

    RemotingCommand call(String server) throws Exception {
        return connection.invokeSync(server, command, Fixture.TIMEOUT_MILLIS);
    }
}
