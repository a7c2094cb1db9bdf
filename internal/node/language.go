package node

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/node/residency"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/builtin"
	"github.com/sluice/sluice/stages/decode"
	"github.com/sluice/sluice/stages/prefill"
)

// languageModel is a model of a Shared process that generates text. Its tokenizer stays in memory, and its engine comes and goes.
type languageModel struct {
	name   string
	file   *gguf.File
	stages []string
	config engine.Config

	// These are set before the first job.
	tok         *tokenizer.Tokenizer
	info        engine.Info // zero for postprocess alone
	fingerprint string
	specs       []stages.Spec
	share       residency.Share
	slot        *residency.Slot
	conn        *nats.Conn
	prefix      wire.Prefix
	inbox       string

	current atomic.Pointer[openEngine] // nil while it is not loaded
	loads   atomic.Int64
	closing sync.Mutex // keeps snapshot from an engine that is being closed
}

// openEngine is an engine with the stages that run on it.
type openEngine struct {
	*engine.Engine
	builtin.Set
}

func (m *languageModel) hasEngine() bool { return slices.ContainsFunc(m.stages, needsEngine) }

// measure reads the tokenizer, and returns what the engine needs and the size of the vocabulary.
func (m *languageModel) measure() (needs residency.Needs, vocab int, err error) {
	m.config.Log = cmp.Or(m.config.Log, slog.New(slog.DiscardHandler)).With("model", m.name)
	m.config.IsSpeculationOff = m.config.IsSpeculationOff || !slices.Contains(m.stages, decode.Name)
	if m.tok, err = tokenizer.New(m.file.Metadata); err != nil {
		return needs, 0, err
	}
	outline, err := engine.Measure(m.file, m.config)
	m.config.Context = min(m.config.Context, outline.Context)
	if m.hasEngine() {
		needs = residency.Needs(outline.Needs)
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
	m.specs = builtin.Describe(m.stages, m.info, m.name, m.fingerprint)
	for i, spec := range m.specs {
		if needsEngine(spec.Name) {
			m.specs[i].Stage = stages.Func(func(ctx context.Context, task *stages.Task) error {
				return m.current.Load().Specs[i].Stage.Process(ctx, task)
			})
		} else {
			m.specs[i].Stage = builtin.New([]string{spec.Name}, nil, m.tok, m.file, m.fingerprint).Specs[0].Stage
		}
	}
	return nil
}

// Load implements residency.Model.
func (m *languageModel) Load(ctx context.Context) error {
	since := time.Now()
	e, err := engine.Open(ctx, m.file, m.config)
	if err != nil {
		m.config.Log.Error("cannot load the model", "error", err)
		return fmt.Errorf("cannot load %s: %w", m.name, err)
	}
	e.SetMarkers(m.tok.IsSpecial)
	open := &openEngine{e, builtin.New(m.stages, e, m.tok, m.file, m.fingerprint)}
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
func (m *languageModel) IsIdle() bool { return m.current.Load().IsIdle() }

// IsPinned implements residency.Model. A lease's KV may have been edited, so it cannot be computed again.
func (m *languageModel) IsPinned() bool {
	leases := m.current.Load().Leases
	return leases != nil && !leases.IsEmpty()
}

func (m *languageModel) err() error {
	if open := m.current.Load(); open != nil {
		return open.Err()
	}
	return nil
}

func (m *languageModel) progress() int64 {
	if open := m.current.Load(); open != nil {
		return open.Progress()
	}
	return 0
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
