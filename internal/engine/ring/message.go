package ring

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/floats"
	"github.com/sluice/sluice/metrics"
)

// Message goes between parts as the size of its JSON (uint32), that JSON, and the hidden states of its pass (float32),
// in little-endian order. Only engines of one release form a ring.
type Message struct {
	// Commands are applied as soon as they arrive, before any passes that are waiting.
	Commands []command `json:",omitempty"`
	Pass     *Pass     `json:",omitempty"`
	Progress *Progress `json:",omitempty"`
	// Limits asks the leader to keep to a follower's new limits. It answers with a command.
	Limits *PartInfo `json:",omitempty"`

	ArrivedAt time.Time `json:"-"`
	hidden    []byte
}

// Progress tells the leader that a follower has computed a layer of a prompt. So a chunk that takes minutes does not look stalled,
// and a job that ends before it is back still learns where the time went.
type Progress struct {
	Pass  uint64
	Waits model.Waits // in that layer
}

// command makes the followers repeat what the leader did to a page or a sequence. Target and Source are their numbers, from 1.
type command struct {
	Kind      commandKind
	Target    uint64
	Source    uint64   `json:",omitempty"`
	Positions int      `json:",omitempty"`
	Needs     kv.Needs `json:",omitzero"`

	Kept  int          `json:",omitempty"`
	Pages []uint64     `json:",omitempty"`
	Spans []model.Span `json:",omitempty"`
}

type commandKind int

const (
	newPage commandKind = iota + 1
	newState
	freePage     // or state
	copyPage     // or state
	setPages     // the sequence's page table becomes its first Kept pages, and then Pages
	setSpans     // of the sequence
	dropSequence // from every pass
	endSequence
	setIdlePages // Target is the number of idle pages in the leader's prefix cache
	answerLimits // Target is the position of the follower that asked. Needs is set if the leader cannot keep to them.
)

// Pass is a batch on its way round the ring.
type Pass struct {
	ID                uint64
	IsChunk, IsDecode bool `json:",omitempty"` // an express pass is neither
	Segments          []segment
	Error             string         `json:",omitempty"` // of the part that failed; later parts only forward the pass
	Hops              []metrics.Edge `json:",omitempty"` // so far
	Costs             []cost         `json:",omitempty"` // of the followers so far
}

// Elapsed returns the pass's time in followers and hops, without its waits behind other passes.
func (p *Pass) Elapsed() (elapsed time.Duration) {
	for _, c := range p.Costs {
		elapsed += c.Compute + c.ExpertWait + c.TableWait
	}
	for _, hop := range p.Hops {
		elapsed += time.Duration(hop.TimeMS() * float64(time.Millisecond))
	}
	return elapsed
}

// segment is a model.Segment with numbers for its states. Its pages and spans are in its sequence's table. A dropped one is all zero.
type segment struct {
	Sequence         uint64
	Tokens           []int32 `json:",omitempty"`
	Before           []int32 `json:",omitempty"`
	Position, Logits int
	State, Saved     uint64 `json:",omitempty"`
	SaveAfter        int    `json:",omitempty"`
}

// cost is a follower's work on one pass. Unlike a metrics.Part, which is one call's, it has the times once for all segments.
type cost struct {
	Compute, ExpertWait, TableWait, Wait time.Duration
	Experts                              []experts.Usage // by segment
}

func encode(m Message, hidden []float32) []byte {
	text, err := json.Marshal(m)
	if err != nil {
		panic("ring: a message is not JSON: " + err.Error())
	}
	data := make([]byte, 0, 4+len(text)+4*len(hidden))
	data = append(binary.LittleEndian.AppendUint32(data, uint32(len(text))), text...)
	return floats.Append(data, hidden)
}

func decode(data []byte, hop metrics.Edge) (*Message, error) {
	if len(data) < 4 || int64(binary.LittleEndian.Uint32(data)) > int64(len(data)-4) {
		return nil, errors.New("a message between parts is cut short")
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	m := &Message{hidden: data[end:]}
	if err := json.Unmarshal(data[4:end], m); err != nil {
		return nil, fmt.Errorf("a message between parts is damaged: %w", err)
	}
	m.ArrivedAt = time.Now()
	if m.Pass != nil {
		m.Pass.Hops = append(m.Pass.Hops, hop)
	}
	return m, nil
}

// Hidden returns the hidden states, in buffer if that has room.
func (m *Message) Hidden(buffer []float32) []float32 {
	buffer = slices.Grow(buffer[:0], len(m.hidden)/4)[:len(m.hidden)/4]
	floats.Read(buffer, m.hidden)
	return buffer
}
