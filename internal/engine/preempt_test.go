package engine

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// eachKindOfModel runs a test on a model with only pages, one with recurrent layers, and one with windowed layers.
func eachKindOfModel(t *testing.T, test func(t *testing.T, path string, cold *Engine)) {
	paths := map[string]string{"paged": testmodel.GGUF(t, "moe", "q8_0")}
	paths["recurrent"], _, _ = testmodel.Family(t, "qwen3_5_moe")
	paths["windowed"], _, _ = testmodel.Family(t, "gemma4_moe")
	for name, path := range paths {
		t.Run(name, func(t *testing.T) { test(t, path, open(t, path, Config{Threads: 1, Prefix: noPrefixes()})) })
	}
}

// tightRig has room for one sequence of so many pages.
func tightRig(t *testing.T, path string, config Config, pages int) *rig {
	config.Threads = 1
	return newRig(t, path, withPages(t, path, config, pages))
}

func TestTheWorstRankYieldsAndThenTheRequestThatHoldsMost(t *testing.T) {
	path, cold := tinyMoE(t)
	for name, c := range map[string]struct {
		owners [3]rank.Owner // of sequences with 3, 4 and 2 pages
		loser  int
	}{
		"queued":       {[3]rank.Owner{{Priority: 9}, {}, {Queued: true}}, 2},
		"priority":     {[3]rank.Owner{{Priority: 1}, {}, {}}, 0},
		"turn":         {[3]rank.Owner{{Request: "a"}, {}, {Request: "a"}}, 2},
		"most pages":   {[3]rank.Owner{}, 1},
		"queued alike": {[3]rank.Owner{{Queued: true}, {Queued: true}, {Queued: true}}, 1},
		"no lease":     {[3]rank.Owner{{}, {Queued: true, IsLease: true}, {}}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := tightRig(t, path, Config{MaxBatch: 4, PrefillChunk: 512}, 9)
			r.background.isOn = false // or the queued ones would not start in so little memory
			var jobs []*rigJob
			want := []int{3, 4, 2}
			for i, pages := range want {
				jobs = append(jobs, r.start(c.owners[i], randomTokens(uint64(i), (pages-1)*kv.PagePositions+1), 60))
			}
			r.until(func() bool { return !slices.ContainsFunc(jobs, func(j *rigJob) bool { return j.taken < 2 }) })
			chat := r.start(rank.Owner{}, []int32{1, 2}, 3)
			r.untilToken(chat, 2)
			want[c.loser]--
			if got := []int{len(jobs[0].table.Pages()), len(jobs[1].table.Pages()),
				len(jobs[2].table.Pages())}; !slices.Equal(got, want) {
				t.Errorf("the sequences keep %v pages, want %v", got, want)
			}
			r.finish()
			wantBits(t, cold, append(jobs, chat)...)
		})
	}
}

func TestAChatTakesOnlyTheEndOfAPromptThatFillsMemory(t *testing.T) {
	path, cold := tinyMoE(t)
	const pages, tokens = 8, 8*kv.PagePositions - 10
	for name, c := range map[string]struct{ chunk, rounds, mostLost int }{
		"before it gets there": {128, 2, 0},
		"in mid-chunk":         {512, 1, kv.PagePositions},
		"while it decodes":     {512, 5, kv.PagePositions},
	} {
		t.Run(name, func(t *testing.T) {
			r := tightRig(t, path, Config{PrefillChunk: c.chunk}, pages)
			long := r.start(rank.Owner{}, randomTokens(1, tokens), 8)
			for range c.rounds {
				r.round()
			}
			arrival := len(r.layers)
			chat := r.start(rank.Owner{}, []int32{1, 2}, 5)
			r.finish()
			if waited := chat.firstTokenAt + 1 - arrival; waited > 2*r.info.Layers { // a step, and its own
				t.Errorf("the chat's first token took %d layers", waited)
			}
			if lost := r.prefilledRows() - tokens - 2; r.preemptions == 0 || lost > c.mostLost {
				t.Errorf("%d preemptions had %d tokens computed again", r.preemptions, lost)
			}
			wantBits(t, cold, long, chat)
		})
	}
}

