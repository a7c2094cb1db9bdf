package transfer

import (
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire/pace"
)

// credits is what a Writer has received from its reader, and what it holds of the endpoint's memory. Endpoint.mu guards
// it, since credits free memory for other transfers even while this one's goroutine is busy elsewhere.
type credits struct {
	latest   credit
	accepted bool
	receiver string // the subject of the reader's endpoint
	err      error

	// begun counts the pieces that have memory, and sizes has that of each unread one that goes by NATS.
	begun                   uint32
	sizes                   [windowPieces]int
	natsBytes, segmentBytes int
	closed                  bool
}

func (c *credits) unread() uint32 { return c.begun - c.latest.consumed }

// isAfter compares counts of pieces, which wrap around in a transfer that lasts for weeks.
func isAfter(a, b uint32) bool { return int32(a-b) > 0 }

// onCredit runs in the subscription's goroutine.
func (w *Writer) onCredit(message *nats.Msg) {
	w.endpoint.mu.Lock()
	defer w.endpoint.mu.Unlock()
	c := &w.credits
	got, ok := parseCredit(message.Data)
	switch {
	case c.closed:
		return
	case !ok || isAfter(got.consumed, c.begun):
		c.err = fmt.Errorf("%w: the receiver's answer makes no sense", ErrDamaged)
	case !isAfter(c.latest.consumed, got.consumed):
		for seq := c.latest.consumed; seq != got.consumed; seq++ {
			w.charge(c.natsBytes-c.sizes[seq%windowPieces], c.segmentBytes)
		}
		c.latest, c.accepted, c.receiver = got, true, message.Reply
	}
	select {
	case w.credited <- struct{}{}:
	default:
	}
}

// charge sets what the writer holds of the endpoint's memory. The caller holds Endpoint.mu.
func (w *Writer) charge(natsBytes, segmentBytes int) {
	c := &w.credits
	w.endpoint.writtenBytes += natsBytes + segmentBytes - c.natsBytes - c.segmentBytes
	c.natsBytes, c.segmentBytes = natsBytes, segmentBytes
}

// awaitCredits waits until ready, which it calls with Endpoint.mu held, and returns the credits as they are then.
func (w *Writer) awaitCredits(ready func(*credits) bool) (credits, error) {
	for {
		w.endpoint.mu.Lock()
		isReady := w.credits.err != nil || ready(&w.credits)
		now := w.credits
		w.endpoint.mu.Unlock()
		if isReady {
			return now, now.err
		}
		if _, err := receive(&w.end, w.credited); err != nil {
			return now, err
		}
	}
}

func (w *Writer) unreadLimit(roomBytes int) int {
	return unreadLimit(w.endpoint.writtenBytes-w.credits.natsBytes-w.credits.segmentBytes, roomBytes)
}

// reserveMessage waits until the transfer may have another piece by NATS, and returns that piece's size.
func (w *Writer) reserveMessage() (pieceBytes int, err error) {
	mostBytes, roomBytes := w.window.PieceBytes(), w.window.RoomBytes()
	_, err = w.awaitCredits(func(c *credits) bool {
		allowed := w.unreadLimit(roomBytes)
		pieceBytes = floorPowerOfTwo(max(min(mostBytes, allowed/4), pace.MinPieceBytes))
		if c.unread() >= windowPieces || c.natsBytes+pieceBytes > allowed {
			return false
		}
		c.sizes[c.begun%windowPieces] = pieceBytes
		c.begun++
		w.charge(c.natsBytes+pieceBytes, c.segmentBytes)
		return true
	})
	return pieceBytes, err
}

// reserveInSegment waits until the transfer may have another piece in its segment, and reports whether there is memory for it.
// A ring whose size does not suit the limit is emptied first, and started again.
func (w *Writer) reserveInSegment() (ok bool, err error) {
	s := w.segment
	w.window.Reprobe() // too little of a ring goes by NATS to prompt a probe for the room
	roomBytes := w.window.RoomBytes()
	var ringBytes int
	_, err = w.awaitCredits(func(c *credits) bool {
		ringBytes = floorPowerOfTwo(min(w.unreadLimit(roomBytes), maxRingBytes))
		if ringBytes >= s.ringBytes && ringBytes < 4*s.ringBytes {
			ringBytes = s.ringBytes
			if c.unread() >= s.slots() {
				return false
			}
			w.charge(c.natsBytes, max(s.reservedBytes, s.offset(w.sent)+s.slotBytes))
			return true
		}
		if c.unread() > 0 {
			return false
		}
		w.charge(c.natsBytes, slotBytesOf(ringBytes))
		return true
	})
	if err != nil {
		return false, err
	}
	if ringBytes != s.ringBytes {
		if err := s.reshape(ringBytes, w.sent); err != nil {
			return false, fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}
	ok = s.reserveSlot(w.sent)
	w.endpoint.mu.Lock()
	defer w.endpoint.mu.Unlock()
	w.charge(w.credits.natsBytes, s.reservedBytes)
	if ok {
		w.credits.sizes[w.credits.begun%windowPieces] = 0
		w.credits.begun++
	}
	return ok, nil
}

// emptySegment gives back the memory of a segment whose pieces have all been read, and reports whether it has none now.
func (w *Writer) emptySegment() bool {
	if w.segment == nil || w.segment.reservedBytes == 0 {
		return true
	}
	w.endpoint.mu.Lock()
	isRead := w.credits.unread() == 0
	if isRead {
		w.charge(0, 0)
	}
	w.endpoint.mu.Unlock()
	if !isRead {
		return false
	}
	if err := w.segment.reshape(0, w.sent); err != nil {
		w.err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return true
}
