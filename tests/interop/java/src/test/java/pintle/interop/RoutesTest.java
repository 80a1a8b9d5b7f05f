package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

/** The name server's answers, and topics as they are created and changed. */
class RoutesTest extends Fixture {
    @Test
    void clusterInfoAndRoutesNameTheSameMaster() throws Exception {
        var cluster = API.getBrokerClusterInfo(TIMEOUT_MILLIS);
        assertEquals(Set.of(BROKER_NAME), cluster.getBrokerAddrTable().keySet());
        String clusterName = cluster.getBrokerAddrTable().get(BROKER_NAME).getCluster();
        assertEquals(Map.of(clusterName, Set.of(BROKER_NAME)), cluster.getClusterAddrTable());

        var route = API.getTopicRouteInfoFromNameServer(newTopic(1), TIMEOUT_MILLIS);
        assertEquals(1, route.getBrokerDatas().size());
        var broker = route.getBrokerDatas().get(0);
        assertEquals(clusterName, broker.getCluster());
        assertEquals(BROKER_NAME, broker.getBrokerName());
        assertEquals(Map.of(0L, BROKER), broker.getBrokerAddrs());
        assertEquals(1, route.getQueueDatas().size());
        assertEquals(BROKER_NAME, route.getQueueDatas().get(0).getBrokerName());
    }

    @Test
    void anUnknownTopicHasNoRouteAndAPullDoesNotCreateIt() throws Exception {
        String topic = unique("absent");
        Request.pull(topic, 0, 0).expect(Codes.NO_TOPIC);
        new Request(Codes.ROUTE).with("topic", topic).expect(NAME_SERVER, Codes.NO_TOPIC);
        assertThrows(MQClientException.class, () -> PRODUCER.fetchPublishMessageQueues(topic));
    }

    @Test
    void readAndWriteQueuesAreCountedApart() throws Exception {
        String topic = unique("topic");
        putTopic(topic, 3, 2, Codes.READ | Codes.WRITE);
        assertEquals(List.of(queue(topic, 0), queue(topic, 1)), PRODUCER.fetchPublishMessageQueues(topic));
        assertEquals(Set.of(queue(topic, 0), queue(topic, 1), queue(topic, 2)),
                CLIENT.getMQAdminImpl().fetchSubscribeMessageQueues(topic));
    }

    @Test
    void moreQueuesLaterKeepWhatIsStored() throws Exception {
        MessageQueue first = newQueue("before");
        String topic = first.getTopic();
        putTopic(topic, 8, 8, Codes.READ | Codes.WRITE);
        assertEquals(8, PRODUCER.fetchPublishMessageQueues(topic).size());
        assertEquals(1, send(first, null, "after").getQueueOffset());
        assertEquals(0, send(queue(topic, 7), null, "new").getQueueOffset());
        assertEquals(List.of("before", "after"), bodies(read(first, 2)));
        assertEquals(List.of("new"), bodies(read(queue(topic, 7), 1)));
    }

    @Test
    void creatingATopicAgainChangesNothing() throws Exception {
        MessageQueue queue = newQueue("kept");
        putTopic(queue.getTopic(), 1, 1, Codes.READ | Codes.WRITE);
        assertEquals(List.of("kept"), bodies(read(queue, 1)));
    }

    @Test
    void theLongestTopicNameWorks() throws Exception {
        String topic = (unique("a|B_%") + "x".repeat(127)).substring(0, 127);
        putTopic(topic, 1, 1, Codes.READ | Codes.WRITE);
        send(queue(topic, 0), null, "body");
        assertEquals(topic, read(queue(topic, 0), 1).get(0).getTopic());
    }

    @Test
    void aSendCreatesItsTopicFromTheTemplate() throws Exception {
        assertEquals(new Route(8, 8, Codes.READ | Codes.WRITE | Codes.INHERIT), route("TBW102"));
        String topic = unique("auto");
        SendResult sent = PRODUCER.send(message(topic, "first"));
        await("a route", () -> route(topic) != null);
        assertEquals(new Route(4, 4, Codes.READ | Codes.WRITE), route(topic));
        assertEquals(List.of("first"), bodies(read(sent.getMessageQueue(), 1)));
    }

    @Test
    void theTemplateCapsTheQueuesOfATopicMadeFromIt() throws Exception {
        String topic = unique("auto");
        Request.send(topic, 0, new byte[1]).with("d", 100).expect(Codes.SUCCESS);
        await("a route", () -> route(topic) != null);
        assertEquals(new Route(8, 8, Codes.READ | Codes.WRITE), route(topic));
    }

    @Test
    void aSendWithoutATemplateCreatesNothing() throws Exception {
        String topic = unique("absent");
        Request.send(topic, 0, new byte[1]).with("c", unique("absent")).expect(Codes.NO_TOPIC);
        assertNull(route(topic));
    }
}
