package engine

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// startScoring starts a job that takes the logits of all its prompt. It counts as having taken one token for each.
func (r *rig) startScoring(prompt []int32) *rigJob {
	j := &rigJob{Sequence: r.NewSequenceFor(rank.Owner{}), prompt: prompt, result: make(chan error, 1)}
	j.ctx, j.cancel = context.WithCancel(r.t.Context())
	r.jobs = append(r.jobs, j)
	go func() {
		_, err := j.Score(j.ctx, prompt, 0, func(_ int, logits []float32) { j.logits, j.taken = append(j.logits, logits...), j.taken+1 })
		j.result <- err
	}()
	for !j.hasCall() {
		runtime.Gosched()
	}
	return j
}

// logitsOneByOne takes each token of a prompt in a decode step.
func logitsOneByOne(t *testing.T, e *Engine, prompt []int32) (all []float32) {
	s, next := e.NewSequence(), 0
	defer s.Release()
	_, err := s.Extend(t.Context(), prompt[:1], func(logits []float32) (int32, bool) {
		all, next = append(all, logits...), next+1
		return prompt[next%len(prompt)], next < len(prompt)
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestScoringPausesBetweenLogits(t *testing.T) {
	withState, _, _ := testmodel.Family(t, "qwen3_5_moe")
	for _, path := range []string{testmodel.GGUF(t, "moe", "q8_0"), withState} {
		cold := open(t, path, Config{Threads: 1, Prefix: noPrefixes()})
		r := newRig(t, path, Config{PrefillChunk: 1024})
		plain := r.start(rank.Owner{Queued: true}, randomTokens(1, 30), 2)
		cancelled, preempted := r.startScoring(randomTokens(2, 300)), r.startScoring(randomTokens(3, 300))
		last := r.startScoring(randomTokens(4, 300))

		r.untilToken(cancelled, 1)
		chat := r.start(rank.Owner{Priority: -1}, randomTokens(5, 20), 1)
		r.untilToken(chat, 1)
		if cancelled.hasEnded || preempted.taken > 0 {
			t.Fatalf("a chat waited for %d logits", cancelled.taken+preempted.taken)
		}
		cancelled.cancel()
		r.untilToken(preempted, 1)
		r.mu.Lock()
		preempted.ticket.Call().StopAt(128)
		preempted.table.CutTo(0)
		r.mu.Unlock()
		r.finish()

		if !errors.Is(cancelled.err, context.Canceled) {
			t.Errorf("the cancelled job ended with %v", cancelled.err)
		}
		for _, j := range []*rigJob{preempted, last} {
			if j.err != nil || !slices.Equal(j.logits, logitsOneByOne(t, cold, j.prompt)) {
				t.Errorf("%d logits of %d tokens differ from those of decode (%v)", j.taken, len(j.prompt), j.err)
			}
		}
		wantBits(t, cold, plain, chat)
	}
}
