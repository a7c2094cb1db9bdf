package model

import (
	"encoding/binary"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// An expert that a token's row names twice counts as two experts with equal weights do.
func TestAHashedRowMayRepeatAnExpert(t *testing.T) {
	path, tokens, _ := testmodel.Family(t, "deepseek4")
	_, m := describe(t, path)
	logitsWith := func(expertAt func(nth int) int) []float32 {
		r := newRig(t, changedCopy(t, path, func(c *fileCopy) {
			for _, name := range []string{"gate_inp", "gate_exps", "up_exps", "down_exps"} {
				data := c.data["blk.0.ffn_"+name+".weight"]
				copy(data, slices.Repeat(data[:len(data)/m.Experts], m.Experts))
			}
			table := c.data["blk.0.ffn_gate_tid2eid.weight"]
			for i := range len(table) / 4 {
				binary.LittleEndian.PutUint32(table[4*i:], uint32(expertAt(i%m.TopK)))
			}
		}), 2, unchanged)
		s := r.newSequence()
		last := len(tokens) - 1
		return append(r.run(s.at(tokens, 0, last)), r.run(s.at(tokens, last, last+1))...)
	}
	if m.TopK < 2 || !slices.Equal(logitsWith(func(int) int { return 0 }), logitsWith(func(nth int) int { return nth })) {
		t.Errorf("one expert %d times gives other logits than as many copies of it", m.TopK)
	}
}

func TestAllHashedLayersAreReadFromTheFirstStepOn(t *testing.T) {
	path, tokens, _ := testmodel.Family(t, "deepseek4")
	file, m := describe(t, path)
	d := newCPU(t, m, 1)
	synctest.Test(t, func(t *testing.T) {
		cache := must(experts.Open(file, m.ExpertShape, m.ExpertShape.StreamingBytes(), experts.VRAM{}, experts.Options{}, nil))
		defer cache.Close()
		check(m.Load(t.Context(), d, moe.OnCPU(d, cache, m.ExpertShape), rigCapacity()))
		r := &rig{m, t, must(m.NewPass(1)), cache.NewJob()}
		segment := r.newSequence().at(tokens, 0, 1)
		segment.IsDecode = true
		r.pass.Begin([]Segment{segment})
		must(r.pass.Step())
		synctest.Wait()
		r.job.TakeUsage()
		must(r.pass.Step())
		if got := r.job.TakeUsage(); !slices.Equal(m.ExpertShape.Hashed, []int{0, 1}) || got.Hits != int64(m.TopK) {
			t.Errorf("the second of the layers %v has %+v", m.ExpertShape.Hashed, got)
		}
		r.finish()
	})
}
