package engine

import (
	"context"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine/draft"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// oracle picks the tokens of a script, whatever the logits are. It guesses them too, but gets some wrong.
type oracle struct {
	script     []int32 // what is left of it
	random     *rand.Rand
	wrongShare float64
	stopShare  float64 // of the picks that end the call early, as a full outbox does
	logits     []float32
}

func (o *oracle) Pick(logits []float32) (int32, bool) {
	token := o.script[0]
	o.logits, o.script = append(o.logits, logits...), o.script[1:]
	clear(logits) // as a sampler may
	return token, len(o.script) > 0 && o.random.Float64() >= o.stopShare
}

func (o *oracle) Guess(dst []draft.Guess) []draft.Guess {
	for _, token := range o.script[:min(len(o.script), draft.MaxDepth)] {
		if o.random.Float64() < o.wrongShare {
			token ^= 1
		}
		dst = append(dst, draft.Guess{Token: token, Chance: 1})
	}
	return dst
}

func (o *oracle) Left() int { return len(o.script) }

// follow takes s through a prompt and a script, and returns the logits before each token of the script.
func follow(ctx context.Context, s *Sequence, prompt, script []int32, o oracle) (logits []float32, sum Usage, err error) {
	_, err = s.Extend(ctx, prompt[:len(prompt)-1], func([]float32) (int32, bool) { return 0, false })
	all := slices.Concat(prompt, script)
	for o.script = script; err == nil && len(o.script) > 0; {
		var u Usage
		u, err = s.Decode(ctx, all[len(all)-len(o.script)-1], &o)
		sum.DraftedTokens, sum.AcceptedTokens = sum.DraftedTokens+u.DraftedTokens, sum.AcceptedTokens+u.AcceptedTokens
	}
	return o.logits, sum, err
}

// scored returns what follow must, from one pass over all the tokens.
func scored(t *testing.T, e *Engine, prompt, script []int32) (all []float32) {
	s := e.NewSequence()
	defer s.Release()
	tokens := slices.Concat(prompt, script[:len(script)-1])
	if _, err := s.Score(t.Context(), tokens, len(prompt)-1, func(_ int, logits []float32) { all = append(all, logits...) }); err != nil {
		t.Error(err)
	}
	return all
}

// setLayerTime replaces the clock by which the engine chooses the depth of drafts.
func setLayerTime(e *Engine, byRows func(rows int) time.Duration) *Engine {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.layerTime = func(b *batch) time.Duration { return byRows(b.rows()) }
	return e
}

func withFreeRows(e *Engine) *Engine {
	return setLayerTime(e, func(int) time.Duration { return time.Second })
}

func TestASequenceCanTakeBackTheDeepestDraft(t *testing.T) {
	if model.MaxTakenBack < draft.MaxDepth {
		t.Errorf("a step may have %d drafts, and a state can forget only %d positions", draft.MaxDepth, model.MaxTakenBack)
	}
}

func TestDraftsChangeNoLogit(t *testing.T) {
	paths := map[string]string{"moe": testmodel.GGUF(t, "moe", "q8_0")}
	for _, family := range []string{"qwen3_5_moe", "nemotron_h_moe", "gemma4_moe", "qwen4exp", "inkling2_loop", "deepseek4", "glm5-next"} {
		paths[family], _, _ = testmodel.Family(t, family)
	}
	for family, path := range paths {
		cold, config := open(t, path, Config{Threads: 1, Prefix: noPrefixes()}), Config{Threads: 2, PrefillChunk: 40, MaxBatch: 3}
		tight := withPages(t, path, config, 6)
		tight.MemoryBytes += cold.pager.Bytes(6 * cold.pager.Pool.StatePages) // Drafts need two to spare, beside each client's.
		for name, start := range map[string]func(*testing.T) *Engine{
			"whole":     func(t *testing.T) *Engine { return open(t, path, config) },
			"preempted": func(t *testing.T) *Engine { return open(t, path, tight) },
			"split": func(t *testing.T) *Engine {
				r := openRing(t, path, withLayers(t, tight, "1/2"), withLayers(t, config, "2/2"))
				t.Cleanup(func() { r.wantMirrored(t) })
				return r.engines[0]
			},
		} {
			t.Run(family+" "+name, func(t *testing.T) { runDraftingCrowd(t, withFreeRows(start(t)), cold) })
		}
	}
}

// runDraftingCrowd tries again if the clients happened to leave each other too little memory for drafts.
func runDraftingCrowd(t *testing.T, e, cold *Engine) {
	for range 10 {
		usages := draftTogether(t, e, cold)
		if slices.ContainsFunc(usages, func(u Usage) bool { return 0 < u.AcceptedTokens && u.AcceptedTokens < u.DraftedTokens }) {
			return
		}
	}
	t.Error("no client had both accepted and rejected drafts")
}

// draftTogether has clients decode with drafts, cancel some calls, and start on what earlier ones left in the prefix cache.
func draftTogether(t *testing.T, e, cold *Engine) []Usage {
	var group sync.WaitGroup
	usages := make([]Usage, 4)
	for client := range usages {
		group.Go(func() {
			o := oracle{random: rand.New(rand.NewPCG(uint64(client), 3)), wrongShare: 0.1, stopShare: 0.02}
			history := randomTokens(1, 2+o.random.IntN(60))
			for range 2 { // together, long enough to go round a ring buffer
				script := randomTokens(o.random.Uint64(), 110)
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(o.random.IntN(20_000))*time.Microsecond)
				doomed := e.NewSequence()
				_, _, _ = follow(ctx, doomed, history, script, o)
				doomed.Release()
				cancel()

				s := e.NewSequence()
				got, usage, err := follow(t.Context(), s, history, script, o)
				if err != nil || !slices.Equal(got, scored(t, cold, history, script)) {
					t.Errorf("after %d tokens, drafts change the logits (%v)", len(history), err)
				}
				history = slices.Concat(history, script)
				if !slices.Equal(s.Tokens(), history[:len(history)-1]) {
					t.Error("the sequence has other tokens than those picked")
				}
				s.Release()
				usages[client].DraftedTokens += usage.DraftedTokens
				usages[client].AcceptedTokens += usage.AcceptedTokens
			}
		})
	}
	group.Wait()
	return usages
}

