package model

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/kernels"
)

// withStreams lists the families whose residual stream is more than one hidden state.
func withStreams() []string {
	return []string{"qwen4exp", "inkling2", "inkling2_loop", "deepseek4", "deepseek4_long", "glm5-next"}
}

// eachMixedFamily gives test the families whose layers differ, with the logits of a prompt in one pass.
func eachMixedFamily(t *testing.T, test func(t *testing.T, path string, tokens []int32, want []float32)) {
	for _, family := range append(withStreams(), "gpt_oss", "qwen3_5", "qwen3_5_moe", "nemotron_h_moe", "gemma4_moe", "glm4moe", "deepseek2") {
		t.Run(family, func(t *testing.T) {
			path, tokens, _ := testmodel.Family(t, family)
			r := newRig(t, path, 1, unchanged)
			test(t, path, tokens, r.run(r.newSequence().at(tokens, 0, len(tokens))))
		})
	}
}

func TestChunksThreadsAndBatchMatesChangeNoBit(t *testing.T) {
	eachMixedFamily(t, func(t *testing.T, path string, tokens []int32, want []float32) {
		r, others := newRig(t, path, 33, unchanged), slices.Repeat([]int32{7, 9}, len(tokens))
		for _, chunk := range []int{1, 2, 19} {
			var got []float32
			sequence, mate := r.newSequence(), r.newSequence()
			for from := 0; from < len(tokens); from += chunk {
				to := min(from+chunk, len(tokens))
				got = append(got, r.run(mate.at(others, from, to), sequence.at(tokens, from, to))...)
			}
			if !slices.Equal(got, want) {
				t.Errorf("chunks of %d give other logits", chunk)
			}
		}
	})
}

func TestADroppedSegmentLeavesTheOthersAlone(t *testing.T) {
	eachMixedFamily(t, func(t *testing.T, path string, tokens []int32, want []float32) {
		r := newRig(t, path, 1, unchanged)
		dropped := r.newSequence().at(tokens, 0, 9)
		dropped.Saved, dropped.SaveAfter = r.newPage(r.StateBytes()), 4
		r.pass.Begin([]Segment{dropped, r.newSequence().at(tokens, 0, len(tokens))})
		must(r.pass.Step())
		r.pass.Drop(0)
		if !slices.Equal(r.logits(), want) {
			t.Error("the logits differ")
		}
	})
}

func TestARangeForEachLayerChangesNoBit(t *testing.T) {
	eachMixedFamily(t, func(t *testing.T, path string, tokens []int32, want []float32) {
		var ranges []*rig
		var sequences []Segment
		_, whole := describe(t, path)
		for first, end := 0, 1; end <= whole.Layers; end++ {
			if end == whole.Layers || !whole.isJoined[end] {
				r := newRig(t, path, 1, func(m *Model) { check(m.Select(Selection{exact: Range{first, end}})) })
				ranges, sequences, first = append(ranges, r), append(sequences, r.newSequence()), end
			}
		}
		var got []float32
		for _, chunk := range [][2]int{{0, 30}, {30, len(tokens)}} {
			var segments []Segment
			var hidden []float32
			for i, r := range ranges {
				segments = []Segment{sequences[i].at(tokens, chunk[0], chunk[1])}
				if i == 0 {
					r.pass.Begin(segments)
				} else {
					r.pass.Continue(segments, hidden)
				}
				r.finish()
				hidden = must(r.pass.AppendHidden(nil))
			}
			check(ranges[0].Logits(segments, hidden, appendLogits(&got)))
		}
		if !slices.Equal(got, want) {
			t.Error("the logits differ")
		}
	})
}

func randomTokens(count int) (tokens []int32) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range count {
		tokens = append(tokens, rng.Int32N(256))
	}
	return tokens
}

func TestARingGivesTheBitsOfPages(t *testing.T) {
	path, _, _ := testmodel.Family(t, "gemma4_moe")
	tokens := randomTokens(rigPositions)
	for _, window := range []int{24, 65, 66} { // 65 is the most for three slots
		rigWith := func(hasRing bool) *rig {
			return newRig(t, path, 2, func(m *Model) {
				each(func(a *attention) { a.window, a.hasRing = window, hasRing })(m)
			})
		}
		paged, r := rigWith(false), rigWith(true)
		want := paged.run(paged.newSequence().at(tokens, 0, len(tokens)))
		for _, chunk := range []int{5, 131, 301} {
			var got []float32
			sequence, mate := r.newSequence(), r.newSequence()
			for from := 0; from < len(tokens); from += chunk {
				to := min(from+chunk, len(tokens))
				other := mate.at(tokens[1:], from, min(to, len(tokens)-1))
				other.Logits = 0
				got = append(got, r.run(other, sequence.at(tokens, from, to))...)
			}
			if !slices.Equal(got, want) {
				t.Errorf("a window of %d gives other logits in chunks of %d", window, chunk)
			}
		}
	}
}

