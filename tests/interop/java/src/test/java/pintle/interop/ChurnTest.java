package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Consumers that are killed and added while messages flow. */
@JsonOnly
class ChurnTest extends GroupFixture {
    private static final int KEYS = 8;
    private static final int MAX_MESSAGES = 20_000;

    private String topic;
    private Path journal;
    private int sent;

    @BeforeEach
    void prepare(@TempDir Path directory) throws Exception {
        topic = newTopic(4);
        journal = Files.createFile(directory.resolve("journal"));
    }

    @Test
    void nothingIsLost() throws Exception {
        churn(false);
    }

    /** Takes over a minute: the dead member's locks must run out. */
    @Test
    void orderIsKept() throws Exception {
        churn(true);
        // A new holder may repeat messages, but none may come before its predecessor.
        Set<Integer> seen = new HashSet<>();
        for (int number : Worker.consumed(journal, "")) {
            assertTrue(number < KEYS || seen.contains(number - KEYS), number + " overtook " + (number - KEYS));
            seen.add(number);
        }
    }

    private void churn(boolean orderly) throws Exception {
        Process doomed = Worker.spawn(group, topic, orderly, journal, "doomed");
        afterwards(doomed::destroyForcibly);
        Worker.start(member(topic), orderly, journal, "steady");
        sendUntilBusy("doomed");
        send(100);
        doomed.destroyForcibly().waitFor();
        send(100);
        Worker.start(member(topic), orderly, journal, "added");
        send(200);
        eventually(List.of(), () -> {
            Set<Integer> consumed = new HashSet<>(Worker.consumed(journal, ""));
            return IntStream.range(0, sent).filter(number -> !consumed.contains(number)).limit(10).boxed().toList();
        });
        sendUntilBusy("added");
    }

    private void sendUntilBusy(String worker) throws Exception {
        eventually(true, () -> {
            send(KEYS);
            return Worker.consumed(journal, worker).size() >= 20;
        });
    }

    private void send(int count) throws Exception {
        for (int i = 0; i < count && sent < MAX_MESSAGES; i++, sent++) {
            PRODUCER.send(message(topic, Integer.toString(sent)), new SelectMessageQueueByHash(), sent % KEYS);
        }
    }
}
