// Package node assembles what one process runs of a pipeline: a connection to NATS, embedded or not, and on it an
// orchestrator, a worker, or both. [StartLocal] makes a whole pipeline in one call.
package node

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/host/cores"
	"github.com/sluice/sluice/internal/host/load"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/skew"
	"github.com/sluice/sluice/internal/node/tap"
	"github.com/sluice/sluice/internal/node/tracing"
	"github.com/sluice/sluice/internal/split"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/encode"
)

// Config says which NATS to use. The zero value is a server in this process, with no port and no files.
type Config struct {
	Remote   broker.Remote // used if it has a URL
	Embedded broker.Config
	Prefix   string
	// ExpectsModel says that a model will share the process, and its budget of MemoryBytes. Zero is the free memory.
	ExpectsModel bool
	MemoryBytes  int64
	Log          *slog.Logger
}

// Node owns its components. A field is nil until its component is started.
type Node struct {
	Conn         *nats.Conn
	Orchestrator *orchestrator.Orchestrator
	Model        *Model             // that is loaded from the start
	Shared       *Shared            // the models that load for their first jobs
	Part         *split.Participant // if the model is split
	Auto         *Auto              // with --layers auto, in place of Model and Part
	Skew         *skew.Watch        // in a worker's process without an orchestrator

	config  Config
	server  *broker.Server
	workers []*stages.Worker
	tap     *tap.Server
	tracer  *tracing.Tracer // nil unless the environment asks for traces
	cores   int             // counted before TuneRuntime changes GOMAXPROCS
	load    load.Meter
	group   func() (name, reason string) // as in split.Config
}

