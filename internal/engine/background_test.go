package engine

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/rank"
)

func (r *rig) queue(prompt []int32, steps int) *rigJob {
	return r.start(rank.Owner{Queued: true, MaxTokens: steps}, prompt, steps)
}

func (r *rig) passes() int { return len(r.layers) / r.info.Layers }

func (r *rig) largestPass() (sequences int) {
	for _, l := range r.layers {
		sequences = max(sequences, len(l.sequences))
	}
	return sequences
}

func TestQueuedJobsDecodeTogetherBesideTheirPrompts(t *testing.T) {
	path, cold := tinyMoE(t)
	r := newRig(t, path, Config{PrefillChunk: 128, Experts: experts.Options{CacheShare: 0.3}})
	var jobs []*rigJob
	for i := range uint64(48) {
		jobs = append(jobs, r.queue(randomTokens(i, 4), 6))
	}
	r.finish()
	// The prompts take two chunks, and the last of them then has five tokens to go.
	if r.passes() != 7 || r.largestPass() != len(jobs) {
		t.Errorf("%d passes had up to %d jobs, want 7 and all", r.passes(), r.largestPass())
	}
	wantBits(t, cold, jobs[0], jobs[47])
}

func TestMaxBatchAlsoBoundsQueuedJobs(t *testing.T) {
	path, _ := tinyMoE(t)
	r := newRig(t, path, Config{MaxBatch: 3})
	for i := range uint64(8) {
		r.queue(randomTokens(i, 4), 3)
	}
	r.finish()
	if r.largestPass() != 3 {
		t.Errorf("a pass had %d jobs", r.largestPass())
	}
}

func TestOnlyAsManyQueuedJobsStartAsKVHoldsToTheirEnd(t *testing.T) {
	path, cold := tinyMoE(t)
	r := tightRig(t, path, Config{PrefillChunk: 128}, 8)
	var jobs []*rigJob
	for i := range uint64(30) {
		jobs = append(jobs, r.queue(randomTokens(i, 10), 20))
	}
	room, peak := 8-r.background.sparePages, 0
	r.until(func() bool {
		peak = max(peak, r.pager.Pool.Limit-r.pager.Available())
		return len(r.jobs) == 0
	})
	// Each ends with 29 positions, in half a page.
	if r.largestPass() < 2*room || peak != room || r.preemptions > 0 {
		t.Errorf("%d jobs ran together in %d of %d pages, with %d preemptions", r.largestPass(), peak, room, r.preemptions)
	}
	wantBits(t, cold, jobs[0], jobs[29])
}

func TestAnswersThatEndFarBelowTheirLimitMakeRoomForMore(t *testing.T) {
	path, _ := tinyMoE(t)
	r := tightRig(t, path, Config{PrefillChunk: 128}, 8)
	for i := range uint64(40) {
		r.start(rank.Owner{Queued: true, MaxTokens: 400}, randomTokens(i, 10), 4)
	}
	r.finish()
	// Once that is known, each takes a quarter of a page.
	if least := 3 * (8 - r.background.sparePages); r.largestPass() <= least || r.preemptions > 0 {
		t.Errorf("%d jobs ran together, want more than %d, with %d preemptions", r.largestPass(), least, r.preemptions)
	}
}

func TestQueuedJobsComputeEachSharedPrefixOnce(t *testing.T) {
	// The memory holds one prefix at a time, and the jobs of three take turns.
	const prefixes, each, prefixTokens, ownTokens = 3, 5, 4 * kv.PagePositions, 5
	path, cold := tinyMoE(t)
	for _, steps := range []int{1, 3} {
		r := tightRig(t, path, Config{PrefillChunk: 512}, 8)
		var jobs []*rigJob
		for i := range uint64(prefixes * each) {
			jobs = append(jobs, r.queue(slices.Concat(randomTokens(i%prefixes, prefixTokens), randomTokens(100+i, ownTokens)), steps))
		}
		r.finish()
		if want := prefixes*prefixTokens + len(jobs)*(ownTokens+steps-1); r.prefilledRows() != want {
			t.Errorf("with answers of %d, %d rows were computed, want %d", steps, r.prefilledRows(), want)
		}
		wantBits(t, cold, jobs[len(jobs)-1])
	}
}

func TestQueuedJobsCopyAShortSystemMessageFromOneThatRuns(t *testing.T) {
	const marker = 257
	path, cold := tinyMoE(t)
	for _, systemTokens := range []int{20, kv.PagePositions + 20} {
		r := newRig(t, path, Config{})
		r.SetMarkers(func(token int32) bool { return token == marker })
		prompt := func(seed uint64) []int32 { // all have five tokens in common after the marker too
			return slices.Concat(randomTokens(0, systemTokens-1), []int32{marker}, randomTokens(1, 5), randomTokens(seed, 9))
		}
		r.untilToken(r.queue(prompt(2), 9), 1)
		same, other := r.queue(prompt(3), 3), r.start(rank.Owner{Queued: true, Tenant: "other"}, prompt(3), 3)
		r.finish()
		if same.CachedTokens() != systemTokens || other.CachedTokens() != 0 {
			t.Errorf("of %d tokens, its tenant reused %d, and another %d", systemTokens, same.CachedTokens(), other.CachedTokens())
		}
		wantBits(t, cold, same, other)
	}
}

