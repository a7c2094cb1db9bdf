//go:build integration

package main

import (
	"encoding/json"
	"errors"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func goClient(url string) openai.Client {
	return openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey("unused"), option.WithMaxRetries(0))
}

func asking(question string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: "any",
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)}}
}

// streamed gathers a stream with the client's own accumulator.
func streamed(t *testing.T, client openai.Client, params openai.ChatCompletionNewParams) openai.ChatCompletion {
	t.Helper()
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := client.Chat.Completions.NewStreaming(t.Context(), params)
	defer stream.Close()
	var gathered openai.ChatCompletionAccumulator
	for stream.Next() {
		if !gathered.AddChunk(stream.Current()) {
			t.Fatalf("the accumulator refused %s", stream.Current().RawJSON())
		}
	}
	check(t, stream.Err())
	return gathered.ChatCompletion
}

func runPythonClient(t *testing.T, part, url string) {
	t.Helper()
	python := exec.CommandContext(t.Context(), "openai-python", "testdata/openai_client.py", part, url)
	if output, err := python.CombinedOutput(); err != nil {
		t.Fatalf("%v (.ci/needs-openai.sh installs openai-python)\n%s", err, output)
	}
}

func TestOfficialPythonClient(t *testing.T) {
	url := serveModel(t, testmodel.GGUF(t, "moe", "q8_0"))
	runPythonClient(t, "tiny", url)
	if awaitIdle(t, url).Failed["cancelled"] == 0 {
		t.Error("hanging up cancelled no job")
	}
}

func TestOfficialGoClient(t *testing.T) {
	url := serveModel(t, testmodel.GGUF(t, "moe", "q8_0"))
	client, ctx := goClient(url), t.Context()
	models, err := client.Models.List(ctx)
	check(t, err)

	params := asking("Hi")
	params.Seed, params.N, params.MaxCompletionTokens, params.Logprobs = openai.Int(1), openai.Int(2), openai.Int(12),
		openai.Bool(true)
	whole, err := client.Chat.Completions.New(ctx, params)
	check(t, err)
	pieces := streamed(t, client, params)
	for i, choice := range whole.Choices {
		if other := pieces.Choices[i]; choice.Message.Content != other.Message.Content || choice.FinishReason != other.FinishReason ||
			len(choice.Logprobs.Content) == 0 || len(choice.Logprobs.Content) != len(other.Logprobs.Content) {
			t.Errorf("whole: %s\nstreamed: %+v", choice.RawJSON(), other)
		}
	}
	if len(whole.Choices) != 2 || whole.Model != models.Data[0].ID || whole.Usage.TotalTokens != pieces.Usage.TotalTokens {
		t.Errorf("got %s, and the streamed usage %+v", whole.RawJSON(), pieces.Usage)
	}

	params = asking("Yes or no?")
	params.ResponseFormat.OfJSONSchema = &openai.ResponseFormatJSONSchemaParam{JSONSchema: openai.ResponseFormatJSONSchemaJSONSchemaParam{
		Name: "verdict", Schema: json.RawMessage(`{"type":"object","properties":{"yes":{"type":"boolean"}},"required":["yes"]}`),
	}}
	var verdict struct{ Yes *bool }
	if text := streamed(t, client, params).Choices[0].Message.Content; json.Unmarshal([]byte(text), &verdict) != nil ||
		verdict.Yes == nil {
		t.Errorf("the schema gave %q", text)
	}

	_, err = client.Chat.Completions.New(ctx, asking(strings.Repeat("z ", 3000)))
	if refusal, ok := errors.AsType[*openai.Error](err); !ok || refusal.StatusCode != http.StatusBadRequest ||
		refusal.Code != "context_length_exceeded" {
		t.Errorf("a long prompt gave %v", err)
	}

	params = asking("Go on")
	params.N = openai.Int(32) // work that outlasts the client, on any machine
	stream := client.Chat.Completions.NewStreaming(ctx, params, option.WithJSONSet("ignore_eos", true))
	stream.Next()
	check(t, errors.Join(stream.Err(), stream.Close()))
	if awaitIdle(t, url).Failed["cancelled"] == 0 {
		t.Error("hanging up cancelled no job")
	}
}

func TestRealToolCallWithBothClients(t *testing.T) {
	url := serveModel(t, testmodel.Real(t, "granite", "q8_0"), "--threads", "2")
	runPythonClient(t, "tools", url)

	client, params := goClient(url), asking("What is the weather in Paris?")
	params.Temperature, params.MaxCompletionTokens = openai.Float(0), openai.Int(40)
	params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
		Name: "get_weather", Description: openai.String("Get the current weather in a city"),
		Parameters: openai.FunctionParameters{"type": "object", "properties": json.RawMessage(`{"city":{"type":"string"}}`),
			"required": []string{"city"}},
	}))
	choice := streamed(t, client, params).Choices[0]
	calls := choice.Message.ToolCalls
	if choice.FinishReason != "tool_calls" || len(calls) != 1 || calls[0].Function.Name != "get_weather" ||
		!strings.Contains(calls[0].Function.Arguments, "Paris") {
		t.Fatalf("got %+v", choice)
	}
	params.Messages = append(params.Messages, choice.Message.ToParam(), openai.ToolMessage(`{"celsius": 17}`, calls[0].ID))
	answer, err := client.Chat.Completions.New(t.Context(), params)
	check(t, err)
	if !strings.Contains(answer.Choices[0].Message.Content, "17") {
		t.Errorf("the tool's result gave %s", answer.RawJSON())
	}
}
