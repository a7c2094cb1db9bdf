package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/cmd/sluice/internal/bench"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
)

// serveModel returns the HTTP address of a server that is ready.
func serveModel(t *testing.T, model string, flags ...string) string {
	t.Helper()
	server := background(t, command(t, append([]string{"serve", "--model", model}, flags...)...))
	server.awaitServing()
	return server.url("http")
}

// awaitIdle demands that the server comes to hold no job and no KV.
func awaitIdle(t *testing.T, url string) (s metrics.Summary) {
	t.Helper()
	eventually(t, "no job and no KV is left", func() bool {
		_, body := get(t, url+"/v1/stats", "")
		s = metrics.Summary{}
		check(t, json.Unmarshal([]byte(body), &s))
		return s.Running+s.Waiting == 0 && !slices.ContainsFunc(s.Workers, func(w metrics.Worker) bool {
			return w.Running > 0 || w.Engine != nil && (w.Engine.Sequences > 0 || w.Engine.KVBytes > 0)
		})
	})
	return s
}

// streamChat returns the text of a streamed answer, and its events. With hangUpAfter it leaves after so many.
func streamChat(ctx context.Context, url, body string, hangUpAfter int) (text string, events int, err error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/chat/completions", strings.NewReader(body))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", 0, err
	}
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		var chunk struct {
			Choices []struct {
				Delta        struct{ Content string }
				Logprobs     any
				FinishReason string `json:"finish_reason"`
			}
		}
		switch data, isData := strings.CutPrefix(lines.Text(), "data: "); {
		case !isData:
		case data == "[DONE]":
			return text, events, nil
		case json.Unmarshal([]byte(data), &chunk) != nil || len(chunk.Choices) != 1:
			return text, events, fmt.Errorf("the event %s", data)
		case chunk.Choices[0].Delta.Content == "" && chunk.Choices[0].Logprobs == nil && chunk.Choices[0].FinishReason == "": // a keep-alive
		default:
			text, events = text+chunk.Choices[0].Delta.Content, events+1
			if events == hangUpAfter {
				return text, events, nil
			}
		}
	}
	return text, events, fmt.Errorf("the stream broke off, with status %d", response.StatusCode)
}

func TestTwoHundredStreamsOfWhichAThirdHangUp(t *testing.T) {
	t.Parallel()
	const clients, tokens = 200, 24
	url := serveModel(t, testmodel.GGUF(t, "moe", "q8_0"))
	body := func(client, tokens int) string {
		return fmt.Sprintf(`{"messages":[{"role":"user","content":"I am `+
			`%d"}],"seed":%[1]d,"max_tokens":%d,"ignore_eos":true,"logprobs":true,"stream":true}`, client, tokens)
	}
	texts := make([]string, clients)
	var running sync.WaitGroup
	for client := range clients {
		running.Go(func() {
			length, hangUpAfter, wantEvents := tokens, 0, tokens+1 // one for each token, and the finish_reason
			if client%3 == 0 {
				length, hangUpAfter, wantEvents = 2000, 1+client%5, 1+client%5
			}
			text, events, err := streamChat(t.Context(), url, body(client, length), hangUpAfter)
			texts[client] = text
			if err != nil || events != wantEvents {
				t.Errorf("client %d got %d events, and %v", client, events, err)
			}
		})
	}
	running.Wait()
	if s := awaitIdle(t, url); s.Failed["cancelled"] == 0 || s.Requests+s.Failed["cancelled"] != clients {
		t.Errorf("%d jobs succeeded, and these failed: %v", s.Requests, s.Failed)
	}
	for client := range clients {
		if client%3 == 0 {
			continue
		}
		if alone, _, err := streamChat(t.Context(), url, body(client, tokens), 0); err != nil || alone != texts[client] ||
			alone == texts[client-1] {
			t.Fatalf("client %d got %q, and alone %q (%v)", client, texts[client], alone, err)
		}
	}
}

func TestHangingUpFreesAJobThatWaits(t *testing.T) {
	t.Parallel()
	url := background(t, command(t, "orchestrator", "--no-worker-timeout", "1h")).url("http")
	ctx, hangUp := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for _, stream := range []bool{false, true} {
		running.Go(func() {
			_, _, _ = streamChat(ctx, url, fmt.Sprintf(`{"messages":[{"role":"user"}],"stream":%v}`, stream), 0)
		})
	}
	eventually(t, "both jobs wait", func() bool {
		_, body := get(t, url+"/v1/stats", "")
		return strings.Contains(body, `"waiting":2,`)
	})
	hangUp()
	running.Wait()
	if failed := awaitIdle(t, url).Failed; failed["cancelled"] != 2 {
		t.Errorf("these failed: %v", failed)
	}
}

func TestBenchMeasuresOverHTTP(t *testing.T) {
	t.Parallel()
	url := serveModel(t, testmodel.GGUF(t, "moe", "q8_0"))
	prompts := filepath.Join(t.TempDir(), "prompts.jsonl")
	check(t, os.WriteFile(prompts, []byte(`{"messages":[{"role":"user","content":"Hi"}]}`+"\n"+`{"prompt":"Ho","raw":true}`), 0o600))
	for _, more := range [][]string{{"--prompt-tokens", "20"}, {"--prompts", prompts, "--greedy"}} {
		got := sluice(t, append([]string{"bench", "--url", url, "-n", "12", "-r", "2", "--json"}, more...)...)
		var row bench.Row
		if json.Unmarshal([]byte(got.stdout), &row) != nil || row.Tokens != 12 || row.CachedTokens == nil || row.FirstTokenP50 == nil {
			t.Errorf("%v: %+v", more, got)
		}
	}
}

func TestHealthSaysWhyLoadingFailed(t *testing.T) {
	t.Parallel()
	server := background(t, command(t, "serve", "--model", "./absent.gguf", "--failure-linger", "1h"))
	eventually(t, "/health names the file", func() bool {
		status, body := get(t, server.url("http")+"/health", "")
		return status == http.StatusServiceUnavailable && strings.Contains(body, "absent.gguf")
	})
}
