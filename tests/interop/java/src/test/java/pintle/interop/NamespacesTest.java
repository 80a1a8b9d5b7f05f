package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

/** Namespaces, which clients put in front of topic and group names. */
@JsonOnly
@SuppressWarnings("deprecation") // The newer kind of namespace leaves names alone, and 4.9 lacks it.
class NamespacesTest extends GroupFixture {
    @Test
    void theSameNamesInTwoNamespacesStayApartThroughARetry() throws Exception {
        String topic = unique("topic");
        Map<String, Member> members = new HashMap<>();
        for (String namespace : List.of("east", "west")) {
            putTopic(namespace + "%" + topic, 1, 1, Codes.READ | Codes.WRITE);
            members.put(namespace, member(topic).with(consumer -> consumer.setNamespace(namespace))
                    .retryingAfterOneSecond().handling(delivery -> delivery.reconsumes() > 0).start());
            producer(settings -> settings.setNamespace(namespace)).send(message(topic, namespace));
        }
        for (var entry : members.entrySet()) {
            String namespace = entry.getKey();
            awaitOnce(List.of(namespace, namespace), entry.getValue());
            assertEquals(topic, entry.getValue().deliveries().get(1).message().getTopic());
            assertEquals(1, endOf(queue("%RETRY%" + namespace + "%" + group, 0)));
        }
        assertNull(route(topic));
    }
}
