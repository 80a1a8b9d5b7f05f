package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Consumers whose leases the broker renews, and whose retries follow the group's policy. */
class PushConsumerTest extends Fixture {
    @Test
    void membersShareTheMessages() throws Exception {
        String topic = create("");
        Inbox first = new Inbox();
        Inbox second = new Inbox();
        push(topic, first);
        push(topic, second);
        List<String> sent = new ArrayList<>();
        await(() -> "both members to get some", () -> {
            List<String> round = numbered(sent.size() + "-", 10);
            sendEach(topic, round);
            sent.addAll(round);
            return !first.messages().isEmpty() && !second.messages().isEmpty();
        });
        await(() -> "every message", () -> first.messages().size() + second.messages().size() >= sent.size());
        assertBodiesInAnyOrder(sent, Stream.concat(first.messages().stream(), second.messages().stream()).toList());
    }

    @ParameterizedTest
    @ValueSource(strings = {"--backoff 2000 4000", "--doubling 2000"})
    void aFailureIsRetriedAsTheGroupsPolicySays(String policy) throws Exception {
        String topic = create(policy);
        Inbox inbox = new Inbox(message -> message.getDeliveryAttempt() == 3);
        push(topic, inbox);
        send(message(topic, "flaky"));
        assertEquals(List.of(1, 2, 3), inbox.await(3).attempts());
        // Apache's timer may fire a second or two early.
        assertAtLeast(Duration.ofSeconds(differs(0, 2)), inbox.pauseAfter(0));
        assertAtLeast(Duration.ofSeconds(differs(2, 4)), inbox.pauseAfter(1));
    }

    @Test
    void aMessageThatAlwaysFailsBecomesADeadLetter() throws Exception {
        String topic = create("--retries 2 --backoff 1000");
        Inbox inbox = new Inbox(message -> false);
        push(topic, inbox);
        SendReceipt receipt = send(message(topic, "poison").setKeys("key").addProperty("colour", "red"));
        MessageView letter = deadLetter(topic);
        assertEquals(List.of(receipt.getMessageId(), "poison", List.of("key"), "red"), List.of(letter.getMessageId(),
                body(letter), List.copyOf(letter.getKeys()), letter.getProperties().get("colour")));
        assertEquals(List.of(1, 2, 3), inbox.attempts());
    }

    @Test
    void aTopicCanBeAddedWhileRunning() throws Exception {
        String added = create("");
        Inbox inbox = new Inbox();
        push(create(""), inbox).subscribe(added, FilterExpression.SUB_ALL);
        send(message(added, "added"));
        assertEquals(added, inbox.await(1).messages().get(0).getTopic());
    }

    @Test
    void aClosedConsumerGivesItsMessagesBack() throws Exception {
        // In a FIFO group the client keeps a failed message until its next attempt.
        String topic = create("--type FIFO --fifo --queues 1 --backoff 600000");
        send(message(topic, "held").setMessageGroup("key"));
        Inbox inbox = new Inbox(message -> false);
        push(topic, inbox);
        inbox.await(1);
        closeClients();
        assertReturnsPromptly(topic);
    }

    @Test
    @PintleOnly
    void aKilledConsumerGivesItsMessagesBack() throws Exception {
        String topic = create("");
        send(message(topic, "held"));
        Process victim = new ProcessBuilder(ProcessHandle.current().info().command().orElseThrow(), "-Xmx96m",
                "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Duser.home=" + System.getProperty("user.home"),
                "-cp", System.getProperty("java.class.path"), Hoarder.class.getName(), topic)
                .redirectErrorStream(true).start();
        try {
            assertTrue(victim.inputReader().lines().anyMatch("held"::equals), "the consumer got nothing");
            assertNothingArrives(simple(topic));
        } finally {
            victim.destroyForcibly().waitFor();
        }
        assertReturnsPromptly(topic);
    }

    /** Closing takes up to 23 s, and a lease would take 60 s to run out. */
    private void assertReturnsPromptly(String topic) throws Exception {
        long start = System.nanoTime();
        assertEquals("held", body(receiveOne(simple(topic))));
        assertTrue(since(start).toSeconds() < 40, "it took " + since(start));
    }

    /** A consumer in a process of its own, which prints a message and never finishes it. */
    static final class Hoarder extends Fixture {
        public static void main(String[] arguments) throws Exception {
            new Hoarder().push(arguments[0], message -> {
                System.out.println(body(message));
                return new CompletableFuture<ConsumeResult>().join();
            });
            System.in.readAllBytes();
            Runtime.getRuntime().halt(0);
        }
    }
}
