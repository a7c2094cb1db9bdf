package model

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/experts"
	"github.com/sluice/sluice/kernels"
)

// routing is the scratch of a layer of experts.
type routing struct {
	chosen, other experts.Routing // other is a guess at the next layer, or what was skipped
	in, out       [][]int32       // by expert: its rows, and their rows of expertOutputs
	absent        []bool          // by expert
	shares        []float32
}

func newRouting(count int) routing {
	return routing{in: make([][]int32, count), out: make([][]int32, count), absent: make([]bool, count)}
}

// mixExperts computes each expert into rows of its own as soon as the cache has it, and sums them
// afterwards in the router's order. So the result does not depend on the order of their arrival.
func (p *Pass) mixExperts(index int) (waited time.Duration, err error) {
	m, rows := p.model, len(p.rows)
	m.multiply(m.normed, rows, product{m.routerLogits, m.layers[index].router})
	isSkipping := m.cache.Mask(index, m.absent)
	p.route(&m.chosen, index, isSkipping)
	m.groupByExpert()

	fetch := m.cache.Fetch(m.chosen)
	defer func() { waited = fetch.Close() }()
	if isSkipping {
		p.route(&m.other, index, false)
		m.cache.Skipped(m.other)
	}
	if index+1 < m.Layers && m.cache.WantsLookahead() {
		p.lookAhead(index + 1)
	}
	for {
		handles, err := fetch.Next()
		if err != nil {
			return 0, err
		}
		if len(handles) == 0 {
			break
		}
		m.ready = m.ready[:0]
		for _, h := range handles {
			m.ready = append(m.ready, device.Expert{
				Gate: m.borrow(index, h, 0), Up: m.borrow(index, h, 1), Down: m.borrow(index, h, 2),
				In: m.in[h.Expert], Out: m.out[h.Expert],
			})
		}
		m.device.FeedForward(m.expertOutputs, m.normed, rows, m.ready)
	}
	m.shares = m.shares[:0]
	for _, weight := range m.chosen.Weights {
		m.shares = append(m.shares, weight*m.ResidualScale)
	}
	m.device.AddWeighted(p.x, m.expertOutputs, m.TopK, m.shares)
	return 0, nil
}

func (m *Model) borrow(layer int, h experts.Handle, i int) device.Matrix {
	shape := m.ExpertShape.Layers[layer][i]
	return m.device.Borrow(kernels.Matrix{Format: shape.Format, Rows: shape.Rows, Cols: shape.Cols, Data: h.Matrix(i)})
}

// lookAhead applies a later layer's router to the hidden states as they are now.
func (p *Pass) lookAhead(index int) {
	m, l, rows := p.model, &p.model.layers[index], len(p.rows)
	m.device.RMSNorm(m.projected, p.x, l.feedForwardNorm.loaded, rows, m.NormEpsilon)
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
	for i, row := range p.rows {
		var absent []bool
		if isSkipping && row.Decode {
			absent = m.absent
		}
		chooseExperts(r.Experts[i*m.TopK:][:m.TopK], r.Weights[i*m.TopK:][:m.TopK], m.device.Read(m.routerLogits, i), absent)
	}
}

// chooseExperts finds the experts with the highest logits, best first and ties to the lower number, and
// weighs them by their softmax. Absent ones come last, and are chosen only if too few are present.
func chooseExperts(chosen []int32, weights, logits []float32, absent []bool) {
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
	peak, sum := logits[chosen[0]], float32(0)
	for _, expert := range chosen {
		peak = max(peak, logits[expert])
	}
	for i, expert := range chosen {
		weights[i] = float32(math.Exp(float64(logits[expert] - peak)))
		sum += weights[i]
	}
	for i := range weights {
		weights[i] /= sum
	}
}

func (m *Model) groupByExpert() {
	for expert := range m.in {
		m.in[expert], m.out[expert] = m.in[expert][:0], m.out[expert][:0]
	}
	for slot, expert := range m.chosen.Experts {
		m.in[expert] = append(m.in[expert], int32(slot/m.TopK))
		m.out[expert] = append(m.out[expert], int32(slot))
	}
}
