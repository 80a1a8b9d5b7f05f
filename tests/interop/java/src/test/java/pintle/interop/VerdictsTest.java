package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Transactions, request by request. The client sends its verdict one way, and so hides the broker's code. */
class VerdictsTest extends GroupFixture {
    private static final String BODY = "half";

    private String topic;
    private MessageQueue queue;
    private Message half;

    @BeforeEach
    void createTopic() throws Exception {
        topic = newTopic(2);
        queue = queue(topic, 0);
        half = with(with(message(topic, BODY), "TRAN_MSG", true), "PGROUP", group);
    }

    @Test
    void aHalfMessageIsInvisibleUntilItsCommit() throws Exception {
        SendResult sent = send(queue, half);
        verdict(sent, Codes.NO_VERDICT).oneWay();
        assertHoldsOnly(queue);
        verdict(sent, Codes.COMMITTED).expect(Codes.SUCCESS);
        var stored = read(queue, 2).get(1);
        assertEquals(List.of(sent.getMsgId(), position(sent)),
                List.of(stored.getMsgId(), stored.getPreparedTransactionOffset()));
    }

    @Test
    void aSecondCommitAddsNothing() throws Exception {
        SendResult sent = send(queue, half);
        verdict(sent, Codes.COMMITTED).expect(Codes.SUCCESS);
        verdict(sent, Codes.COMMITTED).expect(Codes.SUCCESS);
        assertCopies(queue, differs(2, 1));
    }

    @Test
    void aRollbackIsFinal() throws Exception {
        SendResult sent = send(queue, half);
        verdict(sent, Codes.ROLLED_BACK).expect(Codes.SUCCESS);
        verdict(sent, Codes.ROLLED_BACK).expect(Codes.SUCCESS);
        verdict(sent, Codes.COMMITTED).expect(differs(Codes.SUCCESS, Codes.ILLEGAL_OPERATION));
        assertCopies(queue, differs(1, 0));
    }

    @Test
    void aCommitIsFinal() throws Exception {
        SendResult sent = send(queue, half);
        verdict(sent, Codes.COMMITTED).expect(Codes.SUCCESS);
        verdict(sent, Codes.ROLLED_BACK).expect(differs(Codes.SUCCESS, Codes.ILLEGAL_OPERATION));
        assertCopies(queue, 1);
    }

    @Test
    void anotherGroupCannotDecide() throws Exception {
        SendResult sent = send(queue, half);
        for (int outcome : List.of(Codes.ROLLED_BACK, Codes.COMMITTED)) {
            verdict(sent, outcome).with("producerGroup", unique("strangers"))
                    .expect(differs(Codes.SYSTEM_ERROR, Codes.NO_PERMISSION));
        }
        assertHoldsOnly(queue);
        verdict(sent, Codes.COMMITTED).expect(Codes.SUCCESS);
        assertEquals(BODY, bodies(read(queue, 2)).get(1));
    }

    @Test
    void aVerdictOnNoTransactionIsRefused() throws Exception {
        SendResult ordinary = send(queue, null, "ordinary");
        verdict(ordinary, Codes.COMMITTED).expect(differs(Codes.SYSTEM_ERROR, Codes.ILLEGAL_OPERATION));
        assertHoldsOnly(queue, "ordinary");
    }

    @Test
    void aHalfMessageResentToAnotherQueueIsDeliveredOnce() throws Exception {
        SendResult first = send(queue, half);
        SendResult second = send(queue(topic, 1), half);
        assertEquals(differs(false, true), Placement.of(first).equals(Placement.of(second)));
        // The producer commits the one that it heard of, and a check would commit the other.
        verdict(second, Codes.COMMITTED).expect(Codes.SUCCESS);
        verdict(first, Codes.COMMITTED).expect(Codes.SUCCESS);
        assertCopies(queue, 1);
        assertCopies(queue(topic, 1), differs(1, 0));
    }

    @Test
    void aHalfMessageResentAfterItsCommitIsDeliveredOnce() throws Exception {
        verdict(send(queue, half), Codes.COMMITTED).expect(Codes.SUCCESS);
        verdict(send(queue, half), Codes.COMMITTED).expect(Codes.SUCCESS);
        assertCopies(queue, differs(2, 1));
    }

    @Test
    void aHalfMessageResentAfterItsRollbackIsRefused() throws Exception {
        verdict(send(queue, half), Codes.ROLLED_BACK).expect(Codes.SUCCESS);
        Request.send(queue(topic, 1), half).expect(differs(Codes.SUCCESS, Codes.ILLEGAL_OPERATION));
        assertCopies(queue(topic, 1), 0);
    }

