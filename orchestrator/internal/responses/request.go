// Package responses translates OpenAI's Responses API to one job and back. It stores nothing, so each request brings its
// whole conversation.
package responses

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"unicode/utf8"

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
	job, r, err := translate(body)
	if err != nil {
		return nil, err
	}
	request := r.request(job)
	request.Reply = r.whole
	if job.Stream {
		request.Events = newEvents(r)
	}
	return request, nil
}

func parseInputTokens(body []byte) (*dialect.Request, error) {
	job, r, err := translate(body)
	if err != nil {
		return nil, err
	}
	job.Tokenize, job.Stream, job.Logprobs = true, false, nil
	request := r.request(job)
	request.Reply = func(answers []intake.Answer) object {
		usage := cmp.Or(answers[0].Usage, &client.Usage{})
		return r.withWarnings(object{"object": "response.input_tokens", "input_tokens": usage.PromptTokens}, answers[0].Warnings)
	}
	return request, nil
}

func (r *response) request(job client.Job) *dialect.Request {
	return &dialect.Request{
		Request: intake.Request{ID: r.id, Prompts: []client.Job{job}, Choices: 1, KeptBytes: r.keptBytes},
		Rename:  r.tools.rename,
	}
}

// fields are those of a body that have a meaning here. Any other is named in the warnings.
type fields struct {
	Model             string            `json:"model"`
	Instructions      *string           `json:"instructions"`
	Input             unread            `json:"input"`
	Tools             []unread          `json:"tools"`
	ToolChoice        unread            `json:"tool_choice"`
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
	Reasoning         struct {
		Effort          string `json:"effort"`
		Summary         string `json:"summary"`
		GenerateSummary string `json:"generate_summary"`
		Mode            string `json:"mode"`
		Context         string `json:"context"`
	} `json:"reasoning"`
	Text struct {
		Format    format `json:"format"`
		Verbosity string `json:"verbosity"`
	} `json:"text"`

	// These cannot change the answer.
	Store                unread `json:"store"`
	StreamOptions        unread `json:"stream_options"`
	ServiceTier          unread `json:"service_tier"`
	PromptCacheRetention unread `json:"prompt_cache_retention"`
	ClientMetadata       unread `json:"client_metadata"` // Codex's

	// The specification lacks these. They mean what they do in a job.
	Seed               *int64          `json:"seed"`
	TopK               *int            `json:"top_k"`
	MinP               *float64        `json:"min_p"`
	RepetitionPenalty  *float64        `json:"repetition_penalty"`
	PresencePenalty    float64         `json:"presence_penalty"`
	FrequencyPenalty   float64         `json:"frequency_penalty"`
	CacheSalt          string          `json:"cache_salt"`
	Priority           int             `json:"priority"`
	ChatTemplateKwargs json.RawMessage `json:"chat_template_kwargs"`
}

// format is a job's response format with its schema's fields beside its type.
type format struct {
	Type        string          `json:"type"`
	Name        string          `json:"name,omitempty"`
	Description string          `json:"description,omitempty"`
	Schema      json.RawMessage `json:"schema,omitempty"`
	Strict      bool            `json:"strict,omitempty"`
}

func refusals() []dialect.Refusal {
	const stateless = "nothing is stored, so send the whole conversation in input"
	return []dialect.Refusal{
		{Field: "previous_response_id", Advice: stateless},
		{Field: "conversation", Advice: stateless},
		{Field: "prompt", Advice: "nothing is stored, so send the prompt's text in instructions and input"},
		{Field: "background", Harmless: "false", Advice: "nothing is stored, so use stream, or the durable queue"},
		{Field: "moderation", Advice: "there is no moderation model"},
	}
}

