package pintle.migration;

import static pintle.migration.Traffic.PLAIN;
import static pintle.migration.Traffic.message;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Each kind of message that can stay behind on the old broker. */
final class Stragglers implements TransactionListener {
    static final String POPPED = "popped";
    static final int SLOW_DELAY_LEVEL = 5;
    private static final int INVISIBLE_MILLIS = 5000;

    final AtomicInteger pops = new AtomicInteger();
    final Set<String> receivedLate = ConcurrentHashMap.newKeySet();
    volatile LocalTransactionState verdict = LocalTransactionState.UNKNOW;
    private final Traffic traffic;

    Stragglers(Traffic traffic) {
        this.traffic = traffic;
    }

    void openTransaction() throws Exception {
        TransactionMQProducer producer = Traffic.configured(new TransactionMQProducer("payers"));
        producer.setTransactionListener(this);
        producer.start();
        producer.sendMessageInTransaction(message(PLAIN, "half"), null);
        traffic.acknowledged.add("half");
    }

    /** The first delivery outlasts its lease, so a second must come. */
    void popTooSlowly() throws Exception {
        traffic.producer.send(message(POPPED, "popped"), new MessageQueue(POPPED, Move.OLD, 0));
        DefaultMQPushConsumer consumer = Traffic.consumer("poppers", POPPED, body -> {
            if (pops.incrementAndGet() == 1) {
                LockSupport.parkNanos(100 * INVISIBLE_MILLIS * 1_000_000L);
            }
            return true;
        });
        consumer.setClientRebalance(false);
        consumer.setPopInvisibleTime(INVISIBLE_MILLIS);
        consumer.start();
    }

    /** A level below zero makes it a dead letter. */
    void failForLateGroup(String address, int delayLevel) throws Exception {
        var sent = traffic.producer.send(message(PLAIN, "failed"), new MessageQueue(PLAIN, Move.OLD, 0));
        long position = MessageDecoder.decodeMessageId(sent.getOffsetMsgId()).getOffset();
        MessageExt stored = requests().viewMessage(address, PLAIN, position, 3000);
        requests().consumerSendMessageBack(address, Move.OLD, stored, "late", delayLevel, 3000, 16);
    }

    /** As a producer with a stale route would. */
    void setTimer() throws Exception {
        Message timer = message(PLAIN, "timer");
        timer.setDelayTimeSec(3);
        traffic.producer.send(timer, new MessageQueue(PLAIN, Move.OLD, 0));
        traffic.acknowledged.add("timer");
    }

    /** Without a stored offset, this group would skip all that pintle holds by now. */
    void startLateGroup() throws Exception {
        DefaultMQPushConsumer consumer = Traffic.consumer("late", PLAIN, body -> {
            receivedLate.add(body);
            return true;
        });
        // A client instance of its own would report no offsets for its first ten seconds.
        consumer.setInstanceName(traffic.producer.getInstanceName());
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_TIMESTAMP);
        consumer.setConsumeTimestamp("21000101000000");
        consumer.start();
    }

    @SuppressWarnings("deprecation")
    MQClientAPIImpl requests() {
        return traffic.producer.getDefaultMQProducerImpl().getMqClientFactory().getMQClientAPIImpl();
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return verdict;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        return verdict;
    }
}
