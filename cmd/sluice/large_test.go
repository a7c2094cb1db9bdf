//go:build integration && linux

package main

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire"
)

// heavyChat is a short chat in a body of that size. Its bulk is earlier reasoning, which the template leaves out of the prompt.
func heavyChat(sizeBytes int) string {
	const form = `{"max_tokens":8,"temperature":0,"messages":[{"role":"user","content":"Hi"},` +
		`{"role":"assistant","content":"Hello","reasoning_content":"%s"},{"role":"user","content":"Why?"}]}`
	bulkBytes := sizeBytes - len(form) + len("%s")
	return fmt.Sprintf(form, strings.Repeat(`hm, so\n`, bulkBytes/8)+strings.Repeat(" ", bulkBytes%8))
}

func TestTheLargestJobGetsItsAnswer(t *testing.T) {
	t.Parallel()
	model := testmodel.GGUF(t, "moe", "q8_0")
	want := sluice(t, "run", "--model", model, "--jobs", writeFile(t, "small.jsonl", heavyChat(200))).results(t, 0)[0]
	server := background(t, command(t, "serve", "--model", model, "--memory", "6G"))
	server.awaitServing()
	post := func(body string) string {
		return outcomeOf(http.Post(server.url("http")+"/v1/chat/completions", "application/json", strings.NewReader(body)))
	}
	if outcome := post(heavyChat(wire.MaxJobBytes)); outcome != answered {
		t.Errorf("over HTTP: %s", outcome)
	}
	if outcome := post(heavyChat(wire.MaxJobBytes + 1)); outcome == answered || outcome == overloaded {
		t.Errorf("one byte more: %s", outcome)
	}
	jobs := writeFile(t, "large.jsonl", heavyChat(wire.MaxJobBytes-100)) // with room for an id
	sameAnswer(t, sluice(t, "submit", "--queue", "--jobs", jobs, "--nats", server.url("nats")).results(t, 0)[0], want)
}

func TestOnlyPrefillIsSentAChat(t *testing.T) {
	t.Parallel()
	f := startFleet(t, "", orchestratorRole, "prefill", "decode", "postprocess")
	conn := connect(t, f.natsURL)
	var sentBytes atomic.Int64
	_, err := conn.Subscribe("sluice.internal.inbox.*", func(m *nats.Msg) { sentBytes.Add(int64(len(m.Data))) })
	check(t, err)
	check(t, conn.Flush())
	var want client.Result
	for _, sizeBytes := range []int{200, 600 << 10, 1500 << 10} {
		sentBytes.Store(0)
		got := sluice(t, "submit", "--jobs", writeFile(t, "job.jsonl", heavyChat(sizeBytes)), "--nats", f.natsURL).results(t, 0)[0]
		if want.Tokens == nil {
			want = got
		}
		sameAnswer(t, got, want)
		t.Logf("a chat of %d bytes: %d bytes in frames", sizeBytes, sentBytes.Load())
		if extra := sentBytes.Load() - int64(sizeBytes); extra > 100<<10 {
			t.Errorf("a chat of %d bytes took %d more in frames", sizeBytes, extra)
		}
	}
}
