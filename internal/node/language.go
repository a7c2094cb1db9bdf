package node

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/node/residency"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/builtin"
	"github.com/sluice/sluice/stages/decode"
	"github.com/sluice/sluice/stages/prefill"
)

// languageModel is a model of a Shared process that generates text, or embeds it. Its tokenizer stays in memory, and its engine
// comes and goes.
type languageModel struct {
	member
	embeds bool

	// These are set before the first job.
	tok         *tokenizer.Tokenizer
	info        engine.Info // zero for postprocess alone
	fingerprint string

	current atomic.Pointer[openEngine] // nil while it is not loaded
	closing sync.Mutex                 // keeps snapshot from an engine that is being closed
}

// openEngine is an engine with the stages that run on it.
type openEngine struct {
	*engine.Engine
	builtin.Set
}

func (m *languageModel) hasEngine() bool {
	return m.embeds || slices.ContainsFunc(m.stages, needsEngine)
}

// measure reads the tokenizer, and returns what the engine needs and the size of the vocabulary.
func (m *languageModel) measure() (needs residency.Needs, vocab int, err error) {
	if !m.embeds {
		if m.stages, err = addSight(m.sight, m.stages, &m.config); err != nil {
			return needs, 0, err
		}
	}
	m.config.IsSpeculationOff = m.config.IsSpeculationOff || !slices.Contains(m.stages, decode.Name)
	if m.tok, err = tokenizer.New(m.file.Metadata); err != nil {
		return needs, 0, err
	}
	outline, err := engine.Measure(m.file, m.config)
	m.config.Context = min(m.config.Context, outline.Context)
	if m.hasEngine() {
		needs = residency.Needs(outline.Needs)
	} else {
		needs = residency.Needs{LeastBytes: m.config.Encoders.TotalBytes, WantedBytes: m.config.Encoders.TotalBytes}
	}
	return needs, outline.Vocab, err
}

// prepare works out what the model's stages announce. That follows from its share, so it is the same at each load.
func (m *languageModel) prepare(share residency.Share) (err error) {
	m.share, m.config.MemoryBytes = share, share.Bytes
	if m.hasEngine() {
		m.info, m.fingerprint, err = engine.Preview(m.file, m.config)
		m.config.Log.Info("the model loads for its first job", "memory", memory.FormatSize(share.Bytes),
			"takes_turns", !share.IsReserved, "context", m.info.Context)
	} else { // postprocess reads only the header, and so serves workers of any KV type
		m.fingerprint, err = m.file.Fingerprint()
		m.fingerprint, _, _ = strings.Cut(m.fingerprint, "+")
	}
	if err != nil {
		return err
	}
	m.fingerprint = chat.Fingerprint(m.fingerprint, m.file.Metadata)
	if slices.Contains(m.stages, prefill.Name) {
		builtin.LogAssumptions(m.config.Log, m.tok, m.file.Metadata)
	}
	m.specs = builtin.Describe(m.stages, m.info, m.sight, m.name, m.fingerprint)
	m.offers, m.heapBytes = offer(m.name, m.stages, m.sight), max(m.info.Budget.HeapBytes, m.config.Encoders.HeapBytes)
	m.hasTable = m.info.Budget.TableBytes > 0
	if m.embeds {
		m.offers = []client.Model{{Name: m.name, Abilities: []client.Ability{client.Embed}}}
		m.specs[0].Context = min(m.info.Context, checkpoint.EmbeddingOf(&m.file.Header).MaxTokens)
	}
	for i, spec := range m.specs {
		if needsEngine(spec.Name) || m.embeds {
			m.specs[i].Stage = stages.Func(func(ctx context.Context, task *stages.Task) error {
				return m.current.Load().Specs[i].Stage.Process(ctx, task)
			})
		} else {
			m.specs[i].Stage = builtin.New([]string{spec.Name}, nil, m.tok, m.file, m.sight, m.fingerprint).Specs[0].Stage
		}
	}
	return nil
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
	e.SetMarkers(m.tok.IsSpecial)
	open := &openEngine{e, builtin.New(m.stages, e, m.tok, m.file, m.sight, m.fingerprint)}
	if open.Leases != nil {
		open.Leases.Serve(m.conn, m.prefix, m.inbox)
	}
	m.loads.Add(1)
	m.current.Store(open)
	m.config.Log.Info("loaded the model", "took", time.Since(since).Round(time.Millisecond).String())
	return nil
}

// Unload implements residency.Model.
func (m *languageModel) Unload() {
	if m.sight != nil {
		if err := m.sight.Unload(); err != nil {
			m.config.Log.Warn("the image encoder did not close cleanly", "error", err)
		}
	}
	if !m.hasEngine() {
		return
	}
	m.closing.Lock()
	open := m.current.Swap(nil)
	m.closing.Unlock()
	if open.Leases != nil {
		open.Leases.Close()
	}
	if err := open.Close(); err != nil {
		m.config.Log.Warn("the engine did not close cleanly", "error", err)
	}
	debug.FreeOSMemory()
	m.config.Log.Info("unloaded the model")
}

// IsIdle implements residency.Model. A sequence that prefill has handed to decode counts, also before decode has its hold.
func (m *languageModel) IsIdle() bool { return !m.hasEngine() || m.current.Load().IsIdle() }

// IsPinned implements residency.Model. A lease's KV may have been edited, so it cannot be computed again.
func (m *languageModel) IsPinned() bool {
	open := m.current.Load()
	return open != nil && open.Leases != nil && !open.Leases.IsEmpty()
}

func (m *languageModel) err() error {
	if open := m.current.Load(); open != nil {
		return open.Err()
	}
	return nil
}

func (m *languageModel) progress() (sum int64) {
	if open := m.current.Load(); open != nil {
		sum += open.Progress()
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
		snapshot = open.Snapshot()
	}
	snapshot.Share = &metrics.Share{Bytes: m.share.Bytes, Loaded: open != nil, Loads: m.loads.Load()}
	return snapshot
}
