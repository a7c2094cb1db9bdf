// Package engine runs one model for all the sequences of a process, with continuous batching.
//
// One loop owns the compute threads. It alternates between a decode step and a few layers of a prefill chunk, and a
// sequence's bits never depend on what it shared a batch with. The packages below it do the rest: planner divides the
// memory, hardware sets up the devices, paging has the KV pages and the prefix cache, rank says who goes first and who
// is preempted, admission says how many queued sequences run together, draft guesses tokens for speculation,
// ring joins the parts of a split model, and handoff and kvedit move KV in and out.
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

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/hardware"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/engine/ring"
	"github.com/sluice/sluice/internal/host/cores"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
	"github.com/sluice/sluice/metrics"
)

var (
	ErrContextExceeded = errors.New("context exceeded")
	ErrClosed          = errors.New("the engine has stopped, or the sequence was released")
)

const (
	MaxThreads      = 1024
	MaxBatch        = 1024
	MaxPrefillChunk = 8192
)

// Config holds the user's settings. Each one's zero value leaves it to the engine.
type Config struct {
	Threads      int
	MaxBatch     int // sequences in a decode step
	Context      int // tokens in a sequence
	PrefillChunk int // tokens in a prefill pass
	Layers       model.Selection
	KVType       kernels.KVType
	ISA          string
	MemoryBytes  int64
	Experts      experts.Options
	GPU          planner.GPUOptions
	Prefix       PrefixOptions
	Log          *slog.Logger
	// IsSpeculationOff keeps guessed tokens out of the decode steps.
	IsSpeculationOff bool
	// IsUnattended says that nobody waits for any one job, so that all count as queued.
	IsUnattended bool
	// InputBytes is the heap that the process needs beside the pipeline, as to read a file of large jobs.
	InputBytes int64
	// Turns is set if other models or encoders compute in the process.
	Turns cpu.Turns
	// IsShare says that MemoryBytes is this model's own share of the process, without planner.Process.
	IsShare bool
	// Encoders is the part of MemoryBytes for encoders that run beside the engine.
	Encoders planner.Process
	Pictures Pictures
}

// PrefixOptions size the prefix cache. The zero value is an automatic size in memory, and nothing on disk.
type PrefixOptions struct {
	IsOff     bool
	IdleBytes int64 // the most memory in pages that no sequence uses
	DiskBytes int64
	Dir       string // of the store on disk
}

func (c Config) validate() error {
	inRange := func(flag string, value, most int) error {
		if value < 0 || value > most {
			return fmt.Errorf("--%s is %d; it must be from 1 to %d, or 0 for automatic", flag, value, most)
		}
		return nil
	}
	err := cmp.Or(inRange("threads", c.Threads, MaxThreads), inRange("max-batch", c.MaxBatch, MaxBatch),
		inRange("prefill-chunk", c.PrefillChunk, MaxPrefillChunk))
	switch {
	case err != nil:
		return err
	case c.Prefix.DiskBytes > 0 && (c.Prefix.IsOff || c.Prefix.Dir == ""):
		return errors.New("--prefix-cache-disk needs a --cache-dir, and a --prefix-cache that is not off")
	case c.Prefix.DiskBytes > 0 && c.Layers != (model.Selection{}):
		return errors.New("--prefix-cache-disk does not work with --layers: no one part has a prefix's KV")
	case c.KVType != kernels.KVF16 && c.GPU.Open != nil:
		return fmt.Errorf("--kv-type %s does not work on a GPU, which keeps KV only as %s", c.KVType, kernels.KVF16)
	case c.Layers.Parts() > ring.MaxParts:
		return fmt.Errorf("--layers: a model can be split into at most %d parts, not %d", ring.MaxParts, c.Layers.Parts())
	}
	return c.GPU.Validate()
}

// mostParts is zero if it is not known. With --layers auto a ring may grow while a part keeps its layers.
func (c Config) mostParts() int {
	if c.Layers.IsAuto() {
		return ring.MaxParts
	}
	return c.Layers.Parts()
}

