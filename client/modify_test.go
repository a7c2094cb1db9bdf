package client_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func zeroValues(kv client.KV) client.KV {
	clear(kv.Values)
	return kv
}

func TestAnEditThatChangesNothingGivesTheSameTokens(t *testing.T) {
	r, _ := start(t)
	checkIdleEdits(t, r, 3)
}

// The prompt is longer than a ring buffer, in which the plain job keeps its window.
func TestAStreamKeepsThePositionsBeforeASlidingWindow(t *testing.T) {
	for name, workers := range map[string][][]string{
		"one worker": {{"prefill", "decode", "postprocess"}}, "hand-off": {{"prefill"}, {"decode", "postprocess"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.path, _, _ = testmodel.Family(t, "gpt_oss")
			for _, names := range workers {
				r.work(engine.Config{}, names...)
			}
			checkIdleEdits(t, r, 2)
		})
	}
}

func checkIdleEdits(t *testing.T, r *rig, layers int) {
	tokens := prompt(300, 0)
	want, batch := r.plain(tokens, 25), r.prefilled(tokens, "modified", "kept")
	before := r.read(batch, "modified")
	if !slices.Equal(before.Tokens, tokens) || len(before.Keys) != layers*len(tokens)*before.Heads*before.Dim ||
		slices.Max(before.Values) <= 0 {
		t.Fatalf("the KV has %d tokens and %d numbers", len(before.Tokens), len(before.Keys))
	}
	check(t, r.modify(batch, "modified", func(kv client.KV) client.KV { return kv }))
	must(batch.Keep(t.Context(), client.Only("kept"), func(_ string, positions int) []int { return between(0, positions) }))
	for _, id := range []string{"modified", "kept"} {
		if !sameKV(r.read(batch, id), before) {
			t.Errorf("%s: the KV has changed", id)
		}
		if got := r.decode(batch, id, 24); !sameOutput(got, want) {
			t.Errorf("%s: got %v, want %v", id, got.Tokens, want.Tokens)
		}
	}
}

func TestZeroedValuesChangeOnlyTheirStream(t *testing.T) {
	r, _ := start(t)
	tokens := prompt(150, 0)
	want, batch := r.plain(tokens, 25), r.prefilled(tokens, "zeroed", "twin")
	check(t, r.modify(batch, "zeroed", zeroValues))
	must(batch.Score(t.Context(), client.All(), func(string) client.Prompt { return client.Prompt{Tokens: tokens[:3]} }))
	if kv := r.read(batch, "zeroed"); slices.Max(kv.Values) != 0 {
		t.Error("scoring has computed edited KV again")
	}
	zeroed := r.decode(batch, "zeroed", 24)
	if slices.Equal(zeroed.Tokens, want.Tokens) || !slices.Contains(zeroed.Lossy, "kv_edited") ||
		!slices.Contains(zeroed.Last.Lossy, "kv_edited") {
		t.Errorf("the edited stream gave %v, and is lossy by %v", zeroed.Tokens, zeroed.Lossy)
	}
	if twin := r.decode(batch, "twin", 24); !sameOutput(twin, want) || twin.Lossy != nil {
		t.Errorf("its twin gave %v, want %v", twin.Tokens, want.Tokens)
	}
	for _, when := range []string{"beside the stream", "after it"} {
		fresh := r.plain(tokens, 25)
		if fresh.Usage.CachedTokens == 0 {
			t.Errorf("a fresh job %s does not use the prefix cache, so this shows nothing", when)
		}
		if !sameOutput(client.Stream{Tokens: fresh.Tokens, Logprobs: fresh.Logprobs}, want) || fresh.Lossy != nil {
			t.Errorf("a fresh job %s gave %v, want %v", when, fresh.Tokens, want.Tokens)
		}
		batch.Close()
	}
}

// In the first layer a key depends on its token and its position alone, so a prefill of the kept tokens is a reference.
func TestMovedKeysAreThoseOfTheirNewPositions(t *testing.T) {
	paths := map[string]string{"granite": testmodel.GGUF(t, "moe", "bf16")}
	refusingEdits := []string{"qwen3_5", "qwen3next", "nemotron", "gemma4", "deepseek", "qwen4exp", "inkling2", "glm5-next"}
	for _, family := range testmodel.Families() {
		if !slices.ContainsFunc(refusingEdits, func(prefix string) bool { return strings.HasPrefix(family, prefix) }) {
			paths[family], _, _ = testmodel.Family(t, family)
		}
	}
	for name, path := range paths {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.path = path
			r.work(engine.Config{}, "prefill", "decode", "postprocess")
			checkMovedKeys(t, r)
		})
	}
}

