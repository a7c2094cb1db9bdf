package cpu

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/kernels"
)

func TestTheBestBlocksAreChosenAndOfEqualsTheEarlier(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		score := rapid.OneOf(rapid.SampledFrom([]float32{0, 1, -1}), rapid.Float32Min(1e-30), rapid.Float32Max(-1e-30))
		scores := rapid.SliceOfN(score, 2, 300).Draw(t, "scores")
		chosen, order := make([]float32, rapid.IntRange(1, len(scores)-1).Draw(t, "count")), make([]float32, len(scores))
		for i := range order {
			order[i] = float32(i)
		}
		slices.SortStableFunc(order, func(a, b float32) int { return cmp.Compare(scores[int(b)], scores[int(a)]) })
		chooseBest(chosen, scores)
		if want := slices.Sorted(slices.Values(order[:len(chosen)])); !slices.Equal(chosen, want) {
			t.Fatalf("got %v, want %v", chosen, want)
		}
	})
}

// sparseRig attends with heads of sparseDim values.
type sparseRig struct {
	*Device
	heads device.Heads
}

const sparseDim = 32

func rowsOf(values []float32, cols int) *buffer {
	return &buffer{data: values, cols: cols, stride: cols}
}

// attendLast stores keys and entries, which have a row for each position, and attends with a query at the last position.
func (r sparseRig) attendLast(heads device.Heads, query, keys, entries []float32) []float32 {
	whole := device.Segment{Rows: len(keys) / sparseDim}
	for range round.Pieces(whole.Rows, kernels.PagePositions) {
		whole.Pages = append(whole.Pages, &page{data: make([]byte, 2*heads.Bytes()), positions: kernels.PagePositions})
	}
	r.StoreKV(rowsOf(keys, sparseDim), rowsOf(keys, sparseDim), []device.Segment{whole}, heads)
	if heads.Sparsity.HasEntries() {
		r.StoreEntries(rowsOf(entries, sparseDim), []device.Segment{whole}, heads.Sparsity.Entries)
	}
	out := rowsOf(make([]float32, len(query)), len(query))
	r.Attend(out, rowsOf(query, len(query)), []device.Segment{{Rows: 1, Position: whole.Rows - 1, Pages: whole.Pages}}, heads)
	return out.data
}

// All that a row should not see is NaN, which would spoil the result even with a weight of 0.
func TestSparseAttentionReadsOnlyWhatIsChosen(t *testing.T) {
	isa, _ := kernels.ChooseISA("")
	d, err := New(isa, 3, device.Limits{InputRows: 1, InputCols: 32, ExpertRows: 1, ExpertCols: 32, SparseBytes: 1 << 16})
	check(t, err)
	defer d.Close()
	for _, test := range []struct {
		ratio, window int // a window comes with entries
		isLatent      bool
	}{{4, 0, false}, {8, 0, true}, {4, 20, true}, {128, 70, true}} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			dims := kernels.HeadDims{Key: sparseDim, Value: sparseDim, IsLatent: test.isLatent}
			sparseRig{d, device.Heads{Queries: 3, KVs: 1, Dims: dims, Scale: 8}}.checkChoice(t, test.ratio, test.window)
		})
	}
}

func (r sparseRig) checkChoice(t *testing.T, ratio, window int) {
	const blocks, chosen = 50, 19
	rng, positions, heads := rand.New(rand.NewPCG(2, 2)), blocks*ratio+3, r.heads
	keys := slices.Repeat([]float32{float32(math.NaN())}, positions*sparseDim)
	entries, seen := slices.Clone(keys), []float32(nil)
	show := func(rows []float32, from, to int) {
		values := randomValues(rng, (to-from)*sparseDim)
		copy(rows[from*sparseDim:], values)
		seen = append(seen, values...)
	}
	var choice []float32
	for _, block := range slices.Sorted(slices.Values(rng.Perm(blocks)[:chosen])) {
		choice = append(choice, float32(block))
		if window > 0 {
			show(entries, (block+1)*ratio-1, (block+1)*ratio)
		} else {
			show(keys, block*ratio, (block+1)*ratio)
		}
	}
	show(keys, positions-cmp.Or(window, positions%ratio), positions)
	heads.Window, heads.Sparsity = window, device.Sparsity{Ratio: ratio, Choice: rowsOf(choice, chosen)}
	if window > 0 {
		heads.Sparsity.Entries = device.Entries{EntryDims: kernels.EntryDims{Size: sparseDim, Ratio: ratio}, Offset: heads.Bytes()}
	}
	query := randomValues(rng, heads.Queries*sparseDim)
	got := r.attendLast(heads, query, keys, entries)
	for i, want := range r.attendLast(r.heads, query, seen, nil) {
		if !(math.Abs(float64(got[i]-want)) < 1e-6) {
			t.Fatalf("value %d is %v, and attention to only the chosen gives %v", i, got[i], want)
		}
	}
}