func TestAQueuedJobWithoutTheSharedPrefixIsNotPassedOverForEver(t *testing.T) {
	path, _ := tinyMoE(t)
	r := newRig(t, path, Config{MaxBatch: 2})
	arrivals := uint64(0)
	addShared := func() *rigJob {
		arrivals++
		return r.queue(slices.Concat(randomTokens(0, kv.PagePositions), randomTokens(arrivals, 3)), 2)
	}
	addShared()
	r.finish()
	odd := r.queue(randomTokens(1000, 10), 2)
	r.until(func() bool {
		for len(r.jobs) < 6 {
			addShared()
		}
		return odd.taken > 0 || arrivals > 20
	})
	if odd.taken == 0 {
		t.Errorf("it still waits after %d later jobs", arrivals)
	}
}

func TestABatchGetsAsMuchTimeAsOneOfTheChatsBesideIt(t *testing.T) {
	path, _ := tinyMoE(t)
	for _, chats := range []int{1, 3} {
		r := newRig(t, path, Config{})
		for i := range uint64(20) {
			r.queue(randomTokens(i, 2), 100)
		}
		var last *rigJob
		for range chats {
			last = r.start(rank.Owner{}, []int32{1}, 100)
		}
		r.untilToken(last, 10)
		from := len(r.layers)
		r.untilToken(last, 70)
		spent := map[passKind]time.Duration{}
		for _, l := range r.layers[from:] {
			spent[l.kind] += l.cost()
			if l.kind == decodePass && l.rows != chats {
				t.Fatalf("a step of %d chats had %d rows", chats, l.rows)
			}
		}
		if ratio := float64(spent[decodePass]) / float64(spent[chunkPass]) / float64(chats); ratio < 0.9 || ratio > 1.1 {
			t.Errorf("each of %d chats got %.2f times the batch's time", chats, ratio)
		}
	}
}

func TestALongChatPromptHasItsChunksToItself(t *testing.T) {
	path, _ := tinyMoE(t)
	r := newRig(t, path, Config{PrefillChunk: 200})
	r.untilToken(r.queue(randomTokens(1, 5), 50), 2)
	chat := r.start(rank.Owner{}, randomTokens(2, 300), 1)
	r.untilToken(chat, 1)
	for _, l := range r.layers {
		if slices.Contains(l.sequences, chat.Sequence) && len(l.sequences) > 1 {
			t.Fatalf("it shared a pass with %d others", len(l.sequences)-1)
		}
	}
}

func TestAChunkWaitsBrieflyForAJobBetweenItsStages(t *testing.T) {
	path, _ := tinyMoE(t)
	r := newRig(t, path, Config{})
	r.queue(randomTokens(1, 5), 9)
	late := r.queue(randomTokens(2, 5), 9)
	r.jobs = r.jobs[:1] // so that late makes no second call
	r.untilToken(late, 1)
	layers := len(r.layers)
	r.background.chunkTime = time.Hour
	r.round()
	if len(r.layers) > layers {
		t.Error("the chunk began without it")
	}
	late.ticket.EndCall(time.Now().Add(-time.Hour / gatherDivisor))
	r.finish()
}

func TestAnyBatchEndsWithTheSameBitsInLittleMemory(t *testing.T) {
	eachKindOfModel(t, func(t *testing.T, path string, cold *Engine) {
		preemptions := int64(0)
		for seed := range uint64(3) {
			rng := rand.New(rand.NewPCG(seed, 2))
			config := Config{PrefillChunk: 20 + rng.IntN(100), Prefix: PrefixOptions{IsOff: seed == 1}}
			r := tightRig(t, path, config, min(6+3*cold.pager.Pool.StatePages, cold.info.Context/kv.PagePositions))
			var jobs []*rigJob
			for range 12 {
				prompt := slices.Concat(randomTokens(0, rng.IntN(2)*70), randomTokens(rng.Uint64N(4), 1+rng.IntN(3)*15))
				// A limit of 1 is far too low, so that too many start.
				owner := rank.Owner{Queued: rng.IntN(6) > 0, Priority: rng.IntN(5) / 4, MaxTokens: rng.IntN(2)}
				jobs = append(jobs, r.start(owner, prompt, 1+rng.IntN(24)))
				for range rng.IntN(6) {
					r.round()
				}
			}
			r.finish()
			wantBits(t, cold, jobs...)
			preemptions += r.preemptions
		}
		if preemptions == 0 {
			t.Error("nothing was preempted")
		}
	})
}
