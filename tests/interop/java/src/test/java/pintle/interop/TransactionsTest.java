package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Function;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;

/** The stock transactional producer, and the broker's checks on it. */
@Order(1) // Starts first, so that the wait for a second check overlaps with the other scenarios.
class TransactionsTest extends GroupFixture {
    /** Apache looks for transactions to check only every 30 s. pintle's margin is for a busy machine. */
    private static final long LATENESS_MILLIS = differs(90_000, 4_000);

    private record Sent(String id, long startMillis, long endMillis) { }

    private record Check(MessageExt message, long atMillis) {
        String count() {
            return message.getProperty("TRANSACTION_CHECK_TIMES");
        }
    }

    private final List<Check> checks = new CopyOnWriteArrayList<>();
    private MessageQueue queue;

    @BeforeEach
    void createQueue() throws Exception {
        queue = newQueue();
    }

    @Test
    void onlyWhatIsCommittedIsDelivered() throws Exception {
        TransactionMQProducer producer = start(asked -> UNKNOW);
        transact(producer, message("rolled back"), ROLLBACK_MESSAGE);
        transact(producer, message("undecided"), UNKNOW);
        transact(producer, message("committed"), COMMIT_MESSAGE);
        assertHoldsOnly(queue, "committed");
    }

    @Test
    void aCommittedMessageKeepsEveryField() throws Exception {
        String body = "compressible ".repeat(1000);
        Message message = with(new Message(queue.getTopic(), "tag", "key", body.getBytes(UTF_8)), "colour", "red");
        message.setFlag(7);
        // Apache's very first record is at position 0, which also stands for no position.
        send(queue, null, "first");
        Sent sent = transact(start(asked -> UNKNOW), message, COMMIT_MESSAGE);

        MessageExt stored = read(queue, 2).get(1);
        assertEquals(List.of(body), bodies(List.of(stored)));
        assertEquals(List.of(sent.id(), "tag", "key", 7, "red", "true", group),
                List.of(stored.getMsgId(), stored.getTags(), stored.getKeys(), stored.getFlag(),
                        stored.getProperty("colour"), stored.getProperty("TRAN_MSG"), stored.getProperty("PGROUP")));
        assertEquals(Codes.COMMITTED, MessageSysFlag.getTransactionValue(stored.getSysFlag()));
        assertNotEquals(0, stored.getPreparedTransactionOffset());
        eventually(List.of(body), () -> bodies(byKey(queue.getTopic(), "key")));
    }

    @Test
    @JsonOnly
    void onlyAnOpenTransactionIsCheckedAfterSixSeconds() throws Exception {
        TransactionMQProducer producer = start(asked -> COMMIT_MESSAGE);
        transact(producer, message("rolled back"), ROLLBACK_MESSAGE);
        transact(producer, message("committed"), COMMIT_MESSAGE);
        Sent open = transact(producer, with(message("open"), "colour", "red"), UNKNOW);

        Check check = awaitChecks(1).get(0);
        assertOnTime(open, 6_000, check);
        MessageExt asked = check.message();
        assertEquals(List.of("open"), bodies(List.of(asked)));
        assertEquals(List.of(queue, open.id(), "red", group, "1"), List.of(queueOf(asked),
                asked.getTransactionId(), asked.getProperty("colour"), asked.getProperty("PGROUP"), check.count()));
        assertHoldsOnly(queue, "committed", "open");
        assertEquals(1, checks.size());
    }

    @Test
    void aCheckMayComeSoonerAndRollBack() throws Exception {
        TransactionMQProducer producer = start(asked -> asked.getKeys() == null ? ROLLBACK_MESSAGE : COMMIT_MESSAGE);
        Sent sent = transact(producer, checkedAfter(1, "rolled back"), UNKNOW);
        transact(producer, with(checkedAfter(2, "committed"), "KEYS", "paid"), UNKNOW);
        assertOnTime(sent, 1_000, awaitChecks(2).get(0));
        assertHoldsOnly(queue, "committed");
    }

