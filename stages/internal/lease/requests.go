package lease

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/kvedit"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// A client sends one request at a time, beside its renewals. NATS drops what is over the pending limits.
const (
	maxRequests     = 8 // some may have been given up
	pendingRequests = 64
	pendingBytes    = 4 * wire.LeasePieceBytes
)

// pieceTimeout is how long one piece may keep the others off the link.
const pieceTimeout = 5 * time.Second

var errNoTransfer = client.ErrInvalidEdit.Withf("the stream has no such transfer under way")

// transfer is KV on its way out or in. A goroutine has the lease's sequence and one end of a pipe, and
// requests work the other end. An edit is applied when its pipe is closed, which only Commit does.
type transfer struct {
	op     string
	turn   int
	reader *io.PipeReader
	writer *io.PipeWriter
	done   chan struct{}
	err    error // set before done is closed
}

// answer takes a request to one of a lease's subjects. Only a close runs in the subscription's goroutine. A push may
// wait for memory, and must not hold up the renewals behind it, or the abort that ends its wait.
func (t *Table) answer(id string, request *nats.Msg) {
	op := request.Subject[strings.LastIndexByte(request.Subject, '.')+1:]
	s, current := t.renew(id)
	serve := func() error {
		data, err := t.handle(s, id, current, op, request.Data)
		if op == wire.OpPull && err == nil {
			t.sendPiece(request, data)
		} else {
			respond(request, data, err)
		}
		return nil
	}
	switch {
	case s == nil:
		respond(request, nil, errGone)
	case op == wire.OpRenew:
		respond(request, nil, nil)
	case op == wire.OpClose:
		t.drop(id)
		respond(request, nil, nil)
	case !s.requests.TryGo(serve):
		respond(request, nil, client.ErrOverloaded.Withf("the stream has %d requests under way: send one at a time", maxRequests))
	}
}

// renew extends a lease. It returns the current transfer, so that an abandoned piece cannot go into a later one.
func (t *Table) renew(id string) (*entry, *transfer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.entries[id]
	if s == nil {
		return nil, nil
	}
	s.renewed = time.Now()
	return s, s.transfer
}

// sendPiece answers a pull. The pieces of all leases leave one at a time, so that on a slow link the worker's
// announcements wait behind one at most.
func (t *Table) sendPiece(request *nats.Msg, piece []byte) {
	t.sendMu.Lock()
	defer t.sendMu.Unlock()
	respond(request, piece, nil)
	ctx, cancel := context.WithTimeout(t.ctx, pieceTimeout)
	defer cancel()
	_ = t.conn.FlushWithContext(ctx) // the client notices a piece that is lost
}

func respond(request *nats.Msg, data []byte, err error) {
	reply := protocol.Reply(data, coded(err), client.ErrStageFailed)
	_ = request.RespondMsg(reply) // a renewal, or a client that is gone, needs no answer
}

func (t *Table) handle(s *entry, id string, current *transfer, op string, body []byte) ([]byte, error) {
	switch op {
	case wire.OpPull:
		return current.pull()
	case wire.OpPush:
		return nil, current.push(body)
	case wire.OpRead, wire.OpReplace, wire.OpKeep, wire.OpAbort:
		var lease wire.Lease
		if json.Unmarshal(body, &lease) != nil {
			return nil, client.ErrInvalidJob.Withf("%s takes a lease in JSON", op)
		}
		lease.ID = id
		if err := t.begin(op, lease); err != nil {
			return nil, err
		}
		return wire.Marshal(t.state(s))
	}
	return nil, client.ErrInvalidJob.Withf("a stream has no subject %q", wire.Clip(op, 40))
}

func (t *Table) begin(op string, lease wire.Lease) error {
	s, ctx, done, err := t.acquire(t.ctx, lease)
	if err != nil {
		return err
	}
	if op == wire.OpAbort {
		done()
		return nil
	}
	if err := t.rewind(s, lease); err != nil {
		done()
		return err
	}
	x := &transfer{op: op, turn: lease.Turn, done: make(chan struct{})}
	x.reader, x.writer = io.Pipe()
	// However the use ends, both ends of the pipe wake up, and neither sees it as the end of the data.
	context.AfterFunc(ctx, func() { x.writer.CloseWithError(errSuperseded) })
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		done()
		return errGone
	}
	s.transfer = x
	t.goroutines.Go(func() {
		x.err = x.run(ctx, s.sequence)
		if x.err == nil && op != wire.OpRead {
			t.mu.Lock()
			s.edits++
			t.mu.Unlock()
		}
		close(x.done)
		done()
	})
	return nil
}

func (x *transfer) run(ctx context.Context, sequence *engine.Sequence) error {
	if x.op == wire.OpRead {
		if err := binary.Write(x.writer, binary.LittleEndian, sequence.Tokens()); err != nil {
			return err
		}
		return sequence.WriteKV(ctx, x.writer)
	}
	var count int32
	if err := binary.Read(x.reader, binary.LittleEndian, &count); err != nil {
		return cutShort(err)
	}
	if count < 1 || int(count) > sequence.Len() {
		return fmt.Errorf("%w: it keeps %d positions, and must keep from 1 to %d", kvedit.ErrRefused, count, sequence.Len())
	}
	positions := make([]int32, count)
	if err := binary.Read(x.reader, binary.LittleEndian, positions); err != nil {
		return cutShort(err)
	}
	if x.op == wire.OpKeep {
		if _, err := x.reader.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			return errors.Join(err, fmt.Errorf("%w: it goes on after its positions", kvedit.ErrRefused))
		}
		return sequence.Keep(positions)
	}
	tokens := make([]int32, count)
	if err := binary.Read(x.reader, binary.LittleEndian, tokens); err != nil {
		return cutShort(err)
	}
	return sequence.Replace(ctx, tokens, positions, x.reader)
}

func cutShort(err error) error { return fmt.Errorf("%w: it is cut short: %w", kvedit.ErrRefused, err) }

func (x *transfer) pull() ([]byte, error) {
	if x == nil || x.op != wire.OpRead {
		return nil, errNoTransfer
	}
	piece := make([]byte, wire.LeasePieceBytes)
	n, err := io.ReadFull(x.reader, piece)
	if err != nil {
		<-x.done
		if x.err != nil || n == 0 {
			return nil, errors.Join(x.err, errNoTransfer)
		}
	}
	return piece[:n], nil
}

func (x *transfer) push(piece []byte) error {
	if x == nil || x.op == wire.OpRead {
		return errNoTransfer
	}
	if _, err := x.writer.Write(piece); err != nil {
		<-x.done
		return cmp.Or[error](x.err, errNoTransfer)
	}
	return nil
}

// Commit applies the edit that was pushed in the lease's turn. A second call gives the same answer.
func (t *Table) Commit(lease wire.Lease) error {
	s, x := t.renew(lease.ID)
	if s == nil {
		return errGone
	}
	if x == nil || x.op == wire.OpRead || x.turn != lease.Turn {
		return errNoTransfer
	}
	x.writer.CloseWithError(io.EOF)
	<-x.done
	return coded(x.err)
}
