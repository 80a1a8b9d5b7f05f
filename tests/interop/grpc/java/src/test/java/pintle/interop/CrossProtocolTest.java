package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The gRPC client and the remoting client, each reading what the other sends. */
class CrossProtocolTest extends Fixture {
    private static final String NAME_SERVER = System.getenv("INTEROP_NAME_SERVER");

    @ParameterizedTest
    @EnumSource(CompressionType.class)
    void aCompressedRemotingMessageIsReadOverGrpc(CompressionType compression) throws Exception {
        String topic = create("");
        String body = "compressible ".repeat(10_000);
        Message message = new Message(topic, "标签", "first second", body.getBytes(UTF_8));
        message.putUserProperty("città", "Zürich");
        DefaultMQProducer producer = remotingProducer(topic);
        producer.setCompressType(compression);
        String id = producer.send(message).getMsgId();

        MessageView got = receiveOne(simple(topic));
        assertEquals(List.of(id, Optional.of("标签"), List.of("first", "second"), Map.of("città", "Zürich")),
                List.of(got.getMessageId().toString(), got.getTag(), List.copyOf(got.getKeys()), got.getProperties()));
        assertEquals(body, body(got));
    }

    @Test
    void aRemotingBatchIsReadOverGrpc() throws Exception {
        String topic = create("");
        List<String> bodies = numbered("", 5);
        remotingProducer(topic).send(bodies.stream().map(body -> new Message(topic, body.getBytes(UTF_8))).toList());
        assertEquals(bodies, bodies(receive(simple(topic), 5, LONG_LEASE)));
    }

    @Test
    void aGrpcMessageIsReadOverRemoting() throws Exception {
        String topic = create("--type FIFO");
        SendReceipt receipt = send(message(topic, "身体").setTag("标签").setKeys("first", "second")
                .setMessageGroup("key").addProperty("città", "Zürich"));
        DefaultLitePullConsumer consumer = new DefaultLitePullConsumer(topic);
        consumer.setNamesrvAddr(NAME_SERVER);
        consumer.setInstanceName(topic);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.start();
        closedAfterwards(consumer::shutdown);
        consumer.assign(consumer.fetchMessageQueues(topic));

        MessageExt got = consumer.poll(PATIENCE.toMillis()).get(0);
        assertEquals(List.of(receipt.getMessageId().toString(), "身体", "标签", "first second", "key", "Zürich"),
                List.of(got.getMsgId(), new String(got.getBody(), UTF_8), got.getTags(), got.getKeys(),
                        got.getProperty("__SHARDINGKEY"), got.getUserProperty("città")));
    }

    @Test
    void aRemotingProducerRecallsWhatAGrpcProducerScheduled() throws Exception {
        String topic = create("--type DELAY");
        SendReceipt receipt = send(message(topic, "later").setDeliveryTimestamp(System.currentTimeMillis() + 600_000));
        assertEquals(receipt.getMessageId().toString(),
                remotingProducer(topic).recallMessage(topic, receipt.getRecallHandle()));
    }

    private DefaultMQProducer remotingProducer(String name) throws MQClientException {
        DefaultMQProducer producer = new DefaultMQProducer(name);
        producer.setNamesrvAddr(NAME_SERVER);
        producer.setInstanceName(name);
        producer.setSendMsgTimeout((int) PATIENCE.toMillis());
        producer.setMqClientApiTimeout((int) PATIENCE.toMillis());
        producer.start();
        closedAfterwards(producer::shutdown);
        return producer;
    }
}