    /** Apache's positions here fit in 32 bits, so cutting them changes nothing. */
    @Test
    void aPositionCutToThirtyTwoBitsIsEnough() throws Exception {
        // Among several keys and queues, some are on a shard whose number the cut removes.
        int transactions = 4;
        for (int i = 0; i < 2 * transactions; i++) {
            SendResult sent = send(queue(topic, i % 2), with(half, "UNIQ_KEY", unique("key")));
            verdict(sent, Codes.COMMITTED).with("commitLogOffset", (int) position(sent)).expect(Codes.SUCCESS);
        }
        assertCopies(queue, transactions);
        assertCopies(queue(topic, 1), transactions);
    }

    @ParameterizedTest
    @ValueSource(strings = {"msgId", "transactionId"})
    void anIdStandsInForAZeroPosition(String idField) throws Exception {
        // Keeps the half message from being Apache's first record, whose position really is 0.
        send(queue(topic, 1), null, "first");
        bareVerdict(Codes.COMMITTED).with(idField, send(queue, half).getMsgId()).with("commitLogOffset", 0)
                .expect(differs(Codes.SYSTEM_ERROR, Codes.SUCCESS));
        assertCopies(queue, differs(0, 1));
    }

    @ParameterizedTest
    @ValueSource(strings = {"msgId", "transactionId"})
    void anIdStandsInForAMissingPosition(String idField) throws Exception {
        bareVerdict(Codes.COMMITTED).with(idField, send(queue, half).getMsgId())
                .expect(differs(Codes.SYSTEM_ERROR, Codes.SUCCESS));
        assertCopies(queue, differs(0, 1));
    }

    @Test
    void aProducerMayStillDecideAfterTheImmunityTime() throws Exception {
        SendResult sent = send(queue, with(half, "CHECK_IMMUNITY_TIME_IN_SECONDS", 1));
        // Apache raises the time to 6 s for this purpose.
        Thread.sleep(differs(6_500, 1_500));
        verdict(sent, Codes.COMMITTED).expect(differs(Codes.ILLEGAL_OPERATION, Codes.SUCCESS));
        assertCopies(queue, differs(0, 1));
    }

    @ParameterizedTest
    @ValueSource(strings = {"DELAY", "TIMER_DELAY_SEC"})
    void aDelayedTransactionIsRefused(String property) throws Exception {
        Request.send(queue, with(half, property, 18)).expect(differs(Codes.SUCCESS, Codes.BAD_MESSAGE));
        assertCopies(queue, 0);
    }

    @Test
    void aHalfMessageWithoutAGroupIsRefused() throws Exception {
        Request.send(queue, with(message(topic, BODY), "TRAN_MSG", true))
                .expect(differs(Codes.SUCCESS, Codes.BAD_MESSAGE));
        assertCopies(queue, 0);
    }

    @ParameterizedTest
    @ValueSource(strings = {"commit", "rollback"})
    @PintleOnly
    void anOperatorListsAndDecides(String decision) throws Exception {
        String id = send(queue, half).getMsgId();
        String listed = transactionCommand(true, "list").lines().filter(line -> line.contains(id)).findAny()
                .orElseThrow();
        assertTrue(listed.contains(topic) && listed.contains(group), listed);

        boolean commit = decision.equals("commit");
        transactionCommand(true, decision, id);
        assertFalse(transactionCommand(true, "list").contains(id));
        assertNotEquals("", transactionCommand(false, commit ? "rollback" : "commit", id));
        assertCopies(queue, commit ? 1 : 0);
    }

    /** Runs {@code pintle transaction}, and returns what it printed. */
    private static String transactionCommand(boolean succeeds, String... arguments) throws Exception {
        List<String> command = new ArrayList<>(List.of(System.getProperty("interop.pintle"), "transaction"));
        Collections.addAll(command, arguments);
        Collections.addAll(command, "-n", NAME_SERVER);
        Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes(), UTF_8);
        assertEquals(succeeds, process.waitFor() == 0, output);
        return output;
    }

    /** What the Java client would send. */
    private Request verdict(SendResult sent, int outcome) throws Exception {
        return bareVerdict(outcome).with("tranStateTableOffset", sent.getQueueOffset())
                .with("commitLogOffset", position(sent)).with("msgId", sent.getMsgId());
    }

    private Request bareVerdict(int outcome) {
        return new Request(Codes.END_TRANSACTION).with("producerGroup", group).with("commitOrRollback", outcome)
                .with("tranStateTableOffset", 0).with("fromTransactionCheck", false);
    }

    private static long position(SendResult sent) throws Exception {
        return MessageDecoder.decodeMessageId(sent.getOffsetMsgId()).getOffset();
    }

    private static void assertCopies(MessageQueue queue, int count) throws Exception {
        assertHoldsOnly(queue, Collections.nCopies(count, BODY).toArray(String[]::new));
    }
}
