package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Optional;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Half messages, settled by their producer or by a check from the broker. */
class TransactionsTest extends Fixture {
    private final List<MessageView> checked = new CopyOnWriteArrayList<>();
    private String topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = create("--type TRANSACTION --queues 1");
    }

    @Test
    void aMessageIsHiddenUntilItIsCommitted() throws Exception {
        Producer producer = producerWith(message -> TransactionResolution.UNKNOWN);
        SimpleConsumer consumer = simple(topic);
        Transaction transaction = producer.beginTransaction();
        SendReceipt receipt = producer.send(message(topic, "paid").setTag("tag").build(), transaction);
        assertNothingArrives(consumer);
        transaction.commit();
        MessageView got = receiveOne(consumer);
        assertEquals(List.of(receipt.getMessageId(), "paid", Optional.of("tag")),
                List.of(got.getMessageId(), body(got), got.getTag()));
    }

    @Test
    void aRolledBackMessageNeverArrives() throws Exception {
        Producer producer = producerWith(message -> TransactionResolution.UNKNOWN);
        begin(producer, "undone").rollback();
        begin(producer, "done").commit();
        assertEquals("done", body(receiveOne(simple(topic))));
    }

    @Test
    void orphansAreSettledByTheChecker() throws Exception {
        Producer producer = producerWith(message -> TransactionResolution.valueOf(body(message)));
        begin(producer, "ROLLBACK");
        begin(producer, "COMMIT");
        await(() -> "both checks", () -> bodies(checked).containsAll(List.of("ROLLBACK", "COMMIT")));
        assertEquals(List.of(topic, "red"), List.of(checked.get(0).getTopic(),
                checked.get(0).getProperties().get("colour")));
        SimpleConsumer consumer = simple(topic);
        assertEquals("COMMIT", body(receiveOne(consumer)));
        assertNothingArrives(consumer);
    }

    @Test
    void anotherProducerOfTheTopicSettlesWhatAClosedOneLeft() throws Exception {
        producerWith(message -> TransactionResolution.COMMIT);
        try (Producer leaver = producerWith(message -> TransactionResolution.UNKNOWN)) {
            begin(leaver, "inherited");
        }
        Inbox inbox = new Inbox();
        push(topic, inbox);
        assertEquals("inherited", inbox.await(1).bodies().get(0));
    }

    private Producer producerWith(TransactionChecker checker) throws ClientException {
        return closedAfterwards(CLIENTS.newProducerBuilder().setClientConfiguration(settings.build())
                .setTopics(topic).setTransactionChecker(message -> {
                    checked.add(message);
                    return checker.check(message);
                }).build());
    }

    private Transaction begin(Producer producer, String body) throws ClientException {
        Transaction transaction = producer.beginTransaction();
        producer.send(message(topic, body).addProperty("colour", "red").build(), transaction);
        return transaction;
    }
}
