package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Stored offsets, where a group without one starts, and offsets by time. */
class OffsetsTest extends GroupFixture {
    @Test
    void aCommitBelongsToOneQueueAndMayMoveBack() throws Exception {
        String topic = newTopic(2);
        MessageQueue queue = queue(topic, 0);
        spread(topic, 2, null, numbered(6));
        awaitMaxOffset(queue, 3);
        putGroup("");
        for (long offset : new long[] {3, 1}) {
            commit(queue, offset).expect(Codes.SUCCESS);
            assertEquals(offset, storedOffset(queue));
        }
        assertEquals(NO_OFFSET, storedOffset(queue(topic, 1)));
    }

    @Test
    void aPullCanCarryACommit() throws Exception {
        MessageQueue queue = newQueue("a", "b", "c");
        int commitAndSubscription = 1 | 4;
        pull(queue, 2).with("sysFlag", commitAndSubscription).with("commitOffset", 2).expect(Codes.SUCCESS);
        eventually(2L, () -> storedOffset(queue));
    }

    @Test
    void aCommitBeyondTheEnd() throws Exception {
        MessageQueue queue = newQueue("a", "b");
        putGroup("");
        commit(queue, 1).expect(Codes.SUCCESS);
        commit(queue, 1_000).expect(differs(Codes.SUCCESS, Codes.BAD_PARAMETER));
        assertEquals(differs(1_000L, 1L), storedOffset(queue));
    }

    @Test
    void aYoungQueueStartsAtZero() throws Exception {
        assertEquals(0, request(Codes.STORED_OFFSET, newQueue("a", "b")).number("offset"));
    }

    @Test
    void aYoungEmptyQueue() throws Exception {
        request(Codes.STORED_OFFSET, newQueue()).expect(differs(Codes.NOT_FOUND, Codes.SUCCESS));
    }

    @Test
    void aMemberThatStartsFromATimeIsLeftToFindIt() throws Exception {
        MessageQueue queue = newQueue("a");
        peer().join(queue.getTopic(), "CONSUME_FROM_TIMESTAMP").own(request(Codes.STORED_OFFSET, queue))
                .expect(differs(Codes.SUCCESS, Codes.NOT_FOUND));
    }

    /** The time is that of one of three messages, plus a shift. */
    @ParameterizedTest
    @CsvSource({
        "LOWER, 0, -1, 0", "LOWER, 0, 0, 0", "LOWER, 1, -1, 1", "LOWER, 1, 0, 1", "LOWER, 1, 1, 2", "LOWER, 2, 1, 3",
        "UPPER, 0, -1, 0", "UPPER, 0, 0, 0", "UPPER, 1, -1, 0", "UPPER, 1, 0, 1", "UPPER, 1, 1, 1", "UPPER, 2, 1, 2"})
    void searchByTime(String boundary, int message, long shift, long expected) throws Exception {
        MessageExt near = spacedMessages(3, 5).get(message);
        assertEquals(expected, request(Codes.SEARCH_OFFSET, queueOf(near)).with("boundaryType", boundary)
                .with("timestamp", near.getStoreTimestamp() + shift).number("offset"));
    }

    @Test
    void theClientSearchesForTheLowerBoundary() throws Exception {
        MessageExt second = spacedMessages(3, 5).get(1);
        assertEquals(2, PRODUCER.searchOffset(queueOf(second), second.getStoreTimestamp() + 1));
        assertEquals(0, PRODUCER.searchOffset(newQueue(), System.currentTimeMillis()));
    }

    @Test
    void theEarliestTimeIsThatOfTheFirstMessage() throws Exception {
        MessageExt first = spacedMessages(2, 5).get(0);
        assertEquals(first.getStoreTimestamp(), request(Codes.EARLIEST_TIME, queueOf(first)).number("timestamp"));
        assertEquals(-1, request(Codes.EARLIEST_TIME, newQueue()).number("timestamp"));
    }
}
