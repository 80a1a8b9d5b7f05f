import org.apache.rocketmq.store.ha.DefaultHAService;

/**
 * Keeps Apache's replication port closed. That port ignores bindAddress and would serve the commit
 * log on every interface; a lone master never uses it.
 */
public final class NoReplication extends DefaultHAService {
    @Override
    public void start() { }

    @Override
    public void shutdown() { }
}
