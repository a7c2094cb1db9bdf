// Package transfer moves bytes from one stage to another, and times it.
//
// The sender makes an [Offer], which the caller carries to the receiver. Inside one process the offer
// lends a value by reference. Otherwise a stream goes in numbered pieces, a few at a time, from a
// [Writer] to a [Reader]: through shared memory if the receiver can open the sender's segment, and
// inside NATS messages if it cannot.
//
// All the streams to one endpoint share a window of package pace, which opens as their pieces arrive. Each stream also
// has an allowance of bytes that are written and not yet read, which opens as its reader's credits come. The
// allowances share the memory of both endpoints.
package transfer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/pace"
)

// The transports, as the stats name them.
const (
	Local = "local" // by reference, inside one process
	SHM   = "shm"   // through shared memory, on one host
	NATS  = "nats"  // in pieces, inside messages
)

// ErrDamaged says that a piece was lost or changed on the way. The worker has the job tried again.
var ErrDamaged = errors.New("the transfer was damaged")

// Config describes an Endpoint.
type Config struct {
	// Prefix starts the subjects. Empty means "sluice".
	Prefix string
	// NoSharedMemory makes every stream go by NATS.
	NoSharedMemory bool
	// SegmentDir holds shared segments. Empty means /dev/shm on Linux, and the temporary folder elsewhere.
	SegmentDir string
}

// Endpoint sends and receives the transfers of one process. It is safe for concurrent use.
type Endpoint struct {
	conn       *nats.Conn
	prefix     wire.Prefix
	segmentDir string // empty without shared memory
	// subject takes the probes of other endpoints, and their answers to ours. It also names the endpoint to them.
	subject string
	clock   wire.Clock
	windows *pace.Windows
	room    *pace.Room
	buffers buffers

	mu           sync.Mutex
	subscription *nats.Subscription // to subject, from the first stream on
	loans        map[string]*Loan
	writtenBytes int // the sum of the writers' charges
}

// New returns an endpoint. The caller must Close it.
func New(conn *nats.Conn, config Config) *Endpoint {
	e := &Endpoint{
		conn: conn, prefix: wire.Prefix(config.Prefix), segmentDir: config.SegmentDir, clock: wire.NewClock(0),
		room: pace.NewRoom(receivingBytes), loans: map[string]*Loan{},
	}
	e.subject, e.windows = e.prefix.Internal("transfer."+wire.NewID()+".probe"), pace.NewWindows(e.sendProbe)
	if e.segmentDir == "" {
		e.segmentDir = defaultSegmentDir()
	}
	if config.NoSharedMemory {
		e.segmentDir = ""
	}
	return e
}

// Close stops answering other endpoints. Close the streams first.
func (e *Endpoint) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.subscription != nil {
		_ = e.subscription.Unsubscribe() // fails only on a closed connection
	}
}

func (e *Endpoint) listen() (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.subscription == nil {
		e.subscription, err = e.conn.Subscribe(e.subject, e.hearProbe)
	}
	return err
}

// A probe is a stamp, and its answer is that stamp and the room. The reply subject of both names their sender.
const probeBytes, answerBytes = 8, 12

func (e *Endpoint) sendProbe(receiver string) (stamp int64) {
	stamp = e.clock.Now()
	_ = e.conn.PublishRequest(receiver, e.subject, binary.LittleEndian.AppendUint64(nil, uint64(stamp))) // it is sent again
	return stamp
}

func (e *Endpoint) hearProbe(message *nats.Msg) {
	switch data := message.Data; len(data) {
	case probeBytes:
		answer := binary.LittleEndian.AppendUint32(data, uint32(e.room.Share(message.Reply)))
		_ = e.conn.PublishRequest(message.Reply, e.subject, answer) // as above
	case answerBytes:
		e.windows.To(message.Reply).Answered(int64(binary.LittleEndian.Uint64(data)), int(binary.LittleEndian.Uint32(data[probeBytes:])))
	}
}

// Offer tells a receiver how to get a transfer. It holds no path: names derive from the ID.
type Offer struct {
	ID string `json:"id"`
	// Transport is the best that the sender can do. A receiver may answer SHM with NATS.
	Transport string `json:"transport"`
	// Proof is also written in the segment. Finding it there shows that the memory is really shared.
	Proof string `json:"proof,omitempty"`
}

func (o Offer) validate() error {
	if !wire.ValidID(o.ID) || o.Transport != NATS && o.Transport != SHM {
		return fmt.Errorf("the offer of a stream is malformed: id %q, transport %q", wire.Clip(o.ID, 80), wire.Clip(o.Transport, 20))
	}
	return nil
}

func (e *Endpoint) pieceSubject(id string) string {
	return e.prefix.Internal("transfer." + id + ".piece")
}
func (e *Endpoint) creditSubject(id string) string {
	return e.prefix.Internal("transfer." + id + ".credit")
}

// Timing is a transfer as one of its ends saw it.
type Timing struct {
	Transport string
	SizeBytes int64
	// Busy and Waited, for the other end or the link, add up to the time spent in this package.
	Busy, Waited time.Duration
	// Last is when the last piece left, or was taken up.
	Last time.Time
}

// activity lets another goroutine tell a slow transfer from a stuck one.
type activity struct {
	pieces  atomic.Int64
	blocked atomic.Bool
}

// Activity returns how many pieces have moved, and whether this end is waiting for the other.
// Unlike the other methods, any goroutine may call it.
func (a *activity) Activity() (pieces int64, blocked bool) { return a.pieces.Load(), a.blocked.Load() }
