package pintle.mqadmin;

import static java.nio.charset.StandardCharsets.UTF_8;
import static pintle.mqadmin.Tool.IS_PINTLE;
import static pintle.mqadmin.Tool.NAME_SERVER;
import static pintle.mqadmin.Tool.check;
import static pintle.mqadmin.Tool.fails;
import static pintle.mqadmin.Tool.prints;
import static pintle.mqadmin.Tool.require;
import static pintle.mqadmin.Tool.soon;
import static pintle.mqadmin.Tool.soonPrints;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.regex.Pattern;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** An operator's day with mqadmin, beside a stock producer and consumer. */
public final class Commands {
    static final String TOPIC = "parcels";
    static final String GROUP = "couriers";
    private static final String IN_CLUSTER = " -c DefaultCluster";
    private static final List<String> CONSUMED = new CopyOnWriteArrayList<>();
    private static final List<SendResult> SENT = new ArrayList<>();

    private Commands() {
    }

    public static void main(String[] arguments) {
        check("all steps ran", Commands::run);
        System.exit(0);
    }

    private static void run() throws Exception {
        DefaultMQAdminExt admin = new DefaultMQAdminExt();
        admin.setNamesrvAddr(NAME_SERVER);
        admin.setInstanceName("dashboard");
        admin.start();
        String broker = admin.examineBrokerClusterInfo().getBrokerAddrTable().get("broker-a").selectBrokerAddr();
        create(broker);

        DefaultMQProducer producer = new DefaultMQProducer("depot", true, null);
        producer.setNamesrvAddr(NAME_SERVER);
        producer.start();
        DefaultMQPushConsumer consumer = consumer();
        send(producer, "small", "small", "large");
        soon(() -> require(CONSUMED.size() == 2, CONSUMED));
        watch(broker, consumer.buildMQClientId());
        find(consumer.buildMQClientId());
        Dashboard.browse(admin, broker, SENT);

        consumer.shutdown();
        send(producer, "small");
        move();
        delete(broker);
    }

    private static DefaultMQPushConsumer consumer() throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(GROUP);
        consumer.setNamesrvAddr(NAME_SERVER);
        consumer.setPersistConsumerOffsetInterval(200);
        consumer.setAwaitTerminationMillisWhenShutdown(1000);
        consumer.subscribe(TOPIC, "small");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> CONSUMED.add(new String(message.getBody(), UTF_8)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return consumer;
    }

    private static void send(DefaultMQProducer producer, String... tags) throws Exception {
        for (String tag : tags) {
            Message message = new Message(TOPIC, tag, "key-" + SENT.size(), ("parcel-" + SENT.size()).getBytes(UTF_8));
            SENT.add(producer.send(message, new MessageQueue(TOPIC, "broker-a", 1)));
        }
    }

    private static void create(String broker) throws Exception {
        prints("updateTopic -t parcels -r 2 -w 2" + IN_CLUSTER, "create topic to \\S+ success");
        prints("updateTopic -t in-order -r 3 -w 3 -o true" + IN_CLUSTER, "orderConf=\\[broker-a:3]");
        soonPrints("updateOrderConf -t in-order -m get", "broker-a:3");
        prints("updateTopicPerm -t in-order -p 4" + IN_CLUSTER, "from 6 to 4");
        soonPrints("topicRoute -t in-order", "\"perm\":4", "\"readQueueNums\":3");
        Path list = Files.writeString(Path.of(System.getProperty("user.home"), "list.json"), """
            [{"topicName": "listed", "readQueueNums": 5, "writeQueueNums": 5, "perm": 6,
              "attributes": {"+message.type": "FIFO"}}]""");
        prints("updateTopicList -f " + list + " -b " + broker, "success");
        soonPrints("topicRoute -t listed", "\"writeQueueNums\":5");
        prints("updateSubGroup -g couriers -r 3" + IN_CLUSTER, "success", "retryMaxTimes=3");
        Files.writeString(list, "[{\"groupName\": \"auditors\", \"retryMaxTimes\": 7}]");
        prints("updateSubGroupList -f " + list + " -b " + broker, "success");
        prints("getConsumerConfig -g auditors", "retryMaxTimes += +7");
        prints("setConsumeMode -t parcels -g auditors -m POP -q 1" + IN_CLUSTER, "success");
    }

