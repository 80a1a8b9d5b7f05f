package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.net.InetSocketAddress;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

/** What a consumer sees of a message is what the producer sent. */
class MessagesTest extends Fixture {
    @Test
    void theProducersFieldsRoundTrip() throws Exception {
        MessageQueue queue = newQueue();
        byte[] body = new byte[256];
        for (int i = 0; i < body.length; i++) {
            body[i] = (byte) i;
        }
        Map<String, String> properties = Map.of(
                "plain", "value",
                "城市", "Zürich, 杭州, 🚀",
                "\"quoted\"", "{\"a\":\"b\"}",
                "back\\slash", "C:\\new\\u0041\\",
                "control", "tab\t line\n return\r slash/ separator\u2028.",
                "long", "v".repeat(30_000));
        Message sent = new Message(queue.getTopic(), "标签", "order-1 订单-2", -123_456_789, body, true);
        properties.forEach(sent::putUserProperty);
        PRODUCER.send(sent);

        MessageExt stored = read(queue, 1).get(0);
        assertEquals(queue.getTopic(), stored.getTopic());
        assertArrayEquals(body, stored.getBody());
        assertEquals("标签", stored.getTags());
        assertEquals("order-1 订单-2", stored.getKeys());
        assertEquals(-123_456_789, stored.getFlag());
        properties.forEach((name, value) -> assertEquals(value, stored.getUserProperty(name), name));
    }

    @Test
    void theBrokersFieldsDescribeTheSend() throws Exception {
        MessageQueue queue = queue(newTopic(3), 2);
        send(queue, null, "earlier");
        long before = System.currentTimeMillis();
        SendResult sent = send(queue, null, "checked");
        long after = System.currentTimeMillis();

        MessageClientExt stored = (MessageClientExt) read(queue, 2).get(1);
        assertEquals(2, stored.getQueueId());
        assertEquals(0, stored.getSysFlag());
        assertEquals(0, stored.getReconsumeTimes());
        assertEquals(0, stored.getPreparedTransactionOffset());
        assertNull(stored.getTags());
        assertEquals("DefaultRegion", sent.getRegionId());
        var broker = API.getBrokerClusterInfo(TIMEOUT_MILLIS).getBrokerAddrTable().get(BROKER_NAME);
        assertEquals(broker.getCluster(), stored.getProperty("CLUSTER"));

        // A broker may read a coarse clock.
        long slack = 20;
        assertBetween(before, stored.getBornTimestamp(), after);
        assertBetween(stored.getBornTimestamp() - slack, stored.getStoreTimestamp(), after + slack);

        InetSocketAddress storeHost = (InetSocketAddress) stored.getStoreHost();
        InetSocketAddress bornHost = (InetSocketAddress) stored.getBornHost();
        assertEquals(BROKER, storeHost.getAddress().getHostAddress() + ":" + storeHost.getPort());
        assertEquals("127.0.0.1", bornHost.getAddress().getHostAddress());
        assertBetween(1024, bornHost.getPort(), 65_535);
        assertNotEquals(storeHost.getPort(), bornHost.getPort());

        assertEquals(sent.getMsgId(), stored.getMsgId());
        assertEquals(sent.getOffsetMsgId(), stored.getOffsetMsgId());
        var id = MessageDecoder.decodeMessageId(sent.getOffsetMsgId());
        assertEquals(storeHost, id.getAddress());
        assertEquals(stored.getCommitLogOffset(), id.getOffset());
    }

    @Test
    void theBodyChecksumHasItsTopBitCleared() throws Exception {
        // The standard check input, whose CRC-32 is 0xCBF43926.
        assertEquals(0x4BF43926, read(newQueue("123456789"), 1).get(0).getBodyCRC());
    }

    @Test
    void aCompressedBodyStaysCompressedUntilTheConsumer() throws Exception {
        String body = "compressible ".repeat(10_000);
        MessageExt stored = read(newQueue(body), 1).get(0);
        assertEquals(body, new String(stored.getBody(), UTF_8));
        assertBetween(100, stored.getStoreSize(), 2_000);
    }

    @Test
    void theLargestBodyRoundTrips() throws Exception {
        MessageQueue queue = newQueue();
        byte[] body = new byte[Codes.MAX_BODY];
        new Random(1).nextBytes(body);
        // Compression would grow random bytes past the limit.
        DefaultMQProducer producer = producer(settings -> settings.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE));
        assertEquals(SendStatus.SEND_OK, producer.send(new Message(queue.getTopic(), body)).getSendStatus());
        send(queue, null, "next");

        List<MessageExt> stored = read(queue, 2);
        assertArrayEquals(body, stored.get(0).getBody());
        assertEquals(List.of("next"), bodies(stored.subList(1, 2)));
    }

    private static void assertBetween(long low, long value, long high) {
        assertTrue(low <= value && value <= high, value + " is outside " + low + ".." + high);
    }
}