func TestWidePagesGiveTheBitsOfRingsInOneBatch(t *testing.T) {
	r, tokens := newRig(t, familyPath(t, "gpt_oss"), 2, unchanged), randomTokens(200)
	want := r.run(r.newSequence().at(tokens, 0, len(tokens)))
	wide := func() Segment {
		s := Segment{Job: r.job}
		for range kv.PagesFor(len(tokens)) {
			s.Pages = append(s.Pages, r.newPage(r.WidePageBytes()))
		}
		return s
	}
	sequences := []Segment{wide(), r.newSequence(), wide(), r.newSequence()}
	for from := 0; from < len(tokens); from += 50 {
		var batch []Segment
		for _, s := range sequences {
			batch = append(batch, s.at(tokens, from, from+50))
		}
		if !slices.Equal(r.run(batch...), want[from*r.Vocab:][:50*r.Vocab]) {
			t.Fatalf("the logits differ from position %d on", from)
		}
		sequences = append(sequences[1:], sequences[0]) // only the last one's logits are seen
	}
	if r.WidePageBytes() != 2*r.PageBytes() {
		t.Errorf("half of the layers have windows, and a page has %d of %d bytes", r.PageBytes(), r.WidePageBytes())
	}
}

func TestASavedStateResumesWithTheSameBits(t *testing.T) {
	for _, family := range append(withStreams(), "qwen3_5", "qwen3_5_moe", "nemotron_h_moe", "gemma4_moe") {
		path, _, _ := testmodel.Family(t, family)
		r, tokens := newRig(t, path, 2, unchanged), randomTokens(400)
		for _, after := range []int{1, 37, ringRows, 301, len(tokens) - 1} {
			first := r.newSequence().at(tokens, 0, len(tokens)-1)
			first.Saved, first.SaveAfter = r.newPage(r.StateBytes()), after
			want := r.run(r.newSequence().at(tokens, 0, 3), first)[after*r.Vocab:]
			last := first.at(tokens, len(tokens)-1, len(tokens))
			last.Saved = nil
			resumed := last.at(tokens, after, len(tokens))
			resumed.State = first.Saved
			want = append(want, r.run(last)...)
			if got := r.run(resumed); !slices.Equal(got, want) {
				t.Errorf("%s differs when it resumes after %d tokens", family, after)
			}
		}
	}
}

func TestADecodeStepAllocatesNothing(t *testing.T) {
	for _, family := range []string{ // but not qwen4exp, since each read of a disk asks the system about its file
		"qwen3_5", "qwen3_5_moe", "nemotron_h_moe_latent", "gemma4_moe", "glm4moe", "deepseek2", "inkling2_loop", "deepseek4", "glm5-next",
	} {
		path, tokens, _ := testmodel.Family(t, family)
		r := newRig(t, path, 1, unchanged)
		sequence := r.newSequence()
		r.run(sequence.at(tokens, 0, len(tokens)-1))
		segments := []Segment{sequence.at(tokens, len(tokens)-1, len(tokens))}
		segments[0].IsDecode = true
		step := func() {
			r.pass.Begin(segments)
			r.finish()
			check(r.pass.Logits(func([]Output) {}))
		}
		if allocations := testing.AllocsPerRun(20, step); allocations > 0 {
			t.Errorf("a step of %s allocates %v times", family, allocations)
		}
	}
}

// With all scores equal, the indexer's rule for ties decides alone.
func TestTiedBlocksAreChosenAlikeInAnyBatch(t *testing.T) {
	for family, queries := range map[string]string{"qwen4exp": "indexer.q_proj", "deepseek4": "indexer.attn_q_b", "glm5-next": "indexer.attn_q_b"} {
		path, tokens := changedCopy(t, familyPath(t, family), filled(queries, 0)), randomTokens(150)
		r, crowded := newRig(t, path, 1, unchanged), newRig(t, path, 3, unchanged)
		var got []float32
		sequence, mate := crowded.newSequence(), crowded.newSequence()
		for from := 0; from < len(tokens); from += 6 {
			got = append(got, crowded.run(mate.at(tokens[1:], from/2, from/2+3), sequence.at(tokens, from, from+6))...)
		}
		if !slices.Equal(got, r.run(r.newSequence().at(tokens, 0, len(tokens)))) {
			t.Errorf("%s has other logits", family)
		}
	}
}

func TestASequenceWithConvolutionsTakesBackItsLastTokens(t *testing.T) {
	r, tokens := newRig(t, familyPath(t, "inkling2_loop"), 1, unchanged), randomTokens(100)
	const kept = 60
	want := r.run(r.newSequence().at(tokens, 0, len(tokens)))[kept*r.Vocab:]
	sequence := r.newSequence()
	r.run(sequence.at(slices.Concat(tokens[:kept], tokens[:MaxTakenBack]), 0, kept+MaxTakenBack))
	if r.IsRecurrent || !slices.Equal(r.run(sequence.at(tokens, kept, len(tokens))), want) {
		t.Error("the logits depend on the tokens that were taken back")
	}
}

func TestSparseAttentionWithQuantizedKVChangesNoBitInChunks(t *testing.T) {
	for _, family := range []string{"qwen4exp", "deepseek4", "glm5-next"} {
		path, tokens, want := testmodel.Family(t, family)
		r := newRig(t, path, 2, func(m *Model) { m.UseKVType(kernels.KVQ8) })
		whole, sequence := r.run(r.newSequence().at(tokens, 0, len(tokens))), r.newSequence()
		var got []float32
		for from := range tokens {
			got = append(got, r.run(sequence.at(tokens, from, from+1))...)
		}
		off := relativeError(whole[len(whole)-len(want)*r.Vocab:], slices.Concat(want...))
		if !slices.Equal(got, whole) || !(off < 0.1) {
			t.Errorf("%s has other logits in chunks, or its error of %.4f is too large", family, off)
		}
	}
}
