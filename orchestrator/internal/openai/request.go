package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

const (
	// maxChoices bounds the jobs of one request: n for each prompt.
	maxChoices = 128
	// completionTokens is the specification's default for max_tokens, on the completions route alone.
	completionTokens = 16
)

// request is what either route asks for.
type request struct {
	intake.Request
	model                string
	chat, hasTools       bool
	stream, includeUsage bool
	echoes               []string // the prompts, if the answers are to repeat them
}

// sharedFields are those of both routes. Fields that are not listed are ignored.
type sharedFields struct {
	Model         string `json:"model"`
	N             *int   `json:"n"`
	Stream        bool   `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	MaxTokens           *int              `json:"max_tokens"`
	MaxCompletionTokens *int              `json:"max_completion_tokens"`
	Temperature         *float64          `json:"temperature"`
	TopP                *float64          `json:"top_p"`
	TopK                *int              `json:"top_k"`
	MinP                *float64          `json:"min_p"`
	RepetitionPenalty   *float64          `json:"repetition_penalty"`
	PresencePenalty     float64           `json:"presence_penalty"`
	FrequencyPenalty    float64           `json:"frequency_penalty"`
	LogitBias           map[int32]float64 `json:"logit_bias"`
	Stop                client.Strings    `json:"stop"`
	Seed                *int64            `json:"seed"`
	IgnoreEOS           bool              `json:"ignore_eos"`
	CacheSalt           string            `json:"cache_salt"`
	User                string            `json:"user"`
	SafetyIdentifier    string            `json:"safety_identifier"`
	Priority            int               `json:"priority"`

	ResponseFormat *client.ResponseFormat `json:"response_format"`
}

// user tells callers apart by both fields, since a gateway may set one and pass the other on.
func (f *sharedFields) user() string {
	if f.User == "" || f.SafetyIdentifier == "" {
		return f.User + f.SafetyIdentifier
	}
	return fmt.Sprintf("%d:%s:%s", len(f.User), f.User, f.SafetyIdentifier)
}

func decode(body []byte, targets ...any) error {
	body = charset.TrimMark(body)
	if !charset.IsText(body) || !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
		return client.ErrInvalidJob.Withf("the body must be a JSON object in UTF-8")
	}
	var fields map[string]json.RawMessage
	for _, target := range append(targets, &fields) {
		if err := json.Unmarshal(body, target); err != nil {
			return parse.Explain(err)
		}
	}
	return refuseUnsupported(fields)
}

// refuseUnsupported refuses the known fields whose meaning would be lost, unless they ask for nothing.
func refuseUnsupported(fields map[string]json.RawMessage) error {
	for _, field := range []struct{ name, harmless, advice string }{
		{"audio", "", "answers are text"},
		{"modalities", "[text]", "answers are text"},
		{"web_search_options", "", "give the model a tool that searches"},
		{"functions", "[]", "use tools"},
		{"function_call", "none", "use tool_choice"},
		{"suffix", "", "put the model's own fill-in-the-middle tokens in the prompt"},
		{"best_of", "1", "use n, and choose by logprobs"},
		{"use_beam_search", "false", "use n"},
		{"prompt_logprobs", "", "only an answer's tokens have log-probabilities"},
		{"min_tokens", "0", "use ignore_eos"},
		{"stop_token_ids", "[]", "use stop"},
		{"continue_final_message", "false", "use /v1/completions"},
		{"add_generation_prompt", "true", "use /v1/completions"},
		{"structured_outputs", "", "use response_format"},
		{"guided_json", "", "use response_format"},
		{"guided_regex", "", "use response_format"},
		{"guided_choice", "", "use response_format"},
		{"guided_grammar", "", "use response_format"},
	} {
		var value any
		if json.Unmarshal(fields[field.name], &value) == nil && value != nil && fmt.Sprint(value) != field.harmless {
			return client.ErrInvalidJob.Withf("%s is not supported: %s", field.name, field.advice)
		}
	}
	return nil
}

// request adds the shared fields to each prompt, which is a job with the fields of its own route.
func (f *sharedFields) request(idPrefix string, prompts ...client.Job) (*request, error) {
	r := &request{
		Request: intake.Request{ID: idPrefix + wire.NewID(), Choices: *cmp.Or(f.N, new(1))},
		model:   f.Model, stream: f.Stream, includeUsage: f.StreamOptions.IncludeUsage,
	}
	if r.Choices < 1 || r.Choices > maxChoices/len(prompts) {
		return nil, client.ErrInvalidJob.Withf("n must be at least 1, and n times the number of prompts at most %d", maxChoices)
	}
	if n := f.MaxCompletionTokens; n != nil && (*n < 1 || *n > math.MaxInt32) { // the job would call it max_tokens
		return nil, client.ErrInvalidJob.Withf("max_completion_tokens must be from 1 to %d (found %d)", math.MaxInt32, *n)
	}
	if f.TopP != nil && *f.TopP == 0 {
		f.TopP = new(math.SmallestNonzeroFloat32) // keeps the likeliest token alone
	}
	stops := slices.DeleteFunc(f.Stop, func(stop string) bool { return stop == "" })
	for _, job := range prompts {
		job.MaxTokens = cmp.Or(f.MaxCompletionTokens, f.MaxTokens, job.MaxTokens)
		job.Temperature, job.TopP, job.TopK, job.MinP = f.Temperature, f.TopP, f.TopK, f.MinP
		job.RepetitionPenalty, job.PresencePenalty, job.FrequencyPenalty = f.RepetitionPenalty, f.PresencePenalty, f.FrequencyPenalty
		job.LogitBias, job.Stop, job.IgnoreEOS, job.ResponseFormat = f.LogitBias, stops, f.IgnoreEOS, f.ResponseFormat
		job.Stream, job.CacheSalt, job.User, job.Priority = f.Stream, f.CacheSalt, f.user(), f.Priority
		if f.Seed != nil {
			job.Seed = new(*f.Seed & wire.MaxSeed)
		}
		r.Prompts = append(r.Prompts, job)
	}
	if err := r.Prompts[0].Validate(); err != nil { // admission checks the others
		return nil, err
	}
	return r, nil
}

type chatFields struct {
	Messages []struct {
		Role             string          `json:"role"`
		Content          json.RawMessage `json:"content"`
		Name             string          `json:"name"`
		Refusal          string          `json:"refusal"`
		ReasoningContent string          `json:"reasoning_content"`
		ToolCalls        json.RawMessage `json:"tool_calls"`
		ToolCallID       string          `json:"tool_call_id"`
		Audio            any             `json:"audio"`
		FunctionCall     any             `json:"function_call"`
	} `json:"messages"`
	Logprobs           bool               `json:"logprobs"`
	TopLogprobs        int                `json:"top_logprobs"`
	Tools              json.RawMessage    `json:"tools"`
	ToolChoice         *client.ToolChoice `json:"tool_choice"`
	ParallelToolCalls  *bool              `json:"parallel_tool_calls"`
	ReasoningEffort    string             `json:"reasoning_effort"`
	ChatTemplateKwargs json.RawMessage    `json:"chat_template_kwargs"`
}

func parseChat(body []byte) (*request, error) {
	var shared sharedFields
	var f chatFields
	err := decode(body, &shared, &f)
	switch {
	case err != nil:
		return nil, err
	case len(f.Messages) == 0:
		return nil, client.ErrInvalidJob.Withf("messages must hold at least one message")
	case f.TopLogprobs < 0 || f.TopLogprobs > wire.MaxLogprobs || f.TopLogprobs > 0 && !f.Logprobs:
		return nil, client.ErrInvalidJob.Withf(`top_logprobs must be from 0 to %d, and needs "logprobs": true`, wire.MaxLogprobs)
	}
	job := client.Job{
		Tools: present(f.Tools), ToolChoice: f.ToolChoice, ParallelToolCalls: f.ParallelToolCalls,
		ReasoningEffort: f.ReasoningEffort, ChatTemplateKwargs: present(f.ChatTemplateKwargs),
	}
	if f.Logprobs {
		job.Logprobs = &f.TopLogprobs
	}
	for i, m := range f.Messages {
		if m.Audio != nil || m.FunctionCall != nil {
			return nil, client.ErrInvalidJob.Withf("messages[%d]: audio and function_call are not supported; use text and tool_calls", i)
		}
		content, err := textOf(m.Content)
		if err != nil {
			return nil, client.ErrInvalidJob.Withf("messages[%d].content %v", i, err)
		}
		job.Messages = append(job.Messages, client.Message{
			Role: m.Role, Content: cmp.Or(content, m.Refusal), Name: m.Name, ReasoningContent: m.ReasoningContent,
			ToolCalls: present(m.ToolCalls), ToolCallID: m.ToolCallID,
		})
	}
	r, err := shared.request("chatcmpl-", job)
	if err == nil {
		r.chat, r.hasTools = true, job.ToolMode() != client.ToolsNone
	}
	return r, err
}

// present returns nil for null and for an empty array.
func present(value json.RawMessage) json.RawMessage {
	if string(value) == "null" || bytes.HasPrefix(value, []byte("[")) && len(bytes.TrimSpace(value[1:])) == len("]") {
		return nil
	}
	return value
}

// textOf reads content, which is a string or a list of parts.
func textOf(content json.RawMessage) (text string, err error) {
	if content == nil || json.Unmarshal(content, &text) == nil {
		return text, nil
	}
	var parts []struct{ Type, Text, Refusal string }
	if json.Unmarshal(content, &parts) != nil {
		return "", fmt.Errorf("must be a string or an array of parts (found %s)", wire.Clip(string(content), 40))
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.Text + part.Refusal
		if part.Type != "text" && part.Type != "refusal" {
			return "", fmt.Errorf("has a part of the type %.40q, and only text is supported", part.Type)
		}
	}
	return strings.Join(texts, "\n"), nil
}

func parseCompletion(body []byte) (*request, error) {
	var shared sharedFields
	var f struct {
		Prompt   json.RawMessage `json:"prompt"`
		Logprobs *int            `json:"logprobs"`
		Echo     bool            `json:"echo"`
	}
	if err := decode(body, &shared, &f); err != nil {
		return nil, err
	}
	prompts := make([]client.Prompt, 1)
	if json.Unmarshal(f.Prompt, &prompts[0]) != nil {
		prompts = nil
		if json.Unmarshal(f.Prompt, &prompts) != nil {
			prompts = nil
		}
	}
	if len(prompts) == 0 || slices.ContainsFunc(prompts, client.Prompt.IsZero) {
		return nil, client.ErrInvalidJob.Withf("prompt must be a string or an array of token ids, or an array of either, and not empty")
	}
	jobs := make([]client.Job, min(len(prompts), maxChoices+1))
	for i := range jobs {
		if f.Echo && (f.Logprobs != nil || prompts[i].Text == "") {
			return nil, client.ErrInvalidJob.Withf("echo is supported only for text prompts, and without logprobs")
		}
		jobs[i] = client.Job{Prompt: prompts[i], Raw: true, Logprobs: f.Logprobs, MaxTokens: new(completionTokens)}
	}
	r, err := shared.request("cmpl-", jobs...)
	if err != nil || !f.Echo {
		return r, err
	}
	for _, prompt := range prompts {
		r.echoes = append(r.echoes, prompt.Text)
		r.KeptBytes += 4 * int64(len(prompt.Text)) // with the copies that writing a choice makes
	}
	return r, nil
}
