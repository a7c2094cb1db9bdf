//go:build !race

package orchestrator_test

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/test/heap"
	"github.com/sluice/sluice/internal/wire/footprint"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
	"github.com/sluice/sluice/orchestrator/internal/messages"
	"github.com/sluice/sluice/orchestrator/internal/openai"
	"github.com/sluice/sluice/orchestrator/internal/responses"
)

// costlyBodies are, by route, the shapes that take most for their size. What stands between « and » is repeated.
func costlyBodies() map[string][]string {
	const hi = `"messages":[{"role":"user","content":"Hi"}]`
	ofJobs := []string{
		`{"messages":[{"role":"user","content":"«\"»"}]}`,
		`{"messages":[{"role":"user","content":"«` + "\u2028" + `»"}]}`,
		`{"messages":[«{"role":"user"},»{"role":"user"}]}`,
		`{"messages":[«1,»1]}`,
		`{"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":"«a»"}}]}]}`,
		`{` + hi + `,"tools":[{"function":{"name":"f","strict":true,"parameters":{"title":"«a»"}}}]}`,
		`{` + hi + `,"tools":[«1,»1]}`,
		`{` + hi + `,"chat_template_kwargs":{"a":"«a»"}}`,
		`{` + hi + `,"response_format":{"type":"json_schema","json_schema":{"schema":{"title":"«a»"}}}}`,
		`{` + hi + `,"response_format":{"type":"choice","choices":[«"a",»"a"]}}`,
		`{` + hi + `,"stop":[«"a",»"a"]}`,
	}
	return map[string][]string{
		"queue": {`{"prompt":"«a»"}`, `{"prompt":"«\n»"}`, `{"prompt":[«1,»1]}`, ofJobs[0], ofJobs[5]},
		"jobs":  append([]string{`{"prompt":[«1,»1]}`, `{"prompt":"«\n»"}`}, ofJobs...),
		"chat": append([]string{
			`{` + hi + `,"model":"«a»"}`,
			`{` + hi + `,"guided_json":"«a»"}`,
			`{` + hi + `,"json_schema":{"schema":{"title":"«a»"}}}`,
			`{"messages":[{"role":"user","content":[{"type":"text","text":"«\"»"},{"type":"text","text":"a"}]}]}`,
		}, ofJobs...),
		"completions": {
			`{"prompt":[[«1,»1]]}`, `{"prompt":[«null,»"a"]}`, `{"prompt":[«"a",»"a"]}`,
			`{"prompt":["«\"»"],"echo":true}`,
		},
		"messages": {
			`{"max_tokens":1,` + hi + `,"model":"«a»"}`,
			`{"max_tokens":1,` + hi + `,"thinking":{"display":"«a»"}}`,
			`{"max_tokens":1,"messages":[«1,»1]}`,
			`{"max_tokens":1,` + hi + `,"tools":[«1,»1]}`,
			`{"max_tokens":1,"messages":[{"role":"user","content":[{"type":"text","text":"«\"»"},{"type":"text","text":"a"}]}]}`,
			`{"max_tokens":1,"messages":[{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","is_error":true,` +
				`"content":[{"type":"document","title":"a","source":{"type":"text","data":"«a»"}},{"type":"text","text":"a"}]}]}]}`,
			`{"max_tokens":1,"messages":[{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"f","input":{"a":"«a»"}}]}]}`,
			`{"max_tokens":1,"messages":[{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"f","input":{"a":"«\"»"}}]}]}`,
			`{"max_tokens":1,"messages":[{"role":"assistant","content":[{"type":"thinking","signature":"sluice:«YWFh»"}]}]}`,
			`{"max_tokens":1,"messages":[{"role":"assistant","content":[{"type":"thinking","signature":"sluice:«AAAA»"}]}]}`,
			`{"max_tokens":1,` + hi + `,"tools":[{"name":"f","input_schema":{"title":"«a»"}}]}`,
			`{"max_tokens":1,` + hi + `,"tools":[{"name":"f","input_schema":{},"input_examples":["«\"»"]}]}`,
			`{"max_tokens":1,` + hi + `,"output_config":{"format":{"type":"json_schema","schema":{"title":"«a»"}}}}`,
		},
		"responses": {
			`{"input":"«\"»"}`,
			`{"input":"Hi","model":"«a»"}`,
			`{"input":"Hi","prompt_cache_key":"«a»"}`,
			`{"input":"Hi","instructions":"«a»"}`,
			`{"input":"Hi","instructions":"«\"»"}`,
			`{"input":"Hi","instructions":"«` + "\u2028" + `»"}`,
			`{"input":[«{"role":"user"},»{"role":"user"}]}`,
			`{"input":[{"type":"function_call","name":"f","arguments":"«a»"}]}`,
			`{"input":[{"type":"custom_tool_call","name":"f","input":"«\"»"}]}`,
			`{"input":"Hi","tools":[{"type":"function","name":"f","parameters":{"title":"«a»"}}]}`,
			`{"input":"Hi","tools":[{"type":"function","name":"f","description":"«a»"}]}`,
			`{"input":"Hi","tools":[{"type":"custom","name":"f","format":{"type":"grammar","syntax":"lark","definition":"«a»"}}]}`,
			`{"input":"Hi","tools":[«{"type":"function","name":"f"},»{"type":"custom","name":"g"}]}`,
			`{"input":"Hi","tools":[` + alternatingNamespaces + `]}`,
			`{"input":"Hi","text":{"format":{"type":"json_schema","schema":{"title":"«a»"}}}}`,
		},
	}
}

