package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.junit.jupiter.api.Test;

/** Requests that wait for a consumer's answer. */
class RequestReplyTest extends GroupFixture {
    private static final long REPLY_MILLIS = 60_000;

    @Test
    void eachRequesterGetsItsOwnAnswer() throws Exception {
        String topic = newTopic(1);
        member(topic).handling(RequestReplyTest::answer).start();
        for (String question : List.of("first", "second")) {
            Message reply = producer(GroupFixture::separate).request(message(topic, question), REPLY_MILLIS);
            assertEquals(List.of("re: " + question), bodies(List.of(reply)));
            assertEquals("reply", reply.getProperty(MessageConst.PROPERTY_MESSAGE_TYPE));
        }
    }

    @Test
    void aReplyToAClientThatIsGoneFails() throws Exception {
        String cluster = read(newQueue("a"), 1).get(0).getProperty(MessageConst.PROPERTY_CLUSTER);
        Request.send(Codes.SEND_REPLY, cluster + "_REPLY_TOPIC", 0, new byte[1])
                .with("i", MessageDecoder.messageProperties2String(
                        Map.of("MSG_TYPE", "reply", "CORRELATION_ID", "1", "REPLY_TO_CLIENT", unique("gone"))))
                .expect(Codes.SYSTEM_ERROR);
    }

    private static boolean answer(Member.Delivery request) {
        try {
            PRODUCER.send(MessageUtil.createReplyMessage(request.message(), ("re: " + request.body()).getBytes(UTF_8)));
            return true;
        } catch (Exception e) {
            throw new IllegalStateException(e);
        }
    }
}