func TestDraftsChangeNoLogitOnAnyBackEnd(t *testing.T) {
	path, prompt, script := testmodel.GGUF(t, "moe", "q8_0"), randomTokens(1, 20), randomTokens(2, 40)
	want := scored(t, open(t, path, Config{}), prompt, script)
	for _, config := range gpuConfigs() {
		config.MaxBatch = 1 // far fewer rows than a step with drafts has
		s := withFreeRows(open(t, path, onCard(devicetest.New(t, plentyOfVRAM), config))).NewSequence()
		got, usage, err := follow(t.Context(), s, prompt, script, oracle{random: rand.New(rand.NewPCG(1, 1)), wrongShare: 0.1})
		s.Release()
		if err != nil || !slices.Equal(got, want) || usage.AcceptedTokens == 0 {
			t.Errorf("%s: %d accepted drafts, and the logits are the same: %v (%v)", label(config), usage.AcceptedTokens,
				slices.Equal(got, want), err)
		}
	}
}

func TestAPromptTakesASpareStateBeforeAnyKV(t *testing.T) {
	path, cold := recurrent(t)
	statePages := cold.pager.Pool.StatePages
	r := newRig(t, path, withPages(t, path, Config{Threads: 1, Prefix: noPrefixes()}, 1+2*statePages))
	decoding := r.start(rank.Owner{}, randomTokens(1, 5), 50)
	r.untilToken(decoding, 3)
	r.mu.Lock()
	hasSpare := decoding.table.PrepareDrafts()
	pages := r.pager.Available() - statePages + 1
	r.mu.Unlock()
	urgent := r.start(rank.Owner{Priority: -1}, randomTokens(2, pages*kv.PagePositions-1), 1)
	r.finish()
	if !hasSpare || r.preemptions > 0 {
		t.Errorf("there were %d preemptions; there was a spare state: %v", r.preemptions, hasSpare)
	}
	wantBits(t, cold, decoding, urgent)
}

