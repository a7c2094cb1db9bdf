package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"

	"github.com/sluice/sluice/internal/wire"
)

// Job is one request. It needs a Prompt, Messages, Embed or Rerank.
// A nil pointer or a zero value leaves the choice to the pipeline.
type Job struct {
	ID string `json:"id,omitempty"`
	// Batch scopes the ID. In the durable queue, a batch is listed, cancelled and forgotten as one, and a different job replaces
	// the one that had its ID.
	Batch string `json:"batch,omitempty"`
	// Metadata is any JSON. It comes back in the result, and no stage sees it.
	Metadata json.RawMessage `json:"metadata,omitempty"`

	// Model names one of the pipeline's models. By default it is the first that suits the job. A name that the pipeline has never
	// had is accepted as long as only one model suits.
	Model string `json:"model,omitempty"`

	Prompt   Prompt    `json:"prompt,omitzero"`
	Messages []Message `json:"messages,omitempty"`
	// Embed and Rerank take the place of a prompt. The result then has Embeddings or Scores.
	Embed  *Embedding `json:"embed,omitempty"`
	Rerank *Ranking   `json:"rerank,omitempty"`
	// Raw keeps a text prompt out of the chat template.
	Raw bool `json:"raw,omitempty"`
	// ContinueFinalMessage says whether the answer continues a last assistant message. By default it does.
	ContinueFinalMessage *bool `json:"continue_final_message,omitempty"`
	// AddSpecialTokens says whether a raw prompt gets the start token, if the model wants one. By default it does.
	AddSpecialTokens *bool `json:"add_special_tokens,omitempty"`
	// Tokenize asks for the prompt's tokens in place of an answer.
	Tokenize bool `json:"tokenize,omitempty"`

	MaxTokens         *int     `json:"max_tokens,omitempty"`
	Temperature       *float64 `json:"temperature,omitempty"`
	TopP              *float64 `json:"top_p,omitempty"`
	TopK              *int     `json:"top_k,omitempty"` // 0 and -1 mean off
	MinP              *float64 `json:"min_p,omitempty"`
	RepetitionPenalty *float64 `json:"repetition_penalty,omitempty"`
	RepetitionWindow  int      `json:"repetition_window,omitempty"` // how many of the last tokens it counts
	PresencePenalty   float64  `json:"presence_penalty,omitempty"`
	FrequencyPenalty  float64  `json:"frequency_penalty,omitempty"`
	Stop              Strings  `json:"stop,omitempty"`
	IgnoreEOS         bool     `json:"ignore_eos,omitempty"`
	// The first MinTokens of the answer do not end it. StopTokenIDs end it as the model's end token does.
	MinTokens    int      `json:"min_tokens,omitempty"`
	StopTokenIDs TokenIDs `json:"stop_token_ids,omitempty"`
	// LogitBias is added to the logits of some tokens, by id.
	LogitBias map[int32]float64 `json:"logit_bias,omitempty"`
	// Logprobs asks for each token's log-probability and for this many alternatives.
	Logprobs *int `json:"logprobs,omitempty"`
	// PromptLogprobs asks the same for the tokens of the prompt.
	PromptLogprobs *int `json:"prompt_logprobs,omitempty"`
	// Echo lists the prompt's tokens and their text in the result's PromptLogprobs, and computes nothing for that.
	Echo bool `json:"echo,omitempty"`
	// Seed and Date (YYYY-MM-DD, for the chat template) are set in every admitted job.
	Seed *int64 `json:"seed,omitempty"`
	Date string `json:"date,omitempty"`

	// Tools (an array) and ChatTemplateKwargs (an object) stay JSON, because the order of their keys
	// reaches the prompt.
	Tools              json.RawMessage `json:"tools,omitempty"`
	ChatTemplateKwargs json.RawMessage `json:"chat_template_kwargs,omitempty"`
	ToolChoice         *ToolChoice     `json:"tool_choice,omitempty"`
	ParallelToolCalls  *bool           `json:"parallel_tool_calls,omitempty"`
	ResponseFormat     *ResponseFormat `json:"response_format,omitempty"`
	// ReasoningEffort goes to the chat template. "none" turns reasoning off.
	ReasoningEffort string `json:"reasoning_effort,omitempty"`

	// User and CacheSalt separate the prefix cache: jobs share KV only if both are equal.
	User      string `json:"user,omitempty"`
	CacheSalt string `json:"cache_salt,omitempty"`
	// Priority ranks the job among others. A lower one goes first.
	Priority int `json:"priority,omitempty"`

	// Stream asks for deltas. Client.Submit and Client.Stream set it themselves.
	Stream bool `json:"stream,omitempty"`
	// StreamStats puts the figures so far in each delta.
	StreamStats    bool     `json:"stream_stats,omitempty"`
	TimeoutSeconds *float64 `json:"timeout_s,omitempty"`
	FinalStage     StageRef `json:"final_stage,omitempty"`

	// Lease is set by a [Batch], and names the KV that a worker holds for one of its streams.
	Lease *wire.Lease `json:"lease,omitempty"`
}

