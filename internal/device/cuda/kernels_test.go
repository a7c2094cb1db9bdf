//go:build cuda

package cuda

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver/cudatest"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

func TestProductsAndEmbeddingsMatchTheirTwins(t *testing.T) {
	for _, format := range kernels.Formats() {
		t.Run(format.String(), func(t *testing.T) {
			cols := 1280 // more than a round of any kernel, and not a whole number of them
			if format.InputCols() == inputCols {
				cols = 1056
			}
			twins(t, func(b *bench) {
				wide, narrow, in := b.matrix(format, 70, cols), b.matrix(format, 1, cols), b.buffer(37, cols)
				b.Write(in, append(b.floats(cols-inputCols), make([]float32, inputCols)...))
				for _, rows := range []int{1, fewTokens + 3, manyTokens + 5} {
					b.MatMul(in, rows, device.Product{Out: b.buffer(rows, 1), Weights: narrow},
						device.Product{Out: b.buffer(rows, 70), Weights: wide, Scale: 0.3})
				}
				b.Embed(b.buffer(6, cols), wide, []int32{69, 0, 17, 18, 35, 17}, 1.5)
				b.Embed(b.buffer(1, cols), wide, []int32{44}, 1)
			})
		})
	}
}

func TestInputIsPreparedAgainAfterItChanges(t *testing.T) {
	twins(t, func(b *bench) {
		weights, in := b.matrix(formatNamed("Q4_0"), 16, 64), b.buffer(3, 64)
		multiply := func(rows int) { b.MatMul(in, rows, device.Product{Out: b.buffer(rows, 16), Weights: weights}) }
		multiply(1)
		multiply(3)
		b.AddBias(in, b.input(1, 64), 3)
		multiply(2)
	})
}

func TestOneInputServesBlocksOfBothSizes(t *testing.T) {
	twins(t, func(b *bench) {
		var products []device.Product
		for _, name := range []string{"Q4_K", "Q8_0", "F16", "Q6_K"} {
			products = append(products, device.Product{Out: b.buffer(3, 16), Weights: b.matrix(formatNamed(name), 16, 768)})
		}
		b.MatMul(b.buffer(3, 768), 3, products...)
	})
}

func TestFeedForwardMatchesItsTwin(t *testing.T) {
	const rows, cols, hidden = 40, 96, 256
	glu := func(form device.GLUForm, gateLimit, upLimit float32) device.Activation {
		return device.Activation{GLU: device.GLU{Form: form, GateLimit: gateLimit, UpLimit: upLimit}}
	}
	for name, c := range map[string]struct {
		gate, up, down string
		activation     device.Activation
		hasBiases      bool
		tokens         []int // by expert
	}{
		"one token":       {"Q4_0", "Q4_0", "Q6_K", device.Activation{}, false, slices.Repeat([]int{1}, maxProducts/2+1)},
		"few and many":    {"Q8_0", "Q5_0", "Q4_K", device.Activation{}, false, []int{3, manyTokens + 1, 1, leastManyTokens}},
		"gate limit":      {"MXFP4", "MXFP4", "MXFP4", glu(device.ClampedOffset, 7, 7), true, []int{2, leastManyTokens}},
		"clamped":         {"Q8_0", "Q8_0", "F16", glu(device.ClampedSwiGLU, 2, 3), false, []int{2}},
		"capped":          {"Q8_0", "Q8_0", "F16", glu(device.Capped, 4, 25), false, []int{2}},
		"blocks of 64":    {"Q8_0", "Q8_0", "NVFP4", device.Activation{}, false, []int{2}},
		"no gate":         {"", "Q5_0", "Q8_0", device.Activation{}, false, []int{1, leastManyTokens}},
		"no gate, floats": {"", "BF16", "BF16", device.Activation{}, true, []int{2}},
		"GELU":            {"BF16", "Q8_0", "F16", glu(device.GeGLU, 0, 0), true, []int{leastManyTokens, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			twins(t, func(b *bench) {
				activation, outs := c.activation, b.random.Perm(60)
				if c.hasBiases {
					activation.GateBias, activation.UpBias, activation.DownBias = b.buffer(3, hidden), b.buffer(3, hidden),
						b.buffer(3, cols)
				}
				var experts []device.Expert
				for i, tokens := range c.tokens {
					e := device.Expert{
						Up: b.matrix(formatNamed(c.up), hidden, cols), Down: b.matrix(formatNamed(c.down), cols, hidden), Index: i + 1,
					}
					if c.hasBiases {
						e.GateScale, e.UpScale, e.DownScale = 0.7, 1.3, 0.1*float32(i)
					}
					if c.gate != "" {
						e.Gate = b.matrix(formatNamed(c.gate), hidden, cols)
					}
					for _, row := range b.random.Perm(rows)[:tokens] {
						e.In, e.Out, outs = append(e.In, int32(row)), append(e.Out, int32(outs[0])), outs[1:]
					}
					experts = append(experts, e)
				}
				b.FeedForward(b.buffer(60, cols), b.buffer(rows, cols), rows, experts, activation)
			})
		})
	}
}

