package model

// This file adds a family with two new mixers and a new routing rule, and no other file knows of them.

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/kernels"
)

// toyFamily has a leading dense layer, a layer with only a mixer, and a last one with only a feed-forward half.
func toyFamily(s *settings) (mixerSpec, feedForwardSpec) {
	switch s.layer {
	case 0:
		return decaySpec{}, readDense(s)
	case 1:
		return wideKeysSpec{}, nil
	case 2:
		return decaySpec{}, readRouted(s, sigmoidRule{})
	}
	return nil, readRouted(s, sigmoidRule{})
}

// decay is a recurrent mixer, whose output is its state: state = state/2 + weights·x.
type (
	decaySpec struct{}
	decay     struct {
		weights *matrix
		inputs  device.Buffer
	}
)

func (decaySpec) bind(b *binder) mixer {
	d := &decay{weights: b.matrix("decay_in", b.Hidden, b.Hidden, false)}
	b.scratch(&d.inputs, "decay inputs", 1, b.Hidden)
	return d
}

func (d *decay) pageBytes() int                            { return 0 }
func (d *decay) clearPage([]byte, int)                     {}
func (d *decay) canForget() bool                           { return false }
func (d *decay) stateBytes() int                           { return 4 * toyHidden }
func (d *decay) isFinite(piece []byte, _ int, _ bool) bool { return kv.IsFinite32(piece) }

func (d *decay) forward(p *Pass, out, in device.Buffer, at offsets) {
	p.multiply(in, product{d.inputs, d.weights})
	var outputs []float32
	stored, state := make([]byte, d.stateBytes()), make([]float32, toyHidden)
	for _, segment := range p.onDevice {
		for row := range segment.Rows {
			segment.State.Read(stored, at.state)
			must(binary.Decode(stored, binary.LittleEndian, state))
			for i, input := range p.model.device.Read(d.inputs, len(outputs)/toyHidden) {
				state[i] = state[i]/2 + input
			}
			outputs = append(outputs, state...)
			must(binary.Encode(stored, binary.LittleEndian, state))
			segment.State.Write(at.state, stored)
			if segment.Saved != nil && row+1 == segment.SaveAfter {
				segment.Saved.Write(at.state, stored)
			}
		}
	}
	p.model.device.Write(out, outputs)
}

// wideKeys is a paged mixer in which two queries share keys of 576 and values of 512. Those are the sizes of latent
// attention, but this is ordinary attention: it stores the values apart from the keys.
type (
	wideKeysSpec struct{}
	wideKeys     struct {
		query, key, value, output       *matrix
		queries, keys, values, attended device.Buffer
	}
)

const wideQueries, wideKey, wideValue, wideScale = 2, 576, 512, 0.05

func wideDims() kernels.HeadDims { return kernels.HeadDims{Key: wideKey, Value: wideValue} }

func (wideKeysSpec) bind(b *binder) mixer {
	w := &wideKeys{
		query:  b.matrix("wide_q", wideQueries*wideKey, b.Hidden, false),
		key:    b.matrix("wide_k", wideKey, b.Hidden, false),
		value:  b.matrix("wide_v", wideValue, b.Hidden, false),
		output: b.matrix("wide_out", b.Hidden, wideQueries*wideValue, false),
	}
	b.scratch(&w.queries, "queries", 1, wideQueries*wideKey)
	b.scratch(&w.keys, "keys", 1, wideKey)
	b.scratch(&w.values, "values", 1, wideValue)
	b.scratch(&w.attended, "attended", 1, wideQueries*wideValue)
	return w
}

func (w *wideKeys) pageBytes() int                   { return wideDims().Bytes() }
func (w *wideKeys) clearPage(page []byte, first int) { kernels.ClearKV(page, first, wideDims()) }
func (w *wideKeys) stateBytes() int                  { return 0 }
func (w *wideKeys) canForget() bool                  { return true }
func (w *wideKeys) isFinite([]byte, int, bool) bool  { return true }

