package transfer

import (
	"context"
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire/pace"
)

const (
	// windowPieces of one transfer may be written and not yet read.
	windowPieces = 8

	headerBytes   = 17
	locationBytes = 8
	creditBytes   = 9

	lastFlag, sharedFlag = 1, 2
)

// header starts each message to the receiver. By NATS the piece follows it, and by shared memory its location does.
type header struct {
	seq, size    uint32
	checksum     uint64 // XXH3 of a piece that goes by NATS
	last, shared bool
	// The location of a shared piece: where it starts in the segment, and how much memory the segment has.
	offset, reserved uint32
}

func (h header) put(b []byte) {
	binary.LittleEndian.PutUint32(b, h.seq)
	binary.LittleEndian.PutUint32(b[4:], h.size)
	binary.LittleEndian.PutUint64(b[8:], h.checksum)
	b[16] = lastFlag*flag(h.last) | sharedFlag*flag(h.shared)
	if h.shared {
		binary.LittleEndian.PutUint32(b[headerBytes:], h.offset)
		binary.LittleEndian.PutUint32(b[headerBytes+4:], h.reserved)
	}
}

func parseHeader(b []byte) (h header, ok bool) {
	if len(b) < headerBytes {
		return h, false
	}
	h = header{
		seq: binary.LittleEndian.Uint32(b), size: binary.LittleEndian.Uint32(b[4:]), checksum: binary.LittleEndian.Uint64(b[8:]),
		last: b[16]&lastFlag != 0, shared: b[16]&sharedFlag != 0,
	}
	if h.shared {
		if len(b) != headerBytes+locationBytes {
			return h, false
		}
		h.offset, h.reserved = binary.LittleEndian.Uint32(b[headerBytes:]), binary.LittleEndian.Uint32(b[headerBytes+4:])
	}
	return h, h.size <= pace.MaxPieceBytes && h.offset <= maxRingBytes-h.size && h.reserved <= maxRingBytes
}

// credit is each message to the sender. The first, with nothing consumed, accepts the offer. Its reply subject
// names the receiver's endpoint.
type credit struct {
	consumed uint32 // pieces so far, so that a later credit makes up for a lost one
	shared   bool
	answer   uint32 // for Writer.Ask
}

func (c credit) encode() []byte {
	b := append(binary.LittleEndian.AppendUint32(make([]byte, 0, creditBytes), c.consumed), flag(c.shared))
	return binary.LittleEndian.AppendUint32(b, c.answer)
}

func parseCredit(b []byte) (c credit, ok bool) {
	if len(b) != creditBytes {
		return c, false
	}
	return credit{binary.LittleEndian.Uint32(b), b[4] != 0, binary.LittleEndian.Uint32(b[5:])}, true
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// end is what a Writer and a Reader have in common.
type end struct {
	ctx          context.Context
	endpoint     *Endpoint
	peer         string // the subject of the other end
	subscription *nats.Subscription
	segment      *segment // nil by NATS
	timing       Timing
	err          error // the first, which every later call returns
	pieces       atomic.Int64
	blocked      atomic.Bool
}

// Activity returns how many pieces have moved, and whether this end is waiting for the other, which tells a slow
// transfer from a stuck one. Unlike the other methods, any goroutine may call it.
func (e *end) Activity() (pieces int64, blocked bool) { return e.pieces.Load(), e.blocked.Load() }

func (e *end) listen(subject string, handle nats.MsgHandler) (err error) {
	if err = e.endpoint.listen(); err == nil {
		e.subscription, err = e.endpoint.conn.Subscribe(subject, handle)
	}
	return err
}

// receive waits for a message from the other end.
func receive[T any](e *end, from <-chan T) (message T, err error) {
	e.blocked.Store(true)
	defer e.blocked.Store(false)
	defer e.waitedSince(time.Now())
	select {
	case message = <-from:
		return message, nil
	case <-e.ctx.Done():
		return message, context.Cause(e.ctx)
	}
}

// waitedSince keeps a wait from counting as busy.
func (e *end) waitedSince(start time.Time) {
	waited := time.Since(start)
	e.timing.Busy, e.timing.Waited = e.timing.Busy-waited, e.timing.Waited+waited
}

func (e *end) busySince(start time.Time) { e.timing.Busy += time.Since(start) }

func (e *end) dropSegment() {
	if e.segment != nil {
		e.segment.close()
		e.segment = nil
	}
}

func (e *end) release() {
	_ = e.subscription.Unsubscribe() // fails only without a subscription, or on a closed connection
	e.subscription = nil
	e.dropSegment()
}
