package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/moe"
)

// routedSpec is the settings of a mixture of experts. All such layers of a model have Config.Experts of them.
type routedSpec struct {
	size           int  // of an expert
	sharedSize     int  // of one more that every token uses; 0 is none
	latentSize     int  // of the experts' inputs and outputs, if those are projections of the hidden states; or 0
	hasSharedGate  bool // which scales the shared expert's output
	rule           routingRule
	hasBiases      bool // on the router and the experts
	glu, sharedGLU device.GLU
}

func readRouted(s *settings, rule routingRule) routedSpec {
	s.Experts = s.count("expert_count", required, maxExperts)
	s.TopK = s.count("expert_used_count", required, s.Experts)
	usualSize := s.layerOptional("feed_forward_length", maxWidth)
	return routedSpec{size: s.count("expert_feed_forward_length", usualSize, maxWidth), rule: rule, glu: s.expertGLU, sharedGLU: s.glu}
}

// routed is a feed-forward half of experts. Their matrices are not loaded with the model, but read through the expert cache.
type routed struct {
	routedSpec
	layer int
	next  *routed // the following layer of experts, or nil

	router               *matrix
	routerNorm           *vector
	expertNorm           *vector     // nil if the experts share the router's input
	expertBiases         [3]*vector  // of gate, up and down, with a row for each expert
	expertScales         [3]*numbers // likewise
	shared               mlp
	sharedGate           *matrix
	toLatent, fromLatent *matrix

	logits, sharedLogits, latents, outputs, sharedOutputs device.Buffer
}

func (s routedSpec) bind(b *binder) feedForward {
	r := b.routed(s, b.norm(b.feedForwardNormName))
	if s.sharedSize > 0 {
		r.shared = b.mlp("_shexp", denseSpec{s.sharedSize, s.sharedGLU})
		b.scratch(&r.sharedOutputs, "shared expert outputs", 1, b.Hidden)
	}
	if s.latentSize > 0 {
		r.toLatent = b.matrix("ffn_latent_down", s.latentSize, b.Hidden, false)
		r.fromLatent = b.matrix("ffn_latent_up", b.Hidden, s.latentSize, false)
		b.scratch(&r.latents, "expert latents", 1, s.latentSize)
	}
	if s.hasSharedGate {
		r.sharedGate = b.matrix("ffn_gate_inp_shexp", 1, b.Hidden, false)
		b.scratch(&r.sharedLogits, "shared expert logits", 1, 1)
	}
	return r
}

func (b *binder) routed(s routedSpec, routerNorm *vector) *routed {
	r := &routed{routedSpec: s, layer: b.layer, routerNorm: routerNorm}
	r.router = b.matrix("ffn_gate_inp", b.Experts, b.Hidden, s.hasBiases)
	r.rule = s.rule.bind(b)
	delete(b.unused, b.prefix+"exp_probs_b_vl.bias") // is for the tokens of images
	if s.hasBiases {
		r.expertBiases[0] = b.vector("ffn_gate_exps.bias", s.size, b.Experts)
		r.expertBiases[1] = b.vector("ffn_up_exps.bias", s.size, b.Experts)
		r.expertBiases[2] = b.vector("ffn_down_exps.bias", b.Hidden, b.Experts)
	}
	width := cmp.Or(s.latentSize, b.Hidden)
	b.ExpertShape.Layers[b.layer] = b.locateExperts(s.size, width)
	r.expertScales = b.expertScales()
	b.expertCols = max(b.expertCols, s.size)
	b.scratch(&r.logits, "router logits", 1, b.Experts)
	b.scratch(&r.outputs, "expert outputs", b.TopK, width)
	if len(b.routedLayers) > 0 {
		b.routedLayers[len(b.routedLayers)-1].next = r
	}
	b.routedLayers = append(b.routedLayers, r)
	return r
}

// locateExperts returns any gate, up and down. A file may have each expert's gate and up in one tensor.
func (b *binder) locateExperts(size, width int) []experts.Matrix {
	locate := func(name string, rows, cols int) experts.Matrix {
		t := b.takeMatrix(name, cols, rows, b.Experts)
		return experts.Matrix{Offset: t.Offset, Bytes: int(t.Bytes / int64(b.Experts)), Format: t.format, Rows: rows, Cols: cols}
	}
	if b.isUngated {
		return []experts.Matrix{locate("ffn_up_exps", size, width), locate("ffn_down_exps", width, size)}
	}
	var gate, up experts.Matrix
	if b.has("ffn_gate_up_exps.weight") {
		gate = locate("ffn_gate_up_exps", 2*size, width)
		gate.Stride, gate.Bytes, gate.Rows = int64(gate.Bytes), gate.Bytes/2, size
		up = gate
		up.Offset += int64(gate.Bytes)
	} else {
		gate, up = locate("ffn_gate_exps", size, width), locate("ffn_up_exps", size, width)
	}
	return []experts.Matrix{gate, up, locate("ffn_down_exps", width, size)}
}

