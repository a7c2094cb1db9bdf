package model

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func useHead(m *Model) { check(m.UsePredictionHead()) }

// hiddenStates returns what the head takes from the model at each position, end to end.
func (r *rig) hiddenStates(tokens []int32) (hidden []float32) {
	segment := r.newSequence().at(tokens, 0, len(tokens))
	segment.WantsHidden = true
	r.pass.Begin([]Segment{segment})
	r.finish()
	check(r.pass.Logits(func(outputs []Output) {
		for _, o := range outputs {
			hidden = append(hidden, o.ForPrediction()...)
		}
	}))
	return hidden
}

// predict shows the head more rows of a sequence, and returns its output after the last.
func (r *rig) predict(s *Segment, tokens []int32, hidden []float32) (last Output) {
	s.Tokens, s.Logits, s.WantsHidden, s.IsDecode, s.Job = tokens, 1, true, true, r.job
	must(r.PredictionHead.Predict([]Segment{*s}, hidden, func(o []Output) {
		last.Logits, last.Hidden = slices.Clone(o[0].Logits), o[0].ForPrediction()
	}))
	s.Position += len(tokens)
	return last
}

// The head here counts its positions from 0, and llama.cpp's from 1. Only their distances matter.
func TestPredictionHeadMatchesLlamaCpp(t *testing.T) {
	const ownRows = 3 // as in heads.c
	for _, name := range testmodel.Heads() {
		path, tokens, want := testmodel.Family(t, name)
		if len(want) <= ownRows {
			t.Fatalf("%s has the logits of %d positions", name, len(want))
		}
		r := newRig(t, path, 2, useHead)
		hidden := r.hiddenStates(tokens)
		s := Segment{State: r.newPage(r.PredictionHead.StateBytes())}
		first, cols := len(tokens)-len(want), len(hidden)/len(tokens)
		for rows := range slices.Chunk(tokens[1:first], r.PredictionHead.Rows()) {
			r.predict(&s, rows, hidden[s.Position*cols:][:len(rows)*cols])
		}
		var got Output
		for i := first; i < len(tokens); i++ {
			if i < len(tokens)-ownRows {
				got.Hidden = hidden[(i-1)*cols:][:cols]
			}
			got = r.predict(&s, tokens[i:i+1], got.Hidden)
			if off := relativeError(got.Logits, want[i-first]); !(off < tolerance) {
				t.Errorf("%s has an error of %.4f at position %d", name, off, i)
			}
		}
	}
}

func TestPredictionHeadForgetsDraftsAndEarlierSequences(t *testing.T) {
	path, tokens, _ := testmodel.Family(t, "qwen3_5_moe_head")
	r := newRig(t, path, 1, useHead)
	hidden := r.hiddenStates(tokens)
	show := func(s *Segment, from, to int) []float32 {
		return r.predict(s, tokens[from+1:to+1], hidden[from*r.Hidden:to*r.Hidden]).Logits
	}
	fresh, used := Segment{State: r.newPage(r.PredictionHead.StateBytes())}, Segment{State: r.newPage(r.PredictionHead.StateBytes())}
	for used.Position < 3*headWindow { // around the ring buffer
		show(&used, 20, 45)
	}
	used.Position = 0
	show(&used, 0, 10)
	show(&used, 30, 34)
	used.Position = 10
	if !slices.Equal(show(&used, 10, 12), show(&fresh, 0, 12)) {
		t.Error("the logits depend on rows that were taken back")
	}
}

func TestAFaultInThePredictionHeadLeavesTheModelRunning(t *testing.T) {
	path, _, _ := testmodel.Family(t, "qwen3_5_head")
	for want, spoil := range (spoils{
		"blk.2.nextn.eh_proj.weight is missing": edit("blk.2.nextn.eh_proj.weight", func(t *gguf.Tensor) { t.Name += "s" }),
		"blk.2.ffn_up.weight has shape":         edit("blk.2.ffn_up.weight", func(t *gguf.Tensor) { t.Shape[1]++ }),
		"head_count_kv must list 3":             set("qwen35.attention.head_count_kv", []uint32{2, 0, 0}),
	}) {
		file, whole := describe(t, path)
		spoil(file)
		m := must(Describe(file))
		if err := m.UsePredictionHead(); err == nil || !strings.Contains(err.Error(), want) || m.WeightBytes() != whole.WeightBytes() {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
