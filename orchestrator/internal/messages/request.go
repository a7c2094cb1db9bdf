package messages

import (
	"cmp"
	"encoding/json"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// fields is the body of either route.
type fields struct {
	Model         string          `json:"model"`
	System        dialect.Span    `json:"system"`
	Messages      []message       `json:"messages"`
	MaxTokens     *int            `json:"max_tokens"`
	Stream        bool            `json:"stream"`
	StopSequences []string        `json:"stop_sequences"`
	Temperature   *float64        `json:"temperature"`
	TopP          *float64        `json:"top_p"`
	TopK          *int            `json:"top_k"`
	Tools         []tool          `json:"tools"`
	ToolChoice    *toolChoice     `json:"tool_choice"`
	Thinking      thinking        `json:"thinking"`
	OutputConfig  outputConfig    `json:"output_config"`
	OutputFormat  *format         `json:"output_format"` // the beta's name for output_config.format
	Seed          *int64          `json:"seed"`
	CacheSalt     string          `json:"cache_salt"`
	Kwargs        json.RawMessage `json:"chat_template_kwargs"`
	Metadata      struct {
		UserID string `json:"user_id"`
	} `json:"metadata"`
	ContextManagement struct {
		Edits []struct {
			Type string `json:"type"`
			Keep any    `json:"keep"`
		} `json:"edits"`
	} `json:"context_management"`
}

type outputConfig struct {
	Effort     string    `json:"effort"`
	Format     *format   `json:"format"`
	TaskBudget *struct{} `json:"task_budget"`
}

type format struct {
	Type   string          `json:"type"`
	Schema json.RawMessage `json:"schema"`
}

func otherFields() dialect.Others {
	blockFields := dialect.FieldsOf[block]("cache_control citations caller parsed_output")
	return dialect.Others{
		Refused: []dialect.Refusal{
			{Field: "container", Advice: "Sluice runs no code, so give the model a tool of your own"},
			{Field: "mcp_servers", Advice: "Sluice calls no other server, so pass its tools in tools"},
			{Field: "compaction", Advice: "ask for a summary in a message"},
			{Field: "thread", Advice: "Sluice keeps no conversation, so send all of it each time"},
		},
		Idle: "cache_control service_tier speed inference_geo diagnostics betas fallbacks anthropic_version",
		Within: dialect.Objects{
			"messages[]":           dialect.FieldsOf[message]("id type"),
			"messages[].content[]": blockFields,
			"system[]":             blockFields,
			"thinking":             dialect.FieldsOf[thinking](""),
			"tool_choice":          dialect.FieldsOf[toolChoice](""),
			"output_config":        dialect.FieldsOf[outputConfig](""),
		},
	}
}

func parseCreate(body []byte, pipeline dialect.Pipeline) (*dialect.Request, error) {
	f, request, err := parse(body)
	if err != nil {
		return nil, err
	}
	if f.MaxTokens == nil {
		return nil, client.ErrInvalidJob.Withf("max_tokens is missing: give the most tokens that the answer may have")
	}
	job := &request.Prompts[0]
	job.MaxTokens, job.Stream = f.MaxTokens, f.Stream
	if *f.MaxTokens == 0 { // this asks only to cache the prompt, and a job makes at least one token
		job.MaxTokens = new(1)
	}
	reply := &reply{
		pipeline: pipeline, id: request.ID, model: dialect.ModelName(f.Model), maxTokens: *f.MaxTokens,
		hasThinking: f.Thinking.Type != "" && f.Thinking.Type != "disabled", sealsThinking: f.Thinking.Display == "omitted",
		budgetTokens: f.Thinking.BudgetTokens,
	}
	request.Reply = reply.whole
	if f.Stream {
		request.Events = newEvents(reply)
	}
	return request, nil
}

func parseCount(body []byte) (*dialect.Request, error) {
	_, request, err := parse(body)
	if err != nil {
		return nil, err
	}
	request.Prompts[0].Tokenize = true
	request.Reply = func(answers []intake.Answer) object {
		return dialect.WithWarnings(object{"input_tokens": answers[0].Usage.PromptTokens}, answers[0].Warnings)
	}
	return request, nil
}

// parse reads all that decides the prompt and the sampling.
func parse(body []byte) (*fields, *dialect.Request, error) {
	var f fields
	request := &dialect.Request{Request: intake.Request{ID: "msg_" + wire.NewID(), Choices: 1}}
	if err := request.Decode(body, otherFields(), &f); err != nil {
		return nil, nil, err
	}
	job := client.Job{
		Temperature: f.Temperature, TopP: dialect.TopP(f.TopP), TopK: f.TopK, Seed: dialect.Seed(f.Seed), Stop: f.StopSequences,
		Model: f.Model, User: f.Metadata.UserID, CacheSalt: f.CacheSalt, ChatTemplateKwargs: dialect.Present(f.Kwargs),
	}
	for _, set := range []func(*client.Job, *dialect.Request) error{f.setMessages, f.setTools, f.setEffort, f.setFormat} {
		if err := set(&job, request); err != nil {
			return nil, nil, err
		}
	}
	for i, edit := range f.ContextManagement.Edits {
		if edit.Keep != "all" {
			request.Warn("context_management.edits[%d] was not applied: the whole conversation is in the prompt", i)
		}
	}
	if f.OutputConfig.TaskBudget != nil {
		request.Warn("output_config.task_budget was not applied: only max_tokens bounds the answer")
	}
	request.Prompts = []client.Job{job}
	return &f, request, nil
}

// setFormat is strict, because the API guarantees that the answer follows the schema.
func (f *fields) setFormat(job *client.Job, _ *dialect.Request) error {
	format := cmp.Or(f.OutputConfig.Format, f.OutputFormat)
	if format == nil {
		return nil
	}
	if format.Type != client.FormatJSONSchema || wire.NullToNil(format.Schema) == nil {
		return client.ErrInvalidJob.Withf(`output_config.format must be {"type": "json_schema", "schema": …}`)
	}
	job.ResponseFormat = &client.ResponseFormat{Type: format.Type, JSONSchema: &client.JSONSchema{Schema: format.Schema, Strict: true}}
	return nil
}

// setEffort takes the effort of the last system message that has one, or else the request's.
func (f *fields) setEffort(job *client.Job, request *dialect.Request) (err error) {
	effort := f.OutputConfig.Effort
	for _, m := range f.Messages {
		effort = cmp.Or(m.OutputConfig.Effort, effort)
	}
	job.ReasoningEffort, err = f.Thinking.effort(effort)
	if effort != "" && effort != job.ReasoningEffort {
		request.Warn("output_config.effort was not applied, because thinking is off")
	}
	return err
}
