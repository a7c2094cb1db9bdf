package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/cores"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/node/residency"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/encode"
	"github.com/sluice/sluice/stages/postprocess"
	"github.com/sluice/sluice/stages/prefill"
)

// MaxModels may share a process.
const MaxModels = 16

// NamedFile is a model's file, and the name under which it is served.
type NamedFile struct {
	Name  string
	File  *gguf.File
	Sight *vision.Model // from OpenSight; may be nil
	Flags metrics.ModelFlags
}

// Close closes the model's files.
func (f NamedFile) Close() {
	_ = f.Sight.Close() // it is not loaded
	f.File.Close()
}

// Shared is models that load for their first jobs, in one process. They share its threads and its memory budget. Each has a worker of its own.
type Shared struct {
	models []sharedModel
	set    *residency.Set
	tuning tuning

	vocab int        // of all models together
	mu    sync.Mutex // guards what a resize changes: the plan, and which shares are reserved
	sharedPlan
	moves atomic.Int64 // see progress
	// Beside is all the memory of models that were planned by ShareBeside. It is zero for any others.
	Beside planner.Process
}

// Share plans for the named stages of models on the CPU, and loads no weights. It owns the files from now on, even after an error.
func Share(files []NamedFile, names []string, config engine.Config) (*Shared, error) {
	return share(files, names, config, func(s *Shared) error { return s.plan(config) })
}

// ShareBeside is Share for models that run on the CPU beside a [Model], whose engine must leave them Shared.Beside. Each gets what
// it wants.
func ShareBeside(files []NamedFile, names []string, config engine.Config) (*Shared, error) {
	config.Experts = experts.Options{}
	return share(files, names, config, (*Shared).planBeside)
}

