package transfer

import (
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/pace"
)

// A writer whose stage is busy elsewhere must not keep what other transfers could use.
const (
	// lingerTime passes before a piece is sent although it is not full.
	lingerTime = 10 * time.Millisecond
	// idleTime passes before a segment's memory is given back.
	idleTime = 250 * time.Millisecond
)

// Writer is the sending end of a transfer, for one goroutine. It blocks while the receiver or the link is behind.
type Writer struct {
	credits  credits
	credited chan struct{} // has a value if a credit may have come
	queued   atomic.Bool

	// mu guards the rest, against the timer.
	mu sync.Mutex
	end
	timer   *time.Timer
	sent    uint32
	started time.Time // the latest piece
	// piece is being filled, and is nil between pieces. It has acquiredBytes of window.
	piece         []byte
	window        *pace.Window
	acquiredBytes int
	message       *[]byte // that has the piece, unless the segment does
	// heldBack is the last byte written, if the timer has sent those before it. It starts the next piece. So a reader
	// that has every byte also has the end of the transfer.
	heldBack []byte
}

// Open starts a transfer that lasts no longer than ctx. The caller must Close it.
func (e *Endpoint) Open(ctx context.Context) (*Writer, Offer, error) {
	offer := Offer{ID: wire.NewID(), Transport: NATS}
	w := &Writer{end: end{ctx: ctx, endpoint: e, peer: e.subjectOf(offer.ID, "piece")}, credited: make(chan struct{}, 1)}
	defer w.busySince(time.Now())
	if err := w.listen(e.subjectOf(offer.ID, "credit"), w.onCredit); err != nil {
		return nil, offer, err
	}
	if e.segmentDir != "" {
		proof := wire.NewID()
		// A folder that is full or missing is no fault: NATS carries the transfer.
		if segment, err := createSegment(e.segmentDir, offer.ID, proof); err == nil {
			w.segment, offer.Transport, offer.Proof = segment, SHM, proof
			w.timing.Transport = SHM // until a piece goes by NATS
		}
	}
	return w, offer, nil
}

// Write copies p into pieces, and sends those that are full.
func (w *Writer) Write(p []byte) (written int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.busySince(time.Now())
	for written < len(p) && w.err == nil {
		switch {
		case w.piece == nil:
			w.err = w.startPiece()
		case len(w.piece) == cap(w.piece):
			// A full piece waits for the next byte, since it may turn out to be the last.
			w.err = w.sendPiece(false)
		default:
			n := copy(w.piece[len(w.piece):cap(w.piece)], p[written:])
			w.piece = w.piece[:len(w.piece)+n]
			written += n
		}
	}
	return written, w.err
}

// Flush sends what has been written, without waiting for a piece to fill.
func (w *Writer) Flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.busySince(time.Now())
	if w.piece != nil || len(w.heldBack) > 0 {
		w.sendRest(false)
	}
	return w.err
}

// Ask waits until the reader wants more than has been written, and returns its Answer, or zero if it gave none.
func (w *Writer) Ask() (uint32, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.busySince(time.Now())
	w.sendRest(false)
	if w.err != nil {
		return 0, w.err
	}
	var got credits
	got, w.err = w.awaitCredits(func(c *credits) bool { return c.unread() == 0 })
	return got.latest.answer, w.err
}

// Finish ends the transfer. Without it the reader never sees the end, so it cannot take a prefix for the whole.
func (w *Writer) Finish() (Timing, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	start := time.Now()
	w.sendRest(true)
	w.busySince(start)
	return w.timing, w.err
}

// Busy returns the Timing.Busy so far.
func (w *Writer) Busy() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.timing.Busy
}

// Queued reports whether the writer is waiting for its turn on the link. Any goroutine may call it.
func (w *Writer) Queued() bool { return w.queued.Load() }

// Close frees the transfer's resources.
func (w *Writer) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = io.ErrClosedPipe
	if w.timer != nil {
		w.timer.Stop()
	}
	if w.piece != nil {
		w.endPiece(0)
	}
	w.release()
	w.endpoint.mu.Lock()
	defer w.endpoint.mu.Unlock()
	w.charge(0, 0)
	w.credits.closed = true
}