func (w *wideKeys) forward(p *Pass, out, in device.Buffer, at offsets) {
	heads := device.Heads{Queries: wideQueries, KVs: 1, Dims: wideDims(), Scale: wideScale, Offset: at.page}
	p.multiply(in, product{w.queries, w.query}, product{w.keys, w.key}, product{w.values, w.value})
	p.model.device.StoreKV(w.keys, w.values, p.onDevice, heads)
	p.model.device.Attend(w.attended, w.queries, p.onDevice, heads)
	p.multiply(w.attended, product{out, w.output})
}

// sigmoidRule chooses by sigmoid plus a bias, and weighs by the sigmoid alone.
type sigmoidRule struct {
	bias   *numbers
	scores []float32 // scratch, made in bind because route runs for every token
}

func (sigmoidRule) bind(b *binder) routingRule {
	return sigmoidRule{b.numbers("exp_probs_b.bias", b.Experts), make([]float32, b.Experts)}
}

func (r sigmoidRule) route(chosen []int32, weights, logits []float32, absent []bool) {
	for expert, logit := range logits {
		r.scores[expert] = float32(sigmoid(float64(logit))) + r.bias.at(expert)
	}
	chooseExperts(chosen, r.scores, absent)
	for i, expert := range chosen {
		weights[i] = float32(sigmoid(float64(logits[expert])))
	}
}

const toyHidden, toySize, toyDenseSize, toyExperts, toyTopK, toyVocab, toyEpsilon = 32, 32, 160, 5, 2, 256, 1e-5

// toyFile is a model of toyFamily with random weights.
type toyFile struct {
	path    string
	tensors map[string][]float32
}

func writeToy(t *testing.T) toyFile {
	header := gguf.Header{Metadata: gguf.Metadata{
		"general.architecture": "toy", "toy.block_count": uint32(4), "toy.context_length": uint32(1024),
		"toy.embedding_length": uint32(toyHidden), "toy.attention.layer_norm_rms_epsilon": float32(toyEpsilon),
		"toy.feed_forward_length": uint32(toyDenseSize), "toy.expert_feed_forward_length": uint32(toySize),
		"toy.expert_count": uint32(toyExperts), "toy.expert_used_count": uint32(toyTopK),
	}}
	f, rng := toyFile{filepath.Join(t.TempDir(), "toy.gguf"), map[string][]float32{}}, rand.New(rand.NewPCG(1, 1))
	add := func(name string, shape ...int) {
		tensor := gguf.Tensor{Name: name, Type: gguf.F32, Shape: shape}
		header.Tensors = append(header.Tensors, tensor)
		for range tensor.Values() {
			value := rng.NormFloat64() / math.Sqrt(float64(shape[0]))
			if strings.HasSuffix(name, "norm.weight") {
				value++
			}
			f.tensors[name] = append(f.tensors[name], float32(value))
		}
	}
	add("token_embd.weight", toyHidden, toyVocab)
	add("output_norm.weight", toyHidden)
	for _, norm := range []string{"0.attn", "0.ffn", "1.attn", "2.attn", "2.ffn", "3.ffn"} {
		add("blk."+norm+"_norm.weight", toyHidden)
	}
	add("blk.0.decay_in.weight", toyHidden, toyHidden)
	add("blk.0.ffn_gate.weight", toyHidden, toyDenseSize)
	add("blk.0.ffn_up.weight", toyHidden, toyDenseSize)
	add("blk.0.ffn_down.weight", toyDenseSize, toyHidden)
	add("blk.1.wide_q.weight", toyHidden, wideQueries*wideKey)
	add("blk.1.wide_k.weight", toyHidden, wideKey)
	add("blk.1.wide_v.weight", toyHidden, wideValue)
	add("blk.1.wide_out.weight", wideQueries*wideValue, toyHidden)
	add("blk.2.decay_in.weight", toyHidden, toyHidden)
	for _, layer := range []string{"blk.2.", "blk.3."} {
		add(layer+"ffn_gate_inp.weight", toyHidden, toyExperts)
		add(layer+"exp_probs_b.bias", toyExperts)
		add(layer+"ffn_gate_exps.weight", toyHidden, toySize, toyExperts)
		add(layer+"ffn_up_exps.weight", toyHidden, toySize, toyExperts)
		add(layer+"ffn_down_exps.weight", toySize, toyHidden, toyExperts)
	}
	out := must(os.Create(f.path))
	writer := must(gguf.NewWriter(out, &header))
	for _, tensor := range header.Tensors {
		check(binary.Write(writer, binary.LittleEndian, f.tensors[tensor.Name]))
	}
	check(out.Close())
	return f
}

