// Package responses translates OpenAI's Responses API to one job and back. It stores nothing, so each request brings its
// whole conversation.
package responses

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// Create is POST /v1/responses.
func Create() dialect.Dialect {
	return dialect.Dialect{Parse: parseCreate, Errors: dialect.OpenAIError, Fields: fieldNames()}
}

// InputTokens is POST /v1/responses/input_tokens.
func InputTokens() dialect.Dialect {
	return dialect.Dialect{Parse: parseInputTokens, Errors: dialect.OpenAIError, Fields: fieldNames()}
}

func fieldNames() dialect.Names {
	return dialect.Names{
		"max_tokens": "max_output_tokens", "logprobs": "top_logprobs", "reasoning_effort": "reasoning.effort",
		"response_format": "text.format", "response_format.json_schema": "text.format",
		"messages": "input", "messages[]": "input",
	}
}

func parseCreate(body []byte) (*dialect.Request, error) {
	r, err := translate(body)
	if err != nil {
		return nil, err
	}
	r.request.Reply = r.whole
	if r.request.Prompts[0].Stream {
		r.request.Events = newEvents(r)
	}
	return r.request, nil
}

func parseInputTokens(body []byte) (*dialect.Request, error) {
	r, err := translate(body)
	if err != nil {
		return nil, err
	}
	job := &r.request.Prompts[0]
	job.Tokenize, job.Stream, job.Logprobs = true, false, nil
	r.request.Reply = func(answers []intake.Answer) object {
		usage := answers[0].Usage
		return dialect.WithWarnings(object{"object": "response.input_tokens", "input_tokens": usage.PromptTokens}, answers[0].Warnings)
	}
	return r.request, nil
}

// fields are those of a body that have a meaning here.
type fields struct {
	Model             string            `json:"model"`
	Instructions      *string           `json:"instructions"`
	Input             dialect.Span      `json:"input"`
	Tools             []dialect.Span    `json:"tools"`
	ToolChoice        dialect.Span      `json:"tool_choice"`
	ParallelToolCalls *bool             `json:"parallel_tool_calls"`
	MaxOutputTokens   *int              `json:"max_output_tokens"`
	Temperature       *float64          `json:"temperature"`
	TopP              *float64          `json:"top_p"`
	TopLogprobs       int               `json:"top_logprobs"`
	Include           []string          `json:"include"`
	Stream            bool              `json:"stream"`
	Truncation        string            `json:"truncation"`
	Metadata          map[string]string `json:"metadata"`
	User              string            `json:"user"`
	SafetyIdentifier  string            `json:"safety_identifier"`
	PromptCacheKey    string            `json:"prompt_cache_key"`
	MaxToolCalls      *int              `json:"max_tool_calls"` // limits only hosted tools, which are never called
	Reasoning         reasoningFields   `json:"reasoning"`
	Text              textFields        `json:"text"`

	// The specification lacks these. They mean what they do in a job.
	Seed               *int64            `json:"seed"`
	TopK               *int              `json:"top_k"`
	MinP               *float64          `json:"min_p"`
	RepetitionPenalty  *float64          `json:"repetition_penalty"`
	PresencePenalty    float64           `json:"presence_penalty"`
	FrequencyPenalty   float64           `json:"frequency_penalty"`
	LogitBias          map[int32]float64 `json:"logit_bias"`
	Stop               client.Strings    `json:"stop"`
	IgnoreEOS          bool              `json:"ignore_eos"`
	CacheSalt          string            `json:"cache_salt"`
	Priority           int               `json:"priority"`
	ChatTemplateKwargs json.RawMessage   `json:"chat_template_kwargs"`
}

type reasoningFields struct {
	Effort          string `json:"effort"`
	Summary         string `json:"summary"`
	GenerateSummary string `json:"generate_summary"`
	Mode            string `json:"mode"`
	Context         string `json:"context"`
}

type textFields struct {
	Format    format `json:"format"`
	Verbosity string `json:"verbosity"`
}

// format is a job's response format with its schema's fields beside its type.
type format struct {
	Type        string          `json:"type"`
	Name        string          `json:"name,omitempty"`
	Description string          `json:"description,omitempty"`
	Schema      json.RawMessage `json:"schema,omitempty"`
	Strict      bool            `json:"strict,omitempty"`
}

func otherFields() dialect.Others {
	const stateless = "nothing is stored, so send the whole conversation in input"
	return dialect.Others{
		Refused: []dialect.Refusal{
			{Field: "previous_response_id", Advice: stateless},
			{Field: "conversation", Advice: stateless},
			{Field: "prompt", Advice: "nothing is stored, so send the prompt's text in instructions and input"},
			{Field: "background", Harmless: "false", Advice: "nothing is stored, so use stream, or the durable queue"},
			{Field: "moderation", Advice: "there is no moderation model"},
			// vLLM
			{Field: "previous_input_messages", Advice: "send the whole conversation in input"},
			{Field: "structured_outputs", Harmless: "{}", Advice: "use text.format"},
		},
		Idle: "store stream_options service_tier prompt_cache_retention client_metadata",
		Within: dialect.Objects{
			"input[]":           dialect.FieldsOf[inputItem]("phase parsed_arguments action execution author recipient"),
			"input[].content[]": dialect.FieldsOf[part]("annotations logprobs parsed"),
			"reasoning":         dialect.FieldsOf[reasoningFields](""),
			"text":              dialect.FieldsOf[textFields](""),
			"text.format":       dialect.FieldsOf[format](""),
		},
	}
}

