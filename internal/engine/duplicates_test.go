package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/rank"
)

func TestChoicesComputeTheirPromptOnce(t *testing.T) {
	const choices = 5
	eachKindOfModel(t, func(t *testing.T, path string, cold *Engine) {
		for _, isOff := range []bool{false, true} {
			for _, tokens := range []int{1, 20, 128, 150} {
				r := newRig(t, path, Config{PrefillChunk: 100, MaxBatch: 2, Prefix: PrefixOptions{IsOff: isOff}})
				var jobs []*rigJob
				for i := range choices {
					jobs = append(jobs, r.start(rank.Owner{Request: "r"}, randomTokens(1, tokens), 4))
					if i == 0 {
						r.round() // the others come a little later
					}
				}
				r.untilToken(jobs[choices-1], 1)
				whole := tokens / kv.PagePositions
				want := whole + choices*(kv.PagesFor(tokens)-whole+r.pager.Pool.StatePages)
				if got := r.pager.Pool.Used() - r.pager.Prefixes.Idle(); got > want+2 { // two may have begun to decode
					t.Errorf("choices of %d tokens hold %d pages, want %d", tokens, got, want)
				}
				r.finish()
				if rows := r.prefilledRows(); rows != tokens {
					t.Errorf("%d rows were computed for choices of %d tokens (cache off: %v)", rows, tokens, isOff)
				}
				wantBits(t, cold, jobs...)
			}
		}
	})
}

func TestALateChoiceComputesOneToken(t *testing.T) {
	path, cold := tinyMoE(t)
	r := newRig(t, path, Config{Prefix: noPrefixes()})
	first := r.start(rank.Owner{Request: "r"}, randomTokens(1, 100), 10)
	r.untilToken(first, 3)
	late := r.start(rank.Owner{Request: "r"}, randomTokens(1, 100), 10)
	r.finish()
	if rows := r.prefilledRows(); rows != 101 || r.pager.Pool.Used() != 0 {
		t.Errorf("%d rows were computed, and %d pages stay with the cache off", rows, r.pager.Pool.Used())
	}
	wantBits(t, cold, first, late)
}

func TestOtherTenantsAreNoDuplicates(t *testing.T) {
	path, _ := tinyMoE(t)
	r := newRig(t, path, Config{})
	r.start(rank.Owner{Tenant: "a", Request: "r"}, randomTokens(1, 100), 1)
	other := r.start(rank.Owner{Tenant: "b", Request: "r"}, randomTokens(1, 100), 1)
	r.finish()
	if rows := r.prefilledRows(); rows != 200 || other.table.Cached() != 0 {
		t.Errorf("%d rows were computed, and %d cached", rows, other.table.Cached())
	}
}

func TestADuplicateTakesOverFromACancelledPrimary(t *testing.T) {
	path, cold := tinyMoE(t)
	r := newRig(t, path, Config{PrefillChunk: 64})
	primary, duplicate := r.start(rank.Owner{}, randomTokens(1, 200), 2), r.start(rank.Owner{}, randomTokens(1, 200), 2)
	r.until(func() bool { return primary.table.Computed() == 128 })
	primary.cancel()
	r.finish()
	if !errors.Is(primary.err, context.Canceled) || r.prefilledRows() != 200 {
		t.Errorf("%d rows were computed, and the primary ended with %v", r.prefilledRows(), primary.err)
	}
	wantBits(t, cold, duplicate)
}

func TestDuplicatesAndExpressPassesKeepTheBitsInARing(t *testing.T) {
	eachKindOfModel(t, func(t *testing.T, path string, cold *Engine) {
		for _, pages := range []int{4, min(16+4*cold.pager.Pool.StatePages, cold.info.Context/kv.PagePositions)} {
			config := Config{Threads: 1, PrefillChunk: 40, MaxBatch: 2}
			r := openRing(t, path, withLayers(t, config, "1/2"), withPages(t, path, withLayers(t, config, "2/2"), pages))
			var group sync.WaitGroup
			together := make(chan struct{})
			for i := range 9 {
				owner, prompt := rank.Owner{Request: "choices", Queued: true}, randomTokens(1, 190)
				if i > 4 {
					owner, prompt = rank.Owner{}, randomTokens(uint64(i), 10*i)
				}
				want := generateAlone(t, cold, prompt, 6)
				s := r.engines[0].NewSequenceFor(owner)
				group.Go(func() {
					defer s.Release()
					<-together
					if !slices.Equal(generate(t, s, prompt, 6), want) {
						t.Errorf("sequence %d has other logits", i)
					}
				})
			}
			close(together)
			group.Wait()
			r.wantMirrored(t)
		}
	})
}
