package node_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// listener is a pipeline whose last stage asks for hidden states, and notes those of its latest attempt.
type listener struct {
	t    *testing.T
	hub  *node.Node
	path string
	// failAt makes the next attempt fail once it has passed on so many tokens.
	failAt int

	mu     sync.Mutex
	states [][]float32
}

func newListener(t *testing.T, before []orchestrator.Stage) *listener {
	hub, err := node.Connect(node.Config{Embedded: broker.Config{Listen: "127.0.0.1:0"}})
	check(t, err)
	t.Cleanup(hub.Close)
	pipeline := append(before, orchestrator.Stage{Name: "listen", Stream: true, HiddenStates: true})
	check(t, hub.Orchestrate(orchestrator.Config{Stages: pipeline}))
	l := &listener{t: t, hub: hub, path: testmodel.GGUF(t, "moe", "bf16")}
	worker, err := stages.Start(hub.Conn, stages.Config{}, stages.Spec{Name: "listen", Stage: l})
	check(t, err)
	t.Cleanup(worker.Close)
	return l
}

func (l *listener) Process(ctx context.Context, task *stages.Task) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.states = nil; ; {
		chunk, err := task.Recv(ctx)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case len(chunk.Hidden) != len(chunk.Tokens):
			return fmt.Errorf("%d states came with %d tokens", len(chunk.Hidden), len(chunk.Tokens))
		}
		if err := task.Send(ctx, chunk); err != nil {
			return err
		}
		l.states = append(l.states, chunk.Hidden...)
		if l.failAt > 0 && len(l.states) == l.failAt {
			l.failAt = 0
			return protocol.ErrLost
		}
	}
}

func (l *listener) work(layers string, names ...string) *node.Model {
	config := engine.Config{Threads: 1}
	if layers != "" {
		var err error
		config.Layers, err = model.ParseSelection(layers)
		check(l.t, err)
	}
	n, err := node.Connect(node.Config{Remote: broker.Remote{URL: l.hub.URL()}})
	check(l.t, err)
	l.t.Cleanup(n.Close)
	loaded, err := node.Load(l.t.Context(), open(l.t, l.path), names, config)
	check(l.t, err)
	check(l.t, n.Work(loaded, stages.Config{}))
	return loaded
}

func (l *listener) hear(job client.Job, failAt int) (client.Result, [][]float32) {
	l.mu.Lock()
	l.failAt = failAt
	l.mu.Unlock()
	result := run(l.t, l.hub, job)
	l.mu.Lock()
	defer l.mu.Unlock()
	if result.Error != nil || len(l.states) != len(result.Tokens) || result.Stats.E2E.Retries != min(failAt, 1) {
		l.t.Fatalf("%d states came with %+v", len(l.states), result)
	}
	return result, l.states
}

func TestHiddenStatesAreThoseOfTransformersHoweverTheyAreComputed(t *testing.T) {
	reference := testmodel.Expected(t, "moe")
	data, err := os.ReadFile("testdata/hidden.f32")
	check(t, err)
	want := make([]float32, len(data)/4)
	_, err = binary.Decode(data, binary.LittleEndian, want)
	check(t, err)
	greedy := parseJob(t, `{"prompt":%q,"temperature":0,"ignore_eos":true,"max_tokens":%d}`, reference.Message,
		len(reference.Greedy))
	// This one is long enough for prefix hits, also in its answer.
	long := parseJob(t, `{"prompt":%q,"seed":1,"ignore_eos":true,"max_tokens":100}`, strings.Repeat(reference.Message, 6))

	var first [][]float32
	for name, start := range map[string]func(*listener){
		"one worker": func(l *listener) { l.work("", "prefill", "decode", "postprocess") },
		"a hand-off": func(l *listener) { l.work("", "prefill", "postprocess"); l.work("", "decode") },
		"three parts": func(l *listener) {
			for _, layers := range []string{"0-0", "1-1", "2-2"} {
				l.work(layers, node.EngineStages()...)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newListener(t, node.ModelPipeline())
			start(l)
			result, states := l.hear(greedy, 0)
			if off := relativeError(slices.Concat(states...), want); !slices.Equal(result.Tokens, reference.Greedy) ||
				!(off < 0.005) {
				t.Errorf("the tokens are %v, and their states are off by %v", result.Tokens, off)
			}
			for _, failAt := range []int{0, 0, 1, 80, 100} {
				result, states = l.hear(long, failAt)
				if first == nil {
					first = states
				}
				if !slices.EqualFunc(states, first, slices.Equal) {
					t.Errorf("other states after a failure at token %d", failAt)
				}
			}
			if result.Usage.CachedTokens == 0 {
				t.Error("no prefix was hit")
			}
			stopped := long
			stopped.Stop = []string{string([]rune(result.Text)[20:23])}
			_, states = l.hear(stopped, 0)
			if len(states) == len(first) || !slices.EqualFunc(states, first[:len(states)], slices.Equal) {
				t.Errorf("a stop string leaves %d states, or other ones", len(states))
			}
		})
	}
}

func relativeError(got, want []float32) float64 {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	var off, size float64
	for i, w := range want {
		off, size = off+float64((got[i]-w)*(got[i]-w)), size+float64(w*w)
	}
	return math.Sqrt(off / size)
}

func TestASlowReaderOfHiddenStatesPausesOnlyItsJob(t *testing.T) {
	l, wide := newListener(t, node.ModelPipeline()[:2]), testmodel.Small(gguf.Q4_0)
	wide.Layers, wide.Hidden, wide.Heads, wide.KVHeads, wide.Experts, wide.TopK = 1, 1024, 8, 1, 2, 1
	l.path = filepath.Join(t.TempDir(), "wide.gguf")
	check(t, wide.Write(t.Context(), l.path, progress.Reporter{}))
	e := l.work("", "prefill", "decode").Engine
	const tokens = 1900 // with 7.4 MiB of states, of which up to 7 may be on their way
	job := parseJob(t, `{"prompt":[10,11],"seed":1,"ignore_eos":true,"max_tokens":%d}`, tokens)

	l.mu.Lock() // which keeps the stage from reading
	finished := make(chan client.Result)
	go func() { finished <- run(t, l.hub, job) }()
	watch := e.NewSequence() // with one layer, its progress counts the engine's steps
	for before, tick := int64(0), time.Tick(200*time.Millisecond); before == 0 || watch.Progress() != before; <-tick {
		before = watch.Progress()
	}
	watch.Release()
	if watch.Progress() >= tokens {
		t.Error("decode ran to its end with nobody reading")
	}
	other := job
	other.FinalStage = "decode"
	want := run(t, l.hub, other)
	l.mu.Unlock()

	got := <-finished
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(got.Tokens, want.Tokens) || len(l.states) != len(want.Tokens) {
		t.Errorf("after the pause, there are %d states and other tokens", len(l.states))
	}
}
