package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.Test;

/** Priority topics, which only POP serves in order. */
@JsonOnly
class PopPriorityTest extends PopFixture {
    @Test
    void higherPrioritiesComeFirst() throws Exception {
        String topic = unique("topic");
        TopicConfig config = new TopicConfig(topic, 3, 3, Codes.READ | Codes.WRITE);
        config.setAttributes(Map.of("+message.type", "PRIORITY"));
        API.createTopic(BROKER, "TBW102", config, TIMEOUT_MILLIS);
        await("a route", () -> route(topic) != null);
        assertEquals("PRIORITY", API.getTopicConfig(BROKER, topic, TIMEOUT_MILLIS).getAttributes().get("message.type"));

        for (int priority : List.of(1, 0, 7)) {
            Message message = message(topic, "priority " + priority);
            message.setPriority(priority);
            int queue = PRODUCER.send(message).getMessageQueue().getQueueId();
            assertEquals(Math.min(priority, 2), queue);
            awaitMaxOffset(queue(topic, queue), 1);
        }
        List<String> popped = new ArrayList<>();
        while (popped.size() < 3) {
            popped.addAll(bodies(pop(topic, 1, header -> header.setMaxMsgNums(1))));
        }
        assertEquals(List.of("priority 7", "priority 1", "priority 0"), popped);
    }
}
