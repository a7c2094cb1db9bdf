package engine

import (
	"cmp"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/kernels"
)

// This file is for an engine that shares its process with other models, and so is planned long before it is opened.

// Outline is what a model needs of its process, as its file's header tells.
type Outline struct {
	planner.Needs
	Context, Vocab int // the model's own
}

// Measure outlines the whole model in file, on the CPU. A config.Context beyond the model's counts as the model's.
func Measure(file *gguf.File, config Config) (Outline, error) {
	m, settings, err := describe(file, config)
	if err != nil {
		return Outline{}, err
	}
	settings.Context = min(settings.Context, m.Context)
	needs, err := planner.Measure(m, settings)
	return Outline{needs, m.Context, m.Vocab}, err
}

// Preview returns the Info that Open will choose for a whole model on the CPU in config.MemoryBytes, and the engine's fingerprint.
func Preview(file *gguf.File, config Config) (info Info, fingerprint string, err error) {
	m, settings, err := describe(file, config)
	if err != nil {
		return info, "", err
	}
	if _, err := kernels.ChooseISA(config.ISA); err != nil {
		return info, "", err
	}
	settings.MeasuresHeadroom = true
	budget, err := planner.Plan(m, settings, nil)
	if err != nil {
		return info, "", err
	}
	info = Info{
		Range: m.Range, Layers: m.Layers, Context: budget.Context, Vocab: m.Vocab, Threads: settings.Threads,
		MaxBatch: budget.DecodeRows, MaxBackground: budget.DecodeRows, Numerics: device.CPUNumerics, Budget: budget,
	}
	if m.Experts > 0 {
		info.Lossy = config.Experts.Lossy()
	}
	if len(info.Lossy) == 0 {
		info.MaxBackground = config.maxBackground(budget.DecodeRows, budget.PrefillRows)
	}
	fingerprint, err = file.Fingerprint()
	return info, m.WithKVType(fingerprint), err
}

func (c Config) maxBackground(maxBatch, chunkRows int) int {
	return cmp.Or(c.MaxBatch, max(maxBatch, min(defaultMaxBackground, chunkRows)))
}

// Progress grows while the engine computes.
func (e *Engine) Progress() int64 { return e.layers.Load() }

// IsIdle reports whether the engine has no sequence.
func (e *Engine) IsIdle() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.queue.Tickets) == 0
}

// runTurn is runRound, once the other models of the process have had their turns. The wait counts as Usage.BatchWait.
func (e *Engine) runTurn() (hasComputed bool) {
	turns := e.config.Turns
	if !turns.IsShared() {
		return e.runRound()
	}
	e.unlocked(turns.Take)
	defer e.hardware.EndTurn(turns)
	return e.runRound()
}
