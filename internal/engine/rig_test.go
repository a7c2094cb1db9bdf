package engine

import (
	"context"
	"log/slog"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine/rank"
)

// rig runs an engine's loop round by round, with a clock that counts rows, so that a schedule is the same every time.
type rig struct {
	*Engine
	t           testing.TB
	jobs        []*rigJob // that have not ended
	layers      []rigLayer
	preemptions int64
}

// rigLayer is a layer that was computed.
type rigLayer struct {
	kind      passKind
	rows      int
	sequences []*Sequence
}

// cost is the layer's time: reading the weights takes as long as four rows.
func (l rigLayer) cost() time.Duration { return time.Duration(4 + l.rows) }

// rigJob decodes greedily as the stages do: in one call for the first token, and another for the rest.
type rigJob struct {
	*Sequence
	ctx          context.Context
	cancel       context.CancelFunc
	prompt       []int32
	steps, taken int
	logits       []float32
	last         int32
	firstTokenAt int // in rig.layers
	result       chan error
	err          error
	hasEnded     bool
}

// preemptionCounter counts the preemptions that an engine logs.
type preemptionCounter struct {
	slog.Handler
	count *int64
}

func (preemptionCounter) Enabled(context.Context, slog.Level) bool { return true }

func (c preemptionCounter) Handle(_ context.Context, record slog.Record) error {
	if strings.Contains(record.Message, "gives up KV") {
		*c.count++
	}
	return nil
}

func newRig(t testing.TB, path string, config Config) *rig {
	r := &rig{t: t}
	config.Threads, config.Log = 1, slog.New(preemptionCounter{slog.DiscardHandler, &r.preemptions})
	e, err := newEngine(t.Context(), openFile(t, path), config)
	if err != nil {
		t.Fatal(err)
	}
	r.Engine = e
	e.layerTime = func(b *batch) time.Duration {
		layer := rigLayer{kind: b.kind}
		for i, c := range b.calls {
			if c != nil {
				layer.rows += len(b.segments[i].Tokens)
				layer.sequences = append(layer.sequences, c.sequence)
			}
		}
		r.layers = append(r.layers, layer)
		return layer.cost()
	}
	t.Cleanup(func() {
		go e.loop()
		err := e.Close()
		requests := reflect.ValueOf(*e.queue).FieldByName("requests").Len()
		if err != nil || e.pager.Pool.Used() != 0 || requests != 0 {
			t.Errorf("%d pages and %d requests are left (%v)", e.pager.Pool.Used(), requests, err)
		}
	})
	return r
}

func (r *rig) start(owner rank.Owner, prompt []int32, steps int) *rigJob {
	j := &rigJob{Sequence: r.NewSequenceFor(owner), prompt: prompt, steps: steps, result: make(chan error, 1)}
	j.ctx, j.cancel = context.WithCancel(r.t.Context())
	r.jobs = append(r.jobs, j)
	r.submit(j, prompt)
	return j
}

func (r *rig) submit(j *rigJob, tokens []int32) {
	go func() {
		_, err := j.Extend(j.ctx, tokens, func(logits []float32) (int32, bool) {
			j.logits, j.last = append(j.logits, logits...), best(logits)
			clear(logits) // as a sampler may
			j.taken++
			if j.taken == 1 {
				j.firstTokenAt = len(r.layers)
			}
			return j.last, j.taken > 1 && j.taken < j.steps
		})
		j.result <- err
	}()
	for !j.hasCall() && len(j.result) == 0 {
		runtime.Gosched()
	}
}

func (j *rigJob) hasCall() bool {
	j.engine.mu.Lock()
	defer j.engine.mu.Unlock()
	return j.ticket.Call() != nil
}

// round runs the loop once, and then moves on the jobs whose calls have ended.
func (r *rig) round() {
	r.mu.Lock()
	r.sweep()
	r.runRound()
	r.mu.Unlock()
	for _, j := range r.jobs {
		if j.hasCall() {
			continue
		}
		j.err = <-j.result
		if j.err == nil && j.taken < j.steps {
			r.submit(j, []int32{j.last})
		} else {
			j.Release()
			j.hasEnded = true
		}
	}
	r.jobs = slices.DeleteFunc(r.jobs, func(j *rigJob) bool { return j.hasEnded })
}

// until runs rounds until a condition holds. It fails if they stop computing, or never get there.
func (r *rig) until(holds func() bool) {
	r.t.Helper()
	const mostRounds = 20_000
	for round := 0; !holds(); round++ {
		layers, jobs := len(r.layers), len(r.jobs)
		r.round()
		if round == mostRounds || len(r.layers) == layers && len(r.jobs) == jobs {
			r.t.Fatalf("%d jobs are stuck after %d rounds", jobs, round)
		}
	}
}

func (r *rig) untilToken(j *rigJob, count int) {
	r.t.Helper()
	r.until(func() bool { return j.taken >= count })
}

func (r *rig) finish() {
	r.t.Helper()
	r.until(func() bool { return len(r.jobs) == 0 })
}

// prefilledRows counts the tokens that went through prefill passes.
func (r *rig) prefilledRows() (rows int) {
	for _, l := range r.layers {
		if l.kind != decodePass {
			rows += l.rows
		}
	}
	return rows / r.info.Layers
}

// wantBits compares ended jobs with their runs alone.
func wantBits(t testing.TB, cold *Engine, jobs ...*rigJob) {
	t.Helper()
	for i, j := range jobs {
		if j.err != nil || !slices.Equal(j.logits, generateAlone(t, cold, j.prompt, j.steps)) {
			t.Errorf("job %d, of %d tokens, has other logits than alone (%v)", i, len(j.prompt), j.err)
		}
	}
}