func TestRowOperationsMatchTheirTwins(t *testing.T) {
	const rows, cols, head = 5, 4128, 48 // longer than a round of the norm
	inPlace := func(do func(b *bench, x device.Buffer)) func(*bench) {
		return func(b *bench) { do(b, b.buffer(rows, cols)) }
	}
	for name, work := range map[string]func(*bench){
		"norm": inPlace(func(b *bench, x device.Buffer) {
			b.RMSNorm(b.buffer(rows, cols), x, b.buffer(1, cols), rows, 1e-5)
		}),
		"norm of heads": inPlace(func(b *bench, x device.Buffer) { b.RMSNorm(x, x, b.buffer(1, head), rows, 1e-6) }),
		"rotate":        inPlace(func(b *bench, x device.Buffer) { b.Rotate(x, b.buffer(rows, head), rows) }),
		"gate":          inPlace(func(b *bench, x device.Buffer) { b.Gate(x, b.buffer(rows, cols), rows) }),
		"gather": inPlace(func(b *bench, x device.Buffer) {
			b.Gather(b.buffer(3, cols), x, []int32{4, 0, 4})
			b.Gather(x, x, []int32{1, 2, 4})
			b.Gather(x, x, []int32{1, 2, 3})
			b.Gather(x, x, nil)
		}),
		"weighted sum": inPlace(func(b *bench, x device.Buffer) {
			b.AddWeighted(x, b.buffer(3*rows, cols), 3, b.floats(3*rows), 1)
			b.AddWeighted(x, b.buffer(rows, cols), 1, slices.Repeat([]float32{0.3}, rows), 0.7)
			b.Write(x, slices.Repeat([]float32{float32(math.NaN())}, cols))
			b.AddWeighted(x, b.buffer(2, cols), 2, b.floats(2), 0)
		}),
		"odd widths": func(b *bench) {
			x := b.buffer(rows, 515)
			b.AddBias(x, b.input(1, 515), rows)
			b.Softcap(x, rows, 1.5)
		},
	} {
		t.Run(name, func(t *testing.T) { twins(t, work) })
	}
}

func TestProductsOfHeadsMatchTheirTwins(t *testing.T) {
	for _, c := range []struct {
		format                  string
		heads, rows, cols, rest int
	}{{"F16", 3, 2, 32, 16}, {"Q8_0", maxProducts + 1, 1, 64, 0}, {"Q4_K", 2, leastManyTokens, 256, 16}} {
		t.Run(c.format, func(t *testing.T) {
			twins(t, func(b *bench) {
				const headRows = 32
				b.MatMulHeads(device.HeadProduct{
					Out: b.buffer(c.rows+2, c.heads*(headRows+c.rest)), In: b.input(c.rows+1, c.heads*(c.cols+c.rest)),
					OutRow: 2, InRow: 1, Rows: c.rows, Heads: c.heads, Weights: b.matrix(formatNamed(c.format), c.heads*headRows, c.cols),
				})
			})
		})
	}
}

func dims(key, value int) kernels.HeadDims { return kernels.HeadDims{Key: key, Value: value} }

// withEachAttention does the work with the kernels for few tasks, and then with that for many.
func (b *bench) withEachAttention(work func()) {
	for _, fewSpans := range []int{math.MaxInt, 0} {
		if d, ok := b.Device.(*Device); ok {
			d.fewSpans = fewSpans
		}
		work()
	}
}

