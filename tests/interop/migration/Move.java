package pintle.migration;

import static pintle.migration.Operator.await;
import static pintle.migration.Operator.mqadmin;
import static pintle.migration.Operator.pintle;
import static pintle.migration.Operator.require;
import static pintle.migration.Stragglers.POPPED;
import static pintle.migration.Traffic.ORDERS;
import static pintle.migration.Traffic.PLAIN;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Properties;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.ResponseCode;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.remoting.protocol.route.BrokerData;
import org.apache.rocketmq.remoting.protocol.subscription.CustomizedRetryPolicy;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The steps of a move, in order. Both brokers are running when it starts. */
public final class Move {
    static final String OLD = "old";
    static final String NEW = "new";
    private static final String CUT_OVER = "migrate cut-over orders --route-refresh 1s";
    private static final String CHECK = "migrate check --route-refresh 1s";
    private static final String FINAL_CHECK = CHECK + " --abandon-dead-letters";

    private final DefaultMQAdminExt admin = Traffic.configured(new DefaultMQAdminExt());
    private final Traffic traffic = new Traffic();
    private final Stragglers stragglers = new Stragglers(traffic);
    private final String oldAddress = System.getProperty("migration.oldAddress");
    private String newAddress;

    public static void main(String[] arguments) {
        int status = 1;
        try {
            new Move().run();
            status = 0;
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            System.err.print("the last command printed:\n" + Operator.lastOutput);
            oldProcess().ifPresent(ProcessHandle::destroyForcibly);
        }
        ProcessHandle.current().children().forEach(ProcessHandle::destroy);
        System.exit(status);
    }

    private void run() throws Exception {
        admin.start();
        // This makes it register, which it otherwise may put off for ten seconds.
        configureOldBroker("brokerPermission", "6");
        await("both brokers are registered", () -> brokers().size() == 2);
        newAddress = brokers().get(NEW).selectBrokerAddr();
        furnishOldBroker();
        traffic.start();
        stragglers.popTooSlowly();
        stragglers.openTransaction();
        await("traffic flows", () -> traffic.received.size() > 100 && stragglers.pops.get() > 0);
        pintle(CHECK, false, "not imported +plain", "pops and their acknowledgements");
        importEverything();
        requireNoAutoCreation();
        administerBoth();
        cutOver();
        stopWrites();
        drain();
        removeOldBroker();
    }

    private void furnishOldBroker() throws Exception {
        for (String topic : List.of(PLAIN, ORDERS, POPPED)) {
            pintle("topic create " + topic + " --queues 4 --broker old", true, "created on old$");
        }
        pintle("topic create fifo --type fifo --broker old", true);
        TopicConfig marked = new TopicConfig("marked");
        marked.setOrder(true);
        admin.createAndUpdateTopicConfig(oldAddress, marked);
        TopicConfig compacted = new TopicConfig("compacted");
        compacted.setAttributes(Map.of("+cleanup.policy", "COMPACTION"));
        admin.createAndUpdateTopicConfig(oldAddress, compacted);

        pintle("group create readers --retry-limit 5 --broker old", true, "created on old$");
        var readers = admin.examineSubscriptionGroupConfig(oldAddress, "readers");
        readers.getGroupRetryPolicy().setCustomizedRetryPolicy(new CustomizedRetryPolicy(new long[] {500}));
        admin.createAndUpdateSubscriptionGroupConfig(oldAddress, readers);
        pintle("group create late --broker old", true);
        admin.updateConsumeOffset(oldAddress, "late", new MessageQueue(PLAIN, OLD, 0), 0);
        admin.setMessageRequestMode(oldAddress, POPPED, "poppers", MessageRequestMode.POP, 0, 3000);
    }

    private void importEverything() throws Exception {
        pintle("migrate import --ordered odrers", false, "nothing was imported");
        pintle("migrate import --ordered orders", false, "5 new topics", "not carried over to new: topic compacted");
        pintle("topic delete compacted --yes", true, "deleted on old$");
        pintle("migrate import", true, "0 new topics, 0 new groups");
        for (String topic : List.of(ORDERS, "fifo", "marked")) {
            require(admin.examineTopicConfig(newAddress, topic).getPerm() == 0, topic + " is closed");
        }
        var readers = stragglers.requests().getSubscriptionGroupConfig(newAddress, "readers", 3000);
        require(readers.getRetryMaxTimes() == 5, "the group keeps its retry limit");
        var assignments = stragglers.requests()
                .queryAssignment(newAddress, POPPED, "poppers", "anyone", "AVG", MessageModel.CLUSTERING, 3000);
        require(assignments.stream().filter(it -> it.getMode() == MessageRequestMode.POP).count() == 2,
                "pintle tells the group to pop both brokers");
        await("pintle shares the plain topic", () -> traffic.stored(PLAIN, NEW) > 100);
        require(traffic.stored(ORDERS, NEW) == 0, "the ordered topic stays where it is");
    }

    private void requireNoAutoCreation() throws Exception {
        require(!hasRoute("TBW102"), "no broker offers to create topics");
        try {
            traffic.producer.send(Traffic.message("misspelt", "lost"));
            require(false, "a send to an unknown topic fails");
        } catch (MQClientException refused) {
            require(refused.getMessage().contains("No route info"), "it failed for want of a route: " + refused);
        }
    }

