package client

import (
	"encoding/json"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// The values of finish_reason.
const (
	FinishStop      = "stop"
	FinishLength    = "length"
	FinishToolCalls = "tool_calls"
)

// Result is how a job ended: with output, or with Error.
type Result struct {
	Type string `json:"type"`
	ID   string `json:"id"`
	// Batch and Metadata are the job's.
	Batch    string          `json:"batch,omitempty"`
	Metadata json.RawMessage `json:"metadata,omitempty"`
	Model    string          `json:"model,omitempty"`
	// Fingerprint identifies the weights that Model names. For a job with images it covers the image encoder too.
	Fingerprint string  `json:"fingerprint,omitempty"`
	Text        string  `json:"text"`
	Tokens      []int32 `json:"tokens,omitempty"`
	// Reasoning and ToolCalls are what the model said apart from Text.
	Reasoning string     `json:"reasoning_content,omitempty"`
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
	// PartialToolCall is a call that was cut off, as far as it went.
	PartialToolCall *ToolCall `json:"partial_tool_call,omitempty"`
	// Embeddings has a vector for each input of the job's Embed, and Scores a logit for each document of its Rerank.
	Embeddings [][]float32 `json:"embeddings,omitempty"`
	Scores     []float32   `json:"scores,omitempty"`
	// Data is the output of a stage that makes audio, images or bytes, as OutputType says.
	Data           []byte          `json:"data,omitempty"`
	OutputType     string          `json:"output_type,omitempty"`
	FinishReason   string          `json:"finish_reason,omitempty"`
	StopString     string          `json:"stop_string,omitempty"` // the one that ended the answer
	Seed           *int64          `json:"seed,omitempty"`
	Date           string          `json:"date,omitempty"`
	Logprobs       []Logprob       `json:"logprobs,omitempty"`
	PromptLogprobs []PromptLogprob `json:"prompt_logprobs,omitempty"`
	Usage          *Usage          `json:"usage,omitempty"`
	// Warnings name what the job asked for and did not get, such as a keyword of a schema that was not enforced.
	Warnings []string `json:"warnings,omitempty"`
	// Lossy names whatever may have made the tokens differ from another run of the same job.
	Lossy []string       `json:"lossy,omitempty"`
	Stats *metrics.Stats `json:"stats,omitempty"`
	// Ref stands in for all of the output when that does not fit in a message.
	Ref   *Ref   `json:"ref,omitempty"`
	Error *Error `json:"error,omitempty"`
	// Queue is set in the result of a queued job.
	Queue *wire.Receipt `json:"queue,omitempty"`
	// LeaseWorker tells a [Batch] which worker holds the KV of a new stream.
	LeaseWorker string `json:"lease_worker,omitempty"`
}

// Err returns Error, as an error that is nil for a job that succeeded.
func (r Result) Err() error {
	if r.Error == nil {
		return nil
	}
	return r.Error
}

// MarshalJSON leaves "text" out of a result that has none, and keeps it in an empty answer.
func (r Result) MarshalJSON() ([]byte, error) {
	type fields Result
	if r.Metadata != nil {
		var err error
		if r.Metadata, err = wire.Marshal(r.Metadata); err != nil { // onto one line, which AppendJSON trusts it to be
			return nil, err
		}
	}
	if r.Error == nil && r.Ref == nil {
		return wire.AppendJSON(make([]byte, 0, 2048+len(r.Text)), (*fields)(&r))
	}
	return wire.Marshal(struct {
		fields
		Text string `json:"text,omitempty"`
	}{fields: fields(r)})
}

// Delta is the next piece of a streamed answer. The pieces, joined in order, are the result's output.
type Delta struct {
	Type           string          `json:"type"`
	ID             string          `json:"id"`
	Seq            int             `json:"seq"` // from 0
	Text           string          `json:"text"`
	Tokens         []int32         `json:"tokens,omitempty"`
	Reasoning      string          `json:"reasoning_content,omitempty"`
	ToolCalls      []ToolCall      `json:"tool_calls,omitempty"`
	ToolCallDeltas []ToolCallDelta `json:"tool_call_deltas,omitempty"`
	Logprobs       []Logprob       `json:"logprobs,omitempty"`
	PromptLogprobs []PromptLogprob `json:"prompt_logprobs,omitempty"`
	Data           []byte          `json:"data,omitempty"`
	Stats          *metrics.Stats  `json:"stats,omitempty"` // for a job with StreamStats
}

// Logprob is a token's natural log-probability, with the likeliest alternatives in Top.
type Logprob struct {
	Token   int32     `json:"token"`
	Logprob float32   `json:"logprob"`
	Bytes   []byte    `json:"bytes,omitempty"` // the token's text, which may be part of a character
	Top     []Logprob `json:"top,omitempty"`
}

// PromptLogprob is one token of a prompt. The first has no Logprob, Rank or Top, since nothing predicts it. Nor has any
// token of a job that asks only for Echo.
type PromptLogprob struct {
	Token   int32    `json:"token"`
	Logprob *float32 `json:"logprob,omitempty"`
	// Rank counts the tokens that were at least as likely, this one included.
	Rank  int       `json:"rank,omitempty"`
	Bytes []byte    `json:"bytes,omitempty"` // as in Logprob, but a special token is spelled out, in Top too
	Top   []Logprob `json:"top,omitempty"`
	// Spelling is the token's name in the vocabulary. Only a job with Tokenize gets it.
	Spelling string `json:"spelling,omitempty"`
}

// Usage counts a job's tokens.
type Usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	CachedTokens     int `json:"cached_tokens"`
	// ReasoningTokens is the part of CompletionTokens that went into reasoning.
	ReasoningTokens int `json:"reasoning_tokens,omitempty"`
}

// Ref names a stored result. Its pieces, joined in order, are the whole result's JSON.
type Ref struct {
	Name      string `json:"name"`
	Pieces    int    `json:"pieces"`
	SizeBytes int    `json:"size_bytes"`
}