// attend stores the segments' keys and values after random ones, and attends to them.
func (b *bench) attend(heads device.Heads, segments ...device.Segment) (out, queries device.Buffer) {
	rows := 0
	for i := range segments {
		s := &segments[i]
		rows += s.Skip + s.Rows
		if heads.Ring > 0 {
			s.State = b.page(heads.Offset + heads.Ring*heads.Bytes())
			continue
		}
		for range round.Pieces(s.Position+s.Rows, kernels.PagePositions) {
			s.Pages = append(s.Pages, b.page(heads.Offset+heads.Bytes()+64))
		}
	}
	keys, values := b.buffer(rows, heads.KVs*heads.Dims.Key), b.buffer(rows, heads.KVs*heads.Dims.Value)
	b.Write(keys, append(b.floats(keys.Cols()-1), 1e-7))
	b.StoreKV(keys, values, segments, heads)
	out, queries = b.buffer(rows, heads.Queries*heads.Dims.Value), b.buffer(rows, heads.Queries*heads.Dims.Key)
	b.Attend(out, queries, segments, heads)
	return out, queries
}

func TestAttentionMatchesItsTwin(t *testing.T) {
	type segments = []device.Segment
	for name, c := range map[string]struct {
		heads    device.Heads
		segments segments
	}{
		"batch": {
			device.Heads{Queries: 6, KVs: 2, Dims: dims(48, 48)},
			segments{{Rows: 11, Position: 59}, {Position: 9}, {Skip: 2, Rows: 1}},
		},
		"whole span": {
			device.Heads{Queries: 1, KVs: 1, Dims: dims(144, 144)}, segments{{Rows: 1, Position: 511}},
		},
		"largest": {
			device.Heads{Queries: 9, KVs: 1, Dims: dims(512, 512)}, segments{{Rows: 1, Position: 66}},
		},
		"window": {
			device.Heads{Queries: 2, KVs: 2, Dims: dims(16, 16), Window: 5}, segments{{Rows: 9, Position: 1150}, {Rows: 7}},
		},
		"ring": {
			device.Heads{Queries: 2, KVs: 1, Dims: dims(16, 16), Window: 70, Ring: 3}, segments{{Rows: 9, Position: 380}},
		},
		"spans": {
			device.Heads{Queries: 2, KVs: 1, Dims: dims(32, 32)}, segments{{Rows: 5, Position: 1021}, {Rows: 1, Position: 3}},
		},
		"latent sizes": {
			device.Heads{Queries: 2, KVs: 1, Dims: dims(maxKeyDim, 512)}, segments{{Rows: 2, Position: 63}},
		},
		"latent": {
			device.Heads{Queries: 3, KVs: 1, Dims: kernels.HeadDims{Key: 176, Value: 160, IsLatent: true}},
			segments{{Rows: 3, Position: 62}, {Rows: 1, Position: 530}},
		},
		"short keys": {
			device.Heads{Queries: 4, KVs: 2, Dims: dims(16, 48)}, segments{{Rows: 3, Position: 62}},
		},
		"long window": {
			device.Heads{Queries: 1, KVs: 1, Dims: dims(16, 16), Window: 515}, segments{{Rows: 10, Position: 1020}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			twins(t, func(b *bench) {
				heads := c.heads
				heads.Scale, heads.Offset = float32(2/math.Sqrt(float64(heads.Dims.Key))), 4096
				b.withEachAttention(func() { b.attend(heads, slices.Clone(c.segments)...) })
				heads.Sinks = b.buffer(1, heads.Queries)
				b.attend(heads, slices.Clone(c.segments)...)
			})
		})
	}
}

func TestAttentionWithABiasAndRowSinksMatchesItsTwin(t *testing.T) {
	for _, window := range []int{0, 40} {
		twins(t, func(b *bench) {
			const rows, rank, extent = 11, 8, 40
			heads := device.Heads{Queries: 6, KVs: 2, Dims: dims(16, 16), Scale: 0.3, Window: window, HasRowSinks: true}
			heads.Sinks = b.view(rows, heads.Queries)
			heads.Bias = device.RelativeBias{Extent: extent, Table: b.input(1, rank*extent), Factors: b.view(rows, heads.Queries*rank)}
			b.withEachAttention(func() {
				b.attend(heads, device.Segment{Rows: 3, Position: spanPositions + 9}, device.Segment{Skip: 1, Rows: 7})
			})
		})
	}
}

func TestTooLargeKeysAreRefusedByName(t *testing.T) {
	d := must(newDevice(cudatest.Open(t), testLimits()))
	t.Cleanup(func() { d.Close() })
	newBench(t, d).attend(device.Heads{Queries: 1, KVs: 1, Dims: dims(maxKeyDim+16, 16), Scale: 1}, device.Segment{Rows: 1})
	if err := d.Err(); err == nil || !strings.Contains(err.Error(), "key size of 592") {
		t.Errorf("got %v", err)
	}
}

