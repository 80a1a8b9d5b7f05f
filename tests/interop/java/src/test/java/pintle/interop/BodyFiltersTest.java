package pintle.interop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.compression.CompressorFactory;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** SQL92 over the body, as JSON or as text. */
@PintleOnly
class BodyFiltersTest extends GroupFixture {
    private static final List<String> BODIES = List.of(
            "{\"order\":{\"amount\":250,\"paid\":true},\"items\":[{\"sku\":\"a\"},{\"sku\":\"b\"}]}",
            "{\"order\":{\"amount\":50,\"paid\":false},\"items\":[{\"sku\":\"b\"}]}",
            "{\"order\":{\"note\":\"caf\\u00e9\"},\"items\":[]}",
            "plain text, with an amount");

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '`', textBlock = """
            body.order.amount > 100                       | [0]
            body.order.amount BETWEEN 1 AND 100           | [1]
            body.order.paid = TRUE                        | [0]
            body.order.note = 'café'                      | [2]
            body.order.amount IS NULL                     | [2, 3]
            NOT (body.order.amount > 100)                 | [1]
            body.items[0].sku = 'a'                       | [0]
            body.items[1].sku IN ('a', 'b')               | [0]
            body CONTAINS 'amount'                        | [0, 1, 3]
            body STARTSWITH 'plain'                       | [3]
            TAGS = 'tag' AND body.items[0].sku <> 'a'     | [1]
            """)
    void selects(String expression, String offsets) throws Exception {
        MessageQueue queue = newQueue();
        spread(queue.getTopic(), 1, "tag", BODIES);
        assertEquals(offsets, selectedOffsets(queue, expression).toString());
    }

    @Test
    void aPropertyNamedBodyKeepsItsMeaning() throws Exception {
        MessageQueue queue = newQueue("saloon");
        Message message = message(queue.getTopic(), "saloon");
        message.putUserProperty("body", "estate");
        send(queue, message);
        assertEquals(List.of(0L), selectedOffsets(queue, "body CONTAINS 'saloon'"));
        assertEquals(List.of(1L), selectedOffsets(queue, "body = 'estate'"));
    }

    @ParameterizedTest
    @EnumSource(CompressionType.class)
    void aCompressedBodyIsFilteredByItsContent(CompressionType codec) throws Exception {
        MessageQueue queue = newQueue();
        for (String body : BODIES) {
            // Sent raw, because client versions choose the codec in different ways.
            byte[] packed = CompressorFactory.getCompressor(codec).compress(body.getBytes(UTF_8), 5);
            Request.send(queue.getTopic(), 0, packed).with("f", 1 | codec.getCompressionFlag()).expect(Codes.SUCCESS);
        }
        assertEquals(BODIES.subList(0, 1), bodies(select(queue, "body.order.amount > 100")));
        assertEquals(BODIES.subList(3, 4), bodies(select(queue, "body CONTAINS 'text'")));
    }

    @Test
    void aBodyThatCannotBeUnpackedIsPassedOver() throws Exception {
        MessageQueue queue = newQueue();
        Request.send(queue.getTopic(), 0, "no zlib".getBytes(UTF_8)).with("f", 1).expect(Codes.SUCCESS);
        send(queue, null, "no compression");
        assertEquals(List.of(1L), selectedOffsets(queue, "body CONTAINS 'no'"));
    }

    @Test
    @JsonOnly
    void aPushConsumerFiltersWhatItsProducerCompressed() throws Exception {
        MessageQueue queue = newQueue();
        Member member = member(queue.getTopic()).sql("body.order.amount > 100").start();
        String padding = " ".repeat(8_192);
        spread(queue.getTopic(), 1, null, List.of(BODIES.get(1) + padding, BODIES.get(0) + padding));
        awaitOnce(List.of(BODIES.get(0) + padding), member);
    }

    private static List<Long> selectedOffsets(MessageQueue queue, String expression) throws Exception {
        return select(queue, expression).stream().map(MessageExt::getQueueOffset).toList();
    }
}
