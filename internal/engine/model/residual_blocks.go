package model

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
)

// blockEpsilon is that of the norms of blocks, whatever the model's other norms have.
const blockEpsilon = 1e-6

// attentionResiduals is the residual stream of Inkling 2. The layers form blocks, and each block sums its halves' outputs anew. A half
// reads a mean of the normalized sums, the embedding's and its own block's included, weighted by attention with a learned query.
//
// A row is the sum of the present block, and then a place for each normalized sum: the embedding's, and those of all blocks.
type attentionResiduals struct {
	blockLayers, blocks int
	// mixerInputs has for each layer how many inputs its mixer reads: one, or one each for queries, keys and values.
	mixerInputs []int
	gateRank    int // of the loop's feedback
}

func readAttentionResiduals(s *settings) *attentionResiduals {
	r := &attentionResiduals{blockLayers: s.count("attn_res.block_size", required, maxLayers)}
	r.blocks = round.Pieces(s.Layers, r.blockLayers)
	if r.streams() > device.MaxRuns {
		s.fail("setting %sattn_res.block_size makes %d blocks, and at most %d are supported", s.prefix, r.blocks, device.MaxRuns-2)
	}
	return r
}

func (r *attentionResiduals) streams() int { return 2 + r.blocks }

func (r *attentionResiduals) bindStart(b *binder) func(*Pass, device.Buffer) {
	norm := b.norm("token_embd_norm")
	return func(p *Pass, embedded device.Buffer) {
		p.combine(p.x, embedded, p.repeated(0, r.streams()), 0) // or places would carry an earlier batch to the next part
		p.norm(p.stream(p.x, 0), embedded, norm)
	}
}

type blockLink struct {
	queries     *vector // nil before the first mixer, which reads the embedding as it is
	ones        *vector
	place       int // of the present block's normalized sum, counted among the places
	startsBlock bool
	feedback    *feedback // nil outside a loop

	inputs device.Buffer
}

func (r *attentionResiduals) bindLink(b *binder, to linked) link {
	l := &blockLink{ones: b.ones(b.Hidden)}
	switch to {
	case toMixer:
		l.place, l.startsBlock = round.Pieces(b.layer, r.blockLayers), b.layer%r.blockLayers == 0
		if b.layer > 0 {
			l.queries = b.flatVector("attn_res_query.weight", r.mixerInputs[b.layer]*b.Hidden)
		}
	case toFeedForward:
		l.place, l.queries = b.layer/r.blockLayers+1, b.flatVector("ffn_res_query.weight", b.Hidden)
	case toHead:
		l.place, l.queries = r.blocks, b.flatVector("output_res_query.weight", b.Hidden)
	}
	if to != toHead && b.Loop.Has(b.layer) {
		l.feedback = r.bindFeedback(b, to, l.ones)
	}
	b.scratch(&l.inputs, "inputs", 1, separateInputs*b.Hidden)
	return l
}

func (l *blockLink) read(p *Pass) device.Buffer {
	m, sum := p.model, p.stream(p.x, 0)
	if l.feedback != nil && l.feedback.startsLoop && p.visit > 0 {
		l.feedback.endVisit(p) // and the place still has the sum with which the first visit began
	} else {
		p.normBlock(p.stream(p.x, 1+l.place), sum, l.ones)
	}
	if l.queries == nil {
		return sum
	}
	inputs := l.inputs.Columns(0, l.queries.cols)
	m.device.AttendToRuns(inputs, p.streams(p.x, 1, 1+l.place), l.queries.loaded, m.Hidden, len(p.rows))
	if p.visit > 0 {
		return l.feedback.apply(p, l.inputs, inputs)
	}
	return inputs
}

func (l *blockLink) write(p *Pass, out device.Buffer) {
	keep := float32(1)
	if l.startsBlock {
		keep = 0
	}
	p.add(p.stream(p.x, 0), out, 1, keep)
}

func (p *Pass) normBlock(dst, src device.Buffer, ones *vector) {
	p.model.device.RMSNorm(dst, src, ones.loaded, len(p.rows), blockEpsilon)
}
