package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPassesAddUpToOneJob(t *testing.T) {
	for name, workers := range map[string][][]string{
		"one worker":   {{"prefill", "decode", "postprocess"}},
		"two decoders": {{"prefill", "postprocess"}, {"decode"}, {"decode"}},
	} {
		t.Run(name, func(t *testing.T) {
			r, ctx := newRig(t), t.Context()
			for _, stages := range workers {
				r.work(engine.Config{}, stages...)
			}
			batch := r.NewBatch()
			defer batch.Close()
			lengths := []int{1, 63, 64, 130}
			for i, length := range lengths {
				check(t, batch.Add(fmt.Sprint(i), job(prompt(length, i))))
			}
			if report := must(batch.Prefill(ctx, client.All(), client.Sampling{MaxTokens: 9})); report.InputTokens != 258 ||
				report.TimeToFirstTokenMS <= 0 {
				t.Errorf("prefill reports %+v", report)
			}
			for _, tokens := range []int{1, 1, 1, 2, 3, 22} {
				if report := must(batch.Decode(ctx, client.All(), client.Sampling{MaxTokens: tokens})); report.OutputTokens != 4*tokens {
					t.Errorf("decode reports %+v", report)
				}
			}
			if summary := must(r.Stats(ctx)); summary.Requests != 4*7 {
				t.Errorf("the stats count %d jobs", summary.Requests)
			}
			for i, id := range []string{"0", "1", "2", "3"} {
				got, want := must(batch.Stream(id)), r.plain(prompt(lengths[i], i), 31)
				// A stream holds back a last character that is not whole yet.
				if !sameOutput(got, want) || got.Text != want.Text && got.Text+"\uFFFD" != want.Text || got.Positions != lengths[i]+30 ||
					got.Lossy != nil {
					t.Errorf("stream %s has %+v, and a job gives %q and %v", id, got, want.Text, want.Tokens)
				}
			}
		})
	}
}

func TestAStreamGoesOnFromAStopString(t *testing.T) {
	r, _ := start(t)
	want, batch := r.plain(prompt(20, 0), 200), r.prefilled(prompt(20, 0), "a")
	letter := strings.IndexFunc(want.Text[12:], func(r rune) bool { return r >= 'a' && r <= 'z' }) + 12
	must(batch.Decode(t.Context(), client.All(), client.Sampling{MaxTokens: 199, Stop: []string{want.Text[letter:][:1]}}))
	stopped := must(batch.Stream("a"))
	if stopped.FinishReason != "stop" || len(stopped.Tokens) == 200 {
		t.Fatalf("the pass ended with %q after %d tokens", stopped.FinishReason, len(stopped.Tokens))
	}
	if got := r.decode(batch, "a", 200-len(stopped.Tokens)); !sameOutput(got, want) {
		t.Errorf("what the worker made past the stop shows: got %v, want %v", got.Tokens, want.Tokens)
	}
}

func TestAStopStringMaySpanPasses(t *testing.T) {
	r, _ := start(t)
	ctx, whole := t.Context(), []rune(r.plain(prompt(20, 0), 40).Text)
	for from := 0; from < 24; from += 6 {
		stopping := job(prompt(20, 0))
		stopping.MaxTokens, stopping.Stop = new(40), []string{string(whole[from : from+8])}
		want, batch := must(r.Submit(ctx, stopping)), r.NewBatch()
		defer batch.Close()
		check(t, batch.Add("a", stopping))
		must(batch.Prefill(ctx, client.All(), client.Sampling{}))
		for range len(want.Tokens) - 1 {
			must(batch.Decode(ctx, client.All(), client.Sampling{MaxTokens: 1}))
		}
		if got := must(batch.Stream("a")); got.FinishReason != "stop" || got.Text != want.Text ||
			!slices.Equal(got.Tokens, want.Tokens) {
			t.Errorf("with the stop %q, passes give %q and %q, and a job gives %q", stopping.Stop, got.Text, got.FinishReason, want.Text)
		}
	}
}

