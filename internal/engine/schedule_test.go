package engine

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func tinyMoE(t testing.TB) (path string, cold *Engine) {
	path = testmodel.GGUF(t, "moe", "q8_0")
	return path, open(t, path, Config{Threads: 1, Prefix: noPrefixes()})
}

func TestAStepTakesTheBestSequences(t *testing.T) {
	path, _ := tinyMoE(t)
	r := newRig(t, path, Config{MaxBatch: 1})
	owners := []rank.Owner{{Queued: true, Priority: -5}, {Priority: 1}, {Request: "a"}, {Request: "a"}, {Request: "b"}, {},
		{Priority: -1}}
	var jobs []*rigJob
	for i, owner := range owners {
		jobs = append(jobs, r.start(owner, randomTokens(uint64(i), 3), 40))
	}
	var ended []int
	r.until(func() bool {
		for i, j := range jobs {
			if j.hasEnded && !slices.Contains(ended, i) {
				ended = append(ended, i)
			}
		}
		return len(r.jobs) == 0
	})
	// When the first of "a" has ended, the second has its turn, and is older than "b".
	if want := []int{6, 2, 3, 4, 5, 1, 0}; !slices.Equal(ended, want) || r.preemptions != 0 {
		t.Errorf("the jobs ended in the order %v, want %v, with %d preemptions", ended, want, r.preemptions)
	}
}

func TestAChatOvertakesOtherWork(t *testing.T) {
	path, cold := tinyMoE(t)
	for name, load := range map[string]func(r *rig){
		"choices": func(r *rig) {
			for range 128 {
				r.start(rank.Owner{Request: "many"}, randomTokens(1, 30), 100)
			}
		},
		"a queued batch": func(r *rig) {
			for i := range uint64(16) {
				r.start(rank.Owner{Queued: true}, randomTokens(i, 300), 100)
			}
		},
		"a long prompt": func(r *rig) { r.start(rank.Owner{}, randomTokens(1, 1000), 1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, path, Config{MaxBatch: 4, PrefillChunk: 128})
			load(r)
			for i := range uint64(4) { // so it arrives at each layer of a chunk
				r.round()
				arrival := len(r.layers)
				chat := r.start(rank.Owner{}, randomTokens(100+i, 20), 3)
				r.until(func() bool { return chat.hasEnded })
				for _, l := range r.layers[arrival : chat.firstTokenAt+1] {
					if !slices.Equal(l.sequences, []*Sequence{chat.Sequence}) {
						t.Fatalf("before its first token, the chat waited for a layer of %d rows", l.rows)
					}
				}
				for _, l := range r.layers[chat.firstTokenAt+1+r.info.Layers:] { // one step goes by before its second call
					if l.kind == decodePass && !slices.Contains(l.sequences, chat.Sequence) {
						t.Fatal("a step left out the chat")
					}
				}
				wantBits(t, cold, chat)
			}
		})
	}
}

func TestAChatGetsHalfTheTimeBesideALongPrefill(t *testing.T) {
	path, _ := tinyMoE(t)
	for _, owner := range []rank.Owner{{}, {Queued: true}} {
		r := newRig(t, path, Config{PrefillChunk: 200})
		r.untilToken(r.start(rank.Owner{}, []int32{1}, 1000), 2)
		from := len(r.layers)
		r.untilToken(r.start(owner, randomTokens(1, 1000), 1), 1)
		spent := map[passKind]time.Duration{}
		for _, l := range r.layers[from:] {
			spent[l.kind] += l.cost()
		}
		if share := float64(spent[decodePass]) / float64(spent[decodePass]+spent[chunkPass]); share < 0.45 || share > 0.55 {
			t.Errorf("beside a prompt of %+v, the chat got %.2f of the time", owner, share)
		}
	}
}

func TestAQueuedBatchInDecodeStepsKeepsItsPassesFull(t *testing.T) {
	path, _ := tinyMoE(t)
	r := newRig(t, path, Config{MaxBatch: 8, PrefillChunk: 256})
	r.background.isOn = false // as on a GPU
	for i := range 16 {
		r.start(rank.Owner{Queued: true}, randomTokens(uint64(i), 10+i%4*60), 20)
	}
	r.until(func() bool { return !slices.ContainsFunc(r.jobs, func(j *rigJob) bool { return j.taken == 0 }) })
	layers := map[passKind]int{}
	for _, l := range r.layers {
		layers[l.kind]++
	}
	// The prompts have 1,600 tokens, which is seven chunks.
	if layers[expressPass] > 0 || layers[chunkPass] != 7*r.info.Layers || layers[decodePass]/r.info.Layers > layers[chunkPass] {
		t.Errorf("the layers by kind of pass are %v, want no express pass, and at most a step for each layer of a chunk", layers)
	}
}

func TestExpressPassesDoNotStarveAChunk(t *testing.T) {
	path, cold := tinyMoE(t)
	r := newRig(t, path, Config{PrefillChunk: 100})
	long := r.start(rank.Owner{Queued: true}, randomTokens(1, 400), 2)
	r.until(func() bool {
		r.start(rank.Owner{}, randomTokens(uint64(len(r.layers)), 10), 2)
		return long.hasEnded
	})
	wantBits(t, cold, long)
}

func TestAWaitingSequenceHoldsLittleHeap(t *testing.T) {
	const count, mostBytes = 500, 4 << 10 // of the 32 KiB that a worker counts for a job
	path, _ := tinyMoE(t)
	r := newRig(t, path, Config{})
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	for range count {
		r.start(rank.Owner{Request: "many"}, []int32{1, 2, 3}, 1)
	}
	if each := (heap() - before) / count; each > mostBytes { // with the rig's job and goroutine
		t.Errorf("a waiting sequence takes %d bytes", each)
	}
}
