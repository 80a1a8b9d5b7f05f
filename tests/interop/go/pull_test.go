package interop

import (
	"context"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
)

func TestPollAndAcknowledge(t *testing.T) {
	s := newScenario(t, 1)
	s.sendEach("a", "b", "c")
	client := s.pullConsumer(s.group, s.topic)
	var polled []string
	eventually(s, []string{"a", "b", "c"}, func() []string {
		batch, err := client.Poll(context.Background(), time.Second)
		if !consumer.IsNoNewMsgError(err) {
			s.must(err)
			polled = append(polled, bodies(batch.GetMsgList())...)
			client.ACK(context.Background(), batch, consumer.ConsumeSuccess)
		}
		return polled
	})
	s.awaitStoredOffset(s.topic, 3)
}

func TestPullFromATimeAndCommit(t *testing.T) {
	s := newScenario(t, 1)
	s.sendEach("a")
	time.Sleep(5 * time.Millisecond)
	s.sendEach("b", "c")
	since := s.read(s.topic, 3)[1].StoreTimestamp
	client, queue := s.pullConsumer(s.group, s.topic), s.queue(s.topic)

	offset, err := client.OffsetForTimestamp(queue, since)
	s.must(err)
	result, err := client.PullFrom(context.Background(), queue, offset, 1)
	s.must(err)
	equal(s, []string{"b"}, bodies(result.GetMessageExts()))
	s.must(client.UpdateOffset(queue, result.NextBeginOffset))
	s.must(client.PersistOffset(context.Background(), s.topic))
	s.awaitStoredOffset(s.topic, 2)
}
