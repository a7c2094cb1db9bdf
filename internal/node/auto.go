package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/cores"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/host/release"
	"github.com/sluice/sluice/internal/host/wholefile"
	"github.com/sluice/sluice/internal/node/resize"
	"github.com/sluice/sluice/internal/split/auto"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
)

// AutoConfig describes a worker with --layers auto.
type AutoConfig struct {
	// Open opens the model's file anew, for each range of layers. It tells watch of a download.
	Open     func(watch func(status string)) (*gguf.File, error)
	Name     string // empty for the model's own
	Flags    metrics.ModelFlags
	Stages   []string
	Vision   string // as in --vision; empty is off
	Pictures vision.Options
	Engine   engine.Config // without Layers
	Worker   stages.Config

	RejoinTimeout time.Duration
	// TunesRuntime is for a process that runs nothing else.
	TunesRuntime bool
	// BytesPerSecond, if set, replaces the measured speed.
	BytesPerSecond int64
	// FreeBytes, if set, replaces wholefile.FreeBytes.
	FreeBytes func(dir string) (bytes int64, known bool)
}

// Auto is a worker that holds the layers which it is given. It runs each range as a node of its own, on the same connection.
type Auto struct {
	node        *Node
	worker      *auto.Worker
	fingerprint string // of the file and its chat template
	stop        context.CancelFunc
	goroutines  sync.WaitGroup

	// busy is held by a load, an unload or a resize, and guards these.
	busy     sync.Mutex
	config   AutoConfig
	sees     bool              // as a leader
	capacity protocol.Capacity // by memory alone
	disk     layerDisk

	mu    sync.Mutex // is held to use part, which is then not closed
	part  *Node      // nil while no layers are loaded
	sizes planner.Sizes
}

// WorkAuto measures the node, and offers it to the orchestrators. It returns before any layers are loaded. It closes file, which
// needs only a header.
func (n *Node) WorkAuto(ctx context.Context, file *gguf.File, config AutoConfig) (err error) {
	defer n.endLoading()
	defer file.Close()
	config.Name = cmp.Or(config.Name, file.ModelName())
	if purpose := checkpoint.PurposeOf(&file.Header); purpose != checkpoint.Generate {
		return fmt.Errorf("--layers is for a model that generates text, and %s can only %s", config.Name, purpose)
	}
	config.Engine.Log, config.Engine.Threads = cmp.Or(config.Engine.Log, n.config.Log), cmp.Or(config.Engine.Threads, cores.Usable())
	config.Vision = cmp.Or(config.Vision, VisionOff)
	if err := n.watchSkew(false); err != nil {
		return err
	}
	if config.FreeBytes == nil {
		config.FreeBytes = wholefile.FreeBytes
	}
	if isPartial(file) {
		config.Engine.InputBytes += downloadHeapBytes
	}
	a := &Auto{node: n, config: config, stop: func() {}}
	// The budget is fixed now, so that every range that it has offered to hold will load.
	a.sizes = planner.Sizes{CacheBytes: config.Engine.Experts.CacheBytes, CacheShare: config.Engine.Experts.CacheShare}
	if a.sizes.MemoryBytes, a.sizes.Source, err = planner.Total(config.Engine.MemoryBytes); err != nil {
		return err
	}
	if a.fingerprint, err = fingerprintOf(file); err != nil {
		return err
	}
	self := protocol.AutoStatus{Release: release.Name(), RejoinTimeout: config.RejoinTimeout}
	self.Model, self.Fingerprint = config.Name, a.fingerprint+"+kv="+config.Engine.KVType.String()
	if self.Replica, self.Host, err = protocol.NameWorker(config.Worker.Replica); err != nil {
		return err
	}
	capacity, err := a.survey(file)
	if err != nil {
		return err
	}
	a.busy.Lock() // until a.worker is set
	defer a.busy.Unlock()
	if a.worker, err = auto.StartWorker(n.Conn, wire.Prefix(n.config.Prefix), self, autoLoader{a}, n.config.Log); err != nil {
		return err
	}
	n.Auto = a
	if isPartial(file) {
		if err := a.surveyDisk(ctx); err != nil {
			return err
		}
		var watching context.Context
		watching, a.stop = context.WithCancel(context.Background())
		a.goroutines.Go(func() { a.watchDisk(watching) })
	}
	if capacity.BytesPerSecond == 0 {
		if capacity.BytesPerSecond, err = engine.MeasureSpeed(ctx, file, a.engineConfig(protocol.Range{})); err != nil {
			return err
		}
	}
	a.config.BytesPerSecond = capacity.BytesPerSecond
	a.offer(capacity)
	return nil
}