func TestASequenceBetweenStagesKeepsItsPagesForAWhile(t *testing.T) {
	path, cold := tinyMoE(t)
	r := tightRig(t, path, Config{}, 3)
	long := r.start(rank.Owner{Queued: true}, randomTokens(1, 150), 10)
	r.untilToken(long, 2)
	chat := r.start(rank.Owner{}, []int32{1, 2}, 1)
	r.jobs = r.jobs[:1] // so that the chat stays after its call
	r.untilToken(chat, 1)
	chat.ticket.EndCall(time.Now().Add(time.Hour))
	r.round()
	if chat.table.Preemptions() > 0 {
		t.Error("the chat lost its page as soon as its call had ended")
	}
	chat.ticket.EndCall(time.Now().Add(-rank.IdleGrace))
	r.finish()
	wantBits(t, cold, long)
}

func TestALongPromptFinishesUnderEndlessChats(t *testing.T) {
	eachKindOfModel(t, func(t *testing.T, path string, cold *Engine) {
		// The pool has room for the long job alone, or for several chats.
		pages := min(8+2*cold.pager.Pool.StatePages, cold.info.Context/kv.PagePositions)
		for _, owner := range []rank.Owner{{}, {Queued: true}} {
			for _, chatsAtOnce := range []int{1, 2} {
				r := tightRig(t, path, Config{PrefillChunk: 128}, pages)
				r.start(rank.Owner{}, []int32{1}, 3)
				long := r.start(owner, randomTokens(1, pages*kv.PagePositions-10), 8)
				chats := 0
				r.until(func() bool {
					if len(r.jobs) <= chatsAtOnce {
						chats++
						r.start(rank.Owner{}, randomTokens(uint64(chats), 5), 3+chats%4)
					}
					return long.hasEnded
				})
				if rows := r.prefilledRows(); rows > 3*len(long.prompt)+10*chats {
					t.Errorf("for %+v with %d chats, %d rows were computed", owner, chats, rows)
				}
				r.finish()
				wantBits(t, cold, long)
			}
		}
	})
}

func TestAnyMixOfRanksEndsWithTheSameBitsInLittleMemory(t *testing.T) {
	mix := func(t *testing.T, path string, cold *Engine) {
		preemptions := int64(0)
		for seed := range uint64(4) {
			rng := rand.New(rand.NewPCG(seed, 1))
			config := Config{MaxBatch: 1 + rng.IntN(4), PrefillChunk: 20 + rng.IntN(200),
				Prefix: PrefixOptions{IsOff: seed%2 == 1}}
			r := tightRig(t, path, config, min(5+rng.IntN(2*cold.pager.Pool.StatePages+2), cold.info.Context/kv.PagePositions))
			var jobs []*rigJob
			for range 12 {
				owner := rank.Owner{
					Request: []string{"", "a", "b"}[rng.IntN(3)], Queued: rng.IntN(3) == 0, Priority: rng.IntN(2),
					IsLease: rng.IntN(8) == 0,
				}
				prompt := randomTokens(rng.Uint64N(2), []int{1, 60, 64, 125, 190}[rng.IntN(5)])
				steps := 1 + rng.IntN(10)
				if owner.IsLease { // one that grows is private, and has a limit
					steps = 1
				}
				jobs = append(jobs, r.start(owner, prompt, steps))
				for range rng.IntN(4) {
					r.round()
				}
			}
			r.finish()
			for _, j := range jobs {
				if j.ticket.Owner.IsLease && j.table.Preemptions() > 0 {
					t.Errorf("with seed %d, a lease was preempted", seed)
				}
			}
			wantBits(t, cold, jobs...)
			preemptions += r.preemptions
		}
		if preemptions == 0 {
			t.Error("nothing was preempted")
		}
	}
	eachKindOfModel(t, mix)
	t.Run("leases with wide pages", func(t *testing.T) {
		path := familyPath(t, "gpt_oss")
		mix(t, path, open(t, path, Config{Threads: 1, Prefix: noPrefixes()}))
	})
}
