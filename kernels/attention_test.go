package kernels

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"
)

const sink = 5

// head is one KV head's cache.
type head struct {
	dims         HeadDims
	keys, values []float32
	window       int // with sinks
	bias         RelativeBias
}

func randomHead(rng *rand.Rand, dims HeadDims, positions int) head {
	return head{dims: dims, keys: randomFloats(rng, positions*dims.Key), values: randomFloats(rng, positions*dims.Value)}
}

func (h head) at(position int) (key, value []float32) {
	key = h.keys[position*h.dims.Key:][:h.dims.Key]
	if h.dims.IsLatent {
		return key, key[:h.dims.Value]
	}
	return key, h.values[position*h.dims.Value:][:h.dims.Value]
}

func (h head) pages(c *Core) (pages [][]byte) {
	for position := range len(h.keys) / h.dims.Key {
		if position%PagePositions == 0 {
			pages = append(pages, make([]byte, h.dims.Bytes()))
		}
		key, value := h.at(position)
		c.StoreKV(pages[len(pages)-1], position%PagePositions, h.dims, key, value[:h.dims.storedValue()])
	}
	return pages
}

func (h head) attention(pages [][]byte, queries []float32, lengths []int32) *Attention {
	var sinks []float32
	if h.window > 0 {
		sinks = slices.Repeat([]float32{sink}, len(lengths))
	}
	return &Attention{
		Queries: Rows[float32]{queries, h.dims.Key, indexes(len(lengths))}, Lengths: lengths,
		Out:    slices.Repeat([]float32{canary}, len(lengths)*h.dims.Value),
		Window: h.window, Sinks: sinks, Pages: pages, Dims: h.dims, Scale: 0.4, Bias: h.bias,
	}
}

func (h head) attend(c *Core, pages [][]byte, queries []float32, lengths []int32) []float32 {
	a := h.attention(pages, queries, lengths)
	c.Attend(a)
	return a.Out
}

// attendBySpans computes the spans from last to first, each with only its own pages.
func (h head) attendBySpans(c *Core, pages [][]byte, queries []float32, lengths []int32) []float32 {
	a, size := h.attention(pages, queries, lengths), len(lengths)*h.dims.PartialFloats()
	first, end := a.Spans()
	partials := slices.Repeat([]float32{canary}, (end-first)*size)
	for span := end - 1; span >= first; span-- {
		from := span * SpanPositions / PagePositions
		a.Pages = make([][]byte, len(pages))
		copy(a.Pages[from:min(len(pages), from+SpanPositions/PagePositions)], pages[from:])
		c.AttendSpan(a, span, partials[(span-first)*size:][:size])
	}
	for i := range lengths {
		c.JoinSpans(a, i, partials)
	}
	return a.Out
}

// stored returns what a type keeps of x, where so many numbers share a magnitude.
func stored(t KVType, x []float32, group int) (kept []float64) {
	half := func(v float64) float64 { return float64(float16.Fromfloat32(float32(v)).Float32()) }
	for numbers := range slices.Chunk(x, group) {
		magnitude := float32(half(float64(max(slices.Max(numbers), -slices.Min(numbers)))))
		for _, v := range numbers {
			if t == KVF16 {
				kept = append(kept, half(float64(v)))
			} else {
				kept = append(kept, math.RoundToEven(float64(v*(127/magnitude)))*float64(magnitude)/127)
			}
		}
	}
	return kept
}

func (h head) reference(query []float32, length int) []float64 {
	out, sum := make([]float64, h.dims.Value), 0.0
	first := 0
	if h.window > 0 {
		first, sum = max(0, length-h.window), math.Exp(sink)
	}
	for position := first; position < length; position++ {
		key, value := h.at(position)
		score := 0.0
		for i, k := range stored(h.dims.Type, key, 32) {
			score += float64(query[i]) * k
		}
		term := math.Exp(0.4*score + h.firstBias(length-1-position))
		sum += term
		group := len(value)
		if h.dims.IsLatent {
			group = 32
		}
		for i, v := range stored(h.dims.Type, value, group) {
			out[i] += term * v
		}
	}
	for i := range out {
		out[i] /= sum
	}
	return out
}

// firstBias is what the first query gives a position so far before its own.
func (h head) firstBias(distance int) (sum float64) {
	if distance >= h.bias.Extent {
		return 0
	}
	for run, factor := range h.bias.Factors[0] {
		sum += float64(factor) * float64(h.bias.Table[(run+1)*h.bias.Extent-1-distance])
	}
	return sum
}

