import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A producer and a push consumer of the remoting client. */
final class RemotingClients {
    private static final String NAME = "stock-remoting";

    private RemotingClients() { }

    static Sender start(String nameServers) throws MQClientException {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(NAME);
        consumer.setNamesrvAddr(nameServers);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(NAME, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            for (MessageExt message : messages) {
                Journal.got(NAME, new String(message.getBody(), UTF_8),
                        place(context.getMessageQueue(), message.getQueueOffset()));
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();

        DefaultMQProducer producer = new DefaultMQProducer(NAME);
        producer.setNamesrvAddr(nameServers);
        producer.start();
        return new Sender(NAME, body -> {
            SendResult result = producer.send(new Message(NAME, body));
            if (result.getSendStatus() != SendStatus.SEND_OK) {
                throw new IllegalStateException(result.getSendStatus().toString());
            }
            return place(result.getMessageQueue(), result.getQueueOffset());
        });
    }

    private static List<Object> place(MessageQueue queue, long offset) {
        return List.of(queue.getBrokerName(), queue.getQueueId(), offset);
    }
}