func (a *Auto) close() {
	a.stop()
	a.goroutines.Wait()
	a.worker.Close()
}

func fingerprintOf(file *gguf.File) (string, error) {
	fingerprint, err := file.Fingerprint()
	return chat.Fingerprint(fingerprint, file.Metadata), err
}

func (a *Auto) engineConfig(layers protocol.Range) engine.Config {
	config := a.config.Engine
	config.Layers = model.Assigned(model.Range(layers))
	config.MemoryBytes, config.Experts.CacheBytes, config.Experts.CacheShare = a.sizes.MemoryBytes, a.sizes.CacheBytes, a.sizes.CacheShare
	return config
}

// survey works out which layers fit in the budget.
func (a *Auto) survey(file *gguf.File) (c protocol.Capacity, _ error) {
	whole, err := model.Describe(file)
	if err != nil {
		return c, err
	}
	blocks := whole.Blocks()
	if len(blocks) > protocol.MaxBlocks {
		return c, fmt.Errorf("--layers auto divides up to %d layers, and this model has %d", protocol.MaxBlocks, whole.Layers)
	}
	first, err := a.planSight(file, protocol.Range(blocks[0].Range))
	if err != nil {
		return c, err
	}
	others, err := a.planSight(file, protocol.Range(blocks[len(blocks)-1].Range))
	if err != nil {
		return c, err
	}
	a.sees = first.sight != nil
	c = protocol.Capacity{MemoryBytes: a.sizes.MemoryBytes, Threads: a.config.Engine.Threads, BytesPerSecond: a.config.BytesPerSecond, Cuts: []int{0}}
	for _, b := range blocks {
		c.Cuts, c.Bytes, c.WorkBytes = append(c.Cuts, b.End), append(c.Bytes, max(1, b.Bytes)), append(c.WorkBytes, max(1, b.WorkBytes))
	}
	ends, err := engine.Survey(file, first.config, others.config)
	c.Starts, c.Serves, c.Holds = ends[planner.Starts], ends[planner.Serves], ends[planner.Holds]
	return c, err
}

// planSight returns what a load of some layers would start from. Its image encoder, if it has one, is closed.
func (a *Auto) planSight(file *gguf.File, layers protocol.Range) (s *source, err error) {
	s = &source{stages: a.config.Stages, config: a.engineConfig(layers)}
	if s.sight, err = OpenSight(file, a.config.Vision, a.config.Pictures, s.stages, s.config); err != nil {
		return nil, err
	}
	return s, errors.Join((&language{source: s}).fitToStages(), s.sight.Close())
}

func (a *Auto) offer(c protocol.Capacity) {
	a.capacity = c
	c = a.disk.limit(c)
	a.node.config.Log.Info("offering this worker for layers", "memory", memory.FormatSize(c.MemoryBytes), "memory_from", a.sizes.Source,
		"threads", c.Threads, "speed", memory.FormatSize(c.BytesPerSecond)+"/s",
		"layers", c.Cuts[len(c.Cuts)-1], "first_layers_in_memory", c.Cuts[c.Holds[0]], "first_layers_at_most", c.Cuts[c.Starts[0]])
	a.worker.SetCapacity(c)
}