func TestStoredValuesSaturate(t *testing.T) {
	twins(t, func(b *bench) {
		heads, huge := device.Heads{Queries: 1, KVs: 1, Dims: dims(16, 16)}, b.buffer(1, 16)
		b.Write(huge, slices.Repeat([]float32{1e9, -65520}, 8))
		b.StoreKV(huge, huge, []device.Segment{{Rows: 1, Position: 63, Pages: []device.Page{b.page(heads.Bytes())}}}, heads)
	})
}

func TestARowAttendsAloneAsInABatch(t *testing.T) {
	for _, window := range []int{0, 515} {
		d := newGPU(t, testLimits())
		b, heads := newBench(t, d), device.Heads{Queries: 6, KVs: 2, Dims: dims(16, 16), Scale: 0.5, Window: window}
		d.scratch.partials = d.scratch.partials.Slice(0, 3*3*bundleQueries*(heads.Dims.Value+2)*4) // waves of three tasks
		chunk := []device.Segment{{Rows: 10, Position: 1020}}
		together, queries := b.attend(heads, chunk...)
		alone, query := b.buffer(1, queries.Cols()), b.buffer(1, queries.Cols())
		for row := range chunk[0].Rows {
			b.Gather(query, queries, []int32{int32(row)})
			b.Attend(alone, query, []device.Segment{{Rows: 1, Position: chunk[0].Position + row, Pages: chunk[0].Pages}}, heads)
			if differs(b.read(alone, 0, 1), b.read(together, row, row+1)) >= 0 {
				t.Errorf("row %d differs with a window of %d", row, window)
			}
		}
	}
}

func TestABatchThatSeesTooManyPagesAttendsInGroups(t *testing.T) {
	const rows, mostPages = 9, 3
	d := newGPU(t, testLimits())
	b, heads := newBench(t, d), device.Heads{Queries: 2, KVs: 1, Dims: dims(16, 16), Scale: 0.5}
	batch := []device.Segment{{Rows: 2, Position: 200}, {Position: 9}, {Skip: 1, Rows: 3}, {Rows: 1, Position: 70},
		{Skip: 1, Rows: 1}}
	together, queries := b.attend(heads, batch...)
	grouped := b.buffer(rows, queries.Cols())
	b.Gather(grouped, together, []int32{2, 2, 2, 2, 2, 2, 2, 7, 2}) // rows 2 and 7 are skipped
	d.attend(grouped, queries, batch, heads, mostPages)
	if at := differs(b.read(grouped, 0, rows), b.read(together, 0, rows)); at >= 0 || len(d.pages) != 1 {
		t.Errorf("value %d differs, and the last group saw %d pages", at, len(d.pages))
	}
}

func TestDeltaNetMatchesItsTwin(t *testing.T) {
	for _, heads := range []device.DeltaHeads{
		{KeyHeads: 2, ValueHeads: 4, Dim: 32}, {KeyHeads: 1, ValueHeads: 1, Dim: 128}, {KeyHeads: 1, ValueHeads: 2, Dim: 160},
		{KeyHeads: 2, ValueHeads: 4, Dim: 64, IsGrouped: true}, {KeyHeads: 1, ValueHeads: 2, Dim: 96, HasSigmoidGate: true},
		{KeyHeads: 2, ValueHeads: 2, Dim: 128, LeastLogDecay: -5, HasSigmoidGate: true}, {KeyHeads: 1, ValueHeads: 2, Dim: 160, LeastLogDecay: -1},
	} {
		t.Run(fmt.Sprint(heads.Dim), func(t *testing.T) {
			twins(t, func(b *bench) {
				const rows, offset = 12, 256
				decays := heads.ValueHeads
				if heads.LeastLogDecay != 0 {
					decays *= heads.Dim
				}
				layer := device.DeltaLayer{
					DeltaHeads: heads, StateOffset: offset,
					Convolution: b.buffer(heads.MixedHeads(), kernels.ConvolutionTaps*heads.Dim),
					DecayBias:   b.buffer(1, decays), DecayScale: b.buffer(1, heads.ValueHeads),
					Norm: b.buffer(1, heads.Dim), NormEpsilon: 1e-6,
				}
				b.Write(layer.DecayScale, []float32{-0.1, -1, -100, -0.5}[:heads.ValueHeads])
				state := func() device.Page { return b.page(offset + heads.StateBytes() + 64) }
				b.DeltaNet(b.buffer(rows, heads.ValueHeads*heads.Dim), device.DeltaInputs{
					Mixed: b.input(rows, heads.MixedHeads()*heads.Dim), Gates: b.input(rows, heads.ValueHeads*heads.Dim),
					Decays: b.input(rows, decays), Rates: b.input(rows, heads.ValueHeads),
				}, []device.Segment{{Rows: 11, State: state(), Saved: state(), SaveAfter: 9}, {State: state()},
					{Rows: 1, State: state()}}, layer)
			})
		})
	}
}