// tolerance is for the rounding of sums, and in KVQ8 that of queries and weights to 16 bits.
func (h head) tolerance() float64 {
	return [...]float64{KVF16: 1e-5, KVQ8: 2e-3}[h.dims.Type] * float64(max(1, h.dims.Key/64))
}

func eachKVType(t *testing.T, test func(t *testing.T, kv KVType)) {
	for kv := range kvTypes {
		t.Run(kv.String(), func(t *testing.T) { test(t, kv) })
	}
}

func TestAttentionIsRightAndIgnoresItsNeighbours(t *testing.T) {
	eachKVType(t, func(t *testing.T, kv KVType) {
		lengths := []int32{1, 2, 15, 16, 17, 63, 64, 65, 511, 512, 513, 1024, 1100}
		for dims, window := range map[HeadDims]int{
			{16, 16, kv, false}: 0, {32, 32, kv, false}: 100, {48, 48, kv, false}: 600, {64, 64, kv, false}: 0,
			{48, 32, kv, false}: 0, {16, 48, kv, false}: 100, {80, 64, kv, true}: 0, {48, 32, kv, true}: 100,
		} {
			rng := rand.New(rand.NewPCG(7, 7))
			h := randomHead(rng, dims, 1100)
			h.window = window
			queries := randomFloats(rng, len(lengths)*dims.Key)
			pages := h.pages(NewCore(Plain))
			twin := h.attend(NewCore(Plain), pages, queries, lengths)
			for i, length := range lengths {
				for j, want := range h.reference(queries[i*dims.Key:][:dims.Key], int(length)) {
					requireClose(t, twin[i*dims.Value+j], want, h.tolerance())
				}
			}
			cores := vectorCores()
			if *onlyISA == "" {
				cores = append(cores, NewCore(Plain))
			}
			for _, c := range cores {
				isa := c.isa
				requireSameBits(t, fmt.Sprint(isa, " by spans"), h.attendBySpans(c, pages, queries, lengths), twin)
				for _, group := range []int{1, 2, 5, len(lengths)} {
					for i := 0; i+group <= len(lengths) && (isa != Plain || group == 1); i += group {
						got := h.attend(c, pages, queries[i*dims.Key:][:group*dims.Key], lengths[i:][:group])
						requireSameBits(t, fmt.Sprint(isa, " at lengths ", lengths[i:][:group]), got,
							twin[i*dims.Value:][:group*dims.Value])
					}
				}
			}
		}
	})
}

func TestARelativeBiasReachesItsExtent(t *testing.T) {
	eachKVType(t, func(t *testing.T, kv KVType) {
		for extent, window := range map[int]int{8: 0, 40: 40, 600: 0} {
			rng := rand.New(rand.NewPCG(19, 19))
			h, query := randomHead(rng, HeadDims{32, 32, kv, false}, 700), randomFloats(rng, 32)
			h.window, h.bias = window, RelativeBias{extent, randomFloats(rng, 3*extent), [][]float32{randomFloats(rng, 3)}}
			pages := h.pages(NewCore(Plain))
			for _, length := range []int32{1, 7, 41, 64, 515, 700} {
				twin := h.attend(NewCore(Plain), pages, query, []int32{length})
				for i, want := range h.reference(query, int(length)) {
					requireClose(t, twin[i], want, h.tolerance())
				}
				for _, c := range vectorCores() {
					requireSameBits(t, fmt.Sprint(c.isa, " at ", length), h.attendBySpans(c, pages, query, []int32{length}), twin)
				}
			}
		}
	})
}

// Each number of queries has routines of its own, for an even and an odd number of tiles.
func TestAttentionTakesAnyNumberOfQueries(t *testing.T) {
	eachKVType(t, func(t *testing.T, kv KVType) {
		const positions = PagePositions + 3
		for _, dims := range []HeadDims{{48, 32, kv, false}, {64, 16, kv, false}, {48, 32, kv, true}} {
			rng := rand.New(rand.NewPCG(13, 13))
			h, queries := randomHead(rng, dims, positions), randomFloats(rng, MaxQueries*dims.Key)
			for i := range dims.Key {
				queries[i] = 0
				queries[dims.Key+i] *= 30 // so that most terms are below the least exponent
			}
			pages, lengths := h.pages(NewCore(Plain)), slices.Repeat([]int32{positions}, MaxQueries)
			twin := h.attend(NewCore(Plain), pages, queries, lengths)
			for _, c := range vectorCores() {
				for _, n := range append(indexes(maxBundle + 1)[1:], MaxQueries) {
					got := h.attend(c, pages, queries, lengths[:n])
					requireSameBits(t, fmt.Sprint(c.isa, " with ", n), got, twin[:len(got)])
				}
			}
		}
	})
}

