import java.io.PrintStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.Scanner;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.LongAdder;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/** Load from the stock client. Each line of input is: name server, kind, topic, size, width, extent. */
public final class StockLoad {
    private static final PrintStream REPORT = System.out;
    private static final long SETTLING = 1000;
    private static final long PATIENCE = 600_000;
    private static final LongAdder HANDLED = new LongAdder();

    private StockLoad() {
    }

    public static void main(String[] arguments) {
        System.setOut(System.err);
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> fail(failure));
        for (Scanner input = new Scanner(System.in); input.hasNext();) {
            try {
                run(input.next(), input.next(), input.next(), input.nextInt(), input.nextInt(), input.nextLong());
            } catch (Exception failure) {
                fail(failure);
            }
        }
    }

    private static void fail(Throwable failure) {
        failure.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    /** Senders run for an extent of milliseconds, and each group until it has read that many messages. */
    private static void run(String server, String kind, String topic, int size, int width, long extent)
            throws Exception {
        List<Runnable> endings = new ArrayList<>();
        boolean reads = kind.equals("push");
        HANDLED.reset();
        if (!reads) {
            byte[] body = new byte[size];
            new Random().nextBytes(body);
            endings.add(produce(server, new Message(topic, "tag", body), kind.equals("sync"), width));
            Thread.sleep(SETTLING);
        }
        long start = System.currentTimeMillis();
        long before = HANDLED.sum();
        while (reads && endings.size() < width) {
            endings.add(consume(server, topic, "stock-" + System.nanoTime())::shutdown);
        }
        while (reads ? HANDLED.sum() < width * extent : System.currentTimeMillis() < start + extent) {
            Thread.sleep(10);
            if (System.currentTimeMillis() > start + PATIENCE) {
                throw new IllegalStateException("the run has stalled at " + HANDLED);
            }
        }
        long handled = HANDLED.sum() - before;
        long elapsed = System.currentTimeMillis() - start;
        endings.forEach(Runnable::run);
        REPORT.printf("{\"started_at_ms\": %d, \"millis\": %d, \"messages\": %d}%n", start, elapsed, handled);
    }

    private static DefaultMQPushConsumer consume(String server, String topic, String group) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        consumer.setNamesrvAddr(server);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeMessageBatchMaxSize(32);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            HANDLED.add(messages.size());
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return consumer;
    }

    /** With as many threads that each wait for their send, or with one that has as many in flight. */
    private static Runnable produce(String server, Message pattern, boolean waits, int width) throws Exception {
        DefaultMQProducer producer = new DefaultMQProducer("stock");
        producer.setNamesrvAddr(server);
        producer.setSendMsgTimeout(20_000);
        producer.start();
        AtomicBoolean goesOn = new AtomicBoolean(true);
        Semaphore room = new Semaphore(width);
        SendCallback count = new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                HANDLED.add(result.getSendStatus() == SendStatus.SEND_OK ? 1 : 0);
                room.release();
            }

            @Override
            public void onException(Throwable failure) {
                fail(failure);
            }
        };
        Runnable send = () -> {
            for (room.acquireUninterruptibly(); goesOn.get(); room.acquireUninterruptibly()) {
                Message message = new Message(pattern.getTopic(), pattern.getTags(), pattern.getBody());
                try {
                    if (waits) {
                        count.onSuccess(producer.send(message));
                    } else {
                        producer.send(message, count);
                    }
                } catch (Exception failure) {
                    fail(failure);
                }
            }
            room.release();
        };
        for (int thread = 0; thread < (waits ? width : 1); thread++) {
            new Thread(send).start();
        }
        return () -> {
            goesOn.set(false);
            room.acquireUninterruptibly(width);
            producer.shutdown();
            room.release(width);
        };
    }
}
