package interop

import (
	"context"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// A ledger gives the verdicts that a message's properties name, and records the checks.
type ledger struct{ checked member }

var verdicts = map[string]primitive.LocalTransactionState{
	"commit": primitive.CommitMessageState, "rollback": primitive.RollbackMessageState, "unknown": primitive.UnkonwnState,
}

func (*ledger) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	return verdicts[message.GetProperty("atOnce")]
}

func (l *ledger) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	l.checked.record(message)
	return verdicts[message.GetProperty("whenChecked")]
}

func (s *scenario) transactionProducer(l *ledger) rocketmq.TransactionProducer {
	s.Helper()
	client, err := rocketmq.NewTransactionProducer(l, producerOptions(producer.WithGroupName(s.group))...)
	s.must(err)
	s.start(client)
	return client
}

func (s *scenario) transact(client rocketmq.TransactionProducer, body, atOnce, whenChecked string) string {
	s.Helper()
	message := s.message(body)
	message.WithProperty("atOnce", atOnce)
	message.WithProperty("whenChecked", whenChecked)
	result, err := client.SendMessageInTransaction(context.Background(), message)
	s.must(err)
	equal(s, primitive.SendOK, result.Status)
	return result.MsgID
}

func TestOnlyACommittedTransactionIsDelivered(t *testing.T) {
	s := newScenario(t, 1)
	client := s.transactionProducer(&ledger{})
	s.transact(client, "rolled back", "rollback", "unknown")
	s.transact(client, "undecided", "unknown", "unknown")
	id := s.transact(client, "committed", "commit", "unknown")

	got := s.read(s.topic, 1)[0]
	equal(s, []string{"committed", id, "true", s.group},
		[]string{string(got.Body), got.MsgId, got.GetProperty("TRAN_MSG"), got.GetProperty("PGROUP")})
	equal(s, primitive.TransactionCommitType, primitive.GetTransactionValue(int(got.SysFlag)))
}

func TestChecksDecideOpenTransactions(t *testing.T) {
	s := newScenario(t, 1)
	l := &ledger{}
	client := s.transactionProducer(l)
	s.transact(client, "rolled back", "rollback", "commit")
	s.transact(client, "committed", "commit", "commit")
	s.transact(client, "rolled back late", "unknown", "rollback")
	s.transact(client, "committed late", "unknown", "commit")

	eventually(s, []string{"committed late", "rolled back late"}, l.checked.sortedBodies)
	for _, asked := range l.checked.messages() {
		equal(s, s.topic, asked.Topic)
	}
	equal(s, []string{"committed", "committed late"}, bodies(s.read(s.topic, 2)))
}