func TestMambaMatchesItsTwin(t *testing.T) {
	for _, heads := range []device.MambaHeads{
		{Heads: 4, Groups: 2, HeadDim: 32, StateDim: 16}, {Heads: 2, Groups: 1, HeadDim: 64, StateDim: 128},
		{Heads: 4, Groups: 4, HeadDim: 64, StateDim: 256},
	} {
		t.Run(fmt.Sprint(heads.StateDim), func(t *testing.T) {
			twins(t, func(b *bench) {
				const rows, offset = 12, 256
				channels, inner := heads.Channels(), heads.Inner()
				layer := device.MambaLayer{
					MambaHeads: heads, StateOffset: offset, ConvolutionBias: b.buffer(1, channels),
					Convolution: b.buffer(channels/heads.StateDim, kernels.ConvolutionTaps*heads.StateDim),
					StepBias:    b.buffer(1, heads.Heads), DecayScale: b.buffer(1, heads.Heads), Skip: b.buffer(1, heads.Heads),
					Norm: b.buffer(heads.Groups, inner/heads.Groups), NormEpsilon: 1e-5,
				}
				b.Write(layer.DecayScale, []float32{-0.1, -1, -100, -0.5}[:heads.Heads])
				in := device.MambaInputs{Mixed: b.input(rows, channels), Gates: b.input(rows, inner), Steps: b.input(rows, heads.Heads)}
				state := func() device.Page { return b.page(offset + heads.StateBytes() + 64) }
				b.Mamba(b.buffer(rows, inner), in, []device.Segment{
					{Rows: 11, State: state(), Saved: state(), SaveAfter: 9}, {State: state()}, {Rows: 1, State: state()},
				}, layer)
			})
		})
	}
}

func TestRouteRanksAndWeighs(t *testing.T) {
	d := newGPU(t, testLimits())
	b := newBench(t, d)
	for _, c := range []struct {
		experts, topK int
		overAll       bool
	}{{5, 5, false}, {130, 8, false}, {130, 3, true}, {maxExperts, 1, true}} {
		const rows = 2
		logits, buffer := b.floats(rows*c.experts), b.buffer(rows, c.experts)
		logits[1], logits[4] = 9, 9
		b.Write(buffer, logits)
		experts, weights := make([]int32, rows*c.topK), make([]float32, rows*c.topK)
		d.Route(experts, weights, buffer, c.topK, c.overAll)

		for row := range rows {
			logits, ranked, sum := logits[row*c.experts:], make([]int32, c.experts), 0.0
			for i := range ranked {
				ranked[i] = int32(i)
			}
			slices.SortStableFunc(ranked, func(a, b int32) int { return cmp.Compare(logits[b], logits[a]) })
			for rank, expert := range ranked {
				if c.overAll || rank < c.topK {
					sum += math.Exp(float64(logits[expert]))
				}
			}
			for rank, expert := range ranked[:c.topK] {
				i, want := row*c.topK+rank, math.Exp(float64(logits[expert]))/sum
				if experts[i] != expert || !(math.Abs(float64(weights[i])/want-1) < 1e-4) {
					t.Errorf("%+v: choice %d is %d with weight %g, want %d with %g", c, i, experts[i], weights[i], expert, want)
				}
			}
		}
	}
}

func TestRouteChoosesDifferentExpertsAmongNaNs(t *testing.T) {
	d, nan := newGPU(t, testLimits()), float32(math.NaN())
	logits, experts := must(d.NewBuffer(1, 4)), make([]int32, 4)
	d.Write(logits, []float32{nan, 1, -nan, nan})
	d.Route(experts, make([]float32, 4), logits, 4, false)
	slices.Sort(experts)
	if !slices.Equal(experts, []int32{0, 1, 2, 3}) {
		t.Errorf("chose %v", experts)
	}
}
