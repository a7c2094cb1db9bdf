package node

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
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
	running
	language
	worker *stages.Worker // nil until it runs, and for a follower without stages
}

// Load loads what the named stages need. It owns the file from now on, even after an error.
func Load(ctx context.Context, file *gguf.File, names []string, config engine.Config) (*Model, error) {
	return LoadSeeing(ctx, file, nil, names, config)
}

// LoadSeeing is Load for a model that may have an image encoder, which it then owns too. That takes its memory from the engine's
// budget, so a model that only encodes is for [Share].
func LoadSeeing(ctx context.Context, file *gguf.File, sight *vision.Model, names []string, config engine.Config) (*Model, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if sight != nil && config.GPU.Open == nil {
		config.Turns = cpu.NewTurns()
	}
	m := &Model{}
	m.source = &source{name: file.ModelName(), file: file, sight: sight, stages: names, config: config, tuning: &tuning{}}
	fingerprint, err := m.load(ctx)
	if err != nil {
		m.Close()
		return nil, err
	}
	if m.Engine != nil {
		info := m.Engine.Info()
		fingerprint = m.Engine.WithKVType(fingerprint)
		m.tuning.addEngine(info, m.config)
		m.tuning.addHeap(info.Budget.HeapBytes)
	}
	m.identify(fingerprint, m.Engine != nil)
	m.running = m.run(m.Engine)
	return m, nil
}

// load opens the engine and reads the tokenizer, and returns the file's fingerprint. The stages of a part of a split model depend
// on its layers.
func (m *Model) load(ctx context.Context) (fingerprint string, _ error) {
	if purpose := checkpoint.PurposeOf(&m.file.Header); purpose != checkpoint.Generate {
		return "", fmt.Errorf("%s generates no text: it can only %s", m.name, purpose)
	}
	if err := m.fitToStages(); err != nil {
		return "", err
	}
	loading, ctx := errgroup.WithContext(ctx)
	openEngine := func() (err error) {
		m.Engine, err = engine.Open(ctx, m.file, m.config)
		return err
	}
	if m.config.Layers != (model.Selection{}) {
		if err := openEngine(); err != nil {
			return "", err
		}
		m.stages = stagesOfPart(m.Engine.Info(), m.stages)
	} else if HasEngine(m.stages) {
		loading.Go(openEngine)
	}
	loading.Go(func() (err error) {
		if len(m.stages) > 0 {
			err = m.readTokenizer()
		}
		if err == nil {
			fingerprint, err = m.file.Fingerprint()
		}
		return err
	})
	err := loading.Wait()
	return fingerprint, err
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

// TuneRuntime fits the Go runtime to the engine. It is for a process that runs nothing else.
func (m *Model) TuneRuntime() {
	if m.Engine != nil {
		m.tuning.apply()
	}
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
	m.stop(m.running)
	m.close()
}

func (m *Model) snapshot() *metrics.Engine {
	if m.Engine == nil {
		return nil
	}
	return m.Engine.Snapshot()
}
