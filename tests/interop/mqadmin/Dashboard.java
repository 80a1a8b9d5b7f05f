package pintle.mqadmin;

import static pintle.mqadmin.Commands.GROUP;
import static pintle.mqadmin.Commands.TOPIC;
import static pintle.mqadmin.Tool.IS_PINTLE;
import static pintle.mqadmin.Tool.check;
import static pintle.mqadmin.Tool.require;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** What the dashboard and the exporter ask that no command does. */
final class Dashboard {
    /** The exporter fails unless each is a whole number. */
    private static final String WHOLE_NUMBERS = """
        bootTimestamp brokerVersion commitLogMaxOffset commitLogMinOffset dispatchBehindBytes dispatchMaxBuffer
        earliestMessageTimeStamp getMessageEntireTimeMax msgGetTotalTodayMorning msgGetTotalTodayNow
        msgGetTotalYesterdayMorning msgPutTotalTodayMorning msgPutTotalTodayNow msgPutTotalYesterdayMorning
        pageCacheLockTimeMills pullThreadPoolQueueCapacity pullThreadPoolQueueHeadWaitTimeMills pullThreadPoolQueueSize
        putMessageEntireTimeMax putMessageSizeTotal putMessageTimesTotal queryThreadPoolQueueCapacity
        queryThreadPoolQueueHeadWaitTimeMills queryThreadPoolQueueSize remainTransientStoreBufferNumbs
        sendThreadPoolQueueCapacity sendThreadPoolQueueHeadWaitTimeMills sendThreadPoolQueueSize
        startAcceptSendRequestTimeStamp""";
    private static final long TIMEOUT = 5000;

    private Dashboard() {
    }

    static void browse(DefaultMQAdminExt admin, String broker, List<SendResult> sent) {
        check("all topics' settings", () -> {
            var listed = admin.getAllTopicConfig(broker, TIMEOUT).getTopicConfigTable().get("listed");
            require(listed.getReadQueueNums() == 5 && listed.getAttributes().get("message.type").equals("FIFO"), listed);
        });
        check("all groups' settings", () -> {
            var group = admin.getAllSubscriptionGroup(broker, TIMEOUT).getSubscriptionGroupTable().get(GROUP);
            require(group.getRetryMaxTimes() == 3, group);
        });
        check("users' topics", () -> {
            Set<String> topics = admin.getUserTopicConfig(broker, false, TIMEOUT).getTopicConfigTable().keySet();
            require(topics.contains(TOPIC) && !topics.contains("RMQ_SYS_TRACE_TOPIC"), topics);
        });
        check("a group's topics and filter", () -> {
            require(admin.queryTopicsByConsumer(GROUP).getTopicList().contains(TOPIC), "the topic is not listed");
            var subscription = admin.querySubscription(GROUP, TOPIC);
            require(subscription.getTagsSet().equals(Set.of("small")), subscription);
        });
        check("time spans", () -> {
            var span = admin.queryConsumeTimeSpan(TOPIC, GROUP).get(1);
            long stored = admin.viewMessage(TOPIC, sent.get(2).getOffsetMsgId()).getStoreTimestamp();
            require(span.getMaxTimeStamp() == stored && span.getConsumeTimeStamp() == stored, span.getMaxTimeStamp());
        });
        check("the broker's figures", () -> {
            Map<String, String> figures = admin.fetchBrokerRuntimeStats(broker).getTable();
            for (String name : WHOLE_NUMBERS.split("\\s+")) {
                require(String.valueOf(figures.get(name)).matches("-?\\d+"), name + " is " + figures.get(name));
            }
            String capacity = figures.get("commitLogDirCapacity");
            require(capacity.matches("Total : [\\d.]+ \\w+, Free : [\\d.]+ \\w+\\."), capacity);
        });
        // Apache's come a minute late.
        if (IS_PINTLE) {
            check("counts", () -> {
                long received = admin.viewBrokerStatsData(broker, "TOPIC_PUT_NUMS", TOPIC).getStatsDay().getSum();
                long bytes = admin.viewBrokerStatsData(broker, "TOPIC_PUT_SIZE", TOPIC).getStatsHour().getSum();
                require(received == sent.size() && bytes > 100 * received, received + " in " + bytes + " bytes");
            });
        }
    }
}
