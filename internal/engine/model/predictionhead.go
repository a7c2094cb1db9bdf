package model

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
)

const (
	// headWindow is how many positions the prediction head attends to.
	headWindow = 256
	// maxHeadSequences is for how many sequences it predicts at a time. A larger batch has no time to spare for drafts.
	maxHeadSequences = 8
	// maxHeadRows bounds its batch.
	maxHeadRows = 32
)

// PredictionHead is a layer that was trained to see one token further than the model (multi-token prediction, or "nextn" in
// GGUF). From the model's last hidden state at a position, and the token that was picked there, it gives the logits of the
// token after that. Its own hidden state can stand in for the model's, to go further still. A head with several residual streams
// takes the model's streams in place of the hidden state, and joins each with the token.
//
// It only makes drafts, so it need not be exact. Its keys and values are therefore not in the sequence's pages, which would
// cost every prompt and hand-off, but in a ring buffer with the last positions that it was shown.
type PredictionHead struct {
	layer *Model // has one layer, the one after the model's last

	embeddingNorm, hiddenNorm *vector
	projection                *matrix // of both norms' outputs, side by side

	capacity Capacity
	pass     *Pass
	joined   device.Buffer // the projection's input
}

// draftSpec is the settings of a prediction head's layer.
type draftSpec struct {
	residual    residualSpec
	mixer       mixerSpec
	feedForward feedForwardSpec
	err         error
}

// readDraftLayer takes a copy of the settings, since a fault in the head must not refuse the model.
func readDraftLayer(s settings, readLayer family) *draftSpec {
	if !s.knowsDraftLayer {
		return &draftSpec{err: fmt.Errorf("that of %s is not supported", s.Architecture)}
	}
	s.require("nextn_predict_layers", 1)
	mixer, feedForward := readLayer(&s)
	switch spec := mixer.(type) { // Any other has a window already.
	case attentionSpec:
		spec.window, spec.hasRing = headWindow, true
		mixer = spec
	case latentSpec:
		spec.window, spec.hasRing = headWindow, true
		mixer = spec
	}
	return &draftSpec{s.residual, mixer, feedForward, s.err}
}

// bindPredictionHead takes a copy of the model's binder, for the same reason.
func bindPredictionHead(b binder) (*PredictionHead, error) {
	m, spec := b.Model, b.draftSpec
	if spec.err != nil {
		return nil, spec.err
	}
	own := &Model{Config: m.Config, Range: Range{m.Layers, m.Layers + 1}, isDraftLayer: true}
	own.Layers++
	own.residual = spec.residual
	own.ExpertShape.Layers = make([][]experts.Matrix, own.Layers)
	b.Model, b.layer, b.prefix = own, m.Layers, fmt.Sprintf("blk.%d.", m.Layers)
	normCols := m.Hidden
	if b.tensors[b.prefix+"nextn.hnorm.weight"].Values() == own.StreamCols() { // Each stream has weights of its own.
		normCols = own.StreamCols()
	}
	h := &PredictionHead{
		layer:         own,
		embeddingNorm: b.vector("nextn.enorm.weight", m.Hidden),
		hiddenNorm:    b.flatVector("nextn.hnorm.weight", normCols),
		projection:    b.matrix("nextn.eh_proj", m.Hidden, 2*m.Hidden, false),
	}
	b.scratch(&h.joined, "joined", 1, 2*m.Hidden)
	own.layers = append(make([]*layer, m.Layers), b.bindLayer(spec.mixer, spec.feedForward))
	own.placeMemories()
	own.headLink = own.residual.bindLink(&b, toHead)
	own.embedding, own.outputNorm, own.head = m.embedding, m.outputNorm, m.head
	if b.has("nextn.embed_tokens.weight") {
		own.embedding = b.matrix("nextn.embed_tokens", m.Vocab, m.Hidden, false)
	}
	if b.has("nextn.shared_head_norm.weight") {
		own.outputNorm = b.vector("nextn.shared_head_norm.weight", m.Hidden)
	}
	if b.has("nextn.shared_head_head.weight") {
		own.head = b.matrix("nextn.shared_head_head", m.Vocab, m.Hidden, false)
	}
	if b.err != nil {
		return nil, b.err
	}
	return h, nil
}