// open fails if the file is no longer that of the model which the worker has offered.
func (a *Auto) open() (*gguf.File, error) {
	file, err := a.config.Open(a.worker.SetProgress)
	if err != nil {
		return nil, err
	}
	fingerprint, err := fingerprintOf(file)
	if err == nil && fingerprint != a.fingerprint {
		err = fmt.Errorf("%s has changed since this worker started: restart to use the new one", a.config.Name)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func (a *Auto) load(ctx context.Context, layers protocol.Range) (*Model, error) {
	file, err := a.open()
	if err != nil {
		return nil, err
	}
	config, mode := a.engineConfig(layers), a.config.Vision
	if layers.First == 0 { // as in the survey, which has left room for pictures or none
		mode = VisionOff
		if a.sees {
			mode = VisionOn
		}
	}
	sight, err := OpenSight(file, mode, a.config.Pictures, a.config.Stages, config)
	if err != nil {
		file.Close()
		return nil, err
	}
	m, err := LoadSeeing(ctx, file, sight, a.config.Stages, config)
	if err == nil {
		m.Rename(a.config.Name)
		m.Flags = a.config.Flags
	}
	return m, err
}

func (a *Auto) group() (name, reason string) {
	order := a.worker.Order()
	return cmp.Or(order.Division.Group, order.Division.ID), order.Reason // without a seat it is alone, until it is unloaded
}

func (a *Auto) state() (state string, fault error) {
	status := a.worker.Status()
	if status.Fault != "" {
		fault = errors.New(status.Fault)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.part == nil:
		return cmp.Or(status.State, protocol.PartJoining), fault
	case a.part.Part != nil:
		return a.part.Part.Status().State, fault
	}
	return "", fault // it holds the whole model
}

func (a *Auto) drain(ctx context.Context) {
	a.worker.Drain()
	a.mu.Lock()
	part := a.part
	a.mu.Unlock()
	if part != nil {
		part.drainWork(ctx)
	}
}

func (a *Auto) division() *resize.Division {
	a.mu.Lock()
	defer a.mu.Unlock()
	d := &resize.Division{Cache: resize.Cache{Bytes: a.sizes.CacheBytes, Share: a.sizes.CacheShare}}
	if a.part != nil {
		d = a.part.Division()
	}
	d.MemoryBytes, d.MemoryFrom = a.sizes.MemoryBytes, a.sizes.Source
	return d
}

// resize changes the budget of the loaded layers and of all later ones, and offers the worker anew.
func (a *Auto) resize(change resize.Change) (result resize.Result, err error) {
	if !a.busy.TryLock() {
		return result, errors.New("it is loading layers: try again when it is ready")
	}
	defer a.busy.Unlock()
	since := time.Now()
	result.Before = *a.division()
	file, err := a.open()
	if err != nil {
		return result, err
	}
	defer file.Close()
	var sizes planner.Sizes
	if a.part == nil {
		sizes, err = a.node.changeSizes(a.sizes, change, result.Before)
	} else if _, err = a.part.Resize(change); err == nil {
		sizes = a.part.Model.sizes()
	}
	if err != nil {
		return result, err
	}
	if change.MemoryBytes == nil {
		sizes.Source = a.sizes.Source
	}
	a.mu.Lock()
	a.sizes = sizes
	a.mu.Unlock()
	result.After, result.Took = *a.division(), time.Since(since)
	capacity, err := a.survey(file)
	if err != nil {
		return result, fmt.Errorf("resized, but cannot work out which layers fit now: %w", err)
	}
	a.offer(capacity)
	return result, nil
}

// autoLoader is an Auto as package auto knows it.
type autoLoader struct{ *Auto }

func (a autoLoader) Fetch(ctx context.Context, layers protocol.Range) error {
	a.busy.Lock()
	defer a.busy.Unlock()
	return a.disk.download(ctx, layers)
}

func (a autoLoader) Load(ctx context.Context, layers protocol.Range) error {
	a.busy.Lock()
	defer a.busy.Unlock()
	m, err := a.load(ctx, layers)
	if err != nil {
		return err
	}
	if a.config.TunesRuntime {
		m.TuneRuntime()
	}
	n := a.node
	part := &Node{Conn: n.Conn, Orchestrator: n.Orchestrator, Skew: n.Skew, config: n.config, cores: n.cores, group: a.group}
	if err := part.Work(m, a.config.Worker); err != nil {
		part.closeWork()
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.part = part
	return nil
}

func (a autoLoader) Unload() {
	a.busy.Lock()
	defer a.busy.Unlock()
	a.mu.Lock()
	part := a.part
	a.part = nil
	a.mu.Unlock()
	part.closeWork()
	debug.FreeOSMemory()
}

func (a autoLoader) Err() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.part == nil {
		return nil
	}
	return a.part.Model.Err()
}
