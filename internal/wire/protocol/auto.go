package protocol

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/wire"
)

const (
	// MaxParts may be in one ring.
	MaxParts = 16
	// MaxBlocks bounds the search for a division.
	MaxBlocks = 256
	// MaxRejoinTimeout bounds AutoStatus.RejoinTimeout.
	MaxRejoinTimeout = 24 * time.Hour
)

// AutoStatus is the heartbeat of a worker with --layers auto. While it holds layers, it also runs as an ordinary part.
type AutoStatus struct {
	Member
	Weights
	ID      PartID `json:"id"` // lasts as long as the process, unlike those of its parts
	Release string `json:"release,omitempty"`
	// RejoinTimeout is how long the worker's ring waits for a lost member.
	RejoinTimeout time.Duration `json:"rejoin_timeout_ns"`
	// Capacity comes with some of the heartbeats, once it has been measured.
	Capacity *Capacity `json:"capacity,omitempty"`

	// Order is the last that the worker has accepted, and Loaded the layers that it runs with now.
	Order  Order `json:"order,omitzero"`
	Loaded Range `json:"loaded,omitzero"`
	// Prepared is the layers of its seat, once it has loaded them. If it must free others first, it is enough that they are downloaded.
	Prepared Range `json:"prepared,omitzero"`
	// State says why it runs no part, and is empty if it does.
	State string `json:"state,omitempty"`
}

// Range is the layers, or the blocks, from First up to End.
type Range struct {
	First int `json:"first"`
	End   int `json:"end"`
}

func (s Range) IsEmpty() bool { return s.First >= s.End }

// String names the first and the last layer, as --layers does.
func (s Range) String() string { return fmt.Sprintf("%d-%d", s.First, s.End-1) }

// Capacity says which layers a worker can hold, and how fast it computes. It counts in blocks: a block is one layer, or several
// that must stay together. The first block includes the embedding and the output head.
type Capacity struct {
	MemoryBytes int64 `json:"memory_bytes"`
	Threads     int   `json:"threads"`
	// BytesPerSecond is how fast it computes with weights.
	BytesPerSecond int64 `json:"bytes_per_s"`

	// Cuts has each block's first layer, and then the number of layers.
	Cuts []int `json:"cuts"`
	// Bytes has the size of each block's weights, and WorkBytes how many of them one token is computed with.
	Bytes     []int64 `json:"bytes"`
	WorkBytes []int64 `json:"work_bytes"`
	// For a part that begins with each block, these have the furthest end with which the worker starts at all, with which it has room
	// for a useful context, and with which all experts fit in its memory too.
	Starts []int `json:"starts"`
	Serves []int `json:"serves"`
	Holds  []int `json:"holds"`
	// LacksDisk says that some of those ends would be further with more disk space.
	LacksDisk bool `json:"lacks_disk,omitempty"`
}

// Order tells a worker with --layers auto what to hold.
type Order struct {
	Division Division `json:"division,omitzero"`
	// KeepsOld says that some seat is not prepared yet. Until all are, a worker goes on serving with the layers that it has.
	KeepsOld bool `json:"keeps_old,omitempty"`
	// Reason says why the worker has no seat, or why its ring is not whole.
	Reason string `json:"reason,omitempty"`
}

// Division gives each layer of a model to one worker. One without seats tells a worker to hold nothing.
type Division struct {
	// Epoch orders the divisions of a model. ID is new for each, and breaks a tie between two orchestrators.
	Epoch int    `json:"epoch"`
	ID    string `json:"id"`
	// Group stays the same when a ring's layers are divided again. It is its parts' PartStatus.Group.
	Group string `json:"group,omitempty"`
	Seats []Seat `json:"seats,omitempty"` // in the order of their layers
}

// Seat is one worker's layers in a Division.
type Seat struct {
	Range
	Worker  PartID `json:"worker"`
	Replica string `json:"replica"`
}

func (d Division) IsNewerThan(other Division) bool {
	return cmp.Or(cmp.Compare(d.Epoch, other.Epoch), cmp.Compare(d.ID, other.ID)) > 0
}

// LayersOf is empty for a worker without a seat.
func (d Division) LayersOf(worker PartID) Range {
	if i := slices.IndexFunc(d.Seats, func(s Seat) bool { return s.Worker == worker }); i >= 0 {
		return d.Seats[i].Range
	}
	return Range{}
}

// DecodeAutoStatus reads a heartbeat. Of another version's, it keeps only what names the worker.
func DecodeAutoStatus(message []byte) (status AutoStatus, err error) {
	err = json.Unmarshal(message, &status)
	if status.Version != Version {
		status, err = AutoStatus{Member: status.Member, Weights: status.Weights, ID: status.ID}, nil
	}
	isValid := wire.ValidID(string(status.ID)) && status.Order.Division.isValid() && (status.Capacity == nil || status.Capacity.isValid())
	if err != nil || !isValid || status.RejoinTimeout < 0 || status.RejoinTimeout > MaxRejoinTimeout {
		return status, errors.New("the heartbeat of a worker with --layers auto is unreadable")
	}
	return status, nil
}

func DecodeOrder(message []byte) (order Order, err error) {
	if json.Unmarshal(message, &order) != nil || !order.Division.isValid() {
		return order, errors.New("an order to hold layers is unreadable")
	}
	return order, nil
}

func (d Division) isValid() bool {
	end := 0
	for _, seat := range d.Seats {
		if seat.First != end || seat.IsEmpty() || !wire.ValidID(string(seat.Worker)) || d.LayersOf(seat.Worker) != seat.Range {
			return false
		}
		end = seat.End
	}
	if len(d.Seats) > 0 && (!wire.ValidID(d.Group) || d.Epoch == 0) || len(d.Seats) == 0 && d.Group != "" {
		return false
	}
	return len(d.Seats) <= MaxParts && (d.Epoch == 0 && d.ID == "" || 0 < d.Epoch && d.Epoch < 1<<30 && wire.ValidID(d.ID))
}

func (c *Capacity) isValid() bool {
	const mostBytes = 1 << 44
	blocks := len(c.Cuts) - 1
	if blocks < 1 || blocks > MaxBlocks || c.Cuts[0] != 0 || c.BytesPerSecond < 1 ||
		len(c.Bytes) != blocks || len(c.WorkBytes) != blocks || len(c.Starts) != blocks || len(c.Serves) != blocks || len(c.Holds) != blocks {
		return false
	}
	for i := range blocks {
		if c.Cuts[i] >= c.Cuts[i+1] || min(c.Bytes[i], c.WorkBytes[i]) < 1 || max(c.Bytes[i], c.WorkBytes[i]) > mostBytes ||
			!slices.IsSorted([]int{i, c.Holds[i], c.Serves[i], c.Starts[i], blocks}) {
			return false
		}
	}
	return true
}