func (f toyFile) load(t *testing.T, threads int, layers Selection) *rig {
	file := must(gguf.Open(f.path))
	t.Cleanup(func() { file.Close() })
	m := must(describeAs(file, map[string]family{"toy": toyFamily}))
	check(m.Select(layers))
	return loadRig(t, file, m, threads)
}

func dot[T float32 | float64](a []T, b []float64) (sum float64) {
	for i := range b {
		sum += float64(a[i]) * b[i]
	}
	return sum
}

func addScaled(dst, src []float64, factor float64) {
	for i := range dst {
		dst[i] += factor * src[i]
	}
}

func (f toyFile) times(name string, x []float64) (out []float64) {
	for row := range slices.Chunk(f.tensors[name+".weight"], len(x)) {
		out = append(out, dot(row, x))
	}
	return out
}

func (f toyFile) norm(name string, x []float64) (out []float64) {
	for i, weight := range f.tensors[name+"_norm.weight"] {
		out = append(out, float64(weight)*x[i]/math.Sqrt(dot(x, x)/toyHidden+toyEpsilon))
	}
	return out
}

// network computes one of the gated networks in a layer's tensors.
func (f toyFile) network(layer, suffix string, index, size int, x []float64) []float64 {
	gates, hidden := f.times(layer+"ffn_gate"+suffix, x)[index*size:], f.times(layer+"ffn_up"+suffix, x)[index*size:][:size]
	for i := range hidden {
		hidden[i] *= gates[i] * sigmoid(gates[i])
	}
	return f.times(layer+"ffn_down"+suffix, hidden)[index*toyHidden:]
}

func (f toyFile) addExperts(layer string, x []float64) {
	in := f.norm(layer+"ffn", x)
	logits, ranked := f.times(layer+"ffn_gate_inp", in), []int{0, 1, 2, 3, 4}
	score := func(expert int) float64 {
		return sigmoid(logits[expert]) + float64(f.tensors[layer+"exp_probs_b.bias"][expert])
	}
	slices.SortFunc(ranked, func(a, b int) int { return cmp.Compare(score(b), score(a)) })
	for _, expert := range ranked[:toyTopK] {
		addScaled(x, f.network(layer, "_exps", expert, toySize, in), sigmoid(logits[expert]))
	}
}

// reference computes the logits of each token in plain float64.
func (f toyFile) reference(tokens []int32) (logits []float64) {
	var keys, values [][]float64
	states := map[string][]float64{"blk.0.": make([]float64, toyHidden), "blk.2.": make([]float64, toyHidden)}
	addDecay := func(layer string, x []float64) {
		state := f.times(layer+"decay_in", f.norm(layer+"attn", x))
		addScaled(state, states[layer], 0.5)
		addScaled(x, state, 1)
		states[layer] = state
	}
	for _, token := range tokens {
		var x, attended []float64
		for _, value := range f.tensors["token_embd.weight"][token*toyHidden:][:toyHidden] {
			x = append(x, float64(value))
		}
		addDecay("blk.0.", x)
		addScaled(x, f.network("blk.0.", "", 0, toyDenseSize, f.norm("blk.0.ffn", x)), 1)

		in := f.norm("blk.1.attn", x)
		keys, values = append(keys, f.times("blk.1.wide_k", in)), append(values, f.times("blk.1.wide_v", in))
		for query := range slices.Chunk(f.times("blk.1.wide_q", in), wideKey) {
			head, sum := make([]float64, wideValue), 0.0
			for position, key := range keys {
				term := math.Exp(wideScale * dot(query, key))
				addScaled(head, values[position], term)
				sum += term
			}
			for _, value := range head {
				attended = append(attended, value/sum)
			}
		}
		addScaled(x, f.times("blk.1.wide_out", attended), 1)

		addDecay("blk.2.", x)
		f.addExperts("blk.2.", x)
		f.addExperts("blk.3.", x)
		logits = append(logits, f.times("token_embd", f.norm("output", x))...)
	}
	return logits
}