// alternatingNamespaces defines a namespace's tools again, which keeps their places between other tools.
const alternatingNamespaces = `{"type":"namespace","name":"n","tools":[{"type":"function","name":"a"}]},{"type":"function","name":"x"},` +
	`{"type":"namespace","name":"n","tools":[{"type":"function","name":"b"}]},{"type":"function","name":"y"},` +
	`{"type":"namespace","name":"n","description":"«a»","tools":[` +
	`{"type":"function","name":"a"},{"type":"function","name":"b"},{"type":"function","name":"c"}]}`

func expand(shape string, sizeBytes int) []byte {
	start, rest, _ := strings.Cut(shape, "«")
	unit, end, _ := strings.Cut(rest, "»")
	return bytes.Join([][]byte{[]byte(start), bytes.Repeat([]byte(unit), sizeBytes/len(unit)), []byte(end)}, nil)
}

// The orchestrator has no workers, so a job that is admitted waits, and holds what it would while it ran.
func TestARequestTakesNoMoreThanItClaims(t *testing.T) {
	if !heap.InExactProcess(t) {
		return
	}
	const slackBytes = 256 << 10 // for stacks, and for what the NATS server does meanwhile
	o := newRig(t).orchestrator(orchestrator.Config{MemoryBytes: 64 << 30})
	runner := dialect.Runner{Pipeline: o, WriteTimeout: testTimeout, KeepAlive: testTimeout}
	handlers := map[string]func(http.ResponseWriter, *http.Request, []byte){
		"chat": runner.Handler(openai.Chat()), "completions": runner.Handler(openai.Completions()),
		"messages": runner.Handler(messages.Create(o)), "responses": runner.Handler(responses.Create()),
		"queue": func(_ http.ResponseWriter, _ *http.Request, body []byte) { // as it takes a job that came in pieces
			job, _ := parse.Job(body)
			job.Hash()
		},
		"jobs": func(_ http.ResponseWriter, r *http.Request, body []byte) {
			if job, err := parse.Job(body); err == nil {
				o.Run(r.Context(), job, nil)
			}
		},
	}
	for route, shapes := range costlyBodies() {
		for _, shape := range shapes {
			sizeBytes := 1 << 20
			if strings.Contains(shape, ",»") && !strings.Contains(shape, `"prompt"`) { // each value may take a hundred times its size
				sizeBytes /= 16
			}
			claim, answered := o.Allowance().Claim(), make(chan struct{})
			ctx, cancel := context.WithCancel(intake.WithCaller(t.Context(), intake.Caller{Claim: claim}))
			request := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", nil)
			parseBytes, base := footprint.ToParse(expand(shape, sizeBytes)), heap.SettledBytes()
			claim.Adjust(parseBytes)
			peakBytes, _ := heap.Measure(func() {
				go func() {
					defer close(answered)
					handlers[route](httptest.NewRecorder(), request, expand(shape, sizeBytes))
				}()
				for o.WaitingJobs() == 0 {
					select {
					case <-answered:
						return
					case <-time.After(time.Millisecond):
					}
				}
			})
			heldBytes, claimedBytes := heap.SettledBytes()-base, claim.Bytes()
			// The job counts as waiting a moment before its handler has let go of what it parsed.
			for tries := 0; heldBytes > claimedBytes+slackBytes && tries < 20; tries++ {
				time.Sleep(10 * time.Millisecond)
				heldBytes, claimedBytes = heap.SettledBytes()-base, claim.Bytes()
			}
			mostBytes := parseBytes
			if o.WaitingJobs() > 0 {
				mostBytes = max(parseBytes, parseBytes/2+claimedBytes) // as admit has it
			}
			if peakBytes > mostBytes+slackBytes || heldBytes > claimedBytes+slackBytes {
				t.Errorf("%s %s took %d of %d bytes, and then held %d of %d", route, shape, peakBytes, mostBytes, heldBytes, claimedBytes)
			}
			cancel()
			<-answered
			claim.Release()
		}
	}
}
