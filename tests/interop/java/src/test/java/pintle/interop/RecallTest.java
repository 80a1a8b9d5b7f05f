package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

/** The order timeout of docs/scheduling.md, with seconds for minutes. It needs a 5.x client. */
class RecallTest extends Fixture {
    private static String place(String topic, String orderId) throws Exception {
        Message timeout = new Message(topic, orderId.getBytes(UTF_8));
        timeout.setDelayTimeSec(4);
        return PRODUCER.send(timeout).getRecallHandle();
    }

    @Test
    void onlyTheUnpaidOrderTimesOut() throws Exception {
        MessageQueue timeouts = newQueue();
        String paid = place(timeouts.getTopic(), "paid");
        PRODUCER.recallMessage(timeouts.getTopic(), paid);
        place(timeouts.getTopic(), "unpaid");
        assertEquals(List.of("unpaid"), bodies(read(timeouts, 1)));
        await("the handle to be overdue", () -> new Request(Codes.RECALL).with("producerGroup", "shop")
                .with("topic", timeouts.getTopic()).with("recallHandle", paid).call(BROKER).getCode()
                == Codes.ILLEGAL_OPERATION);
    }
}
