package model

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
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

// expertTable is nil unless the layer is hash-routed.
func (r *routed) expertTable() *expertTable {
	rule, _ := r.rule.(hashedRule)
	return rule.table
}
