package lease

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTable(t testing.TB) *Table {
	file, err := gguf.Open(testmodel.GGUF(t, "dense", "q8_0"))
	check(t, err)
	t.Cleanup(func() { file.Close() })
	e, err := engine.Open(t.Context(), file, engine.Config{Threads: 1})
	check(t, err)
	table := New(e)
	table.Serve(brokertest.Connect(t, brokertest.Start(t, broker.Config{})), "", "w")
	t.Cleanup(func() { table.Close(); check(t, e.Close()) })
	return table
}

// open opens a lease of the tokens 10 to 14, in place of any earlier one.
func open(t testing.TB, table *Table) (wire.Lease, *engine.Sequence) {
	lease, sequence := wire.Lease{ID: "secret", Worker: "w", Turn: 1, Positions: 5}, table.engine.NewSequence()
	_, err := sequence.Extend(t.Context(), []int32{10, 11, 12, 13, 14}, func([]float32) (int32, bool) { return 0, false })
	check(t, err)
	check(t, table.Open(t.Context(), lease, sequence))
	return lease, sequence
}

func numbers(values ...int32) []byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, values)
	return encoded
}

func push(table *Table, lease wire.Lease, op string, body []byte) error {
	if err := table.begin(op, lease); err != nil {
		return err
	}
	_, current := table.renew(lease.ID)
	return coded(current.push(body))
}

func TestAPushThatWaitsHoldsUpNoOtherRequest(t *testing.T) {
	table := newTable(t)
	lease, _ := open(t, table)
	// Nothing reads this transfer, as when its edit waits for memory.
	stuck := &transfer{op: wire.OpReplace, done: make(chan struct{})}
	stuck.reader, stuck.writer = io.Pipe()
	table.mu.Lock()
	s := table.entries[lease.ID]
	s.transfer, s.interrupt = stuck, func(cause error) { stuck.writer.CloseWithError(cause); close(stuck.done) }
	table.mu.Unlock()

	pushed, err := table.conn.SubscribeSync(table.conn.NewInbox())
	check(t, err)
	check(t, table.conn.PublishRequest(table.prefix.Lease(lease, wire.OpPush), pushed.Subject, numbers(1)))
	for _, op := range []string{wire.OpRenew, wire.OpAbort} {
		reply, err := table.conn.Request(table.prefix.Lease(lease, op), []byte(`{"turn": 2}`), time.Minute)
		if err != nil || reply.Header != nil {
			t.Fatalf("%s: %+v, %v", op, reply, err)
		}
	}
	if reply, err := pushed.NextMsg(time.Minute); err != nil || reply.Header.Get(wire.ErrorHeader) == "" {
		t.Errorf("the push after the abort: %+v, %v", reply, err)
	}
}

func TestOnlyTheLatestTurnCounts(t *testing.T) {
	table := newTable(t)
	first, sequence := open(t, table)
	second, third := first, first
	second.Turn, third.Turn = 2, 3
	nothing := func(context.Context, *engine.Sequence) error { return nil }

	check(t, push(table, first, wire.OpKeep, numbers(1, 4)))
	check(t, table.begin(wire.OpAbort, second))
	if err := table.Commit(first); err == nil || sequence.Len() != 5 {
		t.Errorf("an edit that was given up leaves %d tokens: %v", sequence.Len(), err)
	}
	if err := table.Use(t.Context(), first, nothing); !errors.Is(err, client.ErrCancelled) {
		t.Errorf("a job that comes late: %v", err)
	}

	check(t, push(table, third, wire.OpKeep, numbers(2, 1, 3)))
	check(t, errors.Join(table.Commit(third), table.Commit(third)))
	if !slices.Equal(sequence.Tokens(), []int32{11, 13}) {
		t.Errorf("an edit whose job ran twice leaves %v", sequence.Tokens())
	}
	third.Positions = 2
	if err := table.Use(t.Context(), third, nothing); !errors.Is(err, client.ErrStreamLost) {
		t.Errorf("a client that has missed an edit: %v", err)
	}
}

func FuzzPushedEdit(f *testing.F) {
	table := newTable(f)
	layers, heads, dim := table.engine.KVShape()
	whole := append(numbers(1, 4, 20), make([]byte, layers*heads*dim*4)...)
	for _, body := range [][]byte{nil, numbers(2, 0, 4), numbers(-1), numbers(1 << 30), numbers(1, 5), whole, whole[:len(whole)-1],
		append(whole, 0)} {
		f.Add(true, body)
		f.Add(false, body)
	}
	f.Fuzz(func(t *testing.T, keeps bool, body []byte) {
		lease, sequence := open(t, table)
		op := wire.OpReplace
		if keeps {
			op = wire.OpKeep
		}
		err := push(table, lease, op, body)
		if err == nil {
			err = table.Commit(lease)
		}
		switch tokens := sequence.Tokens(); {
		case err == nil && len(tokens) == int(binary.LittleEndian.Uint32(body)):
		case errors.Is(err, client.ErrInvalidEdit) && slices.Equal(tokens, []int32{10, 11, 12, 13, 14}):
		default:
			t.Errorf("the stream has %v after %v", tokens, err)
		}
	})
}

func TestAnEditThatALaterTurnCutsShortIsCancelled(t *testing.T) {
	if err := protocol.AsError(coded(cutShort(errSuperseded)), client.ErrStageFailed); err.Code != client.ErrCancelled.Code {
		t.Errorf("got %v", err)
	}
}