func TestMinTokensCountsOverAllPasses(t *testing.T) {
	r, _ := start(t)
	const stopToken = 50
	j := job(prompt(5, 0))
	j.MinTokens, j.StopTokenIDs, j.LogitBias, j.PromptLogprobs = 4, []int32{stopToken}, map[int32]float64{stopToken: 100}, new(0)
	batch := r.NewBatch()
	defer batch.Close()
	check(t, batch.Add("a", j))
	must(batch.Prefill(t.Context(), client.All(), client.Sampling{}))
	if got := must(batch.Stream("a")).Last.PromptLogprobs; len(got) != 5 {
		t.Errorf("prefill scores %+v", got)
	}
	r.decode(batch, "a", 2)
	r.decode(batch, "a", 9)
	got := r.decode(batch, "a", 9)
	if slices.Index(got.Tokens, stopToken) != 4 || !sameOutput(got, must(r.Submit(t.Context(), j))) {
		t.Errorf("got %v", got.Tokens)
	}
}

func TestAStreamContinuesAMessage(t *testing.T) {
	r, _ := start(t)
	j := job(prompt(1, 0))
	j.Prompt, j.ContinueFinalMessage, j.MaxTokens = client.Prompt{}, new(true), new(4)
	j.Messages = []client.Message{{Role: "user", Content: "Hi"}, {Role: "assistant", Content: "Well,"}}
	batch := r.NewBatch()
	defer batch.Close()
	check(t, batch.Add("a", j))
	must(batch.Prefill(t.Context(), client.All(), client.Sampling{}))
	if got := r.decode(batch, "a", 3); !sameOutput(got, must(r.Submit(t.Context(), j))) {
		t.Errorf("got %+v", got)
	}
}

func TestPromptLogprobsOfSeveralMessagesArriveWhole(t *testing.T) {
	r, _ := start(t)
	j := job(prompt(2000, 0))
	j.PromptLogprobs, j.MaxTokens = new(20), new(0)
	got := must(r.Submit(t.Context(), j))
	if size := len(must(got.MarshalJSON())); size < 2<<20 || len(got.PromptLogprobs) != 2000 || len(got.PromptLogprobs[1999].Top) != 20 {
		t.Errorf("got %d entries in %d bytes", len(got.PromptLogprobs), size)
	}
}

func TestSelections(t *testing.T) {
	r, _ := start(t)
	ctx, batch := t.Context(), r.prefilled(prompt(5, 0), "a", "b")
	if err := batch.Add("a", job(prompt(5, 1))); !errors.Is(err, client.ErrIDConflict) {
		t.Errorf("a second a: %v", err)
	}
	if err := batch.Add("empty", client.Job{}); !errors.Is(err, client.ErrInvalidJob) {
		t.Errorf("no prompt: %v", err)
	}
	if _, err := batch.Decode(ctx, client.Only("a", "z"), client.Sampling{MaxTokens: 2}); !errors.Is(err, client.ErrUnknownStream) {
		t.Errorf("an unknown id: %v", err)
	}
	if report := must(batch.Decode(ctx, client.Only(), client.Sampling{MaxTokens: 2})); report.Streams != 0 {
		t.Errorf("an empty selection: %+v", report)
	}
	must(batch.Decode(ctx, client.Only("b", "b"), client.Sampling{MaxTokens: 2}))
	if a, b := must(batch.Stream("a")), must(batch.Stream("b")); len(a.Tokens) != 1 || len(b.Tokens) != 3 {
		t.Errorf("a has %v, and b has %v", a.Tokens, b.Tokens)
	}
}

func TestOneFailureLeavesTheOthersWhole(t *testing.T) {
	r, _ := start(t)
	ctx, batch := t.Context(), r.NewBatch()
	defer batch.Close()
	check(t, errors.Join(batch.Add("good", job(prompt(9, 0))), batch.Add("bad", job([]int32{1 << 30}))))
	report, err := batch.Prefill(ctx, client.All(), client.Sampling{})
	if !errors.Is(err, client.ErrInvalidJob) || !strings.Contains(err.Error(), `"bad"`) || len(report.Failed) != 1 ||
		report.InputTokens != 9 {
		t.Errorf("got %+v and %v", report, err)
	}
	report, err = batch.Decode(ctx, client.All(), client.Sampling{MaxTokens: 4})
	if !errors.Is(err, client.ErrNotPrefilled) || !sameOutput(must(batch.Stream("good")), r.plain(prompt(9, 0), 5)) {
		t.Errorf("got %+v and %v", report, err)
	}
	lines := strings.Split(report.String(), "\n")
	if row := strings.Fields(lines[1]); len(lines) != 3 || row[0] != "decode" || row[1] != "2" || row[3] != "4" ||
		!strings.Contains(lines[2], `"bad"`) {
		t.Errorf("the table is\n%v", report)
	}
	var decoded map[string]any
	check(t, json.Unmarshal(must(json.Marshal(report)), &decoded))
	if decoded["output_tokens"] != 4.0 || decoded["output_tokens_per_s"] == nil || decoded["time_per_token_ms"] == nil {
		t.Errorf("the JSON is %v", decoded)
	}
}

