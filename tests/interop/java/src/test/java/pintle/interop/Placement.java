package pintle.interop;

import org.apache.rocketmq.client.producer.SendResult;

/** Where the reply to a send says that the message went. */
record Placement(String offsetId, int queueId, long queueOffset) {
    static Placement of(SendResult sent) {
        return new Placement(sent.getOffsetMsgId(), sent.getMessageQueue().getQueueId(), sent.getQueueOffset());
    }
}