func TestANarrowLatentHeadGivesTheBitsOfAWholeOne(t *testing.T) {
	eachKVType(t, func(t *testing.T, kv KVType) {
		const width, positions = 2 * TileRows, PagePositions + TileRows + 3
		rng := rand.New(rand.NewPCG(17, 17))
		h, query := randomHead(rng, HeadDims{80, 64, kv, true}, positions), randomFloats(rng, 80)
		for _, isa := range Supported() {
			c := NewCore(isa)
			pages := h.pages(c)
			want := h.attend(c, pages, query, []int32{positions})
			pages[1] = slices.Clip(pages[1][:len(pages[1])/PagePositions*width])
			requireSameBits(t, string(isa), h.attend(c, pages, query, []int32{positions}), want)
		}
	})
}

func TestAttentionTakesTheLargestHeads(t *testing.T) {
	eachKVType(t, func(t *testing.T, kv KVType) {
		const positions = PagePositions + 3
		for _, dims := range []HeadDims{{512, 512, kv, false}, {576, 512, kv, false}, {576, 512, kv, true}} {
			rng := rand.New(rand.NewPCG(12, 12))
			h, query := randomHead(rng, dims, positions), randomFloats(rng, dims.Key)
			want := h.reference(query, positions)
			for _, isa := range Supported() {
				c := NewCore(isa)
				for i, got := range h.attend(c, h.pages(c), query, []int32{positions}) {
					requireClose(t, got, want[i], h.tolerance())
				}
			}
		}
	})
}

// Every word and every quant is as large as it can be, so a sum that is too long for 32 bits would show.
func TestAttentionSumsTheLargestIntegers(t *testing.T) {
	const dim = 512
	ones := slices.Repeat([]float32{1}, SpanPositions*dim)
	h := head{dims: HeadDims{dim, dim, KVQ8, false}, keys: ones, values: ones}
	for _, isa := range Supported() {
		c := NewCore(isa)
		a, partial := h.attention(h.pages(c), ones, []int32{SpanPositions}), make([]float32, h.dims.PartialFloats())
		c.AttendSpan(a, 0, partial)
		requireClose(t, partial[0], SpanPositions, 1e-6)
		requireClose(t, partial[dim], dim, 1e-6)
	}
}

func TestStoreKVGivesTheTwinsBytes(t *testing.T) {
	rng := rand.New(rand.NewPCG(9, 9))
	for _, dims := range []HeadDims{{16, 16, KVF16, false}, {48, 48, KVF16, false}, {64, 64, KVF16, false}, {48, 16, KVF16, false}} {
		h := randomHead(rng, dims, 200)
		h.values[0], h.values[1] = 1+1.0/2048, 1+3.0/2048 // halfway between two halves
		want := h.pages(NewCore(Plain))
		for _, isa := range Supported()[1:] {
			if !slices.EqualFunc(h.pages(NewCore(isa)), want, slices.Equal) {
				t.Errorf("%s stores other bytes for heads of %v", isa, dims)
			}
		}
	}
}

func TestAHugeLaterValueDoesNotSpoilEarlierQueries(t *testing.T) {
	eachKVType(t, func(t *testing.T, kv KVType) {
		numbers := slices.Concat(slices.Repeat([]float32{2}, 16), slices.Repeat([]float32{1e9, float32(math.Inf(-1))}, 8))
		h := head{dims: HeadDims{16, 16, kv, false}, keys: numbers, values: numbers}
		for _, isa := range Supported() {
			c := NewCore(isa)
			got := h.attend(c, h.pages(c), make([]float32, 32), []int32{1, 2})
			requireClose(t, got[0], 2, 1e-6)
			requireClose(t, got[16], (2+largestHalf)/2, 1e-4)
			requireClose(t, got[17], (2-largestHalf)/2, 1e-4)
		}
	})
}

func TestANaNReachesTheOutput(t *testing.T) {
	eachKVType(t, func(t *testing.T, kv KVType) {
		for _, isa := range Supported() {
			for spoiled := range 3 {
				rng, c := rand.New(rand.NewPCG(14, 14)), NewCore(isa)
				h, query := randomHead(rng, HeadDims{16, 16, kv, false}, 3), randomFloats(rng, 16)
				[][]float32{query, h.keys, h.values}[spoiled][0] = float32(math.NaN())
				if got := h.attend(c, h.pages(c), query, []int32{3})[0]; !math.IsNaN(float64(got)) {
					t.Errorf("%s gives %v for a NaN in input %d", isa, got, spoiled)
				}
			}
		}
	})
}