const toyPositions = kernels.PagePositions + 9

func TestAToyFamilyMatchesAPlainReference(t *testing.T) {
	f, tokens := writeToy(t), randomTokens(toyPositions)
	r := f.load(t, 1, Selection{})
	got, want := r.run(r.newSequence().at(tokens, 0, len(tokens))), f.reference(tokens)
	if len(got) != len(want) {
		t.Fatalf("got %d logits, want %d", len(got), len(want))
	}
	for i := range want {
		if !(math.Abs(float64(got[i])-want[i]) < tolerance) {
			t.Fatalf("logit %d of token %d is %g, want %g", i%toyVocab, i/toyVocab, got[i], want[i])
		}
	}
}

func TestAToyFamilyKeepsItsBitsInChunksAndParts(t *testing.T) {
	f, tokens := writeToy(t), randomTokens(toyPositions)
	whole := f.load(t, 1, Selection{})
	want := whole.run(whole.newSequence().at(tokens, 0, len(tokens)))[(len(tokens)-2)*toyVocab:]
	for end := 1; end < whole.Layers; end++ {
		t.Run(fmt.Sprint("split after ", end), func(t *testing.T) {
			first := f.load(t, 3, Selection{exact: Range{0, end}})
			second := f.load(t, 2, Selection{exact: Range{end, whole.Layers}})
			inFirst, inSecond := first.newSequence(), second.newSequence()
			var got []float32
			last := len(tokens) - 1
			for _, chunk := range []struct{ from, to, logits int }{{0, 30, 0}, {30, last, 1}, {last, last + 1, 1}} {
				segments := []Segment{inFirst.at(tokens, chunk.from, chunk.to), inSecond.at(tokens, chunk.from, chunk.to)}
				segments[0].Logits, segments[1].Logits = chunk.logits, chunk.logits
				first.pass.Begin(segments[:1])
				first.finish()
				second.pass.Continue(segments[1:], must(first.pass.AppendHidden(nil)))
				second.finish()
				check(first.Logits(segments[:1], must(second.pass.AppendHidden(nil)), appendLogits(&got)))
			}
			if !slices.Equal(got, want) {
				t.Error("the logits differ")
			}
		})
	}
}

func TestTheToyRuleRoutesWithoutAllocating(t *testing.T) {
	rule := writeToy(t).load(t, 1, Selection{}).routedLayers[0].rule
	chosen, weights, logits := make([]int32, toyTopK), make([]float32, toyTopK), make([]float32, toyExperts)
	if allocations := testing.AllocsPerRun(10, func() { rule.route(chosen, weights, logits, nil) }); allocations > 0 {
		t.Errorf("routing a token allocates %g times", allocations)
	}
}

func TestAToyFamilysMemoryFollowsFromItsMixers(t *testing.T) {
	const kept = 21
	r, tokens := writeToy(t).load(t, 1, Selection{}), randomTokens(kernels.PagePositions)
	if r.PageBytes() != 2*kernels.PagePositions*(wideKey+wideValue) || r.StateBytes() != 2*4*toyHidden {
		t.Fatalf("a page has %d bytes, and a state %d", r.PageBytes(), r.StateBytes())
	}
	long, short := r.newSequence(), r.newSequence()
	r.run(long.at(tokens, 0, len(tokens)), short.at(tokens, 0, kept))
	r.CopyPositions(long.Pages[0], long.Pages[0], kept)
	got, want := make([]byte, r.PageBytes()), make([]byte, r.PageBytes())
	long.Pages[0].Read(got, 0)
	short.Pages[0].Read(want, 0)
	if !slices.Equal(got, want) {
		t.Error("a page that is cut back differs from one that was never longer")
	}
	infinity := binary.LittleEndian.AppendUint32(nil, math.Float32bits(float32(math.Inf(1))))
	if r.IsFinite(infinity, r.StateBytes()-4, true) || !r.IsFinite(make([]byte, r.StateBytes()), 0, true) {
		t.Error("a state's numbers are misjudged")
	}
	if err := r.CheckEditable(); err == nil || !strings.Contains(err.Error(), "some layers of toy keep") {
		t.Errorf("editing its KV gives %v", err)
	}
}
