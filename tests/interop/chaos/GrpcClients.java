import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.producer.Producer;

/** A producer and a push consumer of the gRPC client. The broker picks the queues, so neither knows a place. */
final class GrpcClients {
    private static final String NAME = "stock-grpc";

    private GrpcClients() { }

    static Sender start(String endpoints) throws ClientException {
        ClientServiceProvider clients = ClientServiceProvider.loadService();
        ClientConfiguration settings = ClientConfiguration.newBuilder().setEndpoints(endpoints).build();
        clients.newPushConsumerBuilder().setClientConfiguration(settings).setConsumerGroup(NAME)
                .setSubscriptionExpressions(Map.of(NAME, FilterExpression.SUB_ALL))
                .setMessageListener(message -> {
                    Journal.got(NAME, UTF_8.decode(message.getBody()).toString(), List.of());
                    return ConsumeResult.SUCCESS;
                }).build();
        Producer producer = clients.newProducerBuilder().setClientConfiguration(settings).setTopics(NAME).build();
        return new Sender(NAME, body -> {
            producer.send(clients.newMessageBuilder().setTopic(NAME).setBody(body).build());
            return List.of();
        });
    }
}