// ExpertBiasBytes is how much of WeightBytes a CPU needs a copy of, to compute experts beside a GPU.
func (m *Model) ExpertBiasBytes() (total int64) {
	for _, r := range m.routedLayers {
		for _, bias := range r.expertBiases {
			if bias != nil {
				total += bias.bytes()
			}
		}
	}
	return total
}

func (r *routed) forward(p *Pass, out, in device.Buffer) (time.Duration, error) {
	waited, err := r.computeExperts(p, cmp.Or(r.latents, out), in, func(normed device.Buffer) {
		if r.sharedSize > 0 {
			r.shared.compute(p, r.sharedOutputs, normed)
		}
	})
	if err != nil {
		return waited, err
	}
	if r.latentSize > 0 {
		p.multiply(r.latents, product{out, r.fromLatent})
	}
	if r.sharedSize > 0 {
		r.addShared(p, out)
	}
	return waited, nil
}

// computeExperts gives out the weighted sum of the chosen experts. It computes each into rows of its own as soon
// as the cache has it, and sums them in the router's order. So the result does not depend on their arrival.
// meanwhile runs once the experts are asked for, and must leave their input alone.
func (r *routed) computeExperts(p *Pass, out, in device.Buffer, meanwhile func(normed device.Buffer)) (time.Duration, error) {
	m, cache := p.model, p.model.backend.Cache
	normed := p.normalized(m.normed, in, r.routerNorm)
	p.multiply(normed, product{r.logits, r.router}, product{r.sharedLogits, r.sharedGate}, product{r.latents, r.toLatent})
	p.norm(normed, in, r.expertNorm)
	m.backend.Expect(cmp.Or(r.latents, normed), p.rows)
	isSkipping := r.expertTable() == nil && cache.Mask(r.layer, m.absent)
	r.route(p, &m.chosen, p.visit, isSkipping)
	work := moe.Layer{Routing: m.chosen, In: cmp.Or(r.latents, normed), Out: r.outputs, Activation: device.Activation{
		GateBias: r.expertBiases[0].buffer(), UpBias: r.expertBiases[1].buffer(), DownBias: r.expertBiases[2].buffer(),
		GLU: r.glu,
	}}
	for i, scales := range r.expertScales {
		work.Scales[i] = scales.all()
	}
	waited, err := m.backend.Compute(work, func() {
		if isSkipping {
			r.route(p, &m.hint, p.visit, false)
			cache.Skipped(m.hint)
		}
		if next, visit := r.following(p); next != nil && m.holds(next.layer) && next.expertTable() == nil && cache.WantsLookahead(p.rows) {
			next.prefetch(p, in, visit)
		}
		meanwhile(normed)
	})
	if err != nil {
		return waited, err
	}
	m.device.AddWeighted(out, r.outputs, m.TopK, m.chosen.Weights, 0)
	return waited, nil
}

func (r *routed) addShared(p *Pass, out device.Buffer) {
	if r.sharedGate == nil {
		p.add(out, r.sharedOutputs, 1, 1)
		return
	}
	p.model.device.AddWeighted(out, r.sharedOutputs, 1, p.factorsFrom(r.sharedLogits, func(gates, logits []float32) []float32 {
		return append(gates, float32(sigmoid(float64(logits[0]))))
	}), 1)
}

// following returns the layer of experts that a pass comes to next, or nil, and which visit to it that is.
func (r *routed) following(p *Pass) (next *routed, visit int) {
	m := p.model
	switch {
	case r.next != nil && m.Loop.Has(r.next.layer):
		return r.next, p.visit
	case p.visit+1 < m.Loop.VisitsTo(r.layer):
		return m.routedLayers[slices.IndexFunc(m.routedLayers, func(r *routed) bool { return m.Loop.Has(r.layer) })], p.visit + 1
	}
	return r.next, 0
}

// prefetch guesses the layer's experts from the input of an earlier layer, and tells the cache.
func (r *routed) prefetch(p *Pass, in device.Buffer, visit int) {
	m := p.model
	p.multiply(p.normalized(m.projected, in, r.routerNorm), product{r.logits, r.router})
	r.route(p, &m.hint, visit, false)
	m.backend.Cache.Lookahead(m.hint)
}

// route chooses each row's experts from r.logits. When skipping, decode rows avoid the absent ones.
func (r *routed) route(p *Pass, dst *experts.Routing, visit int, isSkipping bool) {
	m, size := p.model, len(p.rows)*p.model.TopK
	*dst = experts.Routing{
		Layer: r.layer, Visit: visit, Rows: p.rows,
		Experts: slices.Grow(dst.Experts[:0], size)[:size], Weights: slices.Grow(dst.Weights[:0], size)[:size],
	}
	if table := r.expertTable(); table != nil {
		table.choose(dst.Experts, p)
	}
	if rule, ok := r.rule.(deviceRule); ok && !isSkipping && rule.routeOnDevice(m, dst, r.logits) {
		return
	}
	for i, row := range p.rows {
		var absent []bool
		if isSkipping && row.Decode {
			absent = m.absent
		}
		r.rule.route(dst.Experts[i*m.TopK:][:m.TopK], dst.Weights[i*m.TopK:][:m.TopK], m.device.Read(r.logits, i), absent)
	}
}
