// Package engine runs one model for all the sequences of a process.
//
// One loop owns the compute threads, the weights, the expert cache and the KV pool. It alternates between
// a decode step and a few layers of a prefill chunk. rank.go says who goes first, schedule.go how the time is
// divided, and preempt.go who gives up pages. A sequence's bits never depend on what it shared a batch with.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/host/cores"
	"github.com/sluice/sluice/internal/host/release"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/metrics"
)

// Limits of the settings.
const (
	MaxThreads      = 1024
	MaxBatch        = 1024
	MaxPrefillChunk = 8192
)

const defaultMaxBatch = 32

var (
	// ErrContextExceeded says that a sequence would grow past Info.Context.
	ErrContextExceeded = errors.New("context exceeded")
	// ErrClosed says that the engine was closed, or the sequence released.
	ErrClosed = errors.New("the engine has stopped, or the sequence was released")
)

// Config holds the user's settings. Each one's zero value leaves it to the engine.
type Config struct {
	Threads      int
	MaxBatch     int // sequences in a decode step
	Context      int // tokens in a sequence
	PrefillChunk int // tokens in a prefill pass
	Layers       model.Selection
	ISA          string
	MemoryBytes  int64
	Experts      experts.Options
	GPU          GPUOptions
	Prefix       PrefixOptions
	Log          *slog.Logger
}

func (c Config) validate() error {
	for _, s := range []struct {
		name        string
		value, most int
	}{{"threads", c.Threads, MaxThreads}, {"max-batch", c.MaxBatch, MaxBatch}, {"prefill-chunk", c.PrefillChunk, MaxPrefillChunk}} {
		if s.value < 0 || s.value > s.most {
			return fmt.Errorf("--%s is %d; it must be from 1 to %d, or 0 for automatic", s.name, s.value, s.most)
		}
	}
	if c.Prefix.DiskBytes > 0 && (c.Prefix.IsOff || c.Prefix.Dir == "") {
		return errors.New("--prefix-cache-disk needs a --cache-dir, and a --prefix-cache that is not off")
	}
	if c.Prefix.DiskBytes > 0 && c.Layers != (model.Selection{}) {
		return errors.New("--prefix-cache-disk does not work with --layers: no one part has a prefix's KV")
	}
	if parts := c.Layers.Parts(); parts > MaxParts {
		return fmt.Errorf("--layers: a model can be split into at most %d parts, not %d", MaxParts, parts)
	}
	return c.GPU.Validate()
}

// describe checks the settings and the model, and leaves it the layers that this engine computes.
func describe(file *gguf.File, config Config) (*model.Model, kv.Sizes, error) {
	if err := config.validate(); err != nil {
		return nil, kv.Sizes{}, err
	}
	m, err := model.Describe(file)
	if err != nil {
		return nil, kv.Sizes{}, err
	}
	statePages := round.Pieces(m.StateBytes(), m.PageBytes())
	if err := m.Select(config.Layers); err != nil {
		return nil, kv.Sizes{}, fmt.Errorf("--layers: %w", err)
	}
	return m, kv.Sizes{PageBytes: m.PageBytes(), StateBytes: m.StateBytes(), StatePages: statePages}, nil
}

// Info is what an engine chose. In a ring, Context, MaxBatch and Lossy are those of all parts together.
type Info struct {
	Range                             model.Range // its own
	Layers                            int         // the model's
	Context, Vocab, Threads, MaxBatch int
	ISA                               string
	Lossy                             []string // settings that can change a job's tokens
	Budget                            Budget
}

// Engine is a loaded model. It is safe for concurrent use.
type Engine struct {
	info  Info // the lock guards what a ring changes
	log   *slog.Logger
	model *model.Model
	hardware
	disk    *disk // nil without a store for the prefix cache
	release string

	ownLossy   []string
	isChunkSet bool // by the user
	isTracing  bool // so every token must be routed

	wakeUp  chan struct{}
	stopped chan struct{}
	layers  atomic.Int64 // computed so far, in a ring also by the followers

	// mu guards these and the sequences. The loop holds it except while it computes.
	mu        sync.Mutex
	isClosed  bool
	sequences []*Sequence         // oldest first
	requests  map[string]*request // those with a name
	pool      kv.Pool
	prefixes  *kv.Cache

	sequenceCount uint64
	chunkRows     int // the most tokens in a chunk
	idle          IdleLimits
	floorJobs     int // that may still end before the prefix cache gives up its floor
	link          *Link
	leader        *leader // while there is a link, one of these two is not nil
	follower      *follower

	// Only the loop uses these.
	prefill, decode, express batch // the last two share a model.Pass
	batches                  int
	owedToDecode             time.Duration              // below zero, decode is ahead of the chunk
	isStuck                  bool                       // no call could go on, so the rules for taking pages are looser
	layerTime                func(*batch) time.Duration // stands in for the clock in tests

	// The loop's scratch.
	ranked, ready []*call
	counted       map[*kv.Entry]struct{}
	makers        map[kv.Key]*Sequence // by prompt
}

