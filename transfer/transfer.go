// Package transfer moves bulk data, such as a prompt's KV, from one stage to another, and times it. Stages use it
// through the hand-offs of package stages, and the parts of a split model for their activations.
//
// Each process has an [Endpoint]. The sender gets an [Offer] from it, and passes that to the receiver in a message
// of its own. There are three transports:
//
//   - [Local]: within one process, [Endpoint.Lend] and [Endpoint.Take] pass a value by reference.
//   - [SHM]: on one host, a [Writer] and a [Reader] share a ring buffer in memory.
//   - [NATS]: otherwise they send numbered pieces in messages.
//
// A writer blocks in two cases. All transfers to one endpoint share a congestion window, which follows the link's
// speed. And each may have only so many bytes unread, until its reader sends a credit.
package transfer

import (
	"cmp"
	"encoding/binary"
	"errors"
	"sync"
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
	// NoSharedMemory makes every transfer go by NATS.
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
	subscription *nats.Subscription // to subject, from the first transfer on
	loans        map[string]*Loan
	writtenBytes int // the sum of the writers' charges
}

// New returns an endpoint. The caller must Close it.
func New(conn *nats.Conn, config Config) *Endpoint {
	e := &Endpoint{
		conn: conn, prefix: wire.Prefix(config.Prefix), clock: wire.NewClock(0),
		room: pace.NewRoom(receivingBytes), loans: map[string]*Loan{},
	}
	e.subject, e.windows = e.prefix.Internal("transfer."+wire.NewID()+".probe"), pace.NewWindows(e.sendProbe)
	if !config.NoSharedMemory {
		e.segmentDir = cmp.Or(config.SegmentDir, defaultSegmentDir())
	}
	return e
}

// Close stops answering other endpoints. Close the transfers first.
func (e *Endpoint) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	_ = e.subscription.Unsubscribe() // fails only without a subscription, or on a closed connection
}

func (e *Endpoint) listen() (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.subscription == nil {
		e.subscription, err = e.conn.Subscribe(e.subject, e.onProbe)
	}
	return err
}

// A probe is a time, and its answer that time and the free room. Both name their sender in the reply subject.
const probeBytes, answerBytes = 8, 12

func (e *Endpoint) sendProbe(receiver string) (stamp int64) {
	stamp = e.clock.Now()
	_ = e.conn.PublishRequest(receiver, e.subject, binary.LittleEndian.AppendUint64(nil, uint64(stamp))) // a lost one is repeated
	return stamp
}

func (e *Endpoint) onProbe(message *nats.Msg) {
	switch data := message.Data; len(data) {
	case probeBytes:
		answer := binary.LittleEndian.AppendUint32(data, uint32(e.room.FreeFor(message.Reply)))
		_ = e.conn.PublishRequest(message.Reply, e.subject, answer) // a lost one is asked for again
	case answerBytes:
		stamp, roomBytes := binary.LittleEndian.Uint64(data), binary.LittleEndian.Uint32(data[probeBytes:])
		e.windows.To(message.Reply).Answered(int64(stamp), int(roomBytes))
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

// subjectOf is where a transfer's messages of one kind go: "piece" to its reader, and "credit" to its writer.
func (e *Endpoint) subjectOf(id, kind string) string {
	return e.prefix.Internal("transfer." + id + "." + kind)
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
