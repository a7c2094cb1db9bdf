package model

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts"
)

// hashedRule is hash routing: a table gives each token its experts, and the router only weighs them. They are known when a pass
// begins, and are never guessed or skipped.
type hashedRule struct {
	scoredRule
	table *expertTable
}

// expertTable has TopK experts for each token.
type expertTable struct {
	file          io.ReaderAt
	tensor        gguf.Tensor
	experts, topK int
	loaded        []uint16
}

func (r hashedRule) bind(b *binder) routingRule {
	t := b.take("ffn_gate_tid2eid.weight", b.TopK, b.Vocab)
	if t.Type != gguf.I32 {
		b.fail("tensor %s has type %s, and must have I32", t.Name, t.Type)
	}
	r.table, r.scores = &expertTable{file: b.file, tensor: t, experts: b.Experts, topK: b.TopK}, make([]float32, b.Experts)
	b.ExpertShape.Hashed = append(b.ExpertShape.Hashed, b.layer)
	return r
}

// route finds chosen filled in.
func (r hashedRule) route(chosen []int32, weights, logits []float32, _ []bool) {
	r.score(logits)
	r.weigh(chosen, weights)
}

func (t *expertTable) bytes() int64 { return 2 * int64(t.tensor.Values()) }

func (t *expertTable) load() error {
	numbers := make([]int32, t.tensor.Values())
	if err := binary.Read(io.NewSectionReader(t.file, t.tensor.Offset, t.tensor.Bytes), binary.LittleEndian, numbers); err != nil {
		return fmt.Errorf("read tensor %s: %w", t.tensor.Name, err)
	}
	t.loaded = make([]uint16, len(numbers))
	for i, expert := range numbers {
		if expert < 0 || int(expert) >= t.experts {
			return fmt.Errorf("tensor %s names expert %d, and the model has %d", t.tensor.Name, expert, t.experts)
		}
		t.loaded[i] = uint16(expert)
	}
	return nil
}

// choose fills in the experts of each row of a pass.
func (t *expertTable) choose(chosen []int32, p *Pass) {
	for i, row := range p.rows {
		for nth, expert := range t.loaded[int(row.Token)*t.topK:][:t.topK] {
			chosen[i*t.topK+nth] = int32(expert)
		}
	}
}

// foresee tells the cache the experts of the range's hash-routed layers that are still to come. It is called before each layer, since
// other passes may have run meanwhile.
func (p *Pass) foresee() {
	m := p.model
	if len(m.ExpertShape.Hashed) == 0 || len(p.rows) == 0 || p.layer > slices.Max(m.ExpertShape.Hashed) {
		return
	}
	known, size := m.foreseen[:0], len(p.rows)*m.TopK
	for _, r := range m.routedLayers {
		if table := r.expertTable(); table != nil && r.layer >= p.layer {
			known = slices.Grow(known, 1)[:len(known)+1]
			next := &known[len(known)-1]
			*next = experts.Routing{Layer: r.layer, Rows: p.rows, Experts: slices.Grow(next.Experts[:0], size)[:size]}
			table.choose(next.Experts, p)
		}
	}
	if len(known) > 0 {
		m.backend.Cache.Foresee(known)
	}
	m.foreseen = known
}

// expertTable is nil unless the layer is hash-routed.
func (r *routed) expertTable() *expertTable {
	rule, _ := r.rule.(hashedRule)
	return rule.table
}