// Open loads the model in file, which must stay open as long as the engine.
func Open(ctx context.Context, file *gguf.File, config Config) (*Engine, error) {
	e, err := newEngine(ctx, file, config)
	if err == nil {
		go e.loop()
	}
	return e, err
}

// newEngine returns an engine whose loop has not started.
func newEngine(ctx context.Context, file *gguf.File, config Config) (*Engine, error) {
	m, sizes, err := describe(file, config)
	if err != nil {
		return nil, err
	}
	config.Threads = cmp.Or(config.Threads, cores.Usable())
	h, budget, err := planHardware(m, sizes, config)
	if err != nil {
		return nil, err
	}
	e := &Engine{
		info: Info{
			Range: m.Range, Layers: m.Layers, Vocab: m.Vocab, Threads: config.Threads, ISA: h.arithmetic(), Budget: budget,
		},
		log: cmp.Or(config.Log, slog.New(slog.DiscardHandler)), model: m, hardware: h, release: release.Name(),
		requests: map[string]*request{}, counted: map[*kv.Entry]struct{}{}, makers: map[kv.Key]*Sequence{},
		wakeUp: make(chan struct{}, 1), stopped: make(chan struct{}),
		pool: kv.Pool{Sizes: sizes}, decode: batch{kind: decodePass}, express: batch{kind: expressPass},
		isChunkSet: config.PrefillChunk > 0, isTracing: config.Experts.Trace != "",
	}
	e.prefixes = kv.NewCache(&e.pool)
	e.log.Info("engine", append([]any{"layers", m.Range.String(), "threads", config.Threads, "isa", h.isa}, budget.logAttrs()...)...)
	if err := e.load(ctx, file, config); err != nil {
		return nil, errors.Join(err, e.free())
	}
	if err := e.openDisk(ctx, file, config.Prefix); err != nil {
		return nil, errors.Join(err, e.free())
	}
	return e, nil
}

func (e *Engine) load(ctx context.Context, file *gguf.File, config Config) (err error) {
	m, budget := e.model, e.info.Budget
	if err := e.openHardware(ctx, file, config); err != nil {
		return err
	}
	e.pool.Device, e.ownLossy = e.device, e.info.Lossy
	e.fitTo(nil)
	if e.prefill.pass, err = m.NewPass(budget.PrefillRows); err != nil {
		return err
	}
	e.decode.pass, err = m.NewPass(budget.UnbrokenRows())
	e.express.pass = e.decode.pass
	return err
}

// Close ends every call with ErrClosed, and frees all memory.
func (e *Engine) Close() error {
	e.mu.Lock()
	wasClosed := e.isClosed
	e.isClosed = true
	e.mu.Unlock()
	e.wake()
	<-e.stopped
	if wasClosed {
		return nil
	}
	return e.free()
}

func (e *Engine) free() error {
	e.disk.close()
	e.mu.Lock()
	e.prefixes.Clear()
	e.mu.Unlock()
	return e.closeHardware()
}

func (e *Engine) wake() {
	select {
	case e.wakeUp <- struct{}{}:
	default:
	}
}

// Info returns what the engine chose at its start, or when it last joined a ring.
func (e *Engine) Info() Info {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.info
}

// Experts returns the expert cache, or nil for a dense model.
func (e *Engine) Experts() *experts.Cache { return e.cache }

// Snapshot returns the engine's present state.
func (e *Engine) Snapshot() *metrics.Engine {
	e.mu.Lock()
	idle, sequences := e.prefixes.Idle(), len(e.sequences)
	if f := e.follower; f != nil {
		idle, sequences = min(f.idlePages, e.pool.Used()), len(f.jobs)
	}
	s := &metrics.Engine{
		Sequences: sequences, GPU: e.info.Budget.GPU.Name,
		KVBytes: e.kvBytes(e.pool.Used() - idle), KVIdleBytes: e.kvBytes(idle), KVLimitBytes: e.kvBytes(e.pool.Limit),
	}
	e.mu.Unlock()
	if s.VRAMBytes = e.vramBytes(); e.cache != nil {
		s.ExpertCache = new(e.cache.Snapshot())
	}
	return s
}

func (e *Engine) kvBytes(pages int) int64 { return int64(pages) * e.pool.UnitBytes() }
