package trace

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/text/charset"
)

const (
	maxLineBytes   = 1 << 20
	maxLayers      = 1 << 10
	maxExperts     = 1 << 12 // in a layer
	maxKeys        = 1 << 17 // layers × experts
	maxTopK        = 1 << 8
	maxVisits      = 16
	maxExpertBytes = 1 << 36
	maxRequests    = 1 << 16
	maxTokens      = 1 << 22
	maxLookups     = 1 << 28
)

func ReadFile(path string) (*Trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	t, err := Read(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// Read reads a trace, and refuses a malformed one with the number of its first bad line.
func Read(in io.Reader) (*Trace, error) {
	lines := bufio.NewScanner(charset.NewReader(in, nil))
	lines.Buffer(nil, maxLineBytes)
	r := reader{requests: map[string]int{}}
	number := 1
	for ; lines.Scan() && lines.Err() == nil; number++ { // A line that a read error cut short is not malformed.
		if text := bytes.TrimSpace(lines.Bytes()); len(text) > 0 {
			if err := r.add(text); err != nil {
				return nil, fmt.Errorf("line %d: %w", number, err)
			}
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("line %d: longer than the limit of %d bytes", number, maxLineBytes)
	case err != nil:
		return nil, err
	case r.Format == "":
		return nil, errors.New("line 1: the trace is empty; record one with 'sluice experts trace'")
	}
	return &r.Trace, nil
}

type reader struct {
	Trace
	requests map[string]int
	lookups  int
}

func (r *reader) add(text []byte) error {
	if r.Format != "" {
		return r.addToken(text)
	}
	if err := unmarshal(text, &r.Header); err != nil {
		return fmt.Errorf("not the header of a trace: %w", err)
	}
	return r.validate()
}

func unmarshal(text []byte, into any) error {
	err := json.Unmarshal(text, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return fmt.Errorf("a line must be a JSON object, found %s", wrong.Value)
		}
		return fmt.Errorf("%q cannot hold this %s", wrong.Field, wrong.Value)
	}
	if err != nil {
		return fmt.Errorf("invalid JSON: %w", err)
	}
	return nil
}

func (h Header) validate() error {
	switch {
	case h.Format != format:
		return fmt.Errorf("not the header of a trace, which has \"format\":%q", format)
	case h.Version < firstVersion || h.Version > version:
		return fmt.Errorf("the trace has version %d, and this program reads versions %d to %d", h.Version, firstVersion, version)
	case h.Version < h.leastVersion():
		return fmt.Errorf("loop and hashed_layers need version %d", version)
	case h.Layers < 1 || h.Layers > maxLayers:
		return fmt.Errorf("layers is %d, and must be from 1 to %d", h.Layers, maxLayers)
	case h.Experts < 1 || h.Experts > maxExperts:
		return fmt.Errorf("experts is %d, and must be from 1 to %d", h.Experts, maxExperts)
	case h.Layers*h.Experts > maxKeys:
		return fmt.Errorf("layers × experts is above the limit of %d", maxKeys)
	case h.TopK < 1 || h.TopK > min(h.Experts, maxTopK):
		return fmt.Errorf("top_k is %d, and must be from 1 to %d", h.TopK, min(h.Experts, maxTopK))
	case h.Loop != (policy.Loop{}) && (h.Loop.First < 0 || h.Loop.First >= h.Loop.End || h.Loop.End > h.Layers):
		return fmt.Errorf("the loop's first and end must enclose some of the %d layers", h.Layers)
	case h.Loop != (policy.Loop{}) && (h.Loop.Visits < 1 || h.Loop.Visits > maxVisits):
		return fmt.Errorf("the loop has %d visits, and must have from 1 to %d", h.Loop.Visits, maxVisits)
	case slices.ContainsFunc(h.Hashed, func(layer int) bool { return layer < 0 || layer >= h.Layers }):
		return fmt.Errorf("each of hashed_layers must be from 0 to %d", h.Layers-1)
	case len(h.ExpertBytes) == 0:
		return nil
	case len(h.ExpertBytes) != h.Layers:
		return fmt.Errorf("expert_bytes has %d sizes for %d layers", len(h.ExpertBytes), h.Layers)
	case slices.Min(h.ExpertBytes) < 1 || slices.Max(h.ExpertBytes) > maxExpertBytes:
		return fmt.Errorf("each of expert_bytes must be from 1 to %d", int64(maxExpertBytes))
	}
	return nil
}

// looseLine uses pointers to tell null and absent from zero.
type looseLine struct {
	Format  string     `json:"format"`
	Request *string    `json:"request"`
	Phase   string     `json:"phase"`
	Token   *int32     `json:"token"`
	Experts [][]*int32 `json:"experts"`
}

func (r *reader) addToken(text []byte) error {
	var line looseLine
	switch err := unmarshal(text, &line); {
	case err != nil:
		return err
	case line.Format != "":
		return errors.New("a second header; a trace has one, on its first line")
	case line.Request == nil:
		return errors.New(`"request" is missing`)
	case line.Phase != Prefill && line.Phase != Decode:
		return fmt.Errorf("the phase is %.40q, and must be %q or %q", line.Phase, Prefill, Decode)
	}
	keys, err := r.keys(line.Experts)
	if err != nil {
		return err
	}
	index, known := r.requests[*line.Request]
	if !known {
		index = len(r.Requests)
		r.requests[*line.Request] = index
		r.Requests = append(r.Requests, Request{Name: *line.Request})
	}
	r.Tokens = append(r.Tokens, Token{Request: index, Decode: line.Phase == Decode, Keys: keys})
	r.lookups += len(keys)
	if r.lookups > maxLookups || len(r.Tokens) > maxTokens || len(r.Requests) > maxRequests {
		return fmt.Errorf("the trace passes the limit of %d requests, %d tokens or %d look-ups; use its first lines",
			maxRequests, maxTokens, maxLookups)
	}
	request := &r.Requests[index]
	if line.Phase == Decode {
		request.Decode = append(request.Decode, keys)
		return nil
	}
	request.Prefill = append(request.Prefill, keys)
	if line.Token != nil {
		request.Prompt = append(request.Prompt, *line.Token)
	}
	return nil
}

func (r *reader) keys(steps [][]*int32) ([]int32, error) {
	if len(steps) != r.steps() {
		return nil, fmt.Errorf("\"experts\" has %d layers, and the header says %d", len(steps), r.steps())
	}
	keys := make([]int32, 0, len(steps)*r.TopK)
	for step, chosen := range steps {
		layer := r.Loop.LayerAt(step)
		if len(chosen) != 0 && len(chosen) != r.TopK {
			return nil, fmt.Errorf("layer %d has %d experts, and top_k is %d", layer, len(chosen), r.TopK)
		}
		start := len(keys)
		for _, expert := range chosen {
			if expert == nil {
				return nil, fmt.Errorf("layer %d has null for an expert", layer)
			}
			if *expert < 0 || int(*expert) >= r.Experts {
				return nil, fmt.Errorf("layer %d has expert %d, outside 0 to %d", layer, *expert, r.Experts-1)
			}
			key := int32(layer*r.Experts) + *expert
			if slices.Contains(keys[start:], key) && !slices.Contains(r.Hashed, layer) {
				return nil, fmt.Errorf("layer %d has expert %d twice", layer, *expert)
			}
			keys = append(keys, key)
		}
	}
	return slices.Clone(keys), nil // without the room for layers that were not computed
}
