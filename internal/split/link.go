package split

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/transfer"
)

// A link carries messages from one part to the next, in order, on one transfer that lasts as long as the ring.
// Each message goes as its size, its bytes, and two times by the sender's clock: when it was queued, and when the last
// of it left.
const (
	sizeBytes  = 4
	timesBytes = 16

	maxMessageBytes = 1 << 30
	// queuedMessages bounds the messages that wait for a link. The engines have far fewer passes in flight.
	queuedMessages = 4096
	clockInterval  = 2 * time.Second
)

func (p *Participant) clockSubject(offer transfer.Offer) string {
	return p.prefix.Internal("transfer." + offer.ID + ".clock")
}

type sender struct {
	ctx    context.Context
	clock  wire.Clock
	writer *transfer.Writer
	asked  *nats.Subscription // answers the receiver's questions for this part's time
	queue  chan queued
}

type queued struct {
	message []byte
	sinceNS int64
}

// openLink starts a link that lasts no longer than ctx. The caller must run the sender, which frees it.
func (p *Participant) openLink(ctx context.Context) (*sender, transfer.Offer, error) {
	writer, offer, err := p.endpoint.Open(ctx)
	if err != nil {
		return nil, offer, err
	}
	asked, err := p.conn.Subscribe(p.clockSubject(offer), func(question *nats.Msg) {
		_ = question.Respond(binary.LittleEndian.AppendUint64(nil, uint64(p.config.Clock.Now()))) // it is asked again
	})
	if err != nil {
		writer.Close()
		return nil, offer, err
	}
	return &sender{ctx, p.config.Clock, writer, asked, make(chan queued, queuedMessages)}, offer, nil
}

// send queues a message, which it then owns. Any goroutine may call it. After the link's end it drops the message.
func (s *sender) send(message []byte) {
	select {
	case s.queue <- queued{message, s.clock.Now()}:
	case <-s.ctx.Done():
	}
}

func (s *sender) run() error {
	defer s.writer.Close()
	defer s.asked.Unsubscribe() //nolint:errcheck // fails only on a closed connection
	for {
		select {
		case next := <-s.queue:
			if err := s.write(next); err != nil {
				return err
			}
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		}
	}
}

func (s *sender) write(next queued) error {
	if len(next.message) > maxMessageBytes {
		return fmt.Errorf("a pass of %d bytes is over a link's limit of %d: lower --prefill-chunk", len(next.message),
			maxMessageBytes)
	}
	// The writer keeps its first error, so Flush reports that of any Write.
	var scratch [timesBytes]byte
	_, _ = s.writer.Write(binary.LittleEndian.AppendUint32(scratch[:0], uint32(len(next.message))))
	_, _ = s.writer.Write(next.message)
	binary.LittleEndian.PutUint64(scratch[:], uint64(next.sinceNS))
	binary.LittleEndian.PutUint64(scratch[8:], uint64(s.clock.Now()))
	_, _ = s.writer.Write(scratch[:])
	return s.writer.Flush()
}

type receiver struct {
	part   *Participant
	ctx    context.Context
	offer  transfer.Offer
	reader *transfer.Reader

	mu     sync.Mutex
	theirs wire.RemoteClock
}

// acceptLink takes up the offer of a link, for no longer than ctx. The caller must run the receiver, which frees it.
func (p *Participant) acceptLink(ctx context.Context, offer transfer.Offer) (*receiver, error) {
	reader, err := p.endpoint.Accept(ctx, offer)
	if err != nil {
		return nil, err
	}
	timing, _ := reader.Timing()
	theirs := wire.RemoteClock{Apart: timing.Transport != transfer.SHM}
	return &receiver{part: p, ctx: ctx, offer: offer, reader: reader, theirs: theirs}, nil
}

func (r *receiver) run(deliver func(message []byte, hop metrics.Edge) error) error {
	defer r.reader.Close()
	// Sample the sender's clock before any data flows, when round trips are shortest and so most accurate.
	for r.theirs.WantsSample() {
		if err := r.sampleClock(r.ctx); err != nil {
			return fmt.Errorf("%w: the previous part does not tell its time: %w", transfer.ErrDamaged, err)
		}
	}
	ctx, stop := context.WithCancel(r.ctx)
	var sampling sync.WaitGroup
	defer sampling.Wait()
	defer stop()
	sampling.Go(func() {
		for wait.Sleep(ctx, clockInterval) == nil {
			_ = r.sampleClock(ctx) // clocks drift. After an error, the estimate so far stays.
		}
	})
	for {
		message, hop, err := r.read()
		if err == nil {
			err = deliver(message, hop)
		}
		if err != nil {
			return err
		}
	}
}

func (r *receiver) read() ([]byte, metrics.Edge, error) {
	var scratch [timesBytes]byte
	if _, err := io.ReadFull(r.reader, scratch[:sizeBytes]); err != nil {
		return nil, metrics.Edge{}, err
	}
	size := binary.LittleEndian.Uint32(scratch[:])
	if size > maxMessageBytes {
		return nil, metrics.Edge{}, fmt.Errorf("%w: a message claims %d bytes", transfer.ErrDamaged, size)
	}
	message := make([]byte, size)
	for _, into := range [][]byte{message, scratch[:]} {
		if _, err := io.ReadFull(r.reader, into); err != nil {
			return nil, metrics.Edge{}, err
		}
	}
	queuedNS, leftNS := int64(binary.LittleEndian.Uint64(scratch[:])), int64(binary.LittleEndian.Uint64(scratch[8:]))
	timing, _ := r.reader.Timing()
	r.mu.Lock()
	defer r.mu.Unlock()
	// The three times add up to the whole way. Sending includes any wait for earlier messages.
	return message, metrics.Edge{
		Transport: timing.Transport, Transfers: 1, SizeBytes: int64(size),
		TxMS:       metrics.Milliseconds(max(0, leftNS-queuedNS)),
		InFlightMS: metrics.Milliseconds(max(0, r.part.config.Clock.At(timing.Last)-r.theirs.Ours(leftNS))),
		RxMS:       metrics.Milliseconds(time.Since(timing.Last)),
	}, nil
}

func (r *receiver) sampleClock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, clockInterval)
	defer cancel()
	askedNS := r.part.config.Clock.Now()
	answer, err := r.part.conn.RequestWithContext(ctx, r.part.clockSubject(r.offer), nil)
	answeredNS := r.part.config.Clock.Now()
	if err != nil {
		return err
	}
	if len(answer.Data) != 8 {
		return fmt.Errorf("its answer has %d bytes", len(answer.Data))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.theirs.Sample(askedNS, int64(binary.LittleEndian.Uint64(answer.Data)), answeredNS)
	return nil
}
