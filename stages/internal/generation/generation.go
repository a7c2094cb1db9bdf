// Package generation holds what the prefill, decode and postprocess stages share: the plan that prefill makes for a
// job, the answer so far, sampling settings, grammars, and the way a task calls the engine.
package generation

import (
	"encoding/json"
	"errors"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire"
)

// Plan is what prefill has worked out for a job. It travels with the first tokens.
type Plan struct {
	PromptTokens int      `json:"prompt_tokens"`
	MaxTokens    int      `json:"max_tokens"` // the job's, lowered to the rest of the context
	CachedTokens int      `json:"cached_tokens,omitempty"`
	Thinking     Thinking `json:"thinking,omitempty"`
	Given        []byte   `json:"given,omitempty"` // see Language.Given
}

// Meta encodes the plan for a chunk.
func (p Plan) Meta() json.RawMessage {
	meta, _ := wire.AppendJSON(nil, p) // numbers and bytes cannot fail
	return meta
}

// TakePlan reads the plan from the first chunk's Meta. Later chunks change nothing.
func (p *Plan) TakePlan(meta json.RawMessage) error {
	if p.PromptTokens == 0 && (json.Unmarshal(meta, p) != nil || p.PromptTokens < 1 || p.MaxTokens < 0) {
		return errors.New("the input did not come from prefill; put prefill, decode and postprocess in this order")
	}
	return nil
}

// Usage is the usage of a job that has answered with some tokens.
func (p Plan) Usage(tokens int) *client.Usage {
	return &client.Usage{PromptTokens: p.PromptTokens, CompletionTokens: tokens, CachedTokens: p.CachedTokens}
}

// Handoff is what prefill passes to a decode stage in the same process.
type Handoff struct {
	Sequence *engine.Sequence
	// These stay shared for as long as decode has the job. Either may be nil.
	Prompt  *[]int32
	Grammar *constrain.Grammar
}