// translate returns a body's job, and the response that awaits its answer.
func translate(body []byte) (client.Job, *response, error) {
	var f fields
	var given map[string]unread
	if err := new(dialect.Request).Decode(body, dialect.Others{Refused: refusals()}, &f); err != nil {
		return client.Job{}, nil, err
	}
	if err := f.check(); err != nil {
		return client.Job{}, nil, err
	}
	_ = json.Unmarshal(body, &given) // it was read before
	r := newResponse(&f)
	f.warn(&r.warnings, given)
	job := f.job()
	listed, err := r.tools.add("tools", f.Tools)
	if err != nil {
		return job, nil, err
	}
	if err := readInput(&job, &f, r); err != nil {
		return job, nil, err
	}
	if err := r.tools.offer(&job, f.ToolChoice); err != nil {
		return job, nil, err
	}
	if err := job.Validate(); err != nil {
		failure := dialect.FailureOf(err)
		return job, nil, client.ErrInvalidJob.Withf("%s", r.tools.rename(failure.Message))
	}
	return job, r, r.repeat(&f, listed)
}

// The specification's limits of metadata.
const maxMetadata, maxKeyCharacters, maxValueCharacters = 16, 64, 512

// check covers what a job has no field for.
func (f *fields) check() error {
	isLong := func(key string) bool {
		return utf8.RuneCountInString(key) > maxKeyCharacters || utf8.RuneCountInString(f.Metadata[key]) > maxValueCharacters
	}
	if len(f.Metadata) > maxMetadata || slices.ContainsFunc(slices.Collect(maps.Keys(f.Metadata)), isLong) {
		return client.ErrInvalidJob.Withf("metadata must have at most %d keys of %d characters, with values of %d",
			maxMetadata, maxKeyCharacters, maxValueCharacters)
	}
	if f.Text.Format.Type == client.FormatJSONSchema && wire.NullToNil(f.Text.Format.Schema) == nil {
		return client.ErrInvalidJob.Withf("text.format.schema is missing")
	}
	return cmp.Or(
		oneOf("truncation", f.Truncation, "auto", "disabled"),
		oneOf("text.verbosity", f.Text.Verbosity, "low", "medium", "high"),
		oneOf("text.format.type", f.Text.Format.Type, client.FormatText, client.FormatJSONObject, client.FormatJSONSchema),
		oneOf("reasoning.summary", f.summary(), "auto", "concise", "detailed"),
	)
}

func (f *fields) summary() string { return cmp.Or(f.Reasoning.Summary, f.Reasoning.GenerateSummary) }

// warn names the fields that are neither honoured nor refused. Agents send them unasked, so to refuse would stop them.
func (f *fields) warn(w *warnings, given map[string]unread) {
	if f.Truncation == "auto" {
		w.add("truncation is not applied: input that is longer than the context is refused")
	}
	if f.Text.Verbosity == "low" || f.Text.Verbosity == "high" {
		w.add("text.verbosity is not applied: ask for a length in instructions")
	}
	if f.Reasoning.Mode != "" && f.Reasoning.Mode != "standard" {
		w.add("reasoning.mode is not applied")
	}
	if f.Reasoning.Context != "" && f.Reasoning.Context != "auto" {
		w.add("reasoning.context is not applied: the chat template decides which earlier reasoning the model sees")
	}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[fields]()) {
		delete(given, field.Tag.Get("json"))
	}
	for _, refusal := range refusals() {
		delete(given, refusal.Field)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if dialect.Present(json.RawMessage(given[name])) != nil {
			w.add("%.64s is not applied: it is not supported on this route", name)
		}
	}
}

// job has all but the messages and the tools.
func (f *fields) job() client.Job {
	job := client.Job{
		MaxTokens: f.MaxOutputTokens, Temperature: f.Temperature, TopP: dialect.TopP(f.TopP), TopK: f.TopK, MinP: f.MinP,
		RepetitionPenalty: f.RepetitionPenalty, PresencePenalty: f.PresencePenalty, FrequencyPenalty: f.FrequencyPenalty,
		ParallelToolCalls: f.ParallelToolCalls, ReasoningEffort: f.Reasoning.Effort,
		ChatTemplateKwargs: dialect.Present(f.ChatTemplateKwargs), Priority: f.Priority, Stream: f.Stream,
		// prompt_cache_key is left out. Agents make one for each conversation, and each would compute their prompt anew.
		User: dialect.User(f.User, f.SafetyIdentifier), CacheSalt: f.CacheSalt,
	}
	if f.Seed != nil {
		job.Seed = new(*f.Seed & wire.MaxSeed)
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
