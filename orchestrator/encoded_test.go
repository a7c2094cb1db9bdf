package orchestrator

import (
	"encoding/json"
	"io"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// drawJob may fill every string of a message, so that a new field is covered too.
func drawJob(t *rapid.T) client.Job {
	text := rapid.Custom(func(t *rapid.T) string {
		unit := rapid.StringOfN(rapid.RuneFrom([]rune("a é\"\\\n\b\x00\x7f<\u2028日😀")), 1, 4, -1).Draw(t, "unit")
		return strings.Repeat(unit, rapid.SampledFrom([]int{1, 1, 1, 1, 1, 1, 9, 20_000}).Draw(t, "times"))
	})
	indented := func(value any) json.RawMessage { return must(json.MarshalIndent(value, "", " ")) }
	job := client.Job{Date: "2025-01-31", User: "me"}
	switch rapid.IntRange(0, 2).Draw(t, "input") {
	case 0:
		job.Prompt.Text = text.Draw(t, "prompt")
	case 1:
		job.Prompt.Tokens, job.Raw = rapid.SliceOfN(rapid.Int32Min(0), 1, 9).Draw(t, "tokens"), true
	default:
		job.Messages = make([]client.Message, rapid.IntRange(1, 2).Draw(t, "messages"))
	}
	for i := range job.Messages {
		for _, field := range reflect.ValueOf(&job.Messages[i]).Elem().Fields() {
			if field.Kind() == reflect.String && rapid.Bool().Draw(t, "is set") {
				field.SetString(text.Draw(t, "field"))
			}
		}
		if rapid.Bool().Draw(t, "has calls") {
			job.Messages[i].ToolCalls = indented([]string{text.Draw(t, "calls")})
		}
	}
	if rapid.Bool().Draw(t, "tools") {
		job.Tools = indented([]any{map[string]any{"function": map[string]string{"name": text.Draw(t, "name")}}})
		job.ChatTemplateKwargs = indented(map[string]string{"a": text.Draw(t, "kwargs")})
		job.ResponseFormat = &client.ResponseFormat{Type: client.FormatRegex, Regex: text.Draw(t, "regex")}
	}
	return job
}

func TestEveryStageGetsTheJobAsItWasSent(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		sent := drawJob(t)
		claimedBytes, heldBytes := 0, 0
		encoded := must(encodeJob(sent, func(bytes int64) error { claimedBytes += int(bytes); return nil }))
		for _, f := range encoded.fields {
			heldBytes += cap(f.object)
		}
		if heldBytes > claimedBytes {
			t.Fatalf("the job holds %d bytes, and claimed %d", heldBytes, claimedBytes)
		}

		d := planDelivery(encoded, []*replica{{StageState: protocol.StageState{Fetches: true}}})
		line := d.task(&job{encoded: encoded, request: new(request)}, nil, nil)
		if len(line) > payloadBytes || strings.Contains(string(line), "\n") {
			t.Fatalf("the task of %d bytes is no frame's line", len(line))
		}
		var task protocol.Task
		must(0, json.Unmarshal(line, &task))
		if d.fetchBytes(0) > 0 {
			fetched := must(io.ReadAll(d.fetch(0)))
			if len(fetched) != d.fetchBytes(0) {
				t.Fatalf("%d bytes were offered, and %d sent", d.fetchBytes(0), len(fetched))
			}
			must(0, json.Unmarshal(fetched, &task.Job))
		}
		task.Job.Seed = nil
		if task.Job.Hash() != sent.Hash() {
			t.Fatalf("the job arrived as %.300v", task.Job)
		}
	})
}
