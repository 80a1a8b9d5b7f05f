// Package signed has rocketmq-client-go sign as the user shop, which scripts/interop makes.
package signed

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAUserSendsAndRetriesOnlyInItsOwnTopics(t *testing.T) {
	resolver := primitive.NewPassthroughResolver([]string{os.Getenv("INTEROP_NAME_SERVER")})
	// The client sends a token without signing it.
	shop := primitive.Credentials{AccessKey: "shop", SecretKey: "shop-secret", SecurityToken: "token"}
	reader, err := rocketmq.NewPushConsumer(consumer.WithNsResolver(resolver), consumer.WithCredentials(shop),
		consumer.WithGroupName("shop-go"), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	must(t, err)
	retried := make(chan string, 8)
	must(t, reader.Subscribe("orders-go", consumer.MessageSelector{},
		func(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			if messages[0].ReconsumeTimes > 0 {
				retried <- string(messages[0].Body)
				return consumer.ConsumeSuccess, nil
			}
			concurrently, _ := primitive.GetConcurrentlyCtx(ctx)
			concurrently.DelayLevelWhenNextConsume = 1
			return consumer.ConsumeRetryLater, nil
		}))
	must(t, reader.Start())

	sender, err := rocketmq.NewProducer(producer.WithNsResolver(resolver), producer.WithCredentials(shop),
		producer.WithInstanceName("sender"), producer.WithSendMsgTimeout(10*time.Second))
	must(t, err)
	must(t, sender.Start())
	_, err = sender.SendSync(context.Background(), primitive.NewMessage("wages", []byte("x")))
	if err == nil || !strings.Contains(err.Error(), "may not publish to topic wages") {
		t.Errorf("a send to another topic ended with %v", err)
	}
	_, err = sender.SendSync(context.Background(), primitive.NewMessage("orders-go", []byte("signed")))
	must(t, err)
	select {
	case body := <-retried:
		if body != "signed" {
			t.Errorf("got %q", body)
		}
	case <-time.After(100 * time.Second):
		t.Error("the retry never came")
	}
}
