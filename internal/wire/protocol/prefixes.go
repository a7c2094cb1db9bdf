package protocol

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
)

// MaxLabels is the most that one worker may announce.
const MaxLabels = 512

// Labels name prefixes of prompts. A label is an orchestrator's hash of a tenant and some text, and means nothing to a worker, which
// only ties it to KV. In JSON a list is one base64 string of 8 bytes for each, since not every language reads integers that large.
type Labels []uint64

// MarshalText implements encoding.TextMarshaler.
func (l Labels) MarshalText() ([]byte, error) {
	packed, err := binary.Append(nil, binary.LittleEndian, []uint64(l))
	return base64.StdEncoding.AppendEncode(nil, packed), err
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *Labels) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil || len(packed)%8 != 0 || len(packed) > 8*MaxLabels {
		return errors.New("a list of labels is malformed or too long")
	}
	*l = make(Labels, len(packed)/8)
	_, err = binary.Decode(packed, binary.LittleEndian, []uint64(*l))
	return err
}

// PrefixNews says how the prefixes whose KV a worker holds have changed since its last announcement.
type PrefixNews struct {
	// Seq counts the announcements that had changes. An orchestrator that has missed one sends a KindPrefixes frame.
	Seq int64 `json:"seq"`
	// Kind is the same for workers that can fetch KV from each other. It is absent if the worker fetches and serves none.
	Kind string `json:"kind,omitempty"`
	// Whole says that Added has all that the worker holds.
	Whole   bool   `json:"whole,omitempty"`
	Added   Labels `json:"added,omitempty"`
	Dropped Labels `json:"dropped,omitempty"`
}

// HasChanges reports whether the news counts in Seq.
func (n *PrefixNews) HasChanges() bool { return len(n.Added)+len(n.Dropped) > 0 }

// PrefixHint is what an orchestrator knows of a job's prompt. If it is wrong, that costs only time.
type PrefixHint struct {
	// Labels are those of ever longer prefixes, and Ends has the size of each in bytes. The last is the whole prompt.
	Labels Labels `json:"labels"`
	Ends   []int  `json:"ends"`
	// Holders has the inboxes of workers, beside the first stage's, that have announced Labels[Held], the best first.
	Holders []string `json:"holders,omitempty"`
	Held    int      `json:"held,omitempty"`
}