func checkMovedKeys(t *testing.T, r *rig) {
	rising := slices.Concat(between(0, 5), between(70, 100), []int{120, 140}, between(150, 200))
	shuffled := slices.Concat(between(100, 200), between(0, 50))
	batch := r.prefilled(prompt(200, 0), "kept", "selected", "shuffled")
	original := r.read(batch, "kept")
	must(batch.Keep(t.Context(), client.Only("kept"), func(string, int) []int { return rising }))
	check(t, r.modify(batch, "selected", func(kv client.KV) client.KV { return kv.Select(rising) }))
	check(t, r.modify(batch, "shuffled", func(kv client.KV) client.KV { return kv.Select(shuffled) }))

	for id, positions := range map[string][]int{"kept": rising, "shuffled": shuffled} {
		got, unrotated := r.read(batch, id), original.Select(positions)
		if !slices.Equal(got.Tokens, unrotated.Tokens) || !slices.Equal(got.Values, unrotated.Values) {
			t.Fatalf("%s: other tokens or values were kept", id)
		}
		want := r.read(r.prefilled(got.Tokens, "reference"), "reference")
		// Each side was rounded to half precision, which is 2^-11 of a number, and one of them twice.
		const tolerance = 3.0 / 2048
		if off, without := firstLayerError(got, want), firstLayerError(unrotated, want); off > tolerance || without < 0.5 {
			t.Errorf("%s: keys are off by %v of their length, and by %v without the rotation", id, off, without)
		}
	}
	if !sameKV(r.read(batch, "kept"), r.read(batch, "selected")) {
		t.Error("Keep and Modify differ")
	}
	if kept, selected := r.decode(batch, "kept", 10), r.decode(batch, "selected", 10); kept.Positions != len(rising)+10 ||
		!sameOutput(kept, client.Result{Tokens: selected.Tokens, Logprobs: selected.Logprobs}) {
		t.Errorf("after Keep %+v, and after Modify %+v", kept, selected)
	}
}

// firstLayerError is the largest distance between two pairs of a key, over the length of the pair.
func firstLayerError(got, want client.KV) (worst float64) {
	for i := 0; i < len(want.Keys)/want.Layers; i += 2 {
		distance := math.Hypot(float64(got.Keys[i]-want.Keys[i]), float64(got.Keys[i+1]-want.Keys[i+1]))
		worst = max(worst, distance/max(1e-3, math.Hypot(float64(want.Keys[i]), float64(want.Keys[i+1]))))
	}
	return worst
}

