package interop

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func TestMembersShareATopic(t *testing.T) {
	s := newScenario(t, 4)
	first, second := s.join(&member{}), s.join(&member{})
	var sent []string
	eventually(s, true, func() bool {
		sent = append(sent, fmt.Sprintf("%04d", len(sent)))
		s.sendEach(sent[len(sent)-1])
		return min(len(first.messages()), len(second.messages())) >= 10
	})
	// A message may come twice while a queue changes hands.
	eventually(s, sent, func() []string {
		return slices.Compact(slices.Sorted(slices.Values(bodies(append(first.messages(), second.messages()...)))))
	})
}

func TestOrderlyMemberGetsEachKeyInOrder(t *testing.T) {
	s := newScenario(t, 4, producer.WithQueueSelector(producer.NewHashQueueSelector()))
	m := s.join(&member{}, consumer.WithConsumerOrder(true))
	sent := map[string][]string{}
	for i := range 60 {
		key, body := strconv.Itoa(i%5), strconv.Itoa(i)
		sent[key] = append(sent[key], body)
		s.send(s.message(body).WithShardingKey(key))
	}
	eventually(s, sent, func() map[string][]string {
		got := map[string][]string{}
		for _, message := range m.messages() {
			got[message.GetShardingKey()] = append(got[message.GetShardingKey()], string(message.Body))
		}
		return got
	})
}

func TestEachBroadcastingMemberGetsEverything(t *testing.T) {
	s := newScenario(t, 2)
	broadcasting := consumer.WithConsumerModel(consumer.BroadCasting)
	members := []*member{s.join(&member{}, broadcasting), s.join(&member{}, broadcasting)}
	s.sendEach("a", "b", "c", "d")
	for _, m := range members {
		eventually(s, []string{"a", "b", "c", "d"}, m.sortedBodies)
	}
}

func TestTagSelector(t *testing.T) {
	selects(t, consumer.MessageSelector{Type: consumer.TAG, Expression: "red || green"}, "green3", "red1")
}

func TestSQLSelector(t *testing.T) {
	selects(t, consumer.MessageSelector{Type: consumer.SQL92, Expression: "weight > 0 AND TAGS <> 'red'"},
		"blue2", "green3")
}

func selects(t *testing.T, selector consumer.MessageSelector, want ...string) {
	s := newScenario(t, 1)
	m := s.join(&member{selector: selector})
	for weight, colour := range []string{"blue", "red", "blue", "green"} {
		message := s.message(colour + strconv.Itoa(weight)).WithTag(colour)
		message.WithProperty("weight", strconv.Itoa(weight))
		s.send(message)
	}
	s.awaitStoredOffset(s.topic, 4)
	equal(s, want, m.sortedBodies())
}

func TestRetriesEndInOneDeadLetter(t *testing.T) {
	s := newScenario(t, 1)
	m := s.join(&member{handle: func(ctx context.Context, _ *primitive.MessageExt) consumer.ConsumeResult {
		if options, ok := primitive.GetConcurrentlyCtx(ctx); ok {
			options.DelayLevelWhenNextConsume = 1
		}
		return consumer.ConsumeRetryLater
	}}, consumer.WithMaxReconsumeTimes(2))
	id := s.send(s.message("bad")).MsgID

	dead := s.read("%DLQ%"+s.group, 1)[0]
	equal(s, []any{"bad", id, int32(3)}, []any{string(dead.Body), dead.MsgId, dead.ReconsumeTimes})
	equal(s, 3, len(m.messages()))
	for count, attempt := range m.messages() {
		equal(s, []any{s.topic, id, int32(count)}, []any{attempt.Topic, attempt.MsgId, attempt.ReconsumeTimes})
	}
}

func TestRewindWhileOnline(t *testing.T) {
	s := newScenario(t, 1)
	s.sendEach("a")
	time.Sleep(5 * time.Millisecond)
	s.sendEach("b", "c")
	since := strconv.FormatInt(s.read(s.topic, 3)[1].StoreTimestamp, 10)
	m := s.join(&member{})
	eventually(s, []string{"a", "b", "c"}, m.sortedBodies)
	_, _, err := call(broker.address(), rewind,
		fields{"topic": s.topic, "group": s.group, "timestamp": since, "isForce": "true"})
	s.must(err)
	eventually(s, []string{"a", "b", "b", "c", "c"}, m.sortedBodies)
}