// HasPredictionHead reports whether the file has one, and this range has the embedding and the output head that it needs.
func (m *Model) HasPredictionHead() bool { return m.draftSpec != nil && m.holds(0) }

// UsePredictionHead adds the head to the model's sizes and to what Load reads, or says why it cannot run. Call it before Load.
func (m *Model) UsePredictionHead() error {
	if !m.HasPredictionHead() {
		return errors.New("there is none")
	}
	if m.fileHeadErr != nil {
		return m.fileHeadErr
	}
	if len(m.fileHead.layer.routedLayers) > 0 && len(m.routedLayers) == 0 {
		return errors.New("its experts need an expert cache, and this part has only dense layers")
	}
	m.PredictionHead, m.ExpertShape.Draft = m.fileHead, m.fileHead.layer.ExpertShape.Layers[m.Layers]
	return nil
}

// DropPredictionHead undoes UsePredictionHead.
func (m *Model) DropPredictionHead() { m.PredictionHead, m.ExpertShape.Draft = nil, nil }

// draftsFromStreams reports whether a prediction head takes m's residual stream, and not its last hidden state.
func (m *Model) draftsFromStreams() bool {
	if h := m.PredictionHead; h != nil {
		return h.layer.draftsFromStreams()
	}
	return m.isDraftLayer && m.residual.streams() > 1
}

// headCapacity returns the rows of the head's batch, and as DecodeRows how many of them may have logits.
func headCapacity(c Capacity) Capacity {
	return Capacity{PrefillRows: min(c.Rows(), maxHeadRows), DecodeRows: min(c.DecodeRows, maxHeadSequences)}
}

// scratchBytes includes what the caller of Predict keeps for each sequence: a state, and the hidden states of one batch.
func (h *PredictionHead) scratchBytes(c Capacity) int64 {
	c = headCapacity(c)
	return h.layer.ScratchBytes(c) + int64(c.DecodeRows)*int64(h.StateBytes()+4*c.Rows()*h.layer.StreamCols())
}

func (h *PredictionHead) load(ctx context.Context, m *Model, c Capacity) (err error) {
	h.capacity = headCapacity(c)
	if err := h.layer.Load(ctx, m.device, m.backend, h.capacity); err != nil {
		return fmt.Errorf("prediction head: %w", err)
	}
	h.layer.logits = m.logits
	h.pass, err = h.layer.NewPass(h.Rows())
	return err
}

// Rows is the most tokens in one Predict.
func (h *PredictionHead) Rows() int { return h.capacity.Rows() }

// Sequences is the most segments in one Predict, and the number of states that the budget has room for.
func (h *PredictionHead) Sequences() int { return h.capacity.DecodeRows }

// StateBytes is the size of what the head remembers of a sequence.
func (h *PredictionHead) StateBytes() int { return h.layer.StateBytes() }

// Predict hands over the output after each segment's last token, and returns how long it stood idle for experts. hidden has a
// row for each token: the ForPrediction of the output from whose logits that token was picked.
//
// A segment needs a State of StateBytes, no pages, and a Logits of 1. Its Position counts the rows that this state has seen, and
// may go back to forget the last ones, or to 0 for another sequence. Call Predict between the layers of other passes.
func (h *PredictionHead) Predict(segments []Segment, hidden []float32, each func([]Output)) (waited time.Duration, err error) {
	m, p := h.layer, h.pass
	p.setSegments(segments)
	p.norm(p.stream(h.joined, 0), p.embed(), h.embeddingNorm)
	m.device.Write(p.x, hidden)
	if h.hiddenNorm.cols == m.Hidden {
		p.norm(p.x, p.x, h.hiddenNorm)
	} else {
		p.normEach(p.x, p.x, h.hiddenNorm)
	}
	for stream := range m.residual.streams() {
		p.add(p.stream(h.joined, 1), p.stream(p.x, stream), 1, 0)
		p.multiply(h.joined, product{p.stream(p.x, stream), h.projection})
	}
	waits, err := p.Step()
	if err != nil {
		return waits.Experts, err
	}
	return waits.Experts, p.Logits(each)
}
