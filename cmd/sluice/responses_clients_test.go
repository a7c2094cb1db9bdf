//go:build integration && linux

package main

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/respjson"
	"github.com/openai/openai-go/v3/responses"

	"github.com/sluice/sluice/internal/test/testmodel"
)

// serveForecaster serves the model that the scripts in testdata expect. Its call suits a function and a custom tool.
func serveForecaster(t *testing.T) (url string) {
	return serveModel(t, testmodel.Scripted(t, testmodel.Script{
		Reasoning: "I will look it up.", Tool: "weather", Arguments: `{"input": "Zürich\n"}`,
		Result: "sunny", Answer: `{"sky": "sunny"}`,
	}), "--context", "4096")
}

func TestResponsesWithOfficialPythonClient(t *testing.T) {
	if inOwnNetwork(t) {
		finish(t, isolatedCommand(t, "openai-python", "testdata/responses_client.py", serveForecaster(t)), "").succeeded(t)
	}
}

// By default the SDK sends traces to OpenAI, which it cannot reach from here. It gives up after some seconds.
func TestOpenAIAgents(t *testing.T) {
	t.Parallel()
	if !inOwnNetwork(t) {
		return
	}
	python := isolatedCommand(t, "openai-python", "testdata/openai_agents.py")
	python.Env = append(python.Env, "OPENAI_BASE_URL="+serveForecaster(t)+"/v1", "OPENAI_API_KEY=unused")
	finish(t, python, "").succeeded(t)
}

func TestResponsesWithOfficialGoClient(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	client := goClient(serveForecaster(t))
	if got := askWeather(t, client, "input", "Zürich", "sunny"); got != `{"sky": "sunny"}` {
		t.Errorf("the tool's result gave %q", got)
	}
	_, err := client.Responses.New(t.Context(), responses.ResponseNewParams{PreviousResponseID: openai.String("resp_1")})
	if refusal, ok := errors.AsType[*openai.Error](err); !ok || refusal.Param != "previous_response_id" {
		t.Errorf("got %v", err)
	}
}

func TestRealToolCallThroughResponses(t *testing.T) {
	client := goClient(serveModel(t, testmodel.Real(t, "granite", "q8_0"), "--threads", "2"))
	if got := askWeather(t, client, "city", "Paris", `{"celsius": 17}`); !strings.Contains(got, "17") {
		t.Errorf("the tool's result gave %q", got)
	}
}

// askWeather streams a call that must name the city, and returns the answer to its result.
func askWeather(t *testing.T, client openai.Client, parameter, city, result string) string {
	t.Helper()
	tool := responses.ToolParamOfFunction("weather", map[string]any{
		"type": "object", "properties": map[string]any{parameter: map[string]any{"type": "string"}}, "required": []string{parameter},
	}, false)
	tool.OfFunction.Description = openai.String("Get the current weather in a city")
	params := responses.ResponseNewParams{
		Model: "any", Tools: []responses.ToolUnionParam{tool}, Temperature: openai.Float(0), MaxOutputTokens: openai.Int(40),
	}
	input := &params.Input.OfInputItemList
	*input = append(*input, responses.ResponseInputItemParamOfMessage("What is the weather in "+city+"?", "user"))

	stream := client.Responses.NewStreaming(t.Context(), params)
	defer stream.Close()
	var call responses.ResponseFunctionToolCall
	arguments := ""
	for stream.Next() {
		demandRequired(t, reflect.ValueOf(stream.Current().AsAny()))
		switch event := stream.Current(); event.Type {
		case "response.function_call_arguments.delta":
			arguments += event.Delta
		case "response.output_item.done":
			call = event.Item.AsFunctionCall()
		}
	}
	check(t, stream.Err())
	if call.Name != "weather" || call.Arguments != arguments || !strings.Contains(arguments, city) {
		t.Fatalf("got %s, and the deltas %q", call.RawJSON(), arguments)
	}

	output := responses.ResponseInputItemFunctionCallOutputParam{CallID: openai.String(call.CallID)}
	output.Output.OfString = openai.String(result)
	*input = append(*input, responses.ResponseInputItemUnionParam{OfFunctionCall: new(call.ToParam())},
		responses.ResponseInputItemUnionParam{OfFunctionCallOutput: &output})
	answer, err := client.Responses.New(t.Context(), params)
	check(t, err)
	demandRequired(t, reflect.ValueOf(*answer))
	if answer.Usage.InputTokensDetails.CachedTokens == 0 {
		t.Errorf("the second turn missed the prefix cache: %s", answer.Usage.RawJSON())
	}
	return answer.OutputText()
}

// demandRequired fails if a value of the Go client lacks a field that the specification requires. Python's client
// cannot tell, if the field may be null.
func demandRequired(t *testing.T, value reflect.Value) {
	t.Helper()
	if value.Kind() == reflect.Slice {
		for _, element := range value.Seq2() {
			demandRequired(t, element)
		}
	}
	if value.Kind() != reflect.Struct || !value.FieldByName("JSON").IsValid() {
		return
	}
	if variant := value.MethodByName("AsAny"); variant.IsValid() {
		demandRequired(t, variant.Call(nil)[0].Elem())
		return
	}
	for field, content := range value.Fields() {
		record := value.FieldByName("JSON").FieldByName(field.Name)
		if !record.IsValid() {
			continue
		}
		if found := record.Interface().(respjson.Field); found.Valid() {
			demandRequired(t, content)
		} else if found.Raw() != respjson.Null && (found.Raw() != respjson.Omitted || strings.Contains(field.Tag.Get("api"), "required")) {
			t.Errorf("%s.%s is missing or invalid: %q", value.Type(), field.Name, found.Raw())
		}
	}
}
