package interop

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"
)

// Requests that the client has no public call for.
const (
	storedOffset = 14
	maxOffset    = 30
	route        = 105
	rewind       = 222
)

// From this version on, routes come as standard JSON.
const version = 401

type fields map[string]string

type header struct {
	Code      int    `json:"code"`
	Language  string `json:"language"`
	Version   int    `json:"version"`
	Remark    string `json:"remark,omitempty"`
	ExtFields fields `json:"extFields"`
}

// call makes one request on a new connection. Any reply but success is an error.
func call(address string, code int, request fields) (fields, []byte, error) {
	connection, err := net.Dial("tcp", address)
	if err != nil {
		return nil, nil, err
	}
	defer connection.Close()
	if err := connection.SetDeadline(time.Now().Add(10 * time.Second)); err != nil {
		return nil, nil, err
	}
	encoded, err := json.Marshal(header{Code: code, Language: "GO", Version: version, ExtFields: request})
	if err != nil {
		return nil, nil, err
	}
	frame := binary.BigEndian.AppendUint32(nil, uint32(4+len(encoded)))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(encoded)))
	if _, err := connection.Write(append(frame, encoded...)); err != nil {
		return nil, nil, err
	}

	var lengths struct{ Frame, Header uint32 }
	if err := binary.Read(connection, binary.BigEndian, &lengths); err != nil {
		return nil, nil, err
	}
	rest := make([]byte, lengths.Frame-4)
	if _, err := io.ReadFull(connection, rest); err != nil {
		return nil, nil, err
	}
	var reply header
	if err := json.Unmarshal(rest[:lengths.Header], &reply); err != nil {
		return nil, nil, err
	}
	if reply.Code != 0 {
		return nil, nil, fmt.Errorf("request %d got code %d: %s", code, reply.Code, reply.Remark)
	}
	return reply.ExtFields, rest[lengths.Header:], nil
}

type brokerData struct {
	BrokerName  string
	BrokerAddrs map[string]string
}

func (b brokerData) address() string {
	return b.BrokerAddrs["0"]
}

func findBroker(topic string) (brokerData, error) {
	_, body, err := call(nameServer, route, fields{"topic": topic})
	if err != nil {
		return brokerData{}, err
	}
	var found struct{ BrokerDatas [1]brokerData }
	err = json.Unmarshal(body, &found)
	return found.BrokerDatas[0], err
}

// offset asks for an offset of the topic's first queue, and gives -1 if the broker has none.
func (s *scenario) offset(code int, topic string) int64 {
	s.Helper()
	reply, _, err := call(broker.address(), code, fields{"consumerGroup": s.group, "topic": topic, "queueId": "0"})
	if err != nil {
		return -1
	}
	offset, err := strconv.ParseInt(reply["offset"], 10, 64)
	s.must(err)
	return offset
}

func (s *scenario) awaitStoredOffset(topic string, want int64) {
	s.Helper()
	eventually(s, want, func() int64 { return s.offset(storedOffset, topic) })
}
