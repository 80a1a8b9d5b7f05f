// Package interop holds scenarios for rocketmq-client-go. scripts/interop starts a broker and runs them.
package interop

import (
	"context"
	"fmt"
	"log"
	"os"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// The client's timers are fixed: a new route can take 30 s to be seen, and 20 s more to be used.
const patience = 100 * time.Second

var (
	nameServer = os.Getenv("INTEROP_NAME_SERVER")
	resolver   = primitive.NewPassthroughResolver([]string{nameServer})
	started    = time.Now().UnixMilli()
	names      atomic.Int32
	broker     brokerData
	tool       admin.Admin
)

func TestMain(m *testing.M) {
	if nameServer == "" {
		log.Fatal("INTEROP_NAME_SERVER is not set; use scripts/interop")
	}
	rlog.SetLogLevel("error")
	var err error
	if broker, err = findBroker("TBW102"); err != nil {
		log.Fatal(err)
	}
	if tool, err = admin.NewAdmin(admin.WithResolver(resolver)); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// A scenario has a topic, a group and a producer of its own, and runs beside the others.
type scenario struct {
	*testing.T
	topic, group string
	producer     rocketmq.Producer
}

func newScenario(t *testing.T, queues int, options ...producer.Option) *scenario {
	t.Parallel()
	s := &scenario{T: t, topic: unique("topic"), group: unique("group")}
	s.must(tool.CreateTopic(context.Background(), admin.WithTopicCreate(s.topic),
		admin.WithBrokerAddrCreate(broker.address()),
		admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues)))
	s.awaitRoute(s.topic)

	var err error
	s.producer, err = rocketmq.NewProducer(producerOptions(options...)...)
	s.must(err)
	s.start(s.producer)
	return s
}

func producerOptions(overrides ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNsResolver(resolver), producer.WithGroupName(unique("producers")),
		producer.WithInstanceName(unique("instance")), producer.WithSendMsgTimeout(10 * time.Second),
		producer.WithRetry(0), // A retry would hide the failure that caused it.
	}, overrides...)
}

// differs marks a place where pintle differs from Apache RocketMQ on purpose.
func differs[T any](apache, pintle T) T {
	if os.Getenv("INTEROP_BROKER") == "apache" {
		return apache
	}
	return pintle
}

func unique(prefix string) string {
	return fmt.Sprintf("%s-go-%d-%d", prefix, started, names.Add(1))
}

func (s *scenario) start(client interface {
	Start() error
	Shutdown() error
}) {
	s.Helper()
	s.must(client.Start())
	s.Cleanup(func() { s.must(client.Shutdown()) })
}

func (s *scenario) awaitRoute(topic string) {
	s.Helper()
	eventually(s, nil, func() error {
		_, err := findBroker(topic)
		return err
	})
}

func (s *scenario) queue(topic string) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: topic, BrokerName: broker.BrokerName}
}

func (s *scenario) message(body string) *primitive.Message {
	return primitive.NewMessage(s.topic, []byte(body))
}

func (s *scenario) send(messages ...*primitive.Message) *primitive.SendResult {
	s.Helper()
	result, err := s.producer.SendSync(context.Background(), messages...)
	s.must(err)
	equal(s, primitive.SendOK, result.Status)
	return result
}

func (s *scenario) sendEach(bodies ...string) {
	s.Helper()
	for _, body := range bodies {
		s.send(s.message(body))
	}
}

func (s *scenario) consumerOptions(group string) []consumer.Option {
	return []consumer.Option{
		consumer.WithNsResolver(resolver), consumer.WithGroupName(group), consumer.WithInstance(unique("instance")),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}
}

func (s *scenario) pullConsumer(group, topic string) rocketmq.PullConsumer {
	s.Helper()
	client, err := rocketmq.NewPullConsumer(s.consumerOptions(group)...)
	s.must(err)
	s.must(client.Subscribe(topic, consumer.MessageSelector{}))
	s.start(client)
	return client
}

// read returns the first queue of a topic, which must come to hold exactly count messages.
func (s *scenario) read(topic string, count int) []*primitive.MessageExt {
	s.Helper()
	s.awaitRoute(topic)
	eventually(s, int64(count), func() int64 { return s.offset(maxOffset, topic) })
	result, err := s.pullConsumer(unique("readers"), topic).PullFrom(context.Background(), s.queue(topic), 0, 32)
	s.must(err)
	equal(s, count, len(result.GetMessageExts()))
	return result.GetMessageExts()
}

// A member is a push consumer that records what it is given.
type member struct {
	selector consumer.MessageSelector
	handle   func(context.Context, *primitive.MessageExt) consumer.ConsumeResult

	mutex    sync.Mutex
	received []*primitive.MessageExt
}

func (s *scenario) join(m *member, options ...consumer.Option) *member {
	s.Helper()
	client, err := rocketmq.NewPushConsumer(append(s.consumerOptions(s.group), options...)...)
	s.must(err)
	s.must(client.Subscribe(s.topic, m.selector, m.consume))
	s.start(client)
	return m
}

func (m *member) consume(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	m.record(messages...)
	if m.handle == nil {
		return consumer.ConsumeSuccess, nil
	}
	return m.handle(ctx, messages[0]), nil
}

func (m *member) record(messages ...*primitive.MessageExt) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.received = append(m.received, messages...)
}

func (m *member) messages() []*primitive.MessageExt {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return slices.Clone(m.received)
}

func (m *member) sortedBodies() []string {
	return slices.Sorted(slices.Values(bodies(m.messages())))
}

func bodies(messages []*primitive.MessageExt) []string {
	var texts []string
	for _, message := range messages {
		texts = append(texts, string(message.Body))
	}
	return texts
}

func (s *scenario) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func equal[T any](s *scenario, want, got T) {
	s.Helper()
	if !reflect.DeepEqual(want, got) {
		s.Fatalf("want %v, got %v", want, got)
	}
}

func eventually[T any](s *scenario, want T, get func() T) {
	s.Helper()
	got := get()
	for deadline := time.Now().Add(patience); !reflect.DeepEqual(want, got) && time.Now().Before(deadline); got = get() {
		time.Sleep(100 * time.Millisecond)
	}
	equal(s, want, got)
}
