package pintle.interop;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.trace.TraceDataEncoder;
import org.junit.jupiter.api.Test;

/** Message traces, which clients write to a system topic and tools look up by key. */
@JsonOnly
class TracesTest extends GroupFixture {
    private static final String TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC";

    @Test
    void aMessageIsTracedFromProducerToConsumer() throws Exception {
        String topic = newTopic(1);
        member(new DefaultMQPushConsumer(group, true, TRACE_TOPIC), topic).start();
        DefaultMQProducer producer = separate(new DefaultMQProducer(unique("producers"), true, TRACE_TOPIC));
        afterwards(producer::shutdown);
        producer.start();
        String id = producer.send(message(topic, "traced"), TIMEOUT_MILLIS).getMsgId();

        eventually(List.of("Pub " + producer.getProducerGroup(), "SubAfter " + group, "SubBefore " + group),
                () -> bodies(byKey(TRACE_TOPIC, id)).stream()
                        .flatMap(body -> TraceDataEncoder.decoderFromTraceDataString(body).stream())
                        .map(trace -> trace.getTraceType() + " " + trace.getGroupName()).sorted().toList());
    }
}
