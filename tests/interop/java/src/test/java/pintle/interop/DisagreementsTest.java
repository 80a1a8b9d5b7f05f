package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Members of one group that differ in filter or topic, or share an id. Apache loses or strands messages here. */
@JsonOnly
@PintleOnly
class DisagreementsTest extends GroupFixture {
    private static final List<String> RED = List.of("red 0", "red 1", "red 2", "red 3");
    private static final List<String> BLUE = List.of("blue 0", "blue 1", "blue 2", "blue 3");

    private String topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = newTopic(2);
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aRollingDeployLosesNothingThatTheNewFilterWants(boolean sql) throws Exception {
        Member old = member(topic).tags("red").start();
        Member fresh = (sql ? member(topic).sql("TAGS = 'blue'") : member(topic).tags("blue")).start();
        awaitShares(2, old, fresh);
        spread(topic, 2, "blue", BLUE);
        spread(topic, 2, "red", RED);
        // What a member does not want must not hold up what it does.
        for (int id = 0; id < 2; id++) {
            MessageQueue queue = queue(topic, id);
            eventually(4L, () -> storedOffset(queue));
        }
        assertTrue(RED.containsAll(old.bodies()) && old.bodies().size() >= 2, old.bodies().toString());
        old.stop();
        awaitAtLeastOnce(BLUE, fresh);
        assertEquals(Set.of(topic),
                fresh.deliveries().stream().map(delivery -> delivery.message().getTopic()).collect(Collectors.toSet()));
    }

    @Test
    void anOrderedQueueWaitsForTheMemberThatWantsItsNextMessage() throws Exception {
        Member old = member(topic).orderly().tags("red").start();
        Member fresh = member(topic).orderly().tags("red || blue").start();
        awaitShares(2, old, fresh);
        MessageQueue queue = queue(topic, old.queues().get(0));
        send(queue, "red", "before");
        awaitOnce(List.of("before"), old);
        eventually(1L, () -> storedOffset(queue));
        send(queue, "blue", "blocker");
        send(queue, "red", "after");
        Thread.sleep(2_000);
        assertEquals(List.of("before"), old.bodies());
        old.stop();
        eventually(List.of("blocker", "after"), fresh::bodies);
    }

    @Test
    void broadcastingMembersEachGetTheirOwnFilter() throws Exception {
        Member red = member(topic).broadcasting().tags("red").start();
        Member blue = member(topic).broadcasting().tags("blue").start();
        spread(topic, 2, "red", RED);
        spread(topic, 2, "blue", BLUE);
        awaitOnce(RED, red);
        awaitOnce(BLUE, blue);
    }

    @Test
    void membersWithDifferentTopicsLeaveNoQueueUnread() throws Exception {
        String otherTopic = newTopic(2);
        Member first = member(topic).start();
        Member second = member(otherTopic).start();
        spread(topic, 2, null, RED);
        spread(otherTopic, 2, null, BLUE);
        awaitOnce(RED, first);
        awaitOnce(BLUE, second);
    }

    @Test
    void membersWithOneClientIdReadEverythingOnce(@TempDir Path directory) throws Exception {
        Path journal = Files.createFile(directory.resolve("journal"));
        String name = unique("twin");
        // Within one JVM, clients with the same id would share a connection.
        afterwards(Worker.spawn(group, topic, false, journal, name)::destroyForcibly);
        Worker.start(member(topic).with(consumer -> consumer.setInstanceName(name)), false, journal, name);
        List<Integer> numbers = IntStream.range(0, 40).boxed().toList();
        spread(topic, 2, null, numbers.stream().map(String::valueOf).toList());
        eventually(List.of(20L, 20L), () -> List.of(storedOffset(queue(topic, 0)), storedOffset(queue(topic, 1))));
        assertEquals(numbers, sorted(Worker.consumed(journal, name)));
    }
}