// decodeAlone follows a script of 100 tokens.
func decodeAlone(t *testing.T, e *Engine, o oracle) Usage {
	s := e.NewSequence()
	defer s.Release()
	o.random = rand.New(rand.NewPCG(1, 1))
	_, usage, err := follow(t.Context(), s, randomTokens(1, 20), randomTokens(2, 100), o)
	if err != nil {
		t.Fatal(err)
	}
	return usage
}

func TestAnAnswerThatEndsAmongDraftsLeavesItsStateToTheNextTurn(t *testing.T) {
	path, cold := recurrent(t)
	e := withFreeRows(open(t, path, Config{Threads: 1}))
	for length := 3; length < 6; length++ {
		prompt, script := randomTokens(uint64(length), 20), randomTokens(9, length)
		s, o := e.NewSequence(), &oracle{script: script, random: rand.New(rand.NewPCG(1, 1))}
		generate(t, s, prompt, 1)
		usage, err := s.Decode(t.Context(), 5, endless{o})
		s.Release()
		if err != nil || usage.AcceptedTokens != length-1 || usage.DraftedTokens != length {
			t.Fatalf("%d of %d drafts were accepted (%v)", usage.AcceptedTokens, usage.DraftedTokens, err)
		}
		wantResumed(t, e, cold, slices.Concat(prompt, []int32{5}, script), len(prompt)+length)
	}
}

// endless does not say when its answer will end.
type endless struct{ *oracle }

func (endless) Left() int { return 1000 }

func TestDraftsStopWhereRowsCostAsMuchAsSteps(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	cheap := decodeAlone(t, withFreeRows(open(t, path, Config{})), oracle{})
	dear := setLayerTime(open(t, path, Config{}), func(rows int) time.Duration { return time.Duration(rows * rows) })
	if dear := decodeAlone(t, dear, oracle{}); cheap.AcceptedTokens < 90 || dear.DraftedTokens > 2*draft.MaxDepth {
		t.Errorf("free rows give %d accepted drafts, and dear ones %d drafts", cheap.AcceptedTokens, dear.DraftedTokens)
	}
}

func TestThereAreNoDraftsWhenOffOrInATrace(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	traced := open(t, path, Config{})
	stop, err := traced.Experts().Record(io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	for name, e := range map[string]*Engine{"off": open(t, path, Config{IsSpeculationOff: true}), "traced": traced} {
		if usage := decodeAlone(t, e, oracle{}); usage.DraftedTokens != 0 {
			t.Errorf("%s: there were %d drafts", name, usage.DraftedTokens)
		}
	}
	if err := stop(); err != nil || decodeAlone(t, traced, oracle{}).AcceptedTokens == 0 {
		t.Errorf("there are no drafts after the trace (%v)", err)
	}
}

func TestDecodersRunInParallel(t *testing.T) {
	meet, met := make(chan struct{}), make(chan bool, 2)
	b := &batch{samplers: 2}
	for range 2 {
		b.calls = append(b.calls, &call{consume: func(int, []float32) (int32, bool) {
			select {
			case meet <- struct{}{}:
			case <-meet:
			case <-time.After(time.Minute):
				return 0, false
			}
			met <- true
			return 0, false
		}})
	}
	b.deliver([]model.Output{{Segment: 0, Logits: []float32{0}}, {Segment: 1, Logits: []float32{0}}})
	if len(met) != 2 {
		t.Error("one sequence of the step was sampled only after the other")
	}
}
