package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apache.rocketmq.v2.Code;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Messages with a delivery time, and their recall. */
class DelayTest extends Fixture {
    private static final Code BAD_RECALL = differs(Code.INTERNAL_SERVER_ERROR, Code.BAD_REQUEST);

    private String topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = create("--type DELAY");
    }

    @Test
    void aMessageIsNeverEarly() throws Exception {
        SimpleConsumer consumer = simple(topic);
        long due = System.currentTimeMillis() + 4321;
        SendReceipt receipt = send(message(topic, "due").setDeliveryTimestamp(due));
        MessageView got = receiveOne(consumer);
        long early = due - System.currentTimeMillis();
        assertTrue(early <= differs(1000, 0), early + " ms early");
        assertEquals(List.of(receipt.getMessageId(), Optional.of(due)),
                List.of(got.getMessageId(), got.getDeliveryTimestamp()));
    }

    @Test
    void aTimeInThePastMeansNow() throws Exception {
        sendIn(Duration.ofHours(-1), "overdue");
        Inbox inbox = new Inbox();
        push(topic, inbox);
        assertEquals(List.of("overdue"), inbox.await(1).bodies());
    }

    @Test
    void aRecalledMessageNeverArrives() throws Exception {
        SimpleConsumer consumer = simple(topic);
        sendIn(Duration.ofHours(1), "connects the producer");
        SendReceipt receipt = sendIn(Duration.ofSeconds(8), "recalled");
        assertEquals(receipt.getMessageId(), producer().recallMessage(topic, receipt.getRecallHandle()).getMessageId());
        sendIn(Duration.ofSeconds(9), "kept");
        assertEquals("kept", body(receiveOne(consumer)));
    }

    @Test
    void aDeliveredMessageCannotBeRecalled() throws Exception {
        sendIn(Duration.ofHours(1), "connects the producer");
        SendReceipt receipt = sendIn(Duration.ofSeconds(4), "gone");
        receiveOne(simple(topic));
        Thread.sleep(differs(1000, 0));
        assertRefused(BAD_RECALL, () -> producer().recallMessage(topic, receipt.getRecallHandle()));
    }

    @Test
    void aHandleMustBeWellFormedAndOfItsTopic() throws Exception {
        String handle = sendIn(Duration.ofHours(1), "waiting").getRecallHandle();
        String other = create("--type DELAY");
        assertRefused(BAD_RECALL, () -> producer().recallMessage(topic, "nonsense"));
        assertRefused(BAD_RECALL, () -> producer().recallMessage(other, handle));
    }

    @Test
    void deliveryIsLimitedToADayByApacheAndAYearByPintle() throws Exception {
        Duration limit = Duration.ofDays(differs(1, 366));
        assertFalse(sendIn(limit.minusMinutes(1), "just inside").getRecallHandle().isEmpty());
        assertRefused(Code.ILLEGAL_DELIVERY_TIME, () -> sendIn(limit.plusMinutes(2), "just outside"));
    }

    private SendReceipt sendIn(Duration delay, String body) throws ClientException {
        return send(message(topic, body).setDeliveryTimestamp(System.currentTimeMillis() + delay.toMillis()));
    }
}