func share(files []NamedFile, names []string, config engine.Config, plan func(*Shared) error) (_ *Shared, err error) {
	config.Turns, config.IsShare, config.Threads = cpu.NewTurns(), true, cmp.Or(config.Threads, cores.Usable())
	config.GPU = planner.GPUOptions{}
	s := &Shared{tuning: tuning{threads: config.Threads}}
	for _, f := range files {
		m, refusal := newSharedModel(f, names, config, &s.tuning)
		s.models = append(s.models, m)
		if refusal != nil && err == nil {
			err = fmt.Errorf("%s: %w", f.Name, refusal)
		}
	}
	if err == nil {
		err = plan(s)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// measure returns what each model needs, the sum of what they want, and the size of all their vocabularies.
func (s *Shared) measure() (needs []planner.Needs, wantedBytes int64, vocab int, _ error) {
	for _, m := range s.models {
		own, tokens, err := m.measure()
		if err != nil {
			return nil, 0, 0, fmt.Errorf("%s: %w", m.common().name, err)
		}
		needs, wantedBytes, vocab = append(needs, own), wantedBytes+own.WantedBytes, vocab+tokens
	}
	return needs, wantedBytes, vocab, nil
}

func (s *Shared) planBeside() error {
	needs, wantedBytes, vocab, err := s.measure()
	if err != nil {
		return err
	}
	s.workerBytes = memory.LeastAllowanceBytes
	s.requestBytes = int64(len(s.models)) * s.workerBytes
	heapBytes := planner.PlanProcess(s.requestBytes, 0, vocab).HeapBytes - planner.PlanProcess(0, 0, 0).HeapBytes
	err = s.divide(wantedBytes, needs)
	s.Beside = planner.Process{HeapBytes: s.tuning.heapBytes + heapBytes, TotalBytes: wantedBytes + heapBytes}
	return err
}

func (s *Shared) plan(config engine.Config) (err error) {
	sizes := planner.Sizes{CacheBytes: config.Experts.CacheBytes, CacheShare: config.Experts.CacheShare}
	if sizes.MemoryBytes, sizes.Source, err = planner.Total(config.MemoryBytes); err != nil {
		return err
	}
	needs, _, vocab, err := s.measure()
	if err != nil {
		return err
	}
	s.vocab = vocab
	if s.sharedPlan, err = s.planFor(sizes, needs); err != nil {
		return err
	}
	s.tuning.addHeap(s.process.HeapBytes)
	if err := s.divide(s.modelsBytes(), needs); err != nil {
		return err
	}
	s.budget = s.measureBudget(s.sharedPlan)
	return nil
}

// sharedPlan is what a Shared process sets aside before its models get their shares.
type sharedPlan struct {
	sizes       planner.Sizes
	process     planner.Process
	wantedBytes int64        // by all models together
	budget      sharedBudget // set once the models have their shares

	requestBytes int64
	// workerBytes is the part of requestBytes for the jobs of one model.
	workerBytes int64
}

func (p sharedPlan) modelsBytes() int64 { return p.sizes.MemoryBytes - p.process.TotalBytes }

func (s *Shared) planFor(sizes planner.Sizes, needs []planner.Needs) (sharedPlan, error) {
	var leastBytes, autoLeastBytes, wantedBytes int64
	for _, own := range needs {
		autoLeastBytes = max(autoLeastBytes, own.LeastBytes-own.SetCacheBytes)
		leastBytes, wantedBytes = max(leastBytes, own.LeastBytes), wantedBytes+own.WantedBytes
	}
	totalBytes := sizes.MemoryBytes
	p := s.planProcess(totalBytes, wantedBytes)
	p.sizes, p.wantedBytes = sizes, wantedBytes
	if p.process.TotalBytes+leastBytes > totalBytes {
		neededBytes := s.budgetFor(leastBytes, wantedBytes)
		return p, fmt.Errorf("the memory budget of %s (from %s) is too small: these models need --memory %dMiB or more%s%s",
			memory.FormatSize(totalBytes), sizes.Source, (neededBytes+1<<20-1)>>20, planner.BeyondHost(neededBytes),
			planner.WithAutoCache(neededBytes, s.budgetFor(autoLeastBytes, wantedBytes)))
	}
	return p, nil
}

// divide gives each model its share of the memory that the process leaves them.
func (s *Shared) divide(bytes int64, needs []planner.Needs) error {
	s.set = residency.New(bytes)
	for i, share := range sharesOf(bytes, needs) {
		model, m := s.models[i], s.models[i].common()
		if err := model.prepare(share); err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		m.slot = s.set.Add(model, share)
	}
	return nil
}

// planProcess gives half of the allowance to an orchestrator, and divides the rest among the workers. None gets less than the
// worker of a single model may.
func (s *Shared) planProcess(totalBytes, modelsBytes int64) (p sharedPlan) {
	halfBytes, count := memory.AllowanceBeside(totalBytes, modelsBytes)/2, int64(len(s.models))
	p.workerBytes = max(halfBytes/count, memory.LeastAllowanceBytes/2)
	p.requestBytes = halfBytes + count*p.workerBytes
	p.process = planner.PlanProcess(p.requestBytes, 0, s.vocab)
	return p
}

// TuneRuntime fits the Go runtime to the models. It is for a process that runs nothing else.
func (s *Shared) TuneRuntime() { s.tuning.apply() }

// Err says why one of the models can run no jobs at present. s may be nil.
func (s *Shared) Err() error {
	if s == nil {
		return nil
	}
	for _, m := range s.models {
		if err := m.err(); err != nil {
			return fmt.Errorf("%s: %w", m.common().name, err)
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
		m.common().close()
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

// isUnderWay reports whether a job comes to a stage from another of the model's in this process.
func (m *member) isUnderWay(stage string, job *client.Job) bool {
	if stage == prefill.Name {
		return slices.Contains(m.stages, encode.Name) && job.Needs() == client.See && !job.Tokenize
	}
	return stage != encode.Name && slices.Contains(m.stages, prefill.Name)
}

// whenLoaded runs a stage while its model is held in memory.
func (s *Shared) whenLoaded(m *member, spec stages.Spec) stages.Stage {
	return stages.Func(func(ctx context.Context, task *stages.Task) error {
		task.Watch(s.progress)
		endWait := task.Charge(metrics.LedgerModelWait)
		release, err := m.slot.Hold(ctx, m.isUnderWay(spec.Name, task.Job()))
		endWait()
		if err != nil {
			return err
		}
		defer release()
		task.Watch(nil)
		return spec.Stage.Process(ctx, task)
	})
}

// WorkShared starts a worker for each of the models. The node owns them from now on, even after an error.
func (n *Node) WorkShared(s *Shared, config stages.Config) error {
	n.Shared = s
	defer n.endLoading()
	if err := n.watchSkew(true); err != nil {
		return err
	}
	replica, _, err := protocol.NameWorker(config.Replica)
	if err != nil {
		return err
	}
	config.Prefix, config.Log, config.MemoryBytes = n.config.Prefix, n.config.Log, n.divideSharedAllowance(s)
	for _, m := range s.models {
		config.Models = append(config.Models, m.common().offers...)
	}
	for i, model := range s.models {
		m := model.common()
		config.ID, config.Replica = wire.NewID(), protocol.NameModelWorker(replica, m.name, i)
		config.Engine = n.describer(&m.source, config.Transfer, func() *metrics.Engine { return s.snapshotOf(model) })
		config.Status, config.KeepsJobs = model.err, !m.share.IsReserved
		config.Prefixes = nil
		if l, isLanguage := model.(*languageModel); isLanguage {
			config.Prefixes = l.language.prefixes(m.specs)
		}
		m.conn, m.prefix, m.inbox = n.Conn, wire.Prefix(n.config.Prefix), config.ID
		specs := slices.Clone(m.specs)
		for i, spec := range specs {
			if spec.Name != postprocess.Name {
				specs[i].Stage = s.whenLoaded(m, spec)
			}
		}
		worker, err := stages.Start(n.Conn, config, specs...)
		if err != nil {
			return err
		}
		m.worker, n.workers = worker, append(n.workers, worker)
	}
	return nil
}

// offer says what a language model can do, if its jobs start in one of the named stages.
func offer(model string, names []string, sight *vision.Model) []client.Model {
	if !slices.Contains(names, prefill.Name) {
		return nil
	}
	abilities := []client.Ability{client.Generate}
	if sight != nil {
		abilities = append(abilities, client.See)
	}
	return []client.Model{{Name: model, Abilities: abilities}}
}
