package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.consumer.PopStatus;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** POP, request by request. Sources whose names start with Pop or Recall are left out for 4.x clients. */
abstract class PopFixture extends GroupFixture {
    /** An invisible time that no scenario outlasts. */
    static final long LONG_MILLIS = 600_000;
    static final long SHORT_MILLIS = 2_000;

    /** Pops once from all queues, without waiting unless the settings say so. */
    final CompletableFuture<List<MessageExt>> popAsync(String topic, Consumer<PopMessageRequestHeader> settings)
            throws Exception {
        PopMessageRequestHeader header = new PopMessageRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(topic);
        header.setQueueId(-1);
        header.setMaxMsgNums(32);
        header.setInvisibleTime(LONG_MILLIS);
        header.setInitMode(ConsumeInitMode.MIN);
        header.setBornTime(System.currentTimeMillis());
        settings.accept(header);
        CompletableFuture<List<MessageExt>> reply = new CompletableFuture<>();
        API.popMessageAsync(BROKER_NAME, BROKER, header, header.getPollTime() + TIMEOUT_MILLIS, new PopCallback() {
            @Override
            public void onSuccess(PopResult result) {
                reply.complete(result.getPopStatus() == PopStatus.FOUND ? result.getMsgFoundList() : List.of());
            }

            @Override
            public void onException(Throwable error) {
                reply.completeExceptionally(error);
            }
        });
        return reply;
    }

    final List<MessageExt> pop(String topic) throws Exception {
        return popAsync(topic, header -> { }).get();
    }

    /** Pops until exactly {@code count} messages have come. */
    final List<MessageExt> pop(String topic, int count, Consumer<PopMessageRequestHeader> settings) throws Exception {
        List<MessageExt> popped = new ArrayList<>();
        eventually(true, () -> {
            popped.addAll(popAsync(topic, settings).get());
            return popped.size() >= count;
        });
        assertEquals(count, popped.size(), bodies(popped).toString());
        return popped;
    }

    static void briefly(PopMessageRequestHeader header) {
        header.setInvisibleTime(SHORT_MILLIS);
    }

    static String handle(MessageExt message) {
        return message.getProperty(MessageConst.PROPERTY_POP_CK);
    }

    final Request ack(MessageExt message) {
        return withHandle(Codes.ACK, message);
    }

    final Request change(MessageExt message, long invisibleMillis) {
        return withHandle(Codes.CHANGE_INVISIBLE, message).with("invisibleTime", invisibleMillis);
    }

    private Request withHandle(int code, MessageExt message) {
        String[] fields = ExtraInfoUtil.split(handle(message));
        String topic = ExtraInfoUtil.getRealTopic(fields, message.getTopic(), group);
        return request(code, queue(topic, ExtraInfoUtil.getQueueId(fields)))
                .with("offset", ExtraInfoUtil.getQueueOffset(fields)).with("extraInfo", handle(message));
    }

    final void usePop(String topic) throws Exception {
        API.setMessageRequestMode(BROKER, topic, group, MessageRequestMode.POP, 0, TIMEOUT_MILLIS);
    }
}
