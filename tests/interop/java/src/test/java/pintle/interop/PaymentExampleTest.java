package pintle.interop;

import java.sql.SQLException;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import shop.Payments;

/** Runs the transaction of docs/examples.md. */
@JsonOnly
class PaymentExampleTest extends GroupFixture {
    /** Charges the orders whose ids begin with "paid", and loses its answer for those that end in "unheard". */
    private static final class UnreliableLedger implements Payments.Ledger {
        final Set<String> asked = ConcurrentHashMap.newKeySet();

        @Override
        public boolean charge(String orderId) throws SQLException {
            if (orderId.endsWith("unheard")) {
                throw new SQLException("the connection broke");
            }
            return orderId.startsWith("paid");
        }

        @Override
        public boolean settle(String orderId) {
            asked.add(orderId);
            return orderId.startsWith("paid");
        }
    }

    @Test
    void exactlyTheChargedOrdersAreAnnounced() throws Exception {
        MessageQueue announcements = newQueue();
        UnreliableLedger ledger = new UnreliableLedger();
        try (Payments payments = new Payments(NAME_SERVER, announcements.getTopic(), ledger)) {
            for (String orderId : List.of("declined", "paid", "declined-unheard", "paid-unheard")) {
                payments.pay(orderId);
            }
            eventually(2L, () -> endOf(announcements));
            eventually(Set.of("declined-unheard", "paid-unheard"), () -> ledger.asked);
            assertHoldsOnly(announcements, "paid", "paid-unheard");
        }
    }
}