func TestScoreGivesWhatSamplingReported(t *testing.T) {
	r, _ := start(t)
	ctx, tokens := t.Context(), prompt(64, 0)
	unpenalized := job(tokens)
	unpenalized.RepetitionPenalty, unpenalized.FrequencyPenalty, unpenalized.MaxTokens = new(1.0), 0, new(20)
	want := must(r.Submit(ctx, unpenalized))
	batch := r.NewBatch()
	defer batch.Close()
	check(t, batch.Add("a", unpenalized))
	must(batch.Prefill(ctx, client.All(), client.Sampling{}))
	score := func(from, to int) {
		report := must(batch.Score(ctx, client.All(),
			func(string) client.Prompt { return client.Prompt{Tokens: want.Tokens[from:to]} }))
		got, loss := figures(must(batch.Stream("a")).Last.Logprobs), 0.0
		for i, logprob := range figures(want.Logprobs[from:to]) {
			loss -= float64(logprob)
			if got[i] != logprob {
				t.Errorf("token %d scores %v, and was sampled with %v", from+i, got[i], logprob)
			}
		}
		if perplexity := math.Exp(loss / float64(to-from)); math.Abs(report.Perplexity/perplexity-1) > 1e-3 {
			t.Errorf("the perplexity is %v, want %v", report.Perplexity, perplexity)
		}
	}
	score(0, 1)
	score(0, 20)
	r.decode(batch, "a", 4)
	score(5, 20)
	hello := func(string) client.Prompt { return client.Prompt{Text: "Hello there"} }
	if report := must(batch.Score(ctx, client.All(), hello)); report.InputTokens < 2 {
		t.Errorf("text scores as %+v", report)
	}
	if !sameOutput(r.decode(batch, "a", 15), want) {
		t.Error("scoring has changed the stream")
	}
}

func TestStreamsAreFreed(t *testing.T) {
	r, model := start(t)
	closed, silent := r.prefilled(prompt(70, 0), "a"), r.prefilled(prompt(70, 1), "a")
	closed.Close()
	model.Leases.Expire(time.Now().Add(-time.Second))
	if held := model.Engine.Snapshot().Sequences; held != 1 {
		t.Errorf("one stream of two is closed, and %d are held", held)
	}
	model.Leases.Expire(time.Now().Add(wire.LeaseTTL + time.Second))
	if held := model.Engine.Snapshot().Sequences; held != 0 {
		t.Errorf("%d streams outlive their lease", held)
	}
	if _, err := silent.Decode(t.Context(), client.All(), client.Sampling{MaxTokens: 1}); !errors.Is(err, client.ErrStreamLost) {
		t.Errorf("decoding an expired stream: %v", err)
	}
	if err := r.modify(silent, "a", func(kv client.KV) client.KV { return kv }); !errors.Is(err, client.ErrStreamLost) {
		t.Errorf("editing an expired stream: %v", err)
	}
}

func TestStreamsAreBoundedInNumber(t *testing.T) {
	r, _ := start(t)
	batch := r.NewBatch()
	defer batch.Close()
	for i := range wire.MaxLeases + 3 {
		check(t, batch.Add(fmt.Sprint(i), job(prompt(1, i))))
	}
	if report, err := batch.Prefill(t.Context(), client.All(), client.Sampling{}); !errors.Is(err, client.ErrOverloaded) ||
		len(report.Failed) != 3 {
		t.Errorf("%d streams failed", len(report.Failed))
	}
}

func TestQueueReturnsTheStoredResult(t *testing.T) {
	r, _ := start(t)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	j := job(prompt(5, 0))
	j.MaxTokens, j.Seed = new(8), nil
	first, again := must(r.Queue(ctx, j)), must(r.Queue(ctx, j))
	if len(first.Tokens) != 8 || again.ID != first.ID || *again.Seed != *first.Seed || !slices.Equal(again.Tokens, first.Tokens) {
		t.Errorf("got %+v, and then %+v", first, again)
	}
	j.ID, j.MaxTokens = first.ID, new(9)
	if _, err := r.Queue(ctx, j); !errors.Is(err, client.ErrIDConflict) {
		t.Errorf("another job under the id: %v", err)
	}
}
