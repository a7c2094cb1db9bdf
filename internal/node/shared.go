package node

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/disktable"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/cores"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/node/residency"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/prefill"
)

// MaxModels may share a process.
const MaxModels = 16

// NamedFile is a model's file, and the name under which it is served.
type NamedFile struct {
	Name string
	File *gguf.File
}

// Shared is several models in one process. They share its threads and its memory budget. Each has a worker of its own.
type Shared struct {
	models  []*languageModel
	set     *residency.Set
	threads int
	readers int // of one model's experts

	heapBytes, requestBytes int64
	// workerBytes is the part of requestBytes for the jobs of one model.
	workerBytes int64
	moves       atomic.Int64 // see progress
}

// Share plans for the named stages of several models, and loads no weights. It owns the files from now on, even after an error.
func Share(files []NamedFile, names []string, config engine.Config) (*Shared, error) {
	config.Turns, config.Threads = cpu.NewTurns(), cmp.Or(config.Threads, cores.Usable())
	s := &Shared{threads: config.Threads, readers: config.Experts.AllReaders()}
	for _, f := range files {
		s.models = append(s.models, &languageModel{name: f.Name, file: f.File, stages: names, config: config})
	}
	if err := s.plan(config.MemoryBytes); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Shared) plan(memoryBytes int64) error {
	totalBytes, source, err := planner.Total(memoryBytes)
	if err != nil {
		return err
	}
	var needs []residency.Needs
	var wantedBytes, leastBytes int64
	vocab := 0
	for _, m := range s.models {
		own, tokens, err := m.measure()
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		needs, vocab = append(needs, own), vocab+tokens
		wantedBytes, leastBytes = wantedBytes+own.WantedBytes, max(leastBytes, own.LeastBytes)
	}
	process := s.planProcess(totalBytes, wantedBytes, vocab)
	if neededBytes := process.TotalBytes + leastBytes; neededBytes > totalBytes {
		for tried := totalBytes; neededBytes > tried; { // a larger budget has more for requests
			tried = neededBytes
			neededBytes = s.planProcess(tried, wantedBytes, vocab).TotalBytes + leastBytes
		}
		return fmt.Errorf("the memory budget of %s (from %s) is too small: these models need --memory %dMiB or more",
			memory.FormatSize(totalBytes), source, (neededBytes+1<<20-1)>>20)
	}
	s.set, s.heapBytes = residency.New(totalBytes-process.TotalBytes), process.HeapBytes
	for i, share := range residency.Divide(totalBytes-process.TotalBytes, needs) {
		m := s.models[i]
		if err := m.prepare(share); err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		m.slot = s.set.Add(m, share)
		s.heapBytes += m.info.Budget.HeapBytes
	}
	return nil
}

// planProcess gives half of the allowance to an orchestrator, and divides the rest among the workers. None gets less than the
// worker of a single model may.
func (s *Shared) planProcess(totalBytes, modelsBytes int64, vocab int) planner.Process {
	halfBytes, count := memory.AllowanceBeside(totalBytes, modelsBytes)/2, int64(len(s.models))
	s.workerBytes = max(halfBytes/count, memory.LeastAllowanceBytes/2)
	s.requestBytes = halfBytes + count*s.workerBytes
	return planner.PlanProcess(s.requestBytes, 0, vocab)
}

// TuneRuntime fits the Go runtime to the models. It is for a process that runs nothing else.
func (s *Shared) TuneRuntime() {
	readers := s.readers
	if slices.ContainsFunc(s.models, func(m *languageModel) bool { return m.info.Budget.TableBytes > 0 }) {
		readers += disktable.Readers
	}
	runtime.GOMAXPROCS(s.threads + readers + messageThreads)
	debug.SetMemoryLimit(s.heapBytes)
}

// Err says why one of the models can run no jobs at present. s may be nil.
func (s *Shared) Err() error {
	if s == nil {
		return nil
	}
	for _, m := range s.models {
		if err := m.err(); err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return nil
}

// Close frees the engines and closes the files.
func (s *Shared) Close() {
	if s.set != nil {
		s.set.Close()
	}
	for _, m := range s.models {
		m.file.Close()
	}
}

// progress changes while any model computes or loads, so that a job which waits for memory is not taken for stalled.
func (s *Shared) progress() int64 {
	if s.set.IsMoving() {
		s.moves.Add(1)
	}
	sum := s.moves.Load()
	for _, m := range s.models {
		sum += m.progress()
	}
	return sum
}

// whenLoaded runs a stage while its model is held in memory. isUnderWay is for a stage that follows another of the same model here.
func (s *Shared) whenLoaded(slot *residency.Slot, isUnderWay bool, stage stages.Stage) stages.Stage {
	return stages.Func(func(ctx context.Context, task *stages.Task) error {
		since := time.Now()
		task.Watch(s.progress)
		release, err := slot.Hold(ctx, isUnderWay)
		if err != nil {
			return err
		}
		defer release()
		task.Watch(nil)
		task.Account(since, map[string]time.Duration{metrics.LedgerModelWait: time.Since(since)})
		return stage.Process(ctx, task)
	})
}

// WorkShared starts a worker for each of the models. The node owns them from now on, even after an error.
func (n *Node) WorkShared(s *Shared, config stages.Config) error {
	n.Shared = s
	replica, _, err := protocol.NameWorker(config.Replica)
	if err != nil {
		return err
	}
	config.Prefix, config.Log, config.MemoryBytes = n.config.Prefix, n.config.Log, s.requestBytes/int64(len(s.models))
	if n.Orchestrator != nil {
		config.MemoryBytes = s.workerBytes
		n.Orchestrator.Allowance().Resize(s.requestBytes - int64(len(s.models))*s.workerBytes)
	}
	for _, m := range s.models {
		config.Models = append(config.Models, offer(m.name, m.stages)...)
	}
	for i, m := range s.models {
		config.ID, config.Replica = wire.NewID(), replicaOf(replica, m.name, i)
		config.Engine, config.Status, config.KeepsJobs = m.snapshot, m.err, !m.share.IsReserved
		m.conn, m.prefix, m.inbox = n.Conn, wire.Prefix(n.config.Prefix), config.ID
		specs := slices.Clone(m.specs)
		for i, spec := range specs {
			if needsEngine(spec.Name) {
				specs[i].Stage = s.whenLoaded(m.slot, spec.Name != prefill.Name && slices.Contains(m.stages, prefill.Name), spec.Stage)
			}
		}
		worker, err := stages.Start(n.Conn, config, specs...)
		if err != nil {
			return err
		}
		n.workers = append(n.workers, worker)
	}
	return nil
}

// replicaOf names the worker of a process's model in stats. Where the model's name is too long, its number stands for it.
func replicaOf(process, model string, index int) string {
	if name := process + "/" + model; len(name) <= protocol.MaxReplicaBytes {
		return name
	}
	return fmt.Sprintf("%s/%d", wire.Clip(process, protocol.MaxReplicaBytes-16), index+1)
}

// offer says what a language model can do, if its jobs start in one of the named stages.
func offer(model string, names []string) []client.Model {
	if !slices.Contains(names, prefill.Name) {
		return nil
	}
	return []client.Model{{Name: model, Abilities: []client.Ability{client.Generate}}}
}
