package node

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/node/residency"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/builtin"
)

// languageModel is a model of a Shared process that generates text, or embeds it. Its tokenizer stays in memory, and its engine
// comes and goes.
type languageModel struct {
	member
	language language // of the member's source
	embeds   bool
	info     engine.Info // set before the first job; zero without an engine

	current atomic.Pointer[running] // nil while it is not loaded
	closing sync.Mutex              // keeps snapshot from an engine that is being closed, and guards what resize changes
}

func newLanguageModel(embeds bool) *languageModel {
	m := &languageModel{embeds: embeds}
	m.language.source = &m.source
	return m
}

func (m *languageModel) hasEngine() bool { return m.embeds || HasEngine(m.stages) }

// measure reads the tokenizer, and returns what the model needs and the size of the vocabulary.
func (m *languageModel) measure() (needs planner.Needs, vocab int, err error) {
	if m.embeds {
		m.config.IsSpeculationOff = true
	} else if err := m.language.fitToStages(); err != nil {
		return needs, 0, err
	}
	if err := m.language.readTokenizer(); err != nil {
		return needs, 0, err
	}
	outline, err := engine.Measure(m.file, m.config)
	m.config.Context = min(m.config.Context, outline.Context)
	return m.needsOf(outline), outline.Vocab, err
}

func (m *languageModel) needsOf(outline engine.Outline) planner.Needs {
	if m.hasEngine() {
		return outline.Needs
	}
	return planner.Needs{LeastBytes: m.config.Pictures.Bytes, WantedBytes: m.config.Pictures.Bytes}
}

// prepare works out what the model's stages announce. That follows from its share, so it is the same at each load.
func (m *languageModel) prepare(share residency.Share) (err error) {
	m.share, m.config.MemoryBytes = share, share.Bytes
	l, fingerprint := &m.language, ""
	if m.hasEngine() {
		m.info, fingerprint, err = engine.Preview(m.file, m.config)
		m.config.Log.Info("the model loads for its first job", "memory", memory.FormatSize(share.Bytes),
			"takes_turns", !share.IsReserved, "context", m.info.Context)
	} else {
		fingerprint, err = m.file.Fingerprint()
	}
	if err != nil {
		return err
	}
	if m.info.Budget.ExpertBytes > 0 { // also while it is not loaded
		m.releaseFiles = m.config.Experts.UseFiles(m.file)
	}
	l.identify(fingerprint, m.hasEngine())
	m.tuning.addEngine(m.info, m.config)
	m.tuning.addHeap(m.info.Budget.HeapBytes)
	m.specs, m.offers = m.describe(m.info), offer(m.name, m.stages, m.sight)
	if m.embeds {
		m.offers = []client.Model{{Name: m.name, Abilities: []client.Ability{client.Embed}}}
	}
	for i, spec := range m.specs {
		if needsEngine(spec.Name) || m.embeds {
			m.specs[i].Stage = stages.Func(func(ctx context.Context, task *stages.Task) error {
				return m.current.Load().Specs[i].Stage.Process(ctx, task)
			})
		} else {
			m.specs[i].Stage = builtin.New([]string{spec.Name}, nil, l.tok, m.file, m.sight, l.fingerprint).Specs[0].Stage
		}
	}
	return nil
}

func (m *languageModel) describe(info engine.Info) []stages.Spec {
	specs := builtin.Describe(m.stages, info, m.sight, m.name, m.language.fingerprint)
	if m.embeds {
		specs[0].Context = min(info.Context, checkpoint.EmbeddingOf(&m.file.Header).MaxTokens)
	}
	return specs
}

// Load implements residency.Model.
func (m *languageModel) Load(ctx context.Context) error {
	if !m.hasEngine() {
		return nil // the image encoder reads its weights for its first tile
	}
	since := time.Now()
	e, err := engine.Open(ctx, m.file, m.config)
	if err != nil {
		m.config.Log.Error("cannot load the model", "error", err)
		return fmt.Errorf("cannot load %s: %w", m.name, err)
	}
	open := m.language.run(e)
	if open.Leases != nil {
		open.Leases.Serve(m.conn, m.prefix, m.inbox)
	}
	m.loads.Add(1)
	m.current.Store(&open)
	m.config.Log.Info("loaded the model", "took", time.Since(since).Round(time.Millisecond).String())
	return nil
}

// Unload implements residency.Model.
func (m *languageModel) Unload() {
	m.closing.Lock()
	open := cmp.Or(m.current.Swap(nil), &running{})
	m.closing.Unlock()
	m.language.stop(*open)
	if open.Engine != nil {
		debug.FreeOSMemory()
		m.config.Log.Info("unloaded the model")
		announceLimits(m) // those of its next load
	}
}

// IsIdle implements residency.Model. A sequence that prefill has handed to decode counts, also before decode has its hold.
func (m *languageModel) IsIdle() bool { return !m.hasEngine() || m.current.Load().Engine.IsIdle() }

// IsPinned implements residency.Model. A lease's KV may have been edited, so it cannot be computed again.
func (m *languageModel) IsPinned() bool {
	open := m.current.Load()
	return open != nil && open.Leases != nil && !open.Leases.IsEmpty()
}

func (m *languageModel) err() error {
	if open := m.current.Load(); open != nil {
		return open.Engine.Err()
	}
	return nil
}

func (m *languageModel) progress() (sum int64) {
	if open := m.current.Load(); open != nil {
		sum += open.Engine.Progress()
	}
	if m.sight != nil {
		sum += m.sight.Pool.Progress()
	}
	return sum
}

func (m *languageModel) snapshot() *metrics.Engine {
	if !m.hasEngine() {
		return nil
	}
	m.closing.Lock()
	defer m.closing.Unlock()
	snapshot := &metrics.Engine{KVLimitBytes: m.info.Budget.KVLimitBytes}
	open := m.current.Load()
	if open != nil {
		snapshot = open.Engine.Snapshot()
	}
	snapshot.Share = &metrics.Share{Bytes: m.share.Bytes, Loaded: open != nil, Loads: m.loads.Load()}
	return snapshot
}
