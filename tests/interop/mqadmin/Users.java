package pintle.mqadmin;

import static java.nio.charset.StandardCharsets.UTF_8;
import static pintle.mqadmin.Tool.NAME_SERVER;
import static pintle.mqadmin.Tool.check;
import static pintle.mqadmin.Tool.fails;
import static pintle.mqadmin.Tool.prints;
import static pintle.mqadmin.Tool.require;
import static pintle.mqadmin.Tool.soon;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;

/** Users and ACLs through mqadmin, and stock clients that sign as those users, over TLS. */
public final class Users {
    private static final String IN_CLUSTER = " -c DefaultCluster";
    private static final List<String> CONSUMED = new CopyOnWriteArrayList<>();

    private Users() {
    }

    public static void main(String[] arguments) {
        System.setProperty("rocketmq.client.rebalance.waitInterval", "1000");
        check("all steps ran", () -> {
            administer();
            use();
            revoke();
        });
        System.exit(0);
    }

    private static void administer() throws Exception {
        fails("updateTopic -t orders" + IN_CLUSTER, "the broker has users");
        Path settings = Files.createDirectories(Path.of(System.getenv("ROCKETMQ_HOME"), "conf")).resolve("tools.yml");
        String secret = Files.readString(Path.of(System.getenv("PINTLE_SECRET_FILE")));
        Files.writeString(settings, "accessKey: admin\nsecretKey: " + secret);
        for (String topic : List.of("orders", "orders-go", "wages")) {
            prints("updateTopic -r 1 -w 1 -t " + topic + IN_CLUSTER, "success");
        }
        prints("createUser -u shop -p at-first -t Super" + IN_CLUSTER, "success");
        prints("updateUser -u shop -p shop-secret" + IN_CLUSTER, "success");
        prints("updateUser -u shop -t Normal" + IN_CLUSTER, "success");
        prints("getUser -u shop" + IN_CLUSTER, "shop +\\(hidden\\) +Normal +enable");
        prints("listUser" + IN_CLUSTER, "admin +\\(hidden\\) +Super", "shop");
        prints("createAcl -s User:shop -r Topic:orders*,Topic:wages -a Pub,Sub -d Allow" + IN_CLUSTER, "success");
        prints("updateAcl -s User:shop -r Group:shop-* -a Sub -d Allow" + IN_CLUSTER, "success");
        prints("deleteAcl -s User:shop -r Topic:wages" + IN_CLUSTER, "success");
        prints("getAcl -s User:shop" + IN_CLUSTER, "Topic:orders\\* +\\[Pub, Sub]", "Group:shop-\\* +\\[Sub]");
        prints("listAcl" + IN_CLUSTER, "User:shop +Custom +Group:shop-", "User:apps");
        fails("createAcl -s User:shop -r Topic:orders -a Pub -d Deny" + IN_CLUSTER, "no Deny");
        fails("createAcl -s User:shop -r Topic:wages -a Get -d Allow" + IN_CLUSTER, "the actions are");
    }

    private static RPCHook shop() {
        return new AclClientRPCHook(new SessionCredentials("shop", "shop-secret"));
    }

    private static <T extends DefaultMQProducer> T started(T producer) throws Exception {
        producer.setNamesrvAddr(NAME_SERVER);
        producer.setInstanceName(producer.getProducerGroup());
        producer.setUseTLS(true);
        producer.setSendMsgTimeout(20_000);
        producer.start();
        return producer;
    }

    private static DefaultMQPushConsumer consumer(String group) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group, shop());
        consumer.setNamesrvAddr(NAME_SERVER);
        consumer.setInstanceName(group);
        consumer.setUseTLS(true);
        consumer.setPollNameServerInterval(500);
        consumer.subscribe("orders", "*");
        return consumer;
    }

    private static void use() throws Exception {
        DefaultMQPushConsumer failing = consumer("shop-failing");
        failing.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            context.setDelayLevelWhenNextConsume(1);
            boolean isRetry = messages.get(0).getReconsumeTimes() > 0;
            return isRetry && note("retried", messages)
                    ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        failing.start();
        DefaultMQPushConsumer orderly = consumer("shop-orderly");
        orderly.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            note("locked", messages);
            return ConsumeOrderlyStatus.SUCCESS;
        });
        orderly.start();

        DefaultMQProducer producer = started(new DefaultMQProducer("plain", shop()));
        producer.send(new Message("orders", "tag", "clé", "one".getBytes(UTF_8)));
        producer.send(List.of(new Message("orders", "batched".getBytes(UTF_8))));
        TransactionMQProducer undecided = new TransactionMQProducer("undecided", shop());
        undecided.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                return LocalTransactionState.UNKNOW;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return LocalTransactionState.COMMIT_MESSAGE;
            }
        });
        started(undecided).sendMessageInTransaction(new Message("orders", "checked".getBytes(UTF_8)), null);
        for (String wanted : List.of("retried one", "locked one", "locked batched", "locked checked")) {
            check(wanted, () -> soon(() -> require(CONSUMED.contains(wanted), CONSUMED)));
        }
        check("another topic is refused", () -> refuses(producer, "wages"));
        check("an unsigned send is refused", () -> refuses(started(new DefaultMQProducer("unsigned")), "orders"));
        prints("updateUser -u shop -s disable" + IN_CLUSTER, "success");
        check("a disabled user is refused", () -> refuses(producer, "orders"));
        prints("updateUser -u shop -s enable" + IN_CLUSTER, "success");
    }

    private static boolean note(String how, List<MessageExt> messages) {
        return CONSUMED.add(how + " " + new String(messages.get(0).getBody(), UTF_8));
    }

    private static void refuses(DefaultMQProducer producer, String topic) throws Exception {
        try {
            producer.send(new Message(topic, "x".getBytes(UTF_8)), new MessageQueue(topic, "broker-a", 0));
            require(false, "it was stored");
        } catch (MQBrokerException refusal) {
            require(refusal.getResponseCode() == 16, refusal);
        }
    }

    private static void revoke() {
        prints("deleteAcl -s User:apps" + IN_CLUSTER, "success");
        check("no ACL is left", () -> require(!Tool.run("listAcl" + IN_CLUSTER).contains("apps"), "one is"));
        prints("deleteUser -u apps" + IN_CLUSTER, "success");
        check("no user is left", () -> require(!Tool.run("listUser" + IN_CLUSTER).contains("apps"), "one is"));
    }
}
