// Package trace reads and writes routing traces: JSON Lines with a header, and
// then the experts that each token chose in each layer that has experts.
package trace

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/sluice/sluice/internal/engine/experts/policy"
)

const (
	format = "sluice-trace"
	// A trace has the later version only if its header has Loop or Hashed, so that older programs can read all others.
	firstVersion, version = 1, 2

	Prefill, Decode = "prefill", "decode" // the phases of a token
)

// Header describes the model that was traced.
type Header struct {
	Format      string  `json:"format"`
	Version     int     `json:"version"`
	Model       string  `json:"model"`
	Layers      int     `json:"layers"`
	Experts     int     `json:"experts"`
	TopK        int     `json:"top_k"`
	ExpertBytes []int64 `json:"expert_bytes,omitempty"` // of one expert, by layer

	Loop   policy.Loop `json:"loop,omitzero"`
	Hashed []int       `json:"hashed_layers,omitempty"` // where a token may choose an expert twice
}

// steps is the number of lists in a line.
func (h Header) steps() int { return h.Loop.Steps(h.Layers) }

func (h Header) leastVersion() int {
	if h.Loop == (policy.Loop{}) && len(h.Hashed) == 0 {
		return firstVersion
	}
	return version
}

// Line is one token's routing, as it is written.
type Line struct {
	Request  string      `json:"request"`
	Phase    string      `json:"phase"`
	Token    *int32      `json:"token,omitempty"`
	Position *int        `json:"position,omitempty"`
	Experts  [][]int32   `json:"experts"` // by step, as in policy.Loop; empty where the layer was not computed
	Weights  [][]float32 `json:"weights,omitempty"`
}

// NewLine returns a token's line with no layer filled in.
func (h Header) NewLine(isDecode bool, token int32, position int) *Line {
	line := &Line{
		Phase: Prefill, Token: &token, Position: &position,
		Experts: slices.Repeat([][]int32{{}}, h.steps()), Weights: slices.Repeat([][]float32{{}}, h.steps()),
	}
	if isDecode {
		line.Phase = Decode
	}
	return line
}

// Trace is a whole trace in memory.
type Trace struct {
	Header
	Tokens   []Token // in the file's order
	Requests []Request
}

type Token struct {
	Request int // index into Requests
	Decode  bool
	// Keys are the chosen experts in the file's order, each as layer × Experts + expert.
	Keys []int32
}

// Request is what a trace tells of one job.
type Request struct {
	Name            string
	Prompt          []int32   // the token ids, where the trace has them
	Prefill, Decode [][]int32 // the Keys of its tokens
}

// Rates returns how often each key occurs in tokens, in uses per token.
func (h Header) Rates(tokens [][]int32) []float64 {
	rates := make([]float64, h.Layers*h.Experts)
	for _, keys := range tokens {
		for _, key := range keys {
			rates[key]++
		}
	}
	for key := range rates {
		rates[key] /= float64(max(len(tokens), 1))
	}
	return rates
}

// Create opens a file for a new trace, which only its owner can read, since it
// holds the tokens of prompts. It overwrites no file but an earlier trace.
func Create(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 && !startsLikeTrace(path) {
		return nil, fmt.Errorf("%s exists and is not a trace: name another file, or delete it", path)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, fmt.Errorf("create the trace: %w", err)
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() && info.Mode().Perm()&0o077 != 0 { // A file that existed has kept its mode.
		err = file.Chmod(0o600)
	}
	if errors.Is(err, fs.ErrPermission) {
		file.Close()
		return nil, fmt.Errorf("other users could read the prompts in the trace (%w): name a file of your own", err)
	}
	return file, nil
}

func startsLikeTrace(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var h Header
	return json.NewDecoder(io.LimitReader(file, maxLineBytes)).Decode(&h) == nil && h.Format == format
}

// Writer writes a trace through a buffer. After an error it writes no more, and Flush reports it.
type Writer struct {
	buffer  *bufio.Writer
	encoder *json.Encoder
	err     error
}

// NewWriter starts a trace. It fills in the header's format and version.
func NewWriter(out io.Writer, h Header) *Writer {
	w := &Writer{buffer: bufio.NewWriter(out)}
	w.encoder = json.NewEncoder(w.buffer)
	h.Format, h.Version = format, h.leastVersion()
	w.err = w.encoder.Encode(h)
	return w
}

func (w *Writer) Write(line *Line) {
	if w.err == nil {
		w.err = w.encoder.Encode(line)
	}
}

// Flush writes what is buffered, and returns the first error so far.
func (w *Writer) Flush() error {
	if w.err == nil {
		w.err = w.buffer.Flush()
	}
	if w.err != nil {
		return fmt.Errorf("write the trace: %w", w.err)
	}
	return nil
}
