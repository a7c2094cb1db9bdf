package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// attendLast fills sequences of the given lengths, and attends with the last rows of each.
func attendLast(t *testing.T, threads int, heads device.Heads, lengths []int, rows int) (*Device, []float32) {
	isa, _ := kernels.ChooseISA("auto")
	d, err := New(isa, threads, device.Limits{InputRows: 1, InputCols: 32, ExpertRows: 1, ExpertCols: 32})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	rng := rand.New(rand.NewPCG(1, 1))
	random := func(rows, cols int) *buffer {
		b := &buffer{data: make([]float32, rows*cols), cols: cols, stride: cols}
		for i := range b.data {
			b.data[i] = 4*rng.Float32() - 2
		}
		return b
	}
	var last []device.Segment
	for _, length := range lengths {
		var pages []device.Page
		for range round.Pieces(length, kernels.PagePositions) {
			pages = append(pages, &page{data: make([]byte, heads.Bytes()), positions: kernels.PagePositions})
		}
		keys, values := random(length, heads.KVs*heads.Dims.Key), random(length, heads.KVs*heads.Dims.Value)
		d.StoreKV(keys, values, []device.Segment{{Rows: length, Pages: pages}}, heads)
		last = append(last, device.Segment{Rows: rows, Position: length - rows, Pages: pages})
	}
	heads.Sinks = random(1, heads.Queries)
	out := random(len(last)*rows, heads.Queries*heads.Dims.Value)
	d.Attend(out, random(len(last)*rows, heads.Queries*heads.Dims.Key), last, heads)
	return d, out.data
}

func TestTheQueriesOfALatentHeadAreSharedEvenly(t *testing.T) {
	for queries, wantTasks := range map[int]int{128: 4, 64: 2, 20: 2} {
		heads := device.Heads{Queries: queries, KVs: 1, Dims: kernels.HeadDims{Key: 48, Value: 32, IsLatent: true}, Scale: 0.5}
		_, want := attendLast(t, 1, heads, []int{300}, 1)
		d, got := attendLast(t, 2, heads, []int{300}, 1)
		if j := &d.attention; !slices.Equal(got, want) || j.headTasks() != wantTasks || j.pieceQueries*wantTasks != queries {
			t.Errorf("%d queries make %d tasks of up to %d, or the results differ", queries, j.headTasks(), j.pieceQueries)
		}
	}
}

func TestManyThreadsShareALongContextAndGiveTheBitsOfOne(t *testing.T) {
	const threads = 32
	for name, c := range map[string]struct {
		lengths            []int
		rows, window, size int
		isBySpans          bool
	}{
		"one long row":       {[]int{8200}, 1, 0, 16, true},
		"drafts over a span": {[]int{1026, 5, 2048}, 4, 0, 16, true},
		"a window":           {[]int{1540, 1023}, 9, 512, 16, true},
		"one span":           {[]int{512}, 2, 0, 16, false},
		"too much to keep":   {[]int{2100}, 256, 0, 112, false},
	} {
		for _, kv := range []kernels.KVType{kernels.KVF16, kernels.KVQ8} {
			t.Run(name+" in "+kv.String(), func(t *testing.T) {
				dims := kernels.HeadDims{Key: 16, Value: c.size, Type: kv}
				heads := device.Heads{Queries: 16, KVs: 2, Dims: dims, Scale: 0.5, Window: c.window}
				_, want := attendLast(t, 1, heads, c.lengths, c.rows)
				d, got := attendLast(t, threads, heads, c.lengths, c.rows)
				if !slices.Equal(got, want) {
					t.Error("the results differ")
				}
				j := &d.attention
				if tasks := j.headTasks() * heads.KVs; tasks < threads || len(j.spanTasks) > 0 != c.isBySpans {
					t.Errorf("there are %d tasks, and %v of them before each piece", tasks, j.spanTasks)
				}
			})
		}
	}
}
