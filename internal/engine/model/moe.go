package model

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
)

// routing is the scratch of a layer of experts.
type routing struct {
	chosen, other experts.Routing // other is a guess at the next layer, or what was skipped
	absent        []bool          // by expert
	shares        []float32
}

func newRouting(count int) routing {
	return routing{absent: make([]bool, count)}
}

// mixExperts computes each expert into rows of its own as soon as the cache has it, and sums them
// afterwards in the router's order. So the result does not depend on the order of their arrival.
func (p *Pass) mixExperts(index int) (waited time.Duration, err error) {
	m, l, rows := p.model, &p.model.layers[index], len(p.rows)
	m.norm(m.normed, p.x, l.routerNorm, rows)
	m.multiply(m.normed, rows, product{m.routerLogits, l.router})
	m.norm(m.normed, p.x, l.routedNorm, rows) // or they share the router's input
	isSkipping := m.cache.Mask(index, m.absent)
	p.route(&m.chosen, index, isSkipping)
	activation := device.Activation{
		GateBias: l.expertBiases[0].buffer(), UpBias: l.expertBiases[1].buffer(), DownBias: l.expertBiases[2].buffer(),
		GateLimit: m.GateLimit, IsGELU: m.IsGELU,
	}
	waited, err = m.computeRouted(activation, func() {
		if isSkipping {
			p.route(&m.other, index, false)
			m.cache.Skipped(m.other)
		}
		if m.holds(index+1) && m.cache.WantsLookahead(p.rows) {
			p.lookAhead(index + 1)
		}
		if m.NormsEachBranch {
			m.norm(m.projected, p.x, l.feedForwardNorm, rows)
			m.computeDense(m.sharedOutput, m.projected, l.dense, rows)
		} else if l.dense != nil {
			p.addGatedSharedExpert(l)
		}
	})
	if err != nil {
		return waited, err
	}
	m.shares = m.shares[:0]
	for i, weight := range m.chosen.Weights {
		m.shares = append(m.shares, weight*m.ResidualScale*l.expertScales.at(int(m.chosen.Experts[i])))
	}
	if m.NormsEachBranch {
		p.addBranches(l)
	} else {
		m.device.AddWeighted(p.x, m.expertOutputs, m.TopK, m.shares, 1)
	}
	return waited, nil
}

// addBranches normalizes the routed experts' sum and the shared expert's output apart, and then together.
func (p *Pass) addBranches(l *layer) {
	m, rows := p.model, len(p.rows)
	m.device.AddWeighted(m.projected, m.expertOutputs, m.TopK, m.shares, 0)
	m.norm(m.projected, m.projected, l.routedOutputNorm, rows)
	m.norm(m.sharedOutput, m.sharedOutput, l.denseOutputNorm, rows)
	m.device.AddWeighted(m.projected, m.sharedOutput, 1, m.equalShares(1, rows), 1)
	p.addProjected(l.feedForwardOutputNorm, l.outputScale.at(0))
}

func (p *Pass) addGatedSharedExpert(l *layer) {
	m := p.model
	m.multiply(m.normed, len(p.rows), product{m.routerLogits, l.denseGate})
	m.shares = m.shares[:0]
	for row := range p.rows {
		m.shares = append(m.shares, float32(1/(1+math.Exp(-float64(m.device.Read(m.routerLogits, row)[0])))))
	}
	m.computeDense(m.projected, m.normed, l.dense, len(p.rows))
	m.device.AddWeighted(p.x, m.projected, 1, m.shares, 1)
}

// lookAhead applies a later layer's router to the hidden states as they are now.
func (p *Pass) lookAhead(index int) {
	m, l, rows := p.model, &p.model.layers[index], len(p.rows)
	m.norm(m.projected, p.x, l.routerNorm, rows)
	m.multiply(m.projected, rows, product{m.routerLogits, l.router})
	p.route(&m.other, index, false)
	m.cache.Lookahead(m.other)
}

// route chooses each row's experts from routerLogits. When skipping, decode rows avoid absent ones.
func (p *Pass) route(r *experts.Routing, index int, isSkipping bool) {
	m, size := p.model, len(p.rows)*p.model.TopK
	*r = experts.Routing{
		Layer: index, Rows: p.rows,
		Experts: slices.Grow(r.Experts[:0], size)[:size], Weights: slices.Grow(r.Weights[:0], size)[:size],
	}
	if router, ok := m.device.(device.Router); ok && !isSkipping {
		router.Route(r.Experts, r.Weights, m.routerLogits, m.TopK, m.SoftmaxOverAll)
		return
	}
	for i, row := range p.rows {
		var absent []bool
		if isSkipping && row.Decode {
			absent = m.absent
		}
		chosen, logits := r.Experts[i*m.TopK:][:m.TopK], m.device.Read(m.routerLogits, i)
		chooseExperts(chosen, logits, absent)
		weigh(r.Weights[i*m.TopK:][:m.TopK], chosen, logits, m.SoftmaxOverAll)
	}
}

// chooseExperts finds the experts with the highest logits, best first and ties to the lower number.
// Absent ones come last, and are chosen only if too few are present.
func chooseExperts(chosen []int32, logits []float32, absent []bool) {
	isBetter := func(a, b int32) bool {
		if absent != nil && absent[a] != absent[b] {
			return absent[b]
		}
		return logits[a] > logits[b]
	}
	for expert := range int32(len(logits)) {
		rank := min(int(expert), len(chosen))
		for ; rank > 0 && isBetter(expert, chosen[rank-1]); rank-- {
			if rank < len(chosen) {
				chosen[rank] = chosen[rank-1]
			}
		}
		if rank < len(chosen) {
			chosen[rank] = expert
		}
	}
}

// weigh gives the chosen experts their softmax, among themselves or among all.
func weigh(weights []float32, chosen []int32, logits []float32, overAll bool) {
	peak, sum := logits[chosen[0]], float32(0)
	for _, expert := range chosen {
		peak = max(peak, logits[expert])
	}
	term := func(logit float32) float32 { return float32(math.Exp(float64(logit - peak))) }
	for i, expert := range chosen {
		weights[i] = term(logits[expert])
		sum += weights[i]
	}
	if overAll {
		sum = 0
		for _, logit := range logits {
			sum += term(logit)
		}
	}
	for i := range weights {
		weights[i] /= sum
	}
}
