package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

/** Group settings, and deleting groups and topics. */
class AdministrationTest extends GroupFixture {
    @Test
    void settingsAreReadBackAsWritten() throws Exception {
        putGroup("");
        assertEquals(List.of(group, true, 16, false), settings());
        putGroup(",`consumeEnable`:false,`retryMaxTimes`:3,`consumeMessageOrderly`:true");
        assertEquals(List.of(group, false, 3, true), settings());
    }

    @Test
    void aRetryPolicyIsReadBack() throws Exception {
        putGroup(",`groupRetryPolicy`:{`type`:`CUSTOMIZED`,`customizedRetryPolicy`:{`next`:[1000,2000]}}");
        Map<?, ?> policy = (Map<?, ?>) config().get("groupRetryPolicy");
        assertEquals("CUSTOMIZED", policy.get("type"));
        assertEquals(List.of(1000, 2000), ((Map<?, ?>) policy.get("customizedRetryPolicy")).get("next"));
    }

    @Test
    void consumingCanBeSwitchedOffAndOn() throws Exception {
        MessageQueue queue = newQueue("a");
        putGroup(",`consumeEnable`:false");
        pull(queue, 0).expect(Codes.NO_PERMISSION);
        putGroup(",`consumeEnable`:true");
        pull(queue, 0).expect(Codes.SUCCESS);
    }

    @Test
    void aDeletedGroupStartsClean() throws Exception {
        MessageQueue queue = newQueue("a", "b");
        putGroup(",`retryMaxTimes`:3");
        commit(queue, 2).expect(Codes.SUCCESS);
        deleteGroup();
        assertEquals(NO_OFFSET, storedOffset(queue));
        pull(queue, 0).expect(Codes.SUCCESS);
        assertEquals(List.of(group, true, 16, false), settings());
    }

    @Test
    void aDeletedGroupTakesItsTopicsAlong() throws Exception {
        MessageExt message = read(newQueue("a"), 1).get(0);
        peer().join(message.getTopic()).leave();
        sendBack(message, -1).expect(Codes.SUCCESS);
        deadLetters(1);
        deleteGroup();
        for (String topic : List.of(retryTopic, deadLetterTopic)) {
            assertEquals(differs(true, false), route(topic) != null, topic);
        }
    }

    @Test
    void aDeletedTopicStartsClean() throws Exception {
        MessageExt old = spacedMessages(2, 0).get(0);
        MessageQueue queue = queueOf(old);
        String topic = queue.getTopic();
        putGroup("");
        commit(queue, 2).expect(Codes.SUCCESS);
        new Request(Codes.DELETE_TOPIC).with("topic", topic).expect(Codes.SUCCESS);
        // On Apache a registration already under way can bring the route back.
        eventually(null, () -> {
            new Request(Codes.DELETE_ROUTE).with("topic", topic).expect(NAME_SERVER, Codes.SUCCESS);
            return route(topic);
        });
        pull(queue, 0).expect(Codes.NO_TOPIC);

        putTopic(topic, 1, 1, Codes.READ | Codes.WRITE);
        assertEquals(NO_OFFSET, storedOffset(queue));
        assertEquals(0, send(queue, null, "new").getQueueOffset());
        assertEquals(List.of("new"), bodies(read(queue, 1)));
        assertEquals(differs(numbered(2), List.of()), sorted(bodies(byKey(topic, "spaced"))));
    }

    private void deleteGroup() throws Exception {
        new Request(Codes.DELETE_GROUP).with("groupName", group).with("cleanOffset", true).expect(Codes.SUCCESS);
    }

    private Map<?, ?> config() throws Exception {
        return json(new Request(Codes.GET_GROUP).with("group", group).expect(Codes.SUCCESS));
    }

    private List<?> settings() throws Exception {
        return Stream.of("groupName", "consumeEnable", "retryMaxTimes", "consumeMessageOrderly").map(config()::get)
                .toList();
    }
}