func TestAClearedPageIsOneThatNeverHadTheLaterPositions(t *testing.T) {
	eachKVType(t, func(t *testing.T, kv KVType) {
		for _, isLatent := range []bool{false, true} {
			c, h := NewCore(Plain), randomHead(rand.New(rand.NewPCG(15, 15)), HeadDims{48, 32, kv, isLatent}, PagePositions)
			whole, want := h.pages(c)[0], make([]byte, h.dims.Bytes())
			for first := range PagePositions {
				got := slices.Clone(whole)
				if ClearKV(got, first, h.dims); !bytes.Equal(got, want) {
					t.Fatalf("cleared from %d on, it has other bytes", first)
				}
				key, value := h.at(first)
				c.StoreKV(want, first, h.dims, key, value[:h.dims.storedValue()])
			}
		}
	})
}

func TestASlotIsWrittenAsItWasRead(t *testing.T) {
	eachKVType(t, func(t *testing.T, kv KVType) {
		const dim = 48
		h := randomHead(rand.New(rand.NewPCG(16, 16)), HeadDims{dim, dim, kv, false}, PagePositions)
		for i := range h.keys {
			size := float32(math.Exp2(float64(i/dim - 40))) // from far below the range of halves to far above
			h.keys[i], h.values[i] = h.keys[i]*size, h.values[i]*size
		}
		page, copied, row := h.pages(NewCore(Plain))[0], make([]byte, h.dims.Bytes()), make([]uint16, 2*dim)
		for index := range PagePositions {
			ReadSlot(row, page, index, kv)
			WriteSlot(copied, index, kv, row)
		}
		if !bytes.Equal(copied, page) {
			t.Error("the copy has other bytes")
		}
		const unscaled = 40
		ReadSlot(row, page, unscaled, kv)
		key, value := h.at(unscaled)
		for i, want := range append(stored(kv, key, 32), stored(kv, value, dim)...) {
			requireClose(t, fromHalf(row[i]), want, 1e-3)
		}
	})
}

func TestHalvesAreTheBytesThatCanHoldANaN(t *testing.T) {
	eachKVType(t, func(t *testing.T, kv KVType) {
		for _, dims := range []HeadDims{{16, 16, kv, false}, {48, 16, kv, false}, {64, 32, kv, false}, {48, 32, kv, true}} {
			// As halves, these bytes are a NaN.
			page, h, count := bytes.Repeat([]byte{0x7f}, dims.Bytes()), head{dims: dims}, 0
			for from, to := range dims.Halves() {
				clear(page[from:to])
				count += (to - from) / 2
			}
			query := slices.Repeat([]float32{1}, dims.Key)
			requireClose(t, h.attend(NewCore(Plain), [][]byte{page}, query, []int32{PagePositions})[0], 0, 1e-30)
			want := [...]int{KVF16: dims.Key + dims.Value, KVQ8: (dims.Key+31)/32 + 1}[kv]
			if dims.IsLatent {
				want = [...]int{KVF16: 48, KVQ8: 2}[kv]
			}
			if count != want*PagePositions {
				t.Errorf("heads of %v have %d halves, want %d for each position", dims, count, want)
			}
		}
	})
}

// BenchmarkAttend reads one head of 4,096 positions from memory, for the queries of a decode step and of a prompt.
func BenchmarkAttend(b *testing.B) {
	const length = 4096
	c, rng := fastestCore(), rand.New(rand.NewPCG(1, 1))
	for _, dims := range []HeadDims{
		{64, 64, KVF16, false}, {64, 64, KVQ8, false}, {256, 256, KVF16, false}, {256, 256, KVQ8, false},
		{576, 512, KVF16, true}, {576, 512, KVQ8, true},
	} {
		b.Run(fmt.Sprint(dims.Type, "/", dims.Key), func(b *testing.B) {
			h := randomHead(rng, dims, PagePositions)
			pages := tiled(b, h.pages(c)[0])
			rng.Shuffle(len(pages), func(i, j int) { pages[i], pages[j] = pages[j], pages[i] })
			for _, queries := range []int{2, 8, 20, MaxQueries} {
				a := h.attention(nil, randomFloats(rng, queries*dims.Key), slices.Repeat([]int32{length}, queries))
				b.Run(fmt.Sprint(queries), func(b *testing.B) {
					b.SetBytes(int64(length / PagePositions * dims.Bytes()))
					for i := 0; b.Loop(); i += length / PagePositions {
						a.Pages = pages[i%(len(pages)-length/PagePositions):]
						c.Attend(a)
					}
					b.ReportMetric(2*length*float64((dims.Key+dims.Value)*queries*b.N)/float64(b.Elapsed()), "GOP/s")
				})
			}
		})
	}
}