// describe checks the settings and the model, and selects the layers that this engine computes.
func describe(file *gguf.File, c Config) (m *model.Model, _ planner.Settings, err error) {
	if err = c.validate(); err == nil {
		m, err = model.Describe(file)
	}
	if err != nil {
		return nil, planner.Settings{}, err
	}
	m.UseKVType(c.KVType)
	statePages := round.Pieces(m.StateBytes(), m.PageBytes())
	if err := m.Select(c.Layers); err != nil {
		return nil, planner.Settings{}, fmt.Errorf("--layers: %w", err)
	}
	return m, planner.Settings{
		Threads: cmp.Or(c.Threads, cores.Usable()), MaxBatch: c.MaxBatch, Context: c.Context, PrefillChunk: c.PrefillChunk,
		MemoryBytes: c.MemoryBytes, PrefixBytes: c.Prefix.IdleBytes, IsPrefixOff: c.Prefix.IsOff, Experts: c.Experts, GPU: c.GPU,
		InputBytes: c.InputBytes, IsShare: c.IsShare, Encoders: c.Encoders,
		PictureBytes: c.Pictures.Bytes, PictureRows: c.Pictures.MostRows, Parts: c.mostParts(),
		WantsHead: !c.IsSpeculationOff && !c.IsUnattended,
		KV:        kv.Sizes{PageBytes: m.PageBytes(), StateBytes: m.StateBytes(), StatePages: statePages, WidePageBytes: m.WidePageBytes()},
	}, nil
}

// Plan returns the budget that Open would choose now, or why it would refuse, and the least memory
// with which it would start. That is zero if no amount helps. Plan needs only the file's header, and
// measures neither headroom nor speeds: for a GPU, it leaves the back end auto open.
func Plan(file *gguf.File, config Config) (budget planner.Budget, leastBytes int64, err error) {
	m, settings, err := describe(file, config)
	if err != nil {
		return budget, 0, err
	}
	card, err := settings.GPU.OpenCard(m)
	if err != nil {
		return budget, 0, err
	}
	if card != nil {
		defer func() { err = errors.Join(err, card.Close()) }()
	}
	oneByte := settings
	oneByte.MemoryBytes = 1
	_, err = planner.Plan(m, oneByte, card)
	if tooLittle, ok := errors.AsType[*planner.TooLittleMemoryError](err); ok {
		leastBytes = tooLittle.LeastBytes
	}
	budget, err = planner.Plan(m, settings, card)
	return budget, leastBytes, err
}

// Info is what an engine chose. In a split model, Context, MaxBatch and Lossy are those of all parts together.
type Info struct {
	Range                             model.Range // the layers that this engine computes
	Layers                            int         // the model's
	Context, Vocab, Threads, MaxBatch int
	Numerics                          string         // device.CPUNumerics or device.CUDANumerics
	Lossy                             []string       // settings that can change a job's tokens
	Budget                            planner.Budget // the one to read; it changes as a resize begins, and Hardware's as it ends
	MaxBackground                     int            // queued sequences that may run together
}