    private void administerBoth() throws Exception {
        pintle("topic update marked --queues 20", true, "updated on new, old");
        TopicConfig marked = admin.examineTopicConfig(oldAddress, "marked");
        require(marked.isOrder() && marked.getReadQueueNums() == 20, "only the queues changed");
        pintle("topic update marked --dedup-window 1m", false, "updated on new$", "failed on old");
        pintle("group update readers --ordered false", true, "updated on new, old");
        require(admin.examineSubscriptionGroupConfig(oldAddress, "readers").getRetryMaxTimes() == 5, "the limit stays");
        pintle("group create spare", true, "created on new, old");
        pintle("group delete spare --yes", true, "deleted on new, old");
        pintle("group show readers", true, "old is left out", "lag in plain");
        pintle("topic delete marked --yes", true, "deleted on new, old");
        await("the deleted topic has no route", () -> !hasRoute("marked"));
    }

    /** It is interrupted while both brokers hold unread messages, which is when order is at risk. */
    private void cutOver() throws Exception {
        traffic.oldOrdersArePaused = true;
        Process first = Operator.startPintle(CUT_OVER);
        await("pintle takes the ordered topic's sends", () -> traffic.stored(ORDERS, NEW) > 200);
        require(first.isAlive(), "the cut-over waits for the group");
        first.destroy();
        traffic.oldOrdersArePaused = false;
        pintle(CUT_OVER, true, "opened new for reads", "closed old for reads", "orders has moved to new");
        pintle(CUT_OVER, true, "orders has moved to new");
        pintle("migrate import --ordered orders", true);
        require(admin.examineTopicConfig(newAddress, ORDERS).getPerm() == 6, "a later import leaves it open");
    }

    private void stopWrites() throws Exception {
        stragglers.failForLateGroup(oldAddress, -1);
        stragglers.failForLateGroup(oldAddress, Stragglers.SLOW_DELAY_LEVEL);
        pintle(CHECK, false, "open for writes +plain", "not cut over +fifo", "delayed messages and retries",
                "half messages", "dead letters +1 +%DLQ%late", "unread messages +\\d+ +plain +late");
        pintle("topic delete fifo --yes", true);
        // Apache's name server cannot read what its brokers compress.
        if (System.getProperty("migration.direction").equals("host")) {
            configureOldBroker("compressedRegister", "true");
        }
        mqadmin("updateBrokerConfig -b " + oldAddress + " -k brokerPermission -v 4", "success");
        traffic.failsSome = false;
    }

    private void drain() throws Exception {
        await("a retry is left", () -> Operator.tryPintle(CHECK).has("retries +1 +%RETRY%late"));
        stragglers.startLateGroup();
        awaitOnly("half messages");
        require(stragglers.pops.get() > 1, "the popped message came again");
        stragglers.verdict = LocalTransactionState.COMMIT_MESSAGE;
        await("the transaction is settled", () -> !Operator.tryPintle(CHECK).has("half messages"));
        stragglers.setTimer();
        awaitOnly("timers");
        await("the check passes", () -> Operator.tryPintle(FINAL_CHECK).succeeded());
        pintle(CHECK, false, "dead letters");
    }

    private void awaitOnly(String leftover) throws Exception {
        await("the check fails for " + leftover + " alone", () -> {
            var outcome = Operator.tryPintle(FINAL_CHECK);
            long rows = outcome.output().lines().filter(line -> line.startsWith(" old ")).count();
            return !outcome.succeeded() && rows == 1 && outcome.has(leftover);
        });
    }

    private void removeOldBroker() throws Exception {
        ProcessHandle old = oldProcess().orElseThrow();
        old.destroy();
        await("the old broker has left", () -> !brokers().containsKey(OLD));
        old.destroyForcibly();
        int before = traffic.stored(PLAIN, NEW);
        await("sends go on", () -> traffic.stored(PLAIN, NEW) > before + 100);
        traffic.stopSending();
        await("all " + traffic.acknowledged.size() + " messages were received: " + traffic,
                () -> traffic.received.containsAll(traffic.acknowledged));
        await("the late group skipped none", () -> traffic.acknowledged.stream()
                .filter(body -> body.startsWith(PLAIN)).allMatch(stragglers.receivedLate::contains));
        require(traffic.faults.isEmpty(), "order was kept and no plain send failed: " + traffic.faults.peek());
    }

    private void configureOldBroker(String name, String value) throws Exception {
        Properties settings = new Properties();
        settings.put(name, value);
        admin.updateBrokerConfig(oldAddress, settings);
    }

    private static Optional<ProcessHandle> oldProcess() {
        return ProcessHandle.of(Long.getLong("migration.oldProcess"));
    }

    private Map<String, BrokerData> brokers() throws Exception {
        return admin.examineBrokerClusterInfo().getBrokerAddrTable();
    }

    private boolean hasRoute(String topic) throws Exception {
        try {
            return admin.examineTopicRouteInfo(topic) != null;
        } catch (MQClientException refused) {
            require(refused.getResponseCode() == ResponseCode.TOPIC_NOT_EXIST, "the topic is unknown: " + refused);
            return false;
        }
    }
}