// Hash is the job_hash of the job's queued result. It is the same for jobs that differ only in ID, batch, priority or streaming.
func (j *Job) Hash() string {
	job := *j
	job.ID, job.Batch, job.Priority, job.Stream, job.StreamStats = "", "", 0, false, false
	body, _ := wire.Marshal(job) // a valid job always encodes
	return wire.HashBytes(body)
}

func (j *Job) query() wire.Query { return wire.Query{ID: wire.JobID(j.ID), Batch: j.Batch} }

// Origin is what the orchestrator knows of where a job came from. No field of a job can set it.
// Stages get it from their task, and callers never see it.
type Origin struct {
	// Request is the same for jobs that take their turns as one, such as the choices of a chat.
	Request string `json:"request,omitempty"`
	// Credential is a hash of how the caller logged in. Nothing that is cached may pass from one to another.
	Credential string `json:"credential,omitempty"`
	// Queued says that the job is from the durable queue, and so goes after direct ones.
	Queued bool `json:"queued,omitempty"`
}

// Message is one turn of a chat.
type Message struct {
	Role             string          `json:"role"`
	Content          string          `json:"content"`
	Images           []Image         `json:"images,omitempty"`
	Name             string          `json:"name,omitempty"`
	ReasoningContent string          `json:"reasoning_content,omitempty"`
	Reasoning        string          `json:"reasoning,omitempty"` // vLLM's name for ReasoningContent
	ToolCalls        json.RawMessage `json:"tool_calls,omitempty"`
	ToolCallID       string          `json:"tool_call_id,omitempty"`
}

// Prompt is text or token ids: in JSON, a string or an array.
type Prompt struct {
	Text   string
	Tokens []int32
}

// IsZero reports whether there is no prompt.
func (p Prompt) IsZero() bool { return p.Text == "" && len(p.Tokens) == 0 }

func (p Prompt) MarshalJSON() ([]byte, error) {
	if len(p.Tokens) > 0 {
		return wire.AppendJSON(make([]byte, 0, wire.TokensBytes(p.Tokens)), p.Tokens)
	}
	return wire.AppendJSON(make([]byte, 0, wire.QuotedBytes(p.Text)), p.Text)
}

func (p *Prompt) UnmarshalJSON(data []byte) error {
	var target any = &p.Text
	if data[0] == '[' {
		// A slice that grows would take more than twice the memory.
		p.Tokens, target = make([]int32, 0, bytes.Count(data, []byte(","))+1), &p.Tokens
	}
	// encoding/json would read a null in an array as token 0.
	if json.Unmarshal(data, target) != nil || data[0] == '[' && bytes.Contains(data, []byte("null")) {
		return errors.New("prompt must be a string or an array of token ids")
	}
	return nil
}

// Strings is a list that JSON may also give as one string.
type Strings []string

func (s *Strings) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*s = Strings{""}
		return json.Unmarshal(data, &(*s)[0])
	}
	if json.Unmarshal(data, (*[]string)(s)) != nil {
		return errors.New("stop must be a string or an array of strings")
	}
	return nil
}

// TokenIDs is a list in which JSON may have no null, which encoding/json would read as token 0.
type TokenIDs []int32

func (t *TokenIDs) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*[]int32)(t)) != nil || data[0] == '[' && bytes.Contains(data, []byte("null")) {
		return errors.New("stop_token_ids must be an array of token ids")
	}
	return nil
}

// StageRef is a stage's name, or its position in decimal, which JSON may give as a number.
type StageRef string

func (s *StageRef) UnmarshalJSON(data []byte) error {
	if _, err := strconv.Atoi(string(data)); err == nil {
		*s = StageRef(data)
		return nil
	}
	if json.Unmarshal(data, (*string)(s)) != nil {
		return errors.New("final_stage must be a stage's name or number")
	}
	return nil
}