// Connect returns a node that has a connection and nothing else.
func Connect(config Config) (n *Node, err error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	config.Remote.Log, config.Embedded.Log = config.Log, config.Log
	config.Remote.Name = cmp.Or(config.Remote.Name, "sluice")
	config.Embedded.AllowanceBytes = config.allowanceBytes()
	n = &Node{config: config, cores: cores.Usable()}
	if config.Remote.URL != "" {
		n.Conn, err = broker.Connect(config.Remote)
	} else {
		n.server, err = broker.Start(config.Embedded)
	}
	if n.server != nil {
		n.Conn, err = n.server.Connect(config.Remote.Name)
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// URL is where other processes reach the node's NATS, without any secret.
func (n *Node) URL() string {
	if n.server != nil {
		return n.server.URL()
	}
	return broker.Redact(n.config.Remote.URL)
}

// Orchestrate starts an orchestrator, by default of the built-in stages.
func (n *Node) Orchestrate(config orchestrator.Config) (err error) {
	if config.Stages == nil {
		config.Stages = ModelPipeline()
	}
	if !slices.ContainsFunc(config.Stages, func(s orchestrator.Stage) bool { return s.Name == encode.Name }) {
		config.Encoder = encode.Name // unless the name is that of a stage of the user's own
	}
	config.Prefix, config.Log = n.config.Prefix, n.config.Log
	if config.Queue != nil && n.server != nil {
		config.Queue.FreeBytes, config.Queue.DiskErr = n.server.FreeBytes, n.server.StorageErr
	}
	config.MemoryBytes = n.config.allowanceBytes()
	if n.config.ExpectsModel {
		config.MemoryBytes /= 2 // as divideAllowance will
	}
	if n.tracer, err = tracing.Start(n.config.Log); err != nil {
		return err
	}
	if n.tracer != nil {
		config.Trace = n.tracer.Trace
	}
	n.Orchestrator, err = orchestrator.Start(n.Conn, config)
	if err == nil {
		n.Orchestrator.Metrics().SetAddress(n.URL(), n.config.Prefix)
		n.Orchestrator.Metrics().SetLoading(n.config.ExpectsModel)
	}
	return err
}

// Work starts a worker with the model's stages. The node owns the model from now on, even after an error.
func (n *Node) Work(model *Model, config stages.Config) (err error) {
	n.Model = model
	defer n.endLoading()
	if err := n.watchSkew(len(model.Specs) > 0); err != nil {
		return err
	}
	config.MemoryBytes = n.divideAllowance(model.allowanceBytes())
	inbox := wire.NewID()
	if model.Leases != nil {
		model.Leases.Serve(n.Conn, wire.Prefix(n.config.Prefix), inbox)
	}
	if model.Engine != nil && model.Engine.Experts() != nil {
		n.tap, err = tap.Serve(n.Conn, wire.Prefix(n.config.Prefix), model.Engine.Experts().RecordForMerge)
		if err != nil {
			return err
		}
	}
	config.Prefix, config.Log = n.config.Prefix, n.config.Log
	config.ID, config.Engine, config.Status = inbox, n.describer(model.source, config.Transfer, model.snapshot), model.Err
	config.Models, config.Prefixes = offer(model.name, model.Stages(), model.sight), model.prefixes(model.Specs)
	if model.Engine != nil && model.Engine.IsSplit() {
		if err := n.startPart(&config); err != nil || len(model.Specs) == 0 {
			return err
		}
	}
	worker, err := stages.Start(n.Conn, config, model.Specs...)
	if err == nil {
		model.worker, n.workers = worker, append(n.workers, worker)
	}
	return err
}

// watchSkew starts Skew, unless the node has that or an orchestrator. Workers with stages warn by themselves.
func (n *Node) watchSkew(hasStages bool) (err error) {
	if n.Skew != nil || n.Orchestrator != nil {
		return nil
	}
	log := n.config.Log
	if hasStages {
		log = slog.New(slog.DiscardHandler)
	}
	n.Skew, err = skew.Start(n.Conn, wire.Prefix(n.config.Prefix), log)
	return err
}

// Stages names the stages that the node's models run, each once.
func (n *Node) Stages() (names []string) {
	if n.Model != nil {
		names = n.Model.Stages()
	}
	if n.Auto != nil {
		names = ModelStages()
	}
	if n.Shared != nil {
		for _, m := range n.Shared.models {
			names = append(names, m.common().stages...)
		}
	}
	return slices.DeleteFunc(AllStages(), func(name string) bool { return !slices.Contains(names, name) })
}

// State says why a part of a split model serves no jobs, if it does not, and has the fault of any of the node's models.
func (n *Node) State() (state string, fault error) {
	switch {
	case n.Auto != nil:
		return n.Auto.state()
	case n.Part != nil:
		state = n.Part.Status().State
	}
	return state, cmp.Or(n.Model.Err(), n.Shared.Err())
}

// TuneRuntime fits the Go runtime to the node's models. It is for a process that runs nothing else.
func (n *Node) TuneRuntime() {
	if n.Model != nil {
		n.Model.TuneRuntime()
	} else {
		n.Shared.TuneRuntime()
	}
}

// Drain takes no new jobs, and returns when those under way have ended, or ctx has.
func (n *Node) Drain(ctx context.Context) {
	if n.Orchestrator != nil {
		n.Orchestrator.Drain(ctx) // first, since its waiting jobs may need this worker
	}
	n.drainWork(ctx)
}

func (n *Node) drainWork(ctx context.Context) {
	var draining sync.WaitGroup
	if n.Auto != nil {
		draining.Go(func() { n.Auto.drain(ctx) })
	}
	if n.Part != nil {
		draining.Go(func() { n.Part.Drain(ctx) })
	}
	for _, worker := range n.workers {
		draining.Go(func() { worker.Drain(ctx) })
	}
	draining.Wait()
}

// Close stops every component now.
func (n *Node) Close() {
	if n.Orchestrator != nil {
		n.Orchestrator.Close()
	}
	n.closeWork()
	if n.Conn != nil {
		n.Conn.Close()
	}
	if n.server != nil {
		n.server.Close()
	}
	if n.tracer != nil {
		n.tracer.Close()
	}
}

// closeWork stops the workers, and frees their models.
func (n *Node) closeWork() {
	if n.Auto != nil {
		n.Auto.close()
	}
	if n.Part != nil {
		n.Part.Close()
	}
	for _, worker := range n.workers {
		worker.Close()
	}
	if n.tap != nil {
		n.tap.Close()
	}
	if n.Model != nil {
		n.Model.Close()
	}
	if n.Shared != nil {
		n.Shared.Close()
	}
}

// Local describes a whole pipeline in this process. Its zero value works.
type Local struct {
	Flags        metrics.ModelFlags
	Vision       string // as in --vision; empty is off
	Pictures     vision.Options
	Engine       engine.Config
	Orchestrator orchestrator.Config
	Worker       stages.Config
	Log          *slog.Logger
}

// StartLocal returns once a job would run. It opens no port. It owns the file, as Load does.
func StartLocal(ctx context.Context, file *gguf.File, local Local) (*Node, error) {
	var n *Node
	var model *Model
	var shared *Shared
	var starting errgroup.Group
	starting.Go(func() (err error) {
		local.Engine.Log = cmp.Or(local.Engine.Log, local.Log)
		if checkpoint.PurposeOf(&file.Header) != checkpoint.Generate {
			shared, err = Share([]NamedFile{{Name: file.ModelName(), File: file}}, AllStages(), local.Engine)
			return err
		}
		sight, err := OpenSight(file, cmp.Or(local.Vision, VisionOff), local.Pictures, AllStages(), local.Engine)
		if err != nil {
			file.Close()
			return err
		}
		model, err = LoadSeeing(ctx, file, sight, AllStages(), local.Engine)
		return err
	})
	starting.Go(func() (err error) {
		n, err = Connect(Config{ExpectsModel: true, MemoryBytes: local.Engine.MemoryBytes, Log: local.Log})
		if err != nil {
			return err
		}
		local.Orchestrator.QuietWorkers = true
		return n.Orchestrate(local.Orchestrator)
	})
	err := starting.Wait()
	if model != nil {
		model.Flags = local.Flags
	}
	n = cmp.Or(n, &Node{})
	n.Model, n.Shared = model, shared
	if err == nil && shared != nil {
		err = n.WorkShared(shared, local.Worker)
	} else if err == nil {
		err = n.Work(model, local.Worker)
	}
	if err == nil {
		err = n.awaitServing(ctx)
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// awaitServing waits until a job would run, which it never will if the model has failed.
func (n *Node) awaitServing(ctx context.Context) error {
	for !n.Orchestrator.Health().Serving {
		// The worker has just announced itself, so this is brief.
		if err := cmp.Or(n.Model.Err(), wait.Sleep(ctx, time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) endLoading() {
	if n.Orchestrator != nil {
		n.Orchestrator.Metrics().SetLoading(false)
	}
}