// sendRest sends all that has been written, in a piece that may be empty.
func (w *Writer) sendRest(last bool) {
	if w.err == nil && w.piece == nil {
		w.err = w.startPiece()
	}
	if w.err == nil {
		w.err = w.sendPiece(last)
	}
}

// awaitReader waits until the offer is accepted, and finds the window to the reader's endpoint.
func (w *Writer) awaitReader() error {
	got, err := w.awaitCredits(func(c *credits) bool { return c.accepted })
	if err != nil {
		return err
	}
	if w.sent == 0 && !got.latest.shared {
		w.dropSegment()
	}
	w.window = w.endpoint.windows.To(got.receiver)
	return nil
}

// startPiece waits for memory, and then for a turn on the link.
func (w *Writer) startPiece() (err error) {
	if err := w.awaitReader(); err != nil {
		return err
	}
	inSegment := false
	if w.segment != nil {
		inSegment, err = w.reserveInSegment()
		if err != nil {
			return err
		}
	}
	if inSegment {
		if err := w.acquireWindow(headerBytes + locationBytes); err != nil {
			return err
		}
		w.piece = w.segment.at(w.segment.offset(w.sent), w.segment.slotBytes)[:0]
	} else if err := w.startMessage(); err != nil {
		return err
	}
	w.piece, w.heldBack = append(w.piece, w.heldBack...), w.heldBack[:0]
	w.started = time.Now()
	if w.timer == nil {
		w.timer = time.AfterFunc(lingerTime, w.onTimer)
	} else {
		w.timer.Reset(lingerTime)
	}
	return nil
}

func (w *Writer) startMessage() error {
	pieceBytes, err := w.reserveMessage()
	if err != nil {
		return err
	}
	if err := w.acquireWindow(pieceBytes); err != nil {
		return err
	}
	w.timing.Transport, w.message = NATS, w.endpoint.buffers.get(pieceBytes)
	w.piece = (*w.message)[headerBytes:headerBytes]
	return nil
}

func (w *Writer) acquireWindow(sizeBytes int) error {
	w.acquiredBytes = sizeBytes
	w.queued.Store(true)
	defer w.queued.Store(false)
	defer w.waitedSince(time.Now())
	return w.window.Acquire(w.ctx, sizeBytes)
}

func (w *Writer) sendPiece(last bool) error {
	h := header{seq: w.sent, size: uint32(len(w.piece)), last: last, shared: w.message == nil}
	var message []byte
	if h.shared {
		h.offset, h.reserved = uint32(w.segment.offset(w.sent)), uint32(w.segment.reservedBytes)
		message = make([]byte, headerBytes+locationBytes)
	} else {
		h.checksum, message = xxh3.Hash(w.piece), (*w.message)[:headerBytes+len(w.piece)]
	}
	h.put(message)
	w.timing.SizeBytes += int64(len(w.piece))
	w.sent++
	w.pieces.Add(1)
	err := w.endpoint.conn.Publish(w.peer, message)
	w.timing.Last = time.Now()
	w.endPiece(memoryOf(message))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}

func (w *Writer) endPiece(sentBytes int) {
	w.window.Sent(w.acquiredBytes, sentBytes)
	if w.message != nil {
		w.endpoint.buffers.put(w.message)
	}
	w.piece, w.message = nil, nil
}

// onTimer runs on the timer. It sends a piece that has lingered, and later empties a segment that is idle.
func (w *Writer) onTimer() {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A piece that was started while this call waited for the lock has set the timer again.
	if w.err != nil || w.piece != nil && time.Since(w.started) < lingerTime {
		return
	}
	switch {
	case w.piece != nil:
		last := len(w.piece) - 1
		w.piece, w.heldBack = w.piece[:last], append(w.heldBack, w.piece[last])
		w.err = w.sendPiece(false)
		w.timer.Reset(idleTime)
	case time.Since(w.timing.Last) < idleTime || !w.emptySegment():
		w.timer.Reset(idleTime)
	}
}
