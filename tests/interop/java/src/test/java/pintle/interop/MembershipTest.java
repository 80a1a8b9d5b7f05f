package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.Collections;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Member lists, and the notices that make members rebalance. */
class MembershipTest extends GroupFixture {
    private String topic;
    private Peer first;

    @BeforeEach
    void joinFirst() throws Exception {
        topic = newTopic(1);
        first = peer().join(topic);
    }

    @Test
    void aJoinIsAnnouncedAndListed() throws Exception {
        assertEquals(List.of(first.clientId), first.members());
        Peer second = peer();
        first.expectNotice(() -> second.join(topic));
        assertEquals(sorted(List.of(first.clientId, second.clientId)), first.members());
        assertEquals(first.members(), second.members());
    }

    @Test
    void aLeaveIsAnnounced() throws Exception {
        Peer second = peer().join(topic);
        first.expectNotice(() -> {
            second.leave();
            return null;
        });
        assertEquals(List.of(first.clientId), first.members());
    }

    @Test
    void aClosedConnectionIsAnnounced() throws Exception {
        Peer second = peer().join(topic);
        first.expectNotice(() -> {
            second.disconnect();
            return null;
        });
        assertEquals(List.of(first.clientId), first.members());
    }

    @Test
    void aGroupWithoutMembersHasNoList() throws Exception {
        first.leave();
        new Request(Codes.MEMBERS).with("consumerGroup", group).expect(Codes.SYSTEM_ERROR);
    }

    @Test
    void joiningPublishesTheRetryTopic() throws Exception {
        eventually(new Route(1, 1, Codes.READ | Codes.WRITE), () -> route(retryTopic));
    }

    @Test
    void aMemberWithOtherTopicsIsLeftOutOfTheList() throws Exception {
        Peer other = peer().join(newTopic(1));
        List<String> both = sorted(List.of(first.clientId, other.clientId));
        assertEquals(differs(both, List.of(first.clientId)), first.members());
        assertEquals(differs(both, List.of(other.clientId)), other.members());
    }

    @Test
    void aSharedClientIdIsListedOnce() throws Exception {
        peer(first.clientId).join(topic);
        assertEquals(Collections.nCopies(differs(2, 1), first.clientId), first.members());
    }
}
