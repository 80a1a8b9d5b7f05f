package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apache.rocketmq.v2.Code;
import java.net.InetAddress;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageId;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Normal messages, and what a client needs to connect. */
class MessagesTest extends Fixture {
    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void everyFieldArrivesWithAndWithoutTls(boolean tls) throws Exception {
        settings.enableSsl(tls);
        String topic = create("");
        long before = System.currentTimeMillis();
        SendReceipt receipt = send(message(topic, "身体").setTag("标签").setKeys("first", "ключ")
                .addProperty("colour", "red").addProperty("città", "Zürich 🚲"));
        long after = System.currentTimeMillis();

        MessageView got = receiveOne(simple(topic));
        assertEquals(List.of(receipt.getMessageId(), topic, "身体", 1),
                List.of(got.getMessageId(), got.getTopic(), body(got), got.getDeliveryAttempt()));
        assertEquals(Optional.of("标签"), got.getTag());
        assertEquals(List.of("first", "ключ"), List.copyOf(got.getKeys()));
        assertEquals(Map.of("colour", "red", "città", "Zürich 🚲"), got.getProperties());
        assertEquals(InetAddress.getLocalHost().getHostName(), got.getBornHost());
        assertTrue(before <= got.getBornTimestamp() && got.getBornTimestamp() <= after);
    }

    @Test
    void whatWasNotSetArrivesEmpty() throws Exception {
        String topic = create("");
        send(message(topic, "bare"));
        MessageView got = receiveOne(simple(topic));
        assertEquals(Collections.nCopies(5, Optional.empty()), List.of(got.getTag(), got.getMessageGroup(),
                got.getLiteTopic(), got.getPriority(), got.getDeliveryTimestamp()));
        assertEquals(List.of(), List.copyOf(got.getKeys()));
        assertEquals(Map.of(), got.getProperties());
    }

    @Test
    void theEndpointIsTheOnlySettingNeeded() throws Exception {
        String topic = create("");
        send(message(topic, "warms the client up, for the default timeout is short"));
        settings = ClientConfiguration.newBuilder().setEndpoints(ENDPOINT);
        Inbox inbox = new Inbox();
        push(topic, inbox);
        closedAfterwards(CLIENTS.newProducerBuilder().setClientConfiguration(settings.build()).build())
                .send(message(topic, "by default").build());
        await(() -> "the message", () -> inbox.bodies().contains("by default"));
    }

    @Test
    void theEndpointMayBeAHostName() throws Exception {
        settings.setEndpoints(ENDPOINT.replace("127.0.0.1", "localhost"));
        String topic = create("");
        send(message(topic, "named"));
        assertEquals("named", body(receiveOne(simple(topic))));
    }

    @Test
    void theLargestBodyArrivesIntactAndALargerIsRefused() throws Exception {
        String topic = create("");
        byte[] body = new byte[(4 << 20) - differs(1024, 0)];
        new Random(1).nextBytes(body);
        send(message(topic, "replaced").setBody(body));
        assertEquals(ByteBuffer.wrap(body), receiveOne(simple(topic)).getBody());
        MessageBuilder larger = message(topic, "replaced").setBody(new byte[(4 << 20) + 1]);
        Exception refusal = assertThrows(ClientException.class, () -> send(larger));
        assertTrue(refusal.getMessage().contains("max size=4194304"), refusal::toString);
    }

    @Test
    void asynchronousSendsReachEachGroupOnce() throws Exception {
        String topic = create("");
        List<String> bodies = numbered("", 100);
        List<CompletableFuture<SendReceipt>> sends = new ArrayList<>();
        for (String body : bodies) {
            sends.add(producer().sendAsync(message(topic, body).build()));
        }
        Set<MessageId> ids = sends.stream().map(sent -> sent.join().getMessageId()).collect(Collectors.toSet());
        for (String group : List.of(topic, create(""))) {
            List<MessageView> got = receive(simple(group, topic, FilterExpression.SUB_ALL, POLL), 100, LONG_LEASE);
            assertBodiesInAnyOrder(bodies, got);
            assertEquals(ids, got.stream().map(MessageView::getMessageId).collect(Collectors.toSet()));
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"FIFO", "DELAY", "TRANSACTION", "PRIORITY", "LITE"})
    void theRouteTellsTheClientThatATopicTakesOneTypeOnly(String type) throws Exception {
        String topic = create("--type " + type);
        producer().send(message(create(""), "fetches the settings").build());
        Exception refusal = assertThrows(Exception.class, () -> send(message(topic, "normal")));
        assertTrue(refusal.getMessage().contains("acceptMessageTypes=[" + type + "]"), refusal::toString);
    }

    @Test
    void aReservedPropertyIsRefused() throws Exception {
        String topic = create("");
        assertRefused(Code.ILLEGAL_MESSAGE_PROPERTY_KEY, () -> send(message(topic, "x").addProperty("TAGS", "x")));
    }

    @Test
    void aHigherPriorityIsDeliveredFirst() throws Exception {
        String topic = create("--type PRIORITY --queues 4");
        for (int priority : new int[] {1, 0, 9, 2}) {
            send(message(topic, "" + priority).setPriority(priority));
        }
        // Apache acknowledges a message before it indexes it. Another group shows when it has.
        receive(simple(create(""), topic, FilterExpression.SUB_ALL, POLL), 4, LONG_LEASE);
        SimpleConsumer consumer = simple(topic);
        for (int priority : new int[] {9, 2, 1, 0}) {
            MessageView got = consumer.receive(1, LONG_LEASE).get(0);
            assertEquals(List.of("" + priority, Optional.of(priority)), List.of(body(got), got.getPriority()));
        }
    }
}