// translate returns a body's response, which awaits the answer to its request.
func translate(body []byte) (*response, error) {
	var f fields
	request := &dialect.Request{}
	if err := request.Decode(body, otherFields(), &f); err != nil {
		return nil, err
	}
	if err := f.check(); err != nil {
		return nil, err
	}
	f.warn(request)
	r, job := newResponse(request, &f), f.job()
	listed, err := r.tools.add("tools", f.Tools)
	if err != nil {
		return nil, err
	}
	if err := readInput(&job, &f, r); err != nil {
		return nil, err
	}
	if err := r.tools.offer(&job, f.ToolChoice); err != nil {
		return nil, err
	}
	if err := job.Validate(); err != nil { // before the response repeats any of it
		return nil, client.ErrInvalidJob.Withf("%s", request.Rename(dialect.FailureOf(err).Message))
	}
	request.ID, request.Prompts, request.Choices = "resp_"+wire.NewID(), []client.Job{job}, 1
	f.Input, f.Tools, f.ToolChoice = nil, nil, nil // which frees the body before the settings are copied
	return r, r.repeat(&f, listed)
}

// check covers what a job has no field for.
func (f *fields) check() error {
	if f.Text.Format.Type == client.FormatJSONSchema && wire.NullToNil(f.Text.Format.Schema) == nil {
		return client.ErrInvalidJob.Withf("text.format.schema is missing")
	}
	return cmp.Or(
		dialect.CheckMetadata(f.Metadata),
		oneOf("truncation", f.Truncation, "auto", "disabled"),
		oneOf("text.verbosity", f.Text.Verbosity, "low", "medium", "high"),
		oneOf("text.format.type", f.Text.Format.Type, client.FormatText, client.FormatJSONObject, client.FormatJSONSchema),
		oneOf("reasoning.summary", f.summary(), "auto", "concise", "detailed"),
	)
}

// oneOf also takes an empty value.
func oneOf(path, value string, allowed ...string) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return client.ErrInvalidJob.Withf("%s must be one of %s (found %.40q)", path, strings.Join(allowed, ", "), value)
}

func (f *fields) summary() string { return cmp.Or(f.Reasoning.Summary, f.Reasoning.GenerateSummary) }

// warn names the fields that are neither honoured nor refused. Agents send them unasked, so to refuse would stop them.
func (f *fields) warn(request *dialect.Request) {
	if f.Truncation == "auto" {
		request.Warn("truncation is not applied: input that is longer than the context is refused")
	}
	if f.Text.Verbosity == "low" || f.Text.Verbosity == "high" {
		request.Warn("text.verbosity is not applied: ask for a length in instructions")
	}
	if f.Reasoning.Mode != "" && f.Reasoning.Mode != "standard" {
		request.Warn("reasoning.mode is not applied")
	}
	if f.Reasoning.Context != "" && f.Reasoning.Context != "auto" {
		request.Warn("reasoning.context is not applied: the chat template decides which earlier reasoning the model sees")
	}
}

// job has all but the messages and the tools.
func (f *fields) job() client.Job {
	job := client.Job{
		Model: f.Model, MaxTokens: f.MaxOutputTokens, Temperature: f.Temperature, TopP: dialect.TopP(f.TopP), TopK: f.TopK, MinP: f.MinP,
		RepetitionPenalty: f.RepetitionPenalty, PresencePenalty: f.PresencePenalty, FrequencyPenalty: f.FrequencyPenalty,
		Seed: dialect.Seed(f.Seed), LogitBias: f.LogitBias, Stop: f.Stop, IgnoreEOS: f.IgnoreEOS,
		ParallelToolCalls: f.ParallelToolCalls, ReasoningEffort: f.Reasoning.Effort,
		ChatTemplateKwargs: dialect.Present(f.ChatTemplateKwargs), Priority: f.Priority, Stream: f.Stream,
		// prompt_cache_key is left out. Agents make one for each conversation, and each would compute their prompt anew.
		User: dialect.User(f.User, f.SafetyIdentifier), CacheSalt: f.CacheSalt,
	}
	if f.TopLogprobs != 0 || slices.Contains(f.Include, "message.output_text.logprobs") {
		job.Logprobs = new(f.TopLogprobs) // a pointer into f would keep the body in memory
	}
	switch format := f.Text.Format; format.Type {
	case client.FormatJSONObject:
		job.ResponseFormat = &client.ResponseFormat{Type: format.Type}
	case client.FormatJSONSchema:
		job.ResponseFormat = &client.ResponseFormat{Type: format.Type, JSONSchema: &client.JSONSchema{
			Name: format.Name, Description: format.Description, Schema: format.Schema, Strict: format.Strict,
		}}
	}
	return job
}