func TestARefusedEditLeavesTheStreamAsItWas(t *testing.T) {
	r, model := start(t)
	ctx, tokens := t.Context(), prompt(100, 0)
	batch := r.prefilled(tokens, "a")
	for name, spoil := range map[string]func(*client.KV){
		"NaN":                  func(kv *client.KV) { kv.Values[len(kv.Values)-1] = float32(math.NaN()) },
		"infinity":             func(kv *client.KV) { kv.Keys[0] = float32(math.Inf(-1)) },
		"too large for a half": func(kv *client.KV) { kv.Keys[77] = 1e5 },
		"short keys":           func(kv *client.KV) { kv.Keys = kv.Keys[1:] },
		"fewer tokens alone":   func(kv *client.KV) { kv.Tokens = kv.Tokens[1:] },
		"other heads":          func(kv *client.KV) { kv.Heads, kv.Dim = kv.Heads*2, kv.Dim/2 },
		"no such token":        func(kv *client.KV) { kv.Tokens[3] = 1 << 30 },
		"no such position":     func(kv *client.KV) { kv.Positions[3] = 100 },
		"no tokens":            func(kv *client.KV) { *kv = kv.Select(nil) },
		"more tokens":          func(kv *client.KV) { *kv = kv.Select(append(between(0, 100), 0)) },
	} {
		err := r.modify(batch, "a", func(kv client.KV) client.KV { clear(kv.Values); spoil(&kv); return kv })
		if !errors.Is(err, client.ErrInvalidEdit) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for _, positions := range [][]int{nil, {1, 5, 5}, {1, 5, 4}, {-1}, {1, 100}} {
		if _, err := batch.Keep(ctx, client.All(), func(string, int) []int { return positions }); !errors.Is(err,
			client.ErrInvalidEdit) {
			t.Errorf("keeping %v: %v", positions, err)
		}
	}
	if err := r.modify(batch, "a", func(kv client.KV) client.KV { return kv.Select([]int{100}) }); err == nil {
		t.Error("an edit that panics succeeds")
	}
	_, err := batch.Modify(ctx, client.All(), 100*time.Millisecond,
		func(_ context.Context, _ string, kv client.KV) (client.KV, error) {
			<-ctx.Done() // it ignores its own context
			return zeroValues(kv), nil
		})
	if !errors.Is(err, client.ErrDeadline) {
		t.Errorf("an edit that never ends: %v", err)
	}
	if held := model.Engine.Snapshot().Sequences; held != 1 {
		t.Errorf("the worker holds %d sequences", held)
	}
	if got := r.decode(batch, "a", 10); !sameOutput(got, r.plain(tokens, 11)) || got.Lossy != nil {
		t.Errorf("the stream has changed: %+v", got)
	}
}

func TestModifyKeepsToItsTimeoutWhenTheWorkerHangs(t *testing.T) {
	r := newRig(t)
	worker := r.work(engine.Config{}, "prefill", "decode", "postprocess")
	batch := r.prefilled(prompt(10, 0), "a")
	var silent *nats.Subscription
	returned := make(chan error, 1)
	ctx, expire := context.WithCancel(t.Context())
	go func() {
		_, err := batch.Modify(ctx, client.All(), patience, func(_ context.Context, _ string, kv client.KV) (client.KV, error) {
			worker.Conn.Close()
			// Requests now have a listener that never answers. The first of them meets the end of the time.
			silent = must(r.head.Conn.Subscribe("sluice.streams.>", func(*nats.Msg) { expire() }))
			return kv, nil
		})
		returned <- err
	}()
	<-ctx.Done()
	select {
	case err := <-returned:
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		check(t, silent.Unsubscribe())
	case <-time.After(25 * time.Second): // less than a request's own timeout
		t.Fatal("Modify waits for the worker")
	}
}

func TestAStreamFailsPlainlyWithItsWorker(t *testing.T) {
	r := newRig(t)
	ctx, tokens := t.Context(), prompt(70, 0)
	r.work(engine.Config{}, "prefill", "postprocess")
	holder := r.work(engine.Config{}, "decode")
	batch := r.prefilled(tokens, "a")
	defer batch.Close() // while its second worker is still there
	check(t, r.modify(batch, "a", zeroValues))
	r.work(engine.Config{}, "decode")
	holder.Conn.Close() // with no cleanup
	if _, err := batch.Decode(ctx, client.All(), client.Sampling{MaxTokens: 5}); !errors.Is(err, client.ErrStreamLost) {
		t.Fatalf("got %v", err)
	}
	must(batch.Prefill(ctx, client.All(), client.Sampling{}))
	if got := r.decode(batch, "a", 5); !sameOutput(got, r.plain(tokens, 6)) || got.Lossy != nil {
		t.Errorf("after a new prefill: %+v", got)
	}
}

// The functions run in the batch's goroutines, where the caller could not recover.
func TestAPanicInKeepOrScoreFailsOneStream(t *testing.T) {
	r, _ := start(t)
	ctx, tokens := t.Context(), prompt(20, 0)
	batch := r.prefilled(tokens, "bad", "good")
	kept, keepErr := batch.Keep(ctx, client.All(), func(id string, positions int) []int {
		if id == "bad" {
			panic("oops")
		}
		return between(0, positions-1)
	})
	scored, scoreErr := batch.Score(ctx, client.All(), func(id string) client.Prompt {
		if id == "bad" {
			panic("oops")
		}
		return client.Prompt{Tokens: tokens[:3]}
	})
	for _, err := range []error{keepErr, scoreErr} {
		if err == nil || !strings.Contains(err.Error(), `stream "bad"`) || !strings.Contains(err.Error(), "oops") {
			t.Errorf("got %v", err)
		}
	}
	if len(kept.Failed) != 1 || len(scored.Failed) != 1 {
		t.Errorf("Keep failed for %v, and Score for %v", kept.Failed, scored.Failed)
	}
	if got := r.decode(batch, "bad", 5); !sameOutput(got, r.plain(tokens, 6)) || got.Lossy != nil {
		t.Errorf("the stream has changed: %+v", got)
	}
}
