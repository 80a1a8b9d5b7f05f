package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import apache.rocketmq.v2.Code;
import java.util.List;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Filters by tag and by SQL92. The last message always matches, so that all before it have been judged. */
class FiltersTest extends Fixture {
    @ParameterizedTest
    @CsvSource(delimiter = ';', quoteCharacter = '"', value = {
        "TAG; Aa || last; 0 3",
        "TAG; *; 0 1 2 3",
        "SQL92; n BETWEEN 1 AND 3 AND TAGS IS NOT NULL; 1 3",
        "SQL92; TAGS IN ('BB', 'last') OR n = 2; 1 2 3",
    })
    void bothKindsOfConsumerGetOnlyWhatMatches(FilterExpressionType type, String text, String matches)
            throws Exception {
        String topic = create("--queues 1");
        // The first two tags have the same hash code.
        send(message(topic, "0").setTag("Aa").addProperty("n", "0"));
        send(message(topic, "1").setTag("BB").addProperty("n", "1"));
        send(message(topic, "2").addProperty("n", "2"));
        send(message(topic, "3").setTag("last").addProperty("n", "3"));
        List<String> expected = List.of(matches.split(" "));
        FilterExpression filter = new FilterExpression(text, type);
        Inbox inbox = new Inbox();
        push(topic, filter, inbox);
        assertEquals(expected, bodies(receive(simple(create(""), topic, filter, POLL), expected.size(), LONG_LEASE)));
        assertBodiesInAnyOrder(expected, inbox.await(expected.size()).messages());
    }

    @Test
    void aFilterThatDoesNotParseIsRefused() throws Exception {
        String topic = create("");
        FilterExpression broken = new FilterExpression("n >", FilterExpressionType.SQL92);
        SimpleConsumer consumer = simple(topic).subscribe(topic, broken);
        assertRefused(differs(Code.INTERNAL_SERVER_ERROR, Code.ILLEGAL_FILTER_EXPRESSION),
                () -> consumer.receive(1, LONG_LEASE));
    }
}