// Engine is a loaded model. It is safe for concurrent use.
type Engine struct {
	config   Config
	file     *gguf.File
	model    *model.Model
	pooling  checkpoint.Pooling
	hardware *hardware.Hardware

	wakeUp  chan struct{}
	stopped chan struct{}
	layers  atomic.Int64 // computed so far, in a split model also by the followers
	context atomic.Int64 // info.Context

	fetchedPieces atomic.Int64

	// mu guards the fields of this group, and each sequence with its call, its rank and its pages. It is also the pager's
	// lock. The loop holds it, except while it computes, sends, sleeps or resizes the expert cache.
	mu        sync.Mutex
	isClosed  bool
	info      Info
	chunkRows int // the most tokens in a chunk
	queue     *rank.Queue
	pager     *paging.Pager
	split     split
	working   work
	recalls   []chan error  // that wait for the expert cache to shrink
	sizes     planner.Sizes // from which info.Budget was planned; a resize changes these, and never config
	resize    *resize       // that waits for the loop, or nil

	background   background
	prefillSpeed prefillSpeed

	// Only the loop uses these.
	prefill, decode, express batch // the last two share a model.Pass
	batches                  int
	owedToDecode             time.Duration              // time that decode may run before the next chunk layer; may be negative
	layerTime                func(*batch) time.Duration // replaces the clock in tests
	speculation              speculation
	ranked, ready            []*call          // scratch
	primaries                map[kv.Key]*call // scratch, by prompt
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
	m, settings, err := describe(file, config)
	if err != nil {
		return nil, err
	}
	if err := fetchIfItFits(ctx, file, m, config); err != nil {
		return nil, err
	}
	log := cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	h, err := hardware.Open(ctx, file, m, settings, config.ISA, log)
	if err != nil {
		return nil, err
	}
	e := &Engine{
		config: config, file: file, model: m, pooling: checkpoint.EmbeddingOf(&file.Header).Pooling, hardware: h,
		wakeUp: make(chan struct{}, 1), stopped: make(chan struct{}),
		decode: batch{kind: decodePass}, express: batch{kind: expressPass}, primaries: map[kv.Key]*call{},
	}
	e.info = Info{Range: m.Range, Layers: m.Layers, Vocab: m.Vocab, Threads: settings.Threads, Numerics: h.Numerics, Budget: h.Budget}
	e.sizes = planner.Sizes{
		MemoryBytes: h.Budget.TotalBytes, Source: h.Budget.Source, CacheBytes: config.Experts.CacheBytes, CacheShare: config.Experts.CacheShare,
	}
	e.pager = paging.New(&e.mu, m, settings.KV, h, log)
	e.queue = rank.NewQueue(e.pager, log)
	e.setParts(nil)
	e.setUpBackground()
	e.prefill.pass, err = m.NewPass(h.Budget.PrefillRows)
	if err == nil {
		e.decode.pass, err = m.NewPass(h.Budget.ShortPassRows())
	}
	e.express.pass = e.decode.pass
	if err == nil {
		err = e.speculation.head.open(m.PredictionHead, h.Device, log)
	}
	if err == nil && config.Prefix.DiskBytes > 0 && h.Budget.PrefixBytes > 0 {
		err = e.pager.OpenDisk(ctx, file, config.Prefix.Dir, config.Prefix.DiskBytes, e.wake)
	}
	if err != nil {
		e.speculation.head.close()
		return nil, errors.Join(err, h.Close())
	}
	return e, nil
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
	e.pager.Close()
	e.speculation.head.close()
	return e.hardware.Close()
}

// Err says why the engine cannot compute. A failed device or an overwritten model file needs a restart, and a read
// that hangs counts until it returns.
func (e *Engine) Err() error { return e.hardware.Err() }

func (e *Engine) IsSplit() bool { return e.model.IsSplit() }

func (e *Engine) IsUnattended() bool { return e.config.IsUnattended }

// Experts returns the expert cache, or nil for a dense model.
func (e *Engine) Experts() *experts.Cache { return e.hardware.Experts }

// Info returns what the engine chose at its start, or when it last joined a ring or was resized.
func (e *Engine) Info() Info {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.info
}

// Context is Info().Context, without a lock.
func (e *Engine) Context() int { return int(e.context.Load()) }

// SetMarkers names the tokens that begin or end a chat turn. The prefix cache may reuse a partial page up to such a token, so
// prompts can share a system message that is shorter than a page.
func (e *Engine) SetMarkers(isMarker func(token int32) bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pager.Prefixes.IsMarker = isMarker
}

func (e *Engine) Snapshot() *metrics.Engine {
	e.mu.Lock()
	p, idle, sequences := e.pager, e.pager.Prefixes.Idle(), len(e.queue.Tickets)
	if e.split.follower != nil {
		idle, sequences = e.split.follower.Held()
	}
	s := &metrics.Engine{Sequences: sequences, KVBytes: p.Bytes(p.Pool.Used() - idle), Preemptions: e.queue.Preemptions}
	s.KVIdleBytes, s.KVLimitBytes = p.Bytes(idle), p.Bytes(p.Pool.Limit)
	s.Setup = e.hardware.Setup(e.info.Budget, e.sizes)
	s.Setup.MaxQueued = e.info.MaxBackground
	e.mu.Unlock()
	e.hardware.Describe(s)
	return s
}
