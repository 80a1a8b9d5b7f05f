package interop

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestSyncSendKeepsEveryField(t *testing.T) {
	s := newScenario(t, 1)
	body := strings.Repeat("compressible ", 1000)
	message := s.message(body).WithTag("标签").WithKeys([]string{"key"})
	message.WithProperty("colour", "red")
	s.sendEach("first")
	result := s.send(message)
	equal(s, 1, result.QueueOffset)

	got := s.read(s.topic, 2)[1]
	equal(s, []string{body, "标签", "key", "red", result.MsgID, result.OffsetMsgID}, []string{
		string(got.Body), got.GetTags(), strings.TrimSpace(got.GetKeys()), got.GetProperty("colour"),
		got.MsgId, got.OffsetMsgId,
	})
}

func TestAsyncSend(t *testing.T) {
	s := newScenario(t, 1)
	outcome := make(chan error, 1)
	var id string
	s.must(s.producer.SendAsync(context.Background(), func(_ context.Context, result *primitive.SendResult, err error) {
		if err == nil {
			id = result.MsgID
		}
		outcome <- err
	}, s.message("async")))
	s.must(<-outcome)
	equal(s, id, s.read(s.topic, 1)[0].MsgId)
}

func TestOneWaySend(t *testing.T) {
	s := newScenario(t, 1)
	s.must(s.producer.SendOneWay(context.Background(), s.message("one way")))
	equal(s, []string{"one way"}, bodies(s.read(s.topic, 1)))
}

func TestBatchSend(t *testing.T) {
	s := newScenario(t, 1)
	s.send(s.message("a"), s.message("b").WithTag("tag"), s.message("c"))
	stored := s.read(s.topic, 3)
	equal(s, []string{"a", "b", "c"}, bodies(stored))
	equal(s, []string{"", "tag", ""}, []string{stored[0].GetTags(), stored[1].GetTags(), stored[2].GetTags()})
}

func TestDelayLevel(t *testing.T) {
	s := newScenario(t, 1)
	s.send(s.message("later").WithDelayTimeLevel(1))
	s.sendEach("now")
	stored := s.read(s.topic, 2)
	equal(s, []string{"now", "later"}, bodies(stored))
	equal(s, true, stored[1].StoreTimestamp-stored[1].BornTimestamp >= 1000)
}

func TestTimers(t *testing.T) {
	s := newScenario(t, 1)
	start := time.Now().UnixMilli()
	timers := []struct {
		property     string
		value, delay int64
	}{{"TIMER_DELAY_SEC", 3, 3000}, {"TIMER_DELAY_MS", 4500, 4500}, {"TIMER_DELIVER_MS", start + 2500, 2500}}
	ids, due := map[string]string{}, map[string]int64{}
	for _, timer := range timers {
		message := s.message(timer.property)
		message.WithProperty(timer.property, strconv.FormatInt(timer.value, 10))
		ids[timer.property], due[timer.property] = s.send(message).MsgID, start+timer.delay
	}
	// Apache rounds a time down to its second.
	rounding := differs[int64](1000, 0)
	for _, fired := range s.read(s.topic, len(timers)) {
		equal(s, ids[string(fired.Body)], fired.MsgId)
		if early := due[string(fired.Body)] - fired.StoreTimestamp; early > rounding {
			s.Errorf("%s came %d ms early", fired.Body, early)
		}
	}
}
