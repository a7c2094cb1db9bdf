package peercache

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/transfer"
)

const (
	// patience is how long a link may carry nothing. After as long an orchestrator takes a worker for dead.
	patience = time.Duration(wire.MemberSilence) * wire.BeatInterval
	// holderPatience is how long a holder waits for an answer. The fetcher gets its pages only between two layers, which can be slow.
	holderPatience = time.Minute
	// writeBytes must cross within patience.
	writeBytes = 32 << 10
)

var (
	errStalled = fmt.Errorf("the peer was silent for %v", patience)
	errClosed  = errors.New("the link was closed")
)

// link is a dialogue with a peer, made of a transfer in each direction. It is for one goroutine. Reading sends what was written.
type link struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	watchdog *time.Timer
	writer   *transfer.Writer
	offer    transfer.Offer // of the writer
	reader   *transfer.Reader
	onClose  func()

	peer      acceptance // of a link that this worker has opened
	isHolder  bool
	readBytes int64
}

func (x *Exchange) newLink(ctx context.Context) (l *link, err error) {
	l = &link{onClose: func() {}}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	if l.writer, l.offer, err = x.config.Transfers.Open(l.ctx); err != nil {
		l.cancel(err)
		return nil, err
	}
	l.watchdog = time.AfterFunc(patience, func() { l.cancel(errStalled) })
	return l, nil
}

// dial opens a link to the worker that listens on a subject. The caller must close it.
func (x *Exchange) dial(ctx context.Context, subject string, ties map[uint64]passedTie) (*link, error) {
	l, err := x.newLink(ctx)
	if err != nil {
		return nil, err
	}
	defer l.watchdog.Stop()
	l.onClose = func() { _ = x.conn.Publish(x.closeSubject(l.offer.ID), nil) }    // or else the peer runs out of patience
	encoded, _ := json.Marshal(request{Kind: x.kind, Offer: l.offer, Ties: ties}) // strings and numbers cannot fail
	reply, err := x.conn.RequestWithContext(l.ctx, subject, encoded)
	if err == nil {
		err = json.Unmarshal(reply.Data, &l.peer)
	}
	switch {
	case l.ctx.Err() != nil:
		err = context.Cause(l.ctx)
	case err != nil:
	case l.peer.Refusal != "" || !wire.ValidID(l.peer.Inbox):
		err = fmt.Errorf("the peer refuses: %s", wire.Clip(l.peer.Refusal, 200))
	default:
		l.peer.Replica = wire.Clip(l.peer.Replica, protocol.MaxReplicaBytes)
		l.reader, err = x.config.Transfers.Accept(l.ctx, l.peer.Offer)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// accept is the other end of dial. The caller must close the link.
func (x *Exchange) accept(message *nats.Msg, r request) (*link, error) {
	l, err := x.newLink(x.ctx)
	if err != nil {
		return nil, err
	}
	defer l.watchdog.Stop()
	var closing *nats.Subscription
	if l.reader, err = x.config.Transfers.Accept(l.ctx, r.Offer); err == nil { // which has checked the id
		closing, err = x.conn.Subscribe(x.closeSubject(r.Offer.ID), func(*nats.Msg) { l.cancel(errClosed) })
	}
	if err != nil {
		l.close()
		return nil, err
	}
	l.onClose = func() { _ = closing.Unsubscribe() } // fails only on a closed connection
	x.answer(message, acceptance{Offer: l.offer})
	return l, nil
}

func (l *link) Write(p []byte) (written int, err error) {
	defer l.watchdog.Stop()
	for written < len(p) && err == nil {
		var n int
		l.watchdog.Reset(patience)
		n, err = l.writer.Write(p[written:min(len(p), written+writeBytes)])
		written += n
	}
	return written, err
}

func (l *link) Read(p []byte) (int, error) {
	defer l.watchdog.Stop()
	if l.isHolder && l.readBytes > 0 {
		l.watchdog.Reset(holderPatience)
	} else {
		l.watchdog.Reset(patience)
	}
	if err := l.writer.Flush(); err != nil {
		return 0, err
	}
	n, err := l.reader.Read(p)
	l.readBytes += int64(n)
	return n, err
}

// readEnd reads how Exchange.serve ends: with the time that the peer spent on sending.
func (l *link) readEnd() (busy time.Duration, err error) {
	err = binary.Read(l, binary.LittleEndian, &busy)
	return busy, err
}

// finish sends what was written, and then the end.
func (l *link) finish() error {
	defer l.watchdog.Stop()
	l.watchdog.Reset(patience)
	_, err := l.writer.Finish()
	return err
}

func (l *link) close() {
	l.cancel(errClosed)
	l.writer.Close()
	if l.reader != nil {
		l.reader.Close()
	}
	l.onClose()
}
