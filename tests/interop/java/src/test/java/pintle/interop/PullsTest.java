package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Each outcome of a pull that does not wait, and the offsets that come with it. */
@SuppressWarnings("deprecation")
class PullsTest extends Fixture {
    @Test
    void aPullReturnsAtMostWhatItAskedFor() throws Exception {
        MessageQueue queue = newQueue("a", "b", "c", "d", "e");
        PullResult middle = CONSUMER.pull(queue, "*", 1, 2);
        assertPull(middle, PullStatus.FOUND, 3, 0, 5);
        assertEquals(List.of("b", "c"), bodies(middle.getMsgFoundList()));
        PullResult rest = CONSUMER.pull(queue, "*", 3, 32);
        assertPull(rest, PullStatus.FOUND, 5, 0, 5);
        assertEquals(List.of("d", "e"), bodies(rest.getMsgFoundList()));
    }

    @Test
    void theEndOfAQueueHasNoNewMessage() throws Exception {
        assertPull(CONSUMER.pull(newQueue(), "*", 0, 32), PullStatus.NO_NEW_MSG, 0, 0, 0);
        assertPull(CONSUMER.pull(newQueue("a", "b"), "*", 2, 32), PullStatus.NO_NEW_MSG, 2, 0, 2);
    }

    @Test
    void tagsSelectMessagesAndTheOffsetPassesTheRest() throws Exception {
        PullResult result = CONSUMER.pull(taggedQueue(), "red || 绿", 0, 32);
        assertPull(result, PullStatus.FOUND, 5, 0, 5);
        assertEquals(List.of("0", "3"), bodies(result.getMsgFoundList()));
    }

    @Test
    void theBrokerFiltersAndNotJustTheClient() throws Exception {
        String topic = taggedQueue().getTopic();
        RemotingCommand reply = Request.pull(topic, 0, 0).with("subscription", "blue").expect(Codes.SUCCESS);
        assertEquals(List.of("1", "4"), bodies(records(reply)));
    }

    @Test
    void aTagThatMatchesNothingStillAdvances() throws Exception {
        assertPull(CONSUMER.pull(taggedQueue(), "black", 0, 32), PullStatus.NO_MATCHED_MSG, 5, 0, 5);
    }

    @ParameterizedTest
    @ValueSource(longs = {3, Long.MAX_VALUE})
    void anOffsetPastTheEndIsSentToTheEnd(long offset) throws Exception {
        assertPull(CONSUMER.pull(newQueue("a", "b"), "*", offset, 32), PullStatus.OFFSET_ILLEGAL, 2, 0, 2);
    }

    @Test
    void anOffsetInAnEmptyQueueIsSentToZero() throws Exception {
        assertPull(CONSUMER.pull(newQueue(), "*", 5, 32), PullStatus.OFFSET_ILLEGAL, 0, 0, 0);
    }

    @Test
    void aNegativeOffsetIsSentToTheStart() throws Exception {
        RemotingCommand reply = Request.pull(newQueue("a").getTopic(), 0, -1).expect(Codes.OFFSET_MOVED);
        assertEquals("0", reply.getExtFields().get("nextBeginOffset"));
    }

    @Test
    void minAndMaxOffsetsBelongToOneQueue() throws Exception {
        String topic = newTopic(2);
        for (String body : numbered(3)) {
            send(queue(topic, 1), null, body);
        }
        awaitMaxOffset(queue(topic, 1), 3);
        assertEquals(0, CONSUMER.minOffset(queue(topic, 1)));
        assertEquals(0, CONSUMER.minOffset(queue(topic, 0)));
        assertEquals(0, CONSUMER.maxOffset(queue(topic, 0)));
    }

    @Test
    void anUnknownQueueHasOffsetsOfZero() throws Exception {
        for (MessageQueue queue : List.of(queue(newQueue("a").getTopic(), 9), queue(unique("absent"), 0))) {
            assertEquals(0, API.getMinOffset(BROKER, queue, TIMEOUT_MILLIS));
            assertEquals(0, API.getMaxOffset(BROKER, queue, TIMEOUT_MILLIS));
        }
    }

    private static MessageQueue taggedQueue() throws Exception {
        MessageQueue queue = newQueue();
        String[] tags = {"red", "blue", null, "绿", "blue"};
        for (int i = 0; i < tags.length; i++) {
            send(queue, tags[i], Integer.toString(i));
        }
        awaitMaxOffset(queue, tags.length);
        return queue;
    }
}
