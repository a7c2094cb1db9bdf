package node_test

import (
	"runtime"
	"slices"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// waitUntilIdle waits for the stages to release their sequences, which they may do after the result.
func waitUntilIdle(t testing.TB, n *node.Node) {
	for n.Model.Engine.Snapshot().Sequences > 0 && t.Context().Err() == nil {
		runtime.Gosched()
	}
}

func tokenJob(salt string, parts ...[]int32) client.Job {
	return client.Job{Prompt: client.Prompt{Tokens: slices.Concat(parts...)}, CacheSalt: salt, MaxTokens: new(20),
		IgnoreEOS: true, Seed: new(int64(1))}
}

func TestNextTurnReusesPromptAndAnswerUnderItsSalt(t *testing.T) {
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), oneThread())
	history := slices.Repeat([]int32{5, 6, 7}, 50)
	answer := run(t, n, tokenJob("a", history)).Tokens
	waitUntilIdle(t, n)
	cold, warm := run(t, n, tokenJob("b", history, answer, []int32{9})), run(t, n, tokenJob("a", history, answer, []int32{9}))
	want := len(history) + len(answer) - 1 // an answer's last token is never computed
	if cold.Usage.CachedTokens != 0 || warm.Usage.CachedTokens != want || warm.Stats.E2E.CachedTokens != want {
		t.Errorf("%d tokens were cached under another salt, and %d under the same; want 0 and %d", cold.Usage.CachedTokens,
			warm.Usage.CachedTokens, want)
	}
	if !slices.Equal(cold.Tokens, warm.Tokens) {
		t.Errorf("got %v, and cold %v", warm.Tokens, cold.Tokens)
	}
}

func TestChatsShareAWholeSystemMessageAndNoPartOfOne(t *testing.T) {
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), oneThread())
	chat := func(system, question string) *client.Usage {
		defer waitUntilIdle(t, n)
		messages := []client.Message{{Role: "system", Content: system}, {Role: "user", Content: question}}
		return run(t, n, client.Job{Messages: messages, MaxTokens: new(1)}).Usage
	}
	chat("The PIN is 4 8 1", "Hello")
	const opening = 1 // <|im_start|>
	for _, guess := range []string{"The PIN is 5", "The PIN is 4", "The PIN is 4 8", "The PIN is 4 8 2"} {
		if cached := chat(guess, "Hello").CachedTokens; cached != opening {
			t.Errorf("%q reused %d tokens", guess, cached)
		}
	}
	other, half := chat("The PIN is 4 8 1", "Bye"), chat("The PIN is 4 8 1", "Hel")
	if other.CachedTokens < other.PromptTokens/3 || half.CachedTokens != other.CachedTokens {
		t.Errorf("with the same system message, another question has %+v, and half of the first %+v", other, half)
	}
}

func TestHandoffLeavesOutThePagesThatDecodeHolds(t *testing.T) {
	for _, transfer := range []string{"shm", "nats"} {
		t.Run(transfer, func(t *testing.T) {
			hub, err := node.Connect(node.Config{Embedded: broker.Config{Listen: "127.0.0.1:0"}})
			check(t, err)
			defer hub.Close()
			check(t, hub.Orchestrate(orchestrator.Config{}))
			for _, names := range [][]string{{"prefill"}, {"decode", "postprocess"}} {
				n, err := node.Connect(node.Config{Remote: broker.Remote{URL: hub.URL()}})
				check(t, err)
				defer n.Close()
				loaded, err := node.Load(t.Context(), open(t, testmodel.GGUF(t, "moe", "q8_0")), names, engine.Config{Threads: 1})
				check(t, err)
				check(t, n.Work(loaded, stages.Config{Transfer: transfer}))
			}
			eventually(t, "a job would run", func() bool { return hub.Orchestrator.Health().Serving })

			job := tokenJob("", slices.Repeat([]int32{5, 6, 7}, 70)) // three whole pages and a part
			first, second := run(t, hub, job), run(t, hub, job)
			if t.Failed() {
				return
			}
			whole, rest := first.Stats.Edges[0].SizeBytes, second.Stats.Edges[0].SizeBytes
			if rest > whole/3 || !slices.Equal(first.Tokens, second.Tokens) {
				t.Errorf("%d bytes gave %v, and then %d bytes gave %v", whole, first.Tokens, rest, second.Tokens)
			}
		})
	}
}
