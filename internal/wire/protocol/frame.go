// Package protocol has the messages between orchestrators and workers, which docs/stages.md describes: frames,
// heartbeats and reports. Those among the parts of a split model are in part.go.
package protocol

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/outputs"
)

// The kinds of Frame.
const (
	KindData   = "data"   // to the next hop: output, a hand-off or the end
	KindAck    = "ack"    // to the previous hop: frames up to Seq were consumed
	KindStop   = "stop"   // to the previous hop: no more input is wanted, so end now
	KindCancel = "cancel" // to a worker: forget the attempt
	KindReport = "report" // to the orchestrator: the Reports so far; with End, the sender has stopped and sends no more
	KindFail   = "fail"   // to the orchestrator: the attempt ended with Error
	KindFetch  = "fetch"  // to the orchestrator: send the fields of the job that the task lacks
	KindPiece  = "piece"  // to the worker that asked: the next bytes of those, in Data
	KindClock  = "clock"  // to any inbox, and back with the time of arrival; also probes the link
	// KindPrefixes, to a worker that announces prefixes, asks for the whole list in its next announcement.
	KindPrefixes = "prefixes"
)

// Errors of a KindFail frame that end an attempt but not its job. Callers never see them.
var (
	ErrLost = &client.Error{Code: "lost", Retryable: true} // a frame is missing
	ErrBusy = &client.Error{Code: "busy", Retryable: true} // the worker is full, or is leaving
	// ErrRestart says that the job must go through an earlier stage again. The worker has room for it at once.
	ErrRestart = &client.Error{Code: "restart", Retryable: true}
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
	// To is the receiver's position in the route. In a KindFail, KindReport or KindFetch frame it is the sender's.
	To int `json:"to"`
	// Seq counts the data frames of one hop from 0, or the pieces of one fetch. A gap means that one was lost.
	Seq    int   `json:"seq"`
	SentNS int64 `json:"sent_ns,omitempty"` // Unix time by the sender's clock

	// Task is a Task in JSON, in a worker's first frame. Workers pass it on as it came.
	Task json.RawMessage `json:"task,omitempty"`
	// Resume is for the first stage: the tokens that earlier attempts gave the caller.
	Resume []int32 `json:"resume,omitempty"`
	client.Output
	// HiddenSize is the length of each row of Hidden. Append sets it.
	HiddenSize int `json:"hidden_size,omitempty"`
	// Handoff is a transfer.Offer in JSON, for activations that travel outside the frames.
	Handoff json.RawMessage `json:"handoff,omitempty"`
	// Ack asks for a KindAck once the frame is consumed.
	Ack bool `json:"ack,omitempty"`
	End bool `json:"end,omitempty"`
	// Reports are the Reports in JSON of the stages so far, in order. Each worker appends its own.
	Reports []json.RawMessage `json:"reports,omitempty"`
	Error   *client.Error     `json:"error,omitempty"`

	// From is the sender's inbox, in a KindClock frame, or in a KindCancel frame that asks for a KindReport with End.
	// EchoNS, in the answer to a KindClock frame, is the question's SentNS.
	From   string `json:"from,omitempty"`
	EchoNS int64  `json:"echo_ns,omitempty"`
	// RoomBytes, in such an answer, is how much more input the worker would hold for the asker. Nil is no limit.
	RoomBytes *int `json:"room_bytes,omitempty"`
}

// Append appends the frame's bytes to buffer.
func (f *Frame) Append(buffer []byte) ([]byte, error) {
	f.Version, f.HiddenSize = baseVersion, outputs.HiddenSize(&f.Output)
	sizeBytes := 256 + len(f.Task) + len(f.Text) + 4*len(f.Hidden)*f.HiddenSize + len(f.Data)
	for _, report := range f.Reports {
		sizeBytes += len(report)
	}
	line, err := wire.AppendJSON(slices.Grow(buffer, sizeBytes), f)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnencodable, err)
	}
	return append(appendHidden(append(line, '\n'), f.Hidden), f.Data...), nil
}

// ErrUnencodable is the error for a frame that JSON cannot hold, such as one with a NaN.
var ErrUnencodable = errors.New("cannot encode the output")

// outgoing is where a frame is encoded. The codec needs the frame on the heap, and with this copy the sender's stays off it.
type outgoing struct {
	frame  Frame
	buffer [8 << 10]byte // most frames fit
}

var outgoingPool = sync.Pool{New: func() any { return new(outgoing) }}

// Publish sends the frame, and returns the message's size.
func (f *Frame) Publish(conn *nats.Conn, subject string) (sizeBytes int, err error) {
	out := outgoingPool.Get().(*outgoing)
	defer outgoingPool.Put(out)
	out.frame = *f
	message, err := out.frame.Append(out.buffer[:0])
	out.frame = Frame{}
	if err != nil {
		return 0, err
	}
	return len(message), wire.Publish(conn, subject, message)
}

// DecodeFrame reads a frame. Its Data shares memory with message.
func DecodeFrame(message []byte) (*Frame, error) {
	line, data, _ := bytes.Cut(message, []byte("\n"))
	frame := new(Frame)
	if err := wire.DecodeJSON(line, frame); err != nil {
		return nil, fmt.Errorf("unreadable frame: %w", err)
	}
	if frame.Version < baseVersion || frame.Version > Version {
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
