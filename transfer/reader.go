package transfer

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/wire"
)

// Reader is the receiving end of a transfer, for one goroutine.
type Reader struct {
	end
	subject  string
	received uint32
	answer   uint32
	messages chan []byte
	unread   []byte // of the current piece
	// currentBytes is what the current piece holds of the endpoint's room.
	currentBytes int
	sawLast      bool

	mu        sync.Mutex
	heldBytes int  // of the endpoint's room, by all the pieces that have arrived and are not yet read
	released  bool // no more pieces are taken
}

// Accept takes up the offer of a transfer, for no longer than ctx. It opens the segment and removes its
// name at once, so that the memory ends with the processes however they end. The sender starts at
// the first Read. The caller must Close the reader.
func (e *Endpoint) Accept(ctx context.Context, offer Offer) (*Reader, error) {
	if !wire.ValidID(offer.ID) || offer.Transport != NATS && offer.Transport != SHM {
		return nil, fmt.Errorf("a transfer's offer is malformed: id %.80q, transport %.20q", offer.ID, offer.Transport)
	}
	r := &Reader{
		end:     end{ctx: ctx, endpoint: e, peer: e.subjectOf(offer.ID, "credit")},
		subject: e.subjectOf(offer.ID, "piece"), messages: make(chan []byte, 2*windowPieces),
	}
	defer r.busySince(time.Now())
	r.timing.Transport = NATS
	if offer.Transport == SHM && e.segmentDir != "" {
		// A segment that cannot be opened is on another host, or another user's.
		if segment, err := openSegment(e.segmentDir, offer.ID, offer.Proof); err == nil {
			r.segment, r.timing.Transport = segment, SHM
		}
	}
	return r, nil
}

// Read returns only bytes that passed their checks.
func (r *Reader) Read(p []byte) (int, error) {
	defer r.busySince(time.Now())
	for len(r.unread) == 0 && r.err == nil {
		r.err = r.nextPiece()
	}
	if r.err != nil {
		return 0, r.err
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	if len(r.unread) == 0 {
		r.dropPiece()
	}
	return n, nil
}

// Answer sets what the writer's Ask returns. Call it before reading past what was written before that Ask.
func (r *Reader) Answer(answer uint32) { r.answer = answer }

// Timing returns the transfer's figures, and whether all of it has been read.
func (r *Reader) Timing() (Timing, bool) { return r.timing, r.sawLast && len(r.unread) == 0 }

// Close frees the transfer's resources.
func (r *Reader) Close() {
	r.err, r.unread = io.ErrClosedPipe, nil
	r.free()
}

func (r *Reader) free() {
	r.release()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endpoint.room.Add(-r.heldBytes)
	r.heldBytes, r.currentBytes, r.released = 0, 0, true
	for len(r.messages) > 0 {
		<-r.messages
	}
}

// dropPiece frees a piece that has been read, and after the last one the transfer: its stage may go on for long.
func (r *Reader) dropPiece() {
	r.unread = nil
	if r.sawLast {
		r.free()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endpoint.room.Add(-r.currentBytes)
	r.heldBytes, r.currentBytes = r.heldBytes-r.currentBytes, 0
}

// onPiece runs in the subscription's goroutine. A piece that the sender had no credit for is dropped.
func (r *Reader) onPiece(message *nats.Msg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.released || len(r.messages) == cap(r.messages) {
		return
	}
	sizeBytes := memoryOf(message.Data)
	r.heldBytes += sizeBytes
	r.endpoint.room.Add(sizeBytes)
	r.messages <- message.Data
}

// memoryOf is how much of the receiver's room a message takes until its piece is read. A segment counts against its
// sender until the last piece, after which only the receiver keeps it.
func memoryOf(message []byte) int {
	if h, ok := parseHeader(message); ok && h.shared && h.last {
		return int(h.reserved)
	}
	return len(message)
}

func (r *Reader) nextPiece() error {
	if r.sawLast {
		return io.EOF
	}
	if r.subscription == nil {
		if err := r.listen(r.subject, r.onPiece); err != nil {
			return err
		}
	}
	granted := credit{consumed: r.received, shared: r.segment != nil, answer: r.answer}
	if err := r.endpoint.conn.PublishRequest(r.peer, r.endpoint.subject, granted.encode()); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	message, err := receive(&r.end, r.messages)
	if err != nil {
		return err
	}
	r.timing.Last = time.Now()
	h, ok := parseHeader(message)
	if !ok || h.seq != r.received || h.shared && r.segment == nil {
		return fmt.Errorf("%w: piece %d is missing", ErrDamaged, r.received)
	}
	piece := message[headerBytes:]
	switch {
	case h.shared:
		piece = r.segment.at(int(h.offset), int(h.size))
	case len(piece) != int(h.size) || xxh3.Hash(piece) != h.checksum:
		return fmt.Errorf("%w: piece %d fails its checksum", ErrDamaged, h.seq)
	default:
		r.timing.Transport = NATS // also when the segment's folder filled up on the way
	}
	r.unread, r.currentBytes, r.sawLast = piece, memoryOf(message), h.last
	r.received++
	r.pieces.Add(1)
	r.timing.SizeBytes += int64(h.size)
	if len(piece) == 0 {
		r.dropPiece()
	}
	return nil
}
