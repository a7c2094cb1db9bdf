package protocol

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// PartID names one run of a part.
type PartID string

// The states of a PartStatus that are no fault.
const (
	PartSpare    = "spare" // its range would fit, and another part has its place
	PartJoining  = "joining the other parts"
	PartDraining = "draining"
	// PartDividing begins the states of a change that --layers auto is making.
	PartDividing = "dividing the layers"
)

// Dividing words a state that begins with PartDividing.
func Dividing(format string, args ...any) string {
	return PartDividing + ": " + fmt.Sprintf(format, args...)
}

// DividingDetail is the rest of such a state.
func DividingDetail(state string) string { return strings.TrimPrefix(state, PartDividing+": ") }

func IsDividing(state string) bool { return strings.HasPrefix(state, PartDividing) }

// IsFault reports whether a part's state is one that a person must fix.
func IsFault(state string) bool {
	return state != "" && state != PartSpare && state != PartJoining && state != PartDraining && !IsDividing(state)
}

// Errors of a KindFail frame from a leader whose ring broke. Like ErrLost, they end an attempt but not its job.
var (
	ErrPartLost = &client.Error{Code: "part_lost", Retryable: true} // a part died or failed
	ErrPartLeft = &client.Error{Code: "part_left", Retryable: true} // a part was stopped
)

// PartStatus is the heartbeat of a worker that holds some of a model's layers. It is all that other parts and
// orchestrators know of it. Each has the whole state, so a later one makes up for one that was lost.
type PartStatus struct {
	Member
	Weights
	ID      PartID `json:"id"`
	Release string `json:"release,omitempty"`
	// The part has the layers from First up to End, of Layers in all.
	First  int `json:"first"`
	End    int `json:"end"`
	Layers int `json:"layers"`
	// Group is set with --layers auto. A part forms a ring only with those of its group.
	Group string `json:"group,omitempty"`
	// Detail is for the engines of the other parts.
	Detail json.RawMessage `json:"detail,omitempty"`

	// Hello asks every part to announce itself at once.
	Hello bool `json:"hello,omitempty"`
	// State says why the part serves no new jobs, and is empty if it does.
	State string `json:"state,omitempty"`

	Membership Membership `json:"seat,omitzero"` // orchestrators of earlier releases read this key
	// Left is the ring that the part was in last, and Why ended it.
	Left string        `json:"left,omitempty"`
	Why  *client.Error `json:"why,omitempty"`
}

// Membership is a part's place in a ring. It is zero while the part is free.
type Membership struct {
	// Ring is new for each of a leader's attempts.
	Ring string `json:"ring"`
	// Members lists the ring's parts in order, the leader first. A leader claims its followers by listing them.
	Members []PartID `json:"members"`
	// Offer is a transfer.Offer in JSON, of the link to the next part.
	Offer json.RawMessage `json:"offer"`
	// Joined says that the part's engine is in the ring. The leader's joins last, which makes the ring whole.
	Joined bool `json:"joined,omitempty"`
	// Pieces have been sent on the link, and Blocked says that more wait for the next part.
	Pieces  int64 `json:"pieces,omitempty"`
	Blocked bool  `json:"blocked,omitempty"`

	// Context and Numerics are the whole ring's, from a leader that has joined.
	Context  int      `json:"context,omitempty"`
	Numerics []string `json:"arithmetics,omitempty"`
}

// DecodePartStatus reads a part's announcement. Of another version's, the fields that still fit are enough to name the part.
func DecodePartStatus(message []byte) (part PartStatus, err error) {
	if err := json.Unmarshal(message, &part); err != nil && part.Version == Version {
		return part, errors.New("a part's announcement is unreadable")
	}
	if !wire.ValidID(string(part.ID)) || part.First < 0 || part.First >= part.End || part.End > part.Layers {
		return part, errors.New("a part's announcement has no id, or no range of layers")
	}
	if part.Version != Version {
		part.State = fmt.Sprintf("%s, with layers %s, speaks wire version %d, not %d",
			wire.Clip(part.Replica, MaxReplicaBytes), part.Range(), part.Version, Version)
	}
	return part, nil
}

// Leads reports whether the part is the one that runs stages.
func (p *PartStatus) Leads() bool { return p.First == 0 }

// Range names the part's first and last layer, as --layers does.
func (p *PartStatus) Range() string { return Range{p.First, p.End}.String() }

// IsFaulty reports whether State is a fault that a person must fix.
func (p *PartStatus) IsFaulty() bool { return IsFault(p.State) }
