package node

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/encoder"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/node/residency"
	"github.com/sluice/sluice/internal/node/resize"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/encode"
)

const (
	// bertJobs may be bound to a BERT model. Many small ones fill a pass, and the memory for requests bounds the large ones.
	bertJobs = 256
	// passHeapBytes holds the results of a pass, as floats and as bytes.
	passHeapBytes = 4 << 20
)

// bertModel is a model of a Shared process that embeds or reranks, and needs no engine.
type bertModel struct {
	member
	text     *encoder.Text
	tok      *tokenizer.WordPiece
	pool     *encoder.Pool
	bytes    int64 // while it is loaded
	isLoaded atomic.Bool
}

func (m *bertModel) measure() (needs planner.Needs, vocab int, err error) {
	if m.text, err = encoder.NewText(m.file); err != nil {
		return needs, 0, err
	}
	if m.tok, err = tokenizer.NewWordPiece(m.file.Metadata); err != nil {
		return needs, 0, err
	}
	if m.pool, err = newPool(m.config); err != nil {
		return needs, 0, err
	}
	// A batch fails as one, so no job may bring a token that the weights lack.
	if err := m.text.Check(encoder.Input{Tokens: []int32{int32(m.tok.Size() - 1)}}); err != nil {
		return needs, 0, fmt.Errorf("its tokenizer does not fit its weights: %w", err)
	}
	m.bytes = m.text.WeightBytes() + m.text.ScratchBytes() + m.pool.Bytes() + passHeapBytes
	needs, err = m.needsWith(planner.Sizes{})
	return needs, m.tok.Size(), err
}

func (m *bertModel) needsWith(planner.Sizes) (planner.Needs, error) {
	return planner.Needs{LeastBytes: m.bytes, WantedBytes: m.bytes}, nil
}

// The model's share is always what it needs, so there is nothing to resize.
func (m *bertModel) checkResize(planner.Sizes) error { return nil }
func (m *bertModel) resize(planner.Sizes) error      { return nil }

func (m *bertModel) division() resize.Model {
	return resize.Model{Name: m.name, ShareBytes: m.bytes, IsLoaded: m.isLoaded.Load(), WeightBytes: m.text.WeightBytes()}
}

func (m *bertModel) prepare(share residency.Share) error {
	ability := client.Embed
	if checkpoint.PurposeOf(&m.file.Header) == checkpoint.Rerank {
		ability = client.Rerank
	}
	fingerprint, err := m.file.Fingerprint()
	m.tuning.addHeap(passHeapBytes)
	m.share, m.offers = share, []client.Model{{Name: m.name, Abilities: []client.Ability{ability}}}
	m.specs = []stages.Spec{{
		Name: encode.Name, Stage: encode.NewBERT(m.text, m.tok, m.pool, ability), Concurrency: bertJobs, Queue: -1, Ranked: true,
		Model: m.name, Context: m.text.MaxTokens, Fingerprint: fingerprint, Numerics: device.CPUNumerics,
	}}
	return err
}

// Load implements residency.Model.
func (m *bertModel) Load(ctx context.Context) error {
	if err := m.text.Load(ctx); err != nil {
		m.config.Log.Error("cannot load the model", "error", err)
		return fmt.Errorf("cannot load %s: %w", m.name, err)
	}
	m.loads.Add(1)
	m.isLoaded.Store(true)
	m.config.Log.Info("loaded the model")
	return nil
}

// Unload implements residency.Model.
func (m *bertModel) Unload() {
	m.isLoaded.Store(false)
	if err := errors.Join(m.text.Unload(), m.pool.Close()); err != nil {
		m.config.Log.Warn("the encoder did not close cleanly", "error", err)
	}
	m.config.Log.Info("unloaded the model")
}

// IsIdle implements residency.Model. A pass is computed by one of the jobs that hold the model.
func (m *bertModel) IsIdle() bool { return true }

// IsPinned implements residency.Model.
func (m *bertModel) IsPinned() bool { return false }

func (m *bertModel) err() error { return nil }

func (m *bertModel) progress() int64 { return m.pool.Progress() }

func (m *bertModel) snapshot() *metrics.Engine {
	return &metrics.Engine{Share: &metrics.Share{Bytes: m.share.Bytes, Loaded: m.isLoaded.Load(), Loads: m.loads.Load()}}
}