    @Test
    @JsonOnly
    void anUnansweredCheckIsRepeatedAfterThirtySeconds() throws Exception {
        TransactionMQProducer producer = start(asked -> checks.size() == 1 ? UNKNOW : COMMIT_MESSAGE);
        Sent sent = transact(producer, checkedAfter(1, "slow"), UNKNOW);
        assertEquals(List.of("1", "2"), awaitChecks(2).stream().map(Check::count).toList());
        assertOnTime(sent, 31_000, checks.get(1));
        assertHoldsOnly(queue, "slow");
    }

    @Test
    @JsonOnly
    void aProducerThatComesLaterIsAsked() throws Exception {
        TransactionMQProducer gone = start(asked -> UNKNOW);
        transact(gone, checkedAfter(3, "orphan"), UNKNOW);
        gone.shutdown();
        // The check comes due with nobody to ask.
        Thread.sleep(4_000);

        start(asked -> COMMIT_MESSAGE);
        long announced = System.currentTimeMillis();
        Check check = awaitChecks(1).get(0);
        assertNotLate(announced, check);
        // Apache also counts a check that it could not send, if one of its rounds fell in the gap.
        assertTrue(differs(List.of("1", "2"), List.of("1")).contains(check.count()), check.count());
        assertHoldsOnly(queue, "orphan");
    }

    /** The first heartbeat that can reach the broker is half a minute away. */
    @Test
    @PintleOnly
    void aHalfMessageMakesItsProducerKnown() throws Exception {
        TransactionMQProducer producer = startUnannounced(asked -> COMMIT_MESSAGE);
        Sent sent = transact(producer, checkedAfter(1, "open"), UNKNOW);
        assertOnTime(sent, 1_000, awaitChecks(1).get(0));
        assertHoldsOnly(queue, "open");
    }

    private Message message(String body) {
        return message(queue.getTopic(), body);
    }

    private Message checkedAfter(int seconds, String body) {
        return with(message(body), "CHECK_IMMUNITY_TIME_IN_SECONDS", seconds);
    }

    /** A producer that the broker has had a heartbeat from. */
    @SuppressWarnings("deprecation") // Nothing else leads to the client's heartbeat.
    private TransactionMQProducer start(Function<MessageExt, LocalTransactionState> answer) throws Exception {
        TransactionMQProducer producer = startUnannounced(answer);
        var client = producer.getDefaultMQProducerImpl().getmQClientFactory();
        client.updateTopicRouteInfoFromNameServer(queue.getTopic());
        client.sendHeartbeatToAllBrokerWithLock();
        return producer;
    }

    private TransactionMQProducer startUnannounced(Function<MessageExt, LocalTransactionState> answer)
            throws Exception {
        TransactionMQProducer producer = separate(new TransactionMQProducer(group));
        producer.setSendMsgTimeout((int) TIMEOUT_MILLIS);
        producer.setRetryTimesWhenSendFailed(0);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
                return (LocalTransactionState) outcome;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                checks.add(new Check(message, System.currentTimeMillis()));
                return answer.apply(message);
            }
        });
        producer.start();
        afterwards(producer::shutdown);
        return producer;
    }

    private static Sent transact(TransactionMQProducer producer, Message message, LocalTransactionState outcome)
            throws Exception {
        long start = System.currentTimeMillis();
        SendResult sent = producer.sendMessageInTransaction(message, outcome);
        assertEquals(SendStatus.SEND_OK, sent.getSendStatus());
        return new Sent(sent.getMsgId(), start, System.currentTimeMillis());
    }

    private List<Check> awaitChecks(int count) throws Exception {
        eventually(count, checks::size);
        return checks;
    }

    private static void assertOnTime(Sent sent, long delayMillis, Check check) {
        long waited = check.atMillis() - sent.startMillis();
        assertTrue(waited >= delayMillis, "the check came after only " + waited + " ms");
        assertNotLate(sent.endMillis() + delayMillis, check);
    }

    private static void assertNotLate(long dueMillis, Check check) {
        long lateness = check.atMillis() - dueMillis;
        assertTrue(lateness < LATENESS_MILLIS, "the check was " + lateness + " ms late");
    }
}
