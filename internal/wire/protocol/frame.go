// Package protocol has the messages between orchestrators and workers, which docs/stages.md describes: frames,
// heartbeats and reports. Those among the parts of a split model are in part.go.
package protocol

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// Version is the version of the messages between orchestrators and workers. Peers must have the same.
const Version = 1

// The kinds of Frame.
const (
	KindData   = "data"   // to the next hop: output, a hand-off or the end
	KindAck    = "ack"    // to the previous hop: frames up to Seq were consumed
	KindStop   = "stop"   // to the previous hop: no more input is wanted, so end now
	KindCancel = "cancel" // to a worker: forget the attempt
	KindFail   = "fail"   // to the orchestrator: the attempt ended with Error
	KindClock  = "clock"  // to any inbox, and back with the time of arrival; also probes the link
)

// Errors of a KindFail frame that end an attempt but not its job. Callers never see them.
var (
	ErrLost = &client.Error{Code: "lost", Retryable: true} // a frame is missing
	ErrBusy = &client.Error{Code: "busy", Retryable: true} // the worker is full, or is leaving
	// ErrFault says that the worker has failed, and not the job.
	ErrFault = &client.Error{Code: "fault", Retryable: true}
)

// Frame is a message to an inbox: a line of JSON, followed by Hidden and then Data.
type Frame struct {
	Version int    `json:"v"`
	Kind    string `json:"kind"`
	Job     string `json:"job,omitempty"`
	// Attempt is unique among all attempts of all jobs.
	Attempt string `json:"attempt,omitempty"`
	// To is the receiver's position in the route. In a KindFail frame it is the sender's.
	To int `json:"to"`
	// Seq counts the data frames of one hop from 0. A gap means that one was lost.
	Seq    int   `json:"seq"`
	SentNS int64 `json:"sent_ns,omitempty"` // Unix time by the sender's clock

	// Task is a Task in JSON, in a worker's first frame. Workers pass it on as it came.
	Task json.RawMessage `json:"task,omitempty"`
	// Resume is for the first stage: the tokens that earlier attempts gave the caller.
	Resume []int32 `json:"resume,omitempty"`
	client.Output
	// HiddenSize is the length of each row of Hidden. Encode sets it.
	HiddenSize int `json:"hidden_size,omitempty"`
	// Handoff is a transport.Offer in JSON, for activations that travel outside the frames.
	Handoff json.RawMessage `json:"handoff,omitempty"`
	// Ack asks for a KindAck once the frame is consumed.
	Ack bool `json:"ack,omitempty"`
	End bool `json:"end,omitempty"`
	// Reports are the Reports in JSON of the stages so far, in order. Each worker appends its own.
	Reports []json.RawMessage `json:"reports,omitempty"`
	Error   *client.Error     `json:"error,omitempty"`

	// From and EchoNS are for KindClock: the sender's inbox, and in the answer the question's SentNS.
	From   string `json:"from,omitempty"`
	EchoNS int64  `json:"echo_ns,omitempty"`
	// RoomBytes, in such an answer, is how much more input the worker would hold for the asker. Nil is no limit.
	RoomBytes *int `json:"room_bytes,omitempty"`
}

// Task is one attempt at a job.
type Task struct {
	Job client.Job `json:"job"`
	// Route has a step for each stage, and then one for the orchestrator.
	Route  []RouteStep `json:"route"`
	Origin Origin      `json:"origin"`
}

// Origin is stages.Origin, which an orchestrator cannot import. A conversion there keeps the two equal.
type Origin struct {
	Request    string `json:"request,omitempty"`
	Credential string `json:"credential,omitempty"`
	Queued     bool   `json:"queued,omitempty"`
}

// RouteStep names who gets a job next.
type RouteStep struct {
	Inbox string `json:"inbox"` // the id for Prefix.Inbox
	Stage string `json:"stage,omitempty"`
	// Whole says that the stage does not stream: its output leaves when it ends.
	Whole bool `json:"whole,omitempty"`
	// Hidden says that a later stage wants hidden states with this one's tokens.
	Hidden bool `json:"hidden,omitempty"`
}

// Encode returns the frame's bytes, under the current Version.
func (f *Frame) Encode() ([]byte, error) {
	f.Version, f.HiddenSize = Version, hiddenSize(&f.Output)
	sizeBytes := 256 + len(f.Task) + len(f.Text) + 4*len(f.Hidden)*f.HiddenSize + len(f.Data)
	for _, report := range f.Reports {
		sizeBytes += len(report)
	}
	line, err := wire.AppendJSON(make([]byte, 0, sizeBytes), f)
	if err != nil {
		return nil, err
	}
	return append(appendHidden(append(line, '\n'), f.Hidden), f.Data...), nil
}

// DecodeFrame reads a frame. Its Data shares memory with message.
func DecodeFrame(message []byte) (*Frame, error) {
	line, data, _ := bytes.Cut(message, []byte("\n"))
	frame := new(Frame)
	if err := wire.DecodeJSON(line, frame); err != nil {
		return nil, fmt.Errorf("unreadable frame: %w", err)
	}
	if frame.Version != Version {
		return nil, fmt.Errorf("a frame has wire version %d, and this program speaks %d", frame.Version, Version)
	}
	data, err := frame.takeHidden(data)
	if err != nil {
		return nil, err
	}
	if len(data) > 0 {
		frame.Data = data
	}
	return frame, nil
}

// maxHiddenSize is the longest hidden state, which fills the binary part of one piece.
const maxHiddenSize = wire.PieceDataBytes / 4

// CheckHidden refuses hidden states that do not match the tokens, or each other.
func CheckHidden(c *client.Output) error {
	if len(c.Hidden) == 0 {
		return nil
	}
	if len(c.Hidden) != len(c.Tokens) {
		return fmt.Errorf("a chunk has %d hidden states for %d tokens", len(c.Hidden), len(c.Tokens))
	}
	size := hiddenSize(c)
	if size < 1 || size > maxHiddenSize || slices.ContainsFunc(c.Hidden, func(row []float32) bool { return len(row) != size }) {
		return fmt.Errorf("a chunk's hidden states must all have one length, from 1 to %d", maxHiddenSize)
	}
	return nil
}

func hiddenSize(c *client.Output) int {
	if len(c.Hidden) == 0 {
		return 0
	}
	return len(c.Hidden[0])
}

func appendHidden(message []byte, hidden [][]float32) []byte {
	for _, row := range hidden {
		for _, v := range row {
			message = binary.LittleEndian.AppendUint32(message, math.Float32bits(v))
		}
	}
	return message
}

// takeHidden reads the hidden states at the start of a frame's binary part, and returns the rest.
func (f *Frame) takeHidden(data []byte) ([]byte, error) {
	if f.HiddenSize == 0 {
		return data, nil
	}
	if f.HiddenSize < 0 || f.HiddenSize > maxHiddenSize || len(data) < 4*f.HiddenSize*len(f.Tokens) {
		return nil, fmt.Errorf("a frame has %d bytes for %d hidden states of size %d", len(data), len(f.Tokens), f.HiddenSize)
	}
	numbers := make([]float32, f.HiddenSize*len(f.Tokens))
	for i := range numbers {
		numbers[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
	f.Hidden = slices.Collect(slices.Chunk(numbers, f.HiddenSize))
	return data[4*len(numbers):], nil
}
