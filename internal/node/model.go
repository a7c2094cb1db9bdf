package node

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/disktable"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages/builtin"
	"github.com/sluice/sluice/stages/decode"
	"github.com/sluice/sluice/stages/encode"
	"github.com/sluice/sluice/stages/postprocess"
	"github.com/sluice/sluice/stages/prefill"
)

// ModelStages names the built-in stages of the pipeline, in their order.
func ModelStages() []string { return []string{prefill.Name, decode.Name, postprocess.Name} }

// AllStages adds the stage that only some jobs go through.
func AllStages() []string { return append(ModelStages(), encode.Name) }

// ModelPipeline is the default pipeline, of the built-in stages.
func ModelPipeline() (pipeline []orchestrator.Stage) {
	for _, name := range ModelStages() {
		pipeline = append(pipeline, orchestrator.Stage{Name: name, Stream: true})
	}
	return pipeline
}

// Model is a loaded model with the stages that run on it.
type Model struct {
	builtin.Set
	Engine            *engine.Engine // nil for postprocess alone
	file              *gguf.File
	sight             *vision.Model // nil if it cannot see
	name, fingerprint string
	readers           int // of experts
	log               *slog.Logger
}

// Load loads what the named stages need. It owns the file from now on, even after an error.
func Load(ctx context.Context, file *gguf.File, names []string, config engine.Config) (*Model, error) {
	return LoadSeeing(ctx, file, nil, names, config)
}

// LoadSeeing is Load for a model that may have an image encoder, which it then owns too.
func LoadSeeing(ctx context.Context, file *gguf.File, sight *vision.Model, names []string, config engine.Config) (*Model, error) {
	m := &Model{file: file, sight: sight, name: file.ModelName(), readers: config.Experts.AllReaders(), log: config.Log}
	if sight != nil && config.GPU.Open == nil {
		config.Turns = cpu.NewTurns()
	}
	tok, names, err := m.load(ctx, names, config)
	if err != nil {
		m.Close()
		return nil, err
	}
	if m.Engine != nil && tok != nil {
		m.Engine.SetMarkers(tok.IsSpecial)
	}
	if m.Engine != nil {
		m.fingerprint = m.Engine.WithKVType(m.fingerprint)
	} else { // postprocess reads only the header, and so serves workers of any KV type
		m.fingerprint, _, _ = strings.Cut(m.fingerprint, "+")
	}
	m.fingerprint = chat.Fingerprint(m.fingerprint, file.Metadata)
	if m.log != nil && slices.Contains(names, prefill.Name) {
		builtin.LogAssumptions(m.log, tok, file.Metadata)
	}
	m.Set = builtin.New(names, m.Engine, tok, file, sight, m.fingerprint)
	return m, nil
}

// load returns the stages to run, which for a part of a split model depend on its layers, and their tokenizer.
func (m *Model) load(ctx context.Context, names []string, config engine.Config) (*tokenizer.Tokenizer, []string, error) {
	if purpose := checkpoint.PurposeOf(&m.file.Header); purpose != checkpoint.Generate {
		return nil, nil, fmt.Errorf("%s generates no text: it can only %s", m.name, purpose)
	}
	names, err := addSight(m.sight, names, &config)
	if err == nil && !slices.ContainsFunc(names, needsEngine) {
		err = checkAlone(config)
	}
	if err != nil {
		return nil, nil, err
	}
	var tok *tokenizer.Tokenizer
	loading, ctx := errgroup.WithContext(ctx)
	// A worker that never decodes has no use for a prediction head.
	config.IsSpeculationOff = config.IsSpeculationOff || len(names) > 0 && !slices.Contains(names, decode.Name)
	openEngine := func() (err error) {
		m.Engine, err = engine.Open(ctx, m.file, config)
		return err
	}
	if config.Layers != (model.Selection{}) {
		if err := openEngine(); err != nil {
			return nil, nil, err
		}
		names = stagesOfPart(m.Engine.Info(), names)
	} else if slices.ContainsFunc(names, needsEngine) {
		loading.Go(openEngine)
	}
	loading.Go(func() (err error) {
		if len(names) > 0 {
			tok, err = tokenizer.New(m.file.Metadata)
			if err != nil {
				return fmt.Errorf("%s: %w", m.file.Path, err)
			}
		}
		m.fingerprint, err = m.file.Fingerprint()
		return err
	})
	err = loading.Wait()
	return tok, names, err
}

// checkAlone refuses encoders that do not fit in a process which has no engine to plan for them.
func checkAlone(config engine.Config) error {
	neededBytes := config.Encoders.TotalBytes + planner.PlanProcess(memory.LeastAllowanceBytes, 0, 0).TotalBytes
	if config.Encoders.TotalBytes > 0 && config.MemoryBytes > 0 && neededBytes > config.MemoryBytes {
		return fmt.Errorf("the memory budget of %s is too small: the image encoder needs --memory %dMiB or more",
			memory.FormatSize(config.MemoryBytes), (neededBytes+1<<20-1)>>20)
	}
	return nil
}

// Stages names the stages that run on the model.
func (m *Model) Stages() (names []string) {
	for _, spec := range m.Specs {
		names = append(names, spec.Name)
	}
	return names
}

// Rename serves the model under another name than its own.
func (m *Model) Rename(name string) {
	m.name = name
	for i := range m.Specs {
		m.Specs[i].Model = name
	}
}

// The compute threads spin between steps. Neither a finished read nor a message may wait for one of them to yield.
const messageThreads = 2

// TuneRuntime fits the Go runtime to the engine. It is for a process that runs nothing else.
func (m *Model) TuneRuntime() {
	if m.Engine == nil {
		return
	}
	info := m.Engine.Info()
	readers := m.readers
	if info.Budget.TableBytes > 0 {
		readers += disktable.Readers
	}
	runtime.GOMAXPROCS(info.Threads + readers + messageThreads)
	debug.SetMemoryLimit(info.Budget.HeapBytes)
}

// Err says why the model can run no jobs at present, if it cannot. m may be nil.
func (m *Model) Err() error {
	if m == nil || m.Engine == nil {
		return nil
	}
	return m.Engine.Err()
}

// Close frees the engine and closes the file.
func (m *Model) Close() {
	if m.Leases != nil {
		m.Leases.Close()
	}
	if m.Engine != nil {
		if err := m.Engine.Close(); err != nil && m.log != nil {
			m.log.Warn("the engine did not close cleanly", "error", err)
		}
	}
	if err := m.sight.Close(); err != nil && m.log != nil {
		m.log.Warn("the image encoder did not close cleanly", "error", err)
	}
	m.file.Close()
}

func (m *Model) snapshot() *metrics.Engine {
	if m.Engine == nil {
		return nil
	}
	return m.Engine.Snapshot()
}
