import java.io.IOException;
import java.lang.reflect.Field;
import java.net.InetSocketAddress;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.config.BrokerRole;
import org.apache.rocketmq.store.ha.DefaultHAService;

/**
 * Apache's replication, with its port on brokerIP2 alone, and closed unless brokerRole is SYNC_MASTER or
 * SLAVE. That port ignores bindAddress and would serve the commit log on every interface.
 */
public final class ConfinedReplication extends DefaultHAService {
    @Override
    public void init(DefaultMessageStore store) throws IOException {
        super.init(store);
        try {
            Field address = AcceptSocketService.class.getDeclaredField("socketAddressListen");
            address.setAccessible(true);
            address.set(acceptSocketService, new InetSocketAddress(
                    store.getBrokerConfig().getBrokerIP2(), store.getMessageStoreConfig().getHaListenPort()));
        } catch (ReflectiveOperationException e) {
            throw new IOException("cannot confine the replication port", e);
        }
    }

    @Override
    public void start() throws Exception {
        if (replicates()) {
            super.start();
        }
    }

    @Override
    public void shutdown() {
        if (replicates()) {
            super.shutdown();
        }
    }

    private boolean replicates() {
        return defaultMessageStore.getMessageStoreConfig().getBrokerRole() != BrokerRole.ASYNC_MASTER;
    }
}
