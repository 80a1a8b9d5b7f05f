package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.Writer;
import java.lang.ProcessBuilder.Redirect;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.junit.jupiter.api.Test;

/** What pintle adds: no admin step, its own commands, and a restart that clients ride out. */
@PintleOnly
class OperationsTest extends Fixture {
    @Test
    void aTopicThatTheUserHasNoRightToIsRefusedAtTheStart() {
        Throwable refusal = assertThrows(IllegalStateException.class, () -> CLIENTS.newProducerBuilder()
                .setClientConfiguration(settings.build()).setTopics("another-teams").build());
        while (refusal.getCause() != null) {
            refusal = refusal.getCause();
        }
        assertEquals("UnauthorizedException", refusal.getClass().getSimpleName());
    }

    @Test
    void aFirstProgramSendsEveryTypeWithNoAdminStep() throws Exception {
        String topic = "grpc-first-" + UUID.randomUUID();
        Inbox inbox = new Inbox();
        push(topic, inbox);
        send(message(topic, "normal"));
        send(message(topic, "fifo").setMessageGroup("key"));
        send(message(topic, "delayed").setDeliveryTimestamp(System.currentTimeMillis() + 100));
        Producer producer = closedAfterwards(CLIENTS.newProducerBuilder().setClientConfiguration(settings.build())
                .setTopics(topic).setTransactionChecker(message -> TransactionResolution.UNKNOWN).build());
        Transaction transaction = producer.beginTransaction();
        producer.send(message(topic, "transactional").build(), transaction);
        transaction.commit();
        assertBodiesInAnyOrder(List.of("normal", "fifo", "delayed", "transactional"), inbox.await(4).messages());
    }

    @Test
    void groupShowListsAMemberUntilItCloses() throws Exception {
        String group = create("");
        String client = "@" + ProcessHandle.current().pid() + "@";
        try (SimpleConsumer member = simple(group)) {
            assertNothingArrives(member);
            String shown = pintle("group", "show", group);
            assertTrue(shown.contains(client), shown);
        }
        await(() -> "the member to leave", () -> !pintle("group", "show", group).contains(client));
    }

    @Test
    void aRedrivenDeadLetterReachesTheConsumer() throws Exception {
        String group = create("--retries 0 --backoff 100");
        Inbox inbox = new Inbox(message -> false);
        push(group, inbox);
        send(message(group, "second chance"));
        deadLetter(group);
        assertEquals("dead letters sent back: 1", pintle("dead-letters", "redrive", group));
        assertEquals(List.of("second chance", "second chance"), inbox.await(2).bodies());
        assertEquals(List.of(1, 1), inbox.attempts());
    }

    @Test
    void clientsCarryOnAfterTheBrokerIsKilled() throws Exception {
        Process broker = new ProcessBuilder("stage", "own-broker").redirectError(Redirect.INHERIT).start();
        try (Writer restart = broker.outputWriter()) {
            String endpoint = broker.inputReader().readLine();
            settings.setEndpoints(endpoint);
            Inbox inbox = new Inbox();
            push("orders", inbox);
            SimpleConsumer reader = simple("readers", "orders", FilterExpression.SUB_ALL, POLL);
            send(message("orders", "before"));
            inbox.await(1);

            restart.append('\n').flush();
            assertEquals(endpoint, broker.inputReader().readLine());
            await(() -> "a send", () -> succeeds(producer().sendAsync(message("orders", "after").build())));
            await(() -> "the push consumer", () -> inbox.bodies().contains("after"));
            Set<String> read = new HashSet<>();
            await(() -> "the simple consumer, with " + read, () -> {
                read.addAll(bodies(reader.receiveAsync(32, LONG_LEASE).exceptionally(down -> List.of()).join()));
                return read.equals(Set.of("before", "after"));
            });
        } finally {
            broker.waitFor();
        }
    }

    private static boolean succeeds(CompletableFuture<?> call) {
        return call.handle((result, failure) -> failure == null).join();
    }

    private static String pintle(String command, String action, String group) throws Exception {
        return run(System.getenv("INTEROP_PINTLE"), command, action, group, "-n", System.getenv("INTEROP_NAME_SERVER"));
    }
}