    private static void watch(String broker, String client) {
        String id = Pattern.quote(client);
        prints("topicList", "(?m)^parcels$", "(?m)^%RETRY%couriers$");
        prints("topicList -c", "DefaultCluster +parcels +couriers");
        prints("topicClusterList -t parcels", "DefaultCluster");
        prints("topicStatus -t parcels", "broker-a +0 +0 +0", "broker-a +1 +0 +3 +20\\d\\d-");
        prints("clusterList", "DefaultCluster +broker-a +0 +" + broker + " +V5_5_0 .* true");
        prints("clusterList -m", "broker-a +0 +0 +[1-9]\\d* +[1-9]");
        prints("brokerStatus -b " + broker, "msgPutTotalTodayNow +: [1-9]", "commitLogDiskRatio +: 0\\.\\d");
        prints("getBrokerConfig -b " + broker, "flushDiskType += +SYNC_FLUSH", "brokerName += +broker-a");
        prints("updateBrokerConfig -k flushDiskType -v SYNC_FLUSH -b " + broker, "success");
        if (IS_PINTLE) {
            fails("updateBrokerConfig -k flushDiskType -v ASYNC_FLUSH -b " + broker, "restart it");
            soonPrints("statsAll -t parcels", "parcels +couriers +0 +[\\d.]+ +[\\d.]+ +3 +2");
        }
        soonPrints("consumerProgress -g couriers", "parcels +broker-a +1 +3 +3 +0 ", "Diff Total: 0");
        prints("consumerProgress", "couriers +1 +V5_5_0 +PUSH +CLUSTERING");
        prints("consumerConnection -g couriers", id + " +127.0.0.1:\\d+ +JAVA +V5_5_0", "parcels +small");
        soonPrints("producerConnection -g depot -t parcels", "127.0.0.1:\\d+ +JAVA +V5_5_0");
        prints("producer -b " + broker, "producer group \\(depot\\) instance : .*JAVA");
        prints("consumerStatus -g couriers -i " + client + " -s", "#Consumer Offset#", "parcels +broker-a +1 +3", "RUNNABLE");
        fails("consumerStatus -g couriers -i nobody", "online");
    }

    private static void find(String client) {
        SendResult first = SENT.get(0);
        String byId = "queryMsgById -t parcels -i ";
        prints(byId + first.getOffsetMsgId(), "Keys: +\\[key-0]", "couriers, trackType=CONSUMED,");
        prints(byId + SENT.get(2).getOffsetMsgId(), "trackType=CONSUMED_BUT_FILTERED");
        soonPrints("queryMsgByKey -t parcels -k key-1", SENT.get(1).getMsgId() + " +1 +1");
        prints("queryMsgByUniqueKey -t parcels -i " + first.getMsgId(), "Keys: +\\[key-0]");
        prints("queryMsgByOffset -t parcels -b broker-a -i 1 -o 2", "Tags: +\\[large]");
        prints("printMsg -t parcels -d true", "BODY: parcel-0", "BODY: parcel-2");
        soonPrints("queryMsgTraceById -i " + first.getMsgId(), "Pub +depot .* success");
        prints(byId + first.getOffsetMsgId() + " -g couriers -d " + client, "CR_SUCCESS");
        check("the consumer got it again", () -> require(Collections.frequency(CONSUMED, "parcel-0") == 2, CONSUMED));
    }

    private static void move() {
        soonPrints("consumerProgress -g couriers", "parcels +broker-a +1 +4 +3 +1 ", "Diff Total: 1");
        fails("consumerConnection -g couriers", "CODE: 206");
        prints("queryMsgById -t parcels -i " + SENT.get(3).getOffsetMsgId(), "trackType=NOT_ONLINE");
        prints("resetOffsetByTime -g couriers -t parcels -s 1000", "broker-a +1 +0");
        prints("consumerProgress -g couriers -t parcels", "Diff Total: 4");
        prints("skipAccumulatedMessage -g couriers -t parcels", "broker-a +1 +4");
        prints("consumerProgress -g couriers -t parcels", "Diff Total: 0");
        prints("sendMessage -t parcels -p by-hand -b broker-a -i 0", "SEND_OK");
        prints("consumeMessage -t parcels -b broker-a -i 0", "BODY: by-hand");
    }

    private static void delete(String broker) {
        prints("deleteSubGroup -g couriers" + IN_CLUSTER, "success");
        prints("deleteSubGroup -g auditors -b " + broker, "success");
        for (String topic : List.of("parcels", "in-order", "listed")) {
            prints("deleteTopic -t " + topic + IN_CLUSTER, "from NameServer success");
        }
        fails("topicRoute -t parcels", "No topic route info");
    }
}
